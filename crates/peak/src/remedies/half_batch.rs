//! A smaller batch.

use leakline_report::Remedy;

use crate::parts::Part;
use crate::replay::Life;
use crate::scene::Scene;

/// A limit is not searched past this many times the batch.
const MOST_TIMES: u64 = 1 << 16;

/// The shares of the room that tensors are taken to fill.
const MOST_USED: f64 = 0.95;
const LEAST_USED_ON_DEVICE: f64 = 0.9;
const LEAST_USED_ON_HOST: f64 = 0.6;

fn scaled(scene: &Scene<'_>, factor: f64) -> Vec<Life> {
    let scale = |(id, life): (usize, &Life)| Life {
        bytes: (life.bytes as f64 * factor.powi(scene.batch.power(id))) as u64,
        ..*life
    };
    scene.lives.iter().enumerate().map(scale).collect()
}

fn trains(scene: &Scene<'_>) -> bool {
    let (nodes, step) = (&scene.closeup.nodes, scene.step());
    if scene.whole_from.is_some() && scene.closeup.end > 0 && !scene.setting.ran_out {
        return nodes.iter().any(|node| step.contains(&node.start));
    }
    !nodes.is_empty() || scene.parts.iter().any(|part| matches!(part, Part::Gradients { .. }))
}

pub(super) fn remedy(scene: &Scene<'_>) -> Option<Remedy> {
    let size = Some(scene.batch.size).filter(|&size| size != Some(1))?;
    let factor = size.map_or(0.5, |size| (size / 2) as f64 / size as f64);
    // A loss that compares the samples with each other is another loss on half of them.
    let can_accumulate = trains(scene) && scene.batch.pairs.is_empty();
    let accumulate = if can_accumulate { " To train as before, accumulate the gradients of two." } else { "" };
    let is_unsure = scene.setting.ran_out && scene.setting.room.is_some() && size.is_some();
    let retry = if is_unsure { " Once a step fits, leakline can tell the largest batch that does." } else { "" };
    let change = format!("Halve the batch.{accumulate}{retry}");
    let stack = scene.batch.stack.or_else(|| super::model_call(scene));
    let remedy = super::remedy("half-batch", scene, &scaled(scene, factor), stack, change);
    Some(Remedy { batch: size, largest_batch: size.and_then(|size| largest(scene, size)), ..remedy })
}

/// A step that ran out has not shown all that it needs.
fn largest(scene: &Scene<'_>, size: u64) -> Option<u64> {
    let room = scene.setting.room.filter(|_| !scene.setting.ran_out)?;
    // An allocator that runs short gives back much of its slack, and a device's nearly all of it.
    let least_used = if scene.setting.device.is_some() { LEAST_USED_ON_DEVICE } else { LEAST_USED_ON_HOST };
    let room = (room.bytes as f64 * (scene.peak.bytes as f64 / room.taken as f64).clamp(least_used, MOST_USED)) as u64;
    let room = room.saturating_sub(scene.state_to_come());
    let fits = |batch: u64| super::peak_of(scene, &scaled(scene, batch as f64 / size as f64)) <= room;
    let (mut fitting, mut too_large) = (0, size.checked_mul(MOST_TIMES).filter(|&most| !fits(most))?);
    while too_large - fitting > 1 {
        let middle = u64::midpoint(fitting, too_large);
        *(if fits(middle) { &mut fitting } else { &mut too_large }) = middle;
    }
    Some(fitting)
}
