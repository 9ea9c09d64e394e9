//! Where a thread is, in full: its whole stack, and the modules whose calls it is in.

use leakline_recording::closeup::{Module, StackLink};
use leakline_recording::{Closeup, Phase};
use leakline_runtime::python::{Frame, Thread};
use leakline_steps::classify::Landmark;
use rustc_hash::FxHashMap;

use crate::codes::{CodeId, Codes};

/// Of a deeper stack, the innermost frames are kept.
const MOST_FRAMES: usize = 256;
/// Past these, a new stack ends where it leaves the known ones, and a new module goes unnoticed.
const MOST_LINKS: usize = 50_000;
const MOST_MODULES: usize = 50_000;

#[derive(Default)]
pub(super) struct Place {
    pub(super) phase: Phase,
    pub(super) stack: Option<u32>,
    /// Outermost first.
    pub(super) modules: Vec<Entered>,
    /// Whether it is in an optimizer that the user has written.
    in_users_update: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entered {
    pub(super) module: u32,
    pub(super) from: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct Instruction {
    outer: Option<u32>,
    code: CodeId,
    offset: u32,
}

/// The indexes to a close-up's stacks, frames, modules and names. Those lists go on from one close-up to the next.
#[derive(Default)]
pub(super) struct Places {
    by_instruction: FxHashMap<Instruction, u32>,
    links: FxHashMap<StackLink, u32>,
    frames: FxHashMap<leakline_recording::Frame, u32>,
    modules: FxHashMap<usize, u32>,
    names: FxHashMap<String, u32>,
    /// The stack of the last call of `backward()`, which autograd's own threads work for.
    backward: Option<u32>,
}

impl Places {
    pub(super) fn of(&mut self, is_autograds: bool, closeup: &mut Closeup, codes: &mut Codes) -> Place {
        let mut place = Place::default();
        if is_autograds {
            (place.phase, place.stack) = (Phase::Backward, self.backward);
        }
        Thread::with_current(|thread| {
            let frames: Vec<Frame<'_>> = thread.into_iter().flat_map(Thread::frames).take(MOST_FRAMES).collect();
            for &frame in frames.iter().rev() {
                self.descend(&mut place, frame, closeup, codes);
            }
        });
        place
    }

    fn descend(&mut self, place: &mut Place, frame: Frame<'_>, closeup: &mut Closeup, codes: &mut Codes) {
        let code = codes.id(frame.code());
        match codes[code].landmark {
            Landmark::Start => *place = Place::default(),
            // A transform may be a Module too, and is still only loading.
            Landmark::Enters(phase) if place.phase != Phase::Loader && phase != place.phase => {
                self.backward = if phase == Phase::Backward { place.stack } else { self.backward };
                place.phase = phase;
            }
            _ => {}
        }
        // An optimizer may be given the forward pass and the loss to call, as Lightning does.
        if place.phase == Phase::Optimizer {
            let (name, is_users) = (codes[code].name.rsplit('.').next(), codes[code].user);
            place.in_users_update |= is_users && name == Some("step");
            if name == Some("closure") || (is_users && !place.in_users_update) {
                place.phase = Phase::Other;
            }
        }
        let owner = frame.first_variable().filter(|_| codes[code].runs_module && place.phase != Phase::Loader);
        if let Some(module) = owner.and_then(|address| self.module(address, closeup))
            && place.modules.last().is_none_or(|last| last.module != module)
        {
            place.modules.push(Entered { module, from: place.stack });
        }
        let instruction = Instruction { outer: place.stack, code, offset: frame.place().offset };
        if let Some(&known) = self.by_instruction.get(&instruction) {
            place.stack = Some(known);
        } else if let Some(line) = codes.frame(code, frame.line()).filter(|_| self.by_instruction.len() < MOST_LINKS) {
            place.stack = Some(self.link(place.stack, line, closeup));
            self.by_instruction.extend(place.stack.map(|stack| (instruction, stack)));
        }
    }

    pub(super) fn link(&mut self, outer: Option<u32>, frame: leakline_recording::Frame, closeup: &mut Closeup) -> u32 {
        let frame = *self.frames.entry(frame).or_insert_with_key(|frame| push(&mut closeup.frames, frame.clone()));
        *self.links.entry(StackLink { outer, frame }).or_insert_with_key(|&link| push(&mut closeup.stacks, link))
    }

    pub(super) fn module(&mut self, address: usize, closeup: &mut Closeup) -> Option<u32> {
        (self.modules.len() < MOST_MODULES || self.modules.contains_key(&address)).then_some(())?;
        Some(*self.modules.entry(address).or_insert_with(|| push(&mut closeup.modules, Module::default())))
    }

    pub(super) fn name(&mut self, name: &str, closeup: &mut Closeup) -> u32 {
        self.names.get(name).copied().unwrap_or_else(|| {
            self.names.insert(name.to_owned(), closeup.names.len() as u32);
            push(&mut closeup.names, name.to_owned())
        })
    }
}

/// Returns the item's position.
pub(super) fn push<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}
