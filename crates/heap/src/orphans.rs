//! Finds objects that are alive though no reference to them can be found, as when an extension takes one and never
//! gives it back. The collector lists no strings, arrays or numbers, so they are found through the ledger's blocks.

use std::collections::BTreeMap;

use leakline_recording::Orphans;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::classes::Class;
use crate::program::{Block, Object, SiteId};
use crate::walk::Walker;

/// Where an object may start in its block: at once, after the collector's header, or after a dict's place too.
const HEADERS: [usize; 3] = [0, 16, 32];
/// Fewer may be a step's temporaries, which only a stack of values refers to.
const LEAST_OBJECTS: usize = 3;
const MOST_REPORTED: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct FoundOrphans {
    pub orphans: Orphans,
    /// The address of their type.
    pub kind: usize,
}

struct Unseen<O> {
    object: O,
    block: Block,
}

/// The walk must have been complete.
pub(crate) fn find<O: Object>(walker: &Walker<'_, O>) -> Vec<FoundOrphans> {
    let mut unseen = unseen(walker);
    if !unseen.is_empty() {
        drop_those_held_silently(walker, &mut unseen);
    }
    let mut groups: BTreeMap<(SiteId, usize), Vec<Unseen<O>>> = BTreeMap::new();
    for it in unseen.into_values() {
        groups.entry((it.block.site, it.object.kind_address())).or_default().push(it);
    }
    let sum = |((site, kind), all): ((SiteId, usize), Vec<Unseen<O>>)| {
        let (type_name, bytes) = (all[0].object.kind_name(), all.iter().map(|it| it.block.bytes).sum());
        FoundOrphans { orphans: Orphans { site, type_name, bytes }, kind }
    };
    let mut found: Vec<_> = groups.into_iter().filter(|(_, all)| all.len() >= LEAST_OBJECTS).map(sum).collect();
    found.sort_by_key(|it| std::cmp::Reverse(it.orphans.bytes));
    found.truncate(MOST_REPORTED);
    found
}

/// By their addresses.
fn unseen<O: Object>(walker: &Walker<'_, O>) -> FxHashMap<usize, Unseen<O>> {
    let program = walker.heap.program;
    let classes = walker.heap.nodes.iter().filter(|node| node.class == Class::Type).filter_map(|node| node.object);
    let classes: FxHashSet<usize> = classes.map(O::address).collect();
    let is_kind = |kind: usize| walker.sorts.knows(kind) || classes.contains(&kind);
    let (mut found, mut buffers, mut compilers) = (Vec::new(), FxHashMap::default(), FxHashSet::default());
    for (address, block) in program.growing_blocks().into_iter().filter_map(|it| Some((it, program.block(it)?))) {
        match HEADERS.iter().find_map(|header| program.object_at(address + header, &is_kind)) {
            // The walk does not enter code objects, so what a site that makes them has made would all look lost.
            Some(object) if object.kind_name() == "code" => drop(compilers.insert(block.site)),
            Some(object) => found.push(Unseen { object, block }),
            None if !walker.counted.contains(&address) => drop(buffers.insert(address, block)),
            None => {}
        }
    }
    for object in if buffers.is_empty() { Vec::new() } else { program.arrays() } {
        // An array's first word is the address of its data.
        found.extend(buffers.remove(&object.length()).map(|block| Unseen { object, block }));
    }
    let is_lost = |it: &Unseen<O>| !walker.seen.has(it.object.address()) && !compilers.contains(&it.block.site);
    found.into_iter().filter(is_lost).map(|it| (it.object.address(), it)).collect()
}

/// A dict does not tell the collector of keys that are strings, and many an extension's object tells it nothing.
fn drop_those_held_silently<O: Object>(walker: &Walker<'_, O>, unseen: &mut FxHashMap<usize, Unseen<O>>) {
    for (class, object) in walker.heap.nodes.iter().filter_map(|node| Some((node.class, node.object?))) {
        let addresses = match class {
            Class::Dict => object.entries().map(|(key, _)| key.address()).collect(),
            Class::Opaque | Class::Instance => object.words(),
            _ => continue,
        };
        for address in addresses {
            unseen.remove(&address);
        }
    }
}
