//! `leakline attach`.

mod crew;
mod enough;
mod log;
mod place;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use leakline_diagnose::Job;
use leakline_inject as inject;
use leakline_monitor::Interrupt;
use leakline_recording::folder;
use leakline_report::{Note, Report, Verdict, units};
use leakline_system::{process, settings};

use self::crew::Crew;
use self::log::Log;
use self::place::Place;
use crate::host::metrics::{self, Figures, Metrics};
use crate::host::{PROBE_FILE, crowding, live};
use crate::output::{Output, say};
use crate::{Installation, destination};

/// How long the first answer may take, how long the others are waited for after it, and those at the end.
const FOR_FIRST_ANSWER: Duration = Duration::from_secs(30);
const FOR_OTHER_ANSWERS: Duration = Duration::from_secs(2);
const FOR_LAST_ANSWERS: Duration = Duration::from_secs(8);
/// The wait between two surveys is this part of the time so far, within these bounds.
const WAIT_SHARE: u32 = 200;
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    metrics: metrics::Argument,
    /// The folder to record in
    #[arg(short = 'o', long = "output", value_name = "DIR", default_value = folder::DEFAULT)]
    folder: PathBuf,
    /// The longest time to watch [default: 30, and more if steps are slow]
    #[arg(long, value_name = "N", value_parser = seconds)]
    seconds: Option<Duration>,
    /// The job's first process; the Python processes below it are looked into too
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: u32,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().filter(|&it: &f64| it > 0.0 && it <= f64::from(u32::MAX));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| anyhow!("it must be a number of seconds above zero"))
}

pub(crate) fn attach(arguments: &mut Arguments, installation: &Installation) -> Result<i32> {
    arguments.output.configure()?;
    let pid = arguments.pid;
    let python = first_python(pid)?;
    let inputs = destination::named_by(&process::command(pid), Path::new(&format!("/proc/{pid}/cwd")));
    let files = arguments.output.files.check(&inputs)?;
    let mut metrics = arguments.metrics.check(&inputs, &files)?;
    let launch = settings::launch_name();
    let recording = std::path::absolute(arguments.folder.join(&launch))?;
    folder::prepare(&arguments.folder)
        .and_then(|()| folder::prepare(&recording))
        .with_context(|| format!("cannot write in {}: name another folder with `-o`", arguments.folder.display()))?;
    let interrupt = Interrupt::listen()?;
    let outcome = Place::find(python, &recording, &installation.boot.with_file_name(PROBE_FILE)).and_then(|place| {
        let notes = record(arguments, &place, launch, &interrupt, &mut metrics)?;
        place.fetch(&recording).context("cannot fetch the recording from the job's temporary folder").map(|()| notes)
    });
    interrupt.stop_listening()?;
    if outcome.is_err() && !Job::read(&recording).is_ok_and(|job| job.has_processes()) {
        _ = std::fs::remove_dir_all(&recording);
    }
    let notes = outcome?;
    crowding::warning(&arguments.folder, &recording).inspect(|line| say(line));
    let mut report = crate::with_patches(&Job::read(&recording)?, false);
    admit(&mut report, notes);
    metrics.set(Figures::of(&report));
    metrics.finish().inspect(|failure| say(failure));
    arguments.output.present(report, &files)
}

/// The first process of the job that can be attached to. Nothing is changed in finding it.
fn first_python(root: u32) -> Result<u32> {
    ensure!(process::age(root).is_some(), "there is no running process {root}");
    crew::let_come_of_age(root);
    let mut first_refusal = None;
    for pid in crew::candidates(root) {
        match inject::check(pid) {
            Ok(()) => return Ok(pid),
            Err(inject::Error::Gone | inject::Error::NotPython) => {}
            Err(error) => first_refusal = first_refusal.or(Some(refusal(pid, &error.to_string()))),
        }
    }
    let refusal = first_refusal.unwrap_or_else(|| format!("process {root} is not Python, and has none below it"));
    bail!("{refusal}. Nothing was changed. `leakline watch {root}` can still tell from outside whether memory grows")
}

fn refusal(pid: u32, reason: &str) -> String {
    format!("cannot attach to process {pid}: {reason}")
}

/// Returns a note for each process that was left out.
fn record(
    arguments: &Arguments,
    place: &Place,
    launch: String,
    interrupt: &Interrupt,
    metrics: &mut Metrics,
) -> Result<Vec<Note>> {
    let cannot_write = || format!("cannot write in {}", place.jobs_view.display());
    let mut log = Log::begin(arguments.pid, &place.own_view, &launch).with_context(cannot_write)?;
    let mut crew = Crew::new(arguments.pid, place, launch);
    crew.enlist();
    crew.await_answers(|crew, waited| {
        interrupt.came() || waited > if crew.attached() == 0 { FOR_FIRST_ANSWER } else { FOR_OTHER_ANSWERS }
    });
    if crew.attached() == 0 {
        let (pid, reason) = crew.left_out().pop_first().unwrap_or((arguments.pid, inject::Error::Gone.to_string()));
        bail!(refusal(pid, &reason));
    }
    let processes = if crew.attached() == 1 { "process" } else { "processes" };
    say(&format!("attached to {} Python {processes}; Ctrl-C reports sooner", units::count(crew.attached() as u64)));
    let start = Instant::now();
    let deadline = Some(start + arguments.seconds.unwrap_or(enough::LONGEST_TIME));
    let is_done = |report: &Report| {
        enough::is_sure(report, start.elapsed())
            || (arguments.seconds.is_none() && enough::has_had_its_time(report, start.elapsed()))
    };
    let followed = std::thread::scope(|scope| {
        let (_following, done) = mpsc::channel();
        let (log, crew) = (&mut log, &mut crew);
        std::thread::Builder::new().spawn_scoped(scope, move || keep_up(log, crew, &done))?;
        live::follow(&place.own_view, live::Options { interrupt, metrics, deadline }, is_done)
    });
    let left_out = crew.left_out();
    crew.dismiss(FOR_LAST_ANSWERS);
    followed.and_then(|_| log.end().with_context(cannot_write))?;
    Ok(left_out.iter().map(|(pid, reason)| Note::new(format!("Process {pid} was left out: {reason}."))).collect())
}

/// Surveys the job, and brings in the processes that it starts.
fn keep_up(log: &mut Log, crew: &mut Crew<'_>, done: &Receiver<()>) {
    let start = Instant::now();
    let wait = || (start.elapsed() / WAIT_SHARE).clamp(SHORTEST_WAIT, LONGEST_WAIT);
    while log.survey().unwrap_or(false) && done.recv_timeout(wait()) == Err(RecvTimeoutError::Timeout) {
        crew.enlist();
    }
}

/// The leak may be in a process that was left out.
fn admit(report: &mut Report, left_out: Vec<Note>) {
    if report.verdict == Verdict::Healthy && !left_out.is_empty() {
        report.verdict = Verdict::Inconclusive;
        report.summary = format!("leakline could not see all of the job, and in the rest it found {}", report.summary);
    }
    report.notes.splice(0..0, left_out);
}
