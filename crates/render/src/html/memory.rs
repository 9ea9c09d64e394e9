//! The cards that hold figures: what is cleared, the ledger, the peak, devices and notes.

use leakline_report::units::{bytes, signed_bytes};
use leakline_report::{Device, LargeHolder, Ledger, Note, Report, Share, Verdict};
use maud::{Markup, html};

use super::widgets::bar;
use super::{hues, prose, sentence};
use crate::phrases;

const MOST_SHARES: usize = 20;
const MOST_DEVICES: usize = 32;

pub(super) fn sections(report: &Report) -> Markup {
    let troubled = report.verdict != Verdict::Healthy;
    let suspects: Vec<_> = report.cleared.iter().filter(|_| troubled).flat_map(phrases::suspects).collect();
    html! {
        @if !suspects.is_empty() {
            section.sheet {
                h2 { "The usual suspects" }
                dl.facts { @for (label, text) in suspects { dt { (sentence(label)) } dd { (prose(&text)) } } }
            }
        }
        div.abreast {
            @if let Some(figures) = report.ledger.filter(|_| troubled) { (ledger(&figures)) }
            @if report.at_peak.is_none() && !report.peak.is_empty() { (peak(&report.peak)) }
            @if !report.largest_holders.is_empty() { (largest(&report.largest_holders)) }
        }
        @if !report.devices.is_empty() { (devices(&report.devices)) }
        @if !report.notes.is_empty() { (notes(&report.notes)) }
    }
}

fn ledger(ledger: &Ledger) -> Markup {
    let parts = phrases::ledger_parts(ledger);
    let largest = parts.iter().map(|part| part.1.unsigned_abs()).max().unwrap_or(0);
    html! {
        section.sheet {
            h2 { "Where the growth went" }
            p.quiet { "Resident memory after warm-up, over all processes: " (signed_bytes(ledger.resident)) "." }
            @for ((name, amount), hue) in parts.iter().zip(hues(parts.iter().map(|part| part.0))) {
                // A part that shrank gets no bar, which would read as growth.
                @let grown = u64::try_from(*amount).unwrap_or(0);
                (bar(&html! { (name) }, &signed_bytes(*amount), grown, largest, hue))
            }
        }
    }
}

fn largest(holders: &[LargeHolder]) -> Markup {
    let most = holders.iter().map(|holder| holder.bytes).max().unwrap_or(0);
    html! {
        section.sheet {
            h2 { "The largest holders" }
            p.quiet { "At the moment when leakline attached." }
            @for holder in holders.iter().take(MOST_SHARES) {
                @let name = html! { code { (holder.path) } " " span.place { (phrases::large_holder(holder)) } };
                (bar(&name, &bytes(holder.bytes), holder.bytes, most, 0))
            }
        }
    }
}

/// For a report that knows no more of its peak than these rows.
fn peak(shares: &[Share]) -> Markup {
    let largest = shares.iter().map(|share| share.bytes).max().unwrap_or(0);
    let one_memory = shares.iter().all(|share| share.memory == shares[0].memory);
    html! {
        section.sheet {
            h2 { "What fills the peak" }
            @if one_memory && !shares[0].memory.is_empty() { p.quiet { "In " (shares[0].memory) " memory, largest first." } }
            @for share in shares.iter().take(MOST_SHARES) {
                @let name = html! {
                    (prose(&share.what))
                    @if !one_memory { " " span.chip { (share.memory) } }
                    @if let Some(location) = &share.location { " " span.place { (phrases::place(location)) } }
                };
                (bar(&name, &bytes(share.bytes), share.bytes, largest, 0))
            }
            @if let Some(rest) = phrases::left_out(shares.len(), MOST_SHARES, "part") { p.quiet { (rest) } }
        }
    }
}

fn devices(devices: &[Device]) -> Markup {
    let table = phrases::device_table(devices, MOST_DEVICES);
    html! {
        section.sheet {
            h2 { "Devices" }
            p.quiet { (phrases::DEVICE_FIGURES) }
            div.scroller tabindex="0" role="group" aria-label="Devices" {
                table {
                    thead { tr { th scope="col" { "Device" } @for name in &table[0][1..] { th scope="col" { (sentence(name)) } } } }
                    tbody {
                        @for row in &table[1..] {
                            tr { th scope="row" { (row[0]) } @for figure in &row[1..] { td { (figure) } } }
                        }
                    }
                }
            }
            @if let Some(rest) = phrases::left_out(devices.len(), MOST_DEVICES, "device") { p.quiet { (rest) } }
        }
    }
}

fn notes(notes: &[Note]) -> Markup {
    html! {
        section.sheet {
            h2 { "Notes" }
            ul.notes {
                @for note in notes {
                    li {
                        (prose(&sentence(&note.text)))
                        @if let Some(location) = &note.location { " " span.place { (phrases::place(location)) } }
                        @if let Some(rule) = &note.rule { " " span.chip { (rule) } }
                    }
                }
            }
        }
    }
}
