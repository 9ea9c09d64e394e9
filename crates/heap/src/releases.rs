//! How to make a holder let go, for the proof.

use std::collections::BTreeMap;

use leakline_recording::Path;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::names;
use crate::program::Object;
use crate::tree::{BASE, Edge, GRADIENT, Heap, NodeId, ON_STACK, Origin, THROUGH_GRAPH, UNREPORTED};

const MOST_NAMES: usize = 8;

/// A variable of a running frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub thread: u64,
    /// The addresses of the frame and of its code.
    pub frame: usize,
    pub code: usize,
    pub index: usize,
}

impl Slot {
    pub(crate) fn of(heap: &Heap<'_, impl Object>, owner: NodeId, position: u32) -> Option<Self> {
        let Origin::Frame { frame, thread, .. } = heap.origins.get(&owner)? else { return None };
        Some(Self { thread: *thread, frame: frame.address, code: frame.code, index: position as usize })
    }
}

/// One thing to let go of.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Release<O> {
    Empty(O),
    /// Puts None wherever `owner` refers to an object at one of these addresses.
    Unlink {
        owner: O,
        targets: Vec<usize>,
    },
    Variable(Slot),
    /// A tensor's gradient.
    Gradient(O),
    Detach(O),
    /// The tensors whose `grad_fn` came after this sequence number: the temporaries of the step that was under way.
    DetachNewer(u64),
    /// The views of the storage at this address that the step has taken, and that no variable of the user's names.
    Slices {
        storage: usize,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Plan<O> {
    pub releases: Vec<Release<O>>,
    /// What else must let go before the memory is freed.
    pub further_releases: Vec<Release<O>>,
    /// Whether what it holds is in cycles, so that releasing it frees nothing until the collector runs.
    pub holds_cycles: bool,
}

impl<O> Plan<O> {
    /// The same plan, with another kind of handle on its objects.
    pub fn map<T>(self, handle: impl Fn(O) -> T) -> Plan<T> {
        let one = |release| match release {
            Release::Empty(object) => Release::Empty(handle(object)),
            Release::Unlink { owner, targets } => Release::Unlink { owner: handle(owner), targets },
            Release::Variable(slot) => Release::Variable(slot),
            Release::Gradient(tensor) => Release::Gradient(handle(tensor)),
            Release::Detach(tensor) => Release::Detach(handle(tensor)),
            Release::DetachNewer(sequence) => Release::DetachNewer(sequence),
            Release::Slices { storage } => Release::Slices { storage },
        };
        Plan {
            releases: self.releases.into_iter().map(one).collect(),
            further_releases: self.further_releases.into_iter().map(one).collect(),
            holds_cycles: self.holds_cycles,
        }
    }
}

fn can_be_emptied(heap: &Heap<'_, impl Object>, node: NodeId) -> bool {
    heap[node].class.is_collection() && heap[node].class != Class::Tuple
}

/// What makes these holders let go.
pub(crate) fn of_holders<O: Object>(heap: &Heap<'_, O>, tops: &[NodeId]) -> Vec<Release<O>> {
    let (emptied, unlinked): (Vec<NodeId>, Vec<NodeId>) = tops.iter().partition(|&&node| can_be_emptied(heap, node));
    let emptied = emptied.into_iter().filter_map(|node| heap[node].object).map(Release::Empty);
    emptied.chain(unlinks(heap, unlinked.into_iter().map(|node| heap.edge_to(node)).collect())).collect()
}

/// What makes the objects that native code holds, which hang from `heading`, let go of their tensors.
pub(crate) fn of_native<O: Object>(heap: &Heap<'_, O>, heading: NodeId) -> Vec<Release<O>> {
    let held = (1..heap.nodes.len() as NodeId).filter(|&node| heap[node].parent == heading);
    let with_tensors = |&node: &NodeId| {
        heap[node].class != Class::Tensor && heap.heavy_line(node).any(|it| heap[it].class == Class::Tensor)
    };
    let (mut releases, mut unlinked) = (Vec::new(), Vec::new());
    for node in held.filter(with_tensors) {
        match heap.heavy_line(node).next().filter(|_| heap[node].class == Class::Tuple) {
            Some(item) => unlinked.push(heap.edge_to(item)),
            None => releases.extend(heap[node].object.map(Release::Empty)),
        }
    }
    releases.extend(unlinks(heap, unlinked));
    releases
}

/// What cuts these edges, as far as they can be cut.
fn unlinks<O: Object>(heap: &Heap<'_, O>, mut edges: Vec<Edge>) -> Vec<Release<O>> {
    // The interpreter crashes on a module or a function that has lost its globals.
    edges.retain(|edge| heap[edge.to].class != Class::Namespace);
    edges.sort_unstable();
    let mut releases = Vec::new();
    for edges in edges.chunk_by(|one, next| one.from == next.from) {
        let (owner, mut targets) = (heap[edges[0].from].object, Vec::new());
        for edge in edges {
            match (edge.position, Slot::of(heap, edge.from, edge.position)) {
                (GRADIENT, _) => releases.extend(owner.map(Release::Gradient)),
                (BASE | THROUGH_GRAPH | ON_STACK | UNREPORTED, _) => {}
                (_, Some(slot)) => releases.push(Release::Variable(slot)),
                _ => targets.push(heap.address(edge.to)),
            }
        }
        releases.extend(owner.filter(|_| !targets.is_empty()).map(|owner| Release::Unlink { owner, targets }));
    }
    releases
}

/// What else keeps a holder's memory alive.
pub(crate) struct Others<O> {
    pub(crate) releases: Vec<Release<O>>,
    /// Of those that matter.
    pub(crate) names: Vec<Path>,
}

/// `inside` marks `tops` and all that hangs from them.
pub(crate) fn others<O: Object>(
    heap: &Heap<'_, O>,
    tops: &[NodeId],
    inside: &[bool],
    through_graphs: bool,
) -> Others<O> {
    let heavy = tops.iter().map(|&top| heap.total(top)).sum::<i64>() / 4;
    let is_alias = |to: NodeId| tops.contains(&to) && can_be_emptied(heap, to);
    let enters = |edge: &&Edge| inside[edge.to as usize] && !inside[edge.from as usize] && !is_alias(edge.to);
    let edges: Vec<Edge> = heap.other_edges.iter().filter(enters).copied().collect();
    let mut reached: BTreeMap<NodeId, (i64, Edge)> = BTreeMap::new();
    for &edge in &edges {
        reached.entry(edge.from).or_insert((0, edge)).0 += heap.total(edge.to);
    }
    let name = |edge: Edge| {
        if names::is_record(heap, edge.from) {
            names::path_through(heap, edge)
        } else {
            names::path(heap, edge.from, true)
        }
    };
    let weighty = reached.into_values().filter(|&(bytes, _)| bytes >= heavy);
    let mut names: Vec<Path> = weighty.take(MOST_NAMES).map(|(_, edge)| name(edge)).collect();
    let mut releases = Vec::new();
    if through_graphs {
        let mut sharing: FxHashSet<NodeId> = heap.payloads.keys().copied().filter(|&it| inside[it as usize]).collect();
        for &(tensor, owner) in &heap.shared_graphs {
            if sharing.contains(&owner)
                && sharing.insert(tensor)
                && names.len() < MOST_NAMES
                && !inside[tensor as usize]
            {
                names.push(names::path(heap, tensor, true));
            }
        }
        let mut sharing: Vec<NodeId> = sharing.into_iter().filter(|it| heap.payloads[it].graph.is_some()).collect();
        sharing.sort_unstable();
        // A gradient's Python object may have been made by the census, and then the proof's copy has none.
        releases.extend(sharing.iter().filter_map(|&tensor| match heap[tensor].position {
            GRADIENT => heap[heap[tensor].parent].object.map(Release::Gradient),
            _ => heap[tensor].object.map(Release::Detach),
        }));
    }
    releases.extend(unlinks(heap, edges));
    names.retain(|name| !name.hops.is_empty());
    names.dedup();
    Others { releases, names }
}
