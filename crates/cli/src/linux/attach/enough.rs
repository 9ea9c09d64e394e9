//! When an attachment has seen enough.

use std::time::Duration;

use leakline_report::{Finding, Report, Verdict};

/// A list that is emptied now and then looks like a leak at first, so no leak is sure sooner.
const LEAST_TIME: Duration = Duration::from_secs(10);
const LEAST_STEPS: u64 = 20;
/// Without `--seconds`, it watches for this long, and up to the longest time if the steps are slow.
const USUAL_TIME: Duration = Duration::from_secs(30);
pub(super) const LONGEST_TIME: Duration = Duration::from_mins(10);

/// A job is never surely healthy, since a leak may come once an epoch.
pub(super) fn is_sure(report: &Report, watched: Duration) -> bool {
    let is_whole = |it: &Finding| it.holder.is_some() && it.location.is_some() && it.proven_bytes.is_some();
    report.verdict == Verdict::Leak
        && watched >= LEAST_TIME
        && report.steps >= Some(LEAST_STEPS)
        && report.findings.iter().all(is_whole)
}

pub(super) fn has_had_its_time(report: &Report, watched: Duration) -> bool {
    watched >= USUAL_TIME && !report.steps.is_some_and(|steps| (1..LEAST_STEPS).contains(&steps))
}

#[cfg(test)]
mod tests {
    use leakline_report::Location;

    use super::*;

    #[test]
    fn a_leak_is_sure_only_with_its_line_its_proof_and_some_time() {
        let (holder, location) = (Some("kept".to_owned()), Some(Location::default()));
        let whole = Finding { holder, location, proven_bytes: Some(1 << 30), ..Finding::default() };
        let report = |finding| Report { steps: Some(500), findings: vec![finding], ..Report::new(Verdict::Leak, "") };
        assert!(is_sure(&report(whole.clone()), LEAST_TIME));
        assert!(!is_sure(&report(whole.clone()), LEAST_TIME / 2));
        assert!(!is_sure(&report(Finding { proven_bytes: None, ..whole }), USUAL_TIME));
    }

    #[test]
    fn slow_steps_are_waited_for_and_a_job_with_none_is_not() {
        let is_over = |steps| has_had_its_time(&Report { steps: Some(steps), ..Report::default() }, USUAL_TIME);
        assert_eq!([0, 3, 500].map(is_over), [true, false, true]);
    }
}
