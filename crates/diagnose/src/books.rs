//! Growth = holders + garbage + residual. The residual is what no Python object was seen to hold: a native leak, a
//! library's hidden cache, or a holder that was missed. No holder's rate is changed to make the sum come out.

use leakline_recording::{Gauge, Investigation, Memory, Phase, Root, Site};

use crate::assess::garbage::Pile;
use crate::assess::holder::Judged;
use crate::assess::{self, Assessment, Outcome, Reason, Rule, Source};
use crate::blame;
use crate::shape::{Density, Rise, Sample, Shape};
use crate::space::Space;
use crate::step_loop::Window;
use crate::tracks::{Course, Tracks};

pub(crate) struct Residual<'a> {
    pub(crate) space: Space,
    pub(crate) rate: f64,
    pub(crate) growth: f64,
    pub(crate) window: Window,
    /// Where most of it is allocated.
    pub(crate) site: Option<&'a Site>,
    /// Whether a census saw a variable hold something from that site.
    pub(crate) reaches_variables: bool,
    pub(crate) assessment: Assessment,
}

/// The growth of one memory, by one of two counts.
struct Total<'a> {
    source: Source,
    course: Course<'a>,
    rise: Rise,
    rate: f64,
    site: Option<&'a Site>,
}

struct Books<'a, 'b> {
    tracks: &'b Tracks<'a>,
    holders: &'b [Judged<'a>],
    garbage_rate: f64,
    space: Space,
}

/// The floor is exact, and anything can hide growth in it. Sites are sampled, and each is judged alone. Either will do.
pub(crate) fn residual<'a>(
    tracks: &Tracks<'a>,
    holders: &[Judged<'a>],
    pile: Option<&Pile<'_>>,
    space: Space,
) -> Option<Residual<'a>> {
    let books = Books { tracks, holders, garbage_rate: pile.map_or(0.0, |pile| pile.climb.rate.max(0.0)), space };
    // What was allocated before the probe came has no site, so a full buffer's line seems to grow as it is refilled.
    let by_sites = books.by_sites().filter(|_| !tracks.process.id.late);
    let residuals = [by_sites, books.by_floor()].into_iter().flatten().map(|total| books.judge(&total));
    residuals.max_by_key(|residual| residual.assessment.outcome)
}

impl<'a> Books<'a, '_> {
    fn growing(&self) -> impl Iterator<Item = &Judged<'a>> {
        self.holders.iter().filter(|it| it.is_growing() && it.rate_in(self.space) > 0.0)
    }

    fn is_claimed(&self, site: &Site) -> bool {
        self.growing().any(|it| is_fed_by(it, site))
    }

    fn site_shape(&self, site: &Site) -> Shape {
        let live = self.tracks.sites.get(&site.id).map_or(&[][..], |track| &track.live);
        self.tracks.course(live, Density::Dense).shape
    }

    fn by_floor(&self) -> Option<Total<'a>> {
        // While buffers are still filling, they tilt it.
        let filled = self.holders.iter().filter_map(|it| match it.course.shape {
            Shape::Levelled(rise) if it.growth >= self.tracks.thresholds.least_unheld => Some(rise.until),
            _ => None,
        });
        let course = self.tracks.floor_course(self.space, filled.fold(0.0, f64::max));
        let rise = course.shape.rise()?;
        let sites = site_rates(self.tracks, self.tracks.window(course), self.space);
        let may_be_it = |site: &&Site| {
            !self.is_claimed(site) && matches!(self.site_shape(site), Shape::Growing(_) | Shape::TooFew | Shape::Flat)
        };
        let mut rising = sites.iter().filter(|it| it.rate > 0.0).map(|it| it.site).filter(may_be_it);
        // A line that feeds a holder may keep more besides.
        let claimed = || sites.iter().find(|it| it.rate > 0.0 && !it.site.stack.is_empty()).map(|it| it.site);
        let site = rising.clone().find(|site| !site.stack.is_empty()).or_else(|| rising.next()).or_else(claimed);
        Some(Total { source: Source::Floor, course, rise, rate: rise.rate, site })
    }

    fn by_sites(&self) -> Option<Total<'a>> {
        let (tracks, mut rising, mut falls) = (self.tracks, Vec::new(), Vec::new());
        for track in tracks.sites.values().filter(|it| Space::of(it.site.memory) == self.space) {
            let course = tracks.course(&track.live, Density::Dense);
            let rise = course.shape.growing().filter(|rise| assess::by_its_loop(tracks, course, rise.growth).is_none());
            let rise = rise.filter(|rise| rise.growth > tracks.thresholds.sampling_errors * track.sampling_error(rise));
            rising.extend(rise.map(|rise| Total {
                source: Source::Site,
                course,
                rise,
                rate: rise.rate,
                site: Some(track.site),
            }));
            // Items that are replaced one by one make one site grow and another shrink.
            let mirrored: Vec<Sample> = track.live.iter().map(|it| Sample { value: -it.value, ..*it }).collect();
            if let Shape::Growing(fall) | Shape::Levelled(fall) = tracks.course(&mirrored, Density::Dense).shape {
                falls.push(fall);
            }
        }
        let weight = |total: &Total<'_>| total.site.map_or(0.0, |site| blame_weight(site, total.rate));
        let gained: f64 = rising.iter().map(|it| it.rate).sum();
        rising.retain(|it| it.site.is_some_and(|site| !self.is_claimed(site)));
        let largest = rising.into_iter().max_by(|one, other| weight(one).total_cmp(&weight(other)))?;
        let Rise { since, until, .. } = largest.rise;
        let lost: f64 =
            falls.iter().map(|fall| fall.rate * (fall.until.min(until) - fall.since.max(since)).max(0.0)).sum();
        Some(Total { rate: gained - lost / (until - since), ..largest })
    }

    fn judge(&self, total: &Total<'a>) -> Residual<'a> {
        let (tracks, thresholds, &Total { course, rise, .. }) = (self.tracks, self.tracks.thresholds, total);
        let window = tracks.window(course);
        let held = self.growing().filter(|it| it.window.to > window.from && it.window.from < window.to);
        let (mut explained, mut error) = (self.garbage_rate, self.garbage_rate);
        for holder in held {
            let (rate, is_proven) = (holder.rate_in(self.space), blame::proof(holder, thresholds).is_some());
            // If the line that feeds it keeps more than the censuses weighed, the rest is most likely its too.
            let fed =
                holder.track.allocated().and_then(|site| self.site_shape(site).growing()).map_or(0.0, |it| it.rate);
            explained += rate;
            error += (fed - rate).max(0.0);
            error += rate * if is_proven && total.source == Source::Site { thresholds.proven_error } else { 1.0 };
        }
        if total.source == Source::Floor {
            // One tooth of a saw may be all that the floor shows in a loop.
            let passing = self
                .holders
                .iter()
                .filter(|it| it.space == self.space && matches!(it.course.shape, Shape::Periodic { .. }));
            let swing: f64 = passing
                .filter_map(|it| it.track.sightings().map(|(_, holder)| holder.growth).max())
                .map(|bytes| bytes as f64)
                .sum();
            // The censuses may have missed the top of each tooth, which the line that allocates it has not.
            let sites = tracks.sites.values().filter(|it| Space::of(it.site.memory) == self.space);
            let teeth = sites.filter_map(|it| match self.site_shape(it.site) {
                Shape::Periodic { swing } => Some(swing),
                _ => None,
            });
            error += teeth.fold(swing, f64::max) / (rise.until - rise.since);
        }
        let rate = total.rate - explained;
        let growth = rate * rise.growth / rise.rate;
        // A short run is plain if it is large and every step adds to it.
        let is_steady = rise.moves as f64 >= thresholds.steady_moves
            || (growth >= thresholds.large_growth * thresholds.most_of && rise.moves as f64 >= rise.until - rise.since);
        let fitful = if growth < thresholds.large_growth { Rule::Small } else { Rule::NoCause };
        let reasons = [
            Reason::of_shape(total.source, course.shape),
            (rate <= error).then(|| Reason::new(Rule::InTheBooks, explained)),
            assess::too_small(tracks, rate, growth, thresholds.least_unheld).filter(|_| rate > error),
            (!is_steady && rate > error).then(|| Reason::new(fitful, growth)),
            assess::by_its_loop(tracks, course, growth),
            (self.space == Space::Shared).then(|| assess::in_page_cache(tracks, course, growth)).flatten(),
            (self.space == Space::Host).then(|| assess::resources::with_new_threads(tracks, window, growth)).flatten(),
            (self.misses_old_blocks() && rate > error).then(|| Reason::new(Rule::NoCause, growth)),
            self.is_denied(total, window, growth).then(|| Reason::new(Rule::Small, growth)),
        ];
        let assessment = Assessment::of(reasons, tracks.settings);
        let reaches_variables = total.site.is_some_and(|site| {
            let is_alike = |it: &Judged<'_>| it.track.allocated().is_some_and(|own| own.native == site.native);
            self.holders
                .iter()
                .any(|it| it.track.holder.path.root != Root::Native && is_fed_by(it, site) && is_alike(it))
        });
        Residual { space: self.space, rate, growth, window, site: total.site, reaches_variables, assessment }
    }

    /// Whether the floor does not fall when a block from before the probe is freed. Those of the host and of PyTorch's
    /// device allocators do.
    fn misses_old_blocks(&self) -> bool {
        self.tracks.process.id.late && !matches!(self.space, Space::Host | Space::Device(_))
    }

    /// A block that is freed through a pointer which no hook replaced would look kept, and a mapping may never be
    /// touched. So the allocator must agree, or the kernel. A release of something else lowers the counters too.
    fn is_denied(&self, total: &Total<'_>, window: Window, growth: f64) -> bool {
        let surplus = |gauge: &Gauge| {
            let in_use = gauge.malloc.map_or(gauge.resident.anonymous, |malloc| malloc.0) as f64 + gauge.arenas as f64;
            Some(gauge.live.host() as f64 - in_use)
        };
        let is_mapping = |gauge: &Gauge| Some(gauge.mapped.0 as f64);
        let most = growth * self.tracks.thresholds.most_of;
        let is_heap = self.space == Space::Host && total.site.is_none_or(|site| site.memory == Memory::Heap);
        is_heap
            && (self.tracks.gauge_change(window, surplus) > Some(most)
                || (total.source == Source::Site && self.tracks.gauge_change(window, is_mapping) > Some(most)))
    }
}

fn is_fed_by(holder: &Judged<'_>, site: &Site) -> bool {
    let is_same_line =
        |own: &Site| own.id == site.id || (!own.stack.is_empty() && own.stack.first() == site.stack.first());
    holder.track.allocated().is_some_and(is_same_line)
}

/// The holder that had most of the residual when it was last weighed, though its own series was too broken to show it.
pub(crate) fn keeper<'a>(
    tracks: &Tracks<'_>,
    holders: &'a [Judged<'a>],
    residual: &Residual<'_>,
) -> Option<&'a Judged<'a>> {
    let (since, site) = (tracks.process.step_at(residual.window.from), residual.site?);
    holders.iter().filter(|it| !it.is_growing() && is_fed_by(it, site)).find(|it| {
        let Some((last, holder)) = it.track.sightings().next_back() else { return false };
        let is_latest = tracks
            .comparisons(residual.window)
            .rfind(|it| residual.window.contains(it.micros))
            .is_some_and(|it| it.micros <= last.investigation.micros);
        let gained = residual.rate * (last.to - since).max(tracks.thresholds.steady_moves);
        is_latest && holder.bytes as f64 >= gained * tracks.thresholds.most_of
    })
}

/// The growth of live host memory that the books have a cause for.
pub(crate) fn live_rate(holders: &[Judged<'_>], residuals: &[Residual<'_>]) -> f64 {
    let held = holders.iter().filter(|it| it.is_growing()).map(|it| it.rate_in(Space::Host).max(0.0));
    let unheld = residuals.iter().filter(|it| it.space == Space::Host && it.assessment.outcome == Outcome::Leak);
    held.chain(unheld.map(|it| it.rate)).sum()
}

pub(crate) struct SiteRate<'a> {
    pub(crate) site: &'a Site,
    pub(crate) rate: f64,
}

/// What backward allocates follows from what forward did, and that is the line that can be changed.
fn blame_weight(site: &Site, rate: f64) -> f64 {
    if site.phase == Phase::Backward { rate.min(1.0) } else { rate }
}

/// How much each line grew for each step of `window`, by the censuses. The most to blame comes first.
pub(crate) fn site_rates<'a>(tracks: &Tracks<'a>, window: Window, space: Space) -> Vec<SiteRate<'a>> {
    let (comparisons, process) = (tracks.comparisons(window), tracks.process);
    // One that reaches back before the window has all that was set up then.
    let is_within = |it: &&Investigation| it.since >= Some(window.from);
    let has_one_within = comparisons.clone().any(|it| is_within(&it));
    let comparisons = comparisons.filter(|it| !has_one_within || is_within(it));
    let span = |micros: u64, since: u64| (process.step_at(micros) - process.step_at(since.max(window.from))).max(1.0);
    let steps: f64 = comparisons.clone().map(|it| span(it.micros, it.since.unwrap_or(0))).sum();
    let mut rates: Vec<SiteRate<'a>> = Vec::new();
    for site in comparisons.flat_map(|it| &it.sites).filter(|site| Space::of(site.memory) == space) {
        let is_same =
            |it: &&mut SiteRate<'_>| it.site.stack.first() == site.stack.first() && it.site.library == site.library;
        let rate = site.bytes as f64 / steps;
        match rates.iter_mut().find(is_same) {
            Some(known) => {
                known.site = if known.site.native.is_none() && site.native.is_some() { site } else { known.site };
                known.rate += rate;
            }
            None => rates.push(SiteRate { site, rate }),
        }
    }
    rates.sort_by(|one, other| blame_weight(other.site, other.rate).total_cmp(&blame_weight(one.site, one.rate)));
    rates
}
