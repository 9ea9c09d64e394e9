//! Diagnosis: a pure function from a recording to a report. docs/architecture.md says how a verdict is reached.

mod assess;
mod blame;
mod books;
mod causes;
mod clock;
mod ending;
mod facts;
mod families;
mod forecast;
mod job;
mod judge;
mod ledger;
mod merge;
mod outside;
mod process;
mod rounds;
mod shape;
mod space;
mod step_loop;
mod stores;
mod summary;
mod thresholds;
mod timelines;
mod tracks;
mod words;

pub use assess::Rule;
pub use job::Job;
use leakline_report::{Kind, Report, Verdict};
pub use outside::diagnose_from_outside;
pub use thresholds::Thresholds;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Whether the report is to list everything that was considered.
    pub explains: bool,
    pub thresholds: Thresholds,
    /// A rule to leave out. The corpus test shows with this that each one is needed.
    pub without: Option<Rule>,
}

/// `is_ignored` says whether a source line asks that findings of a kind on it be left out.
pub fn diagnose(job: &Job, settings: &Settings, is_ignored: &(dyn Fn(&str, Kind) -> bool + Sync)) -> Report {
    let thresholds = &settings.thresholds;
    let merge::Merged { mut causes, mut notes, doubts, considered } = merge::all(job, settings);
    for cause in causes.extract_if(.., |cause| {
        let source = cause.finding.location.as_ref().and_then(|location| location.source.as_deref());
        source.is_some_and(|source| is_ignored(source, cause.finding.kind))
    }) {
        notes.push(summary::ignored(&cause.finding));
    }
    let shortage = ending::shortage(job, &causes, thresholds);
    // A launcher starts its ranks one by one, so only processes that pile up during the steps count.
    let leader = job.leader().filter(|leader| leader.steps as f64 >= thresholds.least_steps && causes.is_empty());
    let piling = leader
        .and_then(|leader| outside::piling_processes(job.launch_of(leader)?, leader.main_loop()?.window(), thresholds));
    let gap = summary::gap(job, doubts, thresholds);
    let verdict = match () {
        () if !causes.is_empty() || piling.is_some() => Verdict::Leak,
        () if shortage.is_some() => Verdict::OutOfMemory,
        () if gap.is_some() => Verdict::Inconclusive,
        () => Verdict::Healthy,
    };
    let mut report = summary::report(job, settings, verdict, gap.filter(|_| verdict == Verdict::Inconclusive), &causes);
    report.notes.splice(0..0, notes);
    report.considered = settings.explains.then_some(considered);
    report.findings = causes.into_iter().map(|cause| cause.finding).chain(piling).chain(shortage).collect();
    report.findings.first().inspect(|first| report.summary.clone_from(&first.title));
    report
}
