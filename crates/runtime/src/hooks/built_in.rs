//! CPU tensors in a PyTorch that has an allocator built in, as mimalloc is on AArch64 from 2.10 on.
//!
//! Their data never passes through `malloc`, so c10's own two functions are hooked.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use leakline_recording::Memory;

use super::hook::{Hook, Real};
use super::malloc;
use crate::listener::{self, Allocation};
use crate::loader::Library;
use crate::mode::{self, Mode};
use crate::{arena, counters};

static ALLOCATE: Real = Real::named(c"_ZN3c109alloc_cpuEm");
static FREE: Real = Real::named(c"_ZN3c108free_cpuEPv");

const C10: &str = "libc10.so";
/// `c10::gAlignment`.
const ALIGNMENT: usize = 64;

static IS_THERE: AtomicBool = AtomicBool::new(false);

/// Whether CPU tensors lie outside `malloc`'s heap.
#[inline]
pub fn has_built_in_allocator() -> bool {
    IS_THERE.load(Relaxed)
}

/// Whether that library's mappings are the room for tensors, and so would count those a second time.
pub(super) fn is_in(file_name: &str) -> bool {
    file_name == C10 && has_built_in_allocator()
}

/// Without one, c10 takes each tensor from `posix_memalign`.
pub(super) fn look_for_it(libraries: &[&Library]) {
    if let Some(c10) = libraries.iter().find(|it| it.file_name() == C10).and_then(|it| it.pin()) {
        IS_THERE.store(c10.imports().all(|import| import.name != malloc::POSIX_MEMALIGN.name), Relaxed);
    }
}

pub(super) fn hooks() -> impl Iterator<Item = Hook> {
    let hooks = [Hook::everywhere(&ALLOCATE, allocate as _), Hook::everywhere(&FREE, free as _)];
    hooks.into_iter().filter(|_| has_built_in_allocator())
}

/// It throws when there is no memory. In a copy, a thread that is gone may have been changing the allocator's lists.
unsafe extern "C-unwind" fn allocate(size: usize) -> *mut c_void {
    if mode::is(Mode::Copy) {
        return arena::allocate(size, ALIGNMENT);
    }
    // SAFETY: this is the signature that the mangled name spells.
    let data = unsafe { ALLOCATE.get::<unsafe extern "C-unwind" fn(usize) -> *mut c_void>()(size) };
    if !data.is_null() && mode::is(Mode::On) {
        listener::tell(|it| it.tensor(Allocation { address: data as usize, bytes: size as u64 }, Memory::Tensor));
    }
    data
}

/// Forgets a tensor before it is freed: afterwards another thread may be given the same address.
unsafe extern "C" fn free(data: *mut c_void) {
    if !mode::is(Mode::Off) && counters::may_be_tracked(data as usize) {
        malloc::forget(data as usize);
    }
    // SAFETY: the caller passes null or a live block, and this is the signature that the mangled name spells.
    unsafe {
        if !mode::is(Mode::Copy) {
            FREE.get::<unsafe extern "C" fn(*mut c_void)>()(data);
        } else if arena::owns(data) {
            arena::discard(data);
        }
    }
}
