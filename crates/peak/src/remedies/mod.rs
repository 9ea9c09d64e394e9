//! Changes that would lower the peak. Each replays the close-up as the change would have made it.

mod checkpointing;
mod half_batch;
mod no_grad;
mod optimizer;
mod precision;

use leakline_recording::Phase;
use leakline_recording::closeup::{BEFORE, Tensor};
use leakline_report::Remedy;

use crate::replay::{self, Life};
use crate::scene::Scene;

/// Largest first.
pub(crate) fn of(scene: &Scene<'_>) -> Vec<Remedy> {
    let by_operators = || {
        let idle = no_grad::idle_calls(scene);
        [checkpointing::remedy, precision::remedy, no_grad::remedy].map(|remedy| remedy(scene, &idle))
    };
    let mut all: Vec<Remedy> = (sees_operators(scene).then(by_operators).into_iter().flatten())
        .chain([half_batch::remedy(scene), optimizer::lighter(scene), optimizer::one_at_a_time(scene)])
        .flatten()
        .collect();
    rank(&mut all, scene);
    all
}

pub(crate) fn rank(all: &mut Vec<Remedy>, scene: &Scene<'_>) {
    all.retain(|remedy| crate::is_worth_it(remedy.saves_bytes, scene.peak.bytes));
    all.sort_by_key(|remedy| std::cmp::Reverse(remedy.saves_bytes));
}

fn peak_of(scene: &Scene<'_>, lives: &[Life]) -> u64 {
    replay::highest(lives, &(scene.whole_from.unwrap_or(BEFORE)..=scene.end)).bytes
}

pub(crate) fn saving(scene: &Scene<'_>, lives: &[Life]) -> u64 {
    scene.unchanged.get_or_init(|| peak_of(scene, &scene.lives)).saturating_sub(peak_of(scene, lives))
}

/// Compiled code allocates past the dispatcher, and has one node for all of its operators. A snapshot has neither.
fn sees_operators(scene: &Scene<'_>) -> bool {
    let is_mostly_seen = |phase| {
        let made = scene
            .tensors()
            .map(|(_, it)| it)
            .filter(|it| it.phase == phase && it.born > scene.whole_from.unwrap_or(BEFORE));
        let (seen, unseen): (Vec<_>, Vec<_>) = made.partition(|it| scene.origin(it).is_some());
        let bytes = |tensors: Vec<&Tensor>| tensors.iter().map(|it| it.bytes).sum::<u64>();
        bytes(seen) >= 4 * bytes(unseen)
    };
    scene.whole_from.is_some() && is_mostly_seen(Phase::Forward) && is_mostly_seen(Phase::Backward)
}

/// The stack that made the worst step's first call of a model, or else the first of all.
pub(crate) fn model_call(scene: &Scene<'_>) -> Option<u32> {
    let outermost = scene.closeup.calls.iter().zip(&scene.calls).filter(|(call, _)| call.parent.is_none());
    let step = scene.step();
    outermost.clone().filter(|(_, span)| step.contains(&span.start)).chain(outermost).next()?.0.stack
}

fn remedy(name: &str, scene: &Scene<'_>, lives: &[Life], stack: Option<u32>, change: impl Into<String>) -> Remedy {
    let (saves_bytes, location) = (saving(scene, lives), scene.line(stack));
    Remedy { name: name.to_owned(), saves_bytes, location, change: change.into(), ..Remedy::default() }
}
