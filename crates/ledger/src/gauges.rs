//! The readings that cost too much to take at every step.

use std::sync::Arc;

use leakline_recording::{Gauge, Limits, Record, Resident};
use leakline_runtime::hooks::{malloc, pymalloc};
use leakline_runtime::os::resident_bytes;
use leakline_runtime::python::Thread;
use leakline_runtime::sandbox::Pages;
use leakline_steps::gauging::Gauging;
use leakline_steps::schedule::Budget;
use leakline_system::{micros, process, thread_micros};

use crate::Ledger;

const SECOND: u64 = 1_000_000;
const LEAST_ALLOWANCE: u64 = SECOND / 20;

pub(super) struct Gauges {
    forked: bool,
    budget: Budget,
    taken: u64,
    last: u64,
    outside_allocators: u64,
    inherited: Option<Inherited>,
    before_copies: Option<Arc<Sharing>>,
}

/// What a forked process shared with its parent at one moment: page by page, and in bytes.
pub struct Sharing {
    pub pages: Pages,
    inherited: u64,
}

/// The bytes that a forked process shared with its parent at the first reading, and at the latest.
#[derive(Clone, Copy)]
struct Inherited {
    first: u64,
    latest: u64,
}

impl Gauges {
    /// A forked process's readings walk its page tables, so they get a part of what `investigations` may take.
    pub(super) fn new(forked: bool, investigations: u64) -> Self {
        let allowance = LEAST_ALLOWANCE + if forked { investigations / 6 } else { 0 };
        let budget = Budget { start: micros(), allowance, share: 500, spent: 0 };
        Self { forked, budget, taken: 0, last: 0, outside_allocators: 0, inherited: None, before_copies: None }
    }

    pub(super) fn withdraw_allowance(&mut self) {
        self.budget.allowance = LEAST_ALLOWANCE;
    }

    /// The usual gap between two readings is one part in this many of a loop's turns so far.
    pub(super) fn gap_parts(&self) -> u64 {
        if self.forked { 6 } else { 16 }
    }

    /// Enough turns must have passed, or else enough time: more of it, as the run gets longer.
    pub(super) fn are_due(&self, now: u64, turn: u64, gauging: &Gauging) -> bool {
        // Half of the budget is kept for the usual readings.
        let may_hurry = || Budget { spent: 2 * self.budget.spent, ..self.budget }.allows(now);
        let by_steps = gauging.is_due(turn, may_hurry);
        let by_time = now - self.last >= (2 * SECOND).max((now - self.budget.start) / 200);
        (by_steps || by_time) && self.budget.allows(now)
    }
}

impl Ledger {
    /// Reads how a forked process shares its pages, before a copy is made.
    pub fn read_sharing(&self) -> Option<Arc<Sharing>> {
        let inherited = self.gauges.forked.then(|| process::resident(std::process::id(), true)?.inherited).flatten()?;
        Some(Arc::new(Sharing { pages: Pages::read()?, inherited }))
    }

    pub fn copies_began(&mut self, sharing: Option<Arc<Sharing>>) {
        (self.pace.is_investigating, self.gauges.before_copies) = (true, sharing);
    }

    pub fn copies_ended(&mut self) {
        (self.pace.is_investigating, self.gauges.before_copies) = (false, None);
    }

    /// A copy shares every page, so while one lives, the kernel's totals do not say what is still the parent's.
    fn resident(&self) -> Option<Resident> {
        if !(self.gauges.forked && self.pace.is_investigating) {
            return process::resident(std::process::id(), self.gauges.forked);
        }
        let (before, resident) = (self.gauges.before_copies.as_ref()?, process::resident(std::process::id(), false)?);
        let inherited = before.inherited.saturating_sub(before.pages.bytes_unshared_since()?);
        Some(Resident { inherited: Some(inherited.min(resident.anonymous)), ..resident })
    }

    pub(super) fn gauge(&mut self, now: u64, with_peak: bool) -> Option<Resident> {
        let start = thread_micros();
        let resident = self.resident()?;
        let (in_use, idle) = self.tensor_heap.statistics(self.tensors.max(0) as u64, self.untouched);
        let gauge = Gauge {
            micros: now,
            live: self.live(),
            resident,
            malloc: malloc::statistics()
                .map(|heap| ((heap.in_use + in_use).saturating_sub(self.untouched), heap.idle + idle)),
            arenas: pymalloc::arena_bytes(),
            mapped: (self.mappings.values().sum::<usize>() as u64, self.resident_in_mappings()),
            devices: self.devices.clone(),
            turns_left: Thread::with_current(|thread| self.stacks.current.turns_left(thread?)),
        };
        let accounted = gauge.malloc.map(|(in_use, idle)| (in_use + idle + gauge.mapped.1) as i64 + gauge.arenas);
        self.gauges.outside_allocators =
            accounted.map_or(0, |accounted| (resident.anonymous as i64 - accounted).max(0) as u64);
        self.writer.record(&Record::Gauge(gauge));
        self.gauges.taken += 1;
        let seldom = self.gauges.taken % 16 == 4;
        if seldom {
            self.read_limits(now);
        }
        if with_peak || seldom {
            self.record_peak();
        }
        if let Some(inherited) = resident.inherited {
            self.gauges.inherited.get_or_insert(Inherited { first: inherited, latest: inherited }).latest = inherited;
        }
        self.gauges.last = now;
        self.gauges.budget.spent += thread_micros() - start;
        Some(resident)
    }

    /// How much is in memory of what libraries have mapped past `malloc`.
    pub fn resident_in_mappings(&self) -> u64 {
        // Neighbours are asked about at once, since there may be thousands of small ones.
        let mappings: Vec<(&usize, &usize)> = self.mappings.iter().collect();
        let runs = mappings.chunk_by(|one, next| one.0 + one.1 == *next.0);
        runs.map(|run| resident_bytes(*run[0].0, run.iter().map(|mapping| mapping.1).sum())).sum()
    }

    /// At the last reading, the resident memory that no hook saw being asked for, as by a raw system call.
    pub fn resident_outside_allocators(&self) -> u64 {
        self.gauges.outside_allocators
    }

    /// Records what filled the highest peak, unless that has been done.
    pub(super) fn record_peak(&mut self) {
        if std::mem::take(&mut self.peak.is_unwritten) {
            let sites = self.largest_sites(32, |_, tally| if tally.is_tensor() { tally.at_peak } else { 0 });
            self.writer.record(&Record::Peak(sites));
        }
    }

    /// Records the limits, and returns the room that is left in host memory.
    pub fn read_limits(&mut self, now: u64) -> Option<u64> {
        let limits = leakline_system::limits(std::process::id());
        let headroom = leakline_system::memory_headroom(&limits);
        self.writer.record(&Record::Limits(Limits { micros: now, limits }));
        headroom
    }

    /// How much of what a forked process shared with its parent it has made its own since.
    pub fn unshared_bytes(&self) -> u64 {
        self.gauges.inherited.map_or(0, |Inherited { first, latest }| first.saturating_sub(latest))
    }
}
