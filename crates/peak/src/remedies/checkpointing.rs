//! Computing some modules' activations again in the backward pass, in place of keeping them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use leakline_recording::Phase;
use leakline_recording::closeup::NEVER;
use leakline_report::Remedy;

use super::no_grad::IdleCalls;
use crate::replay::Life;
use crate::scene::Scene;

/// Only the classes that keep the most are replayed.
const MOST_CLASSES: usize = 6;
/// A class that only holds other modules is chosen over the model's own where it saves this many times as much.
const CONTAINERS: [&str; 1] = ["Sequential"];
const FOR_CONTAINER: f64 = 1.25;
const MOST_NAMED: usize = 4;

/// For each operator, the number of the stretch that it would be computed again with.
type Stretches = Vec<Option<u32>>;

pub(super) fn remedy(scene: &Scene<'_>, idle: &IdleCalls) -> Option<Remedy> {
    let is_recomputed = scene.closeup.operators.iter().any(|it| it.node.is_some() && it.phase == Phase::Forward);
    let trains = !scene.closeup.nodes.is_empty() || (scene.setting.ran_out && idle.is_empty());
    (trains && !is_recomputed).then_some(())?;
    let weighed = classes(scene).into_iter().map(|class| {
        let handicap = if CONTAINERS.contains(&class) { FOR_CONTAINER } else { 1.0 };
        (of_class(scene, class), handicap)
    });
    let worth = |(remedy, handicap): &(Remedy, f64)| (remedy.saves_bytes as f64 / handicap) as u64;
    let best = weighed.max_by_key(worth).map(|(remedy, _)| remedy);
    best.filter(|it| crate::is_worth_it(it.saves_bytes, scene.peak.bytes)).or_else(|| in_segments(scene))
}

fn class_of<'a>(scene: &Scene<'a>, call: u32) -> Option<&'a str> {
    let call = &scene.closeup.calls[call as usize];
    scene.closeup.modules[call.module as usize].class.as_deref().filter(|_| scene.modules.has_children(call.module))
}

/// The classes of which several modules are called, and whose calls keep the most.
fn classes<'a>(scene: &Scene<'a>) -> Vec<&'a str> {
    let mut all = BTreeMap::<&str, (u64, BTreeSet<u32>)>::new();
    for (id, tensor) in scene.tensors().filter(|&(id, _)| scene.was_saved(id)) {
        let calls = scene.calls_around(tensor.operator.and_then(|it| scene.operator(it).call));
        // A whole model would be computed again all at once.
        let calls = calls.filter(|&call| scene.closeup.calls[call as usize].parent.is_some());
        let by_class: BTreeMap<&str, u32> = calls.filter_map(|call| Some((class_of(scene, call)?, call))).collect();
        for (class, call) in by_class {
            let (bytes, modules) = all.entry(class).or_default();
            *bytes += scene.lives[id].bytes;
            modules.insert(scene.closeup.calls[call as usize].module);
        }
    }
    let mut all: Vec<_> = all.into_iter().filter(|(_, (_, modules))| modules.len() > 1).collect();
    all.sort_by_key(|(_, (bytes, _))| std::cmp::Reverse(*bytes));
    all.into_iter().take(MOST_CLASSES).map(|(class, _)| class).collect()
}

fn of_class(scene: &Scene<'_>, class: &str) -> Remedy {
    let is_one =
        |&call: &u32| class_of(scene, call) == Some(class) && scene.closeup.calls[call as usize].parent.is_some();
    let outermost = |call| scene.calls_around(call).filter(is_one).last();
    let stretches: Stretches = scene.closeup.operators.iter().map(|it| outermost(it.call)).collect();
    let calls: BTreeSet<u32> = stretches.iter().flatten().copied().collect();
    let mut modules: Vec<String> = Vec::new();
    for call in calls.iter().map(|&call| &scene.closeup.calls[call as usize]) {
        let name = scene.modules.spell(scene.modules.folded(call.module));
        modules.extend((!modules.contains(&name)).then_some(name));
    }
    let named: Vec<String> = modules.iter().take(MOST_NAMED).map(|name| format!("`{name}`")).collect();
    let more = if modules.len() > MOST_NAMED { " and the rest" } else { "" };
    let stack = calls.first().and_then(|&call| scene.closeup.calls[call as usize].stack);
    let how = match scene.frames(stack).next().and_then(|frame| frame.library.as_deref()) {
        Some("transformers" | "diffusers") => "the model's own switch for gradient checkpointing",
        _ => "`torch.utils.checkpoint`",
    };
    let change =
        format!("Checkpoint each {class} ({}{more}) with {how}. Each is then computed twice.", named.join(", "));
    Remedy { modules, ..super::remedy("checkpointing", scene, &replay(scene, &stretches), stack, change) }
}

/// For a model that is one long `Sequential`.
fn in_segments(scene: &Scene<'_>) -> Option<Remedy> {
    let calls = &scene.closeup.calls;
    let mut children = BTreeMap::<u32, Vec<u32>>::new();
    for (call, id) in calls.iter().zip(0..) {
        let parent = call.parent.filter(|&it| class_of(scene, it).is_some_and(|class| CONTAINERS.contains(&class)));
        parent.inspect(|&parent| children.entry(parent).or_default().push(id));
    }
    let (&longest, layers) = children.iter().max_by_key(|(_, layers)| layers.len())?;
    let segments = Some((layers.len() as f64).sqrt().round() as usize).filter(|&count| count > 1)?;
    let mut segment_of = BTreeMap::new();
    for (_, layers) in children.iter().filter(|(it, _)| calls[**it as usize].module == calls[longest as usize].module) {
        // The last segment is kept, since the backward pass begins with it.
        for segment in layers.chunks((layers.len() / segments).max(1)).take(segments - 1) {
            segment_of.extend(segment.iter().map(|&layer| (layer, segment[0])));
        }
    }
    let segment = |call| scene.calls_around(call).find_map(|it| segment_of.get(&it).copied());
    let stretches: Stretches = scene.closeup.operators.iter().map(|it| segment(it.call)).collect();
    let (call, lives) = (&calls[longest as usize], replay(scene, &stretches));
    let name = scene.modules.spell(scene.modules.folded(call.module));
    let change = format!("Run `{name}` with `torch.utils.checkpoint.checkpoint_sequential`, in {segments} segments.");
    Some(Remedy { modules: vec![name], ..super::remedy("checkpointing", scene, &lives, call.stack, change) })
}

/// A stretch keeps its inputs, lets go of what it makes, and makes that again as its nodes begin to run.
fn replay(scene: &Scene<'_>, stretches: &Stretches) -> Vec<Life> {
    let mut undone = BTreeMap::<u32, Range<u32>>::new();
    for (stretch, span) in stretches.iter().zip(&scene.undone).filter_map(|(it, span)| it.zip(span.as_ref())) {
        let all = undone.entry(stretch).or_insert(span.clone());
        *all = all.start.min(span.start)..all.end.max(span.end);
    }
    let (mut lives, mut again) = (scene.lives.clone(), Vec::new());
    for (id, tensor) in scene.tensors().filter(|(_, it)| it.node.is_none()) {
        let own = tensor.operator.and_then(|it| stretches[it as usize]);
        let readers = scene.readers[id].iter().map(|&it| (it, scene.operator(it)));
        let fed = readers.clone().filter_map(|(it, _)| stretches[it as usize]).filter(|&it| Some(it) != own);
        let as_input = fed.map(|stretch| undone.get(&stretch).map_or(NEVER, |span| span.end)).max();
        if let Some(own) = own.filter(|_| scene.was_saved(id)) {
            let is_outside = |node| scene.undoes(node).is_some_and(|origin| stretches[origin as usize] != Some(own));
            let saved_outside = readers.filter(|(_, it)| is_outside(it.node)).map(|(_, it)| it.end).max();
            lives[id].end_by(scene.last_needed(id).max(saved_outside.unwrap_or(0)));
            again.extend(undone.get(&own).map(|span| Life {
                born: span.start,
                died: scene.lives[id].died.min(span.end),
                ..lives[id]
            }));
        }
        lives[id].died = lives[id].died.max(as_input.filter(|&end| end != NEVER || scene.setting.ran_out).unwrap_or(0));
    }
    lives.extend(again);
    lives
}
