//! The ledger, behind the lock that the hooks take.

use leakline_runtime::lock::Lock;
use leakline_runtime::safe_point;

use crate::Ledger;

/// Empty until a ledger is installed, and again in a forked child.
#[derive(Default)]
pub struct Books(Lock<Ledger>);

impl Books {
    pub const fn new() -> Self {
        Self(Lock::new())
    }

    pub fn install(&self, ledger: Option<Ledger>) {
        drop(self.0.with(|place| std::mem::replace(place, ledger)));
    }

    /// None if there is no ledger, or if this thread is in it already. `work` must not wait for the GIL.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Ledger) -> R) -> Option<R> {
        let result = self.0.with(|ledger| ledger.as_mut().map(work))?;
        safe_point::start_helper_if_wanted();
        result
    }

    pub fn lock(&self) -> &Lock<Ledger> {
        &self.0
    }
}
