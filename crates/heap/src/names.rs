//! Paths through the heap, spelt as the user would write them.

use leakline_recording::Link;

use crate::classes::Class;
use crate::native;
use crate::program::Object;
use crate::tree::{BASE, Edge, GRADIENT, Graph, Heap, NodeId, ON_STACK, Origin, ROOT, THROUGH_GRAPH, UNREPORTED};

/// The dicts in which a `torch.nn.Module` keeps what the user knows as its attributes.
const MODULE_TABLES: [&str; 3] = ["_modules", "_parameters", "_buffers"];
const LONGEST_KEY: usize = 60;
/// A longer path is cut in the middle.
const MOST_HOPS: usize = 24;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Hop {
    Attribute(String),
    Index(String),
    /// A link that the user does not write, such as an object's `__dict__`.
    Hidden,
}

impl Hop {
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Attribute(name) => format!(".{name}"),
            Self::Index(index) => format!("[{index}]"),
            Self::Hidden => String::new(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Path {
    /// The frame that it starts in, as `main()`.
    pub(crate) root: Option<String>,
    pub(crate) hops: Vec<Hop>,
}

impl Path {
    /// With `exact` false, indices and keys are `*`, which is much cheaper to find.
    pub(crate) fn to(heap: &Heap<'_, impl Object>, id: NodeId, exact: bool) -> Self {
        let mut nodes: Vec<NodeId> = heap.ancestry(id).collect();
        let top = nodes.pop().unwrap_or(ROOT);
        nodes.reverse();
        if nodes.len() > MOST_HOPS {
            nodes.drain(MOST_HOPS / 2..nodes.len() - MOST_HOPS / 2);
        }
        let (root, first) = match heap.origins.get(&top) {
            Some(Origin::Frame { frame, main_thread, .. }) => {
                let thread = if *main_thread { "" } else { "a thread in " };
                (Some(format!("{thread}{}()", frame.function)), None)
            }
            Some(Origin::Named(name)) => (None, Some(name.clone()).filter(|name| !name.is_empty())),
            Some(Origin::Native) => (Some("native code".to_owned()), None),
            Some(Origin::Garbage) | None => (Some("garbage".to_owned()), None),
        };
        let hops = nodes.iter().map(|&node| hop(heap, heap.edge_to(node), exact));
        Self {
            root,
            hops: first.map(Hop::Attribute).into_iter().chain(hops).filter(|hop| *hop != Hop::Hidden).collect(),
        }
    }

    /// The path that ends with an edge that is not in the tree.
    pub(crate) fn through(heap: &Heap<'_, impl Object>, edge: Edge) -> Self {
        let mut path = Self::to(heap, edge.from, true);
        path.hops.push(hop(heap, edge, true));
        path
    }

    /// Puts `*` for each index in which the two differ.
    pub(crate) fn generalise(&mut self, other: &Self) {
        for (hop, _) in self.hops.iter_mut().zip(&other.hops).filter(|(hop, other)| **hop != **other) {
            *hop = Hop::Index("*".to_owned());
        }
    }

    pub(crate) fn name(&self) -> String {
        self.hops.iter().map(Hop::text).collect::<String>().trim_start_matches('.').to_owned()
    }

    pub(crate) fn full(&self) -> String {
        match (&self.root, self.name()) {
            (Some(root), name) if name.is_empty() => root.clone(),
            (Some(root), name) => format!("{root} -> {name}"),
            (None, name) => name,
        }
    }
}

/// Whether the node has named parts, rather than items.
pub(crate) fn is_record(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    match heap[id].class {
        Class::Dict => holds_attributes(heap, id),
        Class::Heading => id == ROOT || heap.frame(id).is_some(),
        class => !class.is_collection() && class != Class::Tensor,
    }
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

pub(crate) fn hop(heap: &Heap<'_, impl Object>, edge: Edge, exact: bool) -> Hop {
    let Edge { from, position, to } = edge;
    let named = |name: &str| Hop::Attribute(name.to_owned());
    let Some(target) = heap[to].object else { return Hop::Hidden };
    match (position, heap.frame(from)) {
        (GRADIENT, _) => return named("grad"),
        (BASE, _) => return named("base"),
        (THROUGH_GRAPH, _) => return named("grad_fn"),
        (UNREPORTED, _) => return Hop::Hidden,
        (ON_STACK, _) if heap[to].class.is_collection() => {
            return named(&format!("<the {} being built>", target.kind_name()));
        }
        (ON_STACK, _) if matches!(heap[to].class, Class::Tensor | Class::Array) => {
            return named(&format!("<a temporary {}>", target.kind_name()));
        }
        (ON_STACK, _) => return named(&format!("<the {} being looped over>", target.kind_name())),
        (_, Some(frame)) => {
            let name = frame.variables.get(position as usize).and_then(|variable| variable.name.clone());
            return name.map_or(Hop::Hidden, Hop::Attribute);
        }
        _ => {}
    }
    let Some(owner) = heap[from].object else {
        let items = (heap[to].class == Class::List).then(|| native::typical_type(heap, to)).flatten();
        return items.map_or(Hop::Hidden, |items| named(&format!("<a list of {items}>")));
    };
    let attribute = |name: String| match name {
        _ if MODULE_TABLES.contains(&name.as_str()) => Hop::Hidden,
        _ if name.parse::<u64>().is_ok() => Hop::Index(if exact { name } else { "*".to_owned() }),
        _ => Hop::Attribute(name),
    };
    let class = heap[from].class;
    if class == Class::Namespace || (class == Class::Dict && holds_attributes(heap, from)) {
        return heap.key(edge).and_then(Object::text).map_or(Hop::Hidden, attribute);
    }
    let attributes = owner.attributes();
    let name = attributes.and_then(|it| it.key_of(target)?.text()).or_else(|| owner.member_name(target));
    match (name, class) {
        _ if attributes == Some(target) => Hop::Hidden,
        (Some(name), _) => attribute(name),
        (None, Class::Tensor) if target.kind_name().contains("Backward") => named("grad_fn"),
        (None, Class::Cache) => Hop::Hidden,
        (None, Class::Dict) if exact => Hop::Index(heap.key(edge).map_or_else(|| "*".to_owned(), key_text)),
        (None, Class::List | Class::Tuple) if exact => Hop::Index(
            owner
                .item_addresses()
                .position(|item| item == target.address())
                .map_or_else(|| "*".to_owned(), |at| at.to_string()),
        ),
        (None, class) if class.is_collection() => Hop::Index("*".to_owned()),
        (None, _) if target.kind_name() == "traceback" && owner.kind_name() != "traceback" => named("__traceback__"),
        (None, _) => Hop::Hidden,
    }
}

fn key_text(key: impl Object) -> String {
    match (key.text(), key.integer()) {
        (Some(text), _) if text.chars().count() > LONGEST_KEY => {
            format!("'{}...'", text.chars().take(LONGEST_KEY).collect::<String>())
        }
        (Some(text), _) => format!("'{text}'"),
        (_, Some(number)) => number.to_string(),
        _ => format!("<{}>", key.kind_name()),
    }
}

/// What the node is: "list of 180", "Tensor[8, 16]".
pub(crate) fn detail(heap: &Heap<'_, impl Object>, id: NodeId) -> String {
    let Some(object) = heap[id].object else { return String::new() };
    let kind = object.kind_name();
    let shape = match heap[id].class {
        Class::Cache => return format!("cache of {}", heap.items(id)),
        class if class.is_collection() => return format!("{kind} of {}", heap.items(id)),
        Class::Tensor => heap.program.torch().and_then(|torch| torch.shape(object)),
        Class::Array => object.array_shape(),
        _ => None,
    };
    match (shape, object.kept_function()) {
        (Some(shape), _) => format!("{kind}{shape:?}"),
        (_, Some(function)) => format!("{kind} of {function}()"),
        _ => kind,
    }
}

/// The node as one link of a chain: its name, with what it is as the detail.
pub(crate) fn link(heap: &Heap<'_, impl Object>, edge: Edge) -> Link {
    let detail = detail(heap, edge.to);
    match hop(heap, edge, false) {
        Hop::Attribute(name) => Link { name: format!(".{name}"), detail: Some(detail) },
        _ => Link { name: detail, detail: None },
    }
}

/// Whether a chain reads as well without the node.
pub(crate) fn is_plumbing(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    let traceback = || heap[id].object.is_some_and(|object| object.kind_name() == "traceback");
    heap[id].class == Class::Cell || (heap[id].class == Class::Dict && holds_attributes(heap, id)) || traceback()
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
        links.splice(2..links.len() - 1, [Link { name: "...".to_owned(), detail: None }]);
    }
    let graph = heap.payloads.get(&last).filter(|payload| payload.weight.graph > payload.weight.storage() / 8);
    if let Some((payload, Graph { tip, nodes: count, .. })) = graph.and_then(|payload| Some((payload, payload.graph?)))
    {
        let nodes = if count == 1 { "node" } else { "nodes" };
        links.push(Link { name: "grad_fn".to_owned(), detail: Some(format!("{}, {count} {nodes}", tip.kind_name())) });
        if payload.weight.saved > payload.weight.graph / 4 {
            links.push(Link { name: "saved tensors".to_owned(), detail: None });
        }
    } else if heap[last].class == Class::Tensor && view(heap, last).is_some() {
        links.push(Link { name: "its whole storage".to_owned(), detail: None });
    }
    links
}

/// For a view that keeps far more than itself: its own bytes, and those that it keeps.
pub(crate) fn view(heap: &Heap<'_, impl Object>, id: NodeId) -> Option<(u64, u64)> {
    let object = heap[id].object?;
    let (own, kept) = match heap[id].class {
        Class::Tensor => (heap.program.torch()?.own_bytes(object)?, heap.payloads.get(&id)?.weight.storage()),
        Class::Array => (object.array()?.data.bytes, heap.total(id)),
        _ => return None,
    };
    (kept as u64 > 4 * own + 1024).then_some((own, kept as u64))
}

/// The names of the types of the node and its nearest owners, and of those types' bases.
pub(crate) fn types_above(heap: &Heap<'_, impl Object>, id: NodeId) -> Vec<String> {
    let owners =
        heap.ancestry(id).filter(|&node| !is_plumbing(heap, node)).take(2).filter_map(|node| heap[node].object);
    let names = owners.flat_map(Object::type_names).filter(|name| name != "object");
    names.map(|name| name.rsplit('.').next().unwrap_or_default().to_owned()).collect()
}
