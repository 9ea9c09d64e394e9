//! How high the peak is, when it comes, and its parts.

use leakline_report::units::bytes;
use leakline_report::{Part, Peak};
use maud::{Markup, html};

use super::{MOST_ROWS, Palette, rows_left_out};
use crate::html::widgets::bar;
use crate::html::{prose, sentence};
use crate::peak_phrases;

pub(super) fn section(peak: &Peak, palette: &Palette) -> Markup {
    let largest = peak.parts.iter().map(|part| part.bytes).max().unwrap_or(0);
    let (tensors, others): (Vec<&Part>, Vec<&Part>) = peak.parts.iter().partition(|part| part.is_tensors);
    html! {
        section.sheet {
            h2 { "The peak: " (peak_phrases::amount(peak)) }
            @if let Some(moment) = peak_phrases::moment(peak) { p.quiet { (sentence(&moment)) "." } }
            @if peak.ran_out { p.callout { "Memory ran out here, so the step needs more than is shown." } }
            (gauge(peak, palette))
            @for (heading, parts) in [("Tensors", tensors), ("Not tensors", others)] {
                @if !parts.is_empty() {
                    h3 { (heading) " " span { (bytes(parts.iter().map(|part| part.bytes).fold(0, u64::saturating_add))) } }
                    @for part in parts.iter().take(MOST_ROWS) {
                        (bar(&prose(&part.what), &bytes(part.bytes), part.bytes, largest, palette.hue(&part.what)))
                    }
                    (rows_left_out(parts.len(), "part"))
                }
            }
        }
    }
}

/// The parts end to end, on a track as long as the limit.
fn gauge(peak: &Peak, palette: &Palette) -> Markup {
    let Some(limit) = peak.limit_bytes.filter(|limit| *limit > 0) else { return Markup::default() };
    let percent = |amount: f64| format!("{:.2}%", 100.0 * amount / limit.max(peak.bytes) as f64);
    let placed = peak.parts.iter().scan(0.0, |end, part| {
        let start = std::mem::replace(end, *end + part.bytes as f64);
        Some((start, part))
    });
    let used = 100.0 * peak.bytes as f64 / limit as f64;
    html! {
        div.gauge {
            svg aria-hidden="true" {
                @for (start, part) in placed {
                    rect class={ "hue-" (palette.hue(&part.what)) }
                        x=(percent(start)) width=(percent(part.bytes as f64)) height="100%" {}
                }
            }
            p.quiet {
                @if used < 1.0 { "Under 1" } @else { (format!("{used:.0}")) } "% of the limit of " (bytes(limit))
            }
        }
    }
}
