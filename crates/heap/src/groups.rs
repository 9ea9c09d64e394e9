//! Gathers changes under their holders, and measures earlier suspects again.

use std::collections::BTreeMap;

use leakline_recording::Remeasured;
use leakline_steps::classify::Origins;

use crate::classes::Class;
use crate::compare::{Change, State};
use crate::program::Object;
use crate::setting::Setting;
use crate::summary::{Remembered, Summary};
use crate::tree::{Heap, NodeId, Origin, ROOT};
use crate::weight::Weight;
use crate::{names, native};

const MOST_CHANGES: usize = 1500;
const LEAST_GROWTH: i64 = 256;
/// Attributes are taken together if none has more than this part of their growth.
const CROWD: i64 = 4;
const MOST_REMEMBERED: usize = 96;

type Measure = fn(&Weight) -> i64;

/// Changes whose paths differ only in their items.
pub(crate) struct Group<'a> {
    pub(crate) key: String,
    /// Those that grew, the largest first.
    pub(crate) members: Vec<(NodeId, &'a Change)>,
    pub(crate) growth: Weight,
}

pub(crate) fn of<'a>(
    heap: &Heap<'_, impl Object>,
    changes: &'a [Change],
    measure: Measure,
    origins: &Origins,
) -> Vec<Group<'a>> {
    let size = |change: &Change| measure(&change.growth).abs().max(change.growth.young);
    let mut changes: Vec<&Change> = changes.iter().filter(|change| size(change) >= LEAST_GROWTH / 2).collect();
    changes.sort_by_key(|change| (-measure(&change.growth).abs(), -size(change)));
    let mut by_key: BTreeMap<String, Group<'a>> = BTreeMap::new();
    let gathers = |node: NodeId| {
        let of_arrays = heap.heavy_line(node).any(|it| matches!(heap[it].class, Class::Tensor | Class::Array));
        let of_methods =
            heap.heavy_line(node).next().and_then(|it| heap[it].object).is_some_and(|it| it.kind_name() == "method");
        let of_librarys_methods = of_methods && native::callback(heap, node, origins).is_none();
        (of_arrays || of_librarys_methods)
            && heap[node].class == Class::List
            && heap.origins.contains_key(&heap[node].parent)
    };
    changes.truncate(MOST_CHANGES);
    let crowded = crowded_owners(heap, &changes);
    for change in changes {
        let node = match heap.origin(change.node) {
            Some(Origin::Garbage) => continue,
            // With graphs unwalked, what they hold looks as if native code did.
            Some(Origin::Native) if heap.lacks_graphs => continue,
            // A list that native code is filling, as `list(generator)` or `os.register_at_fork` does, is a holder like any other.
            Some(Origin::Native) if change.items_added > 0 && change.state == State::Same && gathers(change.node) => {
                change.node
            }
            Some(Origin::Native) => heap.ancestry(change.node).last().unwrap_or(ROOT),
            _ if change.state == State::Fresh => bulk_of(heap, change.node),
            _ => change.node,
        };
        let mut path = names::path(heap, node, false);
        if change.items_added > 0 && crowded.contains(&heap[node].parent) {
            path.blank_last_name();
        }
        let key = path.to_string();
        let group =
            by_key.entry(key.clone()).or_insert_with(|| Group { key, members: Vec::new(), growth: Weight::default() });
        group.growth.add(&change.growth);
        if measure(&change.growth) > 0 && group.members.iter().all(|member| member.0 != node) {
            group.members.push((node, change));
        }
    }
    by_key.into_values().collect()
}

/// The objects that have many attributes which gain items, and none that has much of their growth.
fn crowded_owners(heap: &Heap<'_, impl Object>, changes: &[&Change]) -> Vec<NodeId> {
    let mut growths: BTreeMap<NodeId, Vec<i64>> = BTreeMap::new();
    for change in changes.iter().filter(|change| change.items_added > 0) {
        growths.entry(heap[change.node].parent).or_default().push(change.growth.total());
    }
    let is_object = |owner: NodeId| match heap[owner].class {
        Class::Instance | Class::Network => true,
        class => class == Class::Dict && names::is_record(heap, owner),
    };
    let is_crowded = |all: &[i64]| all.iter().all(|&one| one * CROWD <= all.iter().sum());
    growths.into_iter().filter(|(owner, all)| is_crowded(all) && is_object(*owner)).map(|(owner, _)| owner).collect()
}

/// Up to `most` of those that grew, the largest first. A variable that is merely new comes after the rest.
pub(crate) fn grown<'a, 'b>(groups: &'b [Group<'a>], measure: Measure, most: usize) -> Vec<&'b Group<'a>> {
    let mut grown: Vec<_> = groups.iter().filter(|group| measure(&group.growth) >= LEAST_GROWTH).collect();
    let is_new = |group: &Group<'_>| matches!(group.members[..], [(_, change)] if change.state == State::Fresh);
    grown.sort_by_key(|group| (is_new(group), -measure(&group.growth)));
    grown.truncate(most);
    grown
}

/// The part of a record that has most of its bytes. Of a chain of like records, that is the first.
pub(crate) fn bulk_of(heap: &Heap<'_, impl Object>, id: NodeId) -> NodeId {
    bulk_through(heap, id, |node| names::is_record(heap, heap[node].parent))
}

/// As far as the nodes on the way are ones that it `may_enter`.
pub(crate) fn bulk_through(heap: &Heap<'_, impl Object>, id: NodeId, may_enter: impl Fn(NodeId) -> bool) -> NodeId {
    let dominates = |&node: &NodeId| heap.total(node) * 5 >= heap.total(heap[node].parent) * 3 && may_enter(node);
    let mut line: Vec<NodeId> = std::iter::once(id).chain(heap.heavy_line(id).take_while(dominates)).collect();
    line.truncate(1 + line.iter().rposition(|&node| !names::is_plumbing(heap, node)).unwrap_or(0));
    let kind = |node: NodeId| heap[node].object.filter(|_| !names::is_plumbing(heap, node)).map(Object::kind_address);
    let recurs = |&(at, &node): &(usize, &NodeId)| {
        kind(node).is_some() && line[at + 1..].iter().any(|&later| kind(later) == kind(node))
    };
    *line.iter().enumerate().find(recurs).map_or(&line[line.len() - 1], |(_, node)| node)
}

/// Says what became of the earlier suspects that are not `suspects` now, and leaves both in `summary` for next time.
pub(crate) fn remeasure(
    heap: &Heap<'_, impl Object>,
    groups: &[Group<'_>],
    suspects: &[&Group<'_>],
    setting: &Setting<'_>,
    summary: &mut Summary,
) -> Vec<Remeasured> {
    let remember = |group: &&Group<'_>| {
        let (top, key) = (group.members[0].0, group.key.clone());
        Remembered { key, identity: heap.identity(top), slot: heap.slot(top), user: heap[top].user }
    };
    summary.suspects = suspects.iter().map(remember).collect();
    let Some(previous) = setting.previous else { return Vec::new() };
    let mut remeasured = Vec::new();
    for earlier in previous.suspects.iter().filter(|it| suspects.iter().all(|group| group.key != it.key)) {
        let is_in_scope = earlier.user || (setting.complete && previous.complete);
        let was_looked_for = is_in_scope && !heap.is_cut && !summary.has_not_weighed(earlier);
        let group = groups.iter().find(|group| group.key == earlier.key);
        let mut entries = summary.entries.iter();
        let is_there = group.is_some()
            || entries.any(|it| it.identity == earlier.identity || (it.slot.is_some() && it.slot == earlier.slot));
        if was_looked_for {
            let weight = group.map(|group| group.growth).unwrap_or_default();
            let growth = is_there.then(|| weight.total());
            remeasured.push(Remeasured { key: earlier.key.clone(), growth, young: weight.young });
        }
        summary.suspects.extend((is_there || !was_looked_for).then(|| earlier.clone()));
    }
    summary.suspects.truncate(MOST_REMEMBERED);
    remeasured
}
