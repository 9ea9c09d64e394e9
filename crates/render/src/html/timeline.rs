//! The chart of memory over steps: its frame, and its data for the page's script.

use leakline_report::Timeline;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::widgets::{chart_area, zoom_controls};
use super::{hues, svg};
use crate::chart;
use crate::text::visible;

pub(super) fn frame(timelines: &[Timeline]) -> Markup {
    let to_limit = html! { button #zoom-limit type="button" { "Up to the limit" } };
    let growth_only = html! { label { input #growth-only type="checkbox"; " Growth only" } };
    html! {
        section.sheet #chart-sheet hidden {
            div.sheet-head { h2 #chart-title {} div #choices {} }
            (chart_area(""))
            (zoom_controls("", "Whole run", &to_limit, &growth_only))
        }
        noscript { (svg::section(timelines)) }
    }
}

pub(super) fn plotted(timeline: &Timeline) -> Option<Value> {
    let points = chart::points(timeline)?;
    let hues = hues(timeline.parts.iter().map(|part| part.name.as_str()));
    let parts = timeline.parts.iter().zip(hues).enumerate().map(|(index, (part, hue))| {
        let bytes: Vec<u64> = points.iter().map(|point| point.parts[index]).collect();
        json!({ "name": visible(&part.name), "hue": hue, "bytes": bytes })
    });
    Some(json!({
        "process": visible(&timeline.process),
        "rank": timeline.rank,
        "memory": visible(&timeline.memory),
        "unit": visible(chart::unit(timeline)),
        "x": points.iter().map(|point| point.x).collect::<Vec<_>>(),
        "parts": parts.collect::<Vec<_>>(),
        "warmUp": timeline.warm_up,
        "growth": timeline.growth.filter(|growth| *growth > 0.0),
        "stopsShort": timeline.stops_short,
        "limit": timeline.limit_bytes,
    }))
}
