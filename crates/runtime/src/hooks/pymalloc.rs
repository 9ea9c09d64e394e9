//! Counts Python's small objects, which bypass `malloc`. Everything here runs under the GIL.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

use crate::counters::{self, PYTHON, add_alone};
use crate::listener::{self, Allocation};
use crate::mode::{self, Mode};
use crate::peek;
use crate::python::{Gil, Thread};

type Block = *mut c_void;

#[repr(C)]
struct Domain {
    context: Block,
    malloc: unsafe extern "C" fn(Block, usize) -> Block,
    calloc: unsafe extern "C" fn(Block, usize, usize) -> Block,
    realloc: unsafe extern "C" fn(Block, Block, usize) -> Block,
    free: unsafe extern "C" fn(Block, Block),
}

#[repr(C)]
struct Arenas {
    context: Block,
    allocate: unsafe extern "C" fn(Block, usize) -> Block,
    free: unsafe extern "C" fn(Block, Block, usize),
}

unsafe extern "C" {
    fn PyMem_GetAllocator(domain: c_int, into: *mut Domain);
    fn PyMem_SetAllocator(domain: c_int, from: *const Domain);
    fn PyObject_GetArenaAllocator(into: *mut Arenas);
    fn PyObject_SetArenaAllocator(from: *const Arenas);
    fn _PyMem_GetCurrentAllocatorName() -> *const c_char;
}

/// The `PyMem_` and `PyObject_` domains.
const DOMAINS: [c_int; 2] = [1, 2];
/// pymalloc passes larger requests on to `malloc`.
const LARGEST_SMALL: usize = 512;
const GRAIN: usize = 16;
/// What Python's debug hooks, as under `-X dev`, add to each block.
const DEBUG_PADDING: usize = 3 * size_of::<usize>();

static INSTALLED: AtomicBool = AtomicBool::new(false);
/// That hook is never taken out, since no page may stay marked when its arena goes.
static FOLLOWS_ARENAS: AtomicBool = AtomicBool::new(false);
/// False under another allocator, such as `PYTHONMALLOC=malloc`. The hooks then serve only as a moment with the GIL.
static COUNTS: AtomicBool = AtomicBool::new(false);
static PADDING: AtomicUsize = AtomicUsize::new(0);
/// Whether small objects are counted here or, coming from `malloc`, there.
static IS_KNOWN: AtomicBool = AtomicBool::new(false);
static ARENA_BYTES: AtomicI64 = AtomicI64::new(0);
/// The count of allocated bytes at which the slow path runs next: for a sample, or sooner if it was asked for.
static CALL_BACK_AT: AtomicU64 = AtomicU64::new(0);

pub(super) fn install(_: Gil<'_>) {
    CALL_BACK_AT.store(0, Relaxed);
    if INSTALLED.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the GIL is held. Each wrapper forwards to the allocator that it replaces, which it gets as its context
    // and which is never freed, so blocks from before and after can be mixed.
    unsafe {
        let name = _PyMem_GetCurrentAllocatorName();
        let name = if name.is_null() { c"" } else { CStr::from_ptr(name) };
        COUNTS.store([c"pymalloc", c"pymalloc_debug"].contains(&name), Relaxed);
        PADDING.store(if name == c"pymalloc_debug" { DEBUG_PADDING } else { 0 }, Relaxed);
        IS_KNOWN.store(COUNTS.load(Relaxed) || [c"malloc", c"malloc_debug"].contains(&name), Relaxed);
        if !COUNTS.load(Relaxed) {
            log::info!("Python's allocator is not pymalloc, so its small objects are not counted apart");
        }
        for domain in DOMAINS {
            let inner = Box::leak(Box::<Domain>::new_uninit()).as_mut_ptr();
            PyMem_GetAllocator(domain, inner);
            PyMem_SetAllocator(domain, &Domain { context: inner.cast(), malloc, calloc, realloc, free });
        }
        if !FOLLOWS_ARENAS.swap(true, Relaxed) {
            let inner = Box::leak(Box::<Arenas>::new_uninit()).as_mut_ptr();
            PyObject_GetArenaAllocator(inner);
            PyObject_SetArenaAllocator(&Arenas { context: inner.cast(), allocate: allocate_arena, free: free_arena });
        }
    }
}

/// Does nothing if another tool, such as `tracemalloc`, has wrapped the wrappers since.
pub(super) fn remove(_: Gil<'_>) {
    // SAFETY: the GIL is held, each domain is filled in before it is read, and the context of one of ours is the
    // allocator that it replaced.
    unsafe {
        let current = DOMAINS.map(|domain| {
            let mut current = MaybeUninit::<Domain>::uninit();
            PyMem_GetAllocator(domain, current.as_mut_ptr());
            current.assume_init()
        });
        if current.iter().all(|it| it.malloc as usize == malloc as *const () as usize) {
            DOMAINS.into_iter().zip(current).for_each(|(domain, ours)| PyMem_SetAllocator(domain, ours.context.cast()));
            INSTALLED.store(false, Relaxed);
        }
    }
}

pub fn sees_small_objects() -> bool {
    IS_KNOWN.load(Relaxed)
}

pub fn live() -> i64 {
    if COUNTS.load(Relaxed) { PYTHON.live() } else { 0 }
}

pub fn arena_bytes() -> i64 {
    ARENA_BYTES.load(Relaxed)
}

/// Has the listener called with the GIL held, once Python has allocated `bytes` more.
pub fn call_back_after(bytes: u64) {
    CALL_BACK_AT.fetch_min(PYTHON.allocated.load(Relaxed) + bytes, Relaxed);
}

#[inline]
fn count_new(block: Block, size: usize) -> Block {
    let size = size.saturating_add(PADDING.load(Relaxed));
    if (1..=LARGEST_SMALL).contains(&size) && !block.is_null() {
        let grains = size.div_ceil(GRAIN);
        let allocated = add_alone(&PYTHON.allocated, (grains * GRAIN) as u64);
        match peek::page_mark(block as usize).filter(|_| allocated < CALL_BACK_AT.load(Relaxed)) {
            Some(mark) => mark.store(grains as u8, Relaxed),
            None => return count_slowly(block, grains),
        }
    }
    block
}

#[cold]
#[inline(never)]
extern "C" fn count_slowly(block: Block, grains: usize) -> Block {
    if let Some(mark) =
        peek::page_mark(block as usize).or_else(|| COUNTS.load(Relaxed).then(|| peek::add_region(block as usize))?)
    {
        mark.store(grains as u8, Relaxed);
    }
    if PYTHON.allocated.load(Relaxed) >= CALL_BACK_AT.load(Relaxed) {
        call_back(block as usize, (grains * GRAIN) as u64);
    }
    block
}

fn call_back(block: usize, size: u64) {
    CALL_BACK_AT.store(u64::MAX, Relaxed);
    if mode::is(Mode::On) {
        let block = Allocation { address: block, bytes: if COUNTS.load(Relaxed) { size } else { 0 } };
        // SAFETY: Python's allocator is called with the GIL, and the thread's frames outlive this call.
        listener::tell(|it| it.python_block(block, unsafe { Thread::holding_gil() }));
        CALL_BACK_AT.fetch_min(PYTHON.sample_at.load(Relaxed), Relaxed);
    }
}

/// Zero unless it is a small block.
#[inline]
fn grains_of(block: Block) -> u64 {
    peek::page_mark(block as usize).map_or(0, |mark| mark.load(Relaxed).into())
}

/// Counts a block as freed if it is a small one, and says whether it is.
#[inline]
fn count_gone(block: Block) -> bool {
    let grains = grains_of(block);
    if grains != 0 {
        add_alone(&PYTHON.freed, grains * GRAIN as u64);
        if counters::may_be_tracked(block as usize) {
            super::malloc::forget(block as usize);
        }
    }
    grains != 0
}

unsafe extern "C" fn malloc(inner: Block, size: usize) -> Block {
    // SAFETY: the context is the replaced allocator, which gets the caller's arguments.
    let block = unsafe { ((*inner.cast::<Domain>()).malloc)((*inner.cast::<Domain>()).context, size) };
    count_new(block, size)
}

unsafe extern "C" fn calloc(inner: Block, count: usize, size: usize) -> Block {
    // SAFETY: as in `malloc`.
    let block = unsafe { ((*inner.cast::<Domain>()).calloc)((*inner.cast::<Domain>()).context, count, size) };
    count_new(block, count.saturating_mul(size))
}

unsafe extern "C" fn realloc(inner: Block, block: Block, size: usize) -> Block {
    // SAFETY: as in `malloc`.
    let moved = unsafe { ((*inner.cast::<Domain>()).realloc)((*inner.cast::<Domain>()).context, block, size) };
    // A large block stays with `malloc` however far it shrinks. The GIL keeps the old address from being reused.
    if moved != block && !moved.is_null() && (block.is_null() || count_gone(block)) {
        count_new(moved, size);
    }
    moved
}

unsafe extern "C" fn free(inner: Block, block: Block) {
    // SAFETY: the arguments are passed on, as in `malloc`.
    unsafe {
        if mode::is(Mode::Copy) || counters::may_be_tracked(block as usize) {
            return free_anyhow(inner, block);
        }
        add_alone(&PYTHON.freed, grains_of(block) * GRAIN as u64);
        ((*inner.cast::<Domain>()).free)((*inner.cast::<Domain>()).context, block);
    }
}

#[inline(never)]
unsafe extern "C" fn free_anyhow(inner: Block, block: Block) {
    // In a copy, a released object must keep its address to itself: a later release may still name it.
    if !(count_gone(block) && mode::is(Mode::Copy)) {
        // SAFETY: as in `malloc`.
        unsafe { ((*inner.cast::<Domain>()).free)((*inner.cast::<Domain>()).context, block) };
    }
}

/// From 3.11, the stacks that frames lie on come from the same allocator, in smaller pieces than any arena.
const SMALLEST_ARENA: usize = 256 << 10;

unsafe extern "C" fn allocate_arena(inner: Block, size: usize) -> Block {
    // SAFETY: as in `malloc`.
    let pages = unsafe { ((*inner.cast::<Arenas>()).allocate)((*inner.cast::<Arenas>()).context, size) };
    if size >= SMALLEST_ARENA {
        ARENA_BYTES.fetch_add(size as i64, Relaxed);
    } else if !pages.is_null() {
        super::mmap::tell_mapped(pages as usize, size);
    }
    pages
}

unsafe extern "C" fn free_arena(inner: Block, arena: Block, size: usize) {
    if size >= SMALLEST_ARENA {
        ARENA_BYTES.fetch_sub(size as i64, Relaxed);
        peek::unmark(arena as usize..arena as usize + size);
    } else {
        super::mmap::tell_unmapped(arena as usize, size);
    }
    // SAFETY: as in `malloc`.
    unsafe { ((*inner.cast::<Arenas>()).free)((*inner.cast::<Arenas>()).context, arena, size) };
}
