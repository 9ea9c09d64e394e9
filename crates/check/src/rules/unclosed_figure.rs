use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace, calls};
use crate::usage::Outline;

const HOLDER: &str = "pyplot's Gcf.figs";

pub(super) const RULE: Rule = Rule {
    name: "unclosed-figure",
    kind: Some(Kind::Object),
    summary: "figures are made in a loop and never closed",
    why: "pyplot keeps every figure until it is closed, with its canvas of a few MB. Saving or clearing a figure \
          does not close it, and `gc.collect()` cannot free it.",
    help: "Call `plt.close(fig)` after saving it.",
    bad: r#"
import matplotlib.pyplot as plt

for step, x in enumerate(loader):
    fig, ax = plt.subplots()
    fig.savefig(f"{step}.png")
"#,
    good: r#"
import matplotlib.pyplot as plt

for step, x in enumerate(loader):
    fig, ax = plt.subplots()
    fig.savefig(f"{step}.png")
    plt.close(fig)
"#,
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let piles_up = |event: &&Event| {
        matches!(event.action, Action::OpenFigure)
            && trace.loops_around(event).any(|turn| turn.is_long() && Trace::recurs(event, turn))
            && !calls(trace.alongside(event), &["close_figure"])
            && !trace.may_call_unseen("close")
    };
    trace
        .events
        .iter()
        .filter(piles_up)
        .map(|event| Match::new(event.site, HOLDER.into(), "opens one more figure each time"))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let figures = outline.open_figures().into_iter();
    figures.map(|figure| Match::new(figure.site, HOLDER.into(), figure.label).believed(figure.belief)).collect()
}
