//! Words an analysis as a [`Report`].

mod combine;
pub(crate) mod diff;
mod figures;
mod leak;
mod notes;
mod out_of_memory;
mod peak;
pub(crate) mod ranks;

use leakline_peak::Explanation;
use leakline_report::{Note, Report, Verdict, units};

use crate::analysis::growth::TrendKind;
use crate::analysis::{Analysis, STEPS_TO_JUDGE};
use crate::snapshot::{DeviceRecord, Snapshot};
use crate::stacks::Stacks;

/// One device, and everything that is known about it.
struct Subject<'a> {
    name: String,
    snapshot: &'a Snapshot,
    stacks: &'a Stacks,
    device: &'a DeviceRecord,
    analysis: Analysis,
}

pub(crate) fn report(snapshot: &Snapshot) -> Report {
    let mut parts: Vec<_> = (snapshot.devices.iter())
        .map(|(&index, device)| {
            let analysis = Analysis::of(snapshot, device);
            Subject { name: device_name(index), snapshot, stacks: &snapshot.stacks, device, analysis }.report()
        })
        .collect();
    // A device that no loop touches, such as one that only holds a copy of the weights, has no say in the verdict.
    if parts.iter().any(|part| part.steps.is_some()) {
        let is_idle = |part: &Report| part.steps.is_none() && part.ending.is_none();
        for idle in parts.iter_mut().filter(|part| is_idle(part)) {
            idle.verdict = Verdict::Healthy;
            idle.notes.clear();
        }
    }
    combine::reports(parts).unwrap_or_else(|| Report {
        notes: vec![Note::new(notes::HOW_TO_RECORD)],
        ..Report::new(Verdict::Inconclusive, "the snapshot is empty: PyTorch held no CUDA memory when it was taken")
    })
}

fn device_name(index: u32) -> String {
    format!("cuda:{index}")
}

impl Subject<'_> {
    fn report(&self) -> Report {
        let Self { name, analysis, .. } = self;
        let figures = figures::device(self);
        let Explanation { peak, shares, remedies, .. } = peak::explain(self);
        let peak_bytes = figures.peak.unwrap_or(figures.allocated);
        let mut findings: Vec<_> = analysis.leaks.iter().map(|cause| leak::finding(self, cause)).collect();
        let unexplained = (analysis.failure.as_ref())
            .filter(|failure| !analysis.leaks_explain(failure) && !analysis.may_hide_leak(failure));
        findings.splice(..0, unexplained.map(|failure| out_of_memory::finding(self, failure, &shares)));

        let steps = units::plural(analysis.steps() as u64, "step");
        let (verdict, summary) = match findings.first() {
            Some(top) if unexplained.is_some() => (Verdict::OutOfMemory, top.title.clone()),
            Some(top) if analysis.failure.is_some() => (Verdict::Leak, format!("{}, until it ran out", top.title)),
            Some(top) => (Verdict::Leak, top.title.clone()),
            None if analysis.failure.is_some() => (
                Verdict::Inconclusive,
                format!("{name} ran out, but the history is too short to tell whether it leaked"),
            ),
            None if analysis.history.allocations.len() <= 1 => {
                (Verdict::Inconclusive, "the snapshot holds no history, and one moment cannot show growth".to_owned())
            }
            None if analysis.main_loop().is_none() => {
                (Verdict::Inconclusive, "no repeating steps were found in the history".to_owned())
            }
            None if analysis.steps() < STEPS_TO_JUDGE => {
                (Verdict::Inconclusive, format!("the history holds only {steps}, and {STEPS_TO_JUDGE} are needed"))
            }
            None if self.is_in_doubt() => {
                (Verdict::Inconclusive, format!("{name} rises in the last {steps}, but may be released later"))
            }
            None => (Verdict::Healthy, format!("no growth in {steps}; peak {}", units::bytes(peak_bytes))),
        };
        let ending = analysis.failure.as_ref().map(|failure| {
            format!("{name} ran out of memory when the program asked for {}", units::bytes(failure.shortage.requested))
        });
        Report {
            steps: analysis.main_loop().map(|found| found.marks.len() as u64),
            findings,
            notes: notes::all(self, verdict),
            ending,
            seconds: self.seconds_between(0, self.device.events.len().saturating_sub(1)),
            step_loop: analysis.main_loop().and_then(|found| self.stacks.location(found.stack)),
            peak_bytes: Some(peak_bytes),
            peak: shares,
            at_peak: Some(peak).filter(|it| it.bytes > 0),
            remedies,
            devices: vec![figures],
            timelines: figures::timeline(self).into_iter().collect(),
            ..Report::new(verdict, summary)
        }
    }

    fn is_in_doubt(&self) -> bool {
        let mut trends = self.analysis.other_trends.iter();
        trends.any(|trend| trend.kind == TrendKind::Doubtful && trend.kept >= notes::NOTEWORTHY_BYTES)
    }

    fn seconds_between(&self, first: usize, last: usize) -> Option<f64> {
        let (first, last) = (self.device.events.get(first)?.time, self.device.events.get(last)?.time);
        (0 < first && first < last).then(|| (last - first) as f64 / 1e6)
    }
}
