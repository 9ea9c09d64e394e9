//! The rate of a device's only cause. The device's floor is exact at every step, while a census falls anywhere in one.

use crate::assess::garbage::Pile;
use crate::assess::holder::Judged;
use crate::judge::Cause;
use crate::shape::Sample;
use crate::space::Space;
use crate::tracks::{self, Tracks};

/// Takes the floor's rate where it agrees with the censuses'. Where it does not, something else moves the floor.
pub(crate) fn refine(tracks: &Tracks<'_>, holders: &[Judged<'_>], piles: &[Pile<'_>], causes: &mut [Cause<'_>]) {
    for space in tracks.spaces().into_iter().filter(|it| matches!(it, Space::Device(_))) {
        let mut on_it = causes.iter_mut().filter(|cause| cause.space == space);
        let (Some(cause), None) = (on_it.next(), on_it.next()) else { continue };
        let Some(stage) = tracks.loops.iter().find(|it| it.step_loop.last().micros == cause.window.to) else {
            continue;
        };
        let floor = tracks::floor(stage.step_loop, space);
        let floor = tracks::between(&floor, tracks.process.step_at(cause.window.from), f64::MAX);
        let pile = piles.iter().find(|pile| pile.space == space && cause.is_garbage());
        let collected =
            pile.map_or(f64::INFINITY, |pile| pile.climb.rate.max(pile.climb.height * tracks.thresholds.trimmed_share));
        let others = holders.iter().filter(|it| it.is_growing() && !cause.holders.contains(&it.track.holder.key));
        let rate = slope(floor.chunk_by(|one, next| one.value - next.value < collected))
            - others.map(|it| it.rate_in(space)).sum::<f64>();
        if (rate - cause.rate).abs() <= cause.rate * tracks.thresholds.census_error {
            cause.rate = rate;
        }
    }
}

/// By least squares, with a level of its own for each stretch. The allocator often hands out a larger block than was
/// asked for, so no two samples alone give it.
fn slope<'a>(stretches: impl Iterator<Item = &'a [Sample]>) -> f64 {
    let (mut covariance, mut variance) = (0.0, 0.0);
    for stretch in stretches {
        let middle = stretch.iter().map(|it| it.step).sum::<f64>() / stretch.len() as f64;
        for Sample { step, value } in stretch {
            covariance += (step - middle) * (value - stretch[0].value);
            variance += (step - middle).powi(2);
        }
    }
    covariance / variance
}
