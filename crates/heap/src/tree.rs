//! What a walk of the heap leaves: a tree in which each object hangs from the first path that reached it.

use std::hash::{BuildHasher, Hash};

use leakline_recording::Memory;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::classes::Class;
use crate::program::{Block, Extent, Frame, Object, Program, SiteId};
use crate::summary::Chain;
use crate::weight::Weight;

pub(crate) type NodeId = u32;

pub(crate) const ROOT: NodeId = 0;

/// The ledger knows only a sample of smaller blocks.
const LEAST_BUFFER: u64 = 32 << 10;

/// Positions for the edges that the collector does not know. `UNREPORTED` is the lowest.
pub(crate) const GRADIENT: u32 = u32::MAX;
pub(crate) const BASE: u32 = u32::MAX - 1;
pub(crate) const THROUGH_GRAPH: u32 = u32::MAX - 2;
pub(crate) const ON_STACK: u32 = u32::MAX - 3;
pub(crate) const UNREPORTED: u32 = u32::MAX - 4;

/// How much of what a node refers to has been walked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    Whole,
    /// Enough of its items to stand for the rest.
    Sampled,
    /// A few items or none, since the budget ran out.
    Cut,
}

#[derive(Clone, Copy)]
pub(crate) struct Node<O> {
    pub(crate) object: Option<O>,
    /// Comes before it in the heap.
    pub(crate) parent: NodeId,
    /// Among the parent's referents or variables.
    pub(crate) position: u32,
    pub(crate) class: Class,
    /// Whether the user's own variables lead to it.
    pub(crate) user: bool,
    pub(crate) coverage: Coverage,
    /// How many objects it stands for, which is more than one in a sample. Its bytes are those of them all.
    pub(crate) share: f32,
    /// Its own, with those of the leaves that it was first to reach.
    pub(crate) bytes: u64,
    /// Whether its buffer is known to have been allocated since the last census.
    pub(crate) is_young: bool,
    /// Of `bytes`, on pages that a forked process no longer shares.
    pub(crate) unshared: u32,
}

impl<O> Node<O> {
    pub(crate) fn heading() -> Self {
        let (class, coverage) = (Class::Heading, Coverage::Whole);
        Self {
            object: None,
            parent: ROOT,
            position: 0,
            class,
            user: true,
            coverage,
            share: 1.0,
            bytes: 0,
            is_young: false,
            unshared: 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Edge {
    pub(crate) from: NodeId,
    pub(crate) position: u32,
    pub(crate) to: NodeId,
}

/// What a child of the root is.
pub(crate) enum Origin<O> {
    Frame {
        frame: Frame<O>,
        thread: u64,
        main_thread: bool,
    },
    /// A module's or a class's name; empty for `__main__`.
    Named(String),
    /// Holds what only native code refers to.
    Native,
    Garbage,
}

/// A tensor's `grad_fn`.
#[derive(Clone, Copy)]
pub(crate) struct Graph<O> {
    pub(crate) tip: O,
    pub(crate) sequence: u64,
    /// How many nodes were counted for this tensor.
    pub(crate) nodes: u64,
    /// Whether it has more, which were not walked.
    pub(crate) is_cut: bool,
    pub(crate) chain: Option<Chain>,
}

/// What a tensor holds beyond its Python object.
pub(crate) struct Payload<O> {
    pub(crate) weight: Weight,
    /// Even if another tensor was counted for it.
    pub(crate) storage: Option<Extent>,
    pub(crate) memory: Option<Memory>,
    pub(crate) site: Option<SiteId>,
    pub(crate) graph: Option<Graph<O>>,
    /// Whether its graph goes back to before the last census.
    pub(crate) chained: bool,
    /// Whether its graph keeps the very tensor that it made, as under a pack hook that returns its input.
    pub(crate) cyclic: bool,
    /// The storages that its graph saved.
    pub(crate) saved: Vec<usize>,
}

impl<O> Payload<O> {
    pub(crate) fn new(storage: Option<Extent>) -> Self {
        let (weight, saved) = Default::default();
        Self { weight, storage, memory: None, site: None, graph: None, chained: false, cyclic: false, saved }
    }
}

pub(crate) struct Heap<'a, O> {
    pub(crate) program: &'a dyn Program<O>,
    pub(crate) nodes: Vec<Node<O>>,
    pub(crate) origins: FxHashMap<NodeId, Origin<O>>,
    pub(crate) payloads: FxHashMap<NodeId, Payload<O>>,
    /// Each node's bytes with those of everything below it, and its heaviest child or the root.
    pub(crate) totals: Vec<i64>,
    pub(crate) heaviest: Vec<NodeId>,
    /// References that are not in the tree.
    pub(crate) other_edges: Vec<Edge>,
    /// Pairs of tensors whose graphs meet.
    pub(crate) shared_graphs: Vec<(NodeId, NodeId)>,
    /// The highest sequence number of an autograd node.
    pub(crate) newest_node: Option<u64>,
    pub(crate) objects: u64,
    /// Whether autograd graphs were left unwalked, or were too large to walk to their end.
    pub(crate) lacks_graphs: bool,
    /// Whether the budget ran out.
    pub(crate) is_cut: bool,
    pub(crate) imports: Vec<String>,
    pub(crate) user_files: Vec<String>,
}

impl<O> std::ops::Index<NodeId> for Heap<'_, O> {
    type Output = Node<O>;

    fn index(&self, id: NodeId) -> &Node<O> {
        &self.nodes[id as usize]
    }
}

impl<'a, O: Object> Heap<'a, O> {
    pub(crate) fn new(program: &'a dyn Program<O>, lacks_graphs: bool) -> Self {
        Self {
            program,
            nodes: vec![Node::heading()],
            origins: FxHashMap::default(),
            payloads: FxHashMap::default(),
            totals: Vec::new(),
            heaviest: Vec::new(),
            other_edges: Vec::new(),
            shared_graphs: Vec::new(),
            newest_node: None,
            objects: 0,
            lacks_graphs,
            is_cut: false,
            imports: Vec::new(),
            user_files: Vec::new(),
        }
    }

    pub(crate) fn weight(&self, id: NodeId) -> Weight {
        let node = &self[id];
        let has_payload = matches!(node.class, Class::Tensor | Class::Storage);
        let payload = has_payload.then(|| self.payloads.get(&id)).flatten();
        let beyond = payload.map(|it| it.weight).unwrap_or_default();
        Weight {
            plain: node.bytes as i64,
            young: beyond.young + if node.is_young { node.bytes as i64 } else { 0 },
            unshared: node.unshared.into(),
            is_cut: node.coverage == Coverage::Cut,
            ..beyond
        }
    }

    /// The block that has an array's data or a large string's, if the ledger knows it.
    pub(crate) fn buffer(&self, id: NodeId) -> Option<Block> {
        let object = self[id].object.filter(|_| self[id].bytes >= LEAST_BUFFER)?;
        matches!(self[id].class, Class::Array | Class::Leaf).then_some(())?;
        std::iter::once(object.address()).chain(object.words()).find_map(|address| self.program.block(address))
    }

    /// The edge of the tree that leads to the node.
    pub(crate) fn edge_to(&self, id: NodeId) -> Edge {
        Edge { from: self[id].parent, position: self[id].position, to: id }
    }

    /// The key of an edge from a dict. One value may be under several, and in a module the position tells which is meant.
    pub(crate) fn key(&self, edge: Edge) -> Option<O> {
        let (dict, value) = (self[edge.from].object?, self[edge.to].object?);
        let at_position =
            (self[edge.from].class == Class::Namespace).then(|| dict.entries().nth(edge.position as usize));
        at_position.flatten().filter(|&(_, it)| it == value).map(|(key, _)| key).or_else(|| dict.key_of(value))
    }

    pub(crate) fn total(&self, id: NodeId) -> i64 {
        self.totals[id as usize]
    }

    pub(crate) fn sum_up(&mut self) {
        self.totals = (0..self.nodes.len() as NodeId).map(|id| self.weight(id).total()).collect();
        self.heaviest = vec![ROOT; self.nodes.len()];
        for id in (1..self.nodes.len()).rev() {
            let parent = self.nodes[id].parent as usize;
            self.totals[parent] += self.totals[id];
            let rival = self.heaviest[parent];
            if rival == ROOT || self.totals[id] > self.totals[rival as usize] {
                self.heaviest[parent] = id as NodeId;
            }
        }
        let native = self.origins.iter().find(|(_, origin)| matches!(origin, Origin::Native)).map(|(&id, _)| id);
        if let Some(heading) = native {
            self.heaviest[heading as usize] = self.most_repeated_child(heading);
        }
    }

    /// Native code holds the interpreter's own large tables too. What leaks there is many objects that are alike.
    fn most_repeated_child(&self, parent: NodeId) -> NodeId {
        let mut alike: FxHashMap<_, (i64, NodeId)> = FxHashMap::default();
        // They may be gathered in one list, as exit handlers are from Python 3.14 on.
        let child_for = |id: NodeId| match self[id].parent {
            owner if owner == parent => Some(id),
            owner => (self[owner].parent == parent && self[owner].class == Class::List).then_some(owner),
        };
        for (id, child) in (parent + 1..self.nodes.len() as NodeId).filter_map(|id| Some((id, child_for(id)?))) {
            let has_tensor = std::iter::once(id)
                .chain(self.heavy_line(id))
                .any(|it| self.payloads.get(&it).is_some_and(|it| it.weight.total() > 0));
            let likeness = (has_tensor, self[id].object.map(O::kind_address), self.total(id).max(1).ilog2());
            if has_tensor || id == child {
                alike.entry(likeness).and_modify(|sum| sum.0 += self.total(id)).or_insert((0, child));
            }
        }
        alike.into_iter().max_by_key(|(likeness, sum)| (likeness.0 && sum.0 > 0, *sum)).map_or(ROOT, |(_, sum)| sum.1)
    }

    /// The node itself, and then its ancestors below the root.
    pub(crate) fn ancestry(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| Some(self[id].parent)).take_while(|&id| id != ROOT)
    }

    /// The heaviest child, its heaviest child, and so on.
    pub(crate) fn heavy_line(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| Some(self.heaviest[id as usize])).skip(1).take_while(|&id| id != ROOT)
    }

    pub(crate) fn origin(&self, id: NodeId) -> Option<&Origin<O>> {
        self.origins.get(&self.ancestry(id).last()?)
    }

    pub(crate) fn frame(&self, id: NodeId) -> Option<&Frame<O>> {
        match self.origins.get(&id)? {
            Origin::Frame { frame, .. } => Some(frame),
            _ => None,
        }
    }

    pub(crate) fn address(&self, id: NodeId) -> usize {
        self[id].object.map_or(0, O::address)
    }

    /// What tells the node in the next census: an object's address, or a frame's function and thread.
    pub(crate) fn identity(&self, id: NodeId) -> u64 {
        match (self[id].object, self.origins.get(&id)) {
            (Some(object), _) => object.address() as u64,
            (None, Some(Origin::Frame { frame, thread, .. })) => digest(&(frame.code, thread, self[id].position)),
            (None, Some(Origin::Native)) => 1,
            (None, Some(_)) => 2,
            (None, None) => 0,
        }
    }

    /// What tells the place that the node hangs in, if its parent has such places.
    pub(crate) fn slot(&self, id: NodeId) -> Option<u64> {
        let Node { parent, position, .. } = self[id];
        let heading = parent == ROOT || (self[parent].class == Class::Heading && self.frame(parent).is_none());
        let fixed = self[parent].class.has_fixed_slots() && !heading && position != THROUGH_GRAPH;
        // Deleting a global moves those after it, as happens to `__file__` when a script ends.
        let key = || (self[parent].class == Class::Namespace).then(|| self.key(self.edge_to(id))).flatten();
        fixed.then(|| digest(&(self.identity(parent), key().map_or(position as usize, O::address))))
    }

    /// The number of items in a collection.
    pub(crate) fn items(&self, id: NodeId) -> u64 {
        match (self[id].class, self[id].object) {
            (Class::Cache, Some(cache)) => cache_table(cache).map_or(0, O::length) as u64,
            (class, Some(object)) if class.is_collection() => object.length() as u64,
            _ => 0,
        }
    }

    /// Marks every node that is one of `tops` or below one.
    pub(crate) fn below(&self, tops: &[NodeId]) -> Vec<bool> {
        let mut marks = vec![false; self.nodes.len()];
        for &top in tops {
            marks[top as usize] = true;
        }
        for id in tops.iter().min().map_or(marks.len(), |&first| first as usize)..marks.len() {
            marks[id] |= marks[self.nodes[id].parent as usize];
        }
        marks
    }
}

/// The dict in which an `lru_cache` keeps its entries.
pub(crate) fn cache_table<O: Object>(cache: O) -> Option<O> {
    // Its keys and results come first, then the function and this table, and its attributes last.
    const AFTER_ENTRIES: usize = 8;
    let mut count = 0usize;
    cache.referents_where(|_, _| {
        count += 1;
        false
    });
    let last = cache.referents(count.saturating_sub(AFTER_ENTRIES)..count);
    last.into_iter().rfind(|&it| it.kind_name() == "dict" && Some(it) != cache.attributes())
}

fn digest(value: &impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
