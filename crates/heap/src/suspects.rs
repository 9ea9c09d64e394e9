//! Turns changes into suspects: what grew, how to release it, and where to catch the line that feeds it.

use std::collections::BTreeMap;

use leakline_recording::{Bytes, Frame, Holder, HolderKind, Memory};
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::compare::{Change, State};
use crate::names::{self, Path};
use crate::native;
use crate::program::{Object, SiteId};
use crate::releases::{self, Plan, Release};
use crate::setting::Setting;
use crate::spots::{self, Spot};
use crate::tree::{Edge, GRADIENT, Heap, NodeId, Origin, ROOT};
use crate::weight::Weight;

const MOST_CHANGES: usize = 1500;
const MOST_SUSPECTS: usize = 6;
const LEAST_GROWTH: i64 = 256;
const MOST_SPOTS: usize = 2;

#[derive(Serialize, Deserialize)]
pub struct Suspect {
    pub holder: Holder,
    pub spots: Vec<Spot>,
    pub site: Option<SiteId>,
    /// Whether it is a tensor's gradient, which is kept by the very line that makes it.
    pub is_gradient: bool,
}

/// Changes whose paths differ only in indices and keys, the largest first.
struct Group<'a> {
    key: String,
    members: Vec<(NodeId, &'a Change)>,
    growth: Weight,
}

fn groups<'a>(heap: &Heap<'_, impl Object>, changes: &'a [Change], measure: fn(&Weight) -> i64) -> Vec<Group<'a>> {
    let mut changes: Vec<&Change> =
        changes.iter().filter(|change| measure(&change.growth).abs() >= LEAST_GROWTH / 2).collect();
    changes.sort_by_key(|change| -measure(&change.growth).abs());
    let mut by_key: BTreeMap<String, Group<'a>> = BTreeMap::new();
    let gathers = |node: NodeId| {
        let of_arrays = heap.heavy_line(node).any(|it| matches!(heap[it].class, Class::Tensor | Class::Array));
        of_arrays && heap[node].class == Class::List && heap.origins.contains_key(&heap[node].parent)
    };
    for change in changes.into_iter().take(MOST_CHANGES) {
        let node = match heap.origin(change.node) {
            Some(Origin::Garbage) => continue,
            // With graphs unwalked, what they hold looks as if native code did.
            Some(Origin::Native) if heap.lacks_graphs => continue,
            // A list that native code is filling, as `list(generator)` does, is a holder like any other.
            Some(Origin::Native) if change.items_added > 0 && change.state == State::Same && gathers(change.node) => {
                change.node
            }
            Some(Origin::Native) => heap.ancestry(change.node).last().unwrap_or(ROOT),
            _ if change.state == State::Fresh => bulk_of(heap, change.node),
            _ => change.node,
        };
        let key = Path::to(heap, node, false).full();
        let group =
            by_key.entry(key.clone()).or_insert_with(|| Group { key, members: Vec::new(), growth: Weight::default() });
        group.growth.add(&change.growth);
        if measure(&change.growth) > 0 && group.members.iter().all(|member| member.0 != node) {
            group.members.push((node, change));
        }
    }
    // One new variable is no growth. The same new attribute on many objects, or in many threads, is.
    let repeated = |group: &Group<'_>| group.members.len() > 1 || threads_like(heap, group.members[0].0) > 2;
    let grew = |group: &Group<'_>| {
        measure(&group.growth) >= LEAST_GROWTH
            && (group.members.iter().any(|member| member.1.state != State::Fresh) || repeated(group))
    };
    let mut groups: Vec<Group<'a>> = by_key.into_values().filter(grew).collect();
    groups.sort_by_key(|group| -measure(&group.growth));
    groups
}

/// The part of a record that has most of its bytes.
pub(crate) fn bulk_of(heap: &Heap<'_, impl Object>, id: NodeId) -> NodeId {
    let dominates = |&node: &NodeId| {
        let parent = heap[node].parent;
        names::is_record(heap, parent)
            && heap[parent].class != Class::Array
            && heap.total(node) * 5 >= heap.total(parent) * 3
    };
    heap.heavy_line(id).take_while(dominates).last().unwrap_or(id)
}

/// How many other threads than the main one are in the function that the node hangs from.
fn threads_like(heap: &Heap<'_, impl Object>, id: NodeId) -> usize {
    let code_of = |origin: &Origin<_>| match origin {
        Origin::Frame { frame, main_thread: false, .. } => Some(frame.code),
        _ => None,
    };
    let code = heap.origin(id).and_then(code_of);
    code.map_or(0, |code| heap.origins.values().filter(|origin| code_of(origin) == Some(code)).count())
}

pub(crate) fn choose<O: Object>(
    heap: &Heap<'_, O>,
    changes: &[Change],
    setting: &Setting<'_>,
) -> Vec<(Suspect, Plan<O>)> {
    let groups = groups(heap, changes, Weight::total);
    let mut suspects: Vec<_> = groups.iter().take(MOST_SUSPECTS).map(|group| suspect(heap, group, setting)).collect();
    // A collection takes as long as the census did, so only the leading suspects get one.
    for ((suspect, plan), rank) in suspects.iter_mut().zip(0..) {
        plan.holds_cycles &= rank < 2 && suspect.holder.growth > groups[0].growth.total() / 4;
    }
    suspects
}

pub(crate) fn touched(heap: &Heap<'_, impl Object>, changes: &[Change]) -> Vec<Holder> {
    let groups = groups(heap, changes, |weight| weight.unshared);
    groups.iter().take(2).map(|group| Holder { growth: group.growth.unshared, ..holder(heap, group) }).collect()
}

fn holder(heap: &Heap<'_, impl Object>, group: &Group<'_>) -> Holder {
    let (top, change) = group.members[0];
    let mut path = Path::to(heap, top, true);
    // Two members may be equals, as a GAN's two histories are. The heavier one's name says more than a star.
    if group.members.len() > 2 || change.growth.total() * 4 < group.growth.total() * 3 {
        group.members.iter().skip(1).take(8).for_each(|member| path.generalise(&Path::to(heap, member.0, true)));
    }
    let threads = threads_like(heap, top) as u64;
    let items_added = group.members.iter().map(|member| member.1.items_added).sum();
    let kind = match heap.origins.get(&top) {
        Some(Origin::Native) => HolderKind::Native,
        _ if threads > 2 && group.members.iter().any(|member| member.1.state == State::Fresh) => HolderKind::Threads,
        _ if change.state == State::Fresh => HolderKind::Members,
        _ if items_added > 0 => HolderKind::Collection,
        _ => HolderKind::Slot,
    };
    let line = || std::iter::once(top).chain(heap.heavy_line(top));
    let payloads = || line().filter_map(|node| heap.payloads.get(&node));
    let growth = &group.growth;
    let owner = heap.ancestry(top).skip(1).find(|&node| !names::is_plumbing(heap, node)).unwrap_or(ROOT);
    Holder {
        key: group.key.clone(),
        kind,
        name: path.name(),
        root: path.root,
        detail: names::detail(heap, top),
        through: names::types_above(heap, top),
        contents: names::contents(heap, top),
        address: heap.address(top) as u64,
        owner: heap.identity(owner),
        members: if kind == HolderKind::Threads { threads } else { group.members.len() as u64 },
        items: group.members.iter().map(|member| heap.items(member.0)).sum(),
        items_added,
        turned_over: change.state == State::Shifted,
        capacity: capacity(heap, top).map(|each| each.saturating_mul(group.members.len() as u64)),
        bytes: group.members.iter().map(|member| heap.total(member.0)).sum(),
        growth: growth.total(),
        storage_growth: Bytes { host: growth.host, shared: growth.shared, device: growth.device },
        graph_growth: growth.graph,
        saved_growth: growth.saved,
        device: payloads()
            .find_map(|payload| if let Some(Memory::Device(index)) = payload.memory { Some(index) } else { None }),
        chained: kind == HolderKind::Slot && payloads().any(|payload| payload.chained),
        view: line().take(4).find_map(|node| names::view(heap, node)),
        ..Holder::default()
    }
}

/// The bound of a `deque`, an `lru_cache` or a `queue.Queue`.
fn capacity(heap: &Heap<'_, impl Object>, id: NodeId) -> Option<u64> {
    let own = |node: NodeId| {
        let object = heap[node].object?;
        match heap[node].class {
            Class::Cache => heap.program.cache_bound(object),
            Class::Deque => object.most_items(),
            Class::Instance => Some(object.attributes()?.item("maxsize")?.integer().filter(|&most| most > 0)? as u64),
            _ => None,
        }
    };
    heap.ancestry(id)
        .filter(|&node| !names::is_plumbing(heap, node))
        .take(2)
        .find_map(own)
        .filter(|_| heap[id].class.is_collection())
}

fn suspect<O: Object>(heap: &Heap<'_, O>, group: &Group<'_>, setting: &Setting<'_>) -> (Suspect, Plan<O>) {
    let mut holder = holder(heap, group);
    let tops: Vec<NodeId> = group.members.iter().map(|member| member.0).collect();
    let (top, inside) = (tops[0], heap.below(&tops));
    let loops_back = |&&Edge { from, to, .. }: &&Edge| {
        inside[to as usize] && inside[from as usize] && heap.ancestry(from).skip(1).take(64).any(|it| it == to)
    };
    let is_native = holder.kind == HolderKind::Native;
    let holds_cycles = !is_native && heap.other_edges.iter().filter(loops_back).any(|edge| !tops.contains(&edge.to));
    if is_native {
        holder.callback = native::callback(heap, top, setting);
        let names = holder.callback.iter().map(|it| format!("{}()", it.name)).chain(native::typical_type(heap, top));
        holder.name = names.collect::<Vec<_>>().join(" -> ");
        let payloads = || heap.heavy_line(top).filter_map(|node| heap.payloads.get(&node));
        // Autograd keeps hooks in dicts.
        let is_hook = holder.callback.is_some() && heap[heap.heaviest[top as usize]].class == Class::Dict;
        holder.cyclic = payloads().any(|payload| payload.cyclic || (is_hook && payload.graph.is_some()))
            || heap.other_edges.iter().filter(loops_back).any(|edge| heap[edge.from].class == Class::Tensor);
    }
    let through_graphs = holder.chained || holder.cyclic || holder.graph_growth > holder.growth / 2;
    let mut others = releases::others(heap, &tops, &inside, through_graphs);
    holder.also = others.names;
    let chains = heap.payloads.iter().filter(|(id, _)| holder.chained && inside[**id as usize]);
    let newest = chains.filter_map(|(_, payload)| Some(payload.graph?.sequence)).max();
    others.releases.extend(newest.map(Release::DetachNewer));
    let releases = if is_native { releases::of_native(heap, top) } else { releases::of_holders(heap, &tops) };
    if let (HolderKind::Threads, Some(Origin::Frame { frame, .. })) = (holder.kind, heap.origin(top)) {
        let library = setting.origins.library(&frame.file).map(str::to_owned);
        let (file, function) = (frame.file.clone(), frame.function.clone());
        holder.line = Some(Frame { file, line: frame.line, function, library, source: None });
    }
    let can_be_caught = matches!(holder.kind, HolderKind::Collection | HolderKind::Slot);
    let members = group.members.iter().filter(|_| can_be_caught).take(MOST_SPOTS);
    let spots = members.filter_map(|&(node, change)| spots::of(heap, node, change)).collect();
    let site = std::iter::once(top).chain(heap.heavy_line(top)).find_map(|node| heap.payloads.get(&node)?.site);
    let suspect = Suspect { holder, spots, site, is_gradient: heap[top].position == GRADIENT };
    (suspect, Plan { releases, further_releases: others.releases, holds_cycles })
}
