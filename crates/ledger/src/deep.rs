//! Keeps the cost of a block the same however deep the stack is.
//!
//! A look walks every frame. In a deep stack, looks are therefore spaced out in proportion to its depth, and a block
//! in between takes its site from the look that found the thread at the same instruction.

use leakline_runtime::python::Thread;
use leakline_system::micros;
use rustc_hash::FxHashMap;

use crate::sites::{SiteId, Source};

/// In a deep stack, `malloc`'s large blocks are sampled too, with this mean number of bytes between two.
pub(crate) const DEEP_SAMPLE_INTERVAL: f64 = 2.0 * 1024.0 * 1024.0;
/// The wait after a look is a microsecond for this many frames. That is many times what the look took, and less than
/// a program takes to do some work at each level on its way down again, so each of its steps still gets one.
const FRAMES_PER_MICROSECOND: u64 = 4;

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

/// One thread's stay in a deep stack.
#[derive(Default)]
pub(crate) struct Deep {
    next_look: u64,
    seen: FxHashMap<Instruction, SiteId>,
}

impl Deep {
    pub(crate) fn looked(&mut self, depth: usize) {
        let now = micros();
        if now >= self.next_look {
            self.seen.clear();
            self.next_look = now + depth as u64 / FRAMES_PER_MICROSECOND;
        }
    }

    pub(crate) fn remember(&mut self, thread: Thread<'_>, source: Option<Source>, site: SiteId) {
        self.seen.extend(Instruction::of(thread, source).map(|instruction| (instruction, site)));
    }

    /// What was remembered for the instruction that the thread is at. None if a look is due.
    pub(crate) fn pass(&self, thread: Thread<'_>, source: Option<Source>) -> Option<SiteId> {
        self.seen.get(&Instruction::of(thread, source)?).copied().filter(|_| micros() < self.next_look)
    }
}
