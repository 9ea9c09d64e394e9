//! Catches the keeping line in the act: traces lines for a while, and notes the one that changes a holder.

use leakline_heap::Suspect;
use leakline_ledger::{Books, Ledger};
use leakline_recording::{Caught, Frame, HolderKind, Record};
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
/// A holder is waited for during this many steps at the least, and for twice as many as it has lately taken to change.
const LEAST_STEPS: u64 = 8;
/// A holder that has gained less than this at each step is not worth tracing for.
const LEAST_PER_STEP: i64 = 256;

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
    /// The last thread to start, among those that were there when tracing began or have been traced since.
    newest_thread: u64,
    events: u64,
    micros: u64,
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

    /// `steps` are those over which the suspects have grown.
    pub(crate) fn start(&mut self, gil: Gil<'_>, suspects: &[Suspect], steps: u64) {
        // A holder that changes seldom may not have done so between these two censuses, and is still waited for.
        let mut tripwires = self.tracing.as_mut().map(|it| std::mem::take(&mut it.tripwires)).unwrap_or_default();
        tripwires.retain(|wire| suspects.iter().all(|suspect| suspect.holder.key != wire.key));
        self.stop(gil);
        let now = ticks(self.books);
        for (rank, Suspect { holder, spots, .. }) in suspects.iter().enumerate() {
            // The last interval may have been a short one that happened to hold a rare change, or a light one.
            let steps_each = (steps * holder.members / holder.items_added.max(1) as u64)
                .max(now / holder.items.max(1) * u64::from(holder.items > 0));
            let is_collection = holder.kind == HolderKind::Collection;
            let rate = (holder.growth / steps.max(1) as i64).max(if is_collection {
                holder.bytes / now.max(1) as i64
            } else {
                0
            });
            let (matters, wait) =
                (rank == 0 || rate >= LEAST_PER_STEP, if holder.is_new && !is_collection { 0 } else { 2 * steps_each });
            let is_temporary = holder.is_new && !is_collection && matches!(holder.path.hops[..], [_]);
            let spots = spots.iter().filter(|_| matters && !is_temporary && !self.caught.contains(&holder.key));
            // What has grown the most is waited for as long as the time allows.
            let until = if rank == 0 && !holder.is_new { u64::MAX } else { now + wait.max(LEAST_STEPS) };
            tripwires.extend(spots.map(|spot| Tripwire::new(&holder.key, spot, until)));
        }
        if !tripwires.is_empty() {
            let versions = python::scope(gil, Versions::find);
            let newest_thread = self.books.with(|ledger| ledger.newest_thread()).unwrap_or(0);
            self.tracing = Some(Tracing { tripwires, versions, ran: None, newest_thread, events: 0, micros: 0 });
            self.trace_new_threads(gil);
        }
    }

    /// A thread starts without a tracer.
    pub(crate) fn trace_new_threads(&self, gil: Gil<'_>) {
        let is_behind = |ledger: &mut Ledger| {
            let newest = ledger.newest_thread();
            ledger.pace.traced_thread.replace(newest) != Some(newest)
        };
        if self.tracing.is_some() && self.books.with(is_behind) == Some(true) {
            trace::start(gil);
        }
    }

    pub fn stop(&mut self, gil: Gil<'_>) {
        if let Some(tracing) = self.tracing.take() {
            self.books.with(|ledger| {
                ledger.pace.budget.spent += tracing.micros;
                ledger.pace.traced_thread = None;
            });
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
        let caught = Thread::with_gil(gil, |thread| {
            let thread = thread?;
            let (id, next) = (thread.id(), thread.frames().nth(usize::from(event == TraceEvent::Return)));
            let ran = std::mem::replace(&mut tracing.ran, next.map(|it| Ran { thread: id, place: it.place() }));
            tracing.newest_thread = tracing.newest_thread.max(id);
            // If another thread ran in between, with a tracer or without, the change may be its work.
            let ran = ran.filter(|ran| !tripped.is_empty() && ran.thread == id)?;
            let (newest, loops) = self.books.with(|ledger| (ledger.newest_thread(), ledger.loops_of(id)))?;
            (newest <= tracing.newest_thread).then_some(())?;
            let stack = keeping_stack(thread, usize::from(event == TraceEvent::Call), ran.place, &self.origins);
            Some(Caught { key: String::new(), stack, loops })
        });
        for caught in tripped.into_iter().filter_map(|key| Some(Caught { key, ..caught.clone()? })) {
            // A library may add an empty record by itself, and the user's line then fill it.
            let is_by_library =
                caught.stack.last().and_then(|it| it.library.as_deref()).is_some_and(|it| it != STANDARD_LIBRARY);
            python::scope(gil, |scope| {
                tracing.tripwires.retain_mut(|it| it.key != caught.key || (is_by_library && it.awaits_filling(scope)));
            });
            self.caught.push(caught.key.clone());
            self.books.with(|ledger| ledger.write(&Record::Caught(caught)));
        }
        if let Some(start) = start {
            let now = ticks(self.books);
            tracing.tripwires.retain(|tripwire| now <= tripwire.until);
            tracing.micros += (micros() - start).min(SLOWEST_EVENT_MICROS) * TIMED + MICROS_OUTSIDE;
        }
        (!tracing.tripwires.is_empty() && tracing.micros < MOST_MICROS).then_some(())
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
