//! The `leakline` command. Each subcommand has a file of its own.

#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "a few shared helpers serve only `run`"))]

mod activity;
pub mod budget;
mod check;
mod clean;
mod compare;
mod destination;
mod fix;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod host;
mod output;
mod patches;
mod precious;
mod recorded;
mod renewals;
mod stored;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};
use leakline_diagnose::{Job, Settings};
use leakline_recording::folder;
use leakline_report::Report;

use self::output::{Output, say, show};

/// The exit status for leakline's own errors.
const FAILED: i32 = 2;

/// The Python that leakline is installed in.
pub struct Installation {
    pub python: PathBuf,
    /// The folder whose `sitecustomize` starts the probe.
    pub boot: PathBuf,
}

/// Finds what leaks in a PyTorch program: what grows, how fast, which object holds it and which line to change.
#[derive(Parser)]
#[command(name = "leakline", bin_name = "leakline", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program unchanged, record it and report on it
    Run(host::RunArguments),
    /// Report on a recording: finished, killed or still being written
    Report {
        #[command(flatten)]
        output: Output,
        /// Also list everything that was considered, with the reasons for and against
        #[arg(long)]
        explain: bool,
        /// A recording, or a folder of them, of which the latest is taken
        #[arg(default_value = folder::DEFAULT)]
        recording: PathBuf,
    },
    /// Look into a Python job that is running already: what grows, what holds it and which line to change
    Attach(host::AttachArguments),
    /// Show a recording as it is written: memory, what grows and the time left
    Live(host::LiveArguments),
    /// Watch a job that was started without leakline: is it leaking, or is that page cache?
    Watch(host::WatchArguments),
    /// Report on CUDA memory snapshots from `torch.cuda.memory._dump_snapshot`
    Snapshot {
        #[command(flatten)]
        output: Output,
        /// Take the files as one job earlier and later, not as ranks
        #[arg(long)]
        diff: bool,
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Find leaks in source files and notebooks, without running them
    Check(check::Arguments),
    /// Explain a rule of `check`, or list them all
    Explain { rule: Option<String> },
    /// Show, verify and apply a patch for the latest run's findings, or for those of `check`
    Fix(fix::Arguments),
    /// Compare two recordings, before and after a change
    Compare(compare::Arguments),
    /// List recordings with their age and size, and delete them if asked
    Clean(clean::Arguments),
    /// Print a script that completes leakline's commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs a command line, whose first word is the program's name, and returns the exit status.
pub fn main(words: &[OsString], installation: &Installation) -> i32 {
    match Cli::try_parse_from(words) {
        Ok(cli) => without_panic(|| dispatch(cli.command, words, installation)).unwrap_or_else(|error| {
            say(&format!("error: {error:#}"));
            FAILED
        }),
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code()
        }
    }
}

/// Rust has printed the panic's message and place by the time that this returns.
fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("this is a bug in leakline; please report it")))
}

fn dispatch(mut command: Command, words: &[OsString], installation: &Installation) -> Result<i32> {
    if let Command::Report { output, .. } | Command::Snapshot { output, .. } = &mut command {
        output.configure()?;
    }
    match command {
        Command::Run(mut arguments) => host::run(&mut arguments, words, installation),
        Command::Report { output, explain, recording } => {
            let files = output.files.check(&[&recording])?;
            output.present(with_patches(&read(&recording)?, explain), &files)
        }
        Command::Attach(mut arguments) => host::attach(&mut arguments, installation),
        Command::Live(mut arguments) => host::live(&mut arguments),
        Command::Watch(mut arguments) => host::watch(&mut arguments),
        Command::Snapshot { output, diff, files: snapshots } => {
            let files = output.files.check(&snapshots)?;
            output.present(leakline_snapshot::diagnose(&snapshots, diff)?, &files)
        }
        Command::Check(arguments) => check::check(&arguments),
        Command::Explain { rule } => show(leakline_check::explain(rule.as_deref())?).map(|()| 0),
        Command::Fix(arguments) => fix::fix(&arguments, installation),
        Command::Compare(arguments) => compare::compare(&arguments),
        Command::Clean(arguments) => clean::clean(&arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "leakline", &mut script);
            show(script).map(|()| 0)
        }
    }
}

fn needs_linux(command: &str) -> String {
    format!(
        "`leakline {command}` needs Linux, such as WSL 2 or a container. On this system, `check`, `fix` and `snapshot` \
        work, and `report` and `compare` read a recording that was made on Linux"
    )
}

fn read(recording: &Path) -> Result<Job> {
    ensure_recorded(recording)?;
    Ok(Job::read(recording)?)
}

/// That the default folder is missing only means that nothing has been run yet.
fn ensure_recorded(recording: &Path) -> Result<()> {
    if recording == Path::new(folder::DEFAULT) && !recording.exists() {
        return Err(leakline_recording::Error::Missing(recording.to_owned()).into());
    }
    Ok(())
}

fn with_patches(job: &Job, explains: bool) -> Report {
    let settings = Settings { explains, ..Settings::default() };
    let mut report = judge(job, &settings);
    host::name_native_frames(&mut report);
    if let Some(invocation) = job.invocation() {
        patches::attach(&mut report, patches::sources(Path::new(&invocation.directory)));
    }
    report
}

pub fn diagnose(job: &Job) -> Report {
    judge(job, &Settings::default())
}

fn judge(job: &Job, settings: &Settings) -> Report {
    let mut report = leakline_diagnose::diagnose(job, settings, &leakline_check::is_suppressed);
    renewals::withdraw(&mut report, job);
    report
}
