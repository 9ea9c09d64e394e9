//! Walks autograd graphs, and charges each node to one of the tensors that lead to it.

use std::collections::BinaryHeap;
use std::ops::Range;

use leakline_recording::Memory;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::classes::Class;
use crate::program::{Extent, Object, Saved, Torch};
use crate::summary::{Chain, Tip};
use crate::tree::{Graph, NodeId, Payload, THROUGH_GRAPH};
use crate::walk::Walker;
use crate::weight::Weight;

/// About what a node costs, with its edges and its metadata. By malloc's count on torch 2.16, the mean is 580 in a chain
/// of additions, 620 in a transformer layer, 680 in an MLP or a GRU cell, and 800 in a convolutional block.
const NODE_BYTES: i64 = 680;
/// Walking this many takes about a second. The newest go first, since growth is among those.
const MOST_NODES: usize = 150_000;

struct GraphNode<O> {
    object: O,
    /// None for a node that accumulates a leaf's gradient.
    sequence: Option<u64>,
    next: Range<usize>,
    /// The lowest sequence number that it leads to.
    oldest: u64,
    /// Whether it leads to nodes that were not walked.
    is_cut: bool,
    owner: Option<NodeId>,
}

/// A tensor with a graph.
struct Claimant {
    tensor: NodeId,
    tip: usize,
    /// What the census before found in its slot.
    earlier: Option<Tip>,
    chain: Option<Chain>,
}

pub(crate) struct Graphs<O> {
    nodes: Vec<GraphNode<O>>,
    ids: FxHashMap<O, usize>,
    edges: Vec<usize>,
}

impl<O> GraphNode<O> {
    /// Whether it was computed from the `earlier` value of its tensor's slot.
    fn chain_from(&self, earlier: Tip, alive: &FxHashSet<u64>) -> Option<Chain> {
        if self.sequence == Some(earlier.sequence) {
            None
        } else if alive.contains(&earlier.sequence) && self.oldest <= earlier.sequence {
            Some(Chain::Seen)
        } else {
            earlier.chain.filter(|_| self.is_cut && self.oldest > earlier.sequence).map(|_| Chain::Presumed)
        }
    }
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
        let tips: Vec<(NodeId, usize)> =
            tensors.into_iter().map(|(tensor, node)| (tensor, self.id(torch, node))).collect();
        self.expand(torch, first_new, walker);
        let (previous, heap) = (walker.setting.previous, &walker.heap);
        let alive: FxHashSet<u64> = self.nodes.iter().filter_map(|node| node.sequence).collect();
        let claimant = |(tensor, tip): (NodeId, usize)| {
            let earlier = previous.zip(heap.slot(tensor)).and_then(|(summary, slot)| summary.tips.get(&slot)).copied();
            Claimant { tensor, tip, earlier, chain: earlier.and_then(|it| self.nodes[tip].chain_from(it, &alive)) }
        };
        let mut claimants: Vec<Claimant> = tips.into_iter().map(claimant).collect();
        // Every tensor of a step leads to a chained graph. The one that carries it over to the next step is the one
        // whose earlier value became part of the chain, and it gets the blame; attributes go before variables.
        claimants.sort_by_cached_key(|&Claimant { tensor, tip, chain, .. }| {
            let is_variable = matches!(heap[heap[tensor].parent].class, Class::Heading | Class::Namespace);
            (chain.is_none(), is_variable, std::cmp::Reverse(chain.and(self.nodes[tip].sequence)), tensor)
        });
        let mark = previous.and_then(|summary| summary.newest_node);
        for claimant in claimants {
            self.claim(torch, &claimant, mark, walker);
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
                is_cut: false,
                owner: None,
            });
            self.nodes.len() - 1
        })
    }

    fn expand(&mut self, torch: &dyn Torch<O>, first_new: usize, walker: &mut Walker<'_, O>) {
        let mut waiting: BinaryHeap<_> =
            (first_new..self.nodes.len()).map(|id| (self.nodes[id].sequence, id)).collect();
        while self.nodes.len() < MOST_NODES
            && let Some((_, at)) = waiting.pop()
        {
            let (first_edge, known) = (self.edges.len(), self.nodes.len());
            for next in torch.inputs(self.nodes[at].object) {
                let next = self.id(torch, next);
                self.edges.push(next);
            }
            self.nodes[at].next = first_edge..self.edges.len();
            waiting.extend((known..self.nodes.len()).map(|id| (self.nodes[id].sequence, id)));
        }
        // A leaf's node has no inputs to miss.
        for &(sequence, id) in &waiting {
            self.nodes[id].is_cut = sequence.is_some();
        }
        if !waiting.is_empty() && !std::mem::replace(&mut walker.heap.lacks_graphs, true) {
            log::warn!("the census is cut short after {MOST_NODES} autograd nodes");
        }
        // A node's inputs were made before it.
        let mut by_age: Vec<usize> = (first_new..self.nodes.len()).collect();
        by_age.sort_by_key(|&id| self.nodes[id].sequence);
        for id in by_age {
            for &next in &self.edges[self.nodes[id].next.clone()] {
                self.nodes[id].oldest = self.nodes[id].oldest.min(self.nodes[next].oldest);
                self.nodes[id].is_cut |= self.nodes[next].is_cut;
            }
            walker.heap.newest_node = walker.heap.newest_node.max(self.nodes[id].sequence);
        }
    }

    fn claim(&mut self, torch: &dyn Torch<O>, claimant: &Claimant, mark: Option<u64>, walker: &mut Walker<'_, O>) {
        let &Claimant { tensor, tip, earlier, chain } = claimant;
        let is_old = |sequence: Option<u64>| sequence.zip(mark).is_some_and(|(sequence, mark)| sequence <= mark);
        let mut payload = walker.heap.payloads.remove(&tensor).unwrap_or_else(|| Payload::new(None));
        let (mut waiting, mut count, mut largest) = (vec![tip], 0, 0);
        let (mut met, without_graph) = (FxHashSet::default(), payload.weight);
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
        let (sequence, is_cut) = (tip.sequence.unwrap_or(0), tip.is_cut);
        payload.graph = Some(Graph { tip: tip.object, sequence, nodes: count, is_cut, chain });
        // A chain still has all that it had, so the census before weighs the part that the walk did not get to.
        match chain.zip(earlier).filter(|_| is_cut) {
            Some((Chain::Seen, earlier)) => payload.weight.add_unwalked_graph(earlier.bytes),
            Some((Chain::Presumed, earlier)) => payload.weight = Weight { graph: earlier.bytes, ..without_graph },
            None => {}
        }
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
