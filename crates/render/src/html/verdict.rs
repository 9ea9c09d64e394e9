//! The top of the page: the answer, and the few figures that size it.

use leakline_report::Report;
use leakline_report::units::{bytes, count, duration};
use maud::{Markup, html};

use super::{prose, sentence};
use crate::{peak_phrases, phrases};

pub(super) fn section(report: &Report) -> Markup {
    let top = report.findings.first().filter(|_| !phrases::is_lint(report));
    let answer = top.map_or_else(|| report.summary.clone(), phrases::headline);
    html! {
        section.verdict data-verdict=(report.verdict.name()) {
            p.stamp { (sentence(phrases::verdict_word(report.verdict))) }
            h1 { (prose(&sentence(&answer))) }
            @if let Some(finding) = top.filter(|finding| finding.holder.is_some() || finding.location.is_some()) {
                p.lede {
                    @if let Some(place) = phrases::whereabouts(finding) { "In " (place) ". " }
                    @if let Some(holder) = &finding.holder { "Held by " code { (holder.replace(" -> ", " → ")) } ". " }
                    @if let Some(location) = &finding.location { "Look at " code { (location) } "." }
                }
            }
            @if let Some(ending) = &report.ending { p.ending { (prose(&sentence(ending))) } }
            dl.figures {
                @for (name, figure) in figures(report) {
                    div { dt { (name) } dd { (figure) } }
                }
            }
        }
    }
}

fn figures(report: &Report) -> impl Iterator<Item = (&'static str, String)> {
    let findings = report.findings.len() as u64;
    let proven = report.findings.iter().filter_map(|finding| finding.proven_bytes).reduce(u64::saturating_add);
    [
        ("Findings", (findings > 1).then(|| count(findings))),
        ("Growth per step", report.bytes_per_step().map(bytes)),
        ("Proven to be held", proven.map(bytes)),
        ("Peak", report.at_peak.as_ref().map(peak_phrases::amount).or_else(|| report.peak_bytes.map(bytes))),
        ("Steps", report.steps.map(count)),
        ("Duration", report.seconds.filter(|seconds| seconds.is_finite() && *seconds >= 0.5).map(duration)),
    ]
    .into_iter()
    .filter_map(|(name, figure)| Some((name, figure?)))
}
