use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Role, Size, Store, Trace, Type};

pub(super) const RULE: Rule = Rule {
    name: "dataset-caches-all",
    kind: Some(Kind::Object),
    summary: "a Dataset caches every sample",
    why: "The cache stops growing only when it holds the whole data set, and each DataLoader worker builds its \
          own.",
    help: "Load the sample each time, or bound the cache, as with `functools.lru_cache(maxsize=...)`.",
    bad: r"
class Tiles(torch.utils.data.Dataset):
    def __init__(self):
        self.cache = {}

    def __getitem__(self, index):
        if index not in self.cache:
            self.cache[index] = decode(index)
        return self.cache[index]
",
    good: r"
class Tiles(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return decode(index)
",
    finders: &[Finder::Flow(find)],
};

const LABEL: &str = "keeps every sample that is read";

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let growths = trace.growths(|event, store| event.setting.role == Role::DatasetItem && is_sample(store));
    let decorated = trace.events.iter().filter_map(|event| {
        let Action::CacheSample(function) = event.action else { return None };
        Some(Match::new(event.site, function.name.to_string(), LABEL))
    });
    growths.iter().map(|growth| Match::of_growth(growth, LABEL)).chain(decorated).collect()
}

fn is_sample(store: &Store) -> bool {
    match store.value.ty {
        Type::Tensor(tensor) => tensor.size >= Size::Unknown,
        // What is cached under the index itself is the sample, whatever made it.
        Type::Unknown => store.key.is_some_and(|key| matches!(key.ty, Type::Plain)),
        _ => false,
    }
}
