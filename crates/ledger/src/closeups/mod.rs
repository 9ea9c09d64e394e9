//! Takes a close-up of the first steps, and of each later one that may have a higher peak than any before.

mod camera;
mod places;
mod roll;

use leakline_recording::Phase;
use leakline_recording::closeup::Packed;
use leakline_runtime::hooks::operators;
use leakline_runtime::listener::OperatorEvent;
use leakline_runtime::safe_point;
use leakline_steps::closeups::{Level, Plan};
use leakline_steps::loops::LoopId;
use leakline_system::{micros, source};
use rustc_hash::FxHashSet;

use self::camera::Camera;
pub use self::roll::{Roll, RolledModule, RolledTensor};
use crate::{Block, Ledger};

/// A close-up calls the roll for this many models, and a process looks for leftovers in this many loops.
const MOST_MODELS: usize = 8;
const MOST_SEARCHES: usize = 3;
/// Leftovers are looked for if they may be this many bytes, and one part in this many of the peak.
const LEAST_LEFT_OVER: u64 = 1 << 20;
const LEFT_OVER_SHARE: u64 = 32;

#[derive(Default)]
pub(crate) struct Closeups {
    plan: Plan,
    camera: Camera,
    /// The best so far, if it is yet to be written.
    unwritten: Option<Packed>,
    /// How many of the frames have their source text.
    filled: usize,
    /// The outermost modules that this close-up has called the roll for.
    models: Vec<u32>,
    /// The loops that have been searched for leftovers, and one that is to be at its next forward pass.
    searched: Vec<LoopId>,
    to_search: Option<LoopId>,
}

impl Closeups {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.plan.is_on()
    }
}

impl Ledger {
    #[inline]
    fn level(&self) -> Level {
        let device = self.devices.iter().map(|device| device.allocated).max().unwrap_or(0);
        Level { device, host: (self.tensors + self.shared + self.pinned.live).max(0) as u64 }
    }

    /// `block` has just been entered.
    #[inline]
    pub(crate) fn show_birth(&mut self, address: usize, block: Block) {
        let (level, tally) = (self.level(), &self.sites.tallies[block.site as usize]);
        let is_larger = tally.phase() == Phase::Forward && Plan::is_larger(block.bytes, tally.largest);
        if self.closeups.is_on() || self.closeups.plan.wants_one(level, is_larger) {
            self.enter_birth(address, block, level);
        }
    }

    #[cold]
    fn enter_birth(&mut self, address: usize, block: Block, level: Level) {
        let tally = &mut self.sites.tallies[block.site as usize];
        let (memory, runs_model) = (tally.memory(), matches!(tally.phase(), Phase::Forward | Phase::Backward));
        tally.largest = tally.largest.max(block.bytes);
        if !self.closeups.is_on() {
            // Most children only load data, and would each pay for a close-up of that.
            if (self.is_forked() || self.pace.worker) && !runs_model {
                return self.closeups.plan.pass_over(level);
            }
            if !self.begin_closeup(address, level) {
                return;
            }
        }
        self.closeups.camera.born(address, block, memory, &mut self.codes);
        let context = self.stacks.current.context();
        self.awaits_observer = !context.sealed || matches!(context.phase, Phase::Loader | Phase::Optimizer);
        // The kernel gives no warning before it kills.
        if self.closeups.plan.reaches(level) && self.read_limits(micros()).is_some_and(|room| room < level.host) {
            self.gauge(micros(), false);
            self.write_closeup();
        }
        self.go_on_with_closeup();
    }

    /// `newest` is left out, since its birth is the first event.
    fn begin_closeup(&mut self, newest: usize, level: Level) -> bool {
        let is_tensor = |block: &Block| self.sites.tallies[block.site as usize].is_tensor();
        let is_older = |it: &(&usize, &Block)| *it.0 != newest && is_tensor(it.1);
        let mut blocks: Vec<_> =
            self.blocks.iter().filter(is_older).map(|(&address, &block)| (address, block)).collect();
        if self.closeups.plan.begin(level, blocks.len()) {
            blocks.sort_unstable_by_key(|&(address, block)| (block.site, address));
            let describe = |site| self.sites.describe(site, &self.codes, &self.starts);
            self.closeups.camera.begin(micros(), &blocks, describe);
            self.closeups.models.clear();
        }
        self.closeups.is_on()
    }

    fn go_on_with_closeup(&mut self) {
        let closeups = &mut self.closeups;
        let model = closeups.camera.model();
        if !closeups.plan.has_room(closeups.camera.closeup.end, model.is_some()) || self.pace.worker {
            return self.end_closeup(false);
        }
        let Some(model) = model else { return };
        if closeups.models.len() < MOST_MODELS && !closeups.models.contains(&model) {
            closeups.models.push(model);
            self.pace.wants.roll = true;
            safe_point::request();
        }
        if let Some(id) = closeups.to_search.take() {
            closeups.searched.push(id);
            self.pace.wants.leftovers = true;
            safe_point::request();
        }
    }

    pub fn operator(&mut self, event: OperatorEvent<'_>) {
        if self.closeups.is_on() {
            self.closeups.camera.operator(event, &mut self.codes);
            if matches!(event, OperatorEvent::Starts { .. }) {
                self.go_on_with_closeup();
            }
        }
    }

    #[cold]
    pub(crate) fn show_death(&mut self, address: usize) {
        self.closeups.camera.died(address, &mut self.codes);
    }

    /// What was taken for a tensor has turned out to be a segment of the caching allocator's.
    pub(crate) fn retract(&mut self, address: usize) {
        if let Some(tensor) = self.closeups.is_on().then(|| self.closeups.camera.tensor_at(address)).flatten() {
            tensor.bytes = 0;
        }
    }

    pub(crate) fn show_refusal(&mut self, micros: u64) {
        if self.closeups.is_on() {
            self.closeups.camera.refused(micros, &mut self.codes);
        }
    }

    /// Any loop has turned. `is_step` says whether it is one that counts.
    pub(crate) fn show_turn(&mut self, id: LoopId, is_step: bool, now: u64) {
        let (closeups, turns) = (&mut self.closeups, self.loops[id].ticks);
        let computes = self.loops.computes(id);
        closeups.plan.turned(is_step && computes && turns == 1);
        if !closeups.is_on() {
            return;
        }
        closeups.camera.turn(id, now);
        if is_step && closeups.plan.is_done_at_step(turns, computes, self.loops.is_settled(id)) {
            self.end_closeup(true);
        } else if is_step && computes && turns > 1 && closeups.searched.len() < MOST_SEARCHES {
            closeups.to_search = Some(id).filter(|id| !closeups.searched.contains(id));
        }
    }

    /// The addresses of the tensors from before this step that are no part of a model's state, if they are worth a search.
    pub fn possible_leftovers(&self) -> Option<FxHashSet<usize>> {
        let Camera { closeup, live, .. } = &self.closeups.camera;
        let step = closeup.turns.last().filter(|_| self.closeups.is_on() && !self.is_forked())?.at;
        let tensors = live.iter().map(|(&address, &id)| (address, &closeup.tensors[id as usize])).filter(|(_, it)| {
            let is_data = matches!(it.phase, Phase::Forward | Phase::Loader | Phase::Other);
            it.born < step && it.role.is_none() && !it.form.is_workspace() && is_data
        });
        let (level, bytes) = (self.closeups.plan.highest(), tensors.clone().map(|it| it.1.bytes).sum::<u64>());
        (bytes >= LEAST_LEFT_OVER.max(level.main() / LEFT_OVER_SHARE)).then(|| tensors.map(|it| it.0).collect())
    }

    fn end_closeup(&mut self, is_whole: bool) {
        operators::stop_following();
        let closeups = &mut self.closeups;
        (closeups.camera.closeup.is_whole, closeups.to_search) = (is_whole, None);
        let ending = closeups.plan.end();
        if ending.is_urgent {
            self.write_closeup();
        } else if ending.is_best {
            self.closeups.unwritten = Some(self.packed());
        } else if ending.is_lesser {
            let packed = self.packed();
            self.writer.lesser_closeup(&packed);
        }
    }

    /// The close-up, with the text of the user's lines.
    fn packed(&mut self) -> Packed {
        let Closeups { camera, filled, .. } = &mut self.closeups;
        let frames = &mut camera.closeup.frames;
        let from = std::mem::replace(filled, frames.len());
        source::fill(frames[from..].iter_mut().filter(|frame| frame.library.is_none()));
        camera.pack()
    }

    fn write_closeup(&mut self) {
        let packed = self.packed();
        self.closeups.unwritten = None;
        self.writer.closeup(&packed);
        self.flush();
    }

    /// Writes the best close-up, and the last if a request was refused in it. The next one starts afresh.
    pub fn conclude_closeups(&mut self) {
        let was_refused = self.closeups.is_on() && self.closeups.camera.closeup.refusal.is_some();
        if self.closeups.is_on() && !was_refused {
            self.end_closeup(false);
        }
        self.closeups.unwritten.take().inspect(|best| self.writer.closeup(best));
        if was_refused {
            operators::stop_following();
            self.write_closeup();
        }
        self.closeups.searched.clear();
        self.closeups.plan = Plan::default();
    }
}
