//! Threads and descriptors that are never given back.

use leakline_recording::{Gauge, HolderKind};

use super::holder::Judged;
use super::{Assessment, Reason, Rule, Source};
use crate::facts;
use crate::step_loop::Window;
use crate::tracks::Tracks;

pub(crate) struct Resource<'a> {
    /// Threads or descriptors.
    pub(crate) source: Source,
    /// How many are kept at each step.
    pub(crate) rate: f64,
    pub(crate) window: Window,
    /// The holder that gains items in step with them.
    pub(crate) holder: Option<&'a Judged<'a>>,
    pub(crate) assessment: Assessment,
}

pub(crate) fn judge<'a>(tracks: &Tracks<'_>, holders: &'a [Judged<'a>], source: Source) -> Option<Resource<'a>> {
    let (thresholds, of_threads) = (tracks.thresholds, source == Source::Threads);
    let count =
        |gauge: &Gauge| Some(if of_threads { gauge.resident.threads } else { gauge.resident.descriptors } as f64);
    let course = tracks.gauge_course(count);
    let rise = course.shape.rise()?;
    let is_in_step = |it: &&Judged<'_>| match it.track.holder.kind {
        HolderKind::Threads => of_threads,
        HolderKind::Collection => {
            (1.0 / thresholds.same_rate..=thresholds.same_rate).contains(&(it.items_per_step() / rise.rate))
        }
        _ => false,
    };
    let mut in_step = holders.iter().filter(|it| it.is_growing()).filter(is_in_step);
    let holder = in_step.clone().find(|it| facts::holds_resource(it.track.holder)).or_else(|| in_step.next());
    let reasons = [
        Reason::of_shape(source, course.shape),
        (rise.growth < thresholds.least_resources).then(|| Reason::new(Rule::Small, 0.0)),
        super::by_its_loop(tracks, course, 0.0),
    ];
    let assessment = Assessment::of(reasons, tracks.settings);
    Some(Resource { source, rate: rise.rate, window: tracks.window(course), holder, assessment })
}

/// Excuses `growth` in the heap if most of it came as a pool gained its threads, over and above what came at other times.
pub(crate) fn with_new_threads(tracks: &Tracks<'_>, window: Window, growth: f64) -> Option<Reason> {
    #[derive(Default)]
    struct Stretch {
        steps: f64,
        bytes: f64,
    }
    let (process, thresholds) = (tracks.process, tracks.thresholds);
    let piling = tracks.gauge_course(|gauge| Some(gauge.resident.threads as f64)).shape.growing();
    piling.is_none_or(|rise| rise.growth < thresholds.least_resources).then_some(())?;
    // Threads that began just before the window take their buffers within it.
    let gauges = process.gauges(Window { from: process.active().from, ..window });
    let (mut joining, mut still) = (Stretch::default(), Stretch::default());
    // Threads that come and go, such as the probe's own, are left out.
    let mut lasting: Vec<u64> = gauges.iter().map(|gauge| gauge.resident.threads).collect();
    for at in (1..lasting.len()).rev() {
        lasting[at - 1] = lasting[at - 1].min(lasting[at]);
    }
    let mut joining_until = 0.0;
    for (at, pair) in gauges.windows(2).enumerate() {
        let (from, to) = (process.step_at(pair[0].micros), process.step_at(pair[1].micros));
        if lasting[at + 1] > lasting[at] {
            // Each of the other threads takes about one step while a new one does its first task.
            joining_until = to + lasting[at + 1] as f64;
        }
        if window.contains(pair[1].micros) {
            let stretch = if from < joining_until { &mut joining } else { &mut still };
            stretch.steps += to - from;
            stretch.bytes += pair[1].live.heap as f64 - pair[0].live.heap as f64;
        }
    }
    let theirs = joining.bytes - (still.bytes / still.steps).max(0.0) * joining.steps;
    let is_theirs = theirs >= growth * thresholds.most_of && still.bytes < growth * thresholds.most_of;
    (still.steps >= thresholds.least_steps && is_theirs).then(|| Reason::new(Rule::PerThread, theirs))
}
