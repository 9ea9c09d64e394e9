//! Everything that is particular to AArch64.
//!
//! `hint #34` is `bti c`, which marks a place that may be called through a pointer. `hint #7` is `xpaclri`. Processors
//! that are too old for either pass over it.

use std::arch::{asm, naked_asm};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicUsize, fence};

/// The kernel is built for 4, 16 or 64 KiB.
#[inline]
pub(crate) fn page_bytes() -> usize {
    // SAFETY: this only reads what the loader noted at start-up. It takes no lock, and cannot fail.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A kernel with 52 bits gives a higher address only to a caller that asks for one, and Python's allocator never does.
pub(crate) const ADDRESS_BITS: u32 = 48;

pub(crate) const SECCOMP_ARCH: seccompiler::TargetArch = seccompiler::TargetArch::aarch64;
pub(crate) const UNLINK_CALLS: &[i64] = &[libc::SYS_unlinkat];

pub(crate) mod relocation {
    pub(crate) const ABSOLUTE: u64 = 257;
    pub(crate) const GLOBAL_DATA: u64 = 1025;
    pub(crate) const JUMP_SLOT: u64 = 1026;
}

#[inline]
pub(crate) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: any thread may read this register, which the ABI keeps the same for the thread's whole life.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags)) };
    pointer
}

#[inline]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch of any address has no effect but on the cache.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

/// The caller read the slot with a plain load, which this one may have overtaken. A fence at every call would be slow.
#[inline]
pub(crate) fn load_behind_slot(address: &AtomicUsize) -> usize {
    match address.load(Relaxed) {
        0 => {
            fence(Acquire);
            address.load(Relaxed)
        }
        found => found,
    }
}

/// A frame may have its return address below its variables, so this is its lowest word.
#[expect(clippy::inline_always, reason = "it must be the caller's frame")]
#[inline(always)]
pub(crate) fn below_return_address(_variable: *const usize) -> usize {
    let bottom;
    // SAFETY: this only reads the stack pointer.
    unsafe { asm!("mov {}, sp", out(reg) bottom, options(nomem, preserves_flags)) };
    bottom
}

/// With pointer authentication, a function signs its return address before it puts that on the stack.
#[inline]
pub(crate) fn without_signature(mut word: usize) -> usize {
    // SAFETY: this only clears the upper bits of the register.
    unsafe { asm!("hint #7", inout("lr") word, options(nostack, pure, nomem, preserves_flags)) };
    word
}

/// With memory tagging on, glibc gives a block's header another tag than the block.
pub(crate) fn faults_outside_blocks() -> bool {
    const PR_GET_TAGGED_ADDR_CTRL: libc::c_int = 56;
    const CHECKS_TAGS: libc::c_int = 0b110;
    // SAFETY: this only reads a setting of the calling thread. A kernel that does not know it fails.
    let control = unsafe { libc::prctl(PR_GET_TAGGED_ADDR_CTRL, 0usize, 0usize, 0usize, 0usize) };
    control > 0 && control & CHECKS_TAGS != 0
}

/// The return address is in a register, so the entry makes a frame to put it in, just below the caller's.
macro_rules! entry_with_stack {
    ($entry:ident, $body:ident, arguments = 1) => { entry_with_stack!($entry[], $body, "x1"); };
    ($entry:ident, $body:ident, arguments = 2) => { entry_with_stack!($entry[], $body, "x2"); };
    ($entry:ident, $body:ident, arguments = 3) => { entry_with_stack!($entry[], $body, "x3"); };
    ($entry:ident<$place:ident>, $body:ident, arguments = 5) => { entry_with_stack!($entry[$place], $body, "x5"); };
    ($entry:ident[$($place:ident)?], $body:ident, $register:literal) => {
        // SAFETY: the register is the next free one for arguments, none of which is on the stack. The frame is described
        // for the unwinder, and the result is left as the body gave it.
        #[unsafe(naked)]
        unsafe extern "C" fn $entry$(<const $place: usize>)?() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "hint #34",
                "stp x29, x30, [sp, #-16]!",
                ".cfi_def_cfa_offset 16", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
                "mov x29, sp",
                concat!("add ", $register, ", sp, #8"),
                "bl {}",
                "ldp x29, x30, [sp], #16",
                ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                sym $body$(::<$place>)?,
            );
        }
    };
}
pub(crate) use entry_with_stack;

macro_rules! entry_that_jumps {
    ($entry:ident, $choose:ident) => {
        // SAFETY: both arguments and the return address are kept across the call. A jump through `x16` may land where
        // a call may.
        #[unsafe(naked)]
        unsafe extern "C" fn $entry() {
            std::arch::naked_asm!(
                "hint #34",
                "stp x29, x30, [sp, #-32]!", "mov x29, sp", "stp x0, x1, [sp, #16]",
                "bl {choose}",
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]", "ldp x29, x30, [sp], #32",
                "br x16",
                choose = sym $choose,
            );
        }
    };
}
pub(crate) use entry_that_jumps;

/// The place is passed in `x8`, which no argument of a C function is.
macro_rules! building_result {
    ($body:ident) => {{
        // SAFETY: the arguments move up by one register to make room for the place, and the stack is left as it is.
        #[unsafe(naked)]
        unsafe extern "C" fn entry() {
            std::arch::naked_asm!("hint #34", "mov x2, x1", "mov x1, x0", "mov x0, x8", "b {}", sym $body);
        }
        entry as *const () as usize
    }};
}
pub(crate) use building_result;

/// # Safety
/// `function` must take these two arguments, and `place` have room for its result.
// SAFETY: this undoes `building_result`, and leaves no frame for an exception to pass through.
#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn call_building_result(
    function: usize,
    place: *mut c_void,
    first: usize,
    second: usize,
) {
    naked_asm!("hint #34", "mov x16, x0", "mov x8, x1", "mov x0, x2", "mov x1, x3", "br x16");
}

/// `mov w0, #0` and `ret`. There is no room for `bti c`: `pthread_mutex_unlock` may be two instructions long. None is
/// needed, since the `mprotect` that lets a page be written also ends the checking of branches into it.
pub(crate) const RETURN_ZERO: [u8; 8] = 0xd65f_03c0_5280_0000_u64.to_le_bytes();

/// It changes `x16`, as any call may.
pub(crate) fn jump_to(target: usize) -> Vec<u8> {
    /// `ldr x16, .+8` and `br x16`.
    const THROUGH_NEXT_WORD: u64 = 0xd61f_0200_5800_0050;
    [THROUGH_NEXT_WORD.to_le_bytes(), target.to_le_bytes()].concat()
}

/// Instructions have a cache of their own, which does not see what is written as data.
///
/// # Safety
/// `code` must be mapped.
pub(crate) unsafe fn publish_code(code: Range<usize>) {
    unsafe extern "C" {
        fn __clear_cache(start: usize, end: usize);
    }
    // SAFETY: by the caller's promise. It is libgcc's, and makes no system call.
    unsafe { __clear_cache(code.start, code.end) };
}

pub(crate) fn next_instruction(context: &libc::ucontext_t) -> usize {
    context.uc_mcontext.pc as usize
}

pub(crate) fn set_next_instruction(context: &mut libc::ucontext_t, address: usize) {
    context.uc_mcontext.pc = address as u64;
}
