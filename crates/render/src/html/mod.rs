//! The report as a page of its own, and as a fragment for a notebook.
//!
//! Both are written out here in full. The page's script only adds the charts that can be zoomed.

mod bundle;
mod finding;
mod memory;
mod page;
mod peak;
mod svg;
mod timeline;
mod verdict;
mod widgets;

use leakline_report::Report;
use maud::{Markup, PreEscaped, html};

pub use page::html;

use crate::text::{Span, spans, visible};

const REPORT_CSS: &str = include_str!("../../assets/report.css");

/// HTML with no script, for a notebook cell's output. It takes its colours from the text around it.
pub fn html_fragment(report: &Report) -> String {
    let (peak, over_steps) = (peak::sections(report, &Markup::default()), svg::section(&report.timelines));
    // Without the last two classes, Jupyter would typeset whatever lies between two dollar signs.
    let body = html! {
        div.leakline.tex2jax_ignore.mathjax_ignore {
            (verdict::section(report))
            (finding::sections(report))
            @if peak::leads(report) { (peak) (over_steps) } @else { (over_steps) (peak) }
            (memory::sections(report))
        }
    };
    format!("<style>{REPORT_CSS}</style>{}", finished(&body).0)
}

/// maud escapes markup; this spells out control characters as well, so the markup must have no newlines of its own.
fn finished(markup: &Markup) -> Markup {
    PreEscaped(visible(&markup.0))
}

fn prose(text: &str) -> Markup {
    html! {
        @for span in spans(text) {
            @match span {
                Span::Words(words) => (words),
                Span::Code(name) => code { (name) },
            }
        }
    }
}

/// With a capital, unless it may begin with a name, such as `cuda:0`, whose spelling matters.
fn sentence(text: &str) -> String {
    let first_word = text.split([' ', ',', ';']).next().unwrap_or_default();
    match text.split_at_checked(1) {
        Some((first, rest)) if first_word.bytes().all(|byte| byte.is_ascii_lowercase()) => first.to_uppercase() + rest,
        _ => text.to_owned(),
    }
}

/// Which of the style sheet's colours a part of memory gets, so that the chart and the ledger agree.
fn hues<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<usize> {
    let ledger = leakline_report::Ledger::default().parts().map(|(name, _)| name);
    let own = |name: &str| ledger.iter().position(|part| *part == name);
    let taken: Vec<usize> = names.clone().filter_map(own).collect();
    let mut spare = (0..ledger.len()).filter(|hue| !taken.contains(hue)).cycle();
    names.map(|name| own(name).or_else(|| spare.next()).unwrap_or(0)).collect()
}
