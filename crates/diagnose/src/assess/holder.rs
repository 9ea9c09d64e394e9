//! Judges each holder on its own series, whatever the rest of the process does.

use leakline_recording::{Holder, HolderKind, Hop, Limit, LimitKind, Phase};
use leakline_report::Kind;

use super::witness::{self, Witness};
use super::{Assessment, Reason, Rule, Source};
use crate::blame;
use crate::shape::Shape;
use crate::space::Space;
use crate::step_loop::Window;
use crate::tracks::{Course, HolderTrack, Interval, Tracks};

pub(crate) struct Judged<'a> {
    pub(crate) track: &'a HolderTrack<'a>,
    /// The memory that it is reported in.
    pub(crate) space: Space,
    pub(crate) kind: Kind,
    pub(crate) course: Course<'a>,
    /// The step at which its growth began, and the time from then to the end of its loop.
    pub(crate) since: f64,
    pub(crate) window: Window,
    /// What its rate is measured over, and how many of that come in a step.
    measure: Measure<'a>,
    pub(crate) growth: f64,
    pub(crate) ceiling: Option<f64>,
    pub(crate) assessment: Assessment,
}

/// The comparisons that weigh a holder's growth, and the steps that so much growth takes.
struct Measure<'a> {
    track: &'a HolderTrack<'a>,
    intervals: Vec<&'a Interval<'a>>,
    steps: f64,
}

impl<'a> Measure<'a> {
    /// Over the comparisons from step `since` on.
    fn by_censuses(track: &'a HolderTrack<'a>, since: f64) -> Self {
        let last_gain = track.sightings().next_back().map_or(0.0, |(interval, _)| interval.to);
        let during = |it: &&Interval<'_>| it.to > since.min(last_gain - 1.0) && it.to <= last_gain;
        let mut intervals: Vec<&Interval<'_>> = track.intervals.iter().filter(during).collect();
        // It began somewhere within the first, which would water its rate down.
        if intervals.len() > 1 {
            intervals.remove(0);
        }
        // A lesser suspect is only measured in total, and not by space.
        intervals.retain(|it| it.holder.is_some() || it.growth <= Some(0.0));
        Self { track, steps: intervals.iter().map(|it| it.steps()).sum::<f64>().max(1.0), intervals }
    }

    /// Censuses weigh the items, and the meter says how fast they come.
    fn by_items(track: &'a HolderTrack<'a>, since: f64, items_per_step: f64) -> Option<Self> {
        let gains = || track.sightings().filter(|(_, holder)| holder.items_added > 0);
        let typical = gains().filter(|(interval, holder)| interval.to > since && !holder.is_new);
        let chosen: Vec<_> =
            if typical.clone().next().is_some() { typical.collect() } else { vec![gains().next_back()?] };
        // All the items of a new collection count as added, though the census before may have weighed some elsewhere.
        let share =
            |holder: &Holder| if holder.is_new { holder.growth as f64 / holder.bytes.max(1) as f64 } else { 1.0 };
        let items: f64 = chosen.iter().map(|(_, holder)| holder.items_added as f64 * share(holder).min(1.0)).sum();
        Some(Self {
            track,
            intervals: chosen.into_iter().map(|(interval, _)| interval).collect(),
            steps: items / items_per_step,
        })
    }

    fn per_step(&self, amount: impl Fn(&Interval<'_>) -> f64) -> f64 {
        self.intervals.iter().map(|interval| amount(interval)).sum::<f64>() / self.steps
    }

    fn rate(&self, space: Space) -> f64 {
        let counted = self.per_step(|interval| interval.gain(space));
        // The census misses what is handed to native code some steps after it was made. Two proofs do not.
        let between_proofs = || {
            let mut proofs = self.track.intervals.iter().filter(|it| it.freed(space) > Some(0.0));
            let (first, last) =
                proofs.next().zip(proofs.next_back()).filter(|_| self.track.holder.kind == HolderKind::Native)?;
            Some((last.freed(space)? - first.freed(space)?) / (last.to - first.to).max(1.0))
        };
        between_proofs().map_or(counted, |proven| proven.max(counted))
    }
}

impl Judged<'_> {
    /// Bytes a step, while it grew.
    pub(crate) fn rate_in(&self, space: Space) -> f64 {
        let is_from_there = self.track.allocated().is_some_and(|site| Space::of(site.memory) == space);
        self.measure.rate(if is_from_there && space.device().is_some() { space.whole() } else { space })
    }

    pub(crate) fn rate(&self) -> f64 {
        self.rate_in(self.space)
    }

    pub(crate) fn items_per_step(&self) -> f64 {
        self.measure.per_step(|interval| interval.holder.map_or(0.0, |holder| holder.items_added as f64))
    }

    /// Whether its bytes rise to the end of a loop, leak or not.
    pub(crate) fn is_growing(&self) -> bool {
        let has = |rule| self.assessment.has(rule);
        has(Rule::Grows) && ![Rule::Levels, Rule::Returns, Rule::Replaced].into_iter().any(has)
    }
}

pub(crate) fn judge<'a>(tracks: &'a Tracks<'a>) -> Vec<Judged<'a>> {
    let mut all: Vec<Judged<'a>> = tracks.holders.iter().map(|track| judge_one(tracks, track)).collect();
    // When the batch itself grows, so does every variable that is computed from it.
    if all.iter().any(|it| it.is_growing() && is_batch(it)) {
        for judged in all.iter_mut().filter(|it| is_made_anew(it)) {
            let follows = Reason::new(Rule::FollowsInputs, judged.growth);
            let reasons = judged.assessment.reasons.iter().copied().chain([follows]).map(Some);
            judged.assessment = Assessment::of(reasons, tracks.settings);
        }
    }
    for at in 0..all.len() {
        if let Some(reason) = borrows_its_rise(&all[at], &all, tracks) {
            let reasons = all[at].assessment.reasons.iter().copied().chain([reason]).map(Some);
            all[at].assessment = Assessment::of(reasons, tracks.settings);
        }
    }
    all.sort_by(|one, other| other.rate().total_cmp(&one.rate()));
    all
}

/// The floor's rate, if no series but the floor shows the holder to grow.
fn rate_of_sole_floor(judged: &Judged<'_>) -> Option<f64> {
    let series = judged.assessment.reasons.iter().filter_map(|reason| reason.series);
    let rising: Vec<_> = series.filter_map(|(source, shape)| Some((source, shape.growing()?))).collect();
    if let [(Source::Floor, rise)] = rising[..] { Some(rise.rate) } else { None }
}

/// The floor cannot vouch for a holder, such as a module imported late, with a rise that others are seen to make.
fn borrows_its_rise(judged: &Judged<'_>, all: &[Judged<'_>], tracks: &Tracks<'_>) -> Option<Reason> {
    let (floor_rate, window) = (rate_of_sole_floor(judged)?, judged.window);
    let seen = all.iter().filter(|it| it.is_growing() && rate_of_sole_floor(it).is_none());
    let meanwhile = seen.filter(|it| it.window.to > window.from && it.window.from < window.to);
    let explained: f64 = meanwhile.map(|it| it.rate_in(judged.space).max(0.0)).sum();
    let most_of = tracks.thresholds.most_of;
    let is_taken = explained >= floor_rate * most_of && floor_rate - explained < judged.rate() * most_of;
    is_taken.then(|| Reason::new(Rule::InTheBooks, explained))
}

fn is_made_anew(judged: &Judged<'_>) -> bool {
    let holder = judged.track.holder;
    let is_tensor = holder.kind == HolderKind::Slot && !holder.chained && holder.storage_growth.total() > 0;
    is_tensor && !blame::builds_on_itself(judged.track)
}

fn is_batch(judged: &Judged<'_>) -> bool {
    let holder = judged.track.holder;
    let is_fetched = holder.allocated.as_ref().is_some_and(|site| site.phase == Phase::Loader);
    is_made_anew(judged)
        && holder.value.shape.is_some()
        && (is_fetched || matches!(holder.path.hops[..], [Hop::Temporary(_)]))
}

fn judge_one<'a>(tracks: &'a Tracks<'a>, track: &'a HolderTrack<'a>) -> Judged<'a> {
    let (holder, thresholds) = (track.holder, tracks.thresholds);
    let rough = Measure::by_censuses(track, 0.0);
    let matters = |&space: &Space| rough.rate(space) >= thresholds.least_rate.min(rough.rate(Space::Host)).max(1.0);
    let mut spaces = tracks.spaces();
    let devices = spaces.partition_point(|it| matches!(it, Space::Device(_)));
    spaces[..devices].sort_by(|&one, &other| rough.rate(other).total_cmp(&rough.rate(one)));
    let space = spaces.into_iter().find(matters).unwrap_or(Space::Host);
    let witnesses = witness::of(tracks, track, space, rough.rate(space));
    let telling = witnesses.iter().find(|it| matches!(it.course.shape, Shape::Growing(_) | Shape::Levelled(_)));
    let Witness { source, course } = *telling.unwrap_or(&witnesses[0]);
    let (since, until) = match course.shape {
        Shape::Growing(rise) | Shape::Levelled(rise) => (rise.since, rise.until),
        _ => (track.intervals[0].from, track.intervals[track.intervals.len() - 1].to),
    };
    let measure = measure(track, &witnesses, since, space);
    // The censuses stop before the loop does.
    let end = course.stage.filter(|_| source == Source::Weight && course.shape.growing().is_some());
    let until = end.map_or(until, |stage| stage.step_loop.last().step as f64);
    let rate = measure.rate(space);
    let since =
        course.stage.map_or(since, |stage| earliest(track, since, rate).max(stage.step_loop.warm_step()).min(since));
    let window = Window { from: tracks.process.time_of(since), ..tracks.window(course) };
    let (kind, growth) = (kind_of(track, space), rate * (until - since).max(1.0));
    let items_per_step = measure.per_step(|it| it.holder.map_or(0.0, |holder| holder.items_added as f64));
    let bound = holder
        .capacity
        .filter(|&most| holder.kind == HolderKind::Collection && holder.items <= most && items_per_step > 0.0);
    let ceiling = bound.map(|most| most as f64 * rate / items_per_step);
    let least_rate_is_waived = matches!(kind, Kind::Graph | Kind::Resource);
    // A library's limit on its entries is not one that the user chose, and says nothing of their size.
    let is_hidden = |bytes| holder.library.is_some() && !holder.is_in_users_reach && bytes >= thresholds.large_growth;
    let rules = [
        ceiling
            .filter(|&bytes| bytes < room(tracks, space) && !is_hidden(bytes))
            .map(|bytes| Reason::new(Rule::HasBound, bytes)),
        super::by_its_loop(tracks, course, growth).filter(|_| kind != Kind::Graph),
        super::too_small(tracks, if least_rate_is_waived { f64::MAX } else { rate }, growth, thresholds.least_growth),
        replaced(tracks, track, &witnesses, window),
        is_in_flight(track, source).then(|| Reason::new(Rule::Replaced, holder.bytes as f64)),
        (space == Space::Shared).then(|| super::in_page_cache(tracks, course, growth)).flatten(),
        is_borrowed(tracks, track, space, rate).then(|| Reason::new(Rule::InPageCache, growth)),
    ];
    let shapes = witnesses.iter().map(|it| Reason::of_shape(it.source, it.course.shape));
    let assessment = Assessment::of(shapes.chain(rules), tracks.settings);
    Judged { track, space, kind, course, since, window, measure, growth, ceiling, assessment }
}

/// A holder that was already growing when it was first seen began as long before as its size says.
fn earliest(track: &HolderTrack<'_>, since: f64, rate: f64) -> f64 {
    let first = track.sightings().next().filter(|(interval, _)| since <= interval.to && rate > 0.0);
    first.map_or(since, |(interval, holder)| (interval.to - holder.bytes as f64 / rate).round())
}

/// Whether its tensors lie in memory that is not theirs, as those made from a `numpy.memmap` do. No allocator gave it out,
/// releasing them frees none of it, and the floor does not show it.
fn is_borrowed(tracks: &Tracks<'_>, track: &HolderTrack<'_>, space: Space, rate: f64) -> bool {
    let (holder, thresholds) = (track.holder, tracks.thresholds);
    let freed = track.sightings().next_back().and_then(|(interval, _)| interval.freed(space));
    space == Space::Host
        && holder.young == 0
        && holder.storage_growth.host as f64 > holder.growth as f64 * thresholds.most_of
        && freed.is_some_and(|freed| freed * thresholds.same_rate < holder.bytes as f64)
        && !tracks.floor_course(space, 0.0).shape.is_as_fast_as(rate, thresholds)
}

fn measure<'a>(track: &'a HolderTrack<'a>, witnesses: &[Witness<'a>], since: f64, space: Space) -> Measure<'a> {
    let rise_of = |source| match witnesses.iter().find(|it| it.source == source)?.course.shape {
        Shape::Growing(rise) | Shape::Levelled(rise) => Some(rise),
        _ => None,
    };
    let mut by_censuses = Measure::by_censuses(track, since);
    let is_whole =
        by_censuses.intervals.first().is_some_and(|first| !std::ptr::eq(*first, &raw const track.intervals[0]));
    let by_items = rise_of(Source::Items);
    // With one comparison, in which it began at some unknown step, its site knows the pace better.
    if let Some(site) = rise_of(Source::Site).filter(|site| !is_whole && site.rate > by_censuses.rate(space)) {
        by_censuses.steps *= (by_censuses.rate(space) / site.rate).max(1.0 / by_censuses.steps);
    }
    by_items.and_then(|rise| Measure::by_items(track, since, rise.rate)).unwrap_or(by_censuses)
}

/// How much a pool's threads have in hand depends on the moment. A thread's variable counts only if one and the same
/// object is seen to grow again, if more threads have it at every census, or if its length or its graph vouches for it.
fn is_in_flight(track: &HolderTrack<'_>, source: Source) -> bool {
    let holder = track.holder;
    let again =
        track.sightings().filter(|(_, it)| !it.is_new && it.members == 1 && it.owner == holder.owner).count() > 1;
    let always_gains = track.intervals.len() > 1 && track.intervals.iter().all(|it| it.growth > Some(0.0));
    let are_stuck = holder.kind == HolderKind::Threads && always_gains;
    let is_vouched_for = again || are_stuck || holder.chained || matches!(source, Source::Items | Source::Threads);
    let is_variable = holder.path.hops.len() == 1 || !holder.is_in_users_reach;
    track.is_in_side_thread() && is_variable && holder.kind != HolderKind::Collection && !is_vouched_for
}

/// A value of random size, or another thread's work in flight, is often larger at each census, since it is new highs that
/// bring one about. A value that leaks is larger by as much as the steps in between call for.
fn replaced(tracks: &Tracks<'_>, track: &HolderTrack<'_>, witnesses: &[Witness<'_>], window: Window) -> Option<Reason> {
    let thresholds = tracks.thresholds;
    // What is gone after its loop went with its function.
    let counts = |it: &&Interval<'_>| it.to > it.from && (it.growth.is_some() || it.investigation.micros <= window.to);
    let compared: Vec<&Interval<'_>> =
        track.intervals.iter().skip(usize::from(track.intervals[0].is_new())).filter(counts).collect();
    let keeps_the_old = !compared.is_empty() && !compared.iter().any(|it| it.let_go(thresholds) || it.is_new());
    (witnesses[0].source == Source::Weight && !keeps_the_old).then_some(())?;
    let rates: Vec<f64> = compared.iter().map(|it| it.compared_growth().unwrap_or(0.0) / it.steps()).collect();
    let is_same = |one: f64, other: f64| one.max(other) < thresholds.same_rate * one.min(other);
    let is_steady = matches!(rates[..], [.., earlier, later] if is_same(earlier, later));
    // The growth of a variable in several threads is that of those in which it grew, so its size is asked too.
    let sizes = compared.iter().filter_map(|it| Some(it.holder?.bytes));
    let is_ever_larger = rates.iter().all(|&rate| rate > 0.0) && sizes.is_sorted();
    let rise_of = |source| witnesses.iter().find(|it| it.source == source)?.course.shape.growing();
    // A site that rises far faster does so for another holder.
    let is_at_its_site = rise_of(Source::Site).zip(rates.last()).is_some_and(|(site, &rate)| is_same(site.rate, rate));
    let gained: f64 = compared.iter().filter_map(|it| it.growth).sum();
    // With no other series, only an even pace tells it from a run of luck.
    let is_even = rates.rchunks_exact(thresholds.least_moves.ceil() as usize).next().is_some_and(|latest| {
        latest.iter().all(|&one| latest.iter().all(|&other| one >= other * (1.0 - thresholds.proven_error)))
    });
    let is_plain =
        gained * thresholds.same_rate >= track.holder.bytes as f64 && (rise_of(Source::Floor).is_some() || is_even);
    let is_leak = is_steady && is_ever_larger && (is_at_its_site || is_plain);
    (!is_leak).then(|| Reason::new(Rule::Replaced, track.holder.bytes as f64))
}

fn kind_of(track: &HolderTrack<'_>, space: Space) -> Kind {
    let holder = track.holder;
    let (storage, graph) = (holder.storage_growth.total(), holder.graph_growth);
    let plain = holder.growth.saturating_sub(storage).saturating_sub(graph);
    match holder.kind {
        HolderKind::Threads => Kind::Resource,
        HolderKind::Native if holder.cyclic => Kind::Cycle,
        _ if space == Space::Shared => Kind::SharedMemory,
        _ if graph > storage.max(plain) => Kind::Graph,
        _ if storage >= plain.max(1) || space != Space::Host => Kind::Tensor,
        _ => Kind::Object,
    }
}

/// The most that a bounded buffer can take in a space, by the first reading of its limits.
fn room(tracks: &Tracks<'_>, space: Space) -> f64 {
    let stream = &tracks.process.stream;
    let room = if let Space::Device(index) = space {
        let devices = stream.gauges.iter().flat_map(|gauge| &gauge.devices).filter(|device| device.index == index);
        devices.filter_map(|device| Some(device.capacity?.saturating_sub(device.peak))).max()
    } else {
        let applies = |limit: &&Limit| match limit.kind {
            LimitKind::Ram | LimitKind::Cgroup => true,
            LimitKind::SharedMemory => space == Space::Shared,
            LimitKind::Descriptors => false,
        };
        stream.limits.iter().take(1).flat_map(|reading| &reading.limits).filter(applies).map(Limit::headroom).min()
    };
    room.map_or(f64::INFINITY, |room| room as f64)
}
