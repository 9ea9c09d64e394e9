//! The table of memory by process and device.

use leakline_diagnose::usage::{Room, Usage};
use leakline_report::units;
use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table, TableState};

use super::{FRAME, panel, text};

const RECENT_SECONDS: f64 = 60.0;
const BAR_WIDTH: usize = 10;
/// A limit's bar turns red when this part of it is used.
const NEARLY_FULL: f64 = 0.9;
/// The columns that the frame, its padding and the mark of the chosen row take.
const MARGINS: u16 = 6;
const SPACING: u16 = 2;

struct Column {
    heading: &'static str,
    cell: fn(&Usage) -> Line<'static>,
    is_figure: bool,
}

/// A narrow terminal loses the last ones.
const COLUMNS: [Column; 5] = [
    Column { heading: "process", cell: |usage| text(&usage.process).into(), is_figure: false },
    Column { heading: "memory", cell: |usage| text(&usage.memory).into(), is_figure: false },
    Column { heading: "now", cell: |usage| units::bytes(usage.bytes()).bold().into(), is_figure: true },
    Column { heading: "lately", cell: |usage| recent_change(usage).unwrap_or_default().into(), is_figure: true },
    Column { heading: "limit", cell: |usage| usage.room.as_ref().map(bar).unwrap_or_default(), is_figure: false },
];
/// So many are kept, even if the names must be cut.
const ESSENTIAL_COLUMNS: usize = 3;

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, all: &[Usage], chosen: usize) {
    // Of thousands of processes, only those in view are laid out.
    let room = usize::from(area.height.saturating_sub(FRAME + 1));
    let first = (chosen + 1).saturating_sub(room).min(all.len());
    let shown = &all[first..all.len().min(first + room)];
    let width = |column: &Column| {
        let widest = shown.iter().map(|usage| (column.cell)(usage).width()).fold(column.heading.len(), usize::max);
        widest.min(usize::from(area.width)) as u16
    };
    let mut widths: Vec<u16> = COLUMNS.iter().map(width).collect();
    let needed = |widths: &[u16]| {
        widths.iter().fold(MARGINS - SPACING, |sum, it| sum.saturating_add(*it).saturating_add(SPACING))
    };
    while widths.len() > ESSENTIAL_COLUMNS && needed(&widths) > area.width {
        widths.pop();
    }
    widths[0] = widths[0].saturating_sub(needed(&widths).saturating_sub(area.width));
    let row = |cell: &dyn Fn(&Column) -> Line<'static>| {
        let columns = COLUMNS.iter().take(widths.len());
        Row::new(columns.map(|column| if column.is_figure { cell(column).right_aligned() } else { cell(column) }))
    };
    let mut block = panel("Memory");
    if shown.len() < all.len() {
        let range = format!(" {} to {} of {} ", first + 1, first + shown.len(), units::count(all.len() as u64));
        block = block.title_bottom(Line::from(range).right_aligned());
    }
    let rows = shown.iter().map(|usage| row(&|column| (column.cell)(usage)));
    let table = Table::new(rows, widths.iter().copied().map(Constraint::Length))
        .header(row(&|column| column.heading.into()).dim())
        .column_spacing(SPACING)
        .highlight_symbol("› ".cyan().bold())
        .block(block);
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(chosen.checked_sub(first)));
}

/// "+12 MiB in 60 s": over the last minute, or the later half of a shorter run, whose start is mostly imports.
fn recent_change(usage: &Usage) -> Option<String> {
    let (first, last) = (usage.readings.first()?, usage.readings.last()?);
    let since = last.seconds - RECENT_SECONDS.min((last.seconds - first.seconds) / 2.0);
    let earlier = usage.readings.iter().rfind(|reading| reading.seconds <= since)?;
    let (change, seconds) = (last.bytes.wrapping_sub(earlier.bytes) as i64, last.seconds - earlier.seconds);
    (seconds >= 1.0).then(|| format!("{} in {}", units::signed_bytes(change), units::duration(seconds)))
}

fn bar(room: &Room) -> Line<'static> {
    let share = (room.used as f64 / room.capacity.max(1) as f64).min(1.0);
    let filled = (share * BAR_WIDTH as f64).round() as usize;
    Line::from(vec![
        "━".repeat(filled).fg(if share >= NEARLY_FULL { Color::Red } else { Color::Cyan }),
        "┄".repeat(BAR_WIDTH - filled).dim(),
        Span::from(format!(" {:>2.0}% of {}", share * 100.0, units::bytes(room.capacity))),
    ])
}
