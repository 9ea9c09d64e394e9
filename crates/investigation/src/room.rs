//! How much memory an investigation may take, and whether the process may be copied at all.

use leakline_ledger::Books;
use leakline_runtime::sandbox::{Bounds, Failure};
use leakline_system::{micros, process, usage};

/// A copy is taken to need this much, or this part of the program's resident memory, for page tables and for the pages
/// that either of them unshares.
const LEAST_FOR_COPY: u64 = 96 << 20;
const SHARE_FOR_COPY: u64 = 16;
/// A census in a copy may take a quarter of the program's own size, or this much if that is more.
const SMALL_CENSUS: u64 = 256 << 20;
/// A census in place keeps the program waiting, and this bounds its time as well.
const MOST_IN_PLACE: u64 = 64 << 20;
/// Under a tighter limit, a copy could not reserve its own memory, or would take a process that the program needs.
const LEAST_ADDRESSES: u64 = 256 << 20;
const LEAST_PROCESSES: u64 = 256;

const SHORT_OF_MEMORY: &str = "memory was too short to make a copy of the process";

#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// What would be free if the program went back to its peak.
    free: u64,
    resident: u64,
    is_short: bool,
    is_restricted: bool,
}

impl Room {
    pub(crate) fn now(books: &Books) -> Self {
        let pid = std::process::id();
        let headroom = books.with(|ledger| ledger.read_limits(micros())).map_or(0, |left| left.unwrap_or(u64::MAX));
        let own = process::resident(pid, false).unwrap_or_default();
        let resident = own.anonymous + own.file + own.shared;
        let free = headroom.saturating_sub(own.peak.saturating_sub(resident));
        // The kernel cannot share pinned pages, and copies them at once, for the supervisor and again for its job.
        let needed = LEAST_FOR_COPY.max(resident / SHARE_FOR_COPY) + 2 * process::pinned(pid);
        // Where the kernel does not overcommit, a copy is charged in full, and the program's next request could fail.
        let is_restricted = usage::is_overcommit_forbidden()
            || usage::addresses_left().is_some_and(|left| left < LEAST_ADDRESSES)
            || usage::most_processes().is_some_and(|most| most < LEAST_PROCESSES);
        Self { free, resident, is_short: free < needed, is_restricted }
    }

    /// Why no copy may be made.
    pub(crate) fn obstacle(self) -> Option<&'static str> {
        let restricted = self.is_restricted.then(|| Failure::NotStarted.reason());
        restricted.or(self.is_short.then_some(SHORT_OF_MEMORY))
    }

    pub(crate) fn fits_complete_census(self) -> bool {
        !self.is_short
    }

    pub(crate) fn for_census_in_copy(self) -> u64 {
        (self.free / 4).min(SMALL_CENSUS.max(self.resident / 4))
    }

    pub(crate) fn for_census_in_place(self) -> u64 {
        (self.free.min(usage::addresses_left().unwrap_or(u64::MAX)) / 4).min(MOST_IN_PLACE)
    }

    pub(crate) fn bounds(self) -> Bounds {
        let least_headroom = (self.free / 2).min(self.resident.max(SMALL_CENSUS));
        Bounds { most_bytes: 2 * self.for_census_in_copy(), least_headroom }
    }
}
