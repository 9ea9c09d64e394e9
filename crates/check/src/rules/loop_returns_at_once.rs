use super::{Finder, Match, Rule};
use crate::flow::{Over, Trace};

pub(super) const RULE: Rule = Rule {
    name: "loop-returns-at-once",
    kind: None,
    summary: "a batch loop always returns in its first turn",
    why: "Only the first batch is ever used. Memory then looks flat, and the model sees almost none of the data.",
    help: "Move the `return` out of the loop.",
    bad: r"
def train(model, loader):
    for x, y in loader:
        loss = criterion(model(x), y)
        loss.backward()
        return loss.item()
",
    good: r"
def train(model, loader):
    for x, y in loader:
        loss = criterion(model(x), y)
        loss.backward()
    return loss.item()
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    trace
        .loops
        .iter()
        .filter(|turn| turn.over == Over::FirstBatch && (turn.trains || turn.runs_model))
        .map(|turn| Match::note(turn.site, "This loop always returns after its first batch".into()))
        .collect()
}
