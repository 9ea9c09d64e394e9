//! The variables and attributes that hold tensors from before the step.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leakline_recording::{Frame, Leftover};
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::names;
use crate::program::{Object, SiteId};
use crate::releases::{self, Plan, Release};
use crate::tree::{Heap, NodeId};

const MOST_LEFTOVERS: usize = 8;
const LEAST_BYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Leftovers {
    /// Largest first.
    pub holders: Vec<Leftover>,
    pub user_files: Vec<String>,
}

#[derive(Default)]
struct Held {
    by_site: BTreeMap<SiteId, u64>,
    bytes: u64,
    in_graphs: u64,
}

/// The first thing on the way to a tensor that is a value, and not an object with many attributes.
fn holder_of(heap: &Heap<'_, impl Object>, tensor: NodeId) -> Option<NodeId> {
    let is_value = |&node: &NodeId| {
        !matches!(heap[node].class, Class::Instance | Class::Network | Class::Namespace | Class::Heading | Class::Type)
            && !names::is_plumbing(heap, node)
    };
    heap.ancestry(tensor).filter(is_value).last()
}

/// `is_old` picks the storages that count, by their address.
pub(crate) fn find<O: Object>(heap: &Heap<'_, O>, is_old: &dyn Fn(usize) -> bool) -> (Leftovers, Vec<Plan<O>>) {
    let mut tensors: Vec<NodeId> = heap.payloads.keys().copied().filter(|&id| heap[id].user).collect();
    tensors.sort_unstable();
    let own = tensors.iter().filter_map(|&id| Some((id, heap.payloads[&id].storage?.address, false)));
    let saved = tensors.iter().flat_map(|&id| heap.payloads[&id].saved.iter().map(move |&address| (id, address, true)));
    let (mut holders, mut counted) = (BTreeMap::<NodeId, Held>::new(), rustc_hash::FxHashSet::default());
    for (tensor, address, is_saved) in own.chain(saved).filter(|it| is_old(it.1) && counted.insert(it.1)) {
        let Some((holder, block)) = holder_of(heap, tensor).zip(heap.program.block(address)) else { continue };
        let held = holders.entry(holder).or_default();
        *held.by_site.entry(block.site).or_default() += block.bytes;
        held.bytes += block.bytes;
        held.in_graphs += if is_saved { block.bytes } else { 0 };
    }
    let mut holders: Vec<_> = holders.into_iter().filter(|(_, held)| held.bytes >= LEAST_BYTES).collect();
    holders.sort_by_key(|(_, held)| Reverse(held.bytes));
    let (holders, plans) =
        holders.into_iter().take(MOST_LEFTOVERS).map(|(top, held)| describe(heap, top, held)).unzip();
    (Leftovers { holders, user_files: heap.user_files.clone() }, plans)
}

/// For a variable: the line that its function or its script is at, which is near the one that gives it its value.
fn running_line(heap: &Heap<'_, impl Object>, top: NodeId) -> Option<Frame> {
    let owner = heap[top].parent;
    let of_script = || {
        let mut frames = (1..heap.nodes.len() as NodeId).filter_map(|node| heap.frame(node));
        frames.find(|frame| heap[owner].class == Class::Namespace && frame.globals == heap[owner].object)
    };
    let frame = heap.frame(owner).or_else(of_script)?;
    Some(Frame { file: frame.file.clone(), line: frame.line, ..Frame::default() })
}

fn describe<O: Object>(heap: &Heap<'_, O>, top: NodeId, held: Held) -> (Leftover, Plan<O>) {
    let is_graph = held.in_graphs > held.bytes / 2;
    let mut others = releases::others(heap, &[top], &heap.below(&[top]), is_graph);
    let storage_of = |node: &NodeId| Some(heap.payloads.get(node)?.storage?.address);
    let mut sharers: Vec<NodeId> =
        heap.payloads.keys().copied().filter(|it| storage_of(it) == storage_of(&top)).collect();
    sharers.sort_unstable();
    let own_bytes: u64 = sharers.iter().filter_map(|&node| heap.program.torch()?.own_bytes(heap[node].object?)).sum();
    // Other tensors may need the rest of the storage.
    let view = names::view(heap, top).filter(|view| own_bytes <= view.kept_bytes / 2);
    if let Some(storage) = view.and(storage_of(&top)) {
        others.releases.extend([Release::DetachNewer(0), Release::Slices { storage }]);
    } else if storage_of(&top).is_some() {
        // Another variable has the same memory in another shape.
        sharers.retain(|&node| node != top && heap[node].user && holder_of(heap, node) == Some(node));
        others.releases.extend(releases::of_holders(heap, &sharers));
        for path in sharers.into_iter().map(|node| names::path(heap, node, true)) {
            if !others.names.contains(&path) {
                others.names.push(path);
            }
        }
    }
    let mut sites: Vec<_> = held.by_site.into_iter().collect();
    sites.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let leftover = Leftover {
        path: names::path(heap, top, true),
        value: names::value(heap, top),
        contents: names::contents(heap, top),
        also: others.names,
        view,
        is_graph,
        sites: sites.into_iter().map(|(site, _)| site).collect(),
        bytes: held.bytes,
        line: running_line(heap, top),
        ..Leftover::default()
    };
    (
        leftover,
        Plan { releases: releases::of_holders(heap, &[top]), further_releases: others.releases, holds_cycles: false },
    )
}
