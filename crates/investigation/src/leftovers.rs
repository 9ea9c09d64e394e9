//! Finds what holds the tensors that are left over from the step before, and proves it. Copies do the work.

use std::time::Duration;

use leakline_heap::{Leftovers, Setting};
use leakline_ledger::Books;
use leakline_recording::{Hop, Leftover, Proof, Record};
use leakline_runtime::python::Gil;
use leakline_runtime::sandbox::{self, Inside, Sandbox, Supervisor};
use leakline_steps::classify::Origins;
use leakline_system::micros;
use leakline_system::source::{self, Use};

use crate::message::{Message, with_tickets};
use crate::program::Paused;
use crate::proof::{freed_by, release};
use crate::room::Room;

/// For the census, and again for the proofs.
const DEADLINE: Duration = Duration::from_secs(2);
/// Leftovers lie near a variable, so a small census reaches them.
const MOST_CENSUS_BYTES: u64 = 32 << 20;

pub(crate) struct Search {
    sandbox: Sandbox<Message>,
    micros: u64,
}

impl Search {
    /// None if there is nothing to look for, or no room for a copy.
    pub(crate) fn start(gil: Gil<'_>, books: &Books, origins: &Origins) -> Option<Self> {
        let old = books.with(|ledger| ledger.possible_leftovers())??;
        let (micros, room) = (micros(), Some(Room::now(books)).filter(|room| room.obstacle().is_none())?);
        let most_bytes = room.for_census_in_copy().min(MOST_CENSUS_BYTES);
        let setting =
            Setting { origins, previous: None, complete: false, in_place: false, collector_off: false, most_bytes };
        let census = |inside: &Inside<Message>| {
            let _off = inside.reading().collector_off();
            let (found, plans) =
                leakline_heap::leftovers(&Paused::in_copy(inside, books), &setting, &|it| old.contains(&it));
            inside.send(&Message::Leftovers(found, with_tickets(inside, plans)));
        };
        let supervise = |supervisor: &mut Supervisor<Message>| {
            let Some(Message::Leftovers(_, plans)) =
                supervisor.run(DEADLINE, census).ok().and(supervisor.receive().pop())
            else {
                return;
            };
            _ = supervisor.run(DEADLINE, |inside| {
                let _off = inside.reading().collector_off();
                for releases in plans.iter().flat_map(|plan| [&plan.releases, &plan.further_releases]) {
                    inside.send(&Message::Freed(freed_by(books, &|| release(inside, releases))));
                }
            });
        };
        Some(Self { sandbox: sandbox::start(gil, books.lock(), room.bounds(), supervise).ok()?, micros })
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.sandbox.has_ended()
    }

    pub(crate) fn record(mut self, books: &Books) {
        let mut messages = self.sandbox.receive().into_iter();
        let Some(Message::Leftovers(Leftovers { holders, user_files }, _)) = messages.next() else { return };
        let mut freed =
            messages.filter_map(|message| if let Message::Freed(freed) = message { Some(freed.bytes) } else { None });
        for holder in holders {
            let proof = freed.next().map(|alone| Proof { alone, together: freed.next().unwrap_or_default() });
            let made_at = books.with(|ledger| ledger.site(holder.sites[0]).stack.into_iter().next()).flatten();
            let near = holder.line.clone().or(made_at);
            let name = holder.path.hops.iter().rev().find_map(Hop::name).unwrap_or_default();
            let usage = if holder.path.hops.len() == 1 { Use::Bound } else { Use::Assigned };
            let mut line = source::mention(&user_files, name, usage, near.as_ref()).or(near);
            source::fill(&mut line);
            books.with(|ledger| {
                ledger.write(&Record::Leftover(Leftover { micros: self.micros, line, proof, ..holder }));
            });
        }
    }
}
