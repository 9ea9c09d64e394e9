//! The breadth-first walk over Python objects, within a budget of memory.
//!
//! Of a huge collection only a sample is walked, and stands for the rest. The sample is picked by address, so that it
//! stays the same from one census to the next, however the collection is reordered.

use std::collections::VecDeque;

use leakline_recording::Memory;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::classes::{Class, Sorts};
use crate::program::{Extent, Object, Program};
use crate::seen::Seen;
use crate::setting::Setting;
use crate::tree::{BASE, Coverage, Edge, GRADIENT, Heap, Node, NodeId, Origin, Payload, ROOT};

/// A leaf this large gets a node of its own, so that a growing string can be named.
pub(crate) const LARGE_LEAF: u64 = 4096;
/// How many nodes are expanded at once, and how many objects ahead their referents are fetched.
const BATCH: usize = 16;
const AHEAD: usize = 12;
/// A collection with more items than this is sampled: as a rule, and when the budget is running out.
pub(crate) const MOST_ITEMS: usize = 1 << 16;
const MOST_ITEMS_WHEN_SHORT: usize = 16;
/// An item with this many references, such as None or a small number, is not the collection's own, and is left out of
/// its sample: `[7] * 60_000_000` would otherwise weigh either nothing or 60 million numbers.
const POPULAR: u32 = 16;
/// What the census spends on a node, in all its tables, and on a tensor, with the objects that accessors return.
pub(crate) const NODE_BYTES: usize = 112;
const TENSOR_BYTES: usize = 600;

/// What a node refers to, or a sample of that.
struct Expansion<O> {
    node: NodeId,
    referents: Vec<O>,
    sample: Option<Sample>,
}

struct Sample {
    positions: Vec<usize>,
    /// How many items each one stands for.
    share: f32,
}

pub(crate) struct Walker<'a, O> {
    pub(crate) setting: &'a Setting<'a>,
    pub(crate) heap: Heap<'a, O>,
    pub(crate) sorts: Sorts,
    pub(crate) queue: VecDeque<NodeId>,
    /// Whether what is reached now is reached from the user's variables.
    pub(crate) user: bool,
    /// The addresses of buffers that have been counted.
    pub(crate) counted: FxHashSet<usize>,
    /// Tensors with a graph that is yet to be walked, and their `grad_fn`.
    pub(crate) with_graphs: Vec<(NodeId, O)>,
    pub(crate) seen: Seen,
    /// Objects whose referents have not all been walked.
    pub(crate) unfinished: Vec<O>,
    most_items: usize,
    /// The nodes of the objects that can be met again, by address.
    shared: FxHashMap<usize, NodeId>,
    /// Classes and stray modules. They are roots of their own, or every path would run through `type(x)`.
    classes: Vec<O>,
    /// What waits for the user's other variables: bound methods, and bounded collections, since what a leak holds too
    /// is the leak's.
    deferred: VecDeque<NodeId>,
    defers: bool,
}

impl<'a, O: Object> Walker<'a, O> {
    /// Collections with more than `most_items` are sampled.
    pub(crate) fn new(program: &'a dyn Program<O>, setting: &'a Setting<'a>, most_items: usize) -> Self {
        Self {
            setting,
            heap: Heap::new(program, setting.in_place),
            sorts: Sorts::default(),
            queue: VecDeque::new(),
            user: true,
            counted: FxHashSet::default(),
            with_graphs: Vec::new(),
            seen: Seen::default(),
            unfinished: Vec::new(),
            most_items: most_items.min(setting.most_bytes as usize / NODE_BYTES / 8).max(MOST_ITEMS_WHEN_SHORT),
            shared: FxHashMap::default(),
            classes: Vec::new(),
            deferred: VecDeque::new(),
            defers: true,
        }
    }

    /// What is left of the budget, in bytes.
    pub(crate) fn room(&self) -> usize {
        let tables = self.heap.nodes.len() * NODE_BYTES + self.heap.payloads.len() * TENSOR_BYTES;
        let spent = tables + self.heap.other_edges.capacity() * size_of::<Edge>() + self.seen.bytes();
        (self.setting.most_bytes as usize).saturating_sub(spent)
    }

    /// Adds a child of the root, without following it. None if the object has a node already.
    pub(crate) fn add_root(
        &mut self,
        object: Option<O>,
        class: Class,
        origin: Origin<O>,
        user: bool,
    ) -> Option<NodeId> {
        let id = self.heap.nodes.len() as NodeId;
        if let Some(address) = object.map(O::address) {
            let is_new = self.seen.insert(address) || matches!(class, Class::Type | Class::Module);
            (is_new && *self.shared.entry(address).or_insert(id) == id).then_some(())?;
        }
        self.heap.nodes.push(Node { object, class, user, ..Node::heading() });
        self.heap.origins.insert(id, origin);
        Some(id)
    }

    pub(crate) fn reach(&mut self, parent: NodeId, position: u32, object: O) {
        // What a sampled item alone refers to, the items that it stands for have too.
        let share = if object.references() == 1 { self.heap[parent].share } else { 1.0 };
        self.reach_as(share, parent, position, object);
    }

    fn reach_as(&mut self, share: f32, parent: NodeId, position: u32, object: O) {
        let (sort, address) = (self.sorts.of(object), object.address());
        let own_bytes = sort.bytes(object);
        let bytes = scaled(own_bytes, share);
        let unshared = if self.heap.program.is_unshared(address) { bytes.min(u32::MAX.into()) as u32 } else { 0 };
        if sort.class == Class::Leaf && own_bytes < LARGE_LEAF {
            // Most numbers and strings have one reference, and need no entry in the table.
            let is_alone =
                object.references() == 1 && !(self.setting.complete && self.heap.program.may_be_tracked(address));
            if is_alone || self.seen.insert(address) {
                let parent = &mut self.heap.nodes[parent as usize];
                (parent.bytes, parent.unshared) = (parent.bytes + bytes, parent.unshared.saturating_add(unshared));
                self.heap.objects += 1;
            }
            return;
        }
        match (self.seen.insert(address), sort.class) {
            (true, Class::Type | Class::Module) => self.classes.push(object),
            (true, class) => {
                let id = self.heap.nodes.len() as NodeId;
                // Graphs are walked after the libraries, and what a user's tensor holds through one is the user's too.
                let user = self.user || (self.heap[parent].user && self.heap[parent].parent != ROOT);
                let (object, coverage) = (Some(object), Coverage::Whole);
                self.heap.nodes.push(Node {
                    object,
                    parent,
                    position,
                    class,
                    user,
                    coverage,
                    share,
                    bytes,
                    is_young: false,
                    unshared,
                });
                // A frame may borrow its argument, and a tensor has references in C++ that the count does not show.
                if object.is_some_and(|it| it.references() > 1)
                    || class == Class::Tensor
                    || self.heap[parent].object.is_none()
                {
                    self.shared.insert(address, id);
                }
                self.heap.objects += 1;
                let is_bounded = || class == Class::Deque && object.and_then(O::most_items).is_some();
                let waits = self.defers && (sort.is_method || is_bounded());
                if waits { &mut self.deferred } else { &mut self.queue }.push_back(id);
            }
            (false, Class::Type | Class::Module | Class::Namespace) => {}
            (false, Class::Function) if !self.user => {}
            (false, _) => {
                self.heap.other_edges.extend(self.shared.get(&address).map(|&to| Edge { from: parent, position, to }));
            }
        }
    }

    /// Follows everything in the queue. It leaves a quarter of the room to those that come after, so that one vast
    /// variable cannot keep the next from being walked.
    pub(crate) fn drain(&mut self) {
        let room = self.room();
        let (short, exhausted) = (room * 7 / 16, room / 4);
        while !self.queue.is_empty() {
            // In batches, so that each object is on its way from memory well before it is read.
            self.queue.iter().skip(BATCH).take(BATCH).filter_map(|&id| self.heap[id].object).for_each(O::prefetch);
            let batch: Vec<NodeId> = self.queue.drain(..BATCH.min(self.queue.len())).collect();
            if self.room() <= exhausted {
                for id in batch {
                    self.leave_unfinished(id, Coverage::Cut);
                }
                continue;
            }
            let is_short = self.room() < short;
            let batch: Vec<Expansion<O>> = batch.into_iter().filter_map(|id| self.expand(id, is_short)).collect();
            batch.iter().flat_map(|it| it.referents.iter().take(AHEAD)).for_each(|next| next.prefetch());
            for expansion in &batch {
                if self.room() > exhausted {
                    self.follow(expansion);
                } else {
                    self.leave_unfinished(expansion.node, Coverage::Cut);
                }
            }
        }
    }

    fn leave_unfinished(&mut self, id: NodeId, coverage: Coverage) {
        self.heap.nodes[id as usize].coverage = coverage;
        self.unfinished.extend(self.heap[id].object);
        if coverage == Coverage::Cut && !std::mem::replace(&mut self.heap.is_cut, true) {
            log::warn!("the census is cut short by its budget of {} bytes", self.setting.most_bytes);
        }
    }

    fn expand(&mut self, node: NodeId, is_short: bool) -> Option<Expansion<O>> {
        let (object, items) = (self.heap[node].object?, self.heap.items(node) as usize);
        let most = if is_short { MOST_ITEMS_WHEN_SHORT } else { self.most_items };
        // An item has up to three referents, as in an ordered dict. An extension's object does not say how many it has.
        let most_referents = 4 * most;
        let all = (items <= most).then(|| object.referents(0..most_referents));
        if let Some(referents) = all.filter(|all| all.len() < most_referents) {
            return Some(Expansion { node, referents, sample: None });
        }
        self.leave_unfinished(node, if is_short { Coverage::Cut } else { Coverage::Sampled });
        let mut count = items;
        if items <= most {
            object.referents_where(|_, _| {
                count += 1;
                false
            });
        }
        // With a power of two, a longer collection's sample is a part of the shorter one's.
        let stride = (4 * count / most).next_power_of_two();
        let mut own = 0;
        let picked = object.referents_where(|address, references| {
            own += usize::from(references < POPULAR);
            references < POPULAR && (own == 1 || scatter(address).is_multiple_of(stride))
        });
        let share = self.heap[node].share * own as f32 / picked.len().max(1) as f32;
        let (positions, referents) = picked.into_iter().unzip();
        Some(Expansion { node, referents, sample: Some(Sample { positions, share }) })
    }

    fn follow(&mut self, Expansion { node, referents, sample }: &Expansion<O>) {
        for (index, &referent) in referents.iter().enumerate() {
            referents.get(index + AHEAD).copied().into_iter().for_each(O::prefetch);
            match sample {
                Some(sample) => self.reach_as(sample.share, *node, sample.positions[index] as u32, referent),
                None => self.reach(*node, index as u32, referent),
            }
        }
        match (self.heap[*node].class, self.heap[*node].object) {
            (Class::Tensor | Class::Storage, Some(object)) => drop(self.weigh_tensor(*node, object)),
            (Class::Array, Some(object)) => drop(self.weigh_array(*node, object)),
            _ => {}
        }
        // A sample has too few of the new items to tell their share.
        let is_young = self.heap[*node].share <= 1.0 && self.heap.buffer(*node).is_some_and(|block| !block.is_old);
        self.heap.nodes[*node as usize].is_young = is_young;
    }

    pub(crate) fn follow_deferred(&mut self) {
        self.defers = false;
        self.queue.append(&mut self.deferred);
        self.drain();
    }

    /// Follows the classes met so far. For the user's variables that is one round, since classes lead everywhere.
    pub(crate) fn follow_classes(&mut self) {
        loop {
            let (origins, program) = (self.setting.origins, self.heap.program);
            let is_users = |class: &O| {
                let file = || program.module(&class.module_name()?)?.item("__file__")?.text();
                file().is_some_and(|file| origins.library(&file).is_none())
            };
            let (now, later): (Vec<O>, Vec<O>) = self.classes.iter().partition(|it| !self.user || is_users(it));
            self.classes = later;
            for &class in &now {
                let name = class.class_name().unwrap_or_else(|| class.kind_name());
                let sort = self.sorts.of(class).class;
                let id = self.add_root(Some(class), sort, Origin::Named(name), self.user);
                self.queue.extend(id);
            }
            self.drain();
            if self.user || self.classes.is_empty() {
                return;
            }
        }
    }

    fn weigh_tensor(&mut self, id: NodeId, object: O) -> Option<()> {
        let (program, Node { class, share, .. }) = (self.heap.program, self.heap[id]);
        let (torch, is_tensor) = (program.torch()?, class == Class::Tensor);
        let storages = if is_tensor { torch.storages(object) } else { torch.extent(object).into_iter().collect() };
        let mut payload = Payload::new(storages.first().copied());
        for Extent { address, bytes } in storages.into_iter().filter(|it| self.counted.insert(it.address)) {
            // A million rows may be views of one table, which is then counted once.
            let stands_for_more = share > 1.0 && (!is_tensor || torch.own_bytes(object) >= Some(bytes));
            let bytes = if stands_for_more { scaled(bytes, share) } else { bytes } as i64;
            let block = program.block(address);
            let untracked =
                || is_tensor.then(|| torch.cuda_index(object)).flatten().map_or(Memory::Tensor, Memory::Device);
            // A tensor may lie in a block of another allocator's, and is on that device all the same.
            let memory = match block.map_or_else(untracked, |block| block.memory) {
                Memory::Outside(index) => Memory::Device(index),
                memory => memory,
            };
            *match memory {
                Memory::Device(_) => &mut payload.weight.device,
                Memory::Pinned => &mut payload.weight.pinned,
                Memory::Shared => &mut payload.weight.shared,
                _ => &mut payload.weight.host,
            } += bytes;
            // A sample has too few of the new items to tell their share.
            payload.weight.old_storage += if block.is_some_and(|it| it.is_old) && !stands_for_more { bytes } else { 0 };
            payload.weight.young += if block.is_some_and(|it| !it.is_old) && !stands_for_more { bytes } else { 0 };
            (payload.memory, payload.site) = (Some(memory), block.map(|block| block.site));
        }
        self.heap.payloads.insert(id, payload);
        is_tensor.then_some(())?;
        self.with_graphs.extend(torch.grad_fn(object).map(|node| (id, node)));
        self.reach(id, GRADIENT, torch.gradient(object)?);
        Some(())
    }

    /// An array does not tell the collector of its base.
    fn weigh_array(&mut self, id: NodeId, object: O) -> Option<()> {
        let array = object.array()?;
        match array.base {
            Some(base) => self.reach(id, BASE, base),
            None if self.counted.insert(array.data.address) => {
                self.heap.nodes[id as usize].bytes += scaled(array.data.bytes, self.heap[id].share);
            }
            None => {}
        }
        Some(())
    }
}

#[inline]
pub(crate) fn scaled(bytes: u64, share: f32) -> u64 {
    (bytes as f64 * f64::from(share)) as u64
}

/// Objects of one size lie at regular distances, so every bit of the result must depend on the whole address.
fn scatter(address: usize) -> usize {
    let mixed = (address ^ address >> 17).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}
