//! The one value that owns the probe's state, and its life from start to finish.

use std::path::PathBuf;

use leakline_heap::{Held, Question};
use leakline_investigation::Others;
use leakline_ledger::{Birth, Books, Ledger, Setup, Siblings};
use leakline_recording::{Blind, End, Record, Writer, folder};
use leakline_runtime::lock::Lock;
use leakline_runtime::mode::{self, Mode};
use leakline_runtime::python::{self, Gil};
use leakline_runtime::{fault, hooks};
use leakline_system::micros;

use crate::devices;
use crate::identity::Identity;
use crate::options::Options;
use crate::ray;
use crate::session::Session;
use crate::uncaught::Uncaught;

/// The time that investigations may take before they are held to their share of the run, in microseconds.
pub(crate) const ALLOWANCE: u64 = 4_000_000;
/// Workers that are forked anew for each epoch would each spend an allowance, so only the first few sets get one.
const SETS_OF_WORKERS: u32 = 3;

/// What a forked child takes over from its parent.
pub(crate) struct Legacy {
    pub(crate) options: Options,
    siblings: Option<Siblings>,
    /// The step at the last fork, and at how many different steps there have been forks.
    last_fork: Option<u64>,
    sets: u32,
}

/// How the probe comes into a process.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub(crate) birth: Birth,
    pub(crate) allowance: u64,
    /// Whether the process has just been forked from one that has them.
    pub(crate) inherits_hooks: bool,
    pub(crate) micros: u64,
}

/// There is one in a process. Its parts have a lock each, since hooks need the books while a session is at work.
#[derive(Default)]
pub(crate) struct Probe {
    pub(crate) books: Books,
    /// It is only ever tried, never waited for: whoever holds it may have let go of the GIL.
    pub(crate) session: Lock<Session>,
    /// Held while hooks are put in or taken out, which may let go of the GIL.
    pub(crate) scanning: Lock<()>,
    pub(crate) legacy: Lock<Legacy>,
}

impl Probe {
    pub(crate) const fn new() -> Self {
        Self { books: Books::new(), session: Lock::new(), scanning: Lock::new(), legacy: Lock::new() }
    }

    /// None if the probe has stopped or is busy.
    pub(crate) fn with_session<R>(&self, work: impl FnOnce(&mut Session) -> R) -> Option<R> {
        mode::is(Mode::On).then_some(())?;
        let result = fault::guarded(|| self.session.try_with(|session| session.as_mut().map(work)))??;
        // Looks that fell due meanwhile were not taken.
        self.books.with(|ledger| ledger.ask_for_look());
        result
    }

    /// A scan may wait for the loader, without the GIL. It is kept out of the session, which other threads need meanwhile.
    fn scan_if_wanted(&self, gil: Gil<'_>) {
        if mode::is(Mode::On) && hooks::is_scan_wanted() {
            fault::guarded(|| self.scanning.try_with(|_| hooks::scan(gil)));
        }
    }

    pub(crate) fn at_safe_point(&self, gil: Gil<'_>) {
        if self.books.with(|ledger| ledger.is_lease_over()) == Some(true) {
            return self.detach(gil);
        }
        hooks::step_in(gil);
        self.scan_if_wanted(gil);
        self.with_session(|session| session.at_safe_point(gil));
    }

    /// `examine_interpreter` must have succeeded.
    pub(crate) fn start(&'static self, gil: Gil<'_>, options: Options) -> Result<(), String> {
        let birth = if options.is_spawned { Birth::Spawned } else { Birth::Launched };
        let start = Start { birth, allowance: ALLOWANCE, inherits_hooks: false, micros: micros() };
        self.begin(gil, ray::suit(gil, options), start)
    }

    pub(crate) fn begin(&'static self, gil: Gil<'_>, options: Options, start: Start) -> Result<(), String> {
        let (pid, Start { birth, allowance, inherits_hooks, micros: now }) = (std::process::id(), start);
        let path = folder::stream_path(&options.folder, &format!("{}-{pid}-{now}", options.launch));
        let writer = if inherits_hooks { Ok(Writer::deferred(path)) } else { Writer::create(path) };
        let writer = writer.map_err(|error| format!("cannot write in {}: {error}", options.folder.display()))?;
        let Options { launched, stop_after, .. } = options;
        let attached_in = options.is_attached.then(|| options.folder.clone());
        let setup = Setup { origins: options.origins.clone(), birth, launched, allowance, stop_after, attached_in };
        self.books.install(Some(Ledger::new(setup, writer)));
        fault::guarded(|| hooks::switch_on(gil, self, inherits_hooks)).ok_or("its hooks could not be installed")?;
        let identity = Identity::new(gil, &options, now, inherits_hooks);
        self.books.with(|ledger| introduce(ledger, &options, &identity));
        self.session.try_with(|session| *session = Some(Session::new(&self.books, &options, identity)));
        self.legacy.with(|legacy| *legacy = Some(Legacy { options, siblings: None, last_fork: None, sets: 0 }));
        self.with_session(|session| session.note_torch_version(gil));
        Ok(())
    }

    pub(crate) fn before_fork(&self, gil: Gil<'_>) {
        self.scan_if_wanted(gil);
        let steps = self.books.with(|ledger| ledger.pace.steps());
        self.legacy.with(|legacy| {
            let Some(legacy) = legacy else { return };
            legacy.siblings = legacy.siblings.or_else(Siblings::new);
            legacy.sets += u32::from(std::mem::replace(&mut legacy.last_fork, steps) != steps);
        });
    }

    /// Starts a stream of its own in a child that Python has forked.
    pub(crate) fn after_fork(&'static self, gil: Gil<'_>) -> Result<(), String> {
        let Some(Legacy { options, siblings, sets, .. }) = self.legacy.inherit() else { return Ok(()) };
        let allowance = if sets <= SETS_OF_WORKERS { ALLOWANCE } else { 0 };
        self.begin(
            gil,
            options,
            Start { birth: Birth::Forked(siblings), allowance, inherits_hooks: true, micros: micros() },
        )
    }

    /// Marks the end of a step by hand.
    pub(crate) fn step(&self, gil: Gil<'_>) {
        if mode::is(Mode::On) {
            fault::guarded(|| self.books.with(Ledger::mark_step));
            self.at_safe_point(gil);
        }
    }

    /// Begins a window in which growth is looked for afresh, and returns its start.
    pub(crate) fn open_window(&self, gil: Gil<'_>) -> u64 {
        self.with_session(|session| session.forget(gil));
        self.books.with(|ledger| {
            ledger.come_of_age();
            ledger.draw_line();
            ledger.renew_schedules(ALLOWANCE);
        });
        micros()
    }

    /// Concludes the investigations, and returns the path of the stream.
    pub(crate) fn close_window(&self, gil: Gil<'_>) -> Option<PathBuf> {
        self.with_session(|session| session.conclude(gil));
        self.books.with(|ledger| {
            ledger.draw_line();
            ledger.stream_path()
        })
    }

    pub(crate) fn ask(&self, gil: Gil<'_>, question: Question) -> Result<Vec<Held>, &'static str> {
        let answer = self.with_session(|session| {
            session.investigator.settle(gil);
            leakline_investigation::ask(gil, &self.books, question, Others::Wait)
        });
        answer.unwrap_or(Err("leakline is busy, or has stopped"))
    }

    /// Ends the recording. The hooks stay where they are, and only forward.
    pub(crate) fn finish(&self, gil: Gil<'_>, uncaught: Option<Uncaught>) {
        if mode::is(Mode::On) {
            self.with_session(|session| session.conclude(gil));
            let name = uncaught.as_ref().map(|it| it.name.clone());
            let end = self.with_session(|_| {
                python::scope(gil, |scope| {
                    let end = uncaught.map(|it| it.end(scope, &self.books));
                    // A program that ran out in its first step has had no moment for this.
                    if self.books.with(|ledger| ledger.is_silent()) == Some(false) {
                        devices::ask(scope, &self.books);
                    }
                    end
                })
            });
            self.books.with(|ledger| ledger.end(end.flatten().unwrap_or(End { exception: name, ..End::default() })));
        }
        hooks::switch_off(gil);
        self.let_go();
    }

    /// Ends the recording at once, and leaves the program as it was found. It may be called in any thread.
    pub(crate) fn detach(&self, gil: Gil<'_>) {
        self.scanning.try_with(|_| {
            // Unless the session is free, the next safe point tries again.
            self.with_session(|session| session.forget(gil))?;
            fault::guarded(|| self.books.with(|ledger| ledger.end(End::default())));
            mode::switch_off();
            self.let_go();
            fault::guarded(|| hooks::remove(gil))
        });
    }

    fn let_go(&self) {
        self.session.try_with(Option::take);
        self.legacy.with(Option::take);
        self.books.install(None);
    }
}

/// Records which process this is.
fn introduce(ledger: &mut Ledger, options: &Options, identity: &Identity) {
    ledger.write(&Record::Process(identity.process.clone()));
    ledger.write(&Record::Version { name: "python".into(), version: options.python_version.clone() });
    if !hooks::malloc::counts_blocks() {
        ledger.write(&Record::Blind(Blind::Malloc));
    }
    if !hooks::pymalloc::sees_small_objects() {
        ledger.write(&Record::Blind(Blind::SmallObjects));
    }
}
