//! Independent rules, each of which may add a reason for or against calling a subject a leak. None edits another's.

pub(crate) mod garbage;
pub(crate) mod holder;
pub(crate) mod resident;
pub(crate) mod resources;
mod witness;

pub(crate) use witness::Source;

use crate::Settings;
use crate::shape::Shape;
use crate::step_loop::Role;
use crate::tracks::{Course, Tracks};

/// If there are several reasons against a leak, the first of these that any of them calls for is the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Negligible,
    SetUp,
    Transient,
    Bounded,
    /// It is the growth of other subjects.
    Explained,
    Undecided,
    Leak,
}

macro_rules! rules {
    ($($(#[$doc:meta])+ $name:ident => $outcome:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule {
            $($(#[$doc])+ $name,)+
        }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            pub(crate) fn calls_for(self) -> Outcome {
                match self {
                    $(Self::$name => Outcome::$outcome,)+
                }
            }
        }
    };
}

rules! {
    /// A series rises to the end of its loop.
    Grows => Leak,
    /// Garbage reaches a size that matters before it is collected.
    PilesUp => Leak,
    /// A series has stopped rising.
    Levels => Bounded,
    /// A series falls back again and again, or never rose for long.
    Returns => Transient,
    /// The holder's type sets a bound, and that fits in memory.
    HasBound => Bounded,
    /// It grows only in a loop that ends before the work begins.
    LoadsData => SetUp,
    /// It grows only in a short loop, and not by much.
    ShortLoop => Transient,
    /// It is too slow or too small to matter.
    Small => Negligible,
    /// A variable gets a new value each time, and these do not get steadily larger.
    Replaced => Transient,
    /// A variable gets larger because the batches do.
    FollowsInputs => Transient,
    /// Tensors in a mapped file take only page cache.
    InPageCache => Negligible,
    /// Freed memory that nothing pins is used again, so it settles.
    Reusable => Bounded,
    /// It comes with the threads of a pool, each of which makes buffers of its own once.
    PerThread => Bounded,
    /// Holders and garbage account for it.
    InTheBooks => Explained,
    /// It is large and goes on, and nothing is known to cause it.
    NoCause => Undecided,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reason {
    pub(crate) rule: Rule,
    /// The series that it rests on, and its shape.
    pub(crate) series: Option<(Source, Shape)>,
    /// The bytes that the rule's sentence speaks of.
    pub(crate) bytes: f64,
}

impl Reason {
    pub(crate) fn new(rule: Rule, bytes: f64) -> Self {
        Self { rule, series: None, bytes }
    }

    /// What a shape says by itself.
    pub(crate) fn of_shape(source: Source, shape: Shape) -> Option<Self> {
        let rule = match shape {
            Shape::TooFew => return None,
            Shape::Flat | Shape::Periodic { .. } => Rule::Returns,
            Shape::Levelled(_) => Rule::Levels,
            Shape::Growing(_) => Rule::Grows,
        };
        Some(Self { rule, series: Some((source, shape)), bytes: 0.0 })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Assessment {
    pub(crate) reasons: Vec<Reason>,
    pub(crate) outcome: Outcome,
}

impl Assessment {
    /// A leak needs a reason for it and none against.
    pub(crate) fn of(reasons: impl IntoIterator<Item = Option<Reason>>, settings: &Settings) -> Self {
        let reasons: Vec<Reason> =
            reasons.into_iter().flatten().filter(|it| Some(it.rule) != settings.without).collect();
        let outcome = reasons.iter().map(|reason| reason.rule.calls_for()).min().unwrap_or(Outcome::Undecided);
        Self { reasons, outcome }
    }

    pub(crate) fn has(&self, rule: Rule) -> bool {
        self.reasons.iter().any(|reason| reason.rule == rule)
    }
}

/// Excuses `growth` bytes for the loop that they came in.
pub(crate) fn by_its_loop(tracks: &Tracks<'_>, course: Course<'_>, growth: f64) -> Option<Reason> {
    match course.stage?.role {
        Role::SetUp => Some(Reason::new(Rule::LoadsData, growth)),
        Role::Short => (growth < tracks.thresholds.large_growth).then(|| Reason::new(Rule::ShortLoop, growth)),
        Role::Work => None,
    }
}

pub(crate) fn too_small(tracks: &Tracks<'_>, rate: f64, growth: f64, least_growth: f64) -> Option<Reason> {
    let is_slow = rate < tracks.thresholds.least_rate && growth < tracks.thresholds.large_growth;
    (is_slow || growth < least_growth).then(|| Reason::new(Rule::Small, growth))
}

/// For growth in shared memory.
pub(crate) fn in_page_cache(tracks: &Tracks<'_>, course: Course<'_>, growth: f64) -> Option<Reason> {
    let window = tracks.window(course);
    let shared = tracks.gauge_change(window, |gauge| Some(gauge.resident.shared as f64))?;
    // A segment that was never read is not resident here, and still takes a descriptor.
    let descriptors = tracks.gauge_change(window, |gauge| Some(gauge.resident.descriptors as f64))?;
    let is_file = shared < growth * tracks.thresholds.trimmed_share && descriptors < tracks.thresholds.least_moves;
    is_file.then(|| Reason::new(Rule::InPageCache, growth))
}
