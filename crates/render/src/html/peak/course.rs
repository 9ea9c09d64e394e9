//! The chart of memory within the worst step: its frame, and its data for the page's script.

use leakline_report::{Course, PhaseStart, Timeline};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{Palette, plain};
use crate::chart;
use crate::html::widgets::{chart_area, zoom_controls};
use crate::text::visible;

pub(super) fn frame() -> Markup {
    html! {
        section.sheet #course-sheet hidden {
            h2 #course-chart-title { "Memory within the worst step" }
            p.quiet { "Tensors only. Time is counted in events: allocations, frees and operators." }
            (chart_area("course-"))
            (zoom_controls("course-", "Whole step", &Markup::default(), &Markup::default()))
        }
    }
}

pub(super) fn plotted(course: &Course, palette: &Palette) -> Option<Value> {
    let x = course.x.iter().map(|&x| x as f64).collect();
    let points = chart::points(&Timeline { x, parts: course.parts.clone(), ..Timeline::default() })?;
    let parts = course.parts.iter().enumerate().map(|(index, part)| {
        let bytes: Vec<u64> = points.iter().map(|point| point.parts[index]).collect();
        json!({ "name": plain(&part.name), "hue": palette.hue(&part.name), "bytes": bytes })
    });
    let phases = in_order(&course.phases).into_iter().map(|it| json!({ "name": visible(&it.phase), "from": it.x }));
    Some(json!({
        "unit": "event",
        "x": points.iter().map(|point| point.x).collect::<Vec<_>>(),
        "parts": parts.collect::<Vec<_>>(),
        "phases": phases.collect::<Vec<_>>(),
        // Thinning may have moved the peak's figures to a point close by.
        "peakIndex": (0..points.len()).min_by_key(|&index| (points[index].x as u64).abs_diff(course.peak_at)),
    }))
}

/// Without the phases that would begin before the one before them.
fn in_order(phases: &[PhaseStart]) -> Vec<&PhaseStart> {
    let mut kept: Vec<&PhaseStart> = Vec::new();
    for phase in phases {
        if kept.last().is_none_or(|last| last.x <= phase.x) {
            kept.push(phase);
        }
    }
    kept
}
