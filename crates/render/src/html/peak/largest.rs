//! The modules and the tensors that take the most at the peak.

use leakline_report::units::bytes;
use leakline_report::{LargeTensor, ModuleShare};
use maud::{Markup, html};

use super::{MOST_ROWS, Palette, rows_left_out};
use crate::html::prose;
use crate::html::widgets::bar;
use crate::{peak_phrases, phrases};

pub(super) fn modules(shares: &[ModuleShare], palette: &Palette) -> Markup {
    let largest = shares.iter().map(|share| share.bytes).max().unwrap_or(0);
    let hue = palette.hue("activations");
    html! {
        section.sheet {
            h2 { "Activations by module" }
            p.quiet { "At the peak, with repeated layers counted together." }
            @for share in shares.iter().take(MOST_ROWS) {
                (bar(&prose(&peak_phrases::module(share)), &bytes(share.bytes), share.bytes, largest, hue))
            }
            (rows_left_out(shares.len(), "module"))
        }
    }
}

pub(super) fn tensors(tensors: &[LargeTensor], palette: &Palette) -> Markup {
    let together = |tensor: &LargeTensor| tensor.bytes.saturating_mul(tensor.count.max(1));
    let largest = tensors.iter().map(together).max().unwrap_or(0);
    html! {
        section.sheet {
            h2 { "The largest tensors" }
            p.quiet { "At the peak, with those that are alike counted together." }
            @for tensor in tensors.iter().take(MOST_ROWS) {
                @let name = html! {
                    (prose(&peak_phrases::tensor(tensor)))
                    @if tensor.count > 1 { span.quiet { ", " (bytes(tensor.bytes)) " each" } }
                    @if let Some(location) = &tensor.location { br; span.place { (phrases::place(location)) } }
                };
                (bar(&name, &bytes(together(tensor)), together(tensor), largest, palette.hue(&tensor.what)))
            }
            (rows_left_out(tensors.len(), "row"))
        }
    }
}
