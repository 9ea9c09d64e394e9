//! The allocator for the probe's own data.

use std::alloc::{GlobalAlloc, Layout};

use crate::arena;
use crate::hooks::malloc::{Block, FREE, MALLOC, MALLOC_ALIGNMENT, MEMALIGN, REALLOC, TwoSizes};
use crate::mode::{self, Mode};

/// The hooks must never count its blocks, or be entered from it.
///
/// Rust's default would pass through them in a program that is not position-independent, where every library
/// reaches `malloc` by the program's own patched stub.
pub struct Uncounted;

/// Calls the real function once it is known, and until then the same function by the ordinary way.
macro_rules! direct {
    ($real:ident or $ordinary:path as $signature:ty) => {
        if $real.address() == 0 { $ordinary as $signature } else { $real.get::<$signature>() }
    };
}

// SAFETY: blocks come from the process's C allocator with the alignment asked for, or in a copy from the arena, and
// each goes back to where it came from.
unsafe impl GlobalAlloc for Uncounted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if mode::is(Mode::Copy) {
            return arena::allocate_own(layout.size(), layout.align()).cast();
        }
        // SAFETY: these are the functions' signatures. Allocators align a block to at least its size, up to 16.
        unsafe {
            if layout.align() <= MALLOC_ALIGNMENT.min(layout.size()) {
                direct!(MALLOC or libc::malloc as unsafe extern "C" fn(usize) -> Block)(layout.size()).cast()
            } else {
                direct!(MEMALIGN or libc::memalign as TwoSizes)(layout.align(), layout.size()).cast()
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the block has that size. The arena's fresh ones are zero already, and cost nothing until they are touched.
        unsafe {
            let block = self.alloc(layout);
            if !(block.is_null() || (mode::is(Mode::Copy) && arena::is_fresh(layout.size()))) {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc`, and this is free's signature.
        unsafe {
            if !mode::is(Mode::Copy) {
                direct!(FREE or libc::free as unsafe extern "C" fn(Block))(block.cast());
            } else if arena::owns(block.cast()) {
                arena::discard_own(block.cast(), layout.size());
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from `alloc` with this layout, and the new one has room for what is copied.
        unsafe {
            if !mode::is(Mode::Copy) && layout.align() <= MALLOC_ALIGNMENT.min(size) {
                type Realloc = unsafe extern "C" fn(Block, usize) -> Block;
                return direct!(REALLOC or libc::realloc as Realloc)(block.cast(), size).cast();
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                block.copy_to_nonoverlapping(moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
