//! One-off questions about the heap as it is now.

use leakline_recording::{Hop, Path};
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::names;
use crate::program::Object;
use crate::tree::{Heap, NodeId, Origin, ROOT};
use crate::{groups, roots};

const MOST_PATHS: usize = 50;
const LEAST_BYTES: i64 = 16 << 10;

#[derive(Clone, Copy)]
pub enum Question {
    /// The variables that hold the most, up to this many.
    Largest(usize),
    /// The paths to the object at this address.
    Why(usize),
}

/// One holder in an answer.
#[derive(Serialize, Deserialize)]
pub struct Held {
    pub path: String,
    pub detail: String,
    pub bytes: u64,
    /// A statement that lets go of it.
    pub release: Option<String>,
    /// Why it is still there, if that is easy to overlook.
    pub trap: Option<String>,
}

fn held(heap: &Heap<'_, impl Object>, path: &Path, node: NodeId) -> Held {
    let (detail, bytes) = (names::value(heap, node).to_string(), heap.total(node) as u64);
    Held { path: path.to_string(), detail, bytes, release: None, trap: None }
}

pub(crate) fn largest(heap: &Heap<'_, impl Object>, count: usize) -> Vec<Held> {
    let is_variable = |id: NodeId| {
        let owner = heap[id].parent;
        let unnamed = matches!(heap.origins.get(&owner), Some(Origin::Native | Origin::Garbage));
        owner != ROOT && heap[owner].parent == ROOT && !unnamed
    };
    let is_garbage = |id: NodeId| matches!(heap.origins.get(&id), Some(Origin::Garbage));
    // A library's own tables are large, and nothing that the user can act on, unless they hold tensors or arrays.
    let matters = |id: NodeId| {
        heap[id].user || heap.heavy_line(id).any(|it| matches!(heap[it].class, Class::Tensor | Class::Array))
    };
    let heavy = (1..heap.nodes.len() as NodeId).filter(|&id| heap.total(id) >= LEAST_BYTES);
    let mut variables: Vec<NodeId> = heavy.filter(|&id| (is_variable(id) && matters(id)) || is_garbage(id)).collect();
    variables.sort_by_key(|&id| -heap.total(id));
    let describe = |id: NodeId| {
        let whole = is_optimizer(heap, id) || heap[id].class == Class::Network || heap[id].class == Class::Heading;
        let bulk = if whole { id } else { groups::bulk_of(heap, id) };
        let (release, trap) = advice(heap, id);
        Held {
            bytes: heap.total(id) as u64,
            release,
            trap: trap.map(str::to_owned),
            ..held(heap, &names::path(heap, bulk, true), bulk)
        }
    };
    variables.into_iter().take(count).map(describe).collect()
}

fn is_optimizer(heap: &Heap<'_, impl Object>, id: NodeId) -> bool {
    heap[id].object.is_some_and(|it| it.type_names().iter().any(|name| name == "Optimizer"))
}

/// The statement that releases a variable, and the trap that it is, if it is one.
fn advice(heap: &Heap<'_, impl Object>, id: NodeId) -> (Option<String>, Option<&'static str>) {
    let in_main = |owner: NodeId| matches!(heap.origins.get(&owner), Some(Origin::Named(name)) if name.is_empty());
    let path = names::path(heap, id, true);
    let (release, trap) = match path.hops.iter().filter_map(Hop::name).collect::<Vec<_>>()[..] {
        _ if heap[id].class == Class::Heading => {
            ("import gc; gc.collect()", "These objects are in reference cycles, and wait for the collector.")
        }
        ["sys", name] if roots::LAST_ERROR.contains(&name) => (
            // The shell keeps the traceback in places of its own too, so it is the frames that must be emptied. Before
            // 3.13 each also has a copy of its variables, which only reading `f_locals` brings up to date.
            "import sys, traceback; traceback.clear_frames(sys.last_traceback); [step[0].f_locals for step in traceback.walk_tb(sys.last_traceback)].clear()",
            "The last error's traceback keeps every variable of the functions that it passed through.",
        ),
        // `%reset -f out` would leave the last three results behind.
        ["Out"] => (
            "get_ipython().displayhook.flush(); get_ipython().user_ns_hidden.update(_='', __='', ___='')",
            "The notebook keeps the result of every cell, in `Out[n]` and `_`.",
        ),
        _ if in_main(heap[id].parent) => {
            let aliases = heap.other_edges.iter().filter(|edge| edge.to == id && in_main(edge.from));
            let names = std::iter::once(path.name()).chain(aliases.map(|&edge| names::path_through(heap, edge).name()));
            let is_result = |name: &String| roots::is_shell_result(name);
            let (results, names): (Vec<String>, Vec<String>) = names.partition(is_result);
            let orphaned = is_optimizer(heap, id) && has_orphans(heap, id);
            return match (&names[..], &results[..]) {
                ([first, ..], [_, ..]) => (Some(format!("%xdel {first}")), Some("It was also a cell's result, so `Out[n]` keeps it after `del`.")),
                ([], _) => (Some(format!("del {}", results.join(", "))), None),
                _ => (
                    Some(format!("del {}", names.join(", "))),
                    orphaned.then_some("This optimizer keeps parameters that belong to no model any more, with their gradients and state."),
                ),
            };
        }
        _ => return (None, None),
    };
    (Some(release.to_owned()), Some(trap))
}

/// Whether the optimizer leads to parameters that no model refers to.
fn has_orphans(heap: &Heap<'_, impl Object>, optimizer: NodeId) -> bool {
    let mut inside = heap.below(&[optimizer]);
    for edge in heap.other_edges.iter().filter(|edge| names::is_record(heap, edge.from)) {
        inside[edge.to as usize] = false;
    }
    heap.payloads
        .keys()
        .any(|&id| inside[id as usize] && heap[id].object.is_some_and(|it| it.kind_name() == "Parameter"))
}

pub(crate) fn why(heap: &Heap<'_, impl Object>, address: usize) -> Vec<Held> {
    let Some(target) = (1..heap.nodes.len() as NodeId).find(|&id| heap.address(id) == address) else {
        return Vec::new();
    };
    let is_named = |&from: &NodeId| !matches!(heap.origin(from), Some(Origin::Native | Origin::Garbage));
    let tree_edge = heap.edge_to(target);
    let edges =
        std::iter::once(&tree_edge).chain(&heap.other_edges).filter(|edge| edge.to == target && is_named(&edge.from));
    let mut paths: Vec<Held> =
        edges.take(MOST_PATHS).map(|&edge| held(heap, &names::path_through(heap, edge), target)).collect();
    let Some(storage) = heap.payloads.get(&target).and_then(|payload| Some(payload.storage?.address)) else {
        return paths;
    };
    let mut others: Vec<_> = heap.payloads.iter().filter(|(id, _)| **id != target && is_named(id)).collect();
    others.sort_by_key(|(id, _)| **id);
    for (&id, payload) in others {
        let how = match payload.storage {
            Some(extent) if extent.address == storage => "which shares its storage",
            _ if payload.saved.contains(&storage) => "whose autograd graph saved it",
            _ => continue,
        };
        if paths.len() < MOST_PATHS {
            paths.push(Held {
                detail: format!("{}, {how}", names::value(heap, id)),
                ..held(heap, &names::path(heap, id, true), target)
            });
        }
    }
    paths
}
