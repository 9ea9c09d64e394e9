//! `leakline live`, and the view of a running job that other commands share with it.

mod display;
mod plain;
mod reader;
mod screen;
mod source;
mod status;
mod view;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use leakline_monitor::Interrupt;
use leakline_recording::folder;
use leakline_report::Report;

use self::display::{Display, Wish};
use self::reader::{Reader, Update};
use self::source::Source;
use crate::host::metrics::{self, Figures, Metrics};
use crate::output::Output;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    metrics: metrics::Argument,
    /// A recording, or a folder of them, of which the latest is taken
    #[arg(default_value = folder::DEFAULT)]
    recording: PathBuf,
}

pub(crate) struct Options<'a> {
    /// The caller's, so that it decides what Ctrl-C does before and after.
    pub(crate) interrupt: &'a Interrupt,
    /// It is kept current, and marked as final at the end.
    pub(crate) metrics: &'a mut Metrics,
    pub(crate) deadline: Option<Instant>,
}

pub(crate) struct Ending {
    pub(crate) reason: Reason,
    /// The job that was followed, which may no longer be the latest in its folder.
    pub(crate) source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// A key, a signal, or the closing of the terminal.
    User,
    JobEnded,
    Deadline,
    /// `is_done` said so.
    Done,
}

pub(crate) fn live(arguments: &mut Arguments) -> Result<i32> {
    arguments.output.configure()?;
    let inputs = [&arguments.recording];
    let files = arguments.output.files.check(&inputs)?;
    let mut metrics = arguments.metrics.check(&inputs, &files)?;
    crate::ensure_recorded(&arguments.recording)?;
    let interrupt = Interrupt::listen()?;
    let options = Options { interrupt: &interrupt, metrics: &mut metrics, deadline: None };
    let Ending { reason, mut source } = follow(&arguments.recording, options, |_| false)?;
    interrupt.stop_listening()?;
    if reason == Reason::User {
        crate::output::say("stopped following; the job goes on");
    }
    arguments.output.present(crate::with_patches(&source.read()?, false), &files)
}

/// Shows the latest job under `recording`, which must have a stream already, until there is a [`Reason`] to stop.
///
/// `is_done` is asked after each fresh diagnosis, in the calling thread. Keys wait for it, and it must not print. Its
/// report is of the steps so far, so it can be healthy without an end, and it has no peak.
pub(crate) fn follow(
    recording: &Path,
    Options { interrupt, metrics, deadline }: Options<'_>,
    mut is_done: impl FnMut(&Report) -> bool,
) -> Result<Ending> {
    let mut source = Source::latest(recording)?;
    let reader = Reader::start(source.clone())?;
    let mut display = Display::new();
    let mut until_end = || loop {
        if let Some(Update { status, source: latest }) = reader.fresh()? {
            source = latest;
            metrics.set(Figures::so_far(&status.interim));
            match (is_done(&status.interim.report), status.is_running) {
                (_, false) => return Ok(Reason::JobEnded),
                (true, _) => return Ok(Reason::Done),
                _ => display.set(status),
            }
        }
        if let Some(failure) = metrics.keep_current() {
            display.warn(failure);
        }
        if display.attend()? == Wish::Quit || interrupt.came() {
            return Ok(Reason::User);
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(Reason::Deadline);
        }
    };
    let reason: Result<Reason> = until_end();
    if let Some(failure) = metrics.finish() {
        display.warn(failure);
    }
    Ok(Ending { reason: reason?, source })
}
