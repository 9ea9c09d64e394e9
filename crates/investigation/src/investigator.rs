//! Begins each investigation, follows it from one safe point to the next, and records it.

use std::sync::Arc;

use leakline_heap::{Collection, Setting, SiteId, Suspect};
use leakline_ledger::{Books, Ledger, Pace, Peeked, Sharing};
use leakline_recording::{Investigation, Record};
use leakline_runtime::python::{self, Gil, Obj};
use leakline_runtime::sandbox::Failure;
use leakline_steps::classify::Origins;
use leakline_system::micros;

use crate::BETWEEN_POLLS;
use crate::catch::Catcher;
use crate::describe::describe;
use crate::flight::{Brief, Flight, Landed, never_ran};
use crate::history::{Last, Moment};
use crate::hold::{Hold, MOST_HELD_MICROS};
use crate::leftovers::Search;
use crate::message::Census;
use crate::room::Room;
use crate::threads;

/// A copy has a processor of its own, if one is free, so only this part of its time counts against the budget.
const COPY_TIME_SHARE: u64 = 8;
/// A census asks which objects lie on unshared pages once a forked process has unshared this much.
const LEAST_UNSHARED: u64 = 2 << 20;

/// Of the sites that have changed the most, this many are read from then on.
const METERED_SITES: usize = 12;
/// Of those that have grown the most, this many get their whole stacks.
const TRACED_SITES: usize = 4;

/// An investigation that has begun.
struct Begun {
    moment: Moment,
    record: Investigation,
    /// The steps since the census before.
    steps: u64,
    growing_sites: Vec<SiteId>,
    room: Room,
    sharing: Option<Arc<Sharing>>,
}

struct Running {
    begun: Begun,
    flight: Flight,
    is_catching: bool,
}

pub struct Investigator {
    books: &'static Books,
    origins: Origins,
    pub catcher: Catcher,
    last: Option<Last>,
    running: Option<Running>,
    search: Option<Search>,
    hold: Hold,
    cannot_confine: bool,
    /// Whether the program goes on, so that a line can still be caught.
    goes_on: bool,
}

impl Investigator {
    pub fn new(books: &'static Books, origins: Origins) -> Self {
        Self {
            books,
            catcher: Catcher::new(books, origins.clone()),
            origins,
            last: None,
            running: None,
            search: None,
            hold: Hold::default(),
            cannot_confine: false,
            goes_on: true,
        }
    }

    /// Does what is due at a safe point.
    pub fn advance(&mut self, gil: Gil<'_>) -> Option<()> {
        self.catcher.studies.interrupt();
        self.goes_on = true;
        let start = micros();
        self.catcher.trace_new_threads(gil);
        self.wait(gil, 0);
        self.end_search(0);
        self.books.with(|ledger| self.hold.note(&ledger.pace))?;
        if self.running.is_none() && self.books.with(|ledger| ledger.pace.wants_investigation())? {
            self.begin(gil);
        }
        // A job that was running already will not be over in a moment.
        let may_hold = self.running.is_some() && !self.books.with(|ledger| ledger.is_attached())?;
        let is_catching = self.catcher.is_tracing();
        if may_hold
            && let Some(deadline) = self.books.with(|ledger| self.hold.begin(&ledger.pace, is_catching, start))?
        {
            self.wait(gil, deadline);
            self.hold.release();
        }
        if self.running.is_none() {
            self.hold.end();
        }
        Some(())
    }

    /// Finishes the investigation that is under way, and takes a last one if there is growth that it could explain.
    pub fn conclude(&mut self, gil: Gil<'_>) {
        self.conclude_by(gil, u64::MAX, Pace::wants_last_investigation);
    }

    /// The same for a program that is ending abruptly, which is kept for no longer than a held step's allowance, and
    /// only for an investigation that has had to wait its turn.
    pub fn conclude_in_haste(&mut self, gil: Gil<'_>) {
        self.conclude_by(gil, micros() + MOST_HELD_MICROS, Pace::is_owed_investigation);
    }

    fn conclude_by(&mut self, gil: Gil<'_>, deadline: u64, wants_one_more: fn(&Pace) -> bool) {
        self.goes_on = false;
        self.catcher.stop(gil);
        self.end_search(deadline);
        self.wait(gil, deadline);
        let has_one_to_compare = self.running.is_none() && self.last.is_some();
        if has_one_to_compare && self.books.with(|ledger| wants_one_more(&ledger.pace)) == Some(true) {
            self.begin(gil);
            self.wait(gil, deadline);
        }
        self.land(gil);
    }

    /// Takes what the copies have sent, without waiting, and says whether they are gone.
    pub fn has_landed(&mut self, gil: Gil<'_>) -> bool {
        self.wait(gil, 0);
        self.running.is_none()
    }

    /// Ends any copies at once, and records nothing of them.
    pub fn abandon(&mut self) {
        (self.running, self.search) = (None, None);
        self.books.with(Ledger::copies_ended);
    }

    /// Waits for the investigation that is under way, so that its copies take no room.
    pub fn settle(&mut self, gil: Gil<'_>) {
        self.end_search(u64::MAX);
        self.wait(gil, u64::MAX);
    }

    pub fn search_for_leftovers(&mut self, gil: Gil<'_>) {
        if self.search.is_none() && !self.cannot_confine {
            self.search = Search::start(gil, self.books, &self.origins);
        }
    }

    /// Records the search for leftovers, if it ends by `deadline`.
    fn end_search(&mut self, deadline: u64) {
        while self.search.as_mut().is_some_and(|search| !search.has_ended()) && micros() < deadline {
            std::thread::sleep(BETWEEN_POLLS);
        }
        self.search.take_if(Search::has_ended).into_iter().for_each(|search| search.record(self.books));
        self.books.with(|ledger| ledger.pace.is_searching = self.search.is_some());
    }

    fn begin(&mut self, gil: Gil<'_>) -> Option<()> {
        let start = micros();
        self.learn_origins(gil);
        let (room, last) = (Room::now(self.books), self.last.as_ref());
        let complete = room.fits_complete_census() && last.is_some_and(|last| last.complete_next);
        let (moment, sites) = self.books.with(|ledger| {
            let (live, live_by_site) = (ledger.live().total(), ledger.live_by_site());
            let sites = ledger.changed_sites(last.map_or(&[], |last| &last.moment.live_by_site));
            sites.iter().take(METERED_SITES).for_each(|site| ledger.meter_site(site.id));
            (
                Moment {
                    micros: start,
                    ticks: ledger.pace.ticks(),
                    epoch: ledger.begin_investigation(),
                    live,
                    live_by_site,
                    complete,
                },
                sites,
            )
        })?;
        let since = last.map(|last| last.moment.micros);
        let grown = sites.iter().filter(|site| site.bytes > 0 && since.is_some());
        let growing_sites: Vec<SiteId> = grown.map(|site| site.id).take(TRACED_SITES).collect();
        let traces = self.books.with(|ledger| {
            let traces = growing_sites.iter().filter_map(|&site| ledger.site_trace(site)).collect();
            ledger.trace_sites(&growing_sites);
            traces
        })?;
        let (threads, busiest) = (threads::busiest(gil, self.books), self.books.with(Ledger::take_busiest_site)?);
        let record = Investigation {
            micros: start,
            since,
            complete,
            sites,
            busiest,
            traces,
            threads,
            ..Investigation::default()
        };
        let steps = moment.ticks - last.map_or(0, |last| last.moment.ticks);
        let mut begun = Begun {
            moment,
            record,
            steps,
            growing_sites,
            room,
            sharing: self.books.with(|ledger| ledger.read_sharing())?,
        };
        let obstacle = room.obstacle().or(self.cannot_confine.then(|| Failure::NotConfined.reason()));
        let flight =
            obstacle.map_or_else(|| Flight::start(gil, &self.brief(&begun), room).map_err(Failure::reason), Err);
        begun.record.pause_micros = micros() - start;
        match flight {
            Ok(flight) => {
                let sharing = begun.sharing.clone();
                self.running = Some(Running { begun, flight, is_catching: false });
                self.books.with(|ledger| ledger.copies_began(sharing))
            }
            Err(reason) => self.finish_in_place(gil, begun, reason),
        }
    }

    /// Packages may have been installed in any folder that the program imports from.
    fn learn_origins(&mut self, gil: Gil<'_>) -> Option<()> {
        let folders: Vec<String> = python::scope(gil, |scope| {
            Some(scope.module("sys")?.item("path")?.sequence_items().filter_map(Obj::text).collect())
        })?;
        let folders = folders.iter().filter_map(|folder| std::path::absolute(folder).ok());
        let folders: Vec<String> = folders.map(|folder| folder.join("").to_string_lossy().into_owned()).collect();
        self.origins = self.books.with(|ledger| {
            for folder in &folders {
                ledger.learn_folder(folder);
            }
            ledger.origins()
        })?;
        self.catcher.origins = self.origins.clone();
        Some(())
    }

    fn brief<'a>(&'a self, begun: &'a Begun) -> Brief<'a> {
        let has_unshared = self.books.with(|ledger| ledger.unshared_bytes() >= LEAST_UNSHARED) == Some(true);
        let setting = Setting {
            origins: &self.origins,
            previous: self.last.as_ref().map(|last| &last.summary),
            complete: begun.moment.complete,
            in_place: false,
            collector_off: false,
            most_bytes: begun.room.for_census_in_copy(),
        };
        let since = self.last.as_ref().map(|last| last.moment.epoch).unwrap_or_default();
        let pages = begun.sharing.as_ref().filter(|_| has_unshared).map(|sharing| &sharing.pages);
        Brief { books: self.books, setting, since, pages, growing_sites: &begun.growing_sites }
    }

    /// Takes what the copies send until they are gone or `deadline` has passed. The GIL is kept.
    fn wait(&mut self, gil: Gil<'_>, deadline: u64) {
        let Some(running) = &mut self.running else { return };
        let start = micros();
        let mut has_ended = running.flight.poll();
        while !has_ended && micros() < deadline {
            std::thread::sleep(BETWEEN_POLLS);
            has_ended = running.flight.poll();
        }
        if let Some(census) = running.flight.census.as_ref().filter(|_| self.goes_on && !running.is_catching) {
            running.is_catching = true;
            start_meters(self.books, &census.findings.suspects);
            self.catcher.start(gil, &census.findings, running.begun.steps);
        }
        // A wait after the last step lengthens none.
        running.begun.record.pause_micros += if self.goes_on { micros() - start } else { 0 };
        if has_ended {
            self.land(gil);
        }
    }

    fn land(&mut self, gil: Gil<'_>) -> Option<()> {
        let Running { begun, flight, .. } = self.running.take()?;
        let Landed { census, failure, micros: copy_micros } = flight.land();
        let unheld = copy_micros.saturating_sub(begun.record.pause_micros);
        self.books.with(|ledger| {
            ledger.copies_ended();
            ledger.pace.budget.spent += unheld / COPY_TIME_SHARE;
        });
        self.cannot_confine |= failure == Some(Failure::NotConfined);
        match failure {
            Some(failure) if census.is_none() && never_ran(failure) => {
                self.finish_in_place(gil, begun, failure.reason())
            }
            _ => self.finish(begun, census, failure.map(Failure::reason)),
        }
    }

    fn finish_in_place(&mut self, gil: Gil<'_>, mut begun: Begun, reason: &str) -> Option<()> {
        let start = micros();
        let census = self.brief(&begun).take_in_place(gil, begun.room);
        if self.goes_on {
            start_meters(self.books, &census.findings.suspects);
            self.catcher.start(gil, &census.findings, begun.steps);
        }
        begun.record.pause_micros += micros() - start;
        self.finish(begun, Some(census), Some(reason))
    }

    fn finish(&mut self, begun: Begun, census: Option<Census>, failure: Option<&str>) -> Option<()> {
        let (start, Begun { moment, mut record, room, .. }) = (micros(), begun);
        if let Some(census) = census {
            let (accounted, before) = (census.findings.accounted, self.last.take());
            let last = Last::after(
                before.as_ref(),
                moment,
                describe(census, self.books, &self.origins, &mut record),
                accounted,
            );
            let is_caught = record.holders.first().is_some_and(|leader| self.catcher.has_caught(&leader.key));
            self.hold.has_seen(failure.is_none() && last.is_explained && is_caught);
            if last.complete_next && room.fits_complete_census() && !before.is_some_and(|it| it.moment.complete) {
                self.books.with(Ledger::hurry);
            }
            self.last = Some(last);
            let holders = record.holders.iter().rev().map(|holder| &holder.allocated);
            let sites = holders.chain(record.garbage.iter().map(|garbage| &garbage.allocated)).flatten();
            self.books.with(|ledger| sites.for_each(|site| ledger.meter_site(site.id)));
        }
        if let Some(reason) = failure {
            log::warn!("an investigation was cut short: {reason}");
        }
        record.failure = failure.map(str::to_owned);
        record.pause_micros += micros() - start;
        log::info!("a census of {} objects kept the program for {} µs", record.objects, record.pause_micros);
        self.books.with(|ledger| {
            ledger.pace.budget.spent += record.pause_micros;
            ledger.write(&Record::Investigation(record));
        })
    }
}

fn start_meters(books: &Books, suspects: &[Suspect]) {
    for suspect in suspects.iter().rev() {
        if let Some(Collection { address, kind, length_offset }) = suspect.collection {
            books.with(|ledger| ledger.meter_items(&suspect.holder.key, Peeked { address, kind, length_offset }));
        }
    }
}
