//! Diagnosis: a pure function from a recording to a report. docs/architecture.md says how a verdict is reached.

mod assess;
mod blame;
mod books;
mod cards;
mod causes;
mod clock;
mod device_rate;
mod ending;
mod facts;
mod families;
mod forecast;
mod job;
mod judge;
mod ledger;
mod merge;
mod outside;
mod peak;
mod process;
mod ray;
mod rounds;
mod shape;
mod shortage;
mod space;
mod step_loop;
mod stores;
mod summary;
mod thresholds;
mod timelines;
mod tracks;
pub mod usage;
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
    /// For a reader that only asks what grows.
    pub skips_peak: bool,
    /// For a job that is known to be running. It is judged by its steps so far, and needs no end to be healthy.
    pub is_running: bool,
    pub thresholds: Thresholds,
    /// A rule to leave out. The corpus test shows with this that each one is needed.
    pub without: Option<Rule>,
}

/// `is_ignored` says whether a source line asks that findings of a kind on it be left out.
pub fn diagnose(job: &Job, settings: &Settings, is_ignored: &(dyn Fn(&str, Kind) -> bool + Sync)) -> Report {
    let thresholds = &settings.thresholds;
    let merge::Merged { mut causes, mut notes, doubts, considered, holders } = merge::all(job, settings);
    for cause in causes.extract_if(.., |cause| {
        let source = cause.finding.location.as_ref().and_then(|location| location.source.as_deref());
        source.is_some_and(|source| is_ignored(source, cause.finding.kind))
    }) {
        notes.push(summary::ignored(&cause.finding));
    }
    let unseen = cards::unseen_growth(job, thresholds);
    let has_growth = !causes.is_empty() || unseen.is_some();
    let shortage = match shortage::fatal_failure(job) {
        Some(_) => shortage::on_device(job, &causes, unseen.as_ref(), thresholds),
        None => shortage::on_host(job, thresholds).filter(|_| !has_growth),
    };
    // The device is full, and not of these.
    for cause in causes.iter_mut().filter(|it| shortage.is_some() && it.space.device().is_some()) {
        cause.finding.forecast = None;
    }
    // A launcher starts its ranks one by one, so only processes that pile up during the steps count.
    let leader = job.leader().filter(|leader| leader.steps as f64 >= thresholds.least_steps && causes.is_empty());
    // Ray starts workers whenever it sees fit.
    let piling = leader
        .filter(|_| !ray::is_used(job))
        .and_then(|leader| outside::piling_processes(job.launch_of(leader)?, leader.main_loop()?.window(), thresholds));
    let gap = summary::gap(job, doubts, settings);
    let verdict = match () {
        () if shortage.is_some() && piling.is_none() => Verdict::OutOfMemory,
        () if has_growth || piling.is_some() => Verdict::Leak,
        () if gap.is_some() => Verdict::Inconclusive,
        () => Verdict::Healthy,
    };
    let gap = gap.filter(|_| verdict == Verdict::Inconclusive);
    let peak = if settings.skips_peak || job.was_attached_to() { None } else { peak::explain(job, holders) };
    let mut report = summary::report(job, settings, verdict, gap, &causes, peak);
    report.notes.splice(0..0, notes);
    report.considered = settings.explains.then_some(considered);
    let mut growth: Vec<_> = causes.into_iter().map(|cause| cause.finding).collect();
    if let Some(cards::Unseen { finding, .. }) = unseen {
        growth.insert(growth.partition_point(|it| it.bytes_per_step >= finding.bytes_per_step), finding);
    }
    report.findings = piling.into_iter().chain(shortage).chain(growth).collect();
    report.findings.first().inspect(|first| report.summary.clone_from(&first.title));
    report
}
