//! Passes what the hooks see to the ledger, and each safe point to the session.

use std::ops::Range;

use leakline_ledger::Ledger;
use leakline_recording::{End, Memory, Record};
use leakline_runtime::counters::Counter;
use leakline_runtime::fault;
use leakline_runtime::hooks::operators;
use leakline_runtime::listener::{
    self, Allocation, Callers, DeviceTotals, DriverEvent, Listener, OperatorEvent, Refusal, TraceEvent,
};
use leakline_runtime::loader::Library;
use leakline_runtime::os::ThreadHandle;
use leakline_runtime::python::{Gil, Thread};

use crate::probe::Probe;

impl Probe {
    #[inline]
    fn enter<R>(&self, work: impl FnOnce(&mut Ledger) -> R) -> Option<R> {
        fault::guarded(|| self.books.with(work))?
    }

    #[inline]
    fn allocate_tensor(&self, work: impl FnOnce(&mut Ledger)) {
        let awaits_observer = self.enter(|ledger| {
            work(ledger);
            std::mem::take(&mut ledger.awaits_observer)
        });
        if awaits_observer == Some(true) {
            operators::follow();
        }
    }

    /// For work that may enter a new block.
    #[inline]
    fn allocate(&self, work: impl FnOnce(&mut Ledger)) {
        let awaited = self.enter(|ledger| {
            work(ledger);
            ledger.awaits_native_stack.take()
        });
        if let Some(block) = awaited.flatten() {
            let addresses = fault::guarded(listener::native_stack).unwrap_or_default();
            self.enter(|ledger| ledger.add_native_stack(block, &addresses));
        }
    }
}

impl Listener for Probe {
    fn tensor(&self, tensor: Allocation, memory: Memory) {
        self.allocate_tensor(|ledger| ledger.tensor(tensor, memory));
    }

    fn large_block(&self, block: Allocation, callers: Callers<'_>, counter: &Counter) {
        self.allocate(|ledger| ledger.large_block(block, callers, counter));
    }

    fn small_block(&self, block: Allocation, callers: Callers<'_>, counter: &Counter) {
        self.allocate(|ledger| ledger.small_block(block, callers, counter));
    }

    fn python_block(&self, block: Allocation, thread: Option<Thread<'_>>) {
        let is_programs = !self.session.is_held_by_this_thread();
        self.allocate(|ledger| {
            if let Some(thread) = thread.filter(|_| is_programs) {
                ledger.look_with_gil(thread);
            } else {
                // The look that was due is still owed to the program.
                ledger.ask_for_look();
            }
            ledger.python_block(block);
        });
    }

    fn freed(&self, address: usize) -> Option<Memory> {
        self.enter(|ledger| ledger.forget(address))?
    }

    fn mapped(&self, pages: Allocation, callers: Callers<'_>) {
        self.allocate(|ledger| ledger.mapped(pages, callers));
    }

    fn unmapped(&self, pages: Range<usize>) {
        self.allocate(|ledger| ledger.unmapped(pages));
    }

    fn device_tensor(&self, tensor: Allocation, totals: DeviceTotals) {
        self.allocate_tensor(|ledger| ledger.device_tensor(tensor, totals));
    }

    fn device_tensor_freed(&self, address: usize, totals: DeviceTotals) {
        self.enter(|ledger| ledger.device_tensor_freed(address, totals));
    }

    fn device_failed(&self, totals: DeviceTotals, refusal: Refusal) {
        self.enter(|ledger| {
            ledger.device_totals(totals);
            ledger.device_failed(refusal, None);
        });
    }

    fn driver(&self, event: DriverEvent, callers: Callers<'_>) {
        self.allocate(|ledger| ledger.driver(event, callers));
    }

    fn pinned_tensor(&self, tensor: Allocation, context: usize) {
        self.enter(|ledger| ledger.pinned_tensor(tensor, context));
    }

    fn pinned_tensor_freed(&self, context: usize) {
        self.enter(|ledger| ledger.pinned_tensor_freed(context));
    }

    fn operator(&self, event: OperatorEvent<'_>) {
        self.enter(|ledger| ledger.operator(event));
    }

    fn libraries(&self, libraries: &[Library]) {
        self.enter(|ledger| ledger.set_libraries(libraries));
    }

    fn thread_starting(&self) {
        self.enter(Ledger::thread_starting);
    }

    fn thread_started(&self, thread: Option<ThreadHandle>) {
        self.enter(|ledger| ledger.thread_started(thread));
    }

    fn child_killed(&self, pid: u32, signal: i32) {
        self.enter(|ledger| ledger.write(&Record::ChildKilled { pid, signal }));
    }

    fn exiting(&self, gil: Option<Gil<'_>>) {
        self.with_session(|session| match gil {
            Some(gil) => session.investigator.conclude_in_haste(gil),
            None => session.investigator.abandon(),
        });
        self.enter(|ledger| ledger.end(End { abrupt: true, ..End::default() }));
    }

    /// The next program would inherit a child that it knows nothing of.
    fn replacing(&self) {
        self.with_session(|session| session.investigator.abandon());
    }

    fn safe_point(&self, gil: Gil<'_>) {
        self.at_safe_point(gil);
    }

    fn traced(&self, gil: Gil<'_>, event: TraceEvent) -> bool {
        let goes_on = fault::guarded(|| {
            let outcome =
                self.session.try_with(|it| it.as_mut().is_some_and(|it| it.investigator.catcher.traced(gil, event)));
            // A line that runs while the session is busy is passed over.
            outcome.unwrap_or(true)
        });
        goes_on == Some(true)
    }
}
