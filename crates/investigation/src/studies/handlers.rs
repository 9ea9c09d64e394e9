//! Counts how often an event loop starts the user's handler. It turns several times for each request, and with no model
//! to go by, its turns all look alike.

use leakline_ledger::{Books, Dispatching};
use leakline_recording::{Dispatch, Record};
use leakline_runtime::listener::TraceEvent;
use leakline_runtime::python::Frame;
use rustc_hash::FxHashMap;

use super::study::{Event, Study};

const ENOUGH_CALLS: u64 = 64;
const LEAST_CALLS: u64 = 8;

pub(super) struct Handlers {
    from: Dispatching,
    /// How often a library has called each of the user's functions, by its code's address.
    entries: FxHashMap<usize, u64>,
}

impl Handlers {
    pub(super) fn new(from: Dispatching) -> Self {
        Self { from, entries: FxHashMap::default() }
    }

    /// Middleware and hooks are called about as often as the handler. A route that is seldom asked for is not.
    fn calls(&self) -> u64 {
        let mut counts: Vec<u64> = self.entries.values().copied().collect();
        counts.sort_unstable();
        let common = &counts[counts.partition_point(|&count| 4 * count < counts[counts.len() - 1])..];
        common.get(common.len().saturating_sub(1) / 2).copied().unwrap_or(0)
    }
}

impl Study for Handlers {
    fn name(&self) -> String {
        "handlers".to_owned()
    }

    fn follow(&mut self, event: &Event<'_>) -> bool {
        // A coroutine is also called each time that it goes on.
        let is_start = || event.thread.frames().next().is_some_and(Frame::is_at_its_start);
        if event.kind != TraceEvent::Call || !event.is_users(0) || event.is_users(1) || !is_start() {
            return true;
        }
        *self.entries.entry(event.place.code).or_default() += 1;
        self.calls() < ENOUGH_CALLS
    }

    fn answer(&mut self, books: &Books) -> Option<Record> {
        let now = books.with(|ledger| ledger.dispatching_loop())?.filter(|now| now.id == self.from.id)?;
        let dispatch = Dispatch { loop_id: now.id, turns: now.ticks - self.from.ticks, calls: self.calls() };
        (dispatch.calls >= LEAST_CALLS).then_some(Record::Dispatch(dispatch))
    }
}
