//! `leakline watch`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leakline_monitor::{Interrupt, Surveyor};
use leakline_recording::{Launch, Stream};
use leakline_report::Verdict;
use leakline_system::process;

use crate::destination;
use crate::host::interim::Interim;
use crate::host::metrics::{self, Figures};
use crate::output::{Output, say};

const SURVEYS: u32 = 120;
const DEFAULT_SECONDS: u32 = 30;
const SHORTEST_WAIT: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    metrics: metrics::Argument,
    /// How long to watch; Ctrl-C reports sooner
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SECONDS, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// The job's first process; all below it are watched too
    pid: u32,
}

pub(crate) fn watch(arguments: &mut Arguments) -> Result<i32> {
    arguments.output.configure()?;
    let (pid, length) = (arguments.pid, Duration::from_secs(arguments.seconds.into()));
    ensure!(process::resident(pid, false).is_some(), "there is no running process {pid}");
    let (interrupt, surveyor, start) = (Interrupt::listen()?, Surveyor::new(pid, true), Instant::now());
    let command = process::command(pid);
    let inputs = destination::named_by(&command, Path::new(&format!("/proc/{pid}/cwd")));
    let files = arguments.output.files.check(&inputs)?;
    let mut metrics = arguments.metrics.check(&inputs, &files)?;
    let rerun = rerun(&command);
    let mut stream = Stream { launch: Some(Launch { command, pid, ..Launch::default() }), ..Stream::default() };
    say(&format!("watching process {pid} for {} s; Ctrl-C reports sooner", arguments.seconds));
    let mut next = Duration::ZERO;
    while start.elapsed() < length && !interrupt.came() {
        if start.elapsed() >= next {
            let survey = surveyor.survey();
            if survey.processes.first().is_none_or(|first| first.pid != pid) {
                // What it freed as it ended would look like a fall.
                stream.surveys.truncate(stream.surveys.len().saturating_sub(3));
                break;
            }
            stream.surveys.push(survey);
            next = start.elapsed() + length / SURVEYS;
            if metrics.is_wanted() {
                let report = leakline_diagnose::diagnose_from_outside(&stream, &rerun);
                // Over a few seconds, loading a batch looks like a leak.
                let is_tentative =
                    report.verdict == Verdict::Leak && start.elapsed().as_secs() < DEFAULT_SECONDS.into();
                metrics.set(Figures::so_far(&Interim { report, is_tentative }));
            }
        }
        metrics.keep_current().inspect(|failure| say(failure));
        std::thread::sleep(SHORTEST_WAIT);
    }
    let report = leakline_diagnose::diagnose_from_outside(&stream, &rerun);
    metrics.set(Figures::of(&report));
    metrics.finish().inspect(|failure| say(failure));
    arguments.output.present(report, &files)
}

fn rerun(command: &[String]) -> String {
    let short = |word: &'_ String| {
        if word.starts_with('/') {
            Path::new(word).file_name().map(|it| it.to_string_lossy().into_owned())
        } else {
            None
        }
    };
    let program = command
        .first()
        .map(|first| short(first).filter(|name| name.starts_with("python")).unwrap_or_else(|| first.clone()));
    let words = program.iter().chain(command.iter().skip(1)).map(String::as_str);
    format!("leakline run -- {}", shlex::try_join(words).unwrap_or_default())
}
