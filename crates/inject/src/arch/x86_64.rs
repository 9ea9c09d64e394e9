//! The detour for x86-64.

use std::io;
use std::mem::offset_of;

use super::{Asleep, Departure};
use crate::errand::{COLLECTED, Errand, Functions, INTERRUPTED, IfSignalled, PY_FILE_INPUT, WORD};
use crate::image::Image;
use crate::tracee::Stopped;

type Registers = libc::user_regs_struct;

/// The bytes below the stack pointer that a function may use without moving it.
const RED_ZONE: u64 = 128;
/// `xsave` keeps the x87, SSE, AVX, AVX-512 and APX registers in this many bytes. No library call changes the others.
const VECTOR_PARTS: u32 = 0x8_00e7;
const VECTOR_BYTES: u64 = 3072;
const VECTOR_ALIGNMENT: u64 = 64;
const SYSCALL_LENGTH: u64 = 2;
/// The places of `rax` and `rip` among the registers to go back with.
const RESULT_PLACE: u64 = 14;
const INSTRUCTION_PLACE: u64 = 16;

// The detour begins with the stack pointer at the room for vector registers, `rbx` at the errand, and `r12` at the
// registers to go back with. The errand is on the stack, so the new thread gets a copy. `r15` counts the signs that a
// handler has run.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".macro call_number number",
    "    call [rbx + 8 * \\number]",
    ".endm",
    ".balign 8",
    ".globl leakline_detour_start, leakline_detour_end",
    ".hidden leakline_detour_start, leakline_detour_end",
    "leakline_detour_start:",
    // A thread that slept is set down after this jump, as if that were its call. To repeat the call, the kernel steps back.
    "    .byte 0xeb, 3",
    "    inc r15",
    "    cld",
    "    mov eax, {vector_parts}; xor edx, edx; xsave64 [rsp]",
    // The new thread must get none of the program's signals, and starts with this one's mask.
    "    mov eax, {sigprocmask}; mov edi, {set_mask}; lea rsi, [rbx + {blocked}]; lea rdx, [rbx + {mask_before}]",
    "    mov r10d, 8; syscall",
    "    call_number 0; mov r13, rax; mov r14d, [rax]", // errno
    "    mov eax, {mmap}; xor edi, edi; mov rsi, [rbx + {bytes}]; mov edx, {read_write}; mov r10d, {private}",
    "    mov r8, -1; xor r9d, r9d; syscall",
    "    test rax, rax; js 2f",
    "    mov rdi, rax; mov rsi, rbx; mov rcx, [rbx + {bytes}]; rep movsb",
    "    lea rdi, [rbx + {thread}]; xor esi, esi; lea rdx, [rip + 3f]; mov rcx, rax; call_number 1", // pthread_create
    "    test eax, eax; jnz 2f",
    "    mov rdi, [rbx + {thread}]; call_number 2", // pthread_detach
    "2:  mov [r13], r14d",
    // This lets in the signals that have waited, and fails if one had a handler.
    "    mov eax, {ppoll}; xor edi, edi; xor esi, esi; lea rdx, [rbx + {no_time}]; lea r10, [rbx + {mask_before}]",
    "    mov r8d, 8; syscall",
    "    cmp eax, {interrupted}; sete al; or r15b, al; jz 8f",
    "    mov rax, [rbx + {result_if_signalled}]; mov [r12 + {result}], rax",
    "    mov rax, [rbx + {instruction_if_signalled}]; mov [r12 + {instruction}], rax",
    "8:",
    "    mov eax, {sigprocmask}; mov edi, {set_mask}; lea rsi, [rbx + {mask_before}]; xor edx, edx",
    "    mov r10d, 8; syscall",
    "    mov eax, {vector_parts}; xor edx, edx; xrstor64 [rsp]",
    "    mov rsp, r12",
    "    pop r15; pop r14; pop r13; pop r12; pop r11; pop r10; pop r9; pop r8",
    "    pop rdi; pop rsi; pop rbp; pop rbx; pop rdx; pop rcx; pop rax; popfq",
    "    ret {red_zone}",
    // The new thread. It first waits for both of the loader's locks without the GIL: their holder may need it, and in
    // a forked child there may be no holder left.
    "3:  push rbx; push r12; push r13; push r14; push r15; mov rbx, rdi",
    "    lea rdi, [rip + 6f]; call_number 3", // dl_iterate_phdr
    "    xor edi, edi; mov esi, {lazy}; call_number 4", // dlopen
    "    call_number 5; test eax, eax; jz 5f", // Py_IsInitialized
    "    call_number 6; mov r12d, eax", // PyGILState_Ensure
    "    call_number 15; add [rbx + {collected}], al; xor r15d, r15d", // PyGC_Disable
    "    lea rdi, [rbx + {text}]; lea rsi, [rip + 7f]; mov edx, {file_input}; call_number 7", // Py_CompileString
    "    mov r13, rax; test rax, rax; jz 4f",
    "    call_number 8; mov r14, rax; test rax, rax; jz 4f", // PyDict_New
    "    mov rdi, r13; mov rsi, r14; mov rdx, r14; call_number 9; mov r15, rax", // PyEval_EvalCode
    "    call_number 12; mov rdi, r14; call_number 10", // PyErr_Clear, PyDict_Clear
    "    mov rdi, r15; call_number 11; mov rdi, r14; call_number 11; mov rdi, r13; call_number 11", // Py_DecRef
    "4:  test r15, r15; jnz 9f; test byte ptr [rbx + {collected}], 1; jz 9f; call_number 16", // PyGC_Enable
    "9:  call_number 12; mov edi, r12d; call_number 13", // PyErr_Clear, PyGILState_Release
    "5:  mov rdi, rbx; mov rsi, [rbx + {bytes}]; call_number 14", // munmap
    "    pop r15; pop r14; pop r13; pop r12; pop rbx",
    "6:  mov eax, 1; ret",
    "7:  .asciz \"<leakline>\"",
    ".balign 8",
    "leakline_detour_end:",
    ".purgem call_number",
    ".popsection",
    vector_parts = const VECTOR_PARTS,
    red_zone = const RED_ZONE,
    sigprocmask = const libc::SYS_rt_sigprocmask,
    set_mask = const libc::SIG_SETMASK,
    mmap = const libc::SYS_mmap,
    read_write = const libc::PROT_READ | libc::PROT_WRITE,
    private = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    lazy = const libc::RTLD_LAZY,
    file_input = const PY_FILE_INPUT,
    bytes = const offset_of!(Errand, bytes),
    blocked = const offset_of!(Errand, blocked),
    mask_before = const offset_of!(Errand, mask_before),
    ppoll = const libc::SYS_ppoll,
    interrupted = const -libc::EINTR,
    no_time = const offset_of!(Errand, no_time),
    result_if_signalled = const offset_of!(Errand, result_if_signalled),
    instruction_if_signalled = const offset_of!(Errand, instruction_if_signalled),
    result = const RESULT_PLACE * WORD,
    instruction = const INSTRUCTION_PLACE * WORD,
    collected = const size_of::<Errand>() + COLLECTED.len(),
    thread = const offset_of!(Errand, thread),
    text = const size_of::<Errand>(),
);

/// Why no thread of the process can take the detour.
pub(crate) fn obstacle(pid: u32) -> Option<&'static str> {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let is_it = |line: &str| line.starts_with("x86_Thread_features:") && line.contains("shstk");
    match () {
        () if !std::arch::is_x86_feature_detected!("xsave") => Some("this processor lacks the `xsave` instruction"),
        () if String::from_utf8_lossy(&status).lines().any(is_it) => Some("it runs with a shadow stack"),
        () => None,
    }
}

/// The kernel's own results for a call that is to be made again, and for one that is to go on with the time it has left.
const RESTART: std::ops::RangeInclusive<i64> = -514..=-512;
const RESUME: i64 = -516;
/// The one among them for a call that never slept. `fork` gets it, while it holds all of the allocator's locks.
const NOT_BEGUN: i64 = -513;

/// The call that the kernel would have the thread make as it goes on.
fn repeated_call(registers: &Registers) -> Option<u64> {
    match registers.rax as i64 {
        _ if (registers.orig_rax as i64) < 0 => None,
        RESUME => Some(libc::SYS_restart_syscall as u64),
        result => RESTART.contains(&result).then_some(registers.orig_rax),
    }
}

fn asleep(registers: &Registers) -> Option<Asleep> {
    let (call, result) = (registers.orig_rax as i64, registers.rax as i64);
    let was_woken = repeated_call(registers).is_some() && result != NOT_BEGUN;
    (was_woken || (call >= 0 && result == INTERRUPTED)).then_some(Asleep { call, second_argument: registers.rsi })
}

/// All that is known of a stopped thread.
pub(crate) struct State(Registers);

impl State {
    /// None if the detour could not bring the thread back to it, which on x86-64 it always can.
    pub(crate) fn read(thread: &Stopped, _: &Image) -> io::Result<Option<Self>> {
        // SAFETY: the structure has only integers, and the kernel writes nothing but it.
        unsafe {
            let mut registers: Registers = std::mem::zeroed();
            thread.request(libc::PTRACE_GETREGS, 0, &raw mut registers as u64).map(|()| Some(Self(registers)))
        }
    }

    pub(crate) fn instruction(&self) -> u64 {
        self.0.rip
    }

    pub(crate) fn stack(&self) -> u64 {
        self.0.rsp
    }

    pub(crate) fn asleep(&self) -> Option<Asleep> {
        asleep(&self.0)
    }

    pub(crate) fn depart(&self, functions: &Functions, detour: u64, python: &str) -> Departure {
        depart(&self.0, functions, detour, python)
    }
}

impl Departure {
    /// The frame and the code must be in place.
    pub(crate) fn set_off(&self, thread: &Stopped) -> io::Result<()> {
        // SAFETY: the kernel reads nothing but that structure.
        unsafe { thread.request(libc::PTRACE_SETREGS, 0, &raw const self.registers as u64) }
    }
}

fn depart(now: &Registers, functions: &Functions, detour: u64, python: &str) -> Departure {
    let is_repeated = repeated_call(now).is_some();
    let (rax, rip) = repeated_call(now).map_or((now.rax, now.rip), |call| (call, now.rip - SYSCALL_LENGTH));
    let Registers { r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, eflags, .. } = *now;
    let way_back = [r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax, eflags, rip];

    let result = if is_repeated { INTERRUPTED as u64 } else { now.rax };
    let errand = Errand::words(functions, IfSignalled { result, instruction: now.rip }, python);

    // A thread may be stopped with any stack pointer, so the words are laid down from there.
    let way_back_at = now.rsp.wrapping_sub(RED_ZONE + size_of_val(&way_back) as u64);
    let errand_at = way_back_at.wrapping_sub(errand.len() as u64 * WORD);
    let vectors_at = errand_at.wrapping_sub(VECTOR_BYTES) / VECTOR_ALIGNMENT * VECTOR_ALIGNMENT;
    // `xrstor` wants zeros where `xsave` writes nothing.
    let mut frame = vec![0; errand_at.wrapping_sub(vectors_at).div_ceil(WORD) as usize];
    let frame_address = errand_at.wrapping_sub(frame.len() as u64 * WORD);
    frame.extend(errand.into_iter().chain(way_back));
    let rip = if is_repeated { detour + SYSCALL_LENGTH } else { detour };
    let registers = Registers { rip, rsp: vectors_at, rbx: errand_at, r12: way_back_at, r15: 0, ..*now };
    Departure { frame_address, frame, registers }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_on_its_way_into_fork_is_not_asleep() {
        let stopped_in = |call: i64, result: i64| {
            // SAFETY: the structure has only integers.
            let blank: Registers = unsafe { std::mem::zeroed() };
            asleep(&Registers { orig_rax: call as u64, rax: result as u64, ..blank }).is_some()
        };
        assert!(stopped_in(libc::SYS_read, -512));
        assert!(!stopped_in(libc::SYS_clone, NOT_BEGUN));
    }
}
