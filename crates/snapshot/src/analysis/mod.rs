//! Judges one device of a snapshot.

pub(crate) mod causes;
pub(crate) mod failure;
pub(crate) mod growth;
pub(crate) mod history;
mod period;
mod resizing;
pub(crate) mod steps;

use hashbrown::HashSet;
use leakline_pytorch::shortage;

use crate::snapshot::{DeviceRecord, Snapshot};
use crate::stacks::StackId;
use causes::Cause;
use failure::Failure;
use growth::{Trend, TrendKind};
use history::{History, Pile};
use steps::Loop;

/// The fewest steps from which anything is concluded.
pub(crate) const STEPS_TO_JUDGE: usize = 5;

pub(crate) struct Analysis {
    pub history: History,
    /// In the order in which they ran.
    pub loops: Vec<Loop>,
    /// Largest first.
    pub leaks: Vec<Cause>,
    /// Growth that is too slow to be a finding.
    pub trickles: Vec<Cause>,
    /// Rises that are not known to be leaks, largest first.
    pub other_trends: Vec<Trend>,
    pub older_pile: Option<Pile>,
    pub failure: Option<Failure>,
}

impl Analysis {
    pub(crate) fn of(snapshot: &Snapshot, device: &DeviceRecord) -> Self {
        let history = History::replay(device, &snapshot.stacks);
        let failure = Failure::find(snapshot, device, &history);
        let loops = if history.lacks_frees { Vec::new() } else { steps::find(snapshot, device, &history) };
        let failed_at = failure.as_ref().map(|failure| failure.at);
        let (growing, mut other_trends): (Vec<_>, Vec<_>) = growth::find(&history, &snapshot.stacks, &loops, failed_at)
            .into_iter()
            .partition(|trend| trend.kind == TrendKind::Growing);
        other_trends.sort_by_key(|trend| std::cmp::Reverse(trend.kept));
        let (leaks, trickles) = causes::group(growing, &snapshot.stacks).into_iter().partition(Cause::is_significant);
        let older_pile = history.older_pile(&snapshot.stacks);
        Self { history, loops, leaks, trickles, other_trends, older_pile, failure }
    }

    /// The loop that the report counts: the one that leaks most, or else the longest.
    pub(crate) fn main_loop(&self) -> Option<&Loop> {
        let leaking = self.leaks.first().map(|leak| &self.loops[leak.loop_index]);
        leaking.or_else(|| self.loops.iter().max_by_key(|found| found.marks.len()))
    }

    pub(crate) fn steps(&self) -> usize {
        self.main_loop().map_or(0, |found| found.marks.len())
    }

    pub(crate) fn leaking_stacks(&self) -> HashSet<StackId> {
        self.leaks.iter().flat_map(|leak| &leak.stacks).copied().collect()
    }

    /// Whether memory ran out with much of it in one pile, which the history is too short to show growing or not.
    pub(crate) fn may_hide_leak(&self, failure: &Failure) -> bool {
        matches!(failure.shortage.cause(), shortage::Cause::StepTooBig | shortage::Cause::ModelTooBig)
            && self.steps() < STEPS_TO_JUDGE
            && self.older_pile.as_ref().is_some_and(|pile| pile.bytes >= failure.shortage.allocated / 2)
    }

    /// Whether memory would have sufficed without the leaks, or they took a real share of it.
    pub(crate) fn leaks_explain(&self, failure: &Failure) -> bool {
        let leaking = self.leaking_stacks();
        let leaked = self.history.alive_at(failure.at).filter(|(stack, ..)| leaking.contains(stack));
        let kept: u64 = leaked
            .map(|(_, size, _)| size)
            .sum::<u64>()
            .min(self.leaks.iter().map(|leak| leak.kept).fold(0, u64::saturating_add));
        failure.shortage.is_explained_by(kept)
    }
}
