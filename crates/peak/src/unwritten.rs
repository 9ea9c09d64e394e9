//! Leaves out of the host's peak the room that tensors have been given and have not used.

use std::cmp::Reverse;

use leakline_pytorch::operators;

use crate::parts::Part;
use crate::scene::Scene;

/// The kernel gives a smaller block pages that are in use already.
const LEAST_BYTES: u64 = 32 << 20;

/// Shrinks the tensors that were made empty until all of them fit in `most_bytes`, and says by how much.
pub(crate) fn leave_out(scene: &mut Scene<'_>, most_bytes: u64) -> u64 {
    let was_empty = |operator: Option<u32>| {
        operator.is_none_or(|it| operators::only_allocates(scene.name(scene.operator(it).name)))
    };
    let empty = scene
        .at_peak()
        .filter(|&(id, it)| scene.parts[id] == Part::Other && it.bytes >= LEAST_BYTES && was_empty(it.operator));
    let mut empty: Vec<usize> = empty.map(|(id, _)| id).collect();
    empty.sort_by_key(|&id| Reverse(scene.lives[id].bytes));
    let (excess, mut unwritten) = (scene.peak.bytes.saturating_sub(most_bytes), 0);
    for id in empty {
        let unused = scene.lives[id].bytes.min(excess - unwritten);
        scene.lives[id].bytes -= unused;
        unwritten += unused;
    }
    scene.peak.bytes -= unwritten;
    unwritten
}
