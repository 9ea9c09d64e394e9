//! The C allocator's hooks. Each forwards to the allocator that was already there, and counts.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use leakline_recording::Memory;

use super::hook::{Hook, Real};
use crate::arch::{self, entry_with_stack};
use crate::counters::{self, Counter};
use crate::listener::{self, Allocation, Callers};
use crate::loader::Library;
use crate::mode::{self, Mode};
use crate::{arena, os};

pub(crate) static MALLOC: Real = Real::named(c"malloc");
static CALLOC: Real = Real::named(c"calloc");
pub(crate) static REALLOC: Real = Real::named(c"realloc");
pub(crate) static FREE: Real = Real::named(c"free");
static FREE_SIZED: Real = Real::named(c"free_sized");
static FREE_ALIGNED_SIZED: Real = Real::named(c"free_aligned_sized");
pub(super) static POSIX_MEMALIGN: Real = Real::named(c"posix_memalign");
static ALIGNED_ALLOC: Real = Real::named(c"aligned_alloc");
pub(crate) static MEMALIGN: Real = Real::named(c"memalign");
pub(super) static USABLE_SIZE: Real = Real::named(c"malloc_usable_size");

/// Every block of this size is tracked; smaller ones are sampled.
const LARGE: usize = 32 << 10;
pub(crate) const MALLOC_ALIGNMENT: usize = 16;

pub(crate) type Block = *mut c_void;
pub(crate) type TwoSizes = unsafe extern "C" fn(usize, usize) -> Block;

entry_with_stack!(enter_malloc, malloc, arguments = 1);
entry_with_stack!(enter_calloc, calloc, arguments = 2);
entry_with_stack!(enter_realloc, realloc, arguments = 2);
entry_with_stack!(enter_posix_memalign, posix_memalign, arguments = 3);
entry_with_stack!(enter_aligned_alloc, aligned_alloc, arguments = 2);
entry_with_stack!(enter_memalign, memalign, arguments = 2);

pub(super) fn hooks() -> [Hook; 9] {
    [
        Hook::everywhere(&MALLOC, enter_malloc as _),
        Hook::everywhere(&CALLOC, enter_calloc as _),
        Hook::everywhere(&REALLOC, enter_realloc as _),
        Hook::everywhere(&FREE, free as _),
        // The sizes that these two are given are only hints.
        Hook::everywhere(&FREE_SIZED, free as _),
        Hook::everywhere(&FREE_ALIGNED_SIZED, free as _),
        Hook::everywhere(&POSIX_MEMALIGN, enter_posix_memalign as _),
        Hook::everywhere(&ALIGNED_ALLOC, enter_aligned_alloc as _),
        Hook::everywhere(&MEMALIGN, enter_memalign as _),
    ]
}

/// The hook to hand out in place of `function`, if that is one of the allocator's.
pub(super) fn stand_in(function: usize) -> Option<usize> {
    hooks().iter().find(|hook| function != 0 && hook.real.address() == function).map(|hook| hook.replacement)
}

/// Those of glibc's functions that the loader calls by their addresses, with their hooks.
pub(crate) fn called_by_loader() -> Vec<Hook> {
    let is_called = |hook: &Hook| [&MALLOC, &CALLOC, &REALLOC, &FREE].iter().any(|&it| std::ptr::eq(it, hook.real));
    hooks().into_iter().filter(|hook| is_called(hook) && is_glibcs()).collect()
}

/// How the size of a block is learnt.
static SIZING: AtomicU8 = AtomicU8::new(UNKNOWN);
const UNKNOWN: u8 = 0;
const GLIBC_HEADER: u8 = 1;
const ASK: u8 = 2;

pub(super) fn choose_sizing(objects: &[Library]) {
    let sizing = match objects.iter().find(|object| object.code.contains(MALLOC.address())) {
        Some(allocator) if allocator.file_name().starts_with("libc.so") && !arch::faults_outside_blocks() => {
            GLIBC_HEADER
        }
        Some(allocator) if allocator.code.contains(USABLE_SIZE.address()) => ASK,
        _ => UNKNOWN,
    };
    if SIZING.swap(sizing, Relaxed) != sizing && sizing == GLIBC_HEADER {
        STATISTICS.store(os::symbol(c"mallinfo2"), Relaxed);
    }
}

pub(super) fn is_glibcs() -> bool {
    SIZING.load(Relaxed) == GLIBC_HEADER
}

/// Whether a block that the interpreter allocates is counted. The hooks must be on.
pub fn counts_blocks() -> bool {
    unsafe extern "C" {
        fn PyMem_RawMalloc(size: usize) -> Block;
        fn PyMem_RawFree(block: Block);
    }
    let before = counters::allocated_by_first_thread();
    // SAFETY: the block goes straight back to where it came from.
    unsafe { PyMem_RawFree(PyMem_RawMalloc(1024)) };
    counters::allocated_by_first_thread() != before
}

/// What glibc's allocator says of itself.
pub struct Statistics {
    pub in_use: u64,
    /// Free, but not given back to the system.
    pub idle: u64,
}

/// The address of `mallinfo2`, which older releases of glibc lack.
static STATISTICS: AtomicUsize = AtomicUsize::new(0);

/// None unless the allocator is glibc's, and recent enough to say.
pub fn statistics() -> Option<Statistics> {
    let function = Some(STATISTICS.load(Relaxed)).filter(|&function| is_glibcs() && function != 0)?;
    // SAFETY: it was looked up by its name, and has this signature.
    let info = unsafe { std::mem::transmute::<usize, extern "C" fn() -> libc::mallinfo2>(function) }();
    Some(Statistics { in_use: (info.uordblks + info.hblkhd) as u64, idle: info.fordblks as u64 })
}

/// # Safety
/// `block` must be a live block of glibc's.
#[inline]
unsafe fn size_in_header(block: Block) -> usize {
    // SAFETY: glibc keeps a block's whole size, over three flag bits, in the word before it.
    unsafe { block.cast::<usize>().sub(1).read() & !7 }
}

/// # Safety
/// `block` must be a live block of the real allocator.
#[inline]
unsafe fn size_of_block(block: Block) -> usize {
    // SAFETY: each allocator is asked in its own way.
    unsafe {
        match SIZING.load(Relaxed) {
            GLIBC_HEADER => size_in_header(block),
            ASK => USABLE_SIZE.get::<unsafe extern "C" fn(Block) -> usize>()(block),
            _ => 0,
        }
    }
}

/// Counts what `real` returns. In a copy it is not called: a thread that is gone may hold the allocator's lock.
#[inline]
fn counted(size: usize, alignment: usize, stack: usize, real: impl FnOnce() -> Block) -> Block {
    if !mode::is(Mode::On) {
        return if mode::is(Mode::Copy) { arena::allocate(size, alignment) } else { real() };
    }
    let block = real();
    if !block.is_null() {
        // SAFETY: the allocator has just returned it.
        unsafe { count_new(block, stack) };
    }
    block
}

#[inline]
unsafe fn count_new(block: Block, stack: usize) {
    // SAFETY: the caller passes a live block.
    let size = unsafe { size_of_block(block) };
    let (counter, allocated) = counters::count_heap(|counter| &counter.allocated, size as u64);
    if size >= LARGE || allocated >= counter.sample_at.load(Relaxed) {
        // SAFETY: each hook passes on what its entry gave it.
        unsafe { sample(block as usize, size, counter, stack) };
    }
}

/// # Safety
/// `stack` must be the place of the hook's return address.
#[cold]
#[inline(never)]
unsafe fn sample(block: usize, size: usize, counter: &Counter, stack: usize) {
    let block = Allocation { address: block, bytes: size as u64 };
    // SAFETY: by the caller's promise.
    let callers = unsafe { Callers::above(stack) };
    if size >= LARGE {
        // Threads that share a counter may lose an update here, which only brings a sample forward.
        counters::add_alone(&counter.sample_at, block.bytes);
        if !counter.lets_pass(block.bytes) {
            listener::tell(|it| it.large_block(block, callers, counter));
        }
    } else {
        listener::tell(|it| it.small_block(block, callers, counter));
    }
}

/// Forgets a block before it is freed: afterwards another thread may be given the same address.
#[inline]
unsafe fn count_gone(block: Block) {
    // SAFETY: the caller passes a live block.
    let size = unsafe { size_of_block(block) };
    if !(counters::may_be_tracked(block as usize) && forget(block as usize) == Some(Memory::Tensor)) {
        counters::count_heap(|counter| &counter.freed, size as u64);
    }
}

#[inline(never)]
pub(super) fn forget(block: usize) -> Option<Memory> {
    listener::tell(|it| it.freed(block))?
}

unsafe extern "C" fn malloc(size: usize, stack: usize) -> Block {
    // SAFETY: this is malloc's signature, and on the fast path a block that it returns is glibc's.
    unsafe {
        if !mode::is_fast_thread() {
            return malloc_anyhow(size, stack);
        }
        let block = MALLOC.get::<unsafe extern "C" fn(usize) -> Block>()(size);
        if !block.is_null() {
            let (counter, size) = (&counters::FIRST, size_in_header(block));
            if counters::add_alone(&counter.allocated, size as u64) >= counter.sample_at.load(Relaxed) || size >= LARGE
            {
                sample(block as usize, size, counter, stack);
            }
        }
        block
    }
}

#[inline(never)]
unsafe extern "C" fn malloc_anyhow(size: usize, stack: usize) -> Block {
    // SAFETY: this is malloc's signature.
    counted(size, MALLOC_ALIGNMENT, stack, || unsafe { MALLOC.get::<unsafe extern "C" fn(usize) -> Block>()(size) })
}

unsafe extern "C" fn calloc(count: usize, size: usize, stack: usize) -> Block {
    // SAFETY: this is calloc's signature. The arena's blocks are zero too, since it reuses none.
    counted(count.saturating_mul(size), MALLOC_ALIGNMENT, stack, || unsafe { CALLOC.get::<TwoSizes>()(count, size) })
}

unsafe extern "C" fn aligned_alloc(alignment: usize, size: usize, stack: usize) -> Block {
    // SAFETY: this is aligned_alloc's signature.
    counted(size, alignment, stack, || unsafe { ALIGNED_ALLOC.get::<TwoSizes>()(alignment, size) })
}

unsafe extern "C" fn memalign(alignment: usize, size: usize, stack: usize) -> Block {
    // SAFETY: this is memalign's signature.
    counted(size, alignment, stack, || unsafe { MEMALIGN.get::<TwoSizes>()(alignment, size) })
}

unsafe extern "C" fn posix_memalign(out: *mut Block, alignment: usize, size: usize, stack: usize) -> c_int {
    // SAFETY: the caller's arguments are passed on, and on success `out` holds a live block or null.
    unsafe {
        let status = aligned_uncounted(out, alignment, size);
        if status == 0 && mode::is(Mode::On) && !(*out).is_null() {
            count_new(*out, stack);
        }
        status
    }
}

pub(super) unsafe fn aligned_uncounted(out: *mut Block, alignment: usize, size: usize) -> c_int {
    // SAFETY: the caller passes what posix_memalign takes, and this is its signature.
    unsafe {
        if mode::is(Mode::Copy) {
            *out = arena::allocate(size, alignment);
            return if (*out).is_null() { libc::ENOMEM } else { 0 };
        }
        POSIX_MEMALIGN.get::<unsafe extern "C" fn(*mut Block, usize, usize) -> c_int>()(out, alignment, size)
    }
}

unsafe extern "C" fn free(block: Block) {
    if block.is_null() {
        return;
    }
    // SAFETY: the caller passes a live block, which on the fast path is glibc's, and this is free's signature.
    unsafe {
        if !mode::is_fast_thread() || counters::may_be_tracked(block as usize) {
            return free_anyhow(block);
        }
        counters::add_alone(&counters::FIRST.freed, size_in_header(block) as u64);
        FREE.get::<unsafe extern "C" fn(Block)>()(block);
    }
}

#[inline(never)]
unsafe extern "C" fn free_anyhow(block: Block) {
    // SAFETY: the caller passes a live block, and this is free's signature.
    unsafe {
        if mode::is(Mode::On) {
            count_gone(block);
        } else if mode::is(Mode::Copy) {
            return if arena::owns(block) { arena::discard(block) } else { count_gone(block) };
        }
        FREE.get::<unsafe extern "C" fn(Block)>()(block);
    }
}

unsafe extern "C" fn realloc(block: Block, size: usize, stack: usize) -> Block {
    // SAFETY: the caller passes null or a live block, and this is realloc's signature.
    unsafe {
        if mode::is(Mode::Copy) {
            return arena::resize(block, size, || size_of_block(block).saturating_sub(8));
        }
        let counting = mode::is(Mode::On);
        if counting && !block.is_null() {
            count_gone(block);
        }
        let moved = REALLOC.get::<unsafe extern "C" fn(Block, usize) -> Block>()(block, size);
        // When it fails, the old block lives on.
        let live = if moved.is_null() && size != 0 { block } else { moved };
        if counting && !live.is_null() {
            count_new(live, stack);
        }
        moved
    }
}
