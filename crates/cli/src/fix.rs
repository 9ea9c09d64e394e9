//! `leakline fix`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use leakline_patch::{Plan, Proposal};
use leakline_recording::folder;
use leakline_report::{Finding, Report};
use serde::Serialize;

use crate::destination::{self, Destinations};
use crate::output::{self, say, show};
use crate::recorded::{Recorded, Verification};
use crate::{Installation, check, host, patches};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Apply the patch; with --verify, only if it is verified
    #[arg(long)]
    write: bool,
    /// Rerun the recorded command for a few steps, as it is and as patched
    #[arg(long)]
    verify: bool,
    /// Rerun without asking
    #[arg(long, short)]
    yes: bool,
    /// Also write the findings, the patch and what was verified as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the findings, with their patches, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The recording to take the findings and the command from
    #[arg(long, value_name = "DIR", default_value = folder::DEFAULT)]
    recording: PathBuf,
    /// Patch what `leakline check` finds here, instead of the recording's findings
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    report: &'a Report,
    patch: Option<String>,
    may_change_behaviour: bool,
    /// Unknown unless `--verify` was given.
    verified: Option<bool>,
    verification: Option<&'a str>,
    written: bool,
}

pub(crate) fn fix(arguments: &Arguments, installation: &Installation) -> Result<i32> {
    ensure!(host::HAS_PROBE || !arguments.verify, crate::needs_linux("fix --verify"));
    let recorded =
        (arguments.paths.is_empty() || arguments.verify).then(|| Recorded::read(&arguments.recording)).transpose()?;
    let mut inputs = [arguments.paths.as_slice(), std::slice::from_ref(&arguments.recording)].concat();
    inputs.extend(recorded.iter().flat_map(|it| destination::named_by(&it.command, &it.directory)));
    let files = Destinations::check(arguments.json.as_deref(), arguments.html.as_deref(), &inputs)?;
    let (report, root) = if let Some(recorded) = recorded.as_ref().filter(|_| arguments.paths.is_empty()) {
        (recorded.report.clone(), patches::sources(&recorded.directory).to_owned())
    } else {
        let outcome =
            check::findings(&leakline_check::Options { paths: arguments.paths.clone(), ..Default::default() })?;
        ensure!(!outcome.has_failed, check::NOTHING_CHECKED);
        (outcome.report, PathBuf::from("."))
    };
    // Verifying shows that growth has gone, and what is held for nothing does not grow.
    let held = report.at_peak.as_ref().filter(|_| report.findings.is_empty() && !arguments.verify);
    let findings = held.map_or(&report.findings, |peak| &peak.held_for_nothing);
    findings.iter().try_for_each(|finding| patches::ensure_unchanged(finding, &root))?;
    let plan = leakline_patch::plan(findings, &root);
    describe(findings, &plan);
    let diff = plan.diff();
    // A patch that is piped must keep every byte; on a terminal, control characters must not act.
    show(if std::io::stdout().is_terminal() { output::visible_lines(&diff).into_bytes() } else { plan.exact_diff() })?;
    let verification = match recorded.filter(|_| arguments.verify) {
        None => None,
        Some(_) if plan.is_empty() => Some(Verification::failed("there is no patch to try")),
        Some(recorded) => {
            let unpatched =
                report.findings.iter().zip(&plan.proposals).filter(|it| matches!(it.1, Proposal::NoPatch { .. }));
            let unpatched: Vec<_> = unpatched.map(|it| it.0).collect();
            Some(host::verify(&recorded, &plan, &unpatched, arguments.yes, installation)?)
        }
    };
    let verified = verification.as_ref().map(|it| it.verified);
    if let Some(it) = &verification {
        say(&format!("{}: {}", if it.verified { "verified" } else { "not verified" }, it.text));
    }
    let written = arguments.write && !plan.is_empty() && verified != Some(false);
    if written {
        plan.write()?;
        plan.files.iter().for_each(|file| say(&format!("wrote {}", file.name)));
    } else if !plan.is_empty() && verified != Some(false) {
        say("nothing was changed; `leakline fix --write` applies this");
    }
    let outcome = Outcome {
        report: &report,
        patch: (!plan.is_empty()).then_some(diff),
        may_change_behaviour: plan
            .proposals
            .iter()
            .any(|it| matches!(it, Proposal::Patch { may_change_behaviour: true, .. })),
        verified,
        verification: verification.as_ref().map(|it| it.text.as_str()),
        written,
    };
    files.write(&outcome, &report)?;
    Ok(0)
}

fn describe(findings: &[Finding], plan: &Plan) {
    if findings.is_empty() {
        say("there are no findings, so there is nothing to fix");
    }
    for (finding, proposal) in findings.iter().zip(&plan.proposals) {
        let place = finding.location.as_ref().map_or_else(|| finding.title.clone(), ToString::to_string);
        say(&match proposal {
            Proposal::Patch { description, may_change_behaviour: false } => format!("{place}: {description}"),
            Proposal::Patch { description, .. } => format!("{place}: {description} (may change behaviour)"),
            Proposal::NoPatch { reason } => format!("{place}: no patch: {reason}"),
        });
    }
}
