//! A diagnosis of a job that may still be running, and how far it can be trusted.

use leakline_diagnose::{Job, Settings};
use leakline_report::{Kind, Report, Verdict};

/// Growth is certain enough to speak of after this many steps and bytes, or sooner if the end is near.
const CERTAIN_STEPS: u64 = 20;
const CERTAIN_BYTES: u64 = 32 << 20;

pub(crate) struct Interim {
    /// It has no peak and no patches, which take long to make.
    pub(crate) report: Report,
    /// Whether the report's leak rests on too little to raise an alarm while the job goes on.
    pub(crate) is_tentative: bool,
}

impl Interim {
    pub(crate) fn of(job: &Job, is_running: bool) -> Self {
        let settings = Settings { skips_peak: true, explains: true, is_running, ..Settings::default() };
        let report = crate::judge(job, &settings);
        let is_tentative = is_running && report.verdict == Verdict::Leak && !is_certain(&report, job.has_run_a_model());
        Self { report, is_tentative }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        if self.is_tentative { Verdict::Inconclusive } else { self.report.verdict }
    }
}

fn is_certain(report: &Report, has_run_a_model: bool) -> bool {
    report.findings.first().is_some_and(|finding| {
        let steps = report.steps.unwrap_or(0).saturating_sub(finding.since_step.unwrap_or(0));
        let grown = finding.bytes_per_step.unwrap_or(0).saturating_mul(steps);
        let soon = finding.forecast.as_ref().and_then(|it| it.steps_left).is_some_and(|left| left < 10 * steps);
        // Without a holder, it may yet be a library's cache warming up.
        let scale = if finding.proven_bytes.is_some() || finding.kind == Kind::CopyOnWrite { 1 } else { 8 };
        // A loop with no model may be loading data, if it has an end or a model is still to come.
        let may_be_set_up = !has_run_a_model && (finding.forecast.is_none() || report.versions.contains_key("torch"));
        soon || (!may_be_set_up && steps >= CERTAIN_STEPS && grown >= scale * CERTAIN_BYTES)
    })
}
