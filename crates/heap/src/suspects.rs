//! Turns changes into suspects: what grew, how to release it, and where to catch the line that feeds it.

use leakline_recording::{Bytes, Frame, Holder, HolderKind, Hop, Memory, Orphans};
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::compare::{Change, State};
use crate::groups::{self, Group};
use crate::names;
use crate::native;
use crate::orphans::FoundOrphans;
use crate::owners;
use crate::program::{Object, SiteId};
use crate::releases::{self, Plan, Release};
use crate::setting::Setting;
use crate::spots::{self, Collection, Spot};
use crate::tree::{Edge, GRADIENT, Heap, NodeId, Origin, ROOT};
use crate::weight::Weight;

const MOST_SPOTS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Suspect {
    pub holder: Holder,
    pub spots: Vec<Spot>,
    /// If it is one collection that gains items, so that its length can stand for it.
    pub collection: Option<Collection>,
    pub site: Option<SiteId>,
    /// Whether it is a tensor's gradient, which is kept by the very line that makes it.
    pub is_gradient: bool,
    /// For what native code holds, unless that is the user's functions: its typical object.
    pub lost: Option<FoundOrphans>,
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

pub(crate) fn of<O: Object>(
    heap: &Heap<'_, O>,
    groups: &[&Group<'_>],
    setting: &Setting<'_>,
) -> Vec<(Suspect, Plan<O>)> {
    let mut suspects: Vec<_> = groups.iter().map(|group| suspect(heap, group, setting)).collect();
    // A collection takes as long as the census did, so only the leading suspects get one.
    for ((suspect, plan), rank) in suspects.iter_mut().zip(0..) {
        plan.holds_cycles &= rank < 2 && suspect.holder.growth > groups[0].growth.total() / 4;
    }
    suspects
}

pub(crate) fn touched(heap: &Heap<'_, impl Object>, changes: &[Change], setting: &Setting<'_>) -> Vec<Holder> {
    let unshared = |weight: &Weight| weight.unshared;
    let groups = groups::of(heap, changes, unshared, setting.origins);
    let touched = |group: &Group<'_>| Holder { growth: group.growth.unshared, ..holder(heap, group) };
    groups::grown(&groups, unshared, 2).into_iter().map(touched).collect()
}

/// Whether the collection no longer has what was its first item.
fn has_turned_over(heap: &Heap<'_, impl Object>, change: &Change) -> bool {
    let (node, first) = (&heap[change.node], change.former_first);
    node.object.filter(|_| first != 0).is_some_and(|object| match node.class {
        Class::Dict => object.entries().all(|(key, _)| key.address() != first),
        Class::List => object.item_addresses().all(|item| item != first),
        _ => {
            let mut is_there = false;
            object.referents_where(|address, _| {
                is_there |= address == first;
                false
            });
            !is_there
        }
    })
}

fn holder(heap: &Heap<'_, impl Object>, group: &Group<'_>) -> Holder {
    let (top, change) = group.members[0];
    // A record that is made anew at each step, as a frozen one is, is named by the field that grows.
    let is_remade = change.state == State::Replaced && group.members.len() == 1;
    let named = groups::bulk_through(heap, top, |node| is_remade && names::has_name(heap, node));
    let mut path = names::path(heap, named, true);
    // Two members may be equals, as a GAN's two histories are. The heavier one's name says more than a star.
    if group.members.len() > 2 || change.growth.total() * 4 < group.growth.total() * 3 {
        group.members.iter().skip(1).take(8).for_each(|member| path.generalise(&names::path(heap, member.0, true)));
    }
    if group.key.ends_with(&Hop::AnyName.to_string()) {
        path.blank_last_name();
    }
    let threads = threads_like(heap, top) as u64;
    let is_new = change.state == State::Fresh && group.members.len() == 1 && threads <= 2;
    let items = group.members.iter().map(|member| heap.items(member.0)).sum();
    let items_added = if is_new { items as i64 } else { group.members.iter().map(|member| member.1.items_added).sum() };
    let kind = match heap.origins.get(&top) {
        Some(Origin::Native) => HolderKind::Native,
        _ if threads > 2 && group.members.iter().any(|member| member.1.state == State::Fresh) => HolderKind::Threads,
        _ if change.state == State::Fresh && !is_new => HolderKind::Members,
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
        path,
        value: names::value(heap, named),
        through: names::types_above(heap, top),
        contents: names::contents(heap, named),
        address: heap.address(top) as u64,
        owner: heap.identity(owner),
        members: if kind == HolderKind::Threads { threads } else { group.members.len() as u64 },
        items,
        items_added,
        is_new,
        turned_over: has_turned_over(heap, change),
        young: growth.young,
        capacity: capacity(heap, top).map(|each| each.saturating_mul(group.members.len() as u64)),
        bytes: group.members.iter().map(|member| heap.total(member.0)).sum(),
        growth: growth.total(),
        storage_growth: Bytes {
            host: growth.host,
            shared: growth.shared,
            pinned: growth.pinned,
            device: growth.device,
            ..Bytes::default()
        },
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
            Class::Instance if object.type_names().iter().any(|name| name == "Queue") => {
                Some(object.attributes()?.item("maxsize")?.integer().filter(|&most| most > 0)? as u64)
            }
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
    holder.line = owners::raised_at(heap, top, setting.origins);
    holder.holds_from = owners::of_contents(heap, top, setting.origins);
    holder.library = owners::library(heap, top, setting.origins);
    holder.is_in_users_reach =
        heap[top].user && !(holder.library.is_some() && owners::is_imported(heap, top, setting.origins));
    if let Some(cache) = heap.ancestry(top).take(2).find(|&node| heap[node].class == Class::Cache) {
        let cached = heap[cache].object.and_then(|cache| cache.attributes()?.item("__wrapped__")?.function());
        let library = cached.as_ref().and_then(|it| setting.origins.library(&it.defined.file)).map(str::to_owned);
        holder.line = cached.filter(|_| library.is_some()).map(|it| Frame { library: library.clone(), ..it.defined });
        holder.library = library;
    }
    holder.looped_at = holder.library.as_ref().and_then(|_| owners::looped_at(heap, top, setting.origins));
    let holds_cycles = !is_native && heap.other_edges.iter().filter(loops_back).any(|edge| !tops.contains(&edge.to));
    if is_native {
        holder.callback = native::callback(heap, top, setting.origins);
        let callback = holder.callback.iter().map(|it| Hop::Callback(it.name.clone()));
        holder.path.hops = callback.chain(native::typical_type(heap, top).map(Hop::Instance)).collect();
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
    let filling = spots::of_newest_item(heap, top).filter(|_| holder.kind == HolderKind::Collection);
    let spots = members.filter_map(|&(node, change)| spots::of(heap, node, change)).chain(filling).collect();
    let is_one = holder.kind == HolderKind::Collection && tops.len() == 1;
    let collection = spots::filling(heap, top, group.members[0].1).filter(|_| is_one).map(|(collection, _)| collection);
    let site_of = |node| heap.payloads.get(&node).and_then(|it| it.site).or_else(|| Some(heap.buffer(node)?.site));
    let site = std::iter::once(top).chain(heap.heavy_line(top)).find_map(site_of);
    let typical = heap.heavy_line(top).next().filter(|_| is_native && holder.callback.is_none() && !holder.cyclic);
    let lost = typical.and_then(|node| heap[node].object).map(|object| FoundOrphans {
        orphans: Orphans { type_name: object.kind_name(), bytes: holder.growth as u64, ..Orphans::default() },
        kind: object.kind_address(),
    });
    let suspect = Suspect { holder, spots, collection, site, is_gradient: heap[top].position == GRADIENT, lost };
    (suspect, Plan { releases, further_releases: others.releases, holds_cycles })
}
