//! Explains a peak: a pure function from a close-up to a report's parts. A run and a snapshot both go through it.
//!
//! `scene` works out what happened, `parts` what each tensor is, `views` sums them up, and each of the `remedies` replays the
//! close-up with some tensors shrunk, shortened or left out.

mod batch;
mod holdings;
mod modules;
mod other_work;
mod parts;
mod remedies;
mod replay;
mod scene;
mod sites;
mod unwritten;
mod views;

use leakline_recording::closeup::Refused;
use leakline_recording::{Closeup, Frame, Memory};
use leakline_report::{Location, Peak, Remedy, Share};

pub use holdings::{Held, Hold, Holding};
pub use sites::StandIn;

use crate::scene::Scene;

/// What is known besides the close-up.
pub struct Setting<'a> {
    /// None for the host.
    pub device: Option<u8>,
    /// As the report names that memory.
    pub memory: String,
    /// In order.
    pub steps: Vec<StepStart>,
    /// The request at which memory ran out.
    pub refusal: Option<Refused>,
    /// Whether the program ended for lack of memory, so that what a step had still to do is unknown.
    pub ran_out: bool,
    /// Whether it got no further than building a model.
    pub is_building: bool,
    pub room: Option<Room>,
    /// The most that tensors can have had in use, whatever their sizes.
    pub most_bytes: Option<u64>,
    pub holdings: &'a [Holding],
    pub locate: Box<dyn Fn(&Frame) -> Location + 'a>,
}

/// What there is for tensors with their allocator's slack, and what those took of it.
#[derive(Clone, Copy)]
pub struct Room {
    pub bytes: u64,
    pub taken: u64,
}

#[derive(Clone, Copy)]
pub struct StepStart {
    pub at: u32,
    pub number: u64,
}

/// Its figures are of tensors alone. The caller adds what else was in that memory.
pub struct Explanation {
    pub peak: Peak,
    /// Largest first, as the remedies are.
    pub shares: Vec<Share>,
    pub remedies: Vec<Remedy>,
    /// One for each of the holdings.
    pub held: Vec<Held>,
    /// On the host: the most that operators had taken for their own use on top of the peak.
    pub workspace: u64,
    /// What was left out of the peak, for `Setting::most_bytes`.
    pub unwritten: u64,
    /// The optimizer's state, if the run ended before any step had that at its peak.
    pub state_to_come: u64,
}

impl Setting<'_> {
    fn has(&self, memory: Memory) -> bool {
        match (self.device, memory) {
            (device, Memory::Device(index)) => device == Some(index),
            (None, Memory::Tensor | Memory::Shared | Memory::Pinned) => true,
            _ => false,
        }
    }
}

/// A close-up whose peak has been found. That is enough to choose between several, and costs far less than explaining it.
pub struct Measured<'a> {
    scene: Scene<'a>,
    workspace: u64,
    unwritten: u64,
}

impl<'a> Measured<'a> {
    pub fn of(closeup: &'a Closeup, setting: &'a Setting<'a>) -> Self {
        Self::of_scene(Scene::new(closeup, setting))
    }

    fn of_scene(mut scene: Scene<'a>) -> Self {
        let workspace = scene.workspace();
        let unwritten = scene.setting.most_bytes.map_or(0, |most| unwritten::leave_out(&mut scene, most));
        Self { scene, workspace, unwritten }
    }

    pub fn bytes(&self) -> u64 {
        self.scene.peak.bytes
    }

    pub fn bytes_with_workspace(&self) -> u64 {
        self.bytes() + self.workspace
    }

    /// Whether the worst step, or one like it, was seen from its start.
    pub fn is_whole(&self) -> bool {
        self.scene.whole_from.is_some()
    }

    /// `others` are the other close-ups of the same process.
    pub fn explain(&self, others: &[Self]) -> Explanation {
        let &Self { ref scene, workspace, unwritten } = self;
        let claims = holdings::claims(scene);
        let (peak, shares) = views::of(scene, &claims);
        let (remedies, held) = (remedies::of(scene), holdings::weigh(scene, &claims));
        let state_to_come = scene.state_to_come();
        let mut explanation = Explanation { peak, shares, remedies, held, workspace, unwritten, state_to_come };
        other_work::bound_savings(&mut explanation, scene, &others.iter().map(|it| &it.scene).collect::<Vec<_>>());
        explanation
    }
}

/// Whether a saving is worth a reader's time.
pub fn is_worth_it(saving: u64, tensor_bytes: u64) -> bool {
    const LEAST_BYTES: u64 = 256 << 10;
    const LEAST_SHARE: u64 = 20;
    saving >= LEAST_BYTES.max(tensor_bytes / LEAST_SHARE)
}
