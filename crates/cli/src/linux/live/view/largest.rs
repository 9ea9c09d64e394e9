//! The panel of what held the most as leakline attached.

use leakline_report::{LargeHolder, units};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::{panel, text};

pub(super) const MOST_ROWS: usize = 5;

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, holders: &[LargeHolder]) {
    let line = |holder: &LargeHolder| {
        Line::from(vec![
            format!("{:>12}", units::bytes(holder.bytes)).bold(),
            text(&format!("  {}", holder.path)),
            text(&format!("  {}", leakline_render::large_holder(holder))).dim(),
        ])
    };
    let lines: Vec<_> = holders.iter().take(MOST_ROWS).map(line).collect();
    frame.render_widget(Paragraph::new(lines).block(panel("Largest holders")), area);
}
