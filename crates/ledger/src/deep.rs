//! Keeps the cost of a block the same however deep the stack is.
//!
//! A look walks every frame. In a deep recursion, each look therefore pays for many allocations, and those take
//! their site from the last look that found the thread at the same instruction.

use leakline_runtime::python::Thread;
use rustc_hash::FxHashMap;

use crate::sites::{SiteId, Source};
use crate::stack::Stack;

/// Of a deep stack, only this many of the outermost frames and of the innermost are followed.
pub(crate) const KEPT_AT_EACH_END: usize = 256;
/// A stack with more frames than this is deep.
pub(crate) const DEEP: usize = 2 * KEPT_AT_EACH_END;
/// In a deep stack, `malloc`'s large blocks are sampled too, with this mean number of bytes between two.
pub(crate) const DEEP_SAMPLE_INTERVAL: f64 = 2.0 * 1024.0 * 1024.0;
/// A look pays for this many allocations for each frame that it walks.
const PASSES_PER_FRAME: usize = 4;

#[derive(PartialEq, Eq, Hash)]
struct Instruction {
    code: usize,
    offset: u32,
    /// None for a look that tracks no block, and so has no use for a site.
    source: Option<Source>,
}

impl Instruction {
    /// The instruction that the thread is at, and the address of its frame.
    fn of(thread: Thread<'_>, source: Option<Source>) -> Option<(Self, usize)> {
        let place = thread.frames().next()?.place();
        Some((Self { code: place.code, offset: place.offset, source }, place.frame))
    }
}

/// One thread's stay in a deep stack.
#[derive(Default)]
pub(crate) struct Deep {
    passes: usize,
    seen: FxHashMap<Instruction, SiteId>,
    /// The address of the last outer frame. A thread that is found in it has come back up.
    way_out: usize,
}

impl Deep {
    pub(crate) fn looked(&mut self, stack: &Stack) {
        if self.passes == 0 {
            self.seen.clear();
            self.passes = PASSES_PER_FRAME * stack.depth;
        }
        self.way_out = stack.levels[KEPT_AT_EACH_END - 1].place.frame;
    }

    pub(crate) fn remember(&mut self, thread: Thread<'_>, source: Option<Source>, site: SiteId) {
        self.seen.extend(Instruction::of(thread, source).map(|(instruction, _)| (instruction, site)));
    }

    /// What was remembered for the instruction that the thread is at. None if a look is due.
    pub(crate) fn pass(&mut self, thread: Thread<'_>, source: Option<Source>) -> Option<SiteId> {
        self.passes = self.passes.checked_sub(1)?;
        let (instruction, frame) = Instruction::of(thread, source)?;
        self.seen.get(&instruction).copied().filter(|_| frame != self.way_out)
    }
}
