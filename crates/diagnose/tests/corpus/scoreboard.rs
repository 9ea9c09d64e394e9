//! What the judge says of each recording, kept as a snapshot so that any change to the judge shows as a diff.

use std::fmt::Write;

use leakline_diagnose::Settings;
use leakline_report::{Kind, Verdict, units};
use rayon::prelude::*;

use crate::stored::{ALL, Stored, report};

struct Row {
    is_leak: bool,
    is_right: bool,
    text: String,
}

/// With `EXPLAIN` set to a part of some runs' names, it also prints all that was considered in those.
fn row(stored: &Stored) -> Row {
    let explains =
        std::env::var("EXPLAIN").is_ok_and(|part| format!("{}/{}", stored.archive, stored.name).contains(&part));
    let report = report(&stored.job, &Settings { explains, ..Settings::default() });
    let faults = stored.answer.faults(&report);
    let mut text = format!("{}: {}", stored.name, report.verdict.name());
    for finding in &report.findings {
        let place = finding.location.as_ref().map(ToString::to_string).unwrap_or_default();
        let (holder, rate) =
            (finding.holder.as_deref().unwrap_or("?"), units::bytes(finding.bytes_per_step.unwrap_or(0)));
        let proven = if finding.proven_bytes.is_some() { ", proven" } else { "" };
        write!(text, " [{} {holder} at {}, {rate}{proven}]", finding.kind.name(), place.rsplit('/').next().unwrap())
            .unwrap();
    }
    if !faults.is_empty() {
        text = format!("WRONG ({}) {text}", faults.join(", "));
    }
    if let Some(considered) = &report.considered {
        let subjects = considered.iter().map(|it| {
            let reasons = [&it.reasons_for[..], &it.reasons_against].concat().join("; ");
            format!("\n  {} {} {:?}: {reasons}", it.outcome, it.subject, it.bytes_per_step)
        });
        println!("{text} in {:?} steps{}", report.steps, subjects.collect::<String>());
    }
    Row { is_leak: stored.answer.verdict == Verdict::Leak, is_right: faults.is_empty(), text }
}

#[test]
fn scoreboard() {
    let (mut totals, mut details) = (String::new(), String::new());
    for archive in ALL.chunk_by(|one, next| one.archive == next.archive) {
        let (name, rows) = (&archive[0].archive, archive.par_iter().map(row).collect::<Vec<_>>());
        let score = |is_leak| {
            let rows = || rows.iter().filter(|row| row.is_leak == is_leak);
            format!("{} of {}", rows().filter(|row| row.is_right).count(), rows().count())
        };
        writeln!(totals, "{name}: named {}, and right about {} others", score(true), score(false)).unwrap();
        for row in &rows {
            writeln!(if row.is_right { &mut details } else { &mut totals }, "  {name}/{}", row.text).unwrap();
        }
    }
    println!("{totals}");
    insta::assert_snapshot!(format!("{totals}\nright:\n{details}"));
}

/// Whether a live heap fragments is chance, so this is the test that such a finding is made.
#[test]
fn small_survivors_that_pin_freed_memory_are_a_finding_and_are_in_the_forecast() {
    let stored =
        ALL.iter().find(|it| it.archive == "cases" && it.name == "small-tensors-pin-freed-heap.leaky.0").unwrap();
    let mut streams = stored.streams.clone();
    streams.iter_mut().flat_map(|stream| &mut stream.gauges).for_each(|gauge| gauge.turns_left = None);
    let report = report(&leakline_diagnose::Job::of(streams), &Settings::default());
    assert_eq!(stored.answer.faults(&report), [""; 0]);
    let [finding] = &report.findings[..] else { panic!("{report:#?}") };
    assert_eq!((finding.kind, finding.proven_bytes), (Kind::Fragmentation, None));
    let forecast = finding.forecast.as_ref().unwrap();
    assert!(forecast.steps_left.unwrap() < forecast.limit_bytes.unwrap() / finding.bytes_per_step.unwrap());
}
