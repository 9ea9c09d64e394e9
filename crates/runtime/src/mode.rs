//! What the hooks do in this process.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use crate::arch::thread_pointer;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Mode {
    /// Hooks only forward.
    Off,
    On,
    /// In a copy of the process: frees are counted but not made.
    Copy,
}

static MODE: AtomicU8 = AtomicU8::new(Mode::Off as u8);
/// The thread that may take the hooks' shortest path, or zero. It stands for three tests: the mode is on, the
/// thread has a counter to itself, and the allocator is glibc's.
static FAST_THREAD: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn is(mode: Mode) -> bool {
    MODE.load(Relaxed) == mode as u8
}

#[inline]
pub(crate) fn is_fast_thread() -> bool {
    FAST_THREAD.load(Relaxed) == thread_pointer()
}

/// `fast` lets the calling thread take the shortest path.
pub(crate) fn switch_on(fast: bool) {
    if !is(Mode::Copy) {
        choose_fast_thread(fast);
        MODE.store(Mode::On as u8, Release);
    }
}

pub(crate) fn choose_fast_thread(is_this_one: bool) {
    FAST_THREAD.store(if is_this_one { thread_pointer() } else { 0 }, Relaxed);
}

/// A copy stays one, since its blocks must never reach the real allocator.
pub fn switch_off() {
    if !is(Mode::Copy) {
        FAST_THREAD.store(0, Relaxed);
        MODE.store(Mode::Off as u8, Release);
    }
}

pub(crate) fn become_copy() {
    FAST_THREAD.store(0, Relaxed);
    MODE.store(Mode::Copy as u8, Release);
}
