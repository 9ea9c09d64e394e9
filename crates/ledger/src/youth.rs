//! Spares the children that live for a moment.
//!
//! A program may start a process for each step or file. What such a child allocates goes when it ends, so it cannot
//! leak, and a file and an investigation for each would cost more than its work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leakline_runtime::os;
use leakline_system::micros;

use crate::Ledger;

/// A child is young until it has lived or grown this much, or twice as much as any sibling that has ended.
const LEAST_MICROS: u64 = 100_000;
const LEAST_GROWTH: u64 = 4 << 20;
/// No child is young for longer than this.
const MOST_MICROS: u64 = 1_000_000;

/// How a process came to be.
#[derive(Clone, Copy)]
pub enum Birth {
    /// It is the program that the user started.
    Launched,
    /// Another process of the launch started a new interpreter.
    Spawned,
    Forked(Option<Siblings>),
}

/// What the forked children of one process tell each other as they end, in memory that they share.
#[derive(Clone, Copy)]
pub struct Siblings {
    longest_micros: &'static AtomicU64,
    largest_growth: &'static AtomicU64,
}

impl Siblings {
    pub fn new() -> Option<Self> {
        os::shared_counters().map(|[longest_micros, largest_growth]| Self { longest_micros, largest_growth })
    }
}

/// A child's first moments, in which it is not investigated, and a forked one writes nothing.
#[derive(Clone, Copy)]
pub(crate) struct Youth {
    ends_at: u64,
    most_growth: u64,
}

impl Youth {
    pub(crate) fn of(birth: Birth, born: u64) -> Option<Self> {
        let siblings = match birth {
            Birth::Launched => return None,
            Birth::Spawned => None,
            Birth::Forked(siblings) => siblings,
        };
        let longest = siblings.map_or(0, |siblings| siblings.longest_micros.load(Relaxed));
        let largest = siblings.map_or(0, |siblings| siblings.largest_growth.load(Relaxed));
        let ends_at = born + (2 * longest).clamp(LEAST_MICROS, MOST_MICROS);
        Some(Self { ends_at, most_growth: (2 * largest).max(LEAST_GROWTH) })
    }
}

impl Ledger {
    /// Whether the process has written nothing, and will not if it ends now.
    pub fn is_silent(&self) -> bool {
        self.youth.is_some() && matches!(self.birth, Birth::Forked(_))
    }

    pub fn is_young(&self) -> bool {
        self.youth.is_some()
    }

    /// The counters start from zero in each process.
    fn growth(&self) -> u64 {
        u64::try_from(self.live().total()).unwrap_or(0)
    }

    pub(crate) fn check_age(&mut self, now: u64) {
        if self.youth.is_some_and(|youth| now >= youth.ends_at || self.growth() >= youth.most_growth) {
            self.come_of_age();
        }
    }

    pub fn come_of_age(&mut self) {
        if self.youth.take().is_some() {
            self.flush();
        }
    }

    pub(crate) fn tell_siblings(&self) {
        let age = micros() - self.pace.budget.start;
        if let Birth::Forked(Some(siblings)) = self.birth
            && age < MOST_MICROS
        {
            siblings.longest_micros.fetch_max(age, Relaxed);
            siblings.largest_growth.fetch_max(self.growth(), Relaxed);
        }
    }
}
