use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Growth, Trace};
use crate::usage::{KeptAs, Outline};

const LABEL: &str = "keeps this step's graph alive";

pub(super) const RULE: Rule = Rule {
    name: "graph-in-container",
    kind: Some(Kind::Graph),
    summary: "a tensor is stored with its graph at every step",
    why: "After `backward()` a kept loss costs its graph's nodes, about 1 kB each. With `retain_graph=True`, or on \
          a branch that `backward()` never visited, it keeps the activations too.",
    help: "Store `.item()` if only the number is needed, or else `.detach()`.",
    bad: r"
losses = []
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    losses.append(loss)
",
    good: r"
losses = []
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    losses.append(loss.item())
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |growth: &Growth<'_, 'a>| {
        let retains = trace
            .during(growth.steps)
            .iter()
            .any(|event| matches!(event.action, Action::Backward { retains_graph: true, .. }));
        // Spent graphs that go at the end of each epoch are small and bounded.
        let is_harmless = growth.ends_each_epoch && !retains;
        let label = if retains { "keeps this step's graph, which `retain_graph=True` leaves full" } else { LABEL };
        (growth.steps.trains && !is_harmless && !trace.graph_may_be_needed(growth.store.slot, growth.steps))
            .then(|| Match::of_growth(growth, label))
    };
    trace.growths(|_, store| store.value.has_graph()).iter().filter_map(found).collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    Match::of_kept_graphs(outline, KeptAs::Element, LABEL)
}
