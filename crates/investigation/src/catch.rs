//! Catches the keeping line in the act: traces lines for a while, and notes the one that changes a holder.

use leakline_heap::{Findings, Suspect};
use leakline_ledger::{Books, Ledger};
use leakline_recording::{Caught, Holder, HolderKind, Record};
use leakline_runtime::listener::TraceEvent;
use leakline_runtime::python::{self, Gil, Place, Thread};
use leakline_runtime::trace;
use leakline_steps::classify::{Origins, STANDARD_LIBRARY};
use leakline_system::micros;

use crate::studies::{Event, Studies};
use crate::tripwire::Tripwire;
use crate::versions::Versions;
use crate::{call, stack};

/// Tracing ends when it has taken this long. One event in this many is timed, and stands for them all.
const MOST_MICROS: u64 = 300_000;
const TIMED: u64 = 8;
/// One step in a large library can run millions of lines. So the holder that grows the most, if by this many bytes a
/// step, is waited for this much longer, a few times in a process.
const LEAST_FOR_LONG: i64 = 4000;
const MOST_MICROS_FOR_LEADER: u64 = 2_000_000;
const MOST_LONG_TRACES: u32 = 2;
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
    /// The key of the holder that is waited for beyond `MOST_MICROS`.
    leader: Option<String>,
    versions: Option<Versions>,
    ran: Option<Ran>,
    /// The last thread to start, among those that were there when tracing began or have been traced since.
    newest_thread: u64,
    events: u64,
    micros: u64,
}

pub struct Catcher {
    books: &'static Books,
    pub(crate) origins: Origins,
    tracing: Option<Tracing>,
    /// The keys of the holders whose line is known.
    caught: Vec<String>,
    long_traces: u32,
    pub(crate) studies: Studies,
}

impl Catcher {
    pub(crate) fn new(books: &'static Books, origins: Origins) -> Self {
        Self { books, origins, tracing: None, caught: Vec::new(), long_traces: 0, studies: Studies::default() }
    }

    /// `steps` are those over which the suspects have grown.
    pub(crate) fn start(&mut self, gil: Gil<'_>, findings: &Findings, steps: u64) {
        let suspects = &findings.suspects;
        // A holder that changes seldom may not have done so between these two censuses, and is still waited for.
        let mut tripwires = self.tracing.as_mut().map(|it| std::mem::take(&mut it.tripwires)).unwrap_or_default();
        tripwires.retain(|wire| suspects.iter().all(|suspect| suspect.holder.key != wire.key));
        self.stop_tracing(gil);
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
        self.studies.begin(self.books, findings, steps);
        if !tripwires.is_empty() || self.studies.are_running() {
            let versions = python::scope(gil, Versions::find);
            let newest_thread = self.books.with(|ledger| ledger.newest_thread()).unwrap_or(0);
            let is_big = |holder: &&Holder| !holder.is_new && holder.growth >= LEAST_FOR_LONG * steps.max(1) as i64;
            let leader = suspects.first().map(|it| &it.holder).filter(is_big).map(|holder| holder.key.clone());
            let leader = leader.filter(|_| self.long_traces < MOST_LONG_TRACES);
            let (ran, events, micros) = Default::default();
            self.tracing = Some(Tracing { tripwires, leader, versions, ran, newest_thread, events, micros });
            self.trace_new_threads(gil);
        }
    }

    pub(crate) fn is_tracing(&self) -> bool {
        self.tracing.is_some()
    }

    pub(crate) fn has_caught(&self, key: &str) -> bool {
        self.caught.iter().any(|it| it == key)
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
        self.studies.end(self.books);
        self.stop_tracing(gil);
    }

    fn stop_tracing(&mut self, gil: Gil<'_>) {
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
        let entered = usize::from(event == TraceEvent::Call);
        let keeping = Thread::with_gil(gil, |thread| {
            let thread = thread?;
            let (id, next) = (thread.id(), thread.frames().nth(usize::from(event.is_return())));
            let ran = std::mem::replace(&mut tracing.ran, next.map(|it| Ran { thread: id, place: it.place() }));
            tracing.newest_thread = tracing.newest_thread.max(id);
            // If another thread ran in between, with a tracer or without, the change may be its work.
            let ran = ran.filter(|ran| !tripped.is_empty() && ran.thread == id)?;
            let (newest, loops) = self.books.with(|ledger| (ledger.newest_thread(), ledger.loops_of(id)))?;
            (newest <= tracing.newest_thread).then(|| (stack::frames(thread, entered, ran.place, &self.origins), loops))
        });
        if let Some((frames, loops)) = keeping {
            let caught = Caught { loops, ..stack::caught(frames.clone(), self.books) };
            for Tripped { key, collection } in tripped {
                let line = caught.stack.first().and_then(|it| it.source.as_deref());
                let call = python::scope(gil, |scope| call::describe(scope, &frames, entered, line, collection));
                self.record(gil, Caught { key, call, ..caught.clone() });
            }
        }
        if self.studies.are_running() {
            Thread::with_gil(gil, |thread| {
                let (thread, books, origins) = (thread?, self.books, &self.origins);
                self.studies.follow(&Event {
                    gil,
                    thread,
                    kind: event,
                    place: thread.frames().next()?.place(),
                    books,
                    origins,
                });
                Some(())
            });
        }
        if let Some(start) = start {
            self.spend((micros() - start).min(SLOWEST_EVENT_MICROS) * TIMED + MICROS_OUTSIDE);
        }
        (!self.tracing.as_ref()?.tripwires.is_empty() || self.studies.are_running()).then_some(())
    }

    /// Gives up on what is out of time or of steps.
    fn spend(&mut self, micros: u64) {
        self.studies.spend(micros, self.books);
        let (now, Some(tracing)) = (ticks(self.books), &mut self.tracing) else { return };
        let was_in_time = tracing.micros < MOST_MICROS;
        tracing.micros += micros;
        let most_micros =
            |key: &String| if tracing.leader.as_ref() == Some(key) { MOST_MICROS_FOR_LEADER } else { MOST_MICROS };
        tracing.tripwires.retain(|tripwire| now <= tripwire.until && tracing.micros < most_micros(&tripwire.key));
        self.long_traces += u32::from(was_in_time && tracing.micros >= MOST_MICROS && !tracing.tripwires.is_empty());
    }

    fn record(&mut self, gil: Gil<'_>, caught: Caught) {
        // A library may add an empty record by itself, and the user's line then fill it.
        let is_by_library =
            caught.stack.last().and_then(|it| it.library.as_deref()).is_some_and(|it| it != STANDARD_LIBRARY);
        if let Some(tracing) = &mut self.tracing {
            python::scope(gil, |scope| {
                tracing.tripwires.retain_mut(|it| it.key != caught.key || (is_by_library && it.awaits_filling(scope)));
            });
        }
        self.caught.push(caught.key.clone());
        self.books.with(|ledger| ledger.write(&Record::Caught(caught)));
    }
}

/// A holder that has changed, and the address of its collection if it is one.
struct Tripped {
    key: String,
    collection: Option<usize>,
}

impl Tracing {
    fn tripped(&mut self, gil: Gil<'_>) -> Vec<Tripped> {
        let mut all: Vec<Tripped> = python::scope(gil, |scope| {
            let check = |wire: &mut Tripwire| {
                let has_tripped = wire.has_tripped(scope, self.versions.as_mut());
                has_tripped.then(|| Tripped { key: wire.key.clone(), collection: wire.collection() })
            };
            self.tripwires.iter_mut().filter_map(check).collect()
        });
        all.dedup_by(|one, other| one.key == other.key);
        all
    }
}

fn ticks(books: &Books) -> u64 {
    books.with(|ledger| ledger.pace.ticks()).unwrap_or(0)
}
