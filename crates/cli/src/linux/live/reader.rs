//! Reads and diagnoses the recording again and again, in a thread, so that keys and drawing never wait for it.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::source::Source;
use super::status::Status;

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// The job may need every core, so diagnosing takes at most one part in this many of the time.
const SHARE: u32 = 20;
/// A shared file system may fail a read and serve the next.
const MOST_FAILURES: u32 = 3;

pub(super) struct Update {
    pub(super) status: Status,
    pub(super) source: Source,
}

/// Its thread is not waited for. It ends when it next has something to hand over.
pub(super) struct Reader(Receiver<Result<Update>>);

impl Reader {
    pub(super) fn start(mut source: Source) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(0);
        let repeat = move || {
            let mut failures_left = 0;
            loop {
                let start = Instant::now();
                let update = read(&mut source);
                let next = start + SHORTEST_WAIT.max(start.elapsed() * SHARE);
                if update.is_err() && failures_left > 0 {
                    failures_left -= 1;
                } else if sender.send(update).is_ok() {
                    failures_left = MOST_FAILURES;
                } else {
                    return;
                }
                std::thread::sleep(next.saturating_duration_since(Instant::now()));
            }
        };
        std::thread::Builder::new().spawn(repeat).context("cannot start a thread to read the recording")?;
        Ok(Self(receiver))
    }

    /// A diagnosis that has not been handed over yet, if there is one.
    pub(super) fn fresh(&self) -> Result<Option<Update>> {
        match self.0.try_recv() {
            Ok(update) => update.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => bail!("this is a bug in leakline; please report it"),
        }
    }
}

fn read(source: &mut Source) -> Result<Update> {
    // Asked first, so that the last diagnosis has the last record.
    let was_written = source.is_being_written();
    let job = source.read()?;
    let status = Status::of(&job, was_written && !job.has_exited());
    Ok(Update { status, source: source.clone() })
}
