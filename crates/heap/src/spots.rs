//! Where in the running program a holder's next change will show. Nothing here keeps an object alive.

use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::compare::{Change, State};
use crate::program::Object;
use crate::releases::Slot;
use crate::tree::{Edge, Heap, NodeId, ROOT, UNREPORTED, cache_table};

/// A trail is followed again at every traced line.
const MOST_LEGS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spot {
    /// If the collection has fewer than `least` items, it is another object. The trail finds it if it is replaced by
    /// a longer copy, as in `kept = kept + [item]`.
    Length { of: Collection, least: usize, trail: Option<Trail> },
    /// The value that a trail leads to.
    Value(Trail),
    /// The heavy part of a list's newest item, which may be put in after the item itself.
    Filling(Trail),
}

/// A collection's address and its type's, from which its length can be read without a reference to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collection {
    pub address: usize,
    pub kind: usize,
    pub length_offset: usize,
}

/// A way to find an object again. Its addresses are only for comparing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trail {
    pub start: Start,
    pub legs: Vec<Leg>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// The variables of a module, by their dict's address.
    Globals(usize),
    Variable(Slot),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leg {
    /// A dict's value, by its key's address.
    Entry(usize),
    /// A list's or a tuple's item, by its index.
    Item(usize),
    /// A list's last item.
    Last,
    /// By its position among all that the object refers to.
    Referent(usize),
}

/// The collection that gains the node's items in place, and its length.
pub(crate) fn filling(heap: &Heap<'_, impl Object>, id: NodeId, change: &Change) -> Option<(Collection, usize)> {
    let gains = if change.state == State::Fresh { heap.items(id) > 0 } else { change.items_added > 0 };
    let object =
        heap[id].object.filter(|_| gains && change.state != State::Replaced && heap[id].class != Class::Tuple)?;
    let table = if heap[id].class == Class::Cache { cache_table(object)? } else { object };
    let (address, kind, length_offset) = (table.address(), table.kind_address(), table.length_offset());
    Some((Collection { address, kind, length_offset }, table.length()))
}

pub(crate) fn of(heap: &Heap<'_, impl Object>, id: NodeId, change: &Change) -> Option<Spot> {
    if let Some((of, least)) = filling(heap, id, change) {
        return Some(Spot::Length { of, least, trail: trail(heap, id).filter(|_| heap[id].class == Class::List) });
    }
    // A tuple never changes: its owner gets another.
    let replaced = heap.ancestry(id).find(|&node| heap[heap[node].parent].class != Class::Tuple)?;
    trail(heap, replaced).map(Spot::Value)
}

/// For a list whose items are records.
pub(crate) fn of_newest_item(heap: &Heap<'_, impl Object>, list: NodeId) -> Option<Spot> {
    let line: Vec<NodeId> = heap.heavy_line(list).take(MOST_LEGS).collect();
    let depth = line.iter().position(|&node| !matches!(heap[node].class, Class::Instance | Class::Dict))?;
    (heap[list].class == Class::List && depth > 0).then_some(())?;
    let mut trail = trail(heap, line[depth])?;
    let item = trail.legs.len().checked_sub(depth + 1)?;
    trail.legs[item] = Leg::Last;
    Some(Spot::Filling(trail))
}

fn trail<O: Object>(heap: &Heap<'_, O>, id: NodeId) -> Option<Trail> {
    let mut edges: Vec<Edge> = heap.ancestry(id).take(MOST_LEGS).map(|node| heap.edge_to(node)).collect();
    let top = edges.pop().filter(|edge| edge.from == ROOT)?.to;
    edges.iter().all(|edge| edge.position < UNREPORTED).then_some(())?;
    let mut trail = match (heap[top].class, heap[top].object) {
        (Class::Namespace, Some(globals)) => Trail { start: Start::Globals(globals.address()), legs: Vec::new() },
        (Class::Type, Some(class)) => {
            let globals = heap.program.module(&class.module_name()?)?;
            Trail { start: Start::Globals(globals.address()), legs: vec![Leg::Entry(globals.key_of(class)?.address())] }
        }
        _ => Trail { start: Start::Variable(Slot::of(heap, top, edges.pop()?.position)?), legs: Vec::new() },
    };
    for &edge in edges.iter().rev() {
        let (owner, value) = (heap[edge.from].object?, heap.address(edge.to));
        trail.legs.push(
            match heap[edge.from].class {
                Class::Dict | Class::Namespace => heap.key(edge).map(|key| Leg::Entry(key.address())),
                Class::List | Class::Tuple => owner.item_addresses().position(|item| item == value).map(Leg::Item),
                _ => None,
            }
            .unwrap_or(Leg::Referent(edge.position as usize)),
        );
    }
    Some(trail)
}
