//! What is remembered of a census until the next. It holds addresses, and no references.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::weight::Weight;

/// A heavy node, with the weight of the light ones below it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) identity: u64,
    /// The address of its type.
    pub(crate) kind: usize,
    pub(crate) class: Class,
    pub(crate) user: bool,
    pub(crate) slot: Option<u64>,
    pub(crate) parent: u32,
    pub(crate) items: u64,
    pub(crate) first_item: usize,
    pub(crate) weight: Weight,
}

/// A suspect of this census or an earlier one, which the next is to measure again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub(crate) key: String,
    pub(crate) identity: u64,
    pub(crate) slot: Option<u64>,
    pub(crate) user: bool,
}

/// How it is known that a tensor was computed from the value that its slot had at the census before.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Chain {
    Seen,
    /// The one before was, and the graph has gained more nodes since than a census walks. So its growth is unknown.
    Presumed,
}

/// A tensor's `grad_fn`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Tip {
    pub(crate) sequence: u64,
    /// The weight of the graph that was charged to the tensor.
    pub(crate) bytes: i64,
    pub(crate) chain: Option<Chain>,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub(crate) entries: Vec<Entry>,
    /// Newest first.
    pub(crate) suspects: Vec<Remembered>,
    pub(crate) complete: bool,
    /// For each slot that held a tensor with a graph.
    pub(crate) tips: FxHashMap<u64, Tip>,
    pub(crate) newest_node: Option<u64>,
}

impl Summary {
    /// Whether the growth of a suspect is unknown, because its graph was not walked back to the census before.
    pub(crate) fn has_not_weighed(&self, suspect: &Remembered) -> bool {
        suspect.slot.and_then(|slot| self.tips.get(&slot)).is_some_and(|tip| tip.chain == Some(Chain::Presumed))
    }
}
