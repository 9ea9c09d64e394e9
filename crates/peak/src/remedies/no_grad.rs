//! No graph, where no backward pass follows.

use std::collections::{BTreeMap, BTreeSet};

use leakline_recording::closeup::{BEFORE, NEVER};
use leakline_report::Remedy;

use crate::parts::Part;
use crate::scene::Scene;

#[derive(Default)]
struct Graphs {
    bytes: u64,
    is_undone: bool,
    /// Whether one was let go of, so that no later pass can have needed it.
    is_dropped: bool,
}

/// The stacks that call a model and build a graph for nothing, with the bytes that each has in those.
pub(super) type IdleCalls = BTreeMap<Option<u32>, u64>;

pub(super) fn idle_calls(scene: &Scene<'_>) -> IdleCalls {
    let outermost =
        |operator: u32| Some(&scene.closeup.calls[scene.outermost_call(scene.operator(operator))? as usize]);
    let mut by_stack = BTreeMap::<Option<u32>, Graphs>::new();
    for (id, tensor) in scene.tensors().filter(|&(id, it)| scene.parts[id] == Part::Activations && it.node.is_none()) {
        let Some(operator) = tensor.operator.filter(|&it| !scene.operator(it).made_nodes.is_empty()) else { continue };
        let Some(call) = outermost(operator) else { continue };
        let (graphs, life) = (by_stack.entry(call.stack).or_default(), scene.lives[id]);
        let is_evaluated =
            scene.modules.is_known(call.module) && !scene.closeup.modules[call.module as usize].is_training;
        let was_kept = life.died > scene.last_needed(id).saturating_add(1);
        graphs.bytes += life.bytes;
        graphs.is_undone |= scene.undone[operator as usize].is_some();
        let has_ended = !scene.setting.ran_out && !scene.closeup.is_whole;
        graphs.is_dropped |=
            was_kept && if life.died == NEVER { is_evaluated || has_ended } else { outlasts_call(scene, id) };
    }
    by_stack.into_iter().filter(|(_, it)| it.is_dropped && !it.is_undone).map(|(stack, it)| (stack, it.bytes)).collect()
}

fn outlasts_call(scene: &Scene<'_>, id: usize) -> bool {
    let call = scene.closeup.tensors[id].operator.and_then(|it| scene.outermost_call(scene.operator(it)));
    call.is_some_and(|call| scene.lives[id].died > scene.calls[call as usize].end)
}

pub(super) fn remedy(scene: &Scene<'_>, idle: &IdleCalls) -> Option<Remedy> {
    let (&stack, _) = idle.iter().max_by_key(|(_, bytes)| **bytes)?;
    let is_idle = |call: u32| idle.contains_key(&scene.closeup.calls[call as usize].stack);
    let (mut lives, mut results, mut sites) = (scene.lives.clone(), BTreeMap::new(), BTreeSet::new());
    for (id, tensor) in scene.tensors().filter(|&(id, _)| scene.parts[id] == Part::Activations) {
        let Some(operator) = tensor.operator.map(|it| scene.operator(it)).filter(|it| !it.made_nodes.is_empty()) else {
            continue;
        };
        if let Some(call) = scene.outermost_call(operator).filter(|&call| is_idle(call)) {
            lives[id].end_by(scene.last_needed(id));
            sites.insert(tensor.site);
            // What a model returns comes last, and its caller keeps it.
            if operator.inputs.iter().any(|it| it.tensor.is_some_and(|it| scene.parts[it as usize] == Part::Parameters))
            {
                results.insert(call, id);
            }
        }
    }
    results.into_values().filter(|&id| outlasts_call(scene, id)).for_each(|id| lives[id] = scene.lives[id]);
    for (id, _) in scene.tensors().filter(|(_, it)| it.born == BEFORE && sites.contains(&it.site)) {
        lives[id].end_by(if scene.parts[id] == Part::Activations { BEFORE } else { NEVER });
    }
    let change = "Run this call under `torch.no_grad()`. It builds a graph, and no backward pass uses that.";
    Some(super::remedy("no-grad", scene, &lives, stack, change))
}
