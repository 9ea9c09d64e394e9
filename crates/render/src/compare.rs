//! What changed between two reports. The JSON form is a public contract: add fields, never change them.

use std::collections::{BTreeMap, BTreeSet};

use leakline_report::{Finding, Kind, Location, Note, Peak, Report, Timeline, Verdict, units};
use serde::Serialize;

use crate::phrases;

const FORMAT: u32 = 1;
/// Of each sort, this many are shown.
pub(crate) const MOST_SHIFTS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub format: u32,
    pub outcome: Outcome,
    pub before: Run,
    pub after: Run,
    /// New ones first, then those still there, then those gone.
    pub findings: Vec<Change>,
    /// The parts of the peak, and the modules' activations, that differ. The largest difference comes first.
    pub parts: Vec<Shift>,
    pub modules: Vec<Shift>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Shift {
    pub name: String,
    pub bytes_before: u64,
    pub bytes_after: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The later run is healthy and the earlier one had a fault.
    Fixed,
    /// The later run has no fault, and none was found before.
    Healthy,
    Better,
    Same,
    Worse,
    /// One of the runs is too short to compare with the other.
    Inconclusive,
}

/// One side of a comparison.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Run {
    pub subject: String,
    pub verdict: Verdict,
    pub steps: Option<u64>,
    /// Summed over the findings, and zero for a healthy run.
    pub bytes_per_step: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// The fullest device's peak, or else `peak_bytes`.
    pub headline_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    New,
    StillThere,
    /// Not in the later report, which proves nothing if that one is inconclusive.
    Gone,
}

/// One finding, as the later report describes it unless it is gone.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub status: Status,
    pub kind: Kind,
    pub title: String,
    pub holder: Option<String>,
    pub location: Option<Location>,
    pub bytes_per_step_before: Option<u64>,
    pub bytes_per_step_after: Option<u64>,
}

pub fn compare(before: &Report, after: &Report) -> Comparison {
    let mut unmatched: Vec<&Finding> = before.findings.iter().collect();
    let mut findings = Vec::new();
    for later in &after.findings {
        let earlier = unmatched.iter().position(|earlier| same_cause(earlier, later)).map(|at| unmatched.remove(at));
        findings.push(Change {
            bytes_per_step_before: earlier.and_then(|earlier| earlier.bytes_per_step),
            bytes_per_step_after: later.bytes_per_step,
            ..change(if earlier.is_some() { Status::StillThere } else { Status::New }, later)
        });
    }
    let gone =
        |earlier: &Finding| Change { bytes_per_step_before: earlier.bytes_per_step, ..change(Status::Gone, earlier) };
    findings.extend(unmatched.into_iter().map(gone));
    findings.sort_by_key(|change| change.status);

    let peaks =
        before.at_peak.as_ref().zip(after.at_peak.as_ref()).filter(|(before, after)| before.memory == after.memory);
    let shifted = |figures| peaks.map(|(before, after)| shifts(before, after, figures)).unwrap_or_default();
    let (parts, modules) = (shifted(by_part), shifted(by_module));
    let (before, after) = (run(before), run(after));
    Comparison { format: FORMAT, outcome: outcome(&before, &after, &findings), before, after, findings, parts, modules }
}

fn by_part(peak: &Peak) -> BTreeMap<String, u64> {
    peak.parts.iter().map(|part| (part.what.clone(), part.bytes)).collect()
}

/// What each module made itself. The two reports' lists of modules may be split at different depths, and their trees are not.
fn by_module(peak: &Peak) -> BTreeMap<String, u64> {
    let (mut paths, mut bytes) = (Vec::<String>::new(), BTreeMap::new());
    for branch in &peak.by_module {
        let around = branch.parent.and_then(|parent| paths.get(parent)).cloned();
        if branch.is_part && branch.name == "activations" {
            bytes.extend(around.clone().filter(|path| !path.is_empty()).map(|path| (path, branch.bytes)));
        }
        paths.push(
            around
                .map(|path| format!("{path}.{}", branch.name).trim_start_matches('.').replace(".[", "["))
                .unwrap_or_default(),
        );
    }
    bytes
}

fn shifts(before: &Peak, after: &Peak, figures: fn(&Peak) -> BTreeMap<String, u64>) -> Vec<Shift> {
    // A smaller share of the tensors is not worth a row.
    const LEAST_SHARE: u64 = 100;
    let least = before.tensor_bytes.max(after.tensor_bytes) / LEAST_SHARE;
    let (before, after) = (figures(before), figures(after));
    let shift = |name: &String| {
        let [bytes_before, bytes_after] = [&before, &after].map(|it| it.get(name).copied().unwrap_or(0));
        Shift { name: name.clone(), bytes_before, bytes_after }
    };
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let mut shifts: Vec<Shift> =
        names.into_iter().map(shift).filter(|it| it.bytes_before.abs_diff(it.bytes_after) > least).collect();
    shifts.sort_by_key(|it| std::cmp::Reverse(it.bytes_before.abs_diff(it.bytes_after)));
    shifts
}

impl Shift {
    pub(crate) fn difference(&self) -> String {
        units::signed_bytes(self.bytes_after.checked_signed_diff(self.bytes_before).unwrap_or(i64::MAX))
    }
}

impl Comparison {
    /// The later report, with what has changed as its first notes, and with the timelines of both runs.
    pub fn as_report(&self, before: &Report, after: &Report) -> Report {
        let mut report = after.clone();
        let earlier = format!("Before, the verdict was {}: {}.", before.verdict.name(), before.summary);
        let changes = self.findings.iter().map(|change| {
            let word = phrases::change_word(change.status, after.verdict);
            Note {
                text: format!("One finding is {word}: {}.", change.title),
                location: change.location.clone(),
                rule: None,
            }
        });
        let listed = |(what, shifts): (&str, &[Shift])| {
            let shifts: Vec<_> =
                shifts.iter().take(MOST_SHIFTS).map(|it| format!("`{}` {}", it.name, it.difference())).collect();
            (!shifts.is_empty()).then(|| Note::new(format!("{what} changed at the peak: {}.", shifts.join(", "))))
        };
        let shifts = [("These parts", &self.parts[..]), ("These modules' activations", &self.modules)]
            .into_iter()
            .filter_map(listed);
        report.notes.splice(0..0, std::iter::once(Note::new(earlier)).chain(changes).chain(shifts));
        let labelled = |(when, report): (&'static str, &Report)| {
            let label = move |it: Timeline| Timeline { process: format!("{when}: {}", it.process), ..it };
            report.timelines.clone().into_iter().map(label)
        };
        report.timelines = [("after", after), ("before", before)].into_iter().flat_map(labelled).collect();
        report
    }
}

/// Lines move when code is edited, so a finding with no holder, as in a snapshot, is known by its line's text.
fn same_cause(one: &Finding, other: &Finding) -> bool {
    fn site(finding: &Finding) -> Option<(&str, Option<&String>)> {
        let location = finding.location.as_ref()?;
        let text = location.source.as_deref().map(str::trim);
        Some((text.unwrap_or(&location.file), location.function.as_ref()))
    }
    let same_site = || one.memory == other.memory && site(one) == site(other);
    one.kind == other.kind && one.holder == other.holder && (one.holder.is_some() || same_site())
}

fn change(status: Status, finding: &Finding) -> Change {
    Change {
        status,
        kind: finding.kind,
        title: phrases::title(finding),
        holder: finding.holder.clone(),
        location: finding.location.clone(),
        bytes_per_step_before: None,
        bytes_per_step_after: None,
    }
}

fn run(report: &Report) -> Run {
    Run {
        subject: report.subject.clone(),
        verdict: report.verdict,
        steps: report.steps,
        bytes_per_step: report.bytes_per_step().or((report.verdict == Verdict::Healthy).then_some(0)),
        peak_bytes: report.peak_bytes,
        headline_bytes: report.headline_bytes(),
    }
}

fn outcome(before: &Run, after: &Run, findings: &[Change]) -> Outcome {
    // Rates are estimates, and two runs of one program differ by less than this.
    const NOISE: f64 = 1.25;
    let any = |status| findings.iter().any(|change| change.status == status);
    let rates = before.bytes_per_step.zip(after.bytes_per_step).map(|(before, after)| (before as f64, after as f64));
    match (before.verdict, after.verdict) {
        (Verdict::Leak | Verdict::OutOfMemory, Verdict::Healthy) => Outcome::Fixed,
        (_, Verdict::Healthy) => Outcome::Healthy,
        (Verdict::Inconclusive, _) | (_, Verdict::Inconclusive) => Outcome::Inconclusive,
        (Verdict::Healthy, _) => Outcome::Worse,
        _ if rates.is_some_and(|(before, after)| after > before * NOISE) => Outcome::Worse,
        _ if rates.is_some_and(|(before, after)| after * NOISE < before) => Outcome::Better,
        _ => match (any(Status::New), any(Status::Gone)) {
            (true, false) => Outcome::Worse,
            (false, true) => Outcome::Better,
            _ => Outcome::Same,
        },
    }
}
