//! The panel of what grows: each finding with its holder and its line, and then growth that is no leak so far.

use leakline_report::{Finding, units};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;

use super::{FRAME, colour, draw_lines, panel, text};
use crate::host::live::status::Status;

/// Room for "999 KiB/step".
const RATE_WIDTH: usize = 12;
/// Every rank and worker may have the same ones.
const MOST_OTHERS: usize = 3;

pub(super) fn lines(status: &Status) -> Vec<Line<'static>> {
    let report = &status.interim.report;
    let mut lines: Vec<_> = report.findings.iter().flat_map(|it| finding(it, colour(status))).collect();
    let others =
        report.considered.iter().flatten().filter(|it| ["undecided", "bounded"].contains(&it.outcome.as_str()));
    let others = others.filter(|it| it.bytes_per_step.is_some()).take(MOST_OTHERS).map(|it| {
        let subject = it.subject.strip_prefix('`').and_then(|it| it.strip_suffix('`')).unwrap_or(&it.subject);
        Line::from(text(&format!("{}  {subject}  {}, in {}", rate(it.bytes_per_step), it.outcome, it.process))).dim()
    });
    lines.extend(others);
    lines.extend(lines.is_empty().then(|| Line::from("nothing so far").dim()));
    lines
}

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, lines: Vec<Line<'static>>) {
    let hidden = lines.len().saturating_sub(usize::from(area.height.saturating_sub(FRAME)));
    let mut block = panel("What grows");
    if hidden > 0 {
        block = block.title_bottom(Line::from(" the report has more ").right_aligned());
    }
    draw_lines(frame, block.inner(area), lines);
    frame.render_widget(block, area);
}

fn finding(finding: &Finding, colour: Color) -> Vec<Line<'static>> {
    let place: Vec<String> = finding.memory.clone().into_iter().chain(leakline_render::whereabouts(finding)).collect();
    let proof = finding.proven_bytes.map(|_| "proven".to_owned());
    let mut lines = vec![Line::from(vec![
        rate(finding.bytes_per_step).fg(colour).bold(),
        text(&format!("  {}", finding.holder.as_ref().unwrap_or(&finding.title))).bold(),
        text(&format!("  {}", place.into_iter().chain(proof).collect::<Vec<_>>().join(", "))).dim(),
    ])];
    lines.extend(finding.location.as_ref().or(finding.allocated_at.as_ref()).map(|location| {
        Line::from(vec![
            text(&format!("{:RATE_WIDTH$}  {location}  ", "")).cyan(),
            text(location.source.as_deref().unwrap_or_default().trim()),
        ])
    }));
    lines
}

fn rate(bytes_per_step: Option<u64>) -> String {
    format!("{:>RATE_WIDTH$}", bytes_per_step.map(|bytes| units::bytes(bytes) + "/step").unwrap_or_default())
}
