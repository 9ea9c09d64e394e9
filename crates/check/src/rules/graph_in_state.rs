use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Form, Trace};
use crate::usage::{KeptAs, Outline};

const LABEL: &str = "carries the graph of all earlier steps";

pub(super) const RULE: Rule = Rule {
    name: "graph-in-state",
    kind: Some(Kind::Graph),
    summary: "state is carried to the next step with its graph",
    why: "The state is computed from the state of the step before, so its graph reaches back to the first step and \
          keeps what every step saved.",
    help: "Detach the state between steps, or use `torch.no_grad()` if nothing is trained.",
    bad: r"
rnn, state = nn.GRU(8, 64), None
for chunk in loader:
    output, state = rnn(chunk, state)
",
    good: r"
rnn, state = nn.GRU(8, 64), None
for chunk in loader:
    output, state = rnn(chunk, state)
    state = state.detach()
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    trace
        .chains(|write| matches!(write.form, Form::Plain | Form::Concatenation))
        .iter()
        .map(|(event, write)| Match::of_write(event, write, LABEL))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    Match::of_kept_graphs(outline, KeptAs::State, LABEL)
}
