//! Chooses the series that speak for a holder. Censuses weigh it exactly and seldom; the others are read often.

use leakline_recording::HolderKind;

use crate::shape::{Density, Shape};
use crate::space::Space;
use crate::step_loop::Window;
use crate::tracks::{Course, HolderTrack, Tracks};

/// What a series measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// A holder's count of items.
    Items,
    /// Its bytes at each census.
    Weight,
    /// The live bytes of a line that allocates.
    Site,
    /// The floor of a whole memory.
    Floor,
    Threads,
    Descriptors,
    /// Some part of resident memory.
    Resident,
}

#[derive(Clone, Copy)]
pub(super) struct Witness<'a> {
    pub(super) source: Source,
    pub(super) course: Course<'a>,
}

/// The most direct first. `rate` is what the censuses alone would say.
pub(super) fn of<'a>(tracks: &Tracks<'a>, track: &HolderTrack<'a>, space: Space, rate: f64) -> Vec<Witness<'a>> {
    let thresholds = tracks.thresholds;
    let witness = |source, course| Witness { source, course };
    if track.holder.kind == HolderKind::Threads {
        return vec![witness(Source::Threads, tracks.gauge_course(|gauge| Some(gauge.resident.threads as f64)))];
    }
    let is_as_fast =
        |course: Course<'_>| course.shape.growing().is_some_and(|it| it.rate * thresholds.same_rate >= rate);
    let live = track.allocated().and_then(|site| tracks.sites.get(&site.id)).map_or(&[][..], |site| &site.live);
    let site = tracks.course(live, Density::Dense);
    let weight = tracks.course(&track.weights(), Density::Sparse);
    let only_gained = track.intervals.iter().all(|it| it.growth >= Some(0.0) && !it.let_go(thresholds));
    let last_gain = track.intervals.iter().rfind(|it| it.growth > Some(0.0)).unwrap_or(&track.intervals[0]);

    // A meter reads only the objects that a census saw. The holder may since have been given others, or its items may
    // be getting heavier.
    let items = tracks.course(&track.items, Density::Dense);
    let is_stale = match items.shape {
        Shape::TooFew => true,
        Shape::Growing(_) => false,
        _ => only_gained && is_as_fast(site) && track.intervals.len() > 1,
    };
    if !is_stale {
        return vec![witness(Source::Items, items)];
    }

    // A site also allocates for others, and small blocks are only sampled.
    let site_could_show_it = live
        .first()
        .zip(live.last())
        .is_some_and(|(first, last)| rate * (last.step - first.step) >= thresholds.least_unheld);
    let has_held_it = live.iter().any(|it| it.value * thresholds.same_rate >= track.holder.bytes as f64);
    let is_swamped = only_gained
        && track.intervals.len() > 1
        && matches!(site.shape, Shape::Periodic { swing } if swing > track.holder.bytes as f64 * thresholds.last_tooth);
    let second =
        if site.shape != Shape::TooFew && (is_as_fast(site) || (site_could_show_it && has_held_it && !is_swamped)) {
            let is_another = site.shape.growing().is_some() && !is_as_fast(site);
            Some(witness(Source::Site, if is_another { Course { shape: Shape::Flat, ..site } } else { site }))
        } else {
            // The floor moves for many reasons, so it only speaks for the steps after the last census that saw growth.
            let (floor, since) = (tracks.floor_course(space, last_gain.from), tracks.floor_course(space, last_gain.to));
            let end = since.stage.map_or(0.0, |stage| stage.step_loop.last().step as f64);
            let is_long = end - last_gain.to >= thresholds.level_share * (end - track.intervals[0].from);
            match () {
                () if is_as_fast(floor) => Some(witness(Source::Floor, floor)),
                () if is_as_fast(since) => Some(witness(Source::Floor, since)),
                () if is_long && since.shape != Shape::TooFew => {
                    Some(witness(Source::Floor, Course { shape: Shape::Flat, ..since }))
                }
                () => None,
            }
        };
    // Where the censuses are too few to show a shape, another series can vouch only for what the last of them saw.
    let later = Window { from: last_gain.investigation.micros, ..tracks.process.active() };
    let is_current = tracks.comparisons(later).all(|it| it.micros > later.to);
    let has_no_voice =
        |it: &Witness<'_>| weight.shape == Shape::TooFew && !is_current && it.course.shape.growing().is_some();
    [witness(Source::Weight, weight)].into_iter().chain(second.filter(|it| !has_no_voice(it))).collect()
}
