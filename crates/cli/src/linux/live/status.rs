//! What there is to show of a job at one moment, and the words that both displays use for it.

use leakline_diagnose::Job;
use leakline_diagnose::usage::{self, Usage};
use leakline_report::{Finding, Verdict, units};

use crate::host::interim::Interim;

pub(super) struct Status {
    pub(super) interim: Interim,
    pub(super) usage: Vec<Usage>,
    pub(super) is_running: bool,
}

impl Status {
    pub(super) fn of(job: &Job, is_running: bool) -> Self {
        Self { interim: Interim::of(job, is_running), usage: usage::of(job), is_running }
    }

    pub(super) fn word(&self) -> &'static str {
        match self.interim.report.verdict {
            Verdict::Leak if self.interim.is_tentative => "possible leak",
            Verdict::Leak => "leak",
            Verdict::Healthy => "healthy so far",
            Verdict::OutOfMemory => "out of memory",
            Verdict::Inconclusive => "undecided",
        }
    }

    /// What follows [`Self::word`].
    pub(super) fn summary(&self) -> &str {
        let report = &self.interim.report;
        // A report's own words for these are about a run that is over.
        match report.steps {
            _ if report.verdict != Verdict::Inconclusive => &report.summary,
            None => "waiting for a Python process",
            Some(0) => "waiting for the first step",
            Some(_) => &report.summary,
        }
    }

    /// The finding that reaches a limit first.
    pub(super) fn most_urgent(&self) -> Option<&Finding> {
        let timed = self.interim.report.findings.iter().filter_map(|it| Some((it, seconds_left(it)?)));
        timed.min_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(finding, _)| finding)
    }

    /// "step 1,200, 4 min".
    pub(super) fn progress(&self) -> String {
        let report = &self.interim.report;
        let step = report.steps.filter(|&steps| steps > 0).map(|steps| format!("step {}", units::count(steps)));
        let latest = self.usage.iter().filter_map(|usage| usage.readings.last()).map(|reading| reading.seconds);
        let time = latest.chain(report.seconds).reduce(f64::max).map(units::duration);
        step.into_iter().chain(time).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn seconds_left(finding: &Finding) -> Option<f64> {
    finding.forecast.as_ref()?.seconds_left.filter(|seconds| seconds.is_finite())
}
