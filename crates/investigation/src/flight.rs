//! One investigation's census and proofs, which copies of the process work on while the program goes on.

use std::time::{Duration, Instant};

use leakline_heap::{Setting, SiteId};
use leakline_ledger::{Books, Epoch};
use leakline_runtime::python::{self, Gil};
use leakline_runtime::sandbox::{self, Failure, Inside, Pages, Sandbox, Supervisor};
use leakline_system::micros;

use crate::message::{Census, Freed, Message, with_tickets};
use crate::program::Paused;
use crate::room::Room;
use crate::stores;

const CENSUS_DEADLINE: Duration = Duration::from_secs(30);
const PROOF_DEADLINE: Duration = Duration::from_secs(5);

/// What a census is asked for.
pub(crate) struct Brief<'a> {
    pub(crate) books: &'a Books,
    pub(crate) setting: Setting<'a>,
    /// The epoch of the census before.
    pub(crate) since: Epoch,
    pub(crate) pages: Option<&'a Pages>,
    pub(crate) growing_sites: &'a [SiteId],
}

impl Brief<'_> {
    fn take_in_copy(&self, inside: &Inside<Message>) -> Census {
        let collector = inside.reading().collector_off();
        let mut program = Paused::in_copy(inside, self.books);
        (program.since, program.pages, program.growing_sites) = (self.since, self.pages, self.growing_sites);
        let setting = Setting { collector_off: !collector.was_on, ..self.setting };
        let (findings, plans) = leakline_heap::growth(&program, &setting);
        Census { findings, plans: with_tickets(inside, plans), stores: stores::active(inside.reading()) }
    }

    pub(crate) fn take_in_place(&self, gil: Gil<'_>, room: Room) -> Census {
        python::scope(gil, |scope| {
            let collector = scope.collector_off();
            let mut program = Paused::in_place(scope, self.books, self.setting.origins);
            (program.since, program.pages) = (self.since, self.pages);
            let most_bytes = room.for_census_in_place();
            let setting = Setting { in_place: true, collector_off: !collector.was_on, most_bytes, ..self.setting };
            let (findings, _) = leakline_heap::growth(&program, &setting);
            Census { findings, plans: Vec::new(), stores: stores::active(scope) }
        })
    }

    fn supervise(&self, supervisor: &mut Supervisor<Message>) -> Result<(), Failure> {
        supervisor.run(CENSUS_DEADLINE, |inside| inside.send(&Message::Census(Box::new(self.take_in_copy(inside)))))?;
        match supervisor.receive().pop() {
            Some(Message::Census(census)) if census.has_something_to_prove() => self.prove(supervisor, &census),
            _ => Ok(()),
        }
    }

    /// A finalizer may crash on what earlier releases have taken from the libraries, so it gets a fresh copy.
    fn prove(&self, supervisor: &mut Supervisor<Message>, census: &Census) -> Result<(), Failure> {
        let (start, mut sent) = (Instant::now(), 0);
        loop {
            let time_left = PROOF_DEADLINE.saturating_sub(start.elapsed());
            let ended = supervisor.run(time_left, |inside| census.prove(inside, self.books, sent));
            let measured = supervisor.receive().len();
            if ended != Err(Failure::Crashed) || measured == 0 {
                return ended;
            }
            sent += measured;
        }
    }
}

/// The copies at work, and what they have sent so far.
pub(crate) struct Flight {
    sandbox: Sandbox<Message>,
    pub(crate) census: Option<Census>,
    freed: Vec<Freed>,
    failure: Option<Failure>,
    micros: u64,
}

pub(crate) struct Landed {
    /// With its proofs.
    pub(crate) census: Option<Census>,
    /// Why any of that is missing.
    pub(crate) failure: Option<Failure>,
    /// How long the copies worked.
    pub(crate) micros: u64,
}

impl Flight {
    pub(crate) fn start(gil: Gil<'_>, brief: &Brief<'_>, room: Room) -> Result<Self, Failure> {
        let sandbox = sandbox::start(gil, brief.books.lock(), room.bounds(), |supervisor| {
            let start = micros();
            if let Err(failure) = brief.supervise(supervisor) {
                supervisor.send(&Message::Failed(failure));
            }
            supervisor.send(&Message::Took(micros() - start));
        })?;
        Ok(Self { sandbox, census: None, freed: Vec::new(), failure: None, micros: 0 })
    }

    /// Takes what has been sent, and says whether the copies are gone.
    pub(crate) fn poll(&mut self) -> bool {
        let has_ended = self.sandbox.has_ended();
        for message in self.sandbox.receive() {
            match message {
                Message::Census(census) => self.census = Some(*census),
                Message::Freed(freed) => self.freed.push(freed),
                Message::Failed(failure) => self.failure = Some(failure),
                Message::Took(micros) => self.micros = micros,
                Message::Answer(_) | Message::Leftovers(..) => {}
            }
        }
        has_ended
    }

    /// Ends the copies, if they are still at work.
    pub(crate) fn land(mut self) -> Landed {
        let has_ended = self.poll();
        let Self { mut census, freed, failure, micros, .. } = self;
        if let Some(census) = &mut census {
            census.add_proofs(freed);
        }
        let unreported = if has_ended { census.is_none().then_some(Failure::Crashed) } else { Some(Failure::TimedOut) };
        Landed { census, failure: failure.or(unreported), micros }
    }
}

/// Whether no job ran, so that the census can still be taken in place.
pub(crate) fn never_ran(failure: Failure) -> bool {
    matches!(failure, Failure::NotStarted | Failure::NotConfined)
}
