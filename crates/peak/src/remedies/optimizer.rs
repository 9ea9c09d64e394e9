//! An optimizer that needs less.

use leakline_pytorch::operators;
use leakline_recording::Phase;
use leakline_recording::closeup::Tensor;
use leakline_report::Remedy;

use crate::parts::Part;
use crate::replay::Life;
use crate::scene::Scene;

fn without(scene: &Scene<'_>, is_gone: impl Fn(usize, &Tensor) -> bool) -> Vec<Life> {
    scene.tensors().map(|(id, tensor)| if is_gone(id, tensor) { Life::default() } else { scene.lives[id] }).collect()
}

fn update(scene: &Scene<'_>) -> Option<u32> {
    scene.tensors().filter(|(_, it)| it.phase == Phase::Optimizer).find_map(|(_, it)| it.stack)
}

pub(super) fn lighter(scene: &Scene<'_>) -> Option<Remedy> {
    let bytes =
        |part| scene.tensors().filter(|it| scene.parts[it.0] == part).map(|it| scene.lives[it.0].bytes).sum::<u64>();
    crate::is_worth_it(bytes(Part::OptimizerState), scene.peak.bytes).then_some(())?;
    let lives = without(scene, |id, it| scene.parts[id] == Part::OptimizerState || it.phase == Phase::Optimizer);
    let change = "Use an optimizer with no state, such as SGD without momentum; Adafactor saves most of this too. Either trains differently.";
    Some(super::remedy("optimizer", scene, &lives, update(scene), change))
}

/// A loop over the parameters has two temporaries of one parameter at a time.
pub(super) fn one_at_a_time(scene: &Scene<'_>) -> Option<Remedy> {
    let is_for_all = |id: usize, tensor: &Tensor| {
        let by_name = tensor.operator.map(|it| operators::is_foreach(scene.name(scene.operator(it).name)));
        let by_stack = || scene.frames(tensor.stack).any(|frame| frame.function.starts_with("_multi_tensor_"));
        scene.parts[id] == Part::Temporaries && tensor.phase == Phase::Optimizer && by_name.unwrap_or_else(by_stack)
    };
    let (largest, _) = scene.at_peak().filter(|&(id, it)| is_for_all(id, it)).max_by_key(|(_, it)| it.bytes)?;
    let mut lives = without(scene, is_for_all);
    lives.extend([scene.lives[largest]; 2]);
    let change = "Give the optimizer `foreach=False`, so that it updates one parameter at a time. `fused=True` saves as much, and is faster.";
    Some(super::remedy("optimizer", scene, &lives, update(scene), change))
}
