//! One holder, through every census that looked for it and every reading of its length.

use leakline_recording::{Caught, Holder, HolderKind, Investigation, Metered, Root, Site};

use crate::Thresholds;
use crate::process::{Probed, extend};
use crate::shape::Sample;
use crate::space::Space;

/// What one comparison of two censuses says of a holder.
#[derive(Clone, Copy)]
pub(crate) struct Interval<'a> {
    pub(crate) investigation: &'a Investigation,
    /// The steps of the two censuses.
    pub(crate) from: f64,
    pub(crate) to: f64,
    /// How much of the loop's last step it covers beyond `to`, from 0 to 1.
    overrun: f64,
    /// None unless it was among those that grew the most.
    pub(crate) holder: Option<&'a Holder>,
    /// None if it was gone.
    pub(crate) growth: Option<f64>,
    young: f64,
    /// Of `growth`: what it took over from a variable or from its own items, or if negative, what it passed on.
    handed_over: f64,
    /// What the proof before this one freed of host memory that no census can weigh, if items were only added since.
    unweighed_before: Option<f64>,
}

pub(crate) struct HolderTrack<'a> {
    /// As it was last seen to grow.
    pub(crate) holder: &'a Holder,
    /// Oldest first. The first is a sighting.
    pub(crate) intervals: Vec<Interval<'a>>,
    /// Its count of items. Empty unless it has been one and the same collection, whose length was read between censuses.
    pub(crate) items: Vec<Sample>,
    pub(crate) caught: Option<&'a Caught>,
}

impl Interval<'_> {
    pub(crate) fn steps(&self) -> f64 {
        (self.to - self.from + self.overrun).max(1.0)
    }

    pub(crate) fn is_new(&self) -> bool {
        self.holder.is_some_and(|holder| holder.is_new)
    }

    /// None if it was gone or is new, so that the two censuses had nothing to compare.
    pub(crate) fn compared_growth(&self) -> Option<f64> {
        self.growth.filter(|_| !self.is_new())
    }

    /// Whether the holder let go of something, as a ring does, or a variable that is given a new value.
    pub(crate) fn let_go(&self, thresholds: &Thresholds) -> bool {
        // What native code holds is no one container, and some of it comes and goes at all times.
        let is_native = self.holder.is_some_and(|holder| holder.kind == HolderKind::Native);
        let replaced = self.growth.is_none_or(|growth| growth < self.young * (1.0 - thresholds.proven_error));
        !is_native && (replaced || self.holder.is_some_and(|holder| holder.turned_over))
    }

    /// A chain that gains more nodes than a census walks is not weighed. It has not stood still meanwhile, so it is given
    /// the slower of its paces before and after.
    fn growth_missed_since(&self, earlier: &Self) -> f64 {
        let pace = |it: &Self| it.growth.filter(|_| it.holder.is_some_and(|it| it.chained)).unwrap_or(0.0) / it.steps();
        let missed_steps = if self.investigation.partial { self.from - earlier.to } else { 0.0 };
        pace(self).min(pace(earlier)).max(0.0) * missed_steps
    }

    /// What the proof freed in a space, with what other holders of the same memory had to release if that is more.
    pub(crate) fn freed(&self, space: Space) -> Option<f64> {
        let proof = self.holder?.proof.as_ref()?;
        Some(space.part(&proof.alone) + if self.needs_others(space) { space.part(&proof.together) } else { 0.0 })
    }

    pub(crate) fn needs_others(&self, space: Space) -> bool {
        let proof = self.holder.and_then(|holder| holder.proof.as_ref());
        proof.is_some_and(|proof| space.part(&proof.together) > space.part(&proof.alone))
    }

    /// What the proof freed beyond what the census weighed, such as the native state of an extension's objects.
    fn unweighed(&self, space: Space) -> f64 {
        (self.freed(space).unwrap_or(0.0) - self.holder.map_or(0.0, |holder| holder.bytes as f64)).max(0.0)
    }

    /// The share of its device memory that is on one device. A census knows only where most of it is.
    fn share_on(&self, index: u8) -> f64 {
        let Some(holder) = self.holder else { return 0.0 };
        let freed = || holder.proof.iter().flat_map(|proof| [&proof.alone, &proof.together]);
        let sum = |on: &dyn Fn(u8) -> bool| -> f64 {
            freed().flat_map(|it| &it.by_device).filter(|it| on(it.0)).map(|it| it.1 as f64).sum()
        };
        match sum(&|_| true) {
            all if all > 0.0 => sum(&|device| device == index) / all,
            _ => f64::from(holder.device.is_none_or(|own| own == index)),
        }
    }

    /// Its growth in one space: what the census counted, or the like share of what the proof freed, if that is more.
    pub(crate) fn gain(&self, space: Space) -> f64 {
        let Some(holder) = self.holder else { return 0.0 };
        let (growth, bytes, storage) = (holder.growth as f64, holder.bytes as f64, &holder.storage_growth);
        let device = storage.device as f64 + if holder.device.is_some() { holder.saved_growth as f64 } else { 0.0 };
        let counted = match space {
            Space::Device(index) => device * self.share_on(index),
            Space::Outside(_) => return 0.0,
            Space::Pinned => storage.pinned as f64,
            Space::Shared => storage.shared as f64,
            Space::Host => growth - storage.shared as f64 - storage.pinned as f64 - device,
        };
        let share = match holder.kind {
            HolderKind::Collection if holder.items > 0 => holder.items_added as f64 / holder.items as f64,
            // The proof also frees the part of a graph that no census has weighed.
            _ if self.investigation.partial && holder.graph_growth > 0 => 0.0,
            _ => growth / bytes.max(1.0),
        };
        let freed = self.freed(space).unwrap_or(0.0);
        // The census weighs plain objects itself, so one small item among large ones is not given their mean.
        let is_its_space = space == holder.device.map_or(Space::Host, Space::Device);
        let counted = counted + if is_its_space { self.handed_over } else { 0.0 };
        if storage.total() == 0 && holder.graph_growth == 0 {
            // What old items had, or all of them share, is no growth. It takes two proofs to tell.
            let (now, before) = (self.unweighed(space), self.unweighed_before.filter(|_| space == Space::Host));
            counted + before.map_or(now * share.min(1.0), |before| (now - before).max(0.0))
        } else {
            counted.max(freed * share.min(1.0))
        }
    }
}

impl<'a> HolderTrack<'a> {
    pub(crate) fn sightings(&self) -> impl DoubleEndedIterator<Item = (&Interval<'a>, &'a Holder)> + Clone {
        self.intervals.iter().filter_map(|interval| Some((interval, interval.holder?)))
    }

    /// Its bytes at each census, counted from the first.
    pub(crate) fn weights(&self) -> Vec<Sample> {
        let (first, mut value) = (&self.intervals[0], 0.0);
        let mut series = if first.is_new() { Vec::new() } else { vec![Sample { step: first.from, value }] };
        for (at, interval) in self.intervals.iter().enumerate() {
            value += self.intervals[..at].last().map_or(0.0, |earlier| interval.growth_missed_since(earlier));
            value = interval.compared_growth().map_or(0.0, |growth| value + growth);
            extend(&mut series, Sample { step: interval.to, value });
        }
        series
    }

    pub(crate) fn allocated(&self) -> Option<&'a Site> {
        self.sightings().rev().find_map(|(_, holder)| holder.allocated.as_ref())
    }

    pub(crate) fn is_in_side_thread(&self) -> bool {
        matches!(self.holder.path.root, Root::Frame { side_thread: true, .. })
    }

    fn has_key(&self, key: &str) -> bool {
        self.sightings().any(|(_, holder)| holder.key == key)
    }

    /// A census charges what an old item has gained to that item. It is the collection's growth too.
    fn take_in_its_items_growth(&mut self) {
        let mut earlier = None;
        for interval in &mut self.intervals {
            let Some(holder) = interval.holder.filter(|holder| holder.members == 1) else { continue };
            if let Some(bytes) = earlier.replace(holder.bytes as f64) {
                let growth = (holder.bytes as f64 - bytes).max(holder.growth as f64);
                (interval.growth, interval.handed_over) = (Some(growth), growth - holder.growth as f64);
            }
        }
    }

    /// An item that moves on to another holder is no loss to a census, so a queue would only ever gain. Its count tells.
    fn book_what_moved_on(&mut self) {
        let (mut earlier, mut booked): (Option<&Holder>, f64) = (None, 0.0);
        for at in 0..self.intervals.len() {
            let Some(holder) = self.intervals[at].holder else {
                booked += self.intervals[at].growth.unwrap_or(0.0).min(0.0);
                continue;
            };
            let is_same = |was: &&Holder| was.address == holder.address && [was.members, holder.members] == [1, 1];
            if let Some(was) = earlier.filter(is_same).filter(|_| self.intervals[at - 1].holder.is_none()) {
                let gone = holder.items_gone_since(was).max(0) as f64;
                let unbooked = (was.bytes as f64 * gone / was.items.max(1) as f64 + booked).max(0.0);
                self.intervals[at - 1].growth = self.intervals[at - 1].growth.map(|growth| growth - unbooked);
            }
            (earlier, booked) = (Some(holder).filter(|it| it.kind == HolderKind::Collection), 0.0);
        }
    }

    /// Censuses come at about the same place in each step, but the one after the loop has seen the last step to its end.
    /// That is one step's growth more if the others came before the line that leaks, and none if they came after it. The
    /// pace until then tells which.
    fn count_the_last_step(&mut self, last_began: u64) {
        let gained = |it: &Interval<'_>| it.compared_growth().filter(|&growth| it.holder.is_some() && growth > 0.0);
        if let [.., earlier, last] = &mut self.intervals[..]
            && (earlier.investigation.micros..last.investigation.micros).contains(&last_began)
            && let Some((before, growth)) = gained(earlier).zip(gained(last))
        {
            let steps_at_that_pace = earlier.steps() * growth / before;
            last.overrun = (steps_at_that_pace - (last.to - last.from)).clamp(0.0, 1.0);
        }
    }

    fn pair_proofs(&mut self) {
        for at in 1..self.intervals.len() {
            let (earlier, later) = (self.intervals[at - 1], &mut self.intervals[at]);
            let is_appended_to = earlier.holder.zip(later.holder).is_some_and(|(was, is)| {
                let has_gone_on = is.items_gone_since(was) == 0;
                is.kind == HolderKind::Collection && has_gone_on && !is.is_new && !is.turned_over
            });
            let is_proven = earlier.freed(Space::Host) > Some(0.0);
            later.unweighed_before = (is_appended_to && is_proven).then(|| earlier.unweighed(Space::Host));
        }
    }

    fn add_items(&mut self, process: &Probed) {
        let meters =
            process.stream.meters.iter().filter(|it| matches!(&it.of, Metered::Items(key) if self.has_key(key)));
        let Ok([meter]) = <[_; 1]>::try_from(meters.collect::<Vec<_>>()) else { return };
        let is_one = self.sightings().all(|(_, holder)| holder.members == 1);
        let mut items = process.metered.get(&meter.id).filter(|_| is_one).cloned().unwrap_or_default();
        // Until the first reading, the first census that saw it grow has the only counts.
        let start = items.first().map(|sample| sample.step);
        if let Some((start, (interval, holder))) = start.zip(self.sightings().next()) {
            let before = (holder.items as f64 - holder.items_added as f64, interval.from);
            let counts = (!holder.is_new).then_some(before).into_iter().chain([(holder.items as f64, interval.to)]);
            let mut earlier = Vec::new();
            counts
                .filter(|&(_, step)| step < start)
                .for_each(|(value, step)| extend(&mut earlier, Sample { step, value }));
            items.splice(0..0, earlier);
        }
        self.items = items;
    }
}

/// A track for each holder that is in `list` of any investigation.
pub(super) fn join<'a>(process: &'a Probed, list: fn(&Investigation) -> &[Holder]) -> Vec<HolderTrack<'a>> {
    let mut tracks: Vec<HolderTrack<'a>> = Vec::new();
    for investigation in &process.stream.investigations {
        let Some(since) = investigation.since else { continue };
        let (from, to) = (process.step_at(since).floor(), process.step_at(investigation.micros).floor());
        let is_open = |track: &HolderTrack<'_>| {
            track.intervals.last().is_some_and(|last| !std::ptr::eq(last.investigation, investigation))
        };
        for holder in list(investigation) {
            let (growth, young) = (Some(holder.growth as f64), holder.young as f64);
            let interval = Interval {
                investigation,
                from,
                to,
                overrun: 0.0,
                holder: Some(holder),
                growth,
                young,
                handed_over: 0.0,
                unweighed_before: None,
            };
            // The same collection may be reached by another path, as when an alias goes out of scope.
            let is_renamed = |known: &Holder| {
                let has_gone_on = holder.items_gone_since(known) == 0;
                holder.kind == HolderKind::Collection && known.address == holder.address && has_gone_on
            };
            match tracks.iter_mut().find(|it| {
                is_open(it) && (it.has_key(&holder.key) || it.holder.path == holder.path || is_renamed(it.holder))
            }) {
                Some(track) => {
                    track.intervals.push(interval);
                    track.holder = holder;
                }
                None => tracks.push(HolderTrack { holder, intervals: vec![interval], items: Vec::new(), caught: None }),
            }
        }
        settle_hand_overs(&mut tracks, investigation);
        for again in &investigation.remeasured {
            let (growth, young) = (again.growth.map(|growth| growth as f64), again.young as f64);
            // After the last step, functions have returned and the program may have tidied up.
            let is_too_late = |it: &HolderTrack<'_>| {
                investigation.micros > process.active().to
                    && (growth < Some(0.0) || it.holder.path.root != Root::Module)
            };
            if let Some(track) =
                tracks.iter_mut().find(|it| is_open(it) && it.holder.key == again.key && !is_too_late(it))
            {
                track.intervals.push(Interval {
                    investigation,
                    from,
                    to,
                    overrun: 0.0,
                    holder: None,
                    growth,
                    young,
                    handed_over: 0.0,
                    unweighed_before: None,
                });
            }
        }
    }
    for track in &mut tracks {
        track.add_items(process);
        track.book_what_moved_on();
        track.pair_proofs();
        track.caught = process.stream.caught.iter().rfind(|it| track.has_key(&it.key) && !it.stack.is_empty());
    }
    for at in 0..tracks.len() {
        let holder = tracks[at].holder;
        // The line that adds lists to a dict most often fills them too.
        let is_kin = |it: &&HolderTrack<'_>| {
            let is_its_dict = is_inside(it.holder, holder) && holder.path.hops.len() == it.holder.path.hops.len() + 1;
            [holder.kind, it.holder.kind] == [HolderKind::Collection; 2]
                && (is_its_dict || is_inside(holder, it.holder))
        };
        tracks[at].caught = tracks[at].caught.or_else(|| tracks.iter().filter(is_kin).find_map(|kin| kin.caught));
        if tracks.iter().any(|inner| is_inside(holder, inner.holder)) {
            tracks[at].take_in_its_items_growth();
        }
        tracks[at].count_the_last_step(process.active().to);
    }
    tracks
}

/// A census charges the newest item to the variable that still has it, as `model` in `models.append(model)`, and the
/// next does not charge it again. So the variable seems to grow, and the collection gets heavier without growing.
fn settle_hand_overs(tracks: &mut [HolderTrack<'_>], investigation: &Investigation) {
    let unbooked = |track: &HolderTrack<'_>| {
        let (now, before) =
            track.intervals.split_last().filter(|it| std::ptr::eq(it.0.investigation, investigation))?;
        let earlier = before.iter().rev().find(|it| it.growth != Some(0.0))?.holder.filter(|it| it.members == 1)?;
        let holder = now.holder.filter(|it| it.members == 1 && !it.is_new)?;
        let inner = investigation.holders.iter().filter(|it| holder.path.leads_to(&it.path));
        Some(holder.bytes as f64 - earlier.bytes as f64 - inner.map(|it| it.growth as f64).sum::<f64>())
    };
    let mut passed_on = 0.0;
    for kind in [HolderKind::Slot, HolderKind::Collection] {
        for track in tracks.iter_mut().filter(|it| it.holder.kind == kind) {
            let (Some(unbooked), Some(now)) = (unbooked(track), track.intervals.last_mut()) else { continue };
            now.handed_over =
                if kind == HolderKind::Slot { unbooked.min(0.0) } else { unbooked.min(passed_on).max(0.0) };
            now.growth = now.growth.map(|growth| growth + now.handed_over);
            passed_on -= now.handed_over;
        }
    }
}

/// Whether `inner` is an item of `outer`, or a part of one.
pub(crate) fn is_inside(outer: &Holder, inner: &Holder) -> bool {
    let is_deeper = inner.path.hops.len() > outer.path.hops.len();
    outer.kind == HolderKind::Collection && is_deeper && outer.path.leads_to(&inner.path)
}
