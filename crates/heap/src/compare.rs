//! Compares a census with the one before.
//!
//! A node is matched by the slot that it hangs in, or else by its address, so that another path to the same object
//! is no growth. Whatever is new is charged to its nearest matched ancestor.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::classes::Class;
use crate::names;
use crate::program::Object;
use crate::setting::Setting;
use crate::summary::{Entry, Summary, Tip};
use crate::tree::{Coverage, Graph, Heap, NodeId, Origin, ROOT};
use crate::weight::Weight;

/// A lighter node than this is remembered only as a part of its parent: under the user's variables, and elsewhere.
/// Of the user's, an empty list is worth an entry while there is room, since a leak may start in it.
const LEAST_USERS_BYTES: i64 = 64;
const LEAST_OTHER_BYTES: i64 = 8192;
const MOST_ENTRIES: usize = 30_000;
const MOST_CHILDREN: u32 = 1024;

/// How one node differs from what it was.
pub(crate) struct Change {
    pub(crate) node: NodeId,
    pub(crate) growth: Weight,
    pub(crate) items_added: i64,
    pub(crate) state: State,
    /// The address of what was its first item, or zero.
    pub(crate) former_first: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Same,
    /// Another object in the same slot.
    Replaced,
    /// A new attribute or variable of an old owner.
    Fresh,
}

pub(crate) fn with(heap: &Heap<'_, impl Object>, setting: &Setting<'_>) -> (Summary, Vec<Change>) {
    let (entries, nodes) = prune(heap);
    let mut changes =
        setting.previous.map(|previous| changes(heap, &entries, &nodes, &previous.entries)).unwrap_or_default();
    // What only one of the two censuses walked has not changed.
    let both_complete = setting.complete && setting.previous.is_some_and(|previous| previous.complete);
    changes.retain(|change| both_complete || heap[change.node].user);
    let tip = |&node: &NodeId| {
        let payload = heap.payloads.get(&node)?;
        let Graph { sequence, chain, .. } = payload.graph?;
        Some((heap.slot(node)?, Tip { sequence, bytes: payload.weight.graph, chain }))
    };
    (
        Summary {
            tips: nodes.iter().filter_map(tip).collect(),
            entries,
            suspects: Vec::new(),
            complete: setting.complete,
            newest_node: heap.newest_node,
        },
        changes,
    )
}

/// The heavy nodes, each with the weight of the light ones below it.
fn prune(heap: &Heap<'_, impl Object>) -> (Vec<Entry>, Vec<NodeId>) {
    let count = heap.nodes.len() as NodeId;
    let (mut least_users, mut least_other) = (LEAST_USERS_BYTES, LEAST_OTHER_BYTES);
    let mut entry_of = vec![0u32; count as usize];
    let nodes = loop {
        let (mut nodes, mut children) = (vec![ROOT], vec![0]);
        for id in 1..count {
            let node = &heap[id];
            let above = entry_of[node.parent as usize];
            let least = if node.user { least_users } else { least_other };
            let has_room = node.parent == ROOT || children[above as usize] < MOST_CHILDREN;
            // What a sampled item stands for changes with the length of its collection, whose growth that is.
            let has_room = has_room && heap[node.parent].coverage == Coverage::Whole;
            entry_of[id as usize] = above;
            if nodes[above as usize] == node.parent && heap.total(id) >= least && has_room {
                children[above as usize] += 1;
                entry_of[id as usize] = nodes.len() as u32;
                nodes.push(id);
                children.push(0);
            }
        }
        if nodes.len() <= MOST_ENTRIES {
            break nodes;
        }
        let of_user = nodes.iter().filter(|&&id| heap[id].user).count();
        *if 2 * of_user > nodes.len() { &mut least_users } else { &mut least_other } *= 4;
    };
    let entry = |&id: &NodeId| Entry {
        identity: heap.identity(id),
        kind: heap[id].object.map_or(0, Object::kind_address),
        class: heap[id].class,
        user: heap[id].user,
        slot: heap.slot(id),
        parent: entry_of[heap[id].parent as usize],
        items: heap.items(id),
        first_item: first_item(heap, id),
        weight: Weight::default(),
    };
    let mut entries: Vec<Entry> = nodes.iter().map(entry).collect();
    for id in 0..count {
        let entry = &mut entries[entry_of[id as usize] as usize];
        if entry.user == heap[id].user {
            entry.weight.add(&heap.weight(id));
        }
    }
    (entries, nodes)
}

fn first_item(heap: &Heap<'_, impl Object>, id: NodeId) -> usize {
    let first = heap[id].object.and_then(|object| match heap[id].class {
        Class::List => object.item_addresses().next(),
        Class::Dict => object.entries().next().map(|(key, _)| key.address()),
        Class::Deque => object.referents(0..2).into_iter().map(Object::address).find(|&it| it != object.kind_address()),
        _ => None,
    });
    first.unwrap_or(0)
}

/// Each entry's weight with that of all below it.
fn totals(entries: &[Entry]) -> Vec<Weight> {
    let mut totals: Vec<Weight> = entries.iter().map(|entry| entry.weight).collect();
    for at in (1..entries.len()).rev() {
        let own = totals[at];
        totals[entries[at].parent as usize].add(&own);
    }
    totals
}

/// For each entry, whether it has an item that was a variable's value before, as in `models.append(model)`.
fn takes_over(now: &[Entry], new_objects: &[bool], before: &[Entry]) -> Vec<bool> {
    let is_variable = |it: &&Entry| matches!(before[it.parent as usize].class, Class::Namespace | Class::Heading);
    let variables: FxHashSet<_> = before.iter().filter(is_variable).map(|it| (it.identity, it.kind)).collect();
    let mut takers = vec![false; now.len()];
    for (entry, _) in now.iter().zip(new_objects).filter(|(entry, is_new)| !**is_new && entry.user) {
        takers[entry.parent as usize] |= variables.contains(&(entry.identity, entry.kind));
    }
    takers
}

/// For each entry, whether it looks to have been made since the last census. Its address
/// then says nothing, since it may have been another object's.
fn new_objects(heap: &Heap<'_, impl Object>, now: &[Entry], nodes: &[NodeId], before: &[Entry]) -> Vec<bool> {
    let (weights, earlier_weights) = (totals(now), totals(before));
    let by_identity: FxHashMap<u64, usize> = before.iter().zip(0..).map(|(it, at)| (it.identity, at)).collect();
    let mut is_new = vec![false; now.len()];
    for (at, entry) in now.iter().enumerate().skip(1) {
        let (parent, weight) = (entry.parent as usize, weights[at]);
        let earlier = by_identity.get(&entry.identity).copied();
        let stayed = earlier.is_some_and(|it| before[before[it].parent as usize].identity == now[parent].identity);
        // An old item is mostly new memory only if it has been filled where it was.
        let was_filled = stayed && !is_new[parent] && !matches!(entry.class, Class::Leaf | Class::Array | Class::Tuple);
        let has_doubled = earlier.is_none_or(|it| weight.total() > 2 * earlier_weights[it].total());
        let has_other_items = earlier.is_some_and(|it| before[it].first_item != entry.first_item);
        let looks_new = 2 * weight.young > weight.total() || has_doubled || has_other_items;
        // A collection may be passed from one record to the next, and filled meanwhile.
        let has_its_first_item =
            earlier.is_some_and(|it| entry.first_item != 0 && before[it].first_item == entry.first_item);
        let was_passed_on = has_its_first_item && names::is_record(heap, nodes[parent]);
        is_new[at] = looks_new && !was_filled && !was_passed_on && parent != 0;
    }
    is_new
}

/// For each entry, the earlier one that it continues.
fn matches(now: &[Entry], new_objects: &[bool], before: &[Entry]) -> Vec<Option<usize>> {
    let by_slot: FxHashMap<u64, usize> = before.iter().zip(0..).filter_map(|(it, at)| Some((it.slot?, at))).collect();
    let by_identity: FxHashMap<_, usize> =
        before.iter().zip(0..).map(|(it, at)| ((it.identity, it.kind), at)).collect();
    let mut taken = vec![false; before.len()];
    let mut matched = vec![None; now.len()];
    let is_new_buffer = |entry: &Entry| matches!(entry.class, Class::Leaf | Class::Array) && entry.weight.young > 0;
    let same_object =
        |entry: &Entry| by_identity.get(&(entry.identity, entry.kind)).copied().filter(|_| !is_new_buffer(entry));
    let same_slot = |entry: &Entry| by_slot.get(&entry.slot?).copied().filter(|&at| before[at].class == entry.class);
    let unmoved = |entry: &Entry| same_object(entry).filter(|&at| before[at].slot == entry.slot);
    // A slot's former value may live on further down, as in a linked list, so slots go before objects that moved.
    let new_in_slot =
        |entry: &Entry| same_slot(entry).filter(|_| entry.class == Class::Tensor || same_object(entry).is_none());
    for rule in [&unmoved as &dyn Fn(&Entry) -> Option<usize>, &new_in_slot, &same_object, &same_slot] {
        for (at, entry) in now.iter().enumerate() {
            // A new value in an old slot is still that slot's.
            let by_key = || same_slot(entry).filter(|_| !new_objects[entry.parent as usize]);
            let earlier = || if new_objects[at] { by_key() } else { rule(entry) };
            matched[at] = matched[at].or_else(|| earlier().filter(|&at| !std::mem::replace(&mut taken[at], true)));
        }
    }
    matched
}

/// What the user's variables have let go of, and native code still holds, is that code's gain, though the memory is old.
/// Undoes the matches of such entries. If there were any, gives the entry that stands for native code.
fn release_to_native_code(
    heap: &Heap<'_, impl Object>,
    now: &[Entry],
    nodes: &[NodeId],
    before: &[Entry],
    matched: &mut [Option<usize>],
) -> Option<usize> {
    let native = nodes.iter().position(|node| matches!(heap.origins.get(node), Some(Origin::Native)))?;
    let (mut is_below, mut has_taken) = (vec![false; now.len()], false);
    for (at, entry) in now.iter().enumerate().skip(native) {
        is_below[at] = at == native || is_below[entry.parent as usize];
        has_taken |= matched[at].take_if(|&mut earlier| is_below[at] && !entry.user && before[earlier].user).is_some();
    }
    has_taken.then_some(native)
}

fn changes(heap: &Heap<'_, impl Object>, now: &[Entry], nodes: &[NodeId], before: &[Entry]) -> Vec<Change> {
    let new_objects = new_objects(heap, now, nodes, before);
    let (mut matched, takes_over) = (matches(now, &new_objects, before), takes_over(now, &new_objects, before));
    let heir = release_to_native_code(heap, now, nodes, before, &mut matched);
    let (totals, earlier_totals) = (totals(now), totals(before));
    let is_same = |at: usize| matched[at].is_some_and(|earlier| before[earlier].identity == now[at].identity);
    let is_fresh = |at: usize| {
        let parent = now[at].parent as usize;
        let was_whole = matched[parent].is_some_and(|earlier| !before[earlier].weight.is_cut);
        matched[at].is_none()
            && is_same(parent)
            && was_whole
            && names::is_record(heap, nodes[parent])
            && !names::is_item_in_effect(heap, nodes[at])
    };
    let fresh: Vec<bool> = (0..now.len()).map(is_fresh).collect();
    // For each earlier entry that goes on, whether the user's variables lead to it now.
    let mut continued = vec![None; before.len()];
    for (entry, earlier) in now.iter().zip(&matched) {
        earlier.inspect(|&earlier| continued[earlier] = Some(entry.user));
    }
    let gather = |entries: &[Entry], stops: &dyn Fn(usize) -> bool| {
        let mut weights: Vec<Weight> = entries.iter().map(|entry| entry.weight).collect();
        // A quick census has none of the libraries' objects, so they are never charged to the user's.
        let passes_up = |&at: &usize| !stops(at) && entries[at].user == entries[entries[at].parent as usize].user;
        for at in (1..entries.len()).rev().filter(passes_up) {
            let weight = weights[at];
            weights[entries[at].parent as usize].add(&weight);
        }
        weights
    };
    let weights = gather(now, &|at| matched[at].is_some() || fresh[at]);
    // A variable whose former value a library has taken has not grown by its new one.
    let earlier_weights =
        [false, true].map(|user| gather(before, &|at| continued[at].is_some_and(|still| still || !user)));
    let change = |at: usize| {
        let earlier = matched[at].map(|earlier| &before[earlier]);
        let state = match earlier {
            None => fresh[at].then_some(State::Fresh)?,
            Some(_) if is_same(at) => State::Same,
            Some(_) => State::Replaced,
        };
        let weight_before = matched[at].map(|earlier| earlier_weights[usize::from(now[at].user)][earlier]);
        let items_added = earlier.map_or(0, |earlier| now[at].items as i64 - earlier.items as i64);
        let growth = match weight_before.unwrap_or_default() {
            // Two walks that were cut in different places cannot be compared, but their counts of items can.
            before if before.is_cut || weights[at].is_cut => weights[at].of_items(items_added, now[at].items as i64),
            // The memory is old, and the variable has let go of it: it is the collection that keeps it now.
            _ if let Some(earlier) = matched[at].filter(|_| takes_over[at] && items_added > 0 && is_same(at)) => {
                Weight { old_storage: 0, old_graph: 0, ..totals[at] }.growth_since(&earlier_totals[earlier])
            }
            // The graphs of its new items have taken the place of its old items' among those that were walked.
            before if heap.lacks_graphs && items_added > 0 && is_same(at) => {
                weights[at].growth_since(&Weight { graph: 0, ..before })
            }
            before if heir == Some(at) => Weight { old_storage: 0, old_graph: 0, ..weights[at] }.growth_since(&before),
            before => weights[at].growth_since(&before),
        };
        let former_first = earlier.map_or(0, |earlier| earlier.first_item);
        let has_changed = growth.total() != 0 || growth.unshared != 0 || growth.young != 0;
        has_changed.then_some(Change { node: nodes[at], growth, items_added, state, former_first })
    };
    (1..now.len()).filter_map(change).collect()
}
