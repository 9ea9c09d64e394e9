//! Questions that tracing can answer besides which line changes a holder. Each is asked once in a process.

mod closers;
mod handlers;
mod pages;
mod study;
mod takers;

use leakline_heap::Findings;
use leakline_ledger::{Books, Ledger};

use self::closers::Closers;
use self::handlers::Handlers;
use self::pages::{Among, Pages};
pub(crate) use self::study::Event;
use self::study::Study;
use self::takers::Takers;

/// The studies that are under way end when tracing has taken this long.
const MOST_MICROS: u64 = 600_000;
/// Slower growth than this, in bytes a step, is not worth one.
const LEAST_PER_STEP: u64 = 4000;
const LEAST_GARBAGE: i64 = 4 << 20;
const LEAST_MAPPED: u64 = 4 << 20;
/// A study that finds nothing is tried this often.
const MOST_TRIES: usize = 3;

#[derive(Default)]
pub(crate) struct Studies {
    running: Vec<Box<dyn Study>>,
    micros: u64,
    /// The name of each that has begun, and of each that has found its answer.
    begun: Vec<String>,
    answered: Vec<String>,
    /// In mappings, and outside every allocator.
    first_resident: Option<[u64; 2]>,
}

impl Studies {
    pub(crate) fn are_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Begins those that a census calls for. `steps` are those since the one before.
    pub(crate) fn begin(&mut self, books: &Books, findings: &Findings, steps: u64) {
        let (leading, least) = (findings.suspects.first(), LEAST_PER_STEP * steps.max(1));
        let mut lost = findings.orphans.first().into_iter().chain(leading.and_then(|it| it.lost.as_ref()));
        let lost = lost.find(|it| it.orphans.bytes >= least.max(leading.map_or(0, |it| it.holder.growth as u64)));
        let now = books.with(|it| [it.resident_in_mappings(), it.resident_outside_allocators()]).unwrap_or_default();
        let first = *self.first_resident.get_or_insert(now);
        let has_risen = |&(at, _): &(usize, Among)| now[at] >= first[at] + LEAST_MAPPED;
        let pages = [Among::Mappings, Among::All].into_iter().enumerate().find(has_risen).map(|(_, among)| among);
        let dispatching = books.with(|ledger| Ledger::dispatching_loop(ledger)).flatten();
        let garbage =
            findings.garbage.as_ref().filter(|it| it.garbage.bytes >= LEAST_GARBAGE && !it.kinds.classes.is_empty());
        let wanted: [Option<Box<dyn Study>>; 4] = [
            garbage.map(|it| Box::new(Closers::new(it.kinds.clone())) as _),
            lost.map(|it| Box::new(Takers::new(it.orphans.key(), it.kind)) as _),
            pages.map(|among| Box::new(Pages::new(among)) as _),
            dispatching.map(|it| Box::new(Handlers::new(it)) as _),
        ];
        for study in wanted.into_iter().flatten() {
            let name = study.name();
            let is_new = !self.answered.contains(&name) && self.running.iter().all(|it| it.name() != name);
            if is_new && self.begun.iter().filter(|it| **it == name).count() < MOST_TRIES {
                self.begun.push(name);
                self.running.push(study);
                self.micros = 0;
            }
        }
    }

    pub(crate) fn follow(&mut self, event: &Event<'_>) {
        for study in self.running.extract_if(.., |study| !study.follow(event)).collect::<Vec<_>>() {
            self.conclude(study, event.books);
        }
    }

    pub(crate) fn interrupt(&mut self) {
        self.running.iter_mut().for_each(|study| study.interrupt());
    }

    pub(crate) fn spend(&mut self, micros: u64, books: &Books) {
        self.micros += micros;
        if self.micros >= MOST_MICROS {
            self.end(books);
        }
    }

    pub(crate) fn end(&mut self, books: &Books) {
        for study in std::mem::take(&mut self.running) {
            self.conclude(study, books);
        }
    }

    fn conclude(&mut self, mut study: Box<dyn Study>, books: &Books) {
        let answer = study.answer(books);
        log::info!("the study of {} took {} µs; answered: {}", study.name(), self.micros, answer.is_some());
        if let Some(record) = answer {
            self.answered.push(study.name());
            books.with(|ledger| ledger.write(&record));
        }
    }
}
