//! What a study is given, and what it gives.

use leakline_ledger::Books;
use leakline_recording::{Caught, Record};
use leakline_runtime::listener::TraceEvent;
use leakline_runtime::python::{Gil, Place, Thread};
use leakline_steps::classify::Origins;

use crate::stack;

/// One event of the calling thread's innermost frame.
pub(crate) struct Event<'a> {
    pub(crate) gil: Gil<'a>,
    pub(crate) thread: Thread<'a>,
    pub(crate) kind: TraceEvent,
    pub(crate) place: Place,
    pub(crate) books: &'a Books,
    pub(crate) origins: &'a Origins,
}

impl Event<'_> {
    /// The thread's stack, from the frame at that height above the innermost, and with that one at `place`.
    pub(super) fn stack_at(&self, height: usize, place: Place) -> Caught {
        stack::caught(stack::frames(self.thread, height, place, self.origins), self.books)
    }

    pub(super) fn steps(&self) -> u64 {
        self.books.with(|ledger| ledger.pace.ticks()).unwrap_or(0)
    }

    /// Whether the user wrote the function at that height above the innermost.
    pub(super) fn is_users(&self, height: usize) -> bool {
        self.thread
            .frames()
            .nth(height)
            .is_some_and(|frame| self.books.with(|it| it.is_users(frame.code())) == Some(true))
    }
}

pub(super) trait Study: Send {
    fn name(&self) -> String;
    /// Says whether to go on.
    fn follow(&mut self, event: &Event<'_>) -> bool;
    /// The probe has held the program up in the middle of a line.
    fn interrupt(&mut self) {}
    /// What it has found, when it has ended or its time is up.
    fn answer(&mut self, books: &Books) -> Option<Record>;
}
