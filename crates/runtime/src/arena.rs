//! The allocator of a copy. It takes no lock, and never gives the program's code an address twice.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::map;
use crate::page::PageSize;

static START: AtomicUsize = AtomicUsize::new(0);
static NEXT: AtomicUsize = AtomicUsize::new(0);
static END: AtomicUsize = AtomicUsize::new(0);
/// Room before each block, whose last word is the block's size.
const HEADER: usize = 16;

/// The probe's own blocks up to this size are reused. Each size is rounded up to a power of two.
const LARGEST_REUSED: usize = 1 << 18;
/// For each such size, the last block that was given back, whose first word is the one before it.
static SPARE: [AtomicUsize; LARGEST_REUSED.ilog2() as usize + 1] = [const { AtomicUsize::new(0) }; _];

/// A smaller stretch of a freed block is not worth a system call.
const MOST_KEPT: usize = 256 << 10;
/// With pages of 64 KiB a huge one has 512 MiB, and the first touch of it would use up all that a copy may take.
const LARGEST_HUGE_PAGE: usize = 2 << 20;

/// Reserves as many addresses as the process's limits allow, from 16 GiB down to 64 MiB.
pub(crate) fn reserve() -> Option<()> {
    let (start, size) =
        (26..=34).rev().find_map(|bits| Some((map(1 << bits, libc::MAP_PRIVATE)? as usize, 1 << bits)))?;
    // Huge pages spare the census most of its page faults.
    let advice =
        if PageSize::here().huge_bytes() <= LARGEST_HUGE_PAGE { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: this is only advice, on pages of our own.
    unsafe { libc::madvise(start as *mut c_void, size, advice) };
    START.store(start, Relaxed);
    NEXT.store(start, Relaxed);
    END.store(start + size, Relaxed);
    Some(())
}

pub(crate) fn owns(block: *mut c_void) -> bool {
    (START.load(Relaxed)..END.load(Relaxed)).contains(&(block as usize))
}

pub(crate) fn allocate(size: usize, alignment: usize) -> *mut c_void {
    let block = (NEXT.load(Relaxed) + HEADER).next_multiple_of(alignment.max(HEADER));
    let Some(end) = block.checked_add(size).filter(|&end| end < END.load(Relaxed)) else { return std::ptr::null_mut() };
    NEXT.store(end, Relaxed);
    // SAFETY: the header lies in the arena, before the block and after the one before it.
    unsafe { (block as *mut usize).sub(1).write(size) };
    block as *mut c_void
}

/// # Safety
/// `block` must be the arena's.
unsafe fn size_of(block: *mut c_void) -> usize {
    // SAFETY: `allocate` wrote this word.
    unsafe { block.cast::<usize>().sub(1).read() }
}

/// Gives a large block's pages back.
///
/// # Safety
/// `block` must be the arena's, and not be used again.
pub(crate) unsafe fn discard(block: *mut c_void) {
    // SAFETY: only pages that lie wholly inside the block are dropped.
    unsafe {
        let pages = PageSize::here().within(block as usize..block as usize + size_of(block));
        if let Some(pages) = pages.filter(|pages| pages.len() > MOST_KEPT) {
            libc::madvise(pages.start as *mut c_void, pages.len(), libc::MADV_DONTNEED);
        }
    }
}

/// # Safety
/// `block` must be null, the arena's, or a block with at least `foreign_size()` readable bytes.
pub(crate) unsafe fn resize(block: *mut c_void, size: usize, foreign_size: impl FnOnce() -> usize) -> *mut c_void {
    let moved = allocate(size, HEADER);
    if !block.is_null() && !moved.is_null() {
        // SAFETY: both blocks have room for the smaller size, and they are distinct.
        unsafe {
            let old_size = if owns(block) { size_of(block) } else { foreign_size() };
            block.cast::<u8>().copy_to_nonoverlapping(moved.cast(), old_size.min(size));
        }
    }
    moved
}

fn spare(size: usize) -> Option<&'static AtomicUsize> {
    SPARE.get(size.max(HEADER).checked_next_power_of_two()?.ilog2() as usize)
}

/// A block for the probe's own data. Unlike those of `allocate`, it may not be zeroed.
pub(crate) fn allocate_own(size: usize, alignment: usize) -> *mut c_void {
    let Some(spare) = spare(size) else { return allocate(size, alignment) };
    match spare.load(Relaxed) {
        block if block != 0 && block.is_multiple_of(alignment) => {
            // SAFETY: `discard_own` wrote this word, and nothing has used the block since.
            spare.store(unsafe { (block as *const usize).read() }, Relaxed);
            block as *mut c_void
        }
        _ => allocate(size.max(HEADER).next_power_of_two(), alignment),
    }
}

/// Whether `allocate_own` gives only fresh, zeroed blocks of this size.
pub(crate) fn is_fresh(size: usize) -> bool {
    spare(size).is_none()
}

/// # Safety
/// `block` must be from `allocate_own` for this size, and not be used again.
pub(crate) unsafe fn discard_own(block: *mut c_void, size: usize) {
    // SAFETY: by the caller's promise. Every such block has room for a word.
    unsafe {
        match spare(size) {
            Some(spare) => block.cast::<usize>().write(spare.swap(block as usize, Relaxed)),
            None => discard(block),
        }
    }
}
