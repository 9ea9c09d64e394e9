//! Finds the objects that no name leads to: those that native code or a frame's stack holds, and then garbage.

use rustc_hash::FxHashMap;

use crate::classes::Class;
use crate::graphs::Graphs;
use crate::program::Object;
use crate::tree::{NodeId, ON_STACK, Origin, ROOT, UNREPORTED};
use crate::walk::{NODE_BYTES, Walker};

/// How many of a collection's referents are fetched at once.
const WINDOW: usize = 1 << 20;

pub(crate) fn walk<O: Object>(walker: &mut Walker<'_, O>, graphs: &mut Graphs<O>) {
    mark_unwalked(walker);
    let (most, seen) = (walker.room() / NODE_BYTES / 2, &walker.seen);
    let unreached = walker.heap.program.tracked(&|address| !seen.has(address), most);
    if unreached.len() >= most {
        // Among only some of them, garbage could not be told from what is held.
        log::warn!("the census has no room for the objects that no name leads to");
        walker.heap.is_cut = true;
        return;
    }
    let held = held_from_outside(&unreached);
    let by_address: FxHashMap<usize, O> = held.iter().map(|&it| (it.address(), it)).collect();
    reach_on_stacks(walker, &by_address);
    reach_unreported(walker, &by_address);
    graphs.finish_round(walker);
    for (origin, objects) in [(Origin::Native, &held), (Origin::Garbage, &unreached)] {
        let native = matches!(origin, Origin::Native);
        let Some(heading) = walker.add_root(None, Class::Heading, origin, false) else { continue };
        // Containers go first, so that a tensor hangs from what holds it.
        for tensors in [false, true] {
            for &object in objects {
                mark_unwalked(walker);
                if !walker.seen.has(object.address()) && (walker.sorts.of(object).class == Class::Tensor) == tensors {
                    walker.reach(heading, 0, object);
                    if !native {
                        walker.drain();
                    }
                }
            }
            walker.drain();
        }
        graphs.finish_round(walker);
    }
}

/// What a sample or the budget left out has a holder, and must not be taken for garbage.
fn mark_unwalked<O: Object>(walker: &mut Walker<'_, O>) {
    let mut waiting: Vec<_> = walker.unfinished.drain(..).map(|object| (object, 0)).collect();
    while let Some((object, from)) = waiting.pop() {
        let referents = object.referents(from..from + WINDOW);
        if referents.len() == WINDOW {
            waiting.push((object, from + WINDOW));
        }
        let program = walker.heap.program;
        let matters = |it: &O| it.is_collectable() || program.may_be_tracked(it.address());
        let is_new = |it: &O| matters(it) && walker.seen.insert(it.address());
        waiting.extend(referents.into_iter().filter(is_new).map(|object| (object, 0)));
    }
}

/// As in the collector, an object with more references than the unreached ones account for is held from outside.
fn held_from_outside<O: Object>(unreached: &[O]) -> Vec<O> {
    let mut outside: FxHashMap<usize, i64> =
        unreached.iter().map(|it| (it.address(), it.references().into())).collect();
    for object in unreached {
        object.referents_where(|address, _| {
            outside.entry(address).and_modify(|count| *count -= 1);
            false
        });
    }
    unreached.iter().copied().filter(|object| outside[&object.address()] > 0).collect()
}

/// A stack's slots may be stale, so they are only compared with objects that are known to be alive.
fn reach_on_stacks<O: Object>(walker: &mut Walker<'_, O>, held: &FxHashMap<usize, O>) {
    let owners = (1..walker.heap.nodes.len() as NodeId).take_while(|&id| walker.heap[id].parent == ROOT);
    for owner in owners.collect::<Vec<_>>() {
        let stack = walker.heap.frame(owner).map(|frame| frame.stack.clone()).unwrap_or_default();
        for &object in stack.iter().filter_map(|address| held.get(address)) {
            walker.reach(owner, ON_STACK, object);
        }
    }
}

/// An extension's object may own a list or a dict that it does not report, as a `StringIO` does before Python 3.12.
/// Neither can be weakly referred to, so a pointer to one of those that are `held` from outside is taken to own it.
fn reach_unreported<O: Object>(walker: &mut Walker<'_, O>, held: &FxHashMap<usize, O>) {
    for owner in 1..walker.heap.nodes.len() as NodeId {
        let node = walker.heap[owner];
        let may_hide = matches!(node.class, Class::Instance | Class::Opaque);
        for &object in node.object.filter(|_| may_hide).into_iter().flat_map(O::words).filter_map(|it| held.get(&it)) {
            if ["list", "dict"].contains(&object.kind_name().as_str()) {
                walker.reach(owner, UNREPORTED, object);
            }
        }
    }
}
