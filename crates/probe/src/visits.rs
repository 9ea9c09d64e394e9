//! What `leakline attach` asks of a running process. Each visit is a short-lived thread of its own.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leakline_heap::{Held, Question};
use leakline_investigation::{Others, let_others_run};
use leakline_ledger::{Birth, Ledger};
use leakline_recording::{LargeHolder, Record};
use leakline_runtime::mode::{self, Mode};
use leakline_runtime::python::Gil;
use leakline_runtime::{fault, hooks};
use leakline_system::attachment::{self, Beginning};

use crate::options::Options;
use crate::probe::{ALLOWANCE, Probe, Start};

/// How long the end waits for an investigation that is under way, and for its turn.
const LANDING_TIME: Duration = Duration::from_secs(5);
const TURN_TIME: Duration = Duration::from_secs(2);

/// Tries `work` until it succeeds or `time` has passed. The program goes on meanwhile.
fn keep_trying<R>(gil: Gil<'_>, time: Duration, mut work: impl FnMut() -> Option<R>) -> Option<R> {
    let start = Instant::now();
    loop {
        match work() {
            None if start.elapsed() < time => let_others_run(gil),
            result => return result,
        }
    }
}

/// Whom the probe records for.
pub(crate) struct Employer {
    folder: PathBuf,
    pub(crate) is_attached: bool,
}

impl Probe {
    pub(crate) fn employer(&self) -> Option<Employer> {
        let of = |options: &Options| Employer { folder: options.folder.clone(), is_attached: options.is_attached };
        mode::is(Mode::On).then(|| self.legacy.with(|legacy| legacy.as_ref().map(|it| of(&it.options))))??
    }

    /// Ends what an earlier `leakline attach` began.
    pub(crate) fn dismiss(&self, gil: Gil<'_>, is_due: impl Fn(&Path) -> bool) {
        let is_attached = || self.employer().is_some_and(|it| it.is_attached && is_due(&it.folder));
        keep_trying(gil, TURN_TIME, || {
            if is_attached() {
                self.detach(gil);
            }
            (!is_attached()).then_some(())
        });
    }

    pub(crate) fn attach(&'static self, gil: Gil<'_>, options: &Options, beginning: Beginning) -> Result<(), String> {
        // An idle process has not noticed that the last one is gone.
        self.dismiss(gil, |folder| !attachment::is_wanted(folder));
        let birth = if beginning.is_forked { Birth::Forked(None) } else { Birth::Launched };
        let start = Start { birth, allowance: ALLOWANCE, inherits_hooks: false, micros: beginning.micros };
        let begin = || match self.employer() {
            // It was forked from a process that had the probe.
            Some(Employer { folder, .. }) if folder == options.folder => Ok(()),
            Some(Employer { folder, .. }) => {
                Err(format!("leakline is recording it already: see `leakline live {}`", folder.display()))
            }
            None => self.begin(gil, options.clone(), start).inspect(|()| {
                self.books.with(Ledger::come_of_age);
                hooks::step_aside();
            }),
        };
        let outcome = keep_trying(gil, TURN_TIME, || self.scanning.try_with(|_| begin()));
        outcome.unwrap_or_else(|| Err("another thread of leakline's is at work in it".to_owned()))
    }

    pub(crate) fn record_largest(&self, gil: Gil<'_>, count: usize) {
        let ask = || leakline_investigation::ask(gil, &self.books, Question::Largest(count), Others::GoOn);
        match fault::guarded(ask) {
            Some(Ok(held)) => {
                let describe = |Held { path, detail, bytes, .. }| LargeHolder { path, detail, bytes };
                self.books.with(|ledger| ledger.write(&Record::Largest(held.into_iter().map(describe).collect())));
            }
            Some(Err(reason)) => log::warn!("the largest holders were not listed: {reason}"),
            None => {}
        }
    }

    /// Ends the recording in `folder`, with the investigation that is under way.
    pub(crate) fn wind_up(&self, gil: Gil<'_>, folder: &Path) {
        let is_ours = || self.employer().is_some_and(|it| it.folder == folder);
        let has_landed = || self.with_session(|session| session.investigator.has_landed(gil)) == Some(true);
        keep_trying(gil, LANDING_TIME, || (!is_ours() || has_landed()).then_some(()));
        self.dismiss(gil, |it| it == folder);
    }
}
