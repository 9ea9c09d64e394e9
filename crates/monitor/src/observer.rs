//! What leakline does while the program runs: it surveys the job and writes its own stream.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use leakline_recording::{Record, Writer};
use rustix::process::{Resource, getrlimit};

use crate::Surveyor;

const SHORTEST_WAIT: Duration = Duration::from_millis(200);
/// The wait between two surveys is this part of the time so far, so that a week's run takes a few thousand.
const WAIT_SHARE: u32 = 200;
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Under limits below these, a thread of leakline's could take what the program or the report needs.
const TIGHT_LIMITS: [(Resource, u64); 3] = [(Resource::Nproc, 64), (Resource::As, 1 << 30), (Resource::Data, 1 << 30)];

pub(crate) struct Observer<F> {
    pid: u32,
    writer: Option<Writer>,
    /// Made at the first survey, since opening NVML would slow a short program.
    surveyor: Option<Surveyor>,
    meanwhile: F,
    start: Instant,
    next_survey: Duration,
    has_panicked: bool,
}

impl<F: FnMut() + Send> Observer<F> {
    pub(crate) fn new(pid: u32, writer: Option<Writer>, meanwhile: F) -> Self {
        let start = Instant::now();
        Self { pid, writer, surveyor: None, meanwhile, start, next_survey: SHORTEST_WAIT, has_panicked: false }
    }

    pub(crate) fn record(&mut self, record: &Record) {
        self.writer.take_if(|writer| {
            writer.record(record);
            writer.flush().is_err()
        });
    }

    /// Observes for as long as `work` takes. That is done in a thread, so that a slow disk delays no signal. Where
    /// there can be no thread, it is done in the function that `work` is given and must call now and then.
    pub(crate) fn beside<T>(&mut self, work: impl FnOnce(&dyn Fn()) -> T) -> T {
        let shared = Mutex::new(self);
        let observe = || shared.lock().unwrap_or_else(PoisonError::into_inner).observe();
        let is_tight = |&(resource, least)| getrlimit(resource).current.is_some_and(|limit| limit < least);
        std::thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            let repeat = move || while done.recv_timeout(observe()) == Err(RecvTimeoutError::Timeout) {};
            let has_thread =
                !TIGHT_LIMITS.iter().any(is_tight) && std::thread::Builder::new().spawn_scoped(scope, repeat).is_ok();
            work(&|| {
                if !has_thread {
                    observe();
                }
            })
        })
    }

    /// Does what is due, and returns the time until the next call. A panic ends the observing and nothing else.
    fn observe(&mut self) -> Duration {
        self.has_panicked = self.has_panicked || catch_unwind(AssertUnwindSafe(|| self.do_what_is_due())).is_err();
        self.next_survey.saturating_sub(self.start.elapsed()).clamp(SHORTEST_WAIT / 10, LONGEST_WAIT)
    }

    fn do_what_is_due(&mut self) {
        if self.start.elapsed() >= self.next_survey {
            let survey = self.surveyor.get_or_insert_with(|| Surveyor::new(self.pid, false)).survey();
            self.record(&Record::Survey(survey));
            self.next_survey = self.start.elapsed() + SHORTEST_WAIT.max(self.start.elapsed() / WAIT_SHARE);
        }
        (self.meanwhile)();
    }
}
