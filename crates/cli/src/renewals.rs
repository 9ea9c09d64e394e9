//! An attachment may see only a part of one epoch, in which a list that is emptied for the next grows as a leak does.

use std::path::Path;

use leakline_diagnose::Job;
use leakline_report::{Finding, Location, Note, Report, Verdict, units};

/// Turns each finding into a note whose holder the source starts afresh in an outer loop.
pub(crate) fn withdraw(report: &mut Report, job: &Job) {
    let Some((_, folder)) = job.command().filter(|_| job.was_attached_to() && report.verdict == Verdict::Leak) else {
        return;
    };
    let mut notes = Vec::new();
    let mut holders = Vec::new();
    report.findings.retain(|finding| {
        let Some(line) = leakline_patch::renewing_line(finding, crate::patches::sources(Path::new(folder))) else {
            return true;
        };
        holders.extend(finding.holder.clone());
        notes.push(note(finding, line));
        false
    });
    report.notes.splice(0..0, notes);
    if let Some(first) = report.findings.first() {
        report.summary.clone_from(&first.title);
    } else {
        let holders = holders.join("` and `");
        (report.verdict, report.cleared) = (Verdict::Inconclusive, None);
        report.summary = format!("`{holders}` grew while leakline watched, but an outer loop starts it afresh");
    }
}

fn note(finding: &Finding, line: u32) -> Note {
    let Location { file, .. } = finding.location.clone().unwrap_or_default();
    let (holder, rate) = (finding.holder.as_deref().unwrap_or_default(), finding.bytes_per_step.unwrap_or(0));
    let danger = finding.forecast.as_ref().and_then(|it| it.steps_left).map(|steps| {
        format!(" Memory runs out if that line is not reached within about {}.", units::plural(steps, "step"))
    });
    let text = format!(
        "`{holder}` grows {} per step, and {file}:{line} starts it afresh.{} To see that happen, attach for longer with \
        `--seconds`.",
        units::bytes(rate),
        danger.unwrap_or_default()
    );
    Note { location: finding.location.clone(), ..Note::new(text) }
}
