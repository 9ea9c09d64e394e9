//! The whole screen: the answer on top, and under it as many panels as there is room for.

mod chart;
mod growth;
mod largest;
mod memory;
#[cfg(test)]
mod tests;

use leakline_diagnose::usage::Usage;
use leakline_render::visible;
use leakline_report::Verdict;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding};

use super::status::Status;

/// The rows that a panel's frame takes.
const FRAME: u16 = 2;
/// Below this many rows, a chart says nothing.
const LEAST_CHART: u16 = 7;
const LEAST_PANEL_WIDTH: u16 = 24;

#[derive(Default)]
pub(super) struct View {
    status: Option<Status>,
    /// The row that the user has chosen for the chart. Rows come and go, so it is kept by name.
    chosen: Option<Choice>,
    pub(super) warning: Option<String>,
}

struct Choice {
    process: String,
    memory: String,
}

impl View {
    pub(super) fn set(&mut self, status: Status) {
        self.status = Some(status);
    }

    pub(super) fn status(&self) -> Option<&Status> {
        self.status.as_ref()
    }

    pub(super) fn choose_by(&mut self, rows: isize) {
        let Some(status) = &self.status else { return };
        if let Some(usage) = status.usage.get(self.chosen_row(status).saturating_add_signed(rows)) {
            self.chosen = Some(Choice { process: usage.process.clone(), memory: usage.memory.clone() });
        }
    }

    /// Until the user chooses, it is the first with the memory and the rank of the largest finding.
    fn chosen_row(&self, status: &Status) -> usize {
        let find = |is_it: &dyn Fn(&Usage) -> bool| status.usage.iter().position(is_it);
        let chosen =
            self.chosen.as_ref().and_then(|it| find(&|row| row.process == it.process && row.memory == it.memory));
        let leaking = status.interim.report.findings.first().and_then(|finding| {
            let rank = finding.ranks.first().map(|rank| format!("rank {rank}"));
            find(&|row| {
                Some(&row.memory) == finding.memory.as_ref() && rank.as_ref().is_none_or(|it| *it == row.process)
            })
        });
        chosen.or(leaking).unwrap_or(0)
    }

    pub(super) fn draw(&self, frame: &mut Frame<'_>) {
        let area = frame.area();
        let Some(status) = &self.status else {
            return frame.render_widget(Line::from(" reading the recording…").dim(), area);
        };
        let mut answer = vec![verdict(status), time_left(status)];
        if area.height > 2 {
            answer.insert(0, heading(status, area.width));
        }
        let footer_rows = u16::from(area.height > 3);
        let [top, middle, bottom] =
            Layout::vertical([Constraint::Length(3), Constraint::Fill(1), Constraint::Length(footer_rows)]).areas(area);
        draw_lines(frame, top, answer);
        draw_lines(frame, bottom, vec![self.footer(status)]);
        if area.width >= LEAST_PANEL_WIDTH {
            self.draw_panels(frame, middle, status);
        }
    }

    /// What grows has the first claim on the room, then the largest holders and the table, and the chart takes what is left.
    fn draw_panels(&self, frame: &mut Frame<'_>, area: Rect, status: &Status) {
        let (growers, chosen) = (growth::lines(status), self.chosen_row(status));
        let rows = |content: usize, most: u16| {
            Some(usize::from(most).min(content + usize::from(FRAME)) as u16).filter(|&rows| rows > FRAME).unwrap_or(0)
        };
        let growth_rows = rows(growers.len(), (area.height / 2).max(FRAME + 2).min(area.height));
        let holders = &status.interim.report.largest_holders;
        let largest_rows = rows(holders.len().min(largest::MOST_ROWS), (area.height - growth_rows) / 2);
        let rest = area.height - growth_rows - largest_rows;
        let for_table = if rest >= LEAST_CHART + FRAME + 3 { (rest / 2).min(rest - LEAST_CHART) } else { rest };
        let memory_rows = Some(rows(status.usage.len() + 1, for_table)).filter(|&rows| rows > FRAME + 1).unwrap_or(0);
        let chart_rows = Some(rest - memory_rows).filter(|&rows| rows >= LEAST_CHART).unwrap_or(0);
        let [growth, largest, memory, chart] =
            Layout::vertical([growth_rows, largest_rows, memory_rows, chart_rows].map(Constraint::Length)).areas(area);
        growth::draw(frame, growth, growers);
        largest::draw(frame, largest, holders);
        memory::draw(frame, memory, &status.usage, chosen);
        if let Some(usage) = status.usage.get(chosen) {
            chart::draw(frame, chart, usage);
        }
    }

    fn footer(&self, status: &Status) -> Line<'static> {
        let mut spans = vec![" q".bold(), " report and leave".dim()];
        match &self.warning {
            Some(warning) => spans.push(text(&format!("   {warning}")).yellow()),
            None if status.usage.len() > 1 => spans.extend(["   ↑↓".bold(), " choose the chart".dim()]),
            None => {}
        }
        Line::from(spans)
    }
}

fn heading(status: &Status, width: u16) -> Line<'static> {
    let (name, progress) = (" leakline  ".bold(), Span::from(format!("  {} ", status.progress())));
    let room = usize::from(width).saturating_sub(name.width() + progress.width());
    // The interpreter's folder would leave no room for the script.
    let subject = &status.interim.report.subject;
    let folder = subject.split(' ').next().and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1);
    let mut command = visible(&subject[folder..]).chars().take(room).collect::<String>();
    while Span::from(&command).width() > room {
        command.pop();
    }
    let padding = " ".repeat(room - Span::from(&command).width());
    Line::from(vec![name, command.dim(), padding.into(), progress])
}

fn verdict(status: &Status) -> Line<'static> {
    let word = Span::from(format!(" {}: ", status.word())).fg(colour(status));
    Line::from(vec![word, text(status.summary())]).bold()
}

fn time_left(status: &Status) -> Line<'static> {
    let urgent = status.most_urgent();
    let outlook = urgent.and_then(|finding| Some((finding.forecast.as_ref()?, leakline_render::outlook(finding)?)));
    let words = match outlook {
        // A report has the device's name just before this.
        Some((forecast, words)) if words.starts_with("full") => text(&format!("{} is {words}", forecast.limit)).bold(),
        Some((_, words)) => text(&words).bold(),
        None if status.interim.verdict() == Verdict::Healthy => "no limit in sight".dim(),
        None => "unknown".dim(),
    };
    Line::from(vec![" time left: ".into(), words])
}

fn colour(status: &Status) -> Color {
    match status.interim.verdict() {
        Verdict::Leak | Verdict::OutOfMemory => Color::Red,
        Verdict::Healthy => Color::Green,
        Verdict::Inconclusive => Color::Yellow,
    }
}

/// All that may have the user's names in it goes through here.
fn text(words: &str) -> Span<'static> {
    Span::from(visible(words))
}

/// A line that is cut says so, since half of a figure reads as another figure.
fn draw_lines(frame: &mut Frame<'_>, area: Rect, lines: Vec<Line<'_>>) {
    for (line, row) in lines.into_iter().zip(area.rows()) {
        let is_cut = line.width() > usize::from(row.width);
        let [words, mark] = Layout::horizontal([Constraint::Fill(1), Constraint::Length(is_cut.into())]).areas(row);
        frame.render_widget(line, words);
        frame.render_widget("…".dim(), mark);
    }
}

fn panel(title: &str) -> Block<'static> {
    let title = text(&format!(" {title} ")).not_dim().bold();
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dim());
    block.title(title).padding(Padding::horizontal(1))
}
