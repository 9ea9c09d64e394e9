//! The one result type of every command. Its JSON form is a public contract: add fields, never change them.
//!
//! Prose fields are plain sentences with code in backticks. They may hold the user's names, so renderers escape them.

mod finding;
mod memory;
mod peak;
pub mod units;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use finding::{Finding, Forecast, Frame, HeldAs, Hop, Kind, Library, Location, NativeFrame, Round};
pub use memory::{Cleared, Device, LargeHolder, Ledger, LibraryGrowth, Series, Timeline};
pub use peak::{Branch, Course, LargeTensor, ModuleShare, Part, Peak, PhaseStart, Remedy, Share, TENSOR_PARTS};

/// The value of [`Report::format`].
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Leak,
    Healthy,
    /// It ran out of memory, and no leak is the cause.
    OutOfMemory,
    /// Too little to judge; the notes say what to do.
    #[default]
    Inconclusive,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Healthy => "healthy",
            Self::OutOfMemory => "out-of-memory",
            Self::Inconclusive => "inconclusive",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub format: u32,
    pub verdict: Verdict,
    /// The answer in one sentence, without the verdict's own word: "no growth in 120 steps; peak 412 MiB".
    pub summary: String,
    pub steps: Option<u64>,
    /// Largest first, one for each cause.
    pub findings: Vec<Finding>,
    /// What `check` thinks likely but cannot be sure of. It does not change the exit status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub likely: Vec<Finding>,
    pub notes: Vec<Note>,
    /// What was examined: a command line, or file names.
    pub subject: String,
    /// Versions by name: `leakline`, `python`, `torch`.
    pub versions: BTreeMap<String, String>,
    /// How the program or a worker ended, unless it was normal: "the program was killed by SIGKILL at step 8".
    pub ending: Option<String>,
    pub seconds: Option<f64>,
    /// The loop whose turns were counted as steps.
    pub step_loop: Option<Location>,
    /// Highest resident memory, or for a snapshot the highest allocated device memory.
    pub peak_bytes: Option<u64>,
    /// What filled memory at its peak or when it ran out, largest first.
    pub peak: Vec<Share>,
    /// When that was, and the same memory summed up in other ways.
    pub at_peak: Option<Peak>,
    /// Largest first.
    pub remedies: Vec<Remedy>,
    /// What held the most as leakline attached, largest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub largest_holders: Vec<LargeHolder>,
    pub ledger: Option<Ledger>,
    pub devices: Vec<Device>,
    pub cleared: Option<Cleared>,
    /// Memory over steps, the most telling first.
    pub timelines: Vec<Timeline>,
    /// Everything that was judged. Only with `--explain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub considered: Option<Vec<Considered>>,
}

impl Report {
    pub fn new(verdict: Verdict, summary: impl Into<String>) -> Self {
        let versions = BTreeMap::from([("leakline".to_owned(), env!("CARGO_PKG_VERSION").to_owned())]);
        Self { format: FORMAT, verdict, summary: summary.into(), versions, ..Self::default() }
    }

    /// The peak of the fullest device, or else that of resident memory.
    pub fn headline_bytes(&self) -> Option<u64> {
        self.at_peak.as_ref().map(|peak| peak.bytes).or(self.peak_bytes)
    }

    /// The growth of all findings together, if any has a rate.
    pub fn bytes_per_step(&self) -> Option<u64> {
        self.findings.iter().filter_map(|finding| finding.bytes_per_step).reduce(u64::saturating_add)
    }

    pub fn locations_mut(&mut self) -> impl Iterator<Item = &mut Location> {
        let (mut lines, mut findings) = (vec![&mut self.step_loop], Vec::from_iter(&mut self.findings));
        findings.extend(&mut self.likely);
        lines.extend(self.notes.iter_mut().map(|it| &mut it.location));
        lines.extend(self.peak.iter_mut().map(|it| &mut it.location));
        lines.extend(self.remedies.iter_mut().map(|it| &mut it.location));
        if let Some(peak) = &mut self.at_peak {
            lines.extend(peak.tensors.iter_mut().map(|it| &mut it.location).chain([&mut peak.location]));
            findings.extend(&mut peak.held_for_nothing);
        }
        let in_findings = findings.into_iter().flat_map(|it| {
            let lines = [&mut it.location, &mut it.allocated_at, &mut it.library_location, &mut it.called_from];
            let frames = it.stack.iter_mut().chain(&mut it.thread_started_by).map(|frame| &mut frame.location);
            lines.into_iter().chain(it.per.as_mut().map(|round| &mut round.handler)).flatten().chain(frames)
        });
        in_findings.chain(lines.into_iter().flatten())
    }
}

/// One subject that might have been a leak. Its words may change from release to release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Considered {
    pub subject: String,
    /// "main process", "rank 3".
    pub process: String,
    /// `leak`, or why it is none: `bounded`, `set-up`, `transient`, `negligible`, `explained` or `undecided`.
    pub outcome: String,
    /// While it grew.
    pub bytes_per_step: Option<u64>,
    pub reasons_for: Vec<String>,
    pub reasons_against: Vec<String>,
}

/// Something worth knowing that is not a fault: a bounded buffer, page cache, what could not be seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    pub text: String,
    pub location: Option<Location>,
    /// The rule of `leakline check` that made the note.
    pub rule: Option<String>,
}

impl Note {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}
