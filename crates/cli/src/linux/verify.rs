//! Tries a patch: reruns the recorded command as it is and as patched, and compares growth and results.

use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use leakline_diagnose::Job;
use leakline_monitor::Role;
use leakline_patch::Plan;
use leakline_report::{Finding, Report, Verdict, units};
use rustix::process::{Pid, Signal};

use crate::Installation;
use crate::host::launch::Launcher;
use crate::output::{agrees, say};
use crate::recorded::{Recorded, Verification};

/// Names the folder of a trial, whose file `patches` lists real paths, each ended by a NUL. The first one's patched
/// text is in the file `0`, and so on.
const TRIAL_VARIABLE: &str = "LEAKLINE_TRIAL";
/// How many steps of growth a trial covers at first. A leak that comes once an epoch needs more.
const STEPS: u64 = 40;
const MOST_LENGTHENINGS: u32 = 3;
/// With gradients off, PyTorch picks kernels that round differently, so outputs may differ by this part.
const OUTPUT_TOLERANCE: f64 = 1e-4;
/// A patched run may be this many times as far from the nearer of two unpatched runs as those are from each other.
const SPREAD: f64 = 3.0;

/// What one rerun gave.
struct Trial {
    report: Report,
    /// Why it did not reach its last step.
    failure: Option<String>,
    losses: Vec<f64>,
    outputs: Vec<f64>,
}

impl Trial {
    /// A device's kernels add up their parts in an order that changes from run to run, whatever the seed.
    fn loss_tolerance(&self) -> f64 {
        if self.report.devices.is_empty() { 0.0 } else { OUTPUT_TOLERANCE }
    }
}

/// `unpatched` are the findings that the plan leaves alone, and that may go on growing. Unless `yes`, the user is asked
/// first.
pub(crate) fn verify(
    recorded: &Recorded,
    plan: &Plan,
    unpatched: &[&Finding],
    yes: bool,
    installation: &Installation,
) -> Result<Verification> {
    let directory = recorded.directory.display();
    ensure!(recorded.directory.is_dir(), "the program cannot be run again: it ran in {directory}, which is not here");
    ask(recorded, yes)?;
    // The last recorded step is left out, so that the program never gets to what comes after its loop.
    let most = recorded.report.steps.unwrap_or(0).saturating_sub(1);
    let since = recorded.report.findings.iter().filter_map(|finding| finding.since_step).max().unwrap_or(0);
    let lengths = (0..=MOST_LENGTHENINGS).map(|times| (since.saturating_sub(2) + STEPS * 4u64.pow(times)).min(most));
    let mut lengths: Vec<u64> = lengths.filter(|&steps| steps >= 5).collect();
    lengths.dedup();
    let rate = |trial: &Trial| {
        let patched =
            trial.report.findings.iter().filter(|it| !unpatched.iter().any(|other| other.holder == it.holder));
        patched.map(|finding| finding.bytes_per_step.unwrap_or(0)).reduce(u64::saturating_add)
    };
    let mut verdict = Verification::failed("the recorded run had too few steps to be run again and stopped early");
    for steps in lengths {
        say(&format!("running {} as it is, and as patched", units::plural(steps, "step")));
        let before = trial(recorded, None, steps, installation)?;
        if let Some(failure) = before.failure {
            return Ok(Verification::failed(format!("without the patch, {failure}")));
        }
        let Some(rate_before) = rate(&before) else {
            verdict = Verification::failed(format!(
                "the leak did not show in {} without the patch",
                units::plural(steps, "step")
            ));
            continue;
        };
        let after = trial(recorded, Some(plan), steps, installation)?;
        if let Some(failure) = &after.failure {
            return Ok(Verification::failed(format!("with the patch, {failure}")));
        }
        let remaining = rate(&after);
        let growth = format!(
            "{} per step -> {}",
            units::bytes(rate_before),
            remaining.map_or_else(|| "0".to_owned(), units::bytes)
        );
        let what = if before.losses.is_empty() { "outputs" } else { "losses" };
        let same = match difference(&before, &after) {
            None if before.losses.is_empty() && before.outputs.is_empty() => {
                return Ok(Verification::failed(format!("{growth}; no loss or model output was seen to compare")));
            }
            None if before.losses.is_empty() => "outputs the same".to_owned(),
            None if before.losses.iter().zip(&after.losses).any(|(one, other)| one.to_bits() != other.to_bits()) => {
                "losses the same but for rounding".to_owned()
            }
            None => "losses identical".to_owned(),
            Some(difference) => {
                say("the results differ, so it runs once more as it is, to see how much they differ anyway");
                let again = trial(recorded, None, steps, installation)?;
                if self::difference(&before, &again).is_none() {
                    return Ok(Verification::failed(format!("{growth}; {difference}")));
                }
                if !is_within_spread(&after, &before, &again) {
                    let text = "the program is not repeatable, and the patched run lies outside the spread of two unpatched ones";
                    return Ok(Verification::failed(format!("{growth}; {text}")));
                }
                format!("the program is not repeatable; {what} within the spread of two unpatched runs")
            }
        };
        let text = format!("{growth}; {same} over {}", units::plural(steps, "step"));
        if remaining.is_none() && after.report.verdict != Verdict::Inconclusive {
            return Ok(Verification { verified: true, text });
        }
        // A reset at the end of each epoch shows only in a longer trial.
        verdict = Verification::failed(format!("the leak remains: {text}"));
    }
    Ok(verdict)
}

fn ask(recorded: &Recorded, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    let words: Vec<_> = recorded.command.iter().map(|word| word.to_string_lossy()).collect();
    let command = shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default();
    let warning =
        format!("verifying runs `{command}` again, at least twice, and it may write over its own logs and checkpoints");
    ensure!(std::io::stdin().is_terminal(), "{warning}; pass --yes to allow that");
    if !agrees(&format!("{warning}. Go on?"))? {
        bail!("nothing was run");
    }
    Ok(())
}

fn is_within_spread(patched: &Trial, one: &Trial, other: &Trial) -> bool {
    let distance = |one: &[f64], other: &[f64]| {
        let gaps = one.iter().zip(other).map(|(a, b)| if a.to_bits() == b.to_bits() { 0.0 } else { (a - b).abs() });
        gaps.sum::<f64>() / one.len().min(other.len()).max(1) as f64
    };
    let fits = |patched: &[f64], one: &[f64], other: &[f64]| {
        let is_as_long =
            patched.len().abs_diff(one.len()) <= SPREAD as usize * one.len().abs_diff(other.len()) + leeway(one);
        let rounding = OUTPUT_TOLERANCE * distance(one, &vec![0.0; one.len()]);
        is_as_long && distance(patched, one).min(distance(patched, other)) <= SPREAD * distance(one, other) + rounding
    };
    fits(&patched.losses, &one.losses, &other.losses) && fits(&patched.outputs, &one.outputs, &other.outputs)
}

/// A process is stopped a moment into its next step, and a rank may be one step ahead of another.
fn leeway(values: &[f64]) -> usize {
    2 + values.len() / 10
}

fn difference(one: &Trial, other: &Trial) -> Option<String> {
    let first = |what: &str, one: &[f64], other: &[f64], tolerance: f64| {
        let differ = |(a, b): (&f64, &f64)| {
            a.to_bits() != b.to_bits() && ((a - b).abs() > tolerance * a.abs().max(b.abs()) || (a - b).is_nan())
        };
        match one.iter().zip(other).position(differ) {
            Some(at) => Some(format!("the {what} differ from number {} on: {} and {}", at + 1, one[at], other[at])),
            None => (one.len().abs_diff(other.len()) > leeway(one))
                .then(|| format!("the {what} differ in number: {} and {}", one.len(), other.len())),
        }
    };
    first("losses", &one.losses, &other.losses, one.loss_tolerance())
        .or_else(|| first("outputs", &one.outputs, &other.outputs, OUTPUT_TOLERANCE))
}

fn trial(recorded: &Recorded, plan: Option<&Plan>, steps: u64, installation: &Installation) -> Result<Trial> {
    let scratch = tempfile::Builder::new().prefix("leakline-").tempdir().context("cannot make a temporary folder")?;
    let inside = |name: &str| scratch.path().join(name);
    let mut patches = Vec::new();
    for (number, file) in plan.iter().flat_map(|plan| &plan.files).enumerate() {
        std::fs::write(inside(&number.to_string()), &file.patched)?;
        patches.extend(file.path.as_os_str().as_bytes().iter().chain(b"\0"));
    }
    std::fs::write(inside("patches"), patches)?;
    // A program that is stopped dead cannot remove its own temporary files.
    std::fs::create_dir(inside("tmp"))?;
    let mut launcher = Launcher::new(&recorded.command, &inside("recording"))?;
    (launcher.settings.stop_after, launcher.settings.stop_dead) = (Some(steps), true);
    let command = launcher
        .command
        .current_dir(&recorded.directory)
        .env(TRIAL_VARIABLE, scratch.path())
        .env("PYTHONHASHSEED", std::env::var_os("PYTHONHASHSEED").unwrap_or("0".into()))
        .env("TMPDIR", inside("tmp"));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(std::fs::File::create(inside("log"))?).process_group(0);
    let status = launcher.run(installation, Role::Rerun, || {})?;
    let job = Job::read(&inside("recording"))?;
    // Its workers would otherwise wait some seconds for it.
    job.first_pid()
        .and_then(|pid| Pid::from_raw(pid as i32))
        .map(|group| rustix::process::kill_process_group(group, Signal::KILL));
    let report = crate::diagnose(&job);
    if std::os::unix::process::ExitStatusExt::signal(&status) == Some(Signal::INT.as_raw()) {
        bail!("interrupted");
    }
    let failure = (report.steps < Some(steps)).then(|| {
        let log = std::fs::read(inside("log")).unwrap_or_default();
        let last_line =
            String::from_utf8_lossy(&log).lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        format!("{}{last_line}", report.ending.as_deref().unwrap_or("the program ended early"))
    });
    let values = |name: &str| {
        let bytes = std::fs::read(inside(name)).unwrap_or_default();
        bytes.as_chunks().0.iter().map(|&value| f64::from_le_bytes(value)).collect()
    };
    Ok(Trial { report, failure, losses: values("losses"), outputs: values("outputs") })
}
