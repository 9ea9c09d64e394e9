//! Everything that is particular to x86-64.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[inline]
pub(crate) fn page_bytes() -> usize {
    4096
}

/// How many bits an address of the program's has.
pub(crate) const ADDRESS_BITS: u32 = 47;

pub(crate) const SECCOMP_ARCH: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;
/// The system calls that remove a file's name.
pub(crate) const UNLINK_CALLS: &[i64] = &[libc::SYS_unlink, libc::SYS_unlinkat];

/// The kinds of relocation that fill a slot with a symbol's address.
pub(crate) mod relocation {
    pub(crate) const ABSOLUTE: u64 = 1;
    pub(crate) const GLOBAL_DATA: u64 = 6;
    /// The loader may leave this kind unbound until the first call.
    pub(crate) const JUMP_SLOT: u64 = 7;
}

/// Identifies the calling thread without thread-local storage, whose first use may allocate.
#[inline]
pub(crate) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread control block's own address at fs:0 in every thread.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags)) };
    pointer
}

/// Starts loading the memory at `address` into the cache.
#[inline]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch of any address has no effect but on the cache, and every x86-64 has the instruction.
    unsafe { std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address as *const _) };
}

/// Reads an address that was stored before the slot which led the calling thread here was patched.
#[inline]
pub(crate) fn load_behind_slot(address: &AtomicUsize) -> usize {
    address.load(Relaxed)
}

/// A word of the frame that has `variable`, and that lies below the frame's return address.
#[inline]
pub(crate) fn below_return_address(variable: *const usize) -> usize {
    variable as usize
}

/// The address that a word of the stack stands for, if that is a return address.
#[inline]
pub(crate) fn without_signature(word: usize) -> usize {
    word
}

/// Whether a read just before one of `malloc`'s blocks, through the pointer to that block, would fault.
pub(crate) fn faults_outside_blocks() -> bool {
    false
}

/// Defines `$entry`, which takes that many arguments and passes them to `$body` with one more: the place of its own
/// return address.
macro_rules! entry_with_stack {
    ($entry:ident, $body:ident, arguments = 1) => { entry_with_stack!($entry, $body, "rsi"); };
    ($entry:ident, $body:ident, arguments = 2) => { entry_with_stack!($entry, $body, "rdx"); };
    ($entry:ident, $body:ident, arguments = 3) => { entry_with_stack!($entry, $body, "rcx"); };
    ($entry:ident<$place:ident>, $body:ident, arguments = 5) => {
        // SAFETY: as below.
        #[unsafe(naked)]
        unsafe extern "C" fn $entry<const $place: usize>() {
            std::arch::naked_asm!("mov r9, rsp", "jmp {}", sym $body::<$place>);
        }
    };
    ($entry:ident, $body:ident, $register:literal) => {
        // SAFETY: the register is the next free one for arguments, and the jump leaves the stack as the caller made it.
        #[unsafe(naked)]
        unsafe extern "C" fn $entry() {
            std::arch::naked_asm!(concat!("mov ", $register, ", rsp"), "jmp {}", sym $body);
        }
    };
}
pub(crate) use entry_with_stack;

/// Defines `$entry`, which takes two arguments, passes them to `$choose`, and jumps with them to the address that it
/// returns. The function there sees the original caller's return address.
macro_rules! entry_that_jumps {
    ($entry:ident, $choose:ident) => {
        // SAFETY: both arguments are kept across the call, and three pushes leave the stack aligned for it.
        #[unsafe(naked)]
        unsafe extern "C" fn $entry() {
            std::arch::naked_asm!(
                "push rdi", "push rsi", "push rax",
                "call {choose}",
                "mov r11, rax",
                "pop rax", "pop rsi", "pop rdi",
                "jmp r11",
                choose = sym $choose,
            );
        }
    };
}
pub(crate) use entry_that_jumps;

/// The address of a C++ function that builds its result in a place that its caller gives. `$body` takes that place and
/// up to two arguments, and returns the place.
macro_rules! building_result {
    ($body:ident) => {
        $body as *const () as usize
    };
}
pub(crate) use building_result;

/// Calls such a function.
///
/// # Safety
/// `function` must take these two arguments, and `place` have room for its result.
#[inline]
pub(crate) unsafe fn call_building_result(function: usize, place: *mut c_void, first: usize, second: usize) {
    type Function = unsafe extern "C-unwind" fn(*mut c_void, usize, usize) -> *mut c_void;
    // SAFETY: by the caller's promise. The ABI passes the place as the first argument.
    unsafe { std::mem::transmute::<usize, Function>(function)(place, first, second) };
}

/// The code of a function that returns zero.
pub(crate) const RETURN_ZERO: [u8; 3] = [0x31, 0xc0, 0xc3];

/// Code that jumps to `target` from anywhere, and changes no register.
pub(crate) fn jump_to(target: usize) -> Vec<u8> {
    const THROUGH_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    [THROUGH_NEXT_WORD.as_slice(), &target.to_le_bytes()].concat()
}

/// Must come between writing code and running it.
///
/// # Safety
/// `code` must be mapped.
pub(crate) unsafe fn publish_code(_code: Range<usize>) {}

/// The address at which a thread goes on when its signal handler returns.
pub(crate) fn next_instruction(context: &libc::ucontext_t) -> usize {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize
}

pub(crate) fn set_next_instruction(context: &mut libc::ucontext_t, address: usize) {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] = address as i64;
}
