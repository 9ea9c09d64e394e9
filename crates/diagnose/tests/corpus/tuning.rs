//! No verdict hangs on a fine threshold, and no rule is idle.

use std::fmt::Write;

use leakline_diagnose::{Rule, Settings, Thresholds};
use leakline_report::Verdict;
use rayon::prelude::*;

use crate::stored::{ALL, report};

/// The verdict, and the holder of each finding.
fn verdicts(settings: &Settings) -> Vec<(Verdict, Vec<Option<String>>)> {
    let verdict = |job| {
        let report = report(job, settings);
        (report.verdict, report.findings.into_iter().map(|finding| finding.holder).collect())
    };
    ALL.par_iter().map(|stored| verdict(&stored.job)).collect()
}

fn changed<T: PartialEq>(usual: &[T], other: &[T]) -> usize {
    usual.iter().zip(other).filter(|(usual, other)| usual != other).count()
}

#[test]
fn halving_or_doubling_any_threshold_changes_under_one_verdict_in_fifty() {
    let (usual, mut table) = (verdicts(&Settings::default()), format!("of {} recordings\n", ALL.len()));
    let mut most = 0;
    for ((name, halved), (_, doubled)) in Thresholds::each_scaled(0.5).into_iter().zip(Thresholds::each_scaled(2.0)) {
        let [halved, doubled] = [halved, doubled]
            .map(|thresholds| changed(&usual, &verdicts(&Settings { thresholds, ..Settings::default() })));
        writeln!(table, "{name}: {halved} change if it is halved, {doubled} if doubled").unwrap();
        most = most.max(halved).max(doubled);
    }
    assert!(50 * most < ALL.len(), "{table}");
    insta::assert_snapshot!(table);
}

#[test]
fn leaving_out_any_rule_changes_a_verdict() {
    let usual = verdicts(&Settings::default());
    let is_idle =
        |&&rule: &&Rule| changed(&usual, &verdicts(&Settings { without: Some(rule), ..Settings::default() })) == 0;
    let idle: Vec<&Rule> = Rule::ALL.iter().filter(is_idle).collect();
    assert!(idle.is_empty(), "{idle:?}");
}
