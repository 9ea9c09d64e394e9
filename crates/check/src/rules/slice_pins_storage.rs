use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Sharing, Trace, is_new_tensor};

pub(super) const RULE: Rule = Rule {
    name: "slice-pins-storage",
    kind: Some(Kind::Tensor),
    summary: "a stored slice keeps its whole storage",
    why: "A slice is a view. However small it is, it keeps all of the tensor or array that it was cut from, and \
          `.detach()` does not change that.",
    help: "Store a `.clone()` of a tensor, or a `.copy()` of an array.",
    bad: r"
encoder, features = nn.TransformerEncoderLayer(64, 4), []
with torch.no_grad():
    for x in loader:
        features.append(encoder(x)[:, 0])
",
    good: r"
encoder, features = nn.TransformerEncoderLayer(64, 4), []
with torch.no_grad():
    for x in loader:
        features.append(encoder(x)[:, 0].clone())
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let growths = trace.growths(|_, store| store.value.tensor().is_some_and(|tensor| tensor.sharing == Sharing::Slice));
    // Slices of a storage that is older than the loop share it, and windows that tile a storage use all of it.
    growths
        .iter()
        .filter(|growth| {
            is_new_tensor(growth.store.value, growth.steps)
                && trace.loops_around(growth.event).next().is_some_and(|inner| is_new_tensor(growth.store.value, inner))
        })
        .map(|growth| Match::of_growth(growth, "keeps everything that this slice was cut from"))
        .collect()
}
