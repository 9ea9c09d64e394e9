//! The changes that would lower the peak.

use std::cmp::Reverse;

use leakline_report::Remedy;
use leakline_report::units::bytes;
use maud::{Markup, html};

use super::{MOST_ROWS, rows_left_out};
use crate::html::{prose, sentence};
use crate::{peak_phrases, phrases};

pub(super) fn section(remedies: &[Remedy]) -> Markup {
    let mut sorted: Vec<&Remedy> = remedies.iter().collect();
    sorted.sort_by_key(|remedy| Reverse(remedy.saves_bytes));
    html! {
        section.sheet {
            h2 { "What would lower the peak" }
            p.quiet { "Each saving is an estimate for that change alone. They do not add up." }
            ol.remedies { @for remedy in sorted.into_iter().take(MOST_ROWS) { (row(remedy)) } }
            (rows_left_out(remedies.len(), "change"))
        }
    }
}

fn row(remedy: &Remedy) -> Markup {
    let change = if remedy.change.is_empty() { &remedy.name } else { &remedy.change };
    let unnamed: Vec<_> = remedy.modules.iter().filter(|path| !change.contains(path.as_str())).collect();
    html! {
        li {
            span { small.quiet { "saves about" } " " b { (bytes(remedy.saves_bytes)) } }
            div {
                p { (prose(&sentence(change))) }
                @if !unnamed.is_empty() { p.quiet { "Modules:" @for path in unnamed { " " code { (path) } } } }
                @if let Some(batch) = peak_phrases::batch(remedy) { p.quiet { (batch) } }
                @if let Some(location) = &remedy.location { p.place { (phrases::place(location)) } }
            }
        }
    }
}
