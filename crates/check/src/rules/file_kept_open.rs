use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Trace, Type};

pub(super) const RULE: Rule = Rule {
    name: "file-kept-open",
    kind: Some(Kind::Resource),
    summary: "a file is opened for each sample and never closed",
    why: "Each open file takes a descriptor, and the process runs out of those at about a thousand. An HDF5 \
          dataset also keeps its own chunk cache, and an image its pixels.",
    help: "Open the file in a `with` block and read what is needed, or bound the number that stay open.",
    bad: r#"
import h5py

class Runs(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths
        self.files = {}

    def __getitem__(self, index):
        if index not in self.files:
            self.files[index] = h5py.File(self.paths[index])
        return self.files[index]["x"][:]
"#,
    good: r#"
import h5py

class Runs(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __getitem__(self, index):
        with h5py.File(self.paths[index]) as file:
            return file["x"][:]
"#,
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    // A key that is computed from the index most often names one of a few shards.
    let growths = trace
        .growths(|_, store| matches!(store.value.ty, Type::Open(_)) && store.key.is_none_or(|key| !key.is_unknown()));
    growths
        .iter()
        .filter(|growth| !growth.ends_each_epoch)
        .map(|growth| Match::of_growth(growth, "keeps one more file open each time"))
        .collect()
}
