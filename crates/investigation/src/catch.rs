//! Catches the keeping line in the act: traces lines for a while, and notes the one that changes a holder.

use leakline_heap::Suspect;
use leakline_ledger::Books;
use leakline_recording::{Caught, Frame, Record};
use leakline_runtime::listener::TraceEvent;
use leakline_runtime::python::{self, Gil, Place, Thread};
use leakline_runtime::trace;
use leakline_steps::classify::{Origins, STANDARD_LIBRARY};
use leakline_system::{micros, source};

use crate::tripwire::Tripwire;
use crate::versions::Versions;

/// Tracing ends when it has taken this long. One event in this many is timed, and stands for them all.
const MOST_MICROS: u64 = 300_000;
const TIMED: u64 = 8;
/// About what the interpreter itself spends on that many events.
const MICROS_OUTSIDE: u64 = 1;
/// An event that takes longer than this is put down to the scheduler.
const SLOWEST_EVENT_MICROS: u64 = 2000;
const MOST_HOLDERS: usize = 4;
/// Once the first holder has been caught, the lesser ones get this many steps.
const STEPS_FOR_THE_REST: u64 = 8;

/// The instruction that ran since the event before.
#[derive(Clone, Copy)]
struct Ran {
    thread: u64,
    place: Place,
}

struct Tracing {
    tripwires: Vec<Tripwire>,
    versions: Option<Versions>,
    ran: Option<Ran>,
    events: u64,
    micros: u64,
    /// The step after which it is given up.
    until: Option<u64>,
}

pub struct Catcher {
    books: &'static Books,
    origins: Origins,
    tracing: Option<Tracing>,
    /// The keys of the holders whose line is known.
    caught: Vec<String>,
}

impl Catcher {
    pub(crate) fn new(books: &'static Books, origins: Origins) -> Self {
        Self { books, origins, tracing: None, caught: Vec::new() }
    }

    pub(crate) fn start(&mut self, gil: Gil<'_>, suspects: &[Suspect]) {
        self.stop(gil);
        let Some(first) = suspects.first() else { return };
        let leading = suspects.iter().take(MOST_HOLDERS).filter(|it| it.holder.growth >= first.holder.growth / 20);
        let new = leading.filter(|suspect| !self.caught.contains(&suspect.holder.key));
        let tripwires: Vec<Tripwire> =
            new.flat_map(|it| it.spots.iter().map(|spot| Tripwire::new(&it.holder.key, spot))).collect();
        if !tripwires.is_empty() {
            let until = self.caught.contains(&first.holder.key).then(|| ticks(self.books) + STEPS_FOR_THE_REST);
            let versions = python::scope(gil, Versions::find);
            self.tracing = Some(Tracing { tripwires, versions, ran: None, events: 0, micros: 0, until });
            trace::start(gil);
        }
    }

    pub fn stop(&mut self, gil: Gil<'_>) {
        if let Some(tracing) = self.tracing.take() {
            self.books.with(|ledger| ledger.pace.budget.spent += tracing.micros);
            trace::stop(gil);
        }
    }

    /// Says whether to go on tracing.
    pub fn traced(&mut self, gil: Gil<'_>, event: TraceEvent) -> bool {
        if self.follow(gil, event).is_none() {
            self.stop(gil);
        }
        self.tracing.is_some()
    }

    fn follow(&mut self, gil: Gil<'_>, event: TraceEvent) -> Option<()> {
        let tracing = self.tracing.as_mut()?;
        tracing.events += 1;
        let start = tracing.events.is_multiple_of(TIMED).then(micros);
        let tripped = tracing.tripped(gil);
        let stack = Thread::with_gil(gil, |thread| {
            let thread = thread?;
            let next = thread.frames().nth(usize::from(event == TraceEvent::Return));
            let ran =
                std::mem::replace(&mut tracing.ran, next.map(|it| Ran { thread: thread.id(), place: it.place() }));
            // If another thread ran in between, the change may be its work.
            let ran = ran.filter(|ran| !tripped.is_empty() && ran.thread == thread.id())?;
            Some(keeping_stack(thread, usize::from(event == TraceEvent::Call), ran.place, &self.origins))
        });
        for (key, stack) in tripped.into_iter().filter_map(|key| Some((key, stack.clone()?))) {
            if tracing.tripwires.first().is_some_and(|first| first.key == key) {
                tracing.until.get_or_insert(ticks(self.books) + STEPS_FOR_THE_REST);
            }
            tracing.tripwires.retain(|tripwire| tripwire.key != key);
            self.caught.push(key.clone());
            self.books.with(|ledger| ledger.write(&Record::Caught(Caught { key, stack })));
        }
        tracing.micros +=
            start.map_or(0, |start| (micros() - start).min(SLOWEST_EVENT_MICROS) * TIMED + MICROS_OUTSIDE);
        let in_time = tracing.until.is_none_or(|until| ticks(self.books) <= until);
        (!tracing.tripwires.is_empty() && tracing.micros < MOST_MICROS && in_time).then_some(())
    }
}

impl Tracing {
    /// The keys of the holders that have changed.
    fn tripped(&mut self, gil: Gil<'_>) -> Vec<String> {
        let mut keys: Vec<String> = python::scope(gil, |scope| {
            let check = |wire: &mut Tripwire| wire.has_tripped(scope, self.versions.as_mut()).then(|| wire.key.clone());
            self.tripwires.iter_mut().filter_map(check).collect()
        });
        keys.dedup();
        keys
    }
}

fn ticks(books: &Books) -> u64 {
    books.with(|ledger| ledger.pace.ticks()).unwrap_or(0)
}

/// The user's line that was running at `ran`, and the library's that it had called. `entered` frames have begun since.
fn keeping_stack(thread: Thread<'_>, entered: usize, ran: Place, origins: &Origins) -> Vec<Frame> {
    let frames = thread.frames().skip(entered).enumerate().map(|(depth, frame)| {
        let (code, place) = (frame.code(), frame.place());
        let line = code.line(if depth == 0 && place.code == ran.code { ran.offset } else { place.offset });
        let file = code.file();
        let library = origins.library(&file).map(str::to_owned);
        Frame { line, function: code.qualified_name(), library, file, source: None }
    });
    let mut stack: Vec<Frame> = frames.clone().find(|frame| frame.library.is_none()).into_iter().collect();
    // Python and PyTorch keep what they are told to, so a library that tells them is the one to name.
    let in_libraries: Vec<Frame> = frames.take_while(|frame| frame.library.is_some()).collect();
    let decides = |frame: &&Frame| !matches!(frame.library.as_deref(), Some(STANDARD_LIBRARY | "torch"));
    stack.extend(in_libraries.iter().find(decides).or(in_libraries.first()).cloned());
    source::fill(&mut stack);
    stack
}
