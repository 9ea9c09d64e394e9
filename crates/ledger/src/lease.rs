//! Ends an attached probe when `leakline attach` is gone. No thread waits for that: the program's own allocations ask.

use std::path::PathBuf;

use leakline_runtime::safe_point;
use leakline_system::{attachment, micros};

use crate::Ledger;

const BETWEEN_CHECKS_MICROS: u64 = 200_000;

pub(crate) struct Lease {
    folder: PathBuf,
    next_check: u64,
    pub(crate) is_over: bool,
}

impl Lease {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, next_check: 0, is_over: false }
    }
}

impl Ledger {
    pub fn is_attached(&self) -> bool {
        self.lease.is_some()
    }

    pub fn is_lease_over(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_over)
    }

    #[cold]
    pub(crate) fn check_lease(&mut self) {
        let (Some(lease), now) = (&mut self.lease, micros()) else { return };
        if now >= lease.next_check {
            lease.next_check = now + BETWEEN_CHECKS_MICROS;
            lease.is_over = lease.is_over || !attachment::is_wanted(&lease.folder);
        }
        // A thread that Python does not know asks in vain, so each one asks.
        if lease.is_over {
            safe_point::request();
        }
    }
}
