//! One classifier for every series: does it grow, has it stopped, or does it fall back again and again?
//!
//! It judges the series' floor, which at each point is the lowest that the series goes from there on. Spikes and a
//! saw-tooth leave that flat, where they would tilt a fitted line.

use crate::Thresholds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sample {
    pub(crate) step: f64,
    pub(crate) value: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rise {
    /// The steps just before its first move and at its last.
    pub(crate) since: f64,
    pub(crate) until: f64,
    /// For each step, with one-off jumps left out.
    pub(crate) rate: f64,
    pub(crate) growth: f64,
    pub(crate) moves: usize,
    /// The most steps between two moves.
    longest_wait: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    TooFew,
    /// It may have jumped once or twice.
    Flat,
    /// It falls back by about as much as it rises, which is `swing` at the most.
    Periodic {
        swing: f64,
    },
    Levelled(Rise),
    Growing(Rise),
}

/// How often a series was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Density {
    /// At most steps, or at hundreds of them.
    Dense,
    /// At censuses, so that each move stands for many steps.
    Sparse,
}

impl Shape {
    /// `samples` are in the order of their steps, with none twice.
    pub(crate) fn of(samples: &[Sample], density: Density, thresholds: &Thresholds) -> Self {
        let classifier = Classifier::new(density, thresholds);
        if samples.len() <= classifier.least_moves {
            return Self::TooFew;
        }
        let samples = if density == Density::Dense { without_blips(samples) } else { samples.to_vec() };
        let Teeth { swing, top } = teeth(&samples, thresholds);
        let mut floor = floor(&samples);
        for sample in &mut floor {
            sample.value = sample.value.min(top);
        }
        let is_regular = |rise: Rise| {
            let (span, whole) = (rise.until - rise.since, floor[floor.len() - 1].step - floor[0].step);
            span >= whole * thresholds.most_of && span >= rise.longest_wait * classifier.steady_moves as f64
        };
        match classifier.shape(&floor) {
            shape @ (Self::Growing(rise) | Self::Levelled(rise)) if rise.growth > swing => shape,
            // Under teeth that dwarf it, a leak shows as troughs that rise all along. Those of noise rise only at the end.
            shape @ Self::Growing(rise) if is_regular(rise) => shape,
            _ if swing > 0.0 => Self::Periodic { swing },
            _ => Self::Flat,
        }
    }

    /// As `of`, for a dense series that rises in bursts: a rise that pauses and goes on is one rise, at its mean pace.
    pub(crate) fn of_bursts(samples: &[Sample], thresholds: &Thresholds) -> Self {
        let shape = Self::of(samples, Density::Dense, thresholds);
        let classifier = Classifier::new(Density::Dense, thresholds);
        shape.rise().and_then(|_| classifier.resumed(&floor(&without_blips(samples)))).unwrap_or(shape)
    }

    /// Whether it has stopped or not.
    pub(crate) fn rise(self) -> Option<Rise> {
        if let Self::Growing(rise) | Self::Levelled(rise) = self { Some(rise) } else { None }
    }

    pub(crate) fn growing(self) -> Option<Rise> {
        if let Self::Growing(rise) = self { Some(rise) } else { None }
    }

    /// Whether it grows fast enough to be, or to include, growth at `rate`.
    pub(crate) fn is_as_fast_as(self, rate: f64, thresholds: &Thresholds) -> bool {
        self.growing().is_some_and(|rise| rise.rate * thresholds.same_rate >= rate)
    }
}

/// A lone sample that is out of line with both of its neighbours says nothing: a list is empty while it is sorted.
fn without_blips(samples: &[Sample]) -> Vec<Sample> {
    let mut smooth = samples.to_vec();
    for (middle, three) in smooth.iter_mut().skip(1).zip(samples.windows(3)) {
        let (before, after) = (three[0].value, three[2].value);
        middle.value = middle.value.max(before.min(after)).min(before.max(after));
    }
    smooth
}

fn floor(samples: &[Sample]) -> Vec<Sample> {
    let mut floor = samples.to_vec();
    for at in (1..floor.len()).rev() {
        floor[at - 1].value = floor[at - 1].value.min(floor[at].value);
    }
    floor
}

struct Teeth {
    /// The most that the series has climbed and then given back. Releasing what it started with is no tooth.
    swing: f64,
    /// What lies above this is an unfinished last tooth.
    top: f64,
}

fn teeth(samples: &[Sample], thresholds: &Thresholds) -> Teeth {
    let (floor, mut lowest) = (floor(samples), f64::INFINITY);
    let height = |(sample, after): (&Sample, &Sample)| {
        lowest = lowest.min(sample.value);
        sample.value - lowest.max(after.value)
    };
    let heights: Vec<f64> = samples.iter().zip(&floor).map(height).collect();
    let swing = heights.iter().copied().fold(0.0, f64::max);
    let last_top = heights.iter().rposition(|&height| height > 0.0 && height >= swing * thresholds.most_of);
    let trough = last_top.and_then(|top| (top..samples.len()).find(|&at| samples[at].value <= floor[at].value));
    let is_tooth =
        |&trough: &usize| floor[floor.len() - 1].value - floor[trough].value <= thresholds.last_tooth * swing;
    Teeth { swing, top: trough.filter(is_tooth).map_or(f64::INFINITY, |trough| floor[trough].value) }
}

struct Classifier<'a> {
    thresholds: &'a Thresholds,
    least_moves: usize,
    steady_moves: usize,
}

/// The sample of a floor that lies furthest from the straight line through its ends, and the slopes on its two sides.
struct Knee {
    at: usize,
    before: f64,
    after: f64,
}

fn slope(from: Sample, to: Sample) -> f64 {
    (to.value - from.value) / (to.step - from.step)
}

/// `side` is 1 for a knee above the line, and -1 for one below.
fn knee(floor: &[Sample], side: f64) -> Option<Knee> {
    let (first, last) = (*floor.first()?, *floor.last()?);
    let distance = |at: usize| side * (floor[at].value - (floor[at].step - first.step) * slope(first, last));
    let at = (1..floor.len() - 1).max_by(|&one, &other| distance(one).total_cmp(&distance(other)))?;
    Some(Knee { at, before: slope(first, floor[at]), after: slope(floor[at], last) })
}

impl<'a> Classifier<'a> {
    fn new(density: Density, thresholds: &'a Thresholds) -> Self {
        let (least_moves, steady_moves) = match density {
            Density::Dense => (thresholds.least_moves.ceil() as usize, thresholds.steady_moves as usize),
            Density::Sparse => (2, 2),
        };
        Self { thresholds, least_moves, steady_moves }
    }

    /// Where the pace changes, it is the latest pace that counts.
    fn shape(&self, floor: &[Sample]) -> Shape {
        let Thresholds { same_rate, level_share, level_waits, .. } = *self.thresholds;
        let level = self.without_one_offs(floor);
        let steepens = knee(&level, -1.0).filter(|knee| knee.after > same_rate * knee.before);
        // The last stair of a staircase is steeper than the whole too.
        let is_new_pace = |knee: &Knee| match (self.rise(&floor[..=knee.at]), self.rise(&floor[knee.at..])) {
            (Some(head), Some(tail)) => {
                tail.growth > head.growth || tail.until - tail.since > level_waits * head.longest_wait
            }
            (_, tail) => tail.is_some(),
        };
        if let Some(Knee { at, .. }) = steepens.filter(is_new_pace) {
            return self.shape(&floor[at..]);
        }
        let flattens = knee(&level, 1.0).filter(|knee| knee.before > same_rate * knee.after);
        let Some((at, head)) = flattens.and_then(|knee| Some((knee.at, self.rise(&floor[..=knee.at])?))) else {
            return self.rise(floor).map_or(Shape::Flat, Shape::Growing);
        };
        let end = floor[floor.len() - 1].step;
        if end - head.until < (level_share * (end - head.since)).max(level_waits * head.longest_wait) {
            return Shape::Growing(head);
        }
        // What follows a warm-up may be its last fits, but those do not outgrow it.
        match self.shape(&floor[at..]) {
            shape @ Shape::Growing(tail) if tail.moves >= self.steady_moves => shape,
            shape @ (Shape::Growing(tail) | Shape::Levelled(tail)) if tail.growth > head.growth => shape,
            _ => Shape::Levelled(head),
        }
    }

    /// The shape of the whole rise, if the floor slowed and later went on.
    fn resumed(&self, floor: &[Sample]) -> Option<Shape> {
        let Thresholds { same_rate, level_share, .. } = *self.thresholds;
        let at = knee(&self.without_one_offs(floor), 1.0)?.at;
        let (head, tail) = (self.rise(&floor[..=at])?, self.shape(&floor[at..]).rise()?);
        // A few slow moves are the last fits of a warm-up, and a far steeper rise is growth of its own.
        let goes_on = tail.moves >= self.steady_moves || tail.rate * same_rate >= head.rate;
        (goes_on && tail.rate <= same_rate * head.rate).then_some(())?;
        let (whole, end) = (self.rise(floor)?, floor[floor.len() - 1].step);
        let has_stopped = end - whole.until >= level_share * (end - whole.since);
        Some(if has_stopped { Shape::Levelled(whole) } else { Shape::Growing(whole) })
    }

    /// The floor from zero on, with the few moves that are far larger and steeper than the rest cut down to those.
    fn without_one_offs(&self, floor: &[Sample]) -> Vec<Sample> {
        let mut moved_at = floor[0].step;
        let wait = |pair: &[Sample]| {
            let wait = pair[1].step - moved_at;
            moved_at = if pair[1].value > pair[0].value { pair[1].step } else { moved_at };
            wait
        };
        let waits: Vec<f64> = floor.windows(2).map(wait).collect();
        let sizes = floor.windows(2).map(|pair| pair[1].value - pair[0].value);
        let usual = |mut all: Vec<f64>| {
            all.retain(|&it| it > 0.0);
            all.sort_by(|one, other| other.total_cmp(one));
            all.get(self.least_moves - 1).copied().unwrap_or(f64::INFINITY)
        };
        let usual_size = usual(sizes.clone().collect());
        let usual_pace = usual(sizes.clone().zip(&waits).map(|(size, wait)| size / wait).collect());
        let mut level = vec![Sample { value: 0.0, ..floor[0] }];
        for ((sample, size), wait) in floor[1..].iter().zip(sizes).zip(waits) {
            let is_one_off = size > self.thresholds.same_rate * usual_size.max(usual_pace * wait);
            let size = if is_one_off { usual_size.min(usual_pace * wait) } else { size };
            level.push(Sample { value: level[level.len() - 1].value + size, ..*sample });
        }
        level
    }

    /// None unless the floor moves often enough for a trend.
    fn rise(&self, floor: &[Sample]) -> Option<Rise> {
        let Thresholds { trimmed_share, same_rate, level_waits, .. } = *self.thresholds;
        let level = self.without_one_offs(floor);
        let total = Some(level[level.len() - 1].value).filter(|&total| total > 0.0)?;
        let reaching = |share: f64| level.partition_point(|it| it.value < share * total).clamp(1, level.len() - 1);
        // From just after one move to just after another, which is exact for a staircase too.
        let last = reaching(1.0 - trimmed_share);
        let first = reaching(trimmed_share).min(last - 1);
        let rate = slope(level[first], level[last]);
        let moves: Vec<usize> =
            (1..level.len()).filter(|&at| slope(level[at - 1], level[at]) >= rate / same_rate).collect();
        let wait = |one: usize, next: usize| level[next].step - level[one].step;
        let within = moves.windows(2).filter(|pair| pair[0] >= first && pair[1] <= last);
        let longest_wait = within.map(|pair| wait(pair[0], pair[1])).fold(wait(last - 1, last), f64::max);
        let mut runs = moves.chunk_by(|&one, &next| wait(one, next) <= level_waits * longest_wait);
        let run = runs.rfind(|run| run[0] <= last).filter(|run| run.len() >= self.least_moves)?;
        let (since, until) = (level[run[0] - 1], level[run[run.len() - 1]]);
        let growth = until.value - since.value;
        Some(Rise { since: since.step, until: until.step, rate, growth, moves: run.len(), longest_wait })
    }
}

/// How a series that is emptied now and then fills up in between.
pub(crate) struct Climb {
    /// From a low to a later high.
    pub(crate) height: f64,
    /// While it is not being emptied.
    pub(crate) rate: f64,
}

pub(crate) fn climb(samples: &[Sample], thresholds: &Thresholds) -> Climb {
    let (mut low, mut height) = (f64::INFINITY, 0.0f64);
    for sample in samples {
        low = low.min(sample.value);
        height = height.max(sample.value - low);
    }
    let filling =
        || samples.windows(2).filter(|pair| pair[0].value - pair[1].value <= height * thresholds.trimmed_share);
    let steps: f64 = filling().map(|pair| pair[1].step - pair[0].step).sum();
    Climb { height, rate: filling().map(|pair| pair[1].value - pair[0].value).sum::<f64>() / steps.max(1.0) }
}

#[cfg(test)]
mod tests;
