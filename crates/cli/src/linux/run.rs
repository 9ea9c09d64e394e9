//! `leakline run`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use leakline_diagnose::Job;
use leakline_monitor::Role;
use leakline_recording::folder;
use leakline_report::{Note, Verdict};

use crate::host::crowding;
use crate::host::launch::{self, Launcher};
use crate::host::lookout::Lookout;
use crate::host::metrics::{self, Figures};
use crate::output::{Output, say};
use crate::{FAILED, Installation, destination};

#[derive(clap::Args)]
#[command(
    override_usage = "leakline run [OPTIONS] SCRIPT [ARGS]...\n       leakline run [OPTIONS] -m MODULE [ARGS]...\n       leakline run [OPTIONS] -- COMMAND [ARGS]..."
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    metrics: metrics::Argument,
    /// The folder to record in
    #[arg(short = 'o', long = "output", value_name = "DIR", default_value = folder::DEFAULT)]
    folder: PathBuf,
    /// Stop the program after this many steps, and report
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,
    /// Run a module, as `python -m` does
    #[arg(short = 'm')]
    module: bool,
    /// The script, module or command, and its arguments; `-` reads the script from stdin
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub(crate) fn run(arguments: &mut Arguments, words: &[OsString], installation: &Installation) -> Result<i32> {
    arguments.output.configure()?;
    let command = command_line(arguments, words, installation)?;
    let inputs = destination::named_by(&command, Path::new("."));
    let files = arguments.output.files.check(&inputs)?.beside_a_program();
    let mut metrics = arguments.metrics.check(&inputs, &files)?;
    let mut launcher = launcher(&command, &arguments.folder);
    launcher.settings.stop_after = arguments.steps;
    let recording = launcher.folder();
    let mut lookout = Lookout::new();
    let role = Role::Main { outputs: &files.paths(), warn: say };
    let status = launcher.run(installation, role, || lookout.consider(recording.as_deref(), &mut metrics))?;
    let present = |recording: &PathBuf| {
        crowding::warning(&arguments.folder, recording).inspect(|line| say(line));
        for line in launch::unfollowed(recording) {
            say(&line);
        }
        let mut report = crate::with_patches(&Job::read(recording)?, false);
        metrics.set(Figures::of(&report));
        if lookout.has_warned() && report.verdict != Verdict::Leak {
            report
                .notes
                .push(Note::new("The earlier warning is withdrawn: that memory was released, or stopped growing."));
        }
        arguments.output.present_aside(report, &files)
    };
    let own_status = crate::without_panic(|| recording.as_ref().map_or(Ok(0), present)).unwrap_or_else(|error| {
        say(&format!("error: {error:#}"));
        // The program's status is not leakline's to spoil, unless a verdict was asked for.
        if arguments.output.is_asked_for() { FAILED } else { 0 }
    });
    metrics.finish().inspect(|failure| say(failure));
    Ok(match (status.code(), status.signal()) {
        (Some(0), _) => own_status,
        (Some(code), _) => code,
        (None, signal) => {
            signal.into_iter().for_each(leakline_monitor::die_by);
            128 + signal.unwrap_or(0)
        }
    })
}

fn command_line(arguments: &Arguments, words: &[OsString], installation: &Installation) -> Result<Vec<OsString>> {
    let program = &arguments.program;
    let python = OsString::from(&installation.python);
    if arguments.module {
        return Ok([&[python, "-m".into()], &program[..]].concat());
    }
    if program[0] == "-" {
        return Ok([&[python], &program[..]].concat());
    }
    let first = Path::new(&program[0]);
    let after_dashes = words[..words.len() - program.len()].last().is_some_and(|word| word == "--");
    let is_script = first.extension().is_some_and(|extension| extension == "py");
    let on_path = || {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(first).is_file())
    };
    if !is_script && (after_dashes || (!first.exists() && on_path())) {
        return Ok(program.clone());
    }
    if !first.exists() {
        bail!("cannot run {}: there is no such file", first.display());
    }
    if first.extension().is_some_and(|extension| extension == "ipynb") {
        bail!(
            "{} is a notebook: put `%load_ext leakline` in it and `%%leakline` on the training cell, or use `leakline check`",
            first.display()
        );
    }
    Ok([&[python], &program[..]].concat())
}

/// Having nowhere to record is no reason to keep the program from running.
fn launcher(command: &[OsString], folder: &Path) -> Launcher {
    Launcher::new(command, folder).unwrap_or_else(|error| {
        let in_spare = |mut spare: tempfile::TempDir| {
            Launcher::new(command, spare.path()).inspect(|_| spare.disable_cleanup(true))
        };
        let launcher = tempfile::Builder::new()
            .prefix("leakline-")
            .tempdir()
            .and_then(in_spare)
            .unwrap_or_else(|_| Launcher::unrecorded(command));
        let instead = launcher.folder().map_or_else(
            || "the program runs without leakline".to_owned(),
            |it| format!("recording in {} instead", it.display()),
        );
        say(&format!("cannot write in {}: {error}; {instead}", folder.display()));
        launcher
    })
}
