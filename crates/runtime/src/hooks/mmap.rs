//! Private memory that libraries map for themselves: a JIT's code, or an allocator of their own.

use std::ffi::{c_int, c_void};

use super::built_in;
use super::hook::{Hook, Real, is_python};
use crate::arch;
use crate::listener::{self, Allocation, Callers};
use crate::mode::{self, Mode};

static MMAP: Real = Real::named(c"mmap");
static MMAP64: Real = Real::named(c"mmap64");
static MUNMAP: Real = Real::named(c"munmap");

/// A larger mapping is a reservation, and asking which of its pages are resident would take too long.
const LARGEST: usize = 2 << 30;

pub(super) fn hooks() -> [Hook; 3] {
    // Python's own arenas are counted apart.
    let elsewhere = |name: &str| !is_python(name);
    let not_for_tensors = |name: &str| !is_python(name) && !built_in::is_in(name);
    [
        Hook::within(&MMAP, mmap as _, not_for_tensors),
        Hook::within(&MMAP64, mmap as _, not_for_tensors),
        Hook::within(&MUNMAP, munmap as _, elsewhere),
    ]
}

type Mmap = unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, i64) -> *mut c_void;

unsafe extern "C" fn mmap(
    at: *mut c_void,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> *mut c_void {
    // SAFETY: this is mmap's signature, and on 64-bit targets mmap64 is the same function.
    let pages = unsafe { MMAP.get::<Mmap>()(at, size, access, flags, file, offset) };
    let wanted = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let is_memory = flags & (wanted | libc::MAP_FIXED) == wanted && access & libc::PROT_WRITE != 0;
    if is_memory && size <= LARGEST && pages != libc::MAP_FAILED {
        tell_mapped(pages as usize, size);
    }
    pages
}

#[inline]
pub(super) fn tell_mapped(address: usize, size: usize) {
    if mode::is(Mode::On) {
        let stack = std::hint::black_box(0usize);
        // SAFETY: it is a word of this frame.
        let callers = unsafe { Callers::above(arch::below_return_address(&raw const stack)) };
        listener::tell(|it| it.mapped(Allocation { address, bytes: size as u64 }, callers));
    }
}

pub(super) fn tell_unmapped(address: usize, size: usize) {
    if !mode::is(Mode::Off) {
        listener::tell(|it| it.unmapped(address..address.saturating_add(size).min(1 << 56)));
    }
}

unsafe extern "C" fn munmap(at: *mut c_void, size: usize) -> c_int {
    tell_unmapped(at as usize, size);
    // SAFETY: this is munmap's signature.
    unsafe { MUNMAP.get::<unsafe extern "C" fn(*mut c_void, usize) -> c_int>()(at, size) }
}
