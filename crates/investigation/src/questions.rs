//! One-off questions about the heap as it is now.

use std::time::Duration;

use leakline_heap::{Held, Question, Setting};
use leakline_ledger::Books;
use leakline_runtime::python::{self, Gil};
use leakline_runtime::sandbox::{self, Failure, Inside};

use crate::BETWEEN_POLLS;
use crate::flight::never_ran;
use crate::message::Message;
use crate::program::Paused;
use crate::room::Room;

const DEADLINE: Duration = Duration::from_mins(1);

/// What the program's other threads do while a copy works on the answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    Wait,
    GoOn,
}

/// The probe must be running, so that the copy can be kept from the allocator.
pub fn ask(gil: Gil<'_>, books: &Books, question: Question, others: Others) -> Result<Vec<Held>, &'static str> {
    let origins = &books.with(|ledger| ledger.origins()).ok_or("leakline has stopped")?;
    let room = Room::now(books);
    let (complete, most_bytes) = (room.fits_complete_census(), room.for_census_in_copy());
    let setting = Setting { origins, previous: None, complete, in_place: false, collector_off: false, most_bytes };
    match room
        .obstacle()
        .map_or_else(|| in_copy(gil, books, room, &setting, question, others), |_| Err(Failure::NotStarted))
    {
        Err(failure) if never_ran(failure) => Ok(python::scope(gil, |scope| {
            let _off = scope.collector_off();
            let setting = Setting { in_place: true, most_bytes: room.for_census_in_place(), ..setting };
            leakline_heap::answer(&Paused::in_place(scope, books, origins), &setting, question)
        })),
        outcome => outcome.map_err(Failure::reason),
    }
}

fn in_copy(
    gil: Gil<'_>,
    books: &Books,
    room: Room,
    setting: &Setting<'_>,
    question: Question,
    others: Others,
) -> Result<Vec<Held>, Failure> {
    let job = |inside: &Inside<Message>| {
        let _off = inside.reading().collector_off();
        inside.send(&Message::Answer(leakline_heap::answer(&Paused::in_copy(inside, books), setting, question)));
    };
    let mut sandbox = sandbox::start(gil, books.lock(), room.bounds(), |supervisor| {
        if let Err(failure) = supervisor.run(DEADLINE, job) {
            supervisor.send(&Message::Failed(failure));
        }
    })?;
    while !sandbox.has_ended() {
        match others {
            Others::Wait => std::thread::sleep(BETWEEN_POLLS),
            Others::GoOn => crate::let_others_run(gil),
        }
    }
    match sandbox.receive().into_iter().next() {
        Some(Message::Answer(held)) => Ok(held),
        Some(Message::Failed(failure)) => Err(failure),
        _ => Err(Failure::Crashed),
    }
}
