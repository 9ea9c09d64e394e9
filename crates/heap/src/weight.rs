//! Bytes, by the kind of memory that they are in.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Weight {
    /// Python objects and arrays.
    pub(crate) plain: i64,
    /// Tensors' storage.
    pub(crate) host: i64,
    pub(crate) shared: i64,
    pub(crate) pinned: i64,
    pub(crate) device: i64,
    /// Autograd nodes with what they saved, and the latter alone.
    pub(crate) graph: i64,
    pub(crate) saved: i64,
    /// The parts of storage and of graph that are older than the last census.
    pub(crate) old_storage: i64,
    pub(crate) old_graph: i64,
    /// In blocks that are known to have been allocated since then.
    pub(crate) young: i64,
    /// On pages that a forked process no longer shares.
    pub(crate) unshared: i64,
    /// Whether the budget cut the walk short somewhere in it, so that the figures are too low.
    pub(crate) is_cut: bool,
}

impl Weight {
    pub(crate) fn storage(&self) -> i64 {
        self.host + self.shared + self.pinned + self.device
    }

    pub(crate) fn total(&self) -> i64 {
        self.plain + self.storage() + self.graph
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.plain += other.plain;
        self.host += other.host;
        self.shared += other.shared;
        self.pinned += other.pinned;
        self.device += other.device;
        self.graph += other.graph;
        self.saved += other.saved;
        self.old_storage += other.old_storage;
        self.old_graph += other.old_graph;
        self.young += other.young;
        self.unshared += other.unshared;
        self.is_cut |= other.is_cut;
    }

    /// Makes up the old part of a graph to the `bytes` that it is known to have.
    pub(crate) fn add_unwalked_graph(&mut self, bytes: i64) {
        let unwalked = (bytes - self.old_graph).max(0);
        self.saved += share(unwalked, self.saved, self.graph);
        self.graph += unwalked;
        self.old_graph += unwalked;
    }

    /// Memory that is older than the last census is no growth, even if another holder was charged with it then.
    pub(crate) fn growth_since(&self, before: &Self) -> Self {
        let storage = self.storage() - before.storage().max(self.old_storage);
        let graph = self.graph - before.graph.max(self.old_graph);
        let [shared, pinned, device] =
            [self.shared, self.pinned, self.device].map(|it| share(storage, it, self.storage()));
        Self {
            plain: self.plain - before.plain,
            host: storage - shared - pinned - device,
            shared,
            pinned,
            device,
            graph,
            saved: share(graph, self.saved, self.graph),
            young: self.young,
            unshared: self.unshared - before.unshared,
            ..Self::default()
        }
    }

    /// What `some` of `all` equal items weigh.
    pub(crate) fn of_items(&self, some: i64, all: i64) -> Self {
        let [plain, host, shared, pinned, device, graph, saved] =
            [self.plain, self.host, self.shared, self.pinned, self.device, self.graph, self.saved]
                .map(|it| share(it, some, all));
        Self { plain, host, shared, pinned, device, graph, saved, ..Self::default() }
    }
}

fn share(bytes: i64, part: i64, whole: i64) -> i64 {
    if whole == 0 { 0 } else { (bytes as f64 * part as f64 / whole as f64) as i64 }
}
