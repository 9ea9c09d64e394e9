//! The self-contained page: its frame, its security policy, and the data and controls of its chart.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leakline_report::{Report, Timeline};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{REPORT_CSS, finding, finished, hues, memory, verdict};
use crate::text::visible;
use crate::{chart, phrases};

const SCRIPT: &str = concat!(
    "/*\n",
    include_str!("../../vendor/uplot/LICENSE"),
    "*/\n",
    include_str!("../../vendor/uplot/uPlot.iife.min.js"),
    include_str!("../../assets/plot.js"),
    include_str!("../../assets/controls.js"),
);
const PAGE_CSS: &str = concat!(include_str!("../../vendor/uplot/uPlot.min.css"), include_str!("../../assets/page.css"));

/// One file that needs no network, and whose policy lets nothing run or load but its own script and styles.
pub fn html(report: &Report) -> String {
    let styles = format!("{REPORT_CSS}{PAGE_CSS}");
    let policy = format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'",
        hash_source(SCRIPT),
        hash_source(&styles)
    );
    let timelines: Vec<Value> = report.timelines.iter().filter_map(plotted).collect();
    let title = format!("leakline: {} {}", phrases::verdict_word(report.verdict), report.subject);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (visible(title.trim_end())) }
                style { (PreEscaped(&styles)) }
            }
            body {
                (finished(&body(report, !timelines.is_empty())))
                // With no `<` in it, nothing in the data can end the element or open a comment.
                script #timelines type="application/json" { (PreEscaped(json!(timelines).to_string().replace('<', "\\u003c"))) }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    page.into_string() + "\n"
}

fn hash_source(inline: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(inline)))
}

fn body(report: &Report, has_chart: bool) -> Markup {
    html! {
        div.leakline {
            header {
                b.wordmark { "leakline" }
                span.place { (report.subject) }
                button #theme type="button" hidden { "Theme" }
            }
            main {
                (verdict::section(report))
                @if has_chart { (chart_frame(report)) }
                (finding::sections(report))
                (memory::sections(report))
            }
            footer.quiet {
                @if let Some(step_loop) = &report.step_loop {
                    p { "A step is one turn of the loop at " span.place { (phrases::place(step_loop)) } "." }
                }
                p { (phrases::versions(report).join(" · ")) @if has_chart { " · chart by uPlot (MIT licence)" } }
            }
        }
    }
}

fn chart_frame(report: &Report) -> Markup {
    html! {
        section.sheet #chart-sheet hidden {
            div.sheet-head { h2 #chart-title {} div #choices {} }
            div #chart tabindex="0" role="application" aria-labelledby="chart-title" aria-describedby="chart-help" {}
            ul.key #readout aria-live="polite" {}
            div.toolbar {
                div.zoom role="group" aria-label="Zoom" {
                    button #zoom-in type="button" aria-label="Zoom in" { "+" }
                    button #zoom-out type="button" aria-label="Zoom out" { "−" }
                    button #zoom-reset type="button" { "Whole run" }
                    button #zoom-limit type="button" { "Up to the limit" }
                }
                label { input #growth-only type="checkbox"; " Growth only" }
                output.quiet #range {}
            }
            p.quiet #chart-help {
                "Drag to zoom. With the chart in focus, " kbd { "←" } " " kbd { "→" } " move, "
                kbd { "+" } " " kbd { "−" } " zoom and " kbd { "0" } " resets."
            }
        }
        noscript { (super::svg::section(&report.timelines)) }
    }
}

fn plotted(timeline: &Timeline) -> Option<Value> {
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
