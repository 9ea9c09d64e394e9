//! The self-contained page: its frame, and the order of its sections.

use leakline_report::Report;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::{Value, json};

use super::bundle::Bundle;
use super::{finding, finished, memory, peak, timeline, verdict};
use crate::phrases;
use crate::text::visible;

/// One file that needs no network, and whose policy lets nothing run or load but its own script and styles.
pub fn html(report: &Report) -> String {
    let timelines: Vec<Value> = report.timelines.iter().filter_map(timeline::plotted).collect();
    let peak_charts = peak::Charts::of(report);
    let Bundle { script, styles, policy } = Bundle::new(peak_charts.flame.is_some());
    let title = format!("leakline: {} {}", phrases::verdict_word(report.verdict), report.subject);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (visible(title.trim_end())) }
                style { (PreEscaped(styles)) }
            }
            body {
                (finished(&body(report, !timelines.is_empty(), &peak_charts)))
                (data("timelines", &json!(timelines)))
                @if let Some(course) = &peak_charts.course { (data("course-data", course)) }
                @if let Some(flame) = &peak_charts.flame { (data("flame-data", flame)) }
                script { (PreEscaped(script)) }
            }
        }
    };
    page.into_string() + "\n"
}

/// With no `<` in it, nothing in the data can end the element or open a comment.
fn data(id: &str, value: &Value) -> Markup {
    html! { script id=(id) type="application/json" { (PreEscaped(value.to_string().replace('<', "\\u003c"))) } }
}

fn body(report: &Report, has_timeline: bool, peak_charts: &peak::Charts) -> Markup {
    let over_steps = html! { @if has_timeline { (timeline::frame(&report.timelines)) } };
    let findings = finding::sections(report);
    let peak = peak::sections(report, &peak_charts.frames());
    let sections = if peak::leads(report) { [findings, peak, over_steps] } else { [over_steps, findings, peak] };
    html! {
        div.leakline {
            header {
                b.wordmark { "leakline" }
                span.place { (report.subject) }
                button #theme type="button" hidden { "Theme" }
            }
            main {
                (verdict::section(report))
                @for section in sections { (section) }
                (memory::sections(report))
            }
            footer.quiet {
                @if let Some(step_loop) = &report.step_loop {
                    p { "A step is one turn of the loop at " span.place { (phrases::place(step_loop)) } "." }
                }
                p {
                    (phrases::versions(report).join(" · "))
                    @if has_timeline || peak_charts.course.is_some() { " · chart by uPlot (MIT licence)" }
                    @if peak_charts.flame.is_some() {
                        " · flame graph by d3-flame-graph (Apache licence 2.0) and D3 (ISC licence)"
                    }
                }
            }
        }
    }
}
