//! The detour for AArch64.
//!
//! No instruction goes to an address without leaving it in a register. So the detour ends as a signal's handler does,
//! with `rt_sigreturn`, from a frame that is written here.

use std::io;
use std::mem::offset_of;

use super::{Asleep, Departure};
use crate::errand::{BLOCKED_SIGNALS, COLLECTED, Errand, Functions, INTERRUPTED, IfSignalled, PY_FILE_INPUT, WORD};
use crate::image::Image;
use crate::tracee::Stopped;

type Registers = libc::user_regs_struct;

const STACK_ALIGNMENT: u64 = 16;
/// `svc #0`.
const SYSCALL: u32 = 0xd400_0001;
const SYSCALL_LENGTH: u64 = 4;
/// The register with a system call's number.
const CALL: usize = 8;
/// The bits of `pstate` that are set just after a jump through a register. With BTI, the next instruction must allow it.
const BRANCH_TYPE: u64 = 0b11 << 10;

/// The numbers of `ptrace`'s sets of registers.
mod set {
    pub(super) const GENERAL: u64 = 1;
    pub(super) const FLOATING: u64 = 2;
    pub(super) const SCALABLE: u64 = 0x405;
    pub(super) const STREAMING: u64 = 0x40b;
    pub(super) const MATRIX: u64 = 0x40c;
    pub(super) const SHADOW_STACK: u64 = 0x410;
}

/// The start of the kernel's `rt_sigframe`. The records of the vector registers follow it.
#[repr(C)]
struct SignalFrame {
    information: [u64; 16],
    flags_and_link: [u64; 2],
    other_stack: [u64; 3],
    /// Only the first word is the mask.
    mask: [u64; 17],
    fault_address: u64,
    registers: Registers,
    padding: u64,
}

const FLOATING_MAGIC: u64 = 0x4650_8001;
const SCALABLE_MAGIC: u64 = 0x5356_4501;
/// For all records. That is enough for vectors of 512 bits, and no processor has longer ones.
const MOST_RECORD_WORDS: usize = 512;

// The detour begins with the stack pointer at the errand, `x19` there too, and `x20` at the signal frame. The errand is on
// the stack, so the new thread gets a copy. `hint #34` is `bti c`: the library that lends its room may check branches.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".macro call_number number",
    "    ldr x16, [x19, #8 * \\number]; blr x16",
    ".endm",
    ".macro system_call number",
    "    mov x8, #\\number; svc #0",
    ".endm",
    ".balign 8",
    ".globl leakline_detour_start, leakline_detour_end",
    ".hidden leakline_detour_start, leakline_detour_end",
    "leakline_detour_start:",
    // The new thread must get none of the program's signals, and starts with this one's mask.
    "    mov x0, #{set_mask}; add x1, x19, #{blocked}; mov x2, #0; mov x3, #8; system_call {sigprocmask}",
    // The way back sets the stack for signals too.
    "    mov x0, #0; add x1, x20, #{other_stack}; system_call {sigaltstack}",
    "    call_number 0; mov x21, x0; ldr w22, [x0]", // errno
    "    mov x0, #0; ldr x1, [x19, #{bytes}]; mov x2, #{read_write}; mov x3, #{private}; mov x4, #-1; mov x5, #0",
    "    system_call {mmap}; tbnz x0, #63, 2f",
    "8:  subs x1, x1, #8; ldr x2, [x19, x1]; str x2, [x0, x1]; b.ne 8b",
    "    mov x3, x0; add x0, x19, #{thread}; mov x1, #0; adr x2, 3f; call_number 1", // pthread_create
    "    cbnz w0, 2f",
    "    ldr x0, [x19, #{thread}]; call_number 2", // pthread_detach
    "2:  str w22, [x21]",
    // This lets in the signals that have waited, and fails if one had a handler.
    "    mov x0, #0; mov x1, #0; add x2, x19, #{no_time}; add x3, x20, #{mask}; mov x4, #8; system_call {ppoll}",
    "    cmn x0, #{interrupted}; b.ne 8f",
    "    ldr x0, [x19, #{result_if_signalled}]; str x0, [x20, #{result}]",
    "    ldr x0, [x19, #{instruction_if_signalled}]; str x0, [x20, #{instruction}]",
    "8:  mov sp, x20; system_call {sigreturn}",
    // The new thread. It first waits for both of the loader's locks without the GIL: their holder may need it, and in
    // a forked child there may be no holder left.
    "3:  hint #34; stp x29, x30, [sp, #-64]!; mov x29, sp",
    "    stp x19, x20, [sp, #16]; stp x21, x22, [sp, #32]; str x23, [sp, #48]; mov x19, x0",
    "    adr x0, 6f; call_number 3", // dl_iterate_phdr
    "    mov x0, #0; mov w1, #{lazy}; call_number 4", // dlopen
    "    call_number 5; cbz w0, 5f", // Py_IsInitialized
    "    call_number 6; mov w20, w0", // PyGILState_Ensure
    "    call_number 15; ldrb w1, [x19, #{collected}]; add w1, w1, w0; strb w1, [x19, #{collected}]", // PyGC_Disable
    "    mov x23, #0; add x0, x19, #{text}; adr x1, 7f; mov w2, #{file_input}; call_number 7", // Py_CompileString
    "    mov x21, x0; cbz x0, 4f",
    "    call_number 8; mov x22, x0; cbz x0, 4f", // PyDict_New
    "    mov x0, x21; mov x1, x22; mov x2, x22; call_number 9; mov x23, x0", // PyEval_EvalCode
    "    call_number 12; mov x0, x22; call_number 10", // PyErr_Clear, PyDict_Clear
    "    mov x0, x23; call_number 11; mov x0, x22; call_number 11; mov x0, x21; call_number 11", // Py_DecRef
    "4:  cbnz x23, 9f; ldrb w0, [x19, #{collected}]; tbz w0, #0, 9f; call_number 16", // PyGC_Enable
    "9:  call_number 12; mov w0, w20; call_number 13", // PyErr_Clear, PyGILState_Release
    "5:  mov x0, x19; ldr x1, [x19, #{bytes}]; call_number 14", // munmap
    "    ldp x19, x20, [sp, #16]; ldp x21, x22, [sp, #32]; ldr x23, [sp, #48]; ldp x29, x30, [sp], #64",
    "6:  hint #34; mov w0, #1; ret",
    "7:  .asciz \"<leakline>\"",
    ".balign 8",
    "leakline_detour_end:",
    ".purgem call_number",
    ".purgem system_call",
    ".popsection",
    sigprocmask = const libc::SYS_rt_sigprocmask,
    sigaltstack = const libc::SYS_sigaltstack,
    sigreturn = const libc::SYS_rt_sigreturn,
    mmap = const libc::SYS_mmap,
    ppoll = const libc::SYS_ppoll,
    set_mask = const libc::SIG_SETMASK,
    read_write = const libc::PROT_READ | libc::PROT_WRITE,
    private = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    lazy = const libc::RTLD_LAZY,
    interrupted = const libc::EINTR,
    file_input = const PY_FILE_INPUT,
    bytes = const offset_of!(Errand, bytes),
    blocked = const offset_of!(Errand, blocked),
    no_time = const offset_of!(Errand, no_time),
    result_if_signalled = const offset_of!(Errand, result_if_signalled),
    instruction_if_signalled = const offset_of!(Errand, instruction_if_signalled),
    thread = const offset_of!(Errand, thread),
    collected = const size_of::<Errand>() + COLLECTED.len(),
    text = const size_of::<Errand>(),
    other_stack = const offset_of!(SignalFrame, other_stack),
    mask = const offset_of!(SignalFrame, mask),
    result = const offset_of!(SignalFrame, registers.regs),
    instruction = const offset_of!(SignalFrame, registers.pc),
);

/// All that could be in the way belongs to a thread, and shows in its registers.
pub(crate) fn obstacle(_pid: u32) -> Option<&'static str> {
    None
}

/// The kernel has set a thread that it woke back to its call before a tracer sees it. It then looks like one that is
/// about to make the call, perhaps for the allocator. So only these count as sleep, which no allocator makes.
const SLEEPS: [i64; 17] = [
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_flock,
    libc::SYS_fcntl,
];

pub(crate) struct State {
    registers: Registers,
    mask: u64,
    /// As a signal frame has them.
    vectors: Vec<u64>,
    is_before_call: bool,
    asleep: Option<Asleep>,
}

impl State {
    /// None if the way back could not restore it, or if it is at a call that may not be a sleep.
    pub(crate) fn read(thread: &Stopped, image: &Image) -> io::Result<Option<Self>> {
        let words = thread.register_set(set::GENERAL, size_of::<Registers>() / WORD as usize)?;
        let Some((&regs, &[sp, pc, pstate])) = words.split_first_chunk() else { return Ok(None) };
        let mut registers = Registers { regs, sp, pc, pstate };
        let is_call = |address| image.value::<u32>(address) == Some(SYSCALL);
        let is_before_call = is_call(pc);
        let was_cut_short = regs[0] == INTERRUPTED as u64 && is_call(pc.wrapping_sub(SYSCALL_LENGTH));
        // After an earlier stop, a wait with a time limit goes on by a note in the kernel, which the way back erases.
        // A wait for a condition has a fixed end, and so can be begun anew.
        if is_before_call && regs[CALL] as i64 == libc::SYS_restart_syscall {
            if !crate::futex::waits_for_condition(regs[1]) {
                return Ok(None);
            }
            registers.regs[CALL] = libc::SYS_futex as u64;
        }
        let call = registers.regs[CALL] as i64;
        // An allocator reads the kernel's settings, which are plain files.
        let is_stream =
            || std::fs::metadata(format!("/proc/{}/fd/{}", image.pid, regs[0])).is_ok_and(|it| !it.is_file());
        let sleeps = || SLEEPS.contains(&call) || ([libc::SYS_read, libc::SYS_readv].contains(&call) && is_stream());
        if is_before_call && !sleeps() {
            return Ok(None);
        }
        let asleep = (is_before_call || was_cut_short).then_some(Asleep { call, second_argument: regs[1] });
        let mask = thread.signal_mask()?;
        Ok(vector_records(thread)?.map(|vectors| Self { registers, mask, vectors, is_before_call, asleep }))
    }

    pub(crate) fn instruction(&self) -> u64 {
        self.registers.pc
    }

    pub(crate) fn stack(&self) -> u64 {
        self.registers.sp
    }

    pub(crate) fn asleep(&self) -> Option<Asleep> {
        self.asleep
    }

    pub(crate) fn depart(&self, functions: &Functions, detour: u64, python: &str) -> Departure {
        let now = self.registers;
        let if_signalled = if self.is_before_call {
            IfSignalled { result: INTERRUPTED as u64, instruction: now.pc + SYSCALL_LENGTH }
        } else {
            IfSignalled { result: now.regs[0], instruction: now.pc }
        };
        let mut frame = Errand::words(functions, if_signalled, python);
        frame.resize(frame.len().next_multiple_of(2), 0);
        let errand_bytes = frame.len() as u64 * WORD;

        let mut way_back = [0; size_of::<SignalFrame>() / WORD as usize];
        way_back[offset_of!(SignalFrame, mask) / WORD as usize] = self.mask;
        let places = &mut way_back[offset_of!(SignalFrame, registers) / WORD as usize..];
        places.iter_mut().zip(now.regs.into_iter().chain([now.sp, now.pc, now.pstate])).for_each(|(to, it)| *to = it);
        frame.extend(way_back.iter().chain(&self.vectors));

        // No function uses the bytes below the stack pointer, but that may be any number for a moment.
        let frame_address = now.sp.wrapping_sub(frame.len() as u64 * WORD) / STACK_ALIGNMENT * STACK_ALIGNMENT;
        let mut registers = Registers { sp: frame_address, pc: detour, pstate: now.pstate & !BRANCH_TYPE, ..now };
        registers.regs[19] = frame_address;
        registers.regs[20] = frame_address.wrapping_add(errand_bytes);
        Departure { frame_address, frame, registers }
    }
}

impl Departure {
    /// The first request is all that the detour needs. The second holds back a signal that is waiting already, whose
    /// handler would run before the detour could notice it.
    pub(crate) fn set_off(&self, thread: &Stopped) -> io::Result<()> {
        let Registers { regs, sp, pc, pstate } = self.registers;
        thread.set_register_set(set::GENERAL, &[regs.as_slice(), &[sp, pc, pstate]].concat())?;
        let _ = thread.set_signal_mask(BLOCKED_SIGNALS);
        Ok(())
    }
}

/// None while the thread uses SME or a shadow stack. No library function may be called in the first case, and the way
/// back needs a token from the kernel in the second.
fn vector_records(thread: &Stopped) -> io::Result<Option<Vec<u64>>> {
    /// Each of the scalable sets begins with its size, its largest size, the vectors' lengths and its flags.
    const HEADER_WORDS: usize = 2;
    const HAS_SCALABLE_REGISTERS: u64 = 1 << 32;
    // A processor or a kernel that lacks a set refuses the request.
    let header = |set| thread.register_set(set, HEADER_WORDS).ok().and_then(|words| words.first_chunk().copied());
    let size_in = |[sizes, _]: [u64; HEADER_WORDS]| (sizes as u32 as usize).div_ceil(WORD as usize);
    let is_live = |&[_, flags]: &[u64; HEADER_WORDS]| flags & HAS_SCALABLE_REGISTERS != 0;
    if header(set::STREAMING).is_some_and(|it| is_live(&it))
        || header(set::MATRIX).is_some_and(|it| size_in(it) > HEADER_WORDS)
        || header(set::SHADOW_STACK).is_some_and(|[enabled, _]| enabled & 1 != 0)
    {
        return Ok(None);
    }
    let record = |magic: u64, second: u64, registers: &[u64]| {
        [&[magic | ((2 + registers.len() as u64) * WORD) << 32, second], registers].concat()
    };
    let floating = thread.register_set(set::FLOATING, size_of::<libc::user_fpsimd_struct>() / WORD as usize)?;
    let Some((vectors, &[status_and_control, _])) = floating.split_first_chunk::<64>() else { return Ok(None) };
    let mut records = record(FLOATING_MAGIC, status_and_control, vectors);
    if let Some(header) = header(set::SCALABLE).filter(is_live) {
        let vector_bytes = header[1] as u16 as usize;
        // There are 32 vectors, and 17 predicates with a bit for each of a vector's bytes.
        let words = (32 * vector_bytes + 17 * vector_bytes / 8).next_multiple_of(16) / WORD as usize;
        let scalable = thread.register_set(set::SCALABLE, size_in(header))?;
        let Some(registers) = scalable.get(HEADER_WORDS..HEADER_WORDS + words) else { return Ok(None) };
        records.extend(record(SCALABLE_MAGIC, vector_bytes as u64, registers));
    }
    records.extend([0, 0]);
    Ok((records.len() <= MOST_RECORD_WORDS).then_some(records))
}

impl Stopped {
    /// It may have fewer words than `most_words`.
    fn register_set(&self, set: u64, most_words: usize) -> io::Result<Vec<u64>> {
        let mut words = vec![0; most_words];
        let mut place = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words.as_slice()) };
        // SAFETY: the kernel writes no more than `place` describes, and then that length.
        unsafe { self.request(libc::PTRACE_GETREGSET, set, &raw mut place as u64) }?;
        words.truncate(place.iov_len / WORD as usize);
        Ok(words)
    }

    fn set_register_set(&self, set: u64, words: &[u64]) -> io::Result<()> {
        let mut place = libc::iovec { iov_base: words.as_ptr().cast_mut().cast(), iov_len: size_of_val(words) };
        // SAFETY: the kernel reads no more than `place` describes, and writes only its length.
        unsafe { self.request(libc::PTRACE_SETREGSET, set, &raw mut place as u64) }
    }

    fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes one word.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, WORD, &raw mut mask as u64) }.map(|()| mask)
    }

    fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        // SAFETY: the kernel reads one word.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, WORD, &raw const mask as u64) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frame_is_laid_out_as_the_kernels() {
        let context = size_of::<libc::siginfo_t>();
        let machine = context + offset_of!(libc::ucontext_t, uc_mcontext);
        assert_eq!(offset_of!(SignalFrame, other_stack), context + offset_of!(libc::ucontext_t, uc_stack));
        assert_eq!(offset_of!(SignalFrame, mask), context + offset_of!(libc::ucontext_t, uc_sigmask));
        assert_eq!(offset_of!(SignalFrame, registers.pc), machine + offset_of!(libc::mcontext_t, pc));
        assert_eq!(size_of::<SignalFrame>() + MOST_RECORD_WORDS * 8, machine + size_of::<libc::mcontext_t>());
    }
}
