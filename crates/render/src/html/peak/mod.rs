//! The peak: what fills it, what would lower it, and where it comes from.

mod course;
mod flame;
mod largest;
mod palette;
mod remedies;
mod summary;

use leakline_report::{Report, Verdict};
use maud::{Markup, html};
use serde_json::Value;

use super::finding;
use crate::phrases;
use crate::text::{Span, spans, visible};
use palette::Palette;

const MOST_ROWS: usize = 20;

/// Whether the peak goes before memory over steps, which has less to tell where there is no leak.
pub(super) fn leads(report: &Report) -> bool {
    report.at_peak.is_some() && report.verdict != Verdict::Leak
}

pub(super) fn sections(report: &Report, charts: &Markup) -> Markup {
    let Some(peak) = &report.at_peak else { return Markup::default() };
    let palette = Palette::new(peak, &report.timelines);
    html! {
        div.abreast {
            (summary::section(peak, &palette))
            @if !report.remedies.is_empty() { (remedies::section(&report.remedies)) }
        }
        @for finding in &peak.held_for_nothing { (finding::held_for_nothing(finding)) }
        (charts)
        div.abreast {
            @if !peak.modules.is_empty() { (largest::modules(&peak.modules, &palette)) }
            @if !peak.tensors.is_empty() { (largest::tensors(&peak.tensors, &palette)) }
        }
    }
}

/// The data for the page's script, of each chart that can be drawn.
#[derive(Default)]
pub(super) struct Charts {
    pub(super) course: Option<Value>,
    pub(super) flame: Option<Value>,
}

impl Charts {
    pub(super) fn of(report: &Report) -> Self {
        let Some(peak) = &report.at_peak else { return Self::default() };
        let palette = Palette::new(peak, &report.timelines);
        Self {
            course: peak.course.as_ref().and_then(|course| course::plotted(course, &palette)),
            flame: flame::plotted(peak, &palette),
        }
    }

    pub(super) fn frames(&self) -> Markup {
        html! {
            @if self.course.is_some() { (course::frame()) }
            @if self.flame.is_some() { (flame::frame()) }
        }
    }
}

fn rows_left_out(total: usize, noun: &str) -> Markup {
    html! { @if let Some(rest) = phrases::left_out(total, MOST_ROWS, noun) { p.quiet { (rest) } } }
}

/// A part's name without the backticks around its code, for the charts, which show plain text.
fn plain(what: &str) -> String {
    spans(what).into_iter().map(|(Span::Words(text) | Span::Code(text))| visible(text)).collect()
}
