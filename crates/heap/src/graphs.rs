//! Walks autograd graphs, and charges each node to one of the tensors that lead to it.

use std::ops::Range;

use leakline_recording::Memory;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::classes::Class;
use crate::program::{Extent, Object, Saved, Torch};
use crate::tree::{Graph, NodeId, Payload, THROUGH_GRAPH};
use crate::walk::Walker;

/// About what a node costs, with its edges and its metadata.
const NODE_BYTES: i64 = 800;
/// Walking this many takes about a second. The proof covers the rest.
const MOST_NODES: usize = 150_000;

struct GraphNode<O> {
    object: O,
    /// None for a node that accumulates a leaf's gradient.
    sequence: Option<u64>,
    next: Range<usize>,
    /// The lowest sequence number that it leads to.
    oldest: u64,
    owner: Option<NodeId>,
}

pub(crate) struct Graphs<O> {
    nodes: Vec<GraphNode<O>>,
    ids: FxHashMap<O, usize>,
    edges: Vec<usize>,
}

impl<O: Object> Graphs<O> {
    pub(crate) fn new() -> Self {
        Self { nodes: Vec::new(), ids: FxHashMap::default(), edges: Vec::new() }
    }

    /// Follows all that is waiting: objects, classes and graphs, each of which can lead to more of the others.
    pub(crate) fn finish_round(&mut self, walker: &mut Walker<'_, O>) {
        loop {
            walker.drain();
            walker.follow_classes();
            match walker.heap.program.torch().filter(|_| !walker.with_graphs.is_empty()) {
                Some(torch) => self.count(torch, walker),
                None => return,
            }
        }
    }

    /// Counts the graphs of the tensors that the walker has found since the last call.
    fn count(&mut self, torch: &dyn Torch<O>, walker: &mut Walker<'_, O>) {
        let first_new = self.nodes.len();
        let tensors = std::mem::take(&mut walker.with_graphs);
        let mut tips: Vec<(NodeId, usize)> =
            tensors.into_iter().map(|(tensor, node)| (tensor, self.id(torch, node))).collect();
        self.expand(torch, first_new, walker);
        let previous = walker.setting.previous;
        let mark = previous.and_then(|summary| summary.newest_node);
        let alive: FxHashSet<u64> = self.nodes.iter().filter_map(|node| node.sequence).collect();
        // Every tensor of a step leads to a chained graph. The one that carries it over to the next step is the one
        // whose earlier value became part of the chain, and it gets the blame; attributes go before variables.
        tips.sort_by_cached_key(|&(tensor, tip)| {
            let heap = &walker.heap;
            let earlier = previous.zip(heap.slot(tensor)).and_then(|(summary, slot)| summary.sequences.get(&slot));
            let node = &self.nodes[tip];
            let carries =
                earlier.is_some_and(|&old| alive.contains(&old) && node.oldest <= old && node.sequence != Some(old));
            let is_variable = matches!(heap[heap[tensor].parent].class, Class::Heading | Class::Namespace);
            (!carries, is_variable, std::cmp::Reverse(node.sequence.filter(|_| carries)), tensor)
        });
        for (tensor, tip) in tips {
            self.claim(torch, tensor, tip, mark, walker);
        }
    }

    fn id(&mut self, torch: &dyn Torch<O>, object: O) -> usize {
        *self.ids.entry(object).or_insert_with(|| {
            let sequence = torch.sequence(object);
            self.nodes.push(GraphNode {
                object,
                sequence,
                next: 0..0,
                oldest: sequence.unwrap_or(u64::MAX),
                owner: None,
            });
            self.nodes.len() - 1
        })
    }

    fn expand(&mut self, torch: &dyn Torch<O>, first_new: usize, walker: &mut Walker<'_, O>) {
        let mut at = first_new;
        while at < self.nodes.len().min(MOST_NODES) {
            let start = self.edges.len();
            for next in torch.inputs(self.nodes[at].object) {
                let next = self.id(torch, next);
                self.edges.push(next);
            }
            self.nodes[at].next = start..self.edges.len();
            at += 1;
        }
        if at < self.nodes.len() && !std::mem::replace(&mut walker.heap.lacks_graphs, true) {
            log::warn!("the census is cut short after {MOST_NODES} autograd nodes");
        }
        // A node's inputs were made before it.
        let mut by_age: Vec<usize> = (first_new..self.nodes.len()).collect();
        by_age.sort_by_key(|&id| self.nodes[id].sequence);
        for id in by_age {
            let inputs = self.edges[self.nodes[id].next.clone()].iter().map(|&next| self.nodes[next].oldest);
            self.nodes[id].oldest = inputs.fold(self.nodes[id].oldest, u64::min);
            walker.heap.newest_node = walker.heap.newest_node.max(self.nodes[id].sequence);
        }
    }

    fn claim(
        &mut self,
        torch: &dyn Torch<O>,
        tensor: NodeId,
        tip: usize,
        mark: Option<u64>,
        walker: &mut Walker<'_, O>,
    ) {
        let is_old = |sequence: Option<u64>| sequence.zip(mark).is_some_and(|(sequence, mark)| sequence <= mark);
        let mut payload = walker.heap.payloads.remove(&tensor).unwrap_or_else(|| Payload::new(None));
        let (mut waiting, mut count, mut largest) = (vec![tip], 0, 0);
        let mut met = FxHashSet::default();
        while let Some(id) = waiting.pop() {
            let node = &mut self.nodes[id];
            if let Some(owner) = node.owner {
                if owner != tensor && node.sequence.is_some() && met.insert(owner) {
                    walker.heap.shared_graphs.push((tensor, owner));
                }
                continue;
            }
            node.owner = Some(tensor);
            let (object, old) = (node.object, is_old(node.sequence));
            waiting.extend(&self.edges[node.next.clone()]);
            let mut bytes = NODE_BYTES;
            for Extent { address, bytes: length } in saved(torch, object, tensor, &mut payload.cyclic, walker) {
                payload.saved.push(address);
                if walker.counted.insert(address) {
                    bytes += length as i64;
                    payload.weight.saved += length as i64;
                    if length > largest
                        && let Some(block) = walker.heap.program.block(address)
                    {
                        largest = length;
                        payload.site = payload.site.or(Some(block.site));
                        payload.memory =
                            matches!(block.memory, Memory::Device(_)).then_some(block.memory).or(payload.memory);
                    }
                }
            }
            payload.weight.graph += bytes;
            payload.weight.old_graph += if old { bytes } else { 0 };
            payload.weight.young += if old { 0 } else { bytes };
            count += 1;
        }
        let tip = &self.nodes[tip];
        payload.chained = !is_old(tip.sequence) && is_old(Some(tip.oldest));
        payload.graph = Some(Graph { tip: tip.object, sequence: tip.sequence.unwrap_or(0), nodes: count });
        walker.heap.payloads.insert(tensor, payload);
    }
}

/// The storages that a node keeps. Python objects that it keeps are passed to the walker.
fn saved<O: Object>(
    torch: &dyn Torch<O>,
    node: O,
    tensor: NodeId,
    cyclic: &mut bool,
    walker: &mut Walker<'_, O>,
) -> Vec<Extent> {
    let mut storages = Vec::new();
    for Saved { data, is_raw } in torch.saved(node) {
        if walker.sorts.of(data).class == Class::Tensor {
            storages.extend(torch.storages(data));
            *cyclic |= is_raw && torch.grad_fn(data) == Some(node);
        } else {
            walker.reach(tensor, THROUGH_GRAPH, data);
        }
    }
    // A custom Function's node is its `ctx`, which may have any attribute.
    if node.attributes().is_some() {
        walker.reach(tensor, THROUGH_GRAPH, node);
    }
    storages
}
