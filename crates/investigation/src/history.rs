//! What earlier censuses leave for the next one.

use leakline_heap::Summary;
use leakline_ledger::Epoch;

/// More than tracing itself leaves in the interpreter.
const LEAST_UNEXPLAINED: i64 = 80 << 10;

/// The books as they stood when a census began.
pub(crate) struct Moment {
    pub(crate) micros: u64,
    pub(crate) ticks: u64,
    pub(crate) epoch: Epoch,
    pub(crate) live: i64,
    pub(crate) live_by_site: Vec<i64>,
    /// Whether the census is a complete one.
    pub(crate) complete: bool,
}

/// The last census.
pub(crate) struct Last {
    pub(crate) moment: Moment,
    pub(crate) summary: Summary,
    /// Whether the next one is to go through the libraries' heaps.
    pub(crate) complete_next: bool,
    /// Whether there was growth since the census before, and holders account for it.
    pub(crate) is_explained: bool,
    /// Whether quick ones have been tried again after complete ones. That is done once.
    went_back: bool,
}

impl Last {
    /// Most leaks hang from the user's own variables, and a census of those takes a tenth of the time. If the growth
    /// that it has `accounted` for falls short, a complete one follows.
    pub(crate) fn after(last: Option<&Self>, moment: Moment, summary: Summary, accounted: i64) -> Self {
        let growth = last.map_or(0, |last| moment.live - last.moment.live);
        let unexplained = growth - accounted;
        let was_complete = last.is_some_and(|last| last.moment.complete);
        let went_back = last.is_some_and(|last| last.went_back || (was_complete && !last.complete_next));
        let complete_next = if moment.complete {
            // It takes two complete ones to show that nothing else grows.
            went_back || !was_complete || growth < LEAST_UNEXPLAINED || unexplained > growth / 20
        } else {
            unexplained > LEAST_UNEXPLAINED.max(growth / 10)
        };
        Self { moment, summary, complete_next, is_explained: growth > 0 && unexplained <= growth / 10, went_back }
    }
}
