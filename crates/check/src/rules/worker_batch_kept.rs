use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Growth, Sharing, Trace};
use crate::syntax;
use crate::usage::ends_in_word;

pub(super) const RULE: Rule = Rule {
    name: "worker-batch-kept",
    kind: Some(Kind::SharedMemory),
    summary: "tensors from DataLoader workers are kept",
    why: "A worker sends each batch in shared memory, with a file descriptor. Keeping any part of the batch keeps \
          both, until `/dev/shm` or the open-file limit runs out.",
    help: "Store a `.clone()`.",
    bad: r"
loader = torch.utils.data.DataLoader(dataset, num_workers=4)
labels = []
for x, y in loader:
    labels.append(y)
labels = torch.cat(labels)
",
    good: r"
loader = torch.utils.data.DataLoader(dataset, num_workers=4)
labels = []
for x, y in loader:
    labels.append(y.clone())
labels = torch.cat(labels)
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let growths =
        trace.growths(|_, store| store.value.tensor().is_some_and(|tensor| tensor.sharing == Sharing::Worker));
    // A batch may also hold names or paths, which are not shared.
    let holds_tensors = |growth: &&Growth| {
        if ends_in_word(syntax::last_name(growth.store.holder), &["name", "filename", "fname", "path"]) {
            return false;
        }
        growth.store.value.tensor().is_some_and(|tensor| !tensor.may_be_tuple && !tensor.is_unpacked)
            || trace
                .events
                .iter()
                .any(|event| matches!(event.action, Action::Gather(list) if list == growth.store.container))
    };
    growths
        .iter()
        .filter(holds_tensors)
        .map(|growth| Match::of_growth(growth, "keeps the whole batch's shared memory"))
        .collect()
}
