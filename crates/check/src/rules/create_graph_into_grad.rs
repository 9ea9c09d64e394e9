use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace, calls};
use crate::usage::{Belief, Call, Outline};

const HOLDER: &str = "parameters[*].grad";

pub(super) const RULE: Rule = Rule {
    name: "create-graph-into-grad",
    kind: Some(Kind::Graph),
    summary: "`create_graph=True` chains graphs through `.grad`",
    why: "Each `backward()` adds to `.grad`, which now has a graph. Zeroing it in place keeps that graph, so it \
          grows at every step.",
    help: "Set `p.grad = None` at each step, as `zero_grad()` does, or use `torch.autograd.grad`.",
    bad: r"
for x, y in loader:
    for p in model.parameters():
        p.grad.data.zero_()
    criterion(model(x), y).backward(create_graph=True)
",
    good: r"
for x, y in loader:
    for p in model.parameters():
        p.grad = None
    criterion(model(x), y).backward(create_graph=True)
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let chains = |event: &&Event| {
        matches!(event.action, Action::Backward { creates_graph: true, fills_grad: true, .. })
            && trace
                .steps_around(event, 0)
                .is_some_and(|steps| calls(trace.during(steps), &["zero_"]) || trace.assumption.is_none())
            && !calls(trace.alongside(event), &["zero_grad", "detach_"])
    };
    trace
        .events
        .iter()
        .filter(chains)
        .map(|event| Match::new(event.site, HOLDER.into(), "adds this step's graph to that of `.grad`"))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let creates_graph = |call: &&Call| {
        let flag =
            call.node.arguments.find_keyword("create_graph").and_then(|flag| flag.value.as_boolean_literal_expr());
        flag.is_some_and(|flag| flag.value)
    };
    // `zero_grad()` sets `.grad` to `None`, which breaks the cycle.
    if !outline.has_text("create_graph") || outline.has_text("zero_grad") || outline.has_text(".grad = None") {
        return Vec::new();
    }
    let found = |call: &Call<'a>| {
        Match::new(outline.site(call.line, call.expr), HOLDER.into(), "ties each leaf and its `.grad` into a cycle")
            .believed(Belief::Likely)
    };
    outline.calls_named("backward").iter().filter(creates_graph).map(found).collect()
}
