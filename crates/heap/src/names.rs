//! Paths through the heap, spelt as the user would write them.

use leakline_recording::{Hop, Link, Path, Root, Value, View};

use crate::classes::Class;
use crate::native;
use crate::program::Object;
use crate::tree::{BASE, Edge, GRADIENT, Graph, Heap, NodeId, ON_STACK, Origin, ROOT, THROUGH_GRAPH, UNREPORTED};

/// The dicts in which a `torch.nn.Module` keeps what the user knows as its attributes.
const MODULE_TABLES: [&str; 3] = ["_modules", "_parameters", "_buffers"];
const LONGEST_KEY: usize = 60;
/// A longer path is cut in the middle.
const MOST_HOPS: usize = 24;
/// A dict of up to this many entries is most often a record, whose keys name things that have nothing in common.
const MOST_FIELDS: u64 = 12;

/// With `exact` false, indices and the keys of large dicts are left open, which is much cheaper.
pub(crate) fn path(heap: &Heap<'_, impl Object>, id: NodeId, exact: bool) -> Path {
    let mut nodes: Vec<NodeId> = heap.ancestry(id).collect();
    let top = nodes.pop().unwrap_or(ROOT);
    nodes.reverse();
    if nodes.len() > MOST_HOPS {
        nodes.drain(MOST_HOPS / 2..nodes.len() - MOST_HOPS / 2);
    }
    let (root, first) = match heap.origins.get(&top) {
        Some(Origin::Frame { frame, main_thread, .. }) => {
            (Root::Frame { function: frame.function.clone(), side_thread: !main_thread }, None)
        }
        Some(Origin::Named(name)) => (Root::Module, Some(name.as_str()).filter(|name| !name.is_empty())),
        Some(Origin::Native) => (Root::Native, None),
        Some(Origin::Garbage) | None => (Root::Garbage, None),
    };
    let module = first.into_iter().flat_map(|name| name.split('.')).map(|part| Hop::Name(part.to_owned()));
    Path { root, hops: module.chain(nodes.iter().filter_map(|&node| hop(heap, heap.edge_to(node), exact))).collect() }
}

/// The path that ends with an edge that is not in the tree.
pub(crate) fn path_through(heap: &Heap<'_, impl Object>, edge: Edge) -> Path {
    let mut path = path(heap, edge.from, true);
    path.hops.extend(hop(heap, edge, true));
    path
}

/// Whether the node has named parts, rather than items.
pub(crate) fn is_record(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    match heap[id].class {
        Class::Dict => holds_attributes(heap, id),
        Class::Tuple => is_part_of_function(heap, id),
        Class::Heading => id == ROOT || heap.frame(id).is_some(),
        class => !class.is_collection() && !matches!(class, Class::Tensor | Class::Array),
    }
}

/// Whether it is an item of a record: one that an extension's container keeps under no name, or a numbered attribute.
pub(crate) fn is_item_in_effect(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    let is_nameless =
        heap[heap[id].parent].class == Class::Instance && !has_name(heap, id) && heap[id].position < UNREPORTED;
    is_nameless || is_numbered(heap, id)
}

/// Whether it is one of a series of attributes such as `output_1` and `output_2`.
fn is_numbered(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    let stem = |name: &str| name.replace(|it: char| it.is_ascii_digit(), "");
    let parent = heap[heap[id].parent];
    let table = match parent.class {
        Class::Dict => parent.object,
        Class::Instance | Class::Network => parent.object.and_then(Object::attributes),
        _ => None,
    };
    let name = table.zip(heap[id].object).and_then(|(table, value)| table.key_of(value)?.text());
    table.zip(name.filter(|name| stem(name) != *name)).is_some_and(|(table, name)| {
        table.entries().filter_map(|(key, _)| key.text()).any(|other| other != name && stem(&other) == stem(&name))
    })
}

/// Whether the source has a name for the node within its parent, as for an attribute or a small dict's key.
pub(crate) fn has_name(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    matches!(hop(heap, heap.edge_to(id), false), Some(Hop::Name(_) | Hop::Key(_))) || is_plumbing(heap, id)
}

/// Whether it is the tuple or the dict in which a function keeps its closure or its defaults.
fn is_part_of_function(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    matches!(heap[id].class, Class::Tuple | Class::Dict) && heap[heap[id].parent].class == Class::Function
}

fn is_own_dict(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    let parent = &heap[heap[id].parent];
    heap[id].class == Class::Dict
        && !matches!(parent.class, Class::Dict | Class::List)
        && parent.object.and_then(Object::attributes) == heap[id].object
}

fn holds_attributes(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    let mut owners = heap.ancestry(id).skip(1).take(2).filter(|&owner| heap[owner].class == Class::Network);
    let in_table = |network: NodeId| {
        let attributes = heap[network].object.and_then(Object::attributes);
        MODULE_TABLES.iter().any(|table| attributes.and_then(|attributes| attributes.item(table)) == heap[id].object)
    };
    is_own_dict(heap, id) || owners.any(in_table)
}

/// None for a link that the user does not write, such as an object's `__dict__`.
pub(crate) fn hop(heap: &Heap<'_, impl Object>, edge: Edge, exact: bool) -> Option<Hop> {
    let (Edge { from, position, to }, target) = (edge, heap[edge.to].object?);
    match (position, heap.frame(from)) {
        (GRADIENT, _) => return Some(Hop::Gradient),
        (BASE, _) => return Some(Hop::Base),
        (THROUGH_GRAPH, _) => return Some(Hop::Graph),
        (UNREPORTED, _) => return None,
        (ON_STACK, _) => {
            return Some(match heap[to].class {
                class if class.is_collection() => Hop::Building(target.kind_name()),
                Class::Tensor | Class::Array => Hop::Temporary(target.kind_name()),
                _ => Hop::Iterated(target.kind_name()),
            });
        }
        (_, Some(frame)) => return frame.variables.get(position as usize)?.name.clone().map(Hop::Name),
        _ => {}
    }
    let Some(owner) = heap[from].object else {
        return (heap[to].class == Class::List).then(|| native::typical_type(heap, to))?.map(Hop::ListOf);
    };
    let function = heap[heap[from].parent].object.filter(|_| is_part_of_function(heap, from));
    if let Some(variable) = function.and_then(|function| function.variable_in(owner, target)) {
        return Some(variable);
    }
    let attribute = |name: String| match name.parse() {
        _ if MODULE_TABLES.contains(&name.as_str()) => None,
        Ok(index) => Some(if exact { Hop::Index(index) } else { Hop::Any }),
        Err(_) => Some(Hop::Name(name)),
    };
    let class = heap[from].class;
    if class == Class::Namespace || (class == Class::Dict && holds_attributes(heap, from)) {
        return attribute(heap.key(edge)?.text()?);
    }
    let attributes = owner.attributes();
    let name = attributes.and_then(|it| it.key_of(target)?.text()).or_else(|| owner.member_name(target));
    match (name, class) {
        _ if attributes == Some(target) => None,
        (_, Class::Function) if heap[to].class == Class::Tuple => None,
        (Some(name), _) => attribute(name),
        (None, Class::Tensor) if target.kind_name().contains("Backward") => Some(Hop::Graph),
        (None, Class::Cache) => None,
        (None, Class::Dict) if exact || heap.items(from) <= MOST_FIELDS => {
            Some(heap.key(edge).map(key_hop).filter(|hop| exact || matches!(hop, Hop::Key(_))).unwrap_or(Hop::Any))
        }
        (None, Class::List | Class::Tuple) if exact => {
            let index = owner.item_addresses().position(|item| item == target.address());
            Some(index.map_or(Hop::Any, |at| Hop::Index(at as i64)))
        }
        (None, class) if class.is_collection() || class == Class::Array => Some(Hop::Any),
        (None, _) if target.kind_name() == "traceback" && owner.kind_name() != "traceback" => {
            Some(Hop::Name("__traceback__".to_owned()))
        }
        (None, _) => None,
    }
}

fn key_hop(key: impl Object) -> Hop {
    match (key.text(), key.integer()) {
        (Some(text), _) if text.chars().count() > LONGEST_KEY => {
            Hop::Key(format!("{}...", text.chars().take(LONGEST_KEY).collect::<String>()))
        }
        (Some(text), _) => Hop::Key(text),
        (_, Some(number)) => Hop::Index(number),
        _ => Hop::KeyOfType(key.kind_name()),
    }
}

pub(crate) fn value(heap: &Heap<'_, impl Object>, id: NodeId) -> Value {
    let (Some(object), class) = (heap[id].object, heap[id].class) else { return Value::default() };
    Value {
        type_name: if class == Class::Cache { "cache".to_owned() } else { object.kind_name() },
        items: class.is_collection().then(|| heap.items(id)),
        shape: match class {
            Class::Tensor => heap.program.torch().and_then(|torch| torch.shape(object)),
            Class::Array => object.array_shape(),
            _ => None,
        },
        function: object.kept_function(),
    }
}

pub(crate) fn link(heap: &Heap<'_, impl Object>, edge: Edge) -> Link {
    // A cell has the name, and is itself left out of a chain.
    let named = if heap[edge.from].class == Class::Cell { heap.edge_to(edge.from) } else { edge };
    Link::Object { hop: hop(heap, named, false).filter(|hop| !hop.is_item()), value: value(heap, edge.to) }
}

/// Whether a chain reads as well without the node.
pub(crate) fn is_plumbing(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    let traceback = || heap[id].object.is_some_and(|object| object.kind_name() == "traceback");
    heap[id].class == Class::Cell
        || (heap[id].class == Class::Dict && holds_attributes(heap, id))
        || is_part_of_function(heap, id)
        || traceback()
}

/// What the node holds, along its heaviest line and on into a tensor's graph or storage.
pub(crate) fn contents(heap: &Heap<'_, impl Object>, id: NodeId) -> Vec<Link> {
    let (mut links, mut last) = (Vec::new(), id);
    let weighty = |&node: &NodeId| {
        heap.total(node) > heap.weight(heap[node].parent).total() / 2 || heap[heap[node].parent].class.is_collection()
    };
    for node in heap.heavy_line(id).take_while(weighty).take(MOST_HOPS) {
        last = node;
        if !is_plumbing(heap, node) {
            links.push(link(heap, heap.edge_to(node)));
        }
    }
    if links.len() > 4 {
        links.splice(2..links.len() - 1, [Link::Omitted]);
    }
    let graph = heap.payloads.get(&last).filter(|payload| payload.weight.graph > payload.weight.storage() / 8);
    if let Some((payload, Graph { tip, nodes, is_cut, .. })) = graph.and_then(|payload| Some((payload, payload.graph?)))
    {
        links.push(Link::Graph { tip: tip.kind_name(), nodes, is_cut });
        if payload.weight.saved > payload.weight.graph / 4 {
            links.push(Link::SavedTensors);
        }
    } else if heap[last].class == Class::Tensor && view(heap, last).is_some() {
        links.push(Link::WholeStorage);
    }
    links
}

/// None unless the node is a view that keeps far more than itself.
pub(crate) fn view(heap: &Heap<'_, impl Object>, id: NodeId) -> Option<View> {
    let object = heap[id].object?;
    let (own, kept) = match heap[id].class {
        Class::Tensor => (heap.program.torch()?.own_bytes(object)?, heap.payloads.get(&id)?.weight.storage()),
        Class::Array => (object.array().filter(|array| array.base.is_some())?.data.bytes, heap.total(id)),
        _ => return None,
    };
    (kept as u64 > 4 * own + 1024).then_some(View { own_bytes: own, kept_bytes: kept as u64 })
}

/// The names of the types of the node and its nearest owners, and of those types' bases.
pub(crate) fn types_above(heap: &Heap<'_, impl Object>, id: NodeId) -> Vec<String> {
    let owners =
        heap.ancestry(id).filter(|&node| !is_plumbing(heap, node)).take(2).filter_map(|node| heap[node].object);
    let names = owners.flat_map(Object::type_names).filter(|name| name != "object");
    names.map(|name| name.rsplit('.').next().unwrap_or_default().to_owned()).collect()
}
