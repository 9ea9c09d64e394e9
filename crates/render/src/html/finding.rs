//! Each finding as a card: its line, its holder as a chain, the evidence and the patch.

use leakline_report::units::plural;
use leakline_report::{Finding, Frame, Hop, Location, NativeFrame, Report};
use maud::{Markup, html};

use super::{prose, sentence};
use crate::excerpt::Excerpt;
use crate::text::{visible, visible_source};
use crate::{phrases, stacks};

pub(super) fn sections(report: &Report) -> Markup {
    // A lone finding's headline is already the page's.
    let repeats_verdict = report.findings.len() == 1 && !phrases::is_lint(report);
    html! {
        @for finding in report.findings.iter().chain(&report.likely) {
            @let heading = if repeats_verdict { "The cause".to_owned() } else { sentence(&phrases::headline(finding)) };
            @let heading = if finding.is_likely { format!("Likely: {}", phrases::headline(finding)) } else { heading };
            section.sheet { (card(finding, &heading, finding.rule.as_deref().unwrap_or(finding.kind.name()))) }
        }
    }
}

/// Memory that the step could do without. It does not grow, so it has neither a leak's colour nor its forecast.
pub(super) fn held_for_nothing(finding: &Finding) -> Markup {
    html! { section.sheet.no-leak { (card(finding, &sentence(&phrases::title(finding)), "not a leak")) } }
}

fn card(finding: &Finding, heading: &str, kind: &str) -> Markup {
    let hops = phrases::hops(finding);
    html! {
        div.sheet-head {
            h2 { (prose(heading)) }
            span.chip { (kind) }
            @if let Some(memory) = &finding.memory { span.chip { (memory) } }
        }
        @if let Some(location) = &finding.location { (listing(location, finding.label.as_deref())) }
        dl.facts {
            @if let Some(place) = phrases::whereabouts(finding) { dt { "Where" } dd { (place) } }
            @if !hops.is_empty() { dt { "Held by" } dd { (chain(&hops)) } }
            @for (label, location) in phrases::related_lines(finding) {
                dt { (sentence(label)) }
                dd {
                    span.place { (phrases::place(location)) }
                    @if let Some(source) = &location.source { " " code { (visible_source(source.trim())) } }
                }
            }
            @if let Some(library) = &finding.library { dt { "Library" } dd { (visible(&library.to_string())) } }
            (stack("Stack", &python_rows(&finding.stack)))
            (stack("Thread started by", &python_rows(&finding.thread_started_by)))
            (stack("Native stack", &native_rows(&finding.native_stack)))
            @if let Some((label, proof)) = phrases::proof(finding) {
                dt class=(label) { (sentence(label)) } dd { (prose(&sentence(&proof))) }
            }
            @if !finding.why.is_empty() { dt { "Why" } dd { (prose(&sentence(&finding.why))) } }
            @if !finding.help.is_empty() { dt { "Fix" } dd { (prose(&sentence(&finding.help))) } }
            @if let Some(diff) = &finding.patch { dt { "Patch" } dd { (patch(diff)) } }
        }
    }
}

struct Row {
    text: String,
    is_users: bool,
}

fn python_rows(frames: &[Frame]) -> Vec<Row> {
    let row = |frame: &Frame| {
        let source = frame.location.source.as_deref().map(|it| format!("  {}", it.trim())).unwrap_or_default();
        Row { text: format!("{}{source}", phrases::place(&frame.location)), is_users: frame.library.is_none() }
    };
    frames.iter().map(row).collect()
}

fn native_rows(frames: &[NativeFrame]) -> Vec<Row> {
    frames
        .iter()
        .map(|frame| Row { text: stacks::native_row(frame, false), is_users: frame.function.is_some() })
        .collect()
}

/// Every frame, behind one click.
fn stack(label: &str, rows: &[Row]) -> Markup {
    html! {
        @if !rows.is_empty() {
            dt { (label) }
            dd {
                details {
                    summary { (plural(rows.len() as u64, "frame")) ", outermost first" }
                    div.listing.patch tabindex="0" role="group" aria-label=(label) {
                        div { @for row in rows { div.quiet[!row.is_users] { (visible_source(&row.text)) } } }
                    }
                }
            }
        }
    }
}

fn listing(location: &Location, label: Option<&str>) -> Markup {
    let excerpt = Excerpt::of(location);
    html! {
        div.listing {
            div.place { (phrases::place(location)) }
            @if excerpt.is_some() || label.is_some() {
                div.listing-line {
                    span.number { @if excerpt.is_some() { (location.line) } }
                    div {
                        @if let Some(Excerpt { before, marked, after }) = &excerpt {
                            div.code-line { (before.trim_start()) mark { (marked) } span.quiet { (after) } }
                        }
                        @if let Some(label) = label { div.callout { (prose(label)) } }
                    }
                }
            }
        }
    }
}

fn chain(hops: &[Hop]) -> Markup {
    html! {
        ol.chain {
            @for hop in hops {
                li.suspect[hop.suspect] {
                    span.hop {
                        code { (hop.name) }
                        @if let Some(detail) = &hop.detail { small { (detail) } }
                        @if hop.suspect { small.callout { "break this link" } }
                    }
                }
            }
        }
    }
}

fn patch(diff: &str) -> Markup {
    let class = |line: &str| match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] | [b'@', b'@', ..] => Some("quiet"),
        [b'+', ..] => Some("added"),
        [b'-', ..] => Some("removed"),
        _ => None,
    };
    html! {
        div.listing.patch tabindex="0" role="group" aria-label="Patch" {
            div { @for line in diff.lines() { div class=[class(line)] { (visible_source(line)) } } }
        }
    }
}
