//! Resident memory that grows though no live block does.

use leakline_recording::{Caught, Gauge, HolderKind, Investigation, Site};

use super::holder::Judged;
use super::{Assessment, Reason, Rule, Source};
use crate::shape::Rise;
use crate::space::Space;
use crate::step_loop::Window;
use crate::tracks::{Course, HolderTrack, Tracks};
use crate::{facts, ledger};

pub(crate) enum Part<'a> {
    /// Freed, and pinned between the small blocks that a holder keeps.
    Fragments(Option<&'a Judged<'a>>),
    /// Freed and not used again, though nothing was seen to pin it. The site is the one that allocates the most.
    Unused(&'a Site),
    /// Mapped by a library, past `malloc`. The holder gains that library's objects meanwhile.
    Mapped(Option<&'a Judged<'a>>),
    /// Copied from the parent, by reading the objects in a container.
    Copied(Option<&'a HolderTrack<'a>>),
    /// What no allocator accounts for.
    Unaccounted,
}

pub(crate) struct Drift<'a> {
    pub(crate) part: Part<'a>,
    pub(crate) rise: Rise,
    pub(crate) window: Window,
    /// All of the loop that it came in.
    whole_loop: Option<Window>,
    pub(crate) assessment: Assessment,
}

struct Risen<'a> {
    course: Course<'a>,
    rise: Rise,
    window: Window,
}

fn risen<'a>(tracks: &Tracks<'a>, value: impl Fn(&Gauge) -> Option<f64>) -> Option<Risen<'a>> {
    risen_in(tracks, tracks.gauge_course(value))
}

fn risen_in<'a>(tracks: &Tracks<'a>, course: Course<'a>) -> Option<Risen<'a>> {
    let rise = course.shape.rise()?;
    Some(Risen { course, rise, window: tracks.window(course) })
}

impl Risen<'_> {
    fn small_if(&self, tracks: &Tracks<'_>, least_rate: f64, least_growth: f64) -> Option<Reason> {
        if self.rise.rate < least_rate || self.rise.growth < least_growth {
            return Some(self.reason(Rule::Small));
        }
        // A few jumps make no leak, but large ones leave a doubt.
        let fitful = if self.rise.growth < tracks.thresholds.least_drift { Rule::Small } else { Rule::NoCause };
        ((self.rise.moves as f64) < tracks.thresholds.steady_moves).then(|| self.reason(fitful))
    }

    fn reason(&self, rule: Rule) -> Reason {
        Reason::new(rule, self.rise.growth)
    }

    fn judged<'a, const N: usize>(
        &self,
        tracks: &Tracks<'_>,
        part: Part<'a>,
        reasons: [Option<Reason>; N],
    ) -> Drift<'a> {
        let common = [
            Reason::of_shape(Source::Resident, self.course.shape),
            super::by_its_loop(tracks, self.course, self.rise.growth),
        ];
        let assessment = Assessment::of(common.into_iter().chain(reasons), tracks.settings);
        let whole_loop = self.course.stage.map(|stage| stage.step_loop.window());
        Drift { part, rise: self.rise, window: self.window, whole_loop, assessment }
    }
}

/// `live_rate` is the growth of live host memory, by the books.
pub(crate) fn judge<'a>(tracks: &'a Tracks<'a>, holders: &'a [Judged<'a>], live_rate: f64) -> Vec<Drift<'a>> {
    let all = [
        fragments(tracks, holders, live_rate),
        mapped(tracks, holders, live_rate),
        copied(tracks),
        unaccounted(tracks, live_rate),
    ];
    all.into_iter().flatten().collect()
}

fn beyond_live(gauge: &Gauge) -> f64 {
    gauge.resident.anonymous as f64 - gauge.live.host() as f64
}

fn free_in_heap(gauge: &Gauge) -> Option<f64> {
    Some(gauge.malloc?.1 as f64)
}

/// How much more freed memory is resident at the end of a drift's loop than at its start. A drift may be only a part.
pub(crate) fn freed_in_all(tracks: &Tracks<'_>, drift: &Drift<'_>) -> Option<f64> {
    let window = drift.whole_loop?;
    let resident = tracks.gauge_change(window, |gauge| Some(beyond_live(gauge)))?;
    Some(resident.min(tracks.gauge_change(window, free_in_heap)?))
}

fn fragments<'a>(tracks: &Tracks<'a>, holders: &'a [Judged<'a>], live_rate: f64) -> Option<Drift<'a>> {
    let thresholds = tracks.thresholds;
    // It is chance where a small block lands, so the growth may pause for many steps and then go on.
    let risen = risen_in(tracks, tracks.bursts_course(|gauge| Some(beyond_live(gauge))))?;
    let freed = tracks.gauge_change(risen.window, free_in_heap)?;
    (freed >= risen.rise.growth * thresholds.most_of).then_some(())?;
    // Python's own small objects lie in arenas of their own, and pin nothing in malloc's heap.
    let pins = |it: &&Judged<'_>| {
        let holder = it.track.holder;
        let from_malloc = holder.storage_growth.host > 0 || facts::holds_arrays(holder);
        holder.kind == HolderKind::Collection && it.is_growing() && from_malloc && it.rate_in(Space::Host) > 0.0
    };
    let survivors = holders.iter().find(pins);
    let resident = tracks.process.gauges(risen.window).last()?.resident.anonymous as f64;
    let is_most_of_the_process = risen.rise.growth > resident * thresholds.most_of;
    let busiest = tracks.comparisons(risen.window).next_back().and_then(|it| it.busiest.as_ref());
    let unused = busiest.filter(|_| survivors.is_none() && is_most_of_the_process);
    let reasons = [
        risen.small_if(tracks, thresholds.least_drift_rate, thresholds.least_drift),
        // A leak leaves holes behind it too, and they go when it does.
        (risen.rise.rate < thresholds.same_rate * live_rate).then(|| risen.reason(Rule::InTheBooks)),
        (survivors.is_none() && unused.is_none()).then(|| risen.reason(Rule::NoCause)),
        (survivors.is_none() && !is_most_of_the_process).then(|| risen.reason(Rule::Reusable)),
    ];
    Some(risen.judged(tracks, unused.map_or(Part::Fragments(survivors), Part::Unused), reasons))
}

fn mapped<'a>(tracks: &Tracks<'_>, holders: &'a [Judged<'a>], live_rate: f64) -> Option<Drift<'a>> {
    let thresholds = tracks.thresholds;
    let risen = risen(tracks, |gauge| Some(gauge.mapped.1 as f64))?;
    let newly_mapped = tracks.gauge_change(risen.window, |gauge| Some(gauge.mapped.0 as f64))?;
    let package = mapper(tracks, risen.window).and_then(|site| site.library.as_deref());
    let keeps_its_objects =
        |it: &&Judged<'_>| it.is_growing() && facts::are_kin(it.track.holder.holds_from.as_deref(), package);
    let reasons = [
        // An allocator takes large stretches at once, so its growth is always fitful.
        risen
            .small_if(tracks, thresholds.least_rate, thresholds.least_from_outside)
            .filter(|_| risen.rise.growth < thresholds.least_drift || risen.rise.rate < thresholds.least_rate),
        // One buffer that is being filled has its ceiling. A library's allocator maps another when that is full.
        (newly_mapped < risen.rise.growth * thresholds.most_of && package.is_none_or(|it| it == "torch"))
            .then(|| risen.reason(Rule::HasBound)),
        (risen.rise.rate * thresholds.most_of < live_rate).then(|| risen.reason(Rule::InTheBooks)),
    ];
    Some(risen.judged(tracks, Part::Mapped(holders.iter().find(keeps_its_objects)), reasons))
}

/// The site that has mapped the most: during `window`, or else before it.
pub(crate) fn mapper<'a>(tracks: &Tracks<'a>, window: Window) -> Option<&'a Site> {
    let all = tracks.process.stream.investigations.iter();
    let overlaps = |it: &Investigation| it.since.is_some() && it.micros >= window.from;
    let sites = all.flat_map(|it| it.sites.iter().map(move |site| (overlaps(it), site)));
    let mapping = sites.filter(|(_, site)| site.is_mapped && site.bytes > 0);
    Some(mapping.max_by_key(|&(is_during, site)| (is_during, site.bytes))?.1)
}

/// The bytes of a container's objects that come to lie on copied pages at each step.
pub(crate) fn copied_per_step(container: &HolderTrack<'_>) -> f64 {
    let steps: f64 = container.sightings().map(|(interval, _)| interval.steps()).sum();
    container.sightings().map(|(_, holder)| holder.growth as f64).sum::<f64>() / steps
}

fn copied<'a>(tracks: &'a Tracks<'a>) -> Option<Drift<'a>> {
    let thresholds = tracks.thresholds;
    let risen = risen(tracks, |gauge| Some(-(gauge.resident.inherited? as f64)))?;
    // What the process has made for itself lies on its own pages too, so the container must be no leak itself.
    let explains = |it: &&HolderTrack<'_>| {
        let is_old = it.holder.items_added == 0 && it.holder.bytes as f64 > risen.rise.growth * thresholds.most_of;
        is_old && copied_per_step(it) * thresholds.same_rate > risen.rise.rate
    };
    let container = tracks
        .touched
        .iter()
        .filter(explains)
        .max_by(|one, other| copied_per_step(one).total_cmp(&copied_per_step(other)));
    // Without a container, it is the process's own blocks that land on its parent's pages.
    let reasons = [
        risen.small_if(tracks, thresholds.least_rate, thresholds.least_copied),
        container.is_none().then(|| risen.reason(Rule::InTheBooks)),
    ];
    Some(risen.judged(tracks, Part::Copied(container), reasons))
}

fn unaccounted<'a>(tracks: &Tracks<'_>, live_rate: f64) -> Option<Drift<'a>> {
    let thresholds = tracks.thresholds;
    // Below zero, it is a block that was allocated long ago and is only now being filled.
    let risen = risen(tracks, |gauge| Some(ledger::parts(gauge).unexplained.max(0) as f64))?;
    // If one line brings in the pages at every step, less will do.
    let has_line = tracks.process.stream.caught.iter().any(|it| it.key == Caught::MAPPED);
    let is_plain = has_line && risen.rise.moves as f64 >= 2.0 * thresholds.steady_moves;
    let reasons = [
        risen.small_if(
            tracks,
            thresholds.least_rate,
            if is_plain { thresholds.least_from_outside } else { thresholds.least_drift },
        ),
        (risen.rise.rate * thresholds.most_of < live_rate).then(|| risen.reason(Rule::InTheBooks)),
        (!is_plain).then(|| risen.reason(Rule::NoCause)),
    ];
    Some(risen.judged(tracks, Part::Unaccounted, reasons))
}
