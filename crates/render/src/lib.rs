//! Every rendering of a [`Report`](leakline_report::Report).
//!
//! Any string in a report may come from a stranger's program or snapshot, so each format escapes all of them.

mod chart;
mod compare;
mod excerpt;
mod html;
mod markdown;
mod peak_phrases;
mod phrases;
mod stacks;
mod terminal;
mod text;

pub use compare::{Change, Comparison, Outcome, Run, Shift, Status, compare};
pub use html::{html, html_fragment};
pub use markdown::{markdown, markdown_with_peak};
pub use phrases::{large_holder, outlook, whereabouts};
pub use terminal::{Style, comparison_text, terminal, terminal_with_peak, warning_line};
pub use text::visible;
