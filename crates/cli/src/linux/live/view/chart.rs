//! One memory of one process over time.

use leakline_diagnose::usage::Usage;
use leakline_report::units;
use ratatui::Frame;
use ratatui::layout::{Alignment, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::widgets::{Axis, Chart, Dataset, GraphType};

use super::panel;

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, usage: &Usage) {
    let points: Vec<(f64, f64)> = usage.readings.iter().map(|it| (it.seconds, it.bytes as f64)).collect();
    let start = usage.readings.first().map_or(0.0, |first| first.seconds);
    let end = usage.readings.last().map_or(0.0, |last| last.seconds).max(start + 1.0);
    // From zero, since a scale stretched to fit would draw noise as a mountain range.
    let top = usage.readings.iter().map(|reading| reading.bytes).fold(1, u64::max);
    let line = Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line).cyan().data(&points);
    let times = [start, end].map(|seconds| units::duration(seconds).dim());
    let sizes = [0, top / 2, top].map(|bytes| format!("{:>8}", units::bytes(bytes)).dim());
    let axis = || Axis::default().style(Style::new().dim());
    let chart = Chart::new(vec![line])
        .x_axis(axis().bounds([start, end]).labels(times).labels_alignment(Alignment::Right))
        .y_axis(axis().bounds([0.0, top as f64]).labels(sizes))
        .block(panel(&format!("{}, {}", usage.process, usage.memory)));
    frame.render_widget(chart, area);
}
