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

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub(crate) entries: Vec<Entry>,
    /// Newest first.
    pub(crate) suspects: Vec<Remembered>,
    pub(crate) complete: bool,
    /// For each slot that held a tensor with a graph, the sequence number of its `grad_fn`.
    pub(crate) sequences: FxHashMap<u64, u64>,
    pub(crate) newest_node: Option<u64>,
}
