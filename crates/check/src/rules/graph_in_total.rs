use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Form, Trace};
use crate::usage::{KeptAs, Outline};

const LABEL: &str = "links this step's graph to all earlier ones";

pub(super) const RULE: Rule = Rule {
    name: "graph-in-total",
    kind: Some(Kind::Graph),
    summary: "a running total carries the graph of every step",
    why: "Adding a tensor that requires grad makes the total part of its graph, so the total links the graphs of \
          all steps. In training that costs about 1 kB a node; with no `backward()`, all the activations.",
    help: "Add `.item()` or `.detach()`.",
    bad: r"
total = 0.0
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    total += loss
",
    good: r"
total = 0.0
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    total += loss.item()
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    trace
        .chains(|write| write.form == Form::Sum)
        .iter()
        .map(|(event, write)| Match::of_write(event, write, LABEL))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    Match::of_kept_graphs(outline, KeptAs::Total, LABEL)
}
