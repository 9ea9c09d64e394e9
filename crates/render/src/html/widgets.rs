//! Markup that several cards share.

use maud::{Markup, html};

/// Drawn in SVG, because the page's security policy allows no `style` attribute to carry a width.
pub(super) fn bar(name: &Markup, figure: &str, amount: u64, largest: u64, hue: usize) -> Markup {
    let percent = 100.0 * amount as f64 / largest.max(1) as f64;
    html! {
        div.share {
            span { (name) } b { (figure) }
            svg aria-hidden="true" { rect class={ "hue-" (hue) } width=(format!("{percent:.1}%")) height="100%" rx="3" {} }
        }
    }
}

/// Where a chart that can be zoomed is drawn, and its read-out. The ids of a chart's elements begin with `prefix`.
pub(super) fn chart_area(prefix: &str) -> Markup {
    html! {
        div.chart id={ (prefix) "chart" } tabindex="0" role="application"
            aria-labelledby={ (prefix) "chart-title" } aria-describedby={ (prefix) "chart-help" } {}
        ul.key id={ (prefix) "readout" } aria-live="polite" {}
    }
}

/// What goes under a [`chart_area`]. `whole` names the widest view.
pub(super) fn zoom_controls(prefix: &str, whole: &str, more_buttons: &Markup, options: &Markup) -> Markup {
    html! {
        div.toolbar {
            div.zoom role="group" aria-label="Zoom" {
                button id={ (prefix) "zoom-in" } type="button" aria-label="Zoom in" { "+" }
                button id={ (prefix) "zoom-out" } type="button" aria-label="Zoom out" { "−" }
                button id={ (prefix) "zoom-reset" } type="button" { (whole) }
                (more_buttons)
            }
            (options)
            output.quiet id={ (prefix) "range" } {}
        }
        p.quiet.help id={ (prefix) "chart-help" } {
            "Drag to zoom. With the chart in focus, " kbd { "←" } " " kbd { "→" } " move, "
            kbd { "+" } " " kbd { "−" } " zoom and " kbd { "0" } " resets."
        }
    }
}
