//! Chooses the series that speak for a holder. Censuses weigh it exactly and seldom; the others are read often.

use leakline_recording::{HolderKind, Investigation};

use crate::shape::{Density, Rise, Sample, Shape};
use crate::space::Space;
use crate::step_loop::Window;
use crate::tracks::{Course, HolderTrack, Interval, Tracks};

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

/// A holder, and what the censuses alone say of it.
struct Case<'a, 'b> {
    tracks: &'b Tracks<'a>,
    track: &'b HolderTrack<'a>,
    space: Space,
    rate: f64,
    /// Whether two comparisons or more have seen it, and none saw it lose anything.
    has_only_gained: bool,
}

/// Its length, or else its size at each census and one series that is read more often. `rate` is by the censuses.
pub(super) fn of<'a>(tracks: &Tracks<'a>, track: &HolderTrack<'a>, space: Space, rate: f64) -> Vec<Witness<'a>> {
    if track.holder.kind == HolderKind::Threads {
        let course = tracks.gauge_course(|gauge| Some(gauge.resident.threads as f64));
        // A pool's threads come one by one too, so a few more say nothing, and what they hold must speak.
        if course.shape.growing().is_none_or(|rise| rise.growth >= tracks.thresholds.least_resources) {
            return vec![Witness { source: Source::Threads, course }];
        }
    }
    let gains = |it: &Interval<'_>| it.growth >= Some(0.0) && !it.let_go(tracks.thresholds);
    let has_only_gained = track.intervals.len() > 1 && track.intervals.iter().all(gains);
    let case = Case { tracks, track, space, rate, has_only_gained };
    let live = track.allocated().and_then(|site| tracks.sites.get(&site.id)).map_or(&[][..], |site| &site.live);
    let site = tracks.course(live, Density::Dense);
    if let Some(course) = case.items(site) {
        return vec![Witness { source: Source::Items, course }];
    }
    let weight = Witness { source: Source::Weight, course: tracks.course(&track.weights(), Density::Sparse) };
    let by_site = case.site(live, site).map(|course| Witness { source: Source::Site, course });
    let second = by_site.or_else(|| Some(Witness { source: Source::Floor, course: case.floor()? }));
    let may_speak = |it: &Witness<'_>| {
        weight.course.shape != Shape::TooFew
            || it.course.shape.growing().is_none_or(|rise| case.may_vouch_alone(it.source, rise))
    };
    [weight].into_iter().chain(second.filter(may_speak)).collect()
}

impl<'a> Case<'a, '_> {
    fn is_as_fast(&self, course: Course<'_>) -> bool {
        course.shape.is_as_fast_as(self.rate, self.tracks.thresholds)
    }

    fn last_gain(&self) -> &Interval<'a> {
        self.track.intervals.iter().rfind(|it| it.growth > Some(0.0)).unwrap_or(&self.track.intervals[0])
    }

    /// A meter reads only the object that a census saw. The holder may since have been given a copy of that, or its
    /// items may be getting heavier. The censuses and the site then both go on rising.
    fn items(&self, site: Course<'_>) -> Option<Course<'a>> {
        let items = self.tracks.course(&self.track.items, Density::Dense);
        match items.shape {
            Shape::TooFew => None,
            Shape::Growing(_) => Some(items),
            _ => (!(self.has_only_gained && self.is_as_fast(site))).then_some(items),
        }
    }

    /// A site speaks against a holder only if it would have shown that holder's growth.
    fn site(&self, live: &[Sample], site: Course<'a>) -> Option<Course<'a>> {
        let (holder, thresholds) = (self.track.holder, self.tracks.thresholds);
        if self.is_as_fast(site) {
            return Some(site);
        }
        let steps = live.last()?.step - live[0].step;
        // Blocks whose age is known are all counted. Smaller ones are sampled.
        let is_fine_enough = holder.young > 0 || self.rate * steps >= thresholds.least_unheld;
        let has_had_it = live.iter().any(|it| it.value * thresholds.same_rate >= holder.bytes as f64);
        // It may also allocate for another holder, whose teeth are far larger.
        let is_swamped =
            self.has_only_gained && matches!(site.shape, Shape::Periodic { swing } if swing > holder.bytes as f64);
        let shape = if site.shape.growing().is_some() { Shape::Flat } else { site.shape };
        (shape != Shape::TooFew && is_fine_enough && has_had_it && !is_swamped).then_some(Course { shape, ..site })
    }

    /// The floor moves for many reasons, so it speaks only for the steps after the last census that saw growth.
    fn floor(&self) -> Option<Course<'a>> {
        let gain = self.last_gain();
        let [during, after] = [gain.from, gain.to].map(|step| self.tracks.floor_course(self.space, step));
        let end = after.stage.map_or(0.0, |stage| stage.step_loop.last().step as f64);
        let is_long = end - gain.to >= self.tracks.thresholds.level_share * (end - self.track.intervals[0].from);
        let has_stopped = (is_long && after.shape != Shape::TooFew).then_some(Course { shape: Shape::Flat, ..after });
        [during, after].into_iter().find(|&course| self.is_as_fast(course)).or(has_stopped)
    }

    /// Where the censuses are too few to show a shape, another series can vouch only for what the last of them saw.
    fn may_vouch_alone(&self, source: Source, rise: Rise) -> bool {
        let later = Window { from: self.last_gain().investigation.micros, ..self.tracks.process.active() };
        let is_its_rise = self.has_much_of(rise) && (source != Source::Floor || self.is_in(rise));
        let last_weighed = self.track.intervals.last().map(|it| it.investigation.micros);
        let has_missed_it = |it: &Investigation| it.partial && Some(it.micros) > last_weighed;
        is_its_rise && self.tracks.comparisons(later).all(|it| it.micros > later.to || has_missed_it(it))
    }

    /// Whether the holder had much of what the series had gained by then. If not, that rises for another holder.
    fn has_much_of(&self, rise: Rise) -> bool {
        let gain = self.last_gain();
        let held = (self.track.holder.bytes as f64).max(gain.freed(self.space).unwrap_or(0.0));
        held * self.tracks.thresholds.same_rate >= rise.rate * (gain.to.min(rise.until) - rise.since)
    }

    /// Whether the holder's gain is in this rise of the floor. Any floor creeps, so the rise must be one that would count
    /// with no holder. What does not fit in it came in a jump, as with a late import.
    fn is_in(&self, rise: Rise) -> bool {
        let thresholds = self.tracks.thresholds;
        // It may also be on the last tooth of a saw.
        let is_saw = matches!(self.tracks.floor_course(self.space, 0.0).shape, Shape::Periodic { .. });
        !is_saw && rise.growth >= thresholds.least_unheld.max(self.last_gain().gain(self.space) * thresholds.most_of)
    }
}
