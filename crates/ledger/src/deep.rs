//! Keeps the cost of a block the same however deep the stack is.
//!
//! A look walks every frame. In a deep stack, looks are therefore spaced out in proportion to its depth, and a block
//! in between takes its site from the look that found the thread at the same instruction.

use leakline_runtime::python::Thread;
use leakline_system::micros;
use rustc_hash::FxHashMap;

use crate::sites::{SiteId, Source};
use crate::stack::DEEP;

/// In a deep stack, `malloc`'s large blocks are sampled too, with this mean number of bytes between two.
pub(crate) const DEEP_SAMPLE_INTERVAL: f64 = 2.0 * 1024.0 * 1024.0;
/// The wait after a look, for each frame of the deepest stack. That is about a hundred times what a look takes.
const MICROS_PER_FRAME: u64 = 2;
/// A walk as far as `DEEP` tells whether the thread has come back up, where its loop may turn. It is made this often.
const MICROS_BETWEEN_SOUNDINGS: u64 = 50;
/// The same instruction may be reached from another of the user's lines, so what is known of it lasts only this long.
const MEMORY_MICROS: u64 = 1_000_000;

#[derive(PartialEq, Eq, Hash)]
struct Instruction {
    code: usize,
    offset: u32,
    /// None for a look that tracks no block, and so has no use for a site.
    source: Option<Source>,
}

impl Instruction {
    fn of(thread: Thread<'_>, source: Option<Source>) -> Option<Self> {
        let place = thread.frames().next()?.place();
        Some(Self { code: place.code, offset: place.offset, source })
    }
}

/// What is known of one thread's recent deep stacks.
#[derive(Default)]
pub(crate) struct Deep {
    expires: u64,
    deepest: usize,
    next_look: u64,
    next_sounding: u64,
    seen: FxHashMap<Instruction, SiteId>,
}

impl Deep {
    pub(crate) fn looked(&mut self, depth: usize) {
        let now = micros();
        if now >= self.expires {
            *self = Self { expires: now + MEMORY_MICROS, ..Self::default() };
        }
        self.deepest = self.deepest.max(depth);
        self.next_look = now + self.deepest as u64 * MICROS_PER_FRAME;
    }

    pub(crate) fn remember(&mut self, thread: Thread<'_>, source: Option<Source>, site: SiteId) {
        self.seen.extend(Instruction::of(thread, source).map(|instruction| (instruction, site)));
    }

    /// What was remembered for the instruction that the thread is at. None if a look is due.
    pub(crate) fn pass(&mut self, thread: Thread<'_>, source: Option<Source>) -> Option<SiteId> {
        let now = micros();
        if now >= self.next_sounding {
            self.next_sounding = now + MICROS_BETWEEN_SOUNDINGS;
            thread.frames().nth(DEEP)?;
        }
        self.seen.get(&Instruction::of(thread, source)?).copied().filter(|_| now < self.next_look)
    }
}
