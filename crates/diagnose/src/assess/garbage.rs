//! Objects in reference cycles, which pile up until the collector runs.

use leakline_recording::Garbage;

use super::holder::Judged;
use super::{Assessment, Reason, Rule};
use crate::shape::{self, Climb, Sample};
use crate::space::Space;
use crate::step_loop::Window;
use crate::tracks::{self, Course, Tracks, between};

pub(crate) struct Pile<'a> {
    /// The largest that a census found, and the step of that census.
    pub(crate) garbage: &'a Garbage,
    pub(crate) step: f64,
    pub(crate) space: Space,
    pub(crate) window: Window,
    /// How high it gets, and how fast, between two collections.
    pub(crate) climb: Climb,
    pub(crate) assessment: Assessment,
}

fn size(garbage: &Garbage) -> f64 {
    garbage.collected.unwrap_or(garbage.bytes) as f64
}

pub(crate) fn judge<'a>(tracks: &Tracks<'a>, holders: &[Judged<'_>], space: Space) -> Option<Pile<'a>> {
    let (process, thresholds) = (tracks.process, tracks.thresholds);
    let in_space =
        |garbage: &&Garbage| garbage.allocated.as_ref().map_or(Space::Host, |it| Space::of(it.memory)) == space;
    let complete = || process.stream.investigations.iter().filter(|it| it.complete && it.objects > 0);
    let piles = complete().filter_map(|it| Some((it.micros, it.garbage.as_ref().filter(in_space)?)));
    let (micros, garbage) = piles.max_by(|one, other| size(one.1).total_cmp(&size(other.1)))?;
    let begun = tracks.loops.iter().filter(|it| it.step_loop.window().from <= micros);
    let stage = *begun.max_by_key(|it| (it.step_loop.window().to >= micros, it.step_loop.turns))?;
    let step = process.step_at(micros);
    // What imports left is there from the first census on, and does not change.
    let sizes: Vec<f64> = complete().map(|it| it.garbage.as_ref().map_or(0.0, size)).collect();
    let is_as_large = |other: f64| other >= size(garbage) * (1.0 - thresholds.trimmed_share);
    let stands_still = matches!(sizes[..], [first, second, ..] if is_as_large(first) && is_as_large(second));
    let floor = tracks::floor(stage.step_loop, space);
    let unheld = unheld_climb(tracks, holders, &floor, space);
    // The census and the site only estimate the garbage's part. If that is most of the floor's climb, which is exact,
    // the rest is the step that was still running.
    let climb = match climb_by_site(tracks, garbage, step) {
        Some(own) if own.rate < unheld.rate && own.rate >= unheld.rate * thresholds.most_of => {
            Climb { rate: unheld.rate, ..own }
        }
        Some(own) => own,
        None if !stands_still && size(garbage) >= height_until(tracks, &floor, step) * thresholds.most_of => unheld,
        None => Climb { height: 0.0, rate: 0.0 },
    };
    let rule = if climb.height >= thresholds.least_garbage { Rule::PilesUp } else { Rule::Small };
    let course = Course { stage: Some(stage), ..Course::UNKNOWN };
    let reasons = [Some(Reason::new(rule, climb.height)), super::by_its_loop(tracks, course, climb.height)];
    let assessment = Assessment::of(reasons, tracks.settings);
    Some(Pile { garbage, step, space, window: stage.step_loop.window(), climb, assessment })
}

/// The site of its heaviest part is read all along, and the census says how much the rest adds to that.
fn climb_by_site(tracks: &Tracks<'_>, garbage: &Garbage, step: f64) -> Option<Climb> {
    let live = &tracks.sites.get(&garbage.allocated.as_ref()?.id)?.live;
    let then = between(live, 0.0, step).last()?.value;
    let (own, rest) = (shape::climb(live, tracks.thresholds), size(garbage) / then.max(1.0));
    // A site with much more than the garbage also allocates for others.
    let is_its_own = (1.0 / tracks.thresholds.same_rate..tracks.thresholds.same_rate).contains(&rest);
    is_its_own.then_some(Climb { height: own.height * rest, rate: own.rate * rest })
}

fn height_until(tracks: &Tracks<'_>, floor: &[Sample], step: f64) -> f64 {
    shape::climb(between(floor, 0.0, step), tracks.thresholds).height
}

/// The floor's climb, less what holders were seen to keep. Nothing, if they keep most of it.
fn unheld_climb(tracks: &Tracks<'_>, holders: &[Judged<'_>], floor: &[Sample], space: Space) -> Climb {
    let whole = shape::climb(floor, tracks.thresholds);
    let held: f64 = holders.iter().filter(|it| it.is_growing()).map(|it| it.rate_in(space).max(0.0)).sum();
    let share = 1.0 - held / whole.rate.max(1.0);
    let share = if share < tracks.thresholds.most_of { 0.0 } else { share };
    Climb { height: whole.height * share, rate: whole.rate * share }
}
