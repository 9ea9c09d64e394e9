use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Guard, Size, Trace};

pub(super) const RULE: Rule = Rule {
    name: "outputs-never-released",
    kind: Some(Kind::Tensor),
    summary: "whole outputs are collected for all of training",
    why: "The container gains a full output at every training step and is never emptied. As Python numbers from \
          `.tolist()`, each element takes 32 bytes instead of 4.",
    help: "Keep running sums or a bounded `deque`, or empty the container at each epoch.",
    bad: r"
model, scores = nn.Conv2d(3, 1, 3), []
for x, y in loader:
    masks = model(x)
    criterion(masks, y).backward()
    scores.extend(masks.flatten().tolist())
",
    good: r"
model, found = nn.Conv2d(3, 1, 3), 0
for x, y in loader:
    masks = model(x)
    criterion(masks, y).backward()
    found += (masks > 0).sum().item()
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let growths = trace
        .growths(|_, store| store.value.tensor().is_some_and(|tensor| tensor.size == Size::Large && !tensor.has_graph));
    growths
        .iter()
        .filter(|growth| {
            growth.steps.trains
                && !growth.ends_each_epoch
                && !growth.event.setting.is_guarded(Guard::Periodic, growth.steps)
        })
        .map(|growth| Match::of_growth(growth, "adds a whole output at every step, and nothing removes it"))
        .collect()
}
