//! Several files as the ranks of one job.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use leakline_report::{Finding, Note, Report, Verdict};

use super::combine;

/// Takes one report for each file.
pub(crate) fn report(files: &[PathBuf], mut parts: Vec<Report>) -> Report {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let ranks = numbers(files);
    let judged = |verdict| -> Vec<_> {
        ranks.iter().zip(&parts).filter(|(_, part)| part.verdict == verdict).map(|(&rank, _)| rank).collect()
    };
    let (healthy, unjudged) = (judged(Verdict::Healthy), judged(Verdict::Inconclusive));
    for (part, &rank) in parts.iter_mut().zip(&ranks) {
        assign(part, rank);
    }
    let mut whole = combine::reports(parts).unwrap_or_default();
    whole.findings = merge_alike(whole.findings);
    if let Some(process) = whole.findings.first().and_then(|top| top.process.as_ref()) {
        whole.summary = format!("{} ({process})", whole.summary);
    }
    for (some, state) in [(healthy, "Nothing grows on"), (unjudged, "There is too little history to judge")] {
        if !some.is_empty() && some.len() < ranks.len() {
            whole.notes.insert(0, Note::new(format!("{state} {}.", name(&some))));
        }
    }
    whole
}

/// The numbers in the files' names if each has its own, and otherwise their positions.
fn numbers(files: &[PathBuf]) -> Vec<u32> {
    let after_word: fn(&Path) -> Option<u32> = |path| {
        let path = path.to_string_lossy().to_lowercase();
        let rest = path[path.rfind("rank")? + "rank".len()..].trim_start_matches(['_', '-', '=', '.']);
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    let named: Vec<_> = files.iter().filter_map(|path| after_word(path)).collect();
    if named.iter().collect::<BTreeSet<_>>().len() == files.len() { named } else { (0..).take(files.len()).collect() }
}

fn assign(part: &mut Report, rank: u32) {
    part.ending = part.ending.take().map(|ending| format!("on rank {rank}, {ending}"));
    for finding in &mut part.findings {
        finding.ranks = vec![rank];
    }
    for device in &mut part.devices {
        device.rank = Some(rank);
    }
    if let Some(peak) = &mut part.at_peak {
        peak.rank = Some(rank);
    }
    for share in &mut part.peak {
        share.memory = format!("{} of rank {rank}", share.memory);
    }
    for timeline in &mut part.timelines {
        timeline.rank = Some(rank);
        timeline.process = name(&[rank]);
    }
}

/// The same line on several ranks is one cause. Each has its own device to fill, so the first one's rate stands.
fn merge_alike(findings: Vec<Finding>) -> Vec<Finding> {
    let mut merged: Vec<Finding> = Vec::new();
    for finding in findings {
        let is_alike = |other: &&mut Finding| {
            (other.kind, &other.location) == (finding.kind, &finding.location)
                && !finding.ranks.iter().any(|rank| other.ranks.contains(rank))
        };
        match merged.iter_mut().find(is_alike) {
            Some(other) => other.ranks.extend(finding.ranks),
            None => merged.push(finding),
        }
    }
    for finding in &mut merged {
        finding.ranks.sort_unstable();
        finding.process = Some(name(&finding.ranks));
    }
    merged
}

fn name(ranks: &[u32]) -> String {
    match ranks {
        [rank] => format!("rank {rank}"),
        _ if ranks.len() > 8 => format!("{} ranks", ranks.len()),
        _ => format!("ranks {}", ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")),
    }
}
