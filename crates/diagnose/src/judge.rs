//! Takes one process through the stages: tracks, shapes, assessments, books, blame and words.

use std::collections::BTreeMap;

use leakline_recording::LimitKind;
use leakline_report::{Considered, Finding, Kind, Note};

use crate::assess::resident::{self, Part};
use crate::assess::{Outcome, Source, garbage, holder, resources};
use crate::process::Probed;
use crate::rounds::Round;
use crate::space::Space;
use crate::step_loop::Window;
use crate::tracks::Tracks;
use crate::{Settings, books, causes, device_rate, families, peak, words};

/// A finding, with what is needed to merge it with others and to forecast from it. Rates are for its process's steps.
pub(crate) struct Cause<'a> {
    pub(crate) finding: Finding,
    pub(crate) process: &'a Probed,
    pub(crate) space: Space,
    /// When it grew.
    pub(crate) window: Window,
    pub(crate) rate: f64,
    /// Its rates in other memories, which do not add up with that.
    pub(crate) elsewhere: BTreeMap<Space, f64>,
    /// Descriptors or threads that it uses up at each step.
    pub(crate) descriptors: f64,
    pub(crate) threads: f64,
    /// Whether `gc.collect()` would free it. None if that was not seen.
    pub(crate) collectable: Option<bool>,
    /// The keys of its holders.
    pub(crate) holders: Vec<String>,
    /// The package that was seen to do the keeping.
    pub(crate) keeper: Option<String>,
    /// Whether a container of the user's own holds it.
    pub(crate) is_users: bool,
    /// Whether it lies in other threads' variables, or was allocated there and has no holder.
    pub(crate) is_in_threads: bool,
    /// Whether it is allocated by a thread that runs no line of the user's.
    pub(crate) has_no_line: bool,
    /// The turn of an outer loop in which it comes once.
    pub(crate) round: Option<Round>,
}

impl<'a> Cause<'a> {
    pub(crate) fn new(process: &'a Probed, kind: Kind, space: Space, window: Window, rate: f64) -> Self {
        let finding = Finding { kind, memory: Some(process.name_of(space)), ..Finding::default() };
        Self {
            finding,
            process,
            space,
            window,
            rate,
            elsewhere: BTreeMap::new(),
            descriptors: 0.0,
            threads: 0.0,
            collectable: None,
            holders: Vec::new(),
            keeper: None,
            is_users: false,
            is_in_threads: false,
            has_no_line: false,
            round: None,
        }
    }

    /// The user's line that leads to it.
    pub(crate) fn users_line(&self) -> Option<(&str, u32)> {
        let location = self.finding.called_from.as_ref().or(self.finding.location.as_ref())?;
        Some((&location.file, location.line))
    }

    pub(crate) fn set_keeper(&mut self, package: Option<&str>) {
        self.finding.library = package.map(|package| self.process.library(package));
        self.keeper = package.map(str::to_owned);
    }

    /// How much of a limit it uses at each step.
    pub(crate) fn uses(&self, kind: LimitKind) -> f64 {
        match (kind, self.space) {
            (LimitKind::Descriptors, _) => self.descriptors,
            (LimitKind::Ram | LimitKind::Cgroup, Space::Host | Space::Shared | Space::Pinned)
            | (LimitKind::SharedMemory, Space::Shared) => self.rate,
            _ => 0.0,
        }
    }

    pub(crate) fn is_garbage(&self) -> bool {
        self.collectable == Some(true)
    }
}

/// A note, with what it is about, since each rank and each worker would say the same again in other figures.
pub(crate) struct Remark {
    pub(crate) topic: Topic,
    pub(crate) note: Note,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Topic {
    Holder(String),
    Memory(Space),
    Inputs,
    FreedMemory,
}

#[derive(Default)]
pub(crate) struct Judgement<'a> {
    pub(crate) causes: Vec<Cause<'a>>,
    pub(crate) remarks: Vec<Remark>,
    /// A sentence for each growth that matters and has neither a cause nor an end.
    pub(crate) doubts: Vec<String>,
    pub(crate) considered: Vec<Considered>,
    /// Those that may have a share in the peak.
    pub(crate) holders: Vec<peak::holders::Holder<'a>>,
}

pub(crate) fn process<'a>(process: &'a Probed, settings: &'a Settings) -> Judgement<'a> {
    let tracks = &Tracks::of(process, settings);
    let holders = &holder::judge(tracks);
    let piles: Vec<_> =
        tracks.spaces().into_iter().filter_map(|space| garbage::judge(tracks, holders, space)).collect();
    let residual = |space| books::residual(tracks, holders, piles.iter().find(|pile| pile.space == space), space);
    let residuals: Vec<_> = tracks.spaces().into_iter().filter_map(residual).collect();
    let drifts = resident::judge(tracks, holders, books::live_rate(holders, &residuals));
    let resources = [Source::Threads, Source::Descriptors].map(|source| resources::judge(tracks, holders, source));
    let resources: Vec<_> = resources.into_iter().flatten().collect();

    let (is_leak, is_doubt) = (|it: Outcome| it == Outcome::Leak, |it: Outcome| it == Outcome::Undecided);
    let mut causes: Vec<Cause<'a>> = families::of(holders, tracks.thresholds)
        .iter()
        .map(|family| words::held::cause(process, tracks, family))
        .collect();
    let garbage = piles.iter().filter(|it| is_leak(it.assessment.outcome));
    causes.extend(garbage.map(|pile| words::unheld::garbage(process, pile)));
    let unheld = residuals.iter().filter(|it| is_leak(it.assessment.outcome));
    causes.extend(unheld.map(|residual| match books::keeper(tracks, holders, residual) {
        Some(holder) => {
            Cause { rate: residual.rate, window: residual.window, ..words::held::cause(process, tracks, &[holder]) }
        }
        None => words::unheld::residual(process, tracks, residual),
    }));
    for drift in drifts.iter().filter(|it| is_leak(it.assessment.outcome)) {
        // What the survivors weigh is nothing beside what they pin, or have in a mapping.
        if let Part::Fragments(Some(survivors)) | Part::Mapped(Some(survivors)) = drift.part {
            causes.retain(|cause| !cause.holders.contains(&survivors.track.holder.key));
        }
        causes.extend(words::unheld::drift(process, tracks, drift));
    }
    for resource in resources.iter().filter(|it| is_leak(it.assessment.outcome)) {
        causes::add_resource(process, tracks, resource, &mut causes);
    }
    causes::join_recompiles(tracks, &mut causes);
    causes::join_by_line(&mut causes, tracks.thresholds);
    causes::add_the_rest(holders, &residuals, &mut causes);
    device_rate::refine(tracks, holders, &piles, &mut causes);

    let doubts = (residuals
        .iter()
        .filter(|it| is_doubt(it.assessment.outcome))
        .map(|it| words::notes::residual_doubt(process, it)))
    .chain(drifts.iter().filter(|it| is_doubt(it.assessment.outcome)).map(words::notes::drift_doubt))
    .collect();
    let remarks = words::notes::of(tracks, holders, &residuals, &drifts);
    let considered = if settings.explains {
        words::explanation::of(process, holders, &piles, &residuals, &drifts, &resources)
    } else {
        Vec::new()
    };
    Judgement { causes, remarks, doubts, considered, holders: peak::holders::among(process, tracks, holders) }
}
