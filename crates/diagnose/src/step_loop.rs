//! A loop whose turns are steps, with its floors thinned to what diagnosis needs.

use leakline_recording::{Frame, Live, Loop};

use crate::Thresholds;

/// A longer loop is thinned to the lowest point of each of this many stretches.
const STRETCHES: u64 = 1024;

/// The start of a step.
#[derive(Clone)]
pub(crate) struct Point {
    /// Counted from 1, over all of the process's loops.
    pub(crate) step: u64,
    pub(crate) micros: u64,
    pub(crate) floor: Live,
}

/// A stretch of time, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) from: u64,
    pub(crate) to: u64,
}

impl Window {
    pub(crate) fn contains(self, micros: u64) -> bool {
        (self.from..=self.to).contains(&micros)
    }
}

/// What a loop is for, beside the process's others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    SetUp,
    Short,
    Work,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sort {
    Plain,
    RunsModel,
    Trains,
}

pub(crate) struct StepLoop {
    pub(crate) head: Option<Frame>,
    /// The packages that lie around it, unless it is the user's.
    pub(crate) within: Vec<String>,
    pub(crate) sort: Sort,
    pub(crate) turns: u64,
    /// The bytes that were allocated in it.
    pub(crate) work: u64,
    /// Never empty.
    pub(crate) points: Vec<Point>,
}

impl StepLoop {
    pub(crate) fn new(entry: &Loop) -> Self {
        let sort = match (entry.trains, entry.computes) {
            (true, _) => Sort::Trains,
            (_, true) => Sort::RunsModel,
            _ => Sort::Plain,
        };
        Self { head: entry.head.clone(), within: entry.within.clone(), sort, turns: 0, work: 0, points: Vec::new() }
    }

    pub(crate) fn thin(&mut self) {
        let stretch = (self.last().step - self.points[0].step + 1).div_ceil(STRETCHES);
        // The first two stay, so that warm-up ends where it did, and so does the last.
        let [first, second, middle @ .., last] = &self.points[..] else { return };
        let stretches = middle.chunk_by(|one, next| one.step / stretch == next.step / stretch);
        let lowest = stretches.filter_map(|stretch| stretch.iter().min_by_key(|point| point.floor.total()));
        self.points = [first, second].into_iter().chain(lowest).chain([last]).cloned().collect();
    }

    pub(crate) fn last(&self) -> &Point {
        &self.points[self.points.len() - 1]
    }

    /// Its points after the first, whose turn allocates gradients, optimizer state and caches.
    pub(crate) fn warm(&self) -> &[Point] {
        &self.points[1..]
    }

    pub(crate) fn warm_step(&self) -> f64 {
        self.warm().first().unwrap_or(self.last()).step as f64
    }

    /// The time from the end of warm-up to its last turn.
    pub(crate) fn window(&self) -> Window {
        Window { from: self.warm().first().unwrap_or(self.last()).micros, to: self.last().micros }
    }

    fn work_per_turn(&self) -> f64 {
        self.work as f64 / self.turns as f64
    }

    pub(crate) fn role(&self, all: &[Self], thresholds: &Thresholds) -> Role {
        let does_share = |one: &Self, share: f64, other: &Self| one.work as f64 >= share * other.work as f64;
        let begins_the_work = |later: &Self| {
            let is_the_work = match self.sort {
                Sort::Plain if later.sort > self.sort => true,
                // Loading many small records may be more work in all than the larger steps that use them.
                Sort::Plain if later.work_per_turn() > thresholds.same_rate * self.work_per_turn() => {
                    does_share(later, thresholds.work_after_set_up.powi(3), self)
                }
                Sort::Plain => does_share(later, thresholds.work_after_set_up, self),
                // Features may be computed once for a longer training.
                Sort::RunsModel => later.sort >= self.sort && later.work >= self.work,
                Sort::Trains => false,
            };
            is_the_work && later.points[0].step > self.last().step && later.turns as f64 >= thresholds.least_steps
        };
        let dwarfs_it = |other: &Self| {
            let was_before = other.last().step < self.points[0].step;
            // Loading may be much more work than what follows, and says nothing of that.
            !does_share(self, thresholds.short_loop, other)
                && other.turns > self.turns
                && (!was_before || other.sort > self.sort)
        };
        match () {
            () if all.iter().any(begins_the_work) => Role::SetUp,
            () if all.iter().any(dwarfs_it) => Role::Short,
            () => Role::Work,
        }
    }
}
