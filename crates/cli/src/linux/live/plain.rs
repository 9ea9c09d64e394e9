//! The view without a terminal: a line when something changes, and otherwise seldom.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use leakline_diagnose::usage::Usage;
use leakline_report::{Finding, units};

use super::status::{Status, seconds_left};
use crate::output::say;

const LONGEST_SILENCE: Duration = Duration::from_mins(5);
const MOST_FINDINGS: usize = 5;
const MOST_MEMORIES: usize = 4;

/// What was last printed.
pub(super) struct Said {
    time: Instant,
    word: &'static str,
    /// Each finding's holder and line. Its figures change all the time.
    subjects: BTreeSet<Vec<String>>,
    seconds_left: Option<f64>,
    has_largest: bool,
}

pub(super) fn print_if_new(status: &Status, said: &mut Option<Said>) {
    let largest = &status.interim.report.largest_holders;
    for holder in largest.iter().take(MOST_FINDINGS).filter(|_| !said.as_ref().is_some_and(|it| it.has_largest)) {
        let what = leakline_render::large_holder(holder);
        say(format!("largest now: {} in {}  {what}", units::bytes(holder.bytes), holder.path).trim_end());
    }
    let findings = || status.interim.report.findings.iter().take(MOST_FINDINGS);
    let now = Said {
        time: Instant::now(),
        word: status.word(),
        subjects: findings().map(subject).collect(),
        seconds_left: status.most_urgent().and_then(seconds_left),
        has_largest: !largest.is_empty(),
    };
    if said.as_ref().is_some_and(|said| !now.is_news_after(said)) {
        return;
    }
    let progress = Some(status.progress()).filter(|it| !it.is_empty()).map(|it| it + ": ").unwrap_or_default();
    let mut lines: Vec<String> = findings().map(sentence).collect();
    lines.extend(lines.is_empty().then(|| status.summary().to_owned()));
    for line in lines {
        say(&format!("{progress}{}: {line}", status.word()));
    }
    if !status.usage.is_empty() {
        say(&format!("{progress}memory: {}", memories(&status.usage)));
    }
    *said = Some(now);
}

impl Said {
    fn is_news_after(&self, before: &Self) -> bool {
        let has_halved = self.seconds_left.zip(before.seconds_left).is_some_and(|(now, then)| now < then / 2.0);
        self.word != before.word
            || self.subjects != before.subjects
            || self.has_largest != before.has_largest
            || has_halved
            || self.time - before.time >= LONGEST_SILENCE
    }
}

fn subject(finding: &Finding) -> Vec<String> {
    let holder = finding.holder.as_ref().map(|holder| format!("held by {holder}"));
    holder.into_iter().chain(finding.location.as_ref().map(|location| format!("see {location}"))).collect()
}

fn sentence(finding: &Finding) -> String {
    let place = leakline_render::whereabouts(finding).map(|place| format!("in {place}"));
    let parts = [Some(finding.title.clone()), leakline_render::outlook(finding), place];
    parts.into_iter().flatten().chain(subject(finding)).collect::<Vec<_>>().join("; ")
}

/// The largest user of each memory.
fn memories(all: &[Usage]) -> String {
    let mut largest: BTreeMap<&str, &Usage> = BTreeMap::new();
    for usage in all {
        let known = largest.entry(&usage.memory).or_insert(usage);
        *known = if usage.bytes() > known.bytes() { usage } else { known };
    }
    // The host's name sorts after the devices'.
    let shown = largest.values().rev().take(MOST_MEMORIES).rev();
    let mut parts: Vec<String> =
        shown.map(|it| format!("{} {} in {}", it.memory, units::bytes(it.bytes()), it.process)).collect();
    parts.extend((all.len() > parts.len()).then(|| format!("{} more", all.len() - parts.len())));
    parts.join(", ")
}
