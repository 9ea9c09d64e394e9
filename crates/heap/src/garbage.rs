//! Finds the cycle that keeps the most garbage from being freed at once.

use std::collections::VecDeque;

use leakline_recording::{Callback, Cycle, Frame, Garbage, Hop};
use leakline_steps::classify::STANDARD_LIBRARY;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::names;
use crate::program::{Object, SiteId};
use crate::setting::Setting;
use crate::tree::{Edge, Heap, NodeId, Origin};

const LEAST_BYTES: i64 = 64 << 10;
const LONGEST_SHOWN: usize = 8;

/// The addresses of the types on a cycle. A very long one has none.
#[derive(Clone, Serialize, Deserialize)]
pub struct CycleKinds {
    pub all: Vec<usize>,
    /// Those that are not built in.
    pub classes: Vec<usize>,
}

/// A variable on the cycle, in a frame that an exception has passed through.
#[derive(Serialize, Deserialize)]
pub struct KeptException {
    pub variable: String,
    pub passed: Frame,
}

#[derive(Serialize, Deserialize)]
pub struct FoundGarbage {
    pub garbage: Garbage,
    pub site: Option<SiteId>,
    /// The attributes on the cycle. The line that assigns one closes it.
    pub attributes: Vec<String>,
    pub kept_exception: Option<KeptException>,
    pub kinds: CycleKinds,
    /// The libraries' files that define the classes on the cycle.
    pub library_files: Vec<String>,
    /// A library's function that is on the cycle.
    pub library_function: Option<Callback>,
}

pub(crate) fn find(heap: &Heap<'_, impl Object>, setting: &Setting<'_>) -> Option<FoundGarbage> {
    let heading = *heap.origins.iter().find(|(_, origin)| matches!(origin, Origin::Garbage))?.0;
    let bytes = Some(heap.total(heading)).filter(|&bytes| bytes >= LEAST_BYTES)?;
    // Garbage is walked last, so it is every node from here on.
    let nodes = heading + 1..heap.nodes.len() as NodeId;
    let heaviest = nodes.clone().max_by_key(|&node| heap.weight(node).total())?;
    let tree = nodes.map(|node| heap.edge_to(node));
    let mut into: FxHashMap<NodeId, Vec<Edge>> = FxHashMap::default();
    for edge in tree.chain(heap.other_edges.iter().copied()).filter(|edge| edge.from > heading) {
        into.entry(edge.to).or_default().push(edge);
    }
    let edges = cycle_above(heaviest, &into).unwrap_or_default();
    let functions = edges.iter().filter(|edge| heap[edge.to].class == Class::Function);
    let (users, librarys): (Vec<Callback>, Vec<Callback>) = functions
        .filter_map(|edge| heap[edge.to].object?.function())
        .partition(|it| setting.origins.library(&it.defined.file).is_none());
    let line = users.into_iter().next().map(|it| it.defined);
    let attribute = |edge: &Edge| match names::hop(heap, *edge, false) {
        Some(Hop::Name(name)) => Some(name),
        _ => None,
    };
    let kept_exception = edges.iter().zip(edges.iter().cycle().skip(1)).find_map(|(to_frame, from_frame)| {
        heap[to_frame.to].object?.kept_function()?;
        Some(KeptException { passed: heap[to_frame.from].object?.raised_at()?, variable: attribute(from_frame)? })
    });
    // An attribute that holds a collection is assigned while that is still empty, which closes nothing.
    let (indirect, direct): (Vec<Edge>, Vec<Edge>) = edges.iter().partition(|edge| heap[edge.to].class.is_collection());
    let shown = edges.iter().filter(|edge| !names::is_plumbing(heap, edge.to)).take(LONGEST_SHOWN);
    let cycle =
        (!edges.is_empty()).then(|| Cycle { links: shown.map(|&edge| names::link(heap, edge)).collect(), line });
    let file_of_class =
        |edge: &Edge| heap.program.module(&heap[edge.to].object?.kind_module()?)?.item("__file__")?.text();
    let is_librarys = |file: &String| setting.origins.library(file).is_some_and(|it| it != STANDARD_LIBRARY);
    let short = if edges.len() <= 4 * LONGEST_SHOWN { &edges[..] } else { &[] };
    let kind = |edge: &Edge| Some(heap[edge.to].object?.kind_address());
    let is_object =
        |edge: &&Edge| matches!(heap[edge.to].class, Class::Instance | Class::Network) && file_of_class(edge).is_some();
    let kinds = CycleKinds {
        all: short.iter().filter_map(kind).collect(),
        classes: short.iter().filter(is_object).filter_map(kind).collect(),
    };
    Some(FoundGarbage {
        kinds,
        kept_exception,
        library_function: librarys.into_iter().next(),
        library_files: short.iter().filter_map(file_of_class).filter(is_librarys).collect(),
        garbage: Garbage { bytes, cycle, collector_off: setting.collector_off, ..Garbage::default() },
        site: heap
            .payloads
            .get(&heaviest)
            .and_then(|payload| payload.site)
            .or_else(|| Some(heap.buffer(heaviest)?.site)),
        attributes: direct.iter().chain(&indirect).filter_map(attribute).collect(),
    })
}

/// A shortest cycle from which `start` can be reached, in the order of its edges.
fn cycle_above(start: NodeId, into: &FxHashMap<NodeId, Vec<Edge>>) -> Option<Vec<Edge>> {
    // Only garbage refers to garbage, so going backwards must come round.
    let (mut passed, mut on_cycle) = (FxHashSet::default(), start);
    while passed.insert(on_cycle) {
        on_cycle = into.get(&on_cycle)?.first()?.from;
    }
    let (mut onward, mut queue) = (FxHashMap::<NodeId, Edge>::default(), VecDeque::from([on_cycle]));
    while !onward.contains_key(&on_cycle) {
        for &edge in into.get(&queue.pop_front()?).into_iter().flatten() {
            onward.entry(edge.from).or_insert_with(|| {
                queue.push_back(edge.from);
                edge
            });
        }
    }
    Some(
        std::iter::successors(Some(onward[&on_cycle]), |edge| (edge.to != on_cycle).then(|| onward[&edge.to]))
            .collect(),
    )
}
