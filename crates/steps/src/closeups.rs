//! When to take a close-up, and whether it is worth keeping.
//!
//! A step with a higher peak shows itself early, by a tensor that is larger than any that its line has made, or else as it
//! passes the old peak. Either of those, or a new loop that runs a model, begins a close-up, which lasts to the end of the next step.

/// A close-up ends after this many events. Until a model runs it may be of no use, and ends sooner.
const MOST_EVENTS: u32 = 400_000;
const MOST_EVENTS_WITHOUT_MODEL: u32 = 40_000;
/// None begins while more tensors than this are alive.
const MOST_TENSORS: usize = 100_000;
/// The second step is the first that has an optimizer's state and the leftovers of another, and it ends at this turn.
const FIRST_TURNS: u64 = 3;
/// A smaller tensor says little of its step.
const LEAST_TELLING: u64 = 64 << 10;
/// Larger tensors and new loops may begin this many close-ups, and one more in this many turns.
const FOR_LARGER: u64 = 24;
const TURNS_FOR_ONE: u64 = 500;
/// A peak must be passed by this much, and by a share that grows from the first to the second, since a leak does it again
/// and again.
const LEAST_RISE: u64 = 1 << 20;
const FIRST_MARGIN: f64 = 0.005;
const LAST_MARGIN: f64 = 0.08;
/// A better close-up is written at once if its peak is this many times that of the last which was.
const WORTH_WRITING: f64 = 1.25;
/// A new loop's is kept beside the best, if it has one part in this many of that one's peak. This many are.
const LESSER_SHARE: u64 = 8;
const MOST_LESSER: u8 = 3;

/// The bytes in tensors on the fullest device, and on the host. Any device counts for more than the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub device: u64,
    pub host: u64,
}

impl Level {
    pub fn main(self) -> u64 {
        if self.device > 0 { self.device } else { self.host }
    }

    fn raised(self, factor: f64) -> Self {
        let raise = |bytes: u64| (bytes as f64 * factor) as u64 + LEAST_RISE;
        if self.device > 0 {
            Self { device: raise(self.device), host: 0 }
        } else {
            Self { device: 0, host: raise(self.host) }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// Whether it has the highest peak so far, and whether by so much that the recording should not be without it.
    pub is_best: bool,
    pub is_urgent: bool,
    /// Whether it shows another loop, whose peak may become the highest once the best one's is lowered.
    pub is_lesser: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    /// While one is being taken: the steps that are still to begin.
    steps_left: Option<u8>,
    highest: Level,
    best: Level,
    written: Level,
    /// The level at which the next one begins, and that at which this one is a step nearer to running out.
    trigger: Level,
    warning: Level,
    tensors: usize,
    for_rises: u32,
    for_larger: u64,
    turns: u64,
    has_seen_model: bool,
    has_new_loop: bool,
    is_of_new_loop: bool,
    lesser: u8,
}

impl Plan {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.steps_left.is_some()
    }

    #[inline]
    pub fn is_larger(bytes: u64, largest: u64) -> bool {
        bytes > largest + largest / 64 && bytes >= LEAST_TELLING
    }

    #[inline]
    pub fn wants_one(&self, level: Level, is_larger: bool) -> bool {
        level > self.trigger
            || ((is_larger || self.has_new_loop) && self.for_larger < FOR_LARGER + self.turns / TURNS_FOR_ONE)
    }

    pub fn highest(&self) -> Level {
        self.highest
    }

    pub fn turned(&mut self, is_new_with_model: bool) {
        self.turns += 1;
        self.has_new_loop = is_new_with_model;
        self.is_of_new_loop |= is_new_with_model;
    }

    /// Waits for a good deal more than `level`.
    pub fn pass_over(&mut self, level: Level) {
        self.trigger = self.trigger.max(level.raised(WORTH_WRITING));
    }

    /// Says whether one can begin, with that many tensors alive.
    pub fn begin(&mut self, level: Level, tensors: usize) -> bool {
        if level > self.trigger {
            self.for_rises += 1;
        } else {
            self.for_larger += 1;
        }
        self.has_new_loop = false;
        if tensors > MOST_TENSORS {
            self.pass_over(level);
            self.for_larger += FOR_LARGER;
            return false;
        }
        (self.steps_left, self.highest, self.tensors) = (Some(2), level, tensors);
        true
    }

    /// Takes the level after a birth. Says whether the host's has risen by so much that the limits are worth reading.
    pub fn reaches(&mut self, level: Level) -> bool {
        const LEAST_FOR_WARNING: u64 = 32 << 20;
        self.highest = self.highest.max(level);
        let has_risen = level.device == 0 && level > self.warning.max(self.best) && level.host > LEAST_FOR_WARNING;
        self.warning = if has_risen { level.raised(1.0 + LAST_MARGIN) } else { self.warning };
        has_risen
    }

    pub fn has_room(&mut self, events: u32, is_in_model: bool) -> bool {
        self.has_seen_model |= is_in_model;
        events < if self.has_seen_model { MOST_EVENTS } else { MOST_EVENTS_WITHOUT_MODEL }
    }

    /// A loop that counts has begun its turn number `turn`. It is not settled while it may be a part of a larger step.
    pub fn is_done_at_step(&mut self, turn: u64, computes: bool, is_settled: bool) -> bool {
        self.has_new_loop = false;
        // The first one waits for a model, so as not to miss its first operator.
        let counts = if computes { is_settled } else { self.for_rises > 1 || self.has_seen_model };
        self.steps_left = self.steps_left.map(|left| left.saturating_sub(counts.into()));
        self.steps_left == Some(0) && counts && turn >= FIRST_TURNS
    }

    pub fn end(&mut self) -> Ending {
        // Beginning one takes a pass over the tensors, so the more there are, the longer it waits.
        let margin = (FIRST_MARGIN * 1.5f64.powi(self.for_rises as i32)).min(LAST_MARGIN);
        let for_tensors = self.tensors as f64 / 20_000.0;
        let is_best = self.highest > self.best;
        let is_urgent = is_best && self.highest > self.written.raised(WORTH_WRITING);
        let is_lesser = std::mem::take(&mut self.is_of_new_loop)
            && !is_best
            && self.highest.main() > self.best.main() / LESSER_SHARE
            && self.lesser < MOST_LESSER;
        self.lesser += u8::from(is_lesser);
        (self.steps_left, self.best) = (None, self.best.max(self.highest));
        self.written = if is_urgent { self.highest } else { self.written };
        self.trigger = self.best.raised(if self.has_seen_model { 1.0 + margin + for_tensors } else { 2.0 });
        Ending { is_best, is_urgent, is_lesser }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The steps that are in a close-up, given the peak of each.
    fn taken(steps: u64, peak: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut plan = Plan::default();
        let is_taken = |&step: &u64| {
            plan.turned(step == 1);
            if plan.is_on() && plan.is_done_at_step(step, true, true) {
                plan.end();
            }
            let level = Level { device: peak(step), host: 0 };
            if !plan.is_on() && plan.wants_one(level, false) {
                plan.begin(level, 500);
            }
            plan.is_on() && {
                plan.reaches(level);
                plan.has_room(0, true)
            }
        };
        (1..=steps).filter(is_taken).collect()
    }

    #[test]
    fn steps_that_are_alike_get_one_close_up() {
        assert_eq!(taken(10_000, |_| 100 * MIB), [1, 2]);
    }

    #[test]
    fn a_later_step_with_a_higher_peak_gets_its_own() {
        assert_eq!(taken(10_000, |step| if step == 7000 { 110 * MIB } else { 100 * MIB }), [1, 2, 7000, 7001]);
    }

    #[test]
    fn a_leak_gets_few_and_a_late_one() {
        let taken = taken(100_000, |step| 100 * MIB + step * 100_000);
        assert!(taken.len() < 120 && taken[taken.len() - 1] > 85_000, "{taken:?}");
    }
}
