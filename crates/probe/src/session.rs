//! The work that needs the GIL, between two of the program's bytecodes.

use leakline_investigation::Investigator;
use leakline_ledger::Books;
use leakline_recording::{End, Record};
use leakline_runtime::os::{self, ThreadHandle};
use leakline_runtime::python::{self, Gil, Thread};
use leakline_steps::classify::Origins;

use crate::devices;
use crate::identity::Identity;
use crate::options::Options;

pub(crate) struct Session {
    books: &'static Books,
    origins: Origins,
    identity: Identity,
    pub(crate) investigator: Investigator,
    stops_dead: bool,
    has_noted_torch: bool,
}

impl Session {
    pub(crate) fn new(books: &'static Books, options: &Options, identity: Identity) -> Self {
        let origins = options.origins.clone();
        let investigator = Investigator::new(books, origins.clone());
        Self { books, origins, identity, investigator, stops_dead: options.stop_dead, has_noted_torch: false }
    }

    pub(crate) fn at_safe_point(&mut self, gil: Gil<'_>) -> Option<()> {
        self.note_torch_version(gil);
        self.identity.revise(gil, &self.origins, self.books);
        let wants = self.books.with(|ledger| {
            Thread::with_gil(gil, |thread| thread.map(|thread| ledger.learn_stack(thread)));
            ledger.pace.take_wants()
        })?;
        if wants.devices {
            python::scope(gil, |scope| devices::ask(scope, self.books));
        }
        if wants.roll {
            python::scope(gil, |scope| leakline_investigation::call_roll(scope, self.books));
        }
        if wants.leftovers {
            self.investigator.search_for_leftovers(gil);
        }
        match wants.stop {
            Some(thread) => self.stop(gil, thread),
            None => self.investigator.advance(gil)?,
        }
        Some(())
    }

    /// Ends the program for `--steps`: by `SystemExit`, so that it cleans up, or dead, so that it saves nothing.
    fn stop(&mut self, gil: Gil<'_>, thread: ThreadHandle) {
        self.investigator.conclude(gil);
        if self.stops_dead {
            self.books.with(|ledger| ledger.end(End::default()));
            os::exit_at_once();
        }
        python::raise_system_exit(gil, thread);
    }

    pub(crate) fn conclude(&mut self, gil: Gil<'_>) {
        self.note_torch_version(gil);
        self.identity.revise(gil, &self.origins, self.books);
        self.investigator.conclude(gil);
    }

    /// Starts the investigations afresh.
    pub(crate) fn forget(&mut self, gil: Gil<'_>) {
        self.investigator.catcher.stop(gil);
        self.investigator.abandon();
        self.investigator = Investigator::new(self.books, self.origins.clone());
    }

    pub(crate) fn note_torch_version(&mut self, gil: Gil<'_>) {
        // The search writes to pages that a short-lived child would otherwise leave shared.
        if self.has_noted_torch || self.books.with(|ledger| ledger.is_silent()) != Some(false) {
            return;
        }
        if let Some(version) = python::scope(gil, |scope| scope.module("torch.version")?.item("__version__")?.text()) {
            self.has_noted_torch = true;
            self.books.with(|ledger| ledger.write(&Record::Version { name: "torch".into(), version }));
        }
    }
}
