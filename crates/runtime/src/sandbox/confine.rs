//! Takes from a copy every means to act on the world. Finalizers run in it, and would delete files or write logs.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::alone;
use super::maps::{self, Mapping};
use crate::arch::{SECCOMP_ARCH, UNLINK_CALLS};
use crate::hooks::ToChange;

/// These touch only the copy's own memory, or read.
const ALLOWED: [i64; 13] = [
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_madvise,
    libc::SYS_brk,
    libc::SYS_futex,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_clock_gettime,
    libc::SYS_sched_yield,
    libc::SYS_rt_sigreturn,
];

/// The filters, in the order in which they are installed.
fn filters() -> Option<[BpfProgram; 3]> {
    let compile = |calls: &[i64], listed, other| {
        let rules: BTreeMap<_, _> = calls.iter().map(|&call| (call, Vec::new())).collect();
        SeccompFilter::new(rules, other, listed, SECCOMP_ARCH).ok()?.try_into().ok()
    };
    // Destructors abort when these fail, so they report success and do nothing.
    let pretended = [&[libc::SYS_close], UNLINK_CALLS].concat();
    // Of two filters the stricter answer counts, so the last must let through what the others answer.
    let passed = [ALLOWED.as_slice(), &pretended].concat();
    Some([
        waits_time_out()?,
        compile(&pretended, SeccompAction::Errno(0), SeccompAction::Allow)?,
        compile(&passed, SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32))?,
    ])
}

/// Nothing in a copy can free a lock that another thread held, or a semaphore whose shared page is now blank. A finalizer
/// that takes one, as a progress bar's does, would wait for ever.
fn waits_time_out() -> Option<BpfProgram> {
    const OPERATION_ARGUMENT: u8 = 1;
    let rule = |operation: c_int| {
        let is_it = SeccompCmpOp::MaskedEq(u64::from(libc::FUTEX_CMD_MASK.cast_unsigned()));
        let condition = SeccompCondition::new(OPERATION_ARGUMENT, SeccompCmpArgLen::Dword, is_it, operation as u64);
        SeccompRule::new(vec![condition.ok()?]).ok()
    };
    let rules = BTreeMap::from([(libc::SYS_futex, vec![rule(libc::FUTEX_WAIT)?, rule(libc::FUTEX_WAIT_BITSET)?])]);
    let timed_out = SeccompAction::Errno(libc::ETIMEDOUT as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, timed_out, SECCOMP_ARCH).ok()?.try_into().ok()
}

/// Lets go of the program's descriptors and shared memory. `mailbox` is the one shared mapping that is left.
///
/// # Safety
/// This must be a copy.
pub(super) unsafe fn detach(mailbox: usize) -> Option<()> {
    let name = CString::new(leakline_system::process::COPY_NAME).ok()?;
    // SAFETY: these calls change only this process, and nothing in it will use a descriptor that it had.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        if libc::syscall(libc::SYS_close_range, 0, c_int::MAX, 0) != 0 {
            for descriptor in 0..libc::getdtablesize().min(1 << 20) {
                libc::syscall(libc::SYS_close, descriptor);
            }
        }
    }
    // If memory runs out, the kernel should take the copy and spare the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    for mapping in maps::read()?.iter().filter(|mapping| mapping.shared && !mapping.range.contains(&mailbox)) {
        // A write to such pages would reach other processes, and so would `madvise` on any of them. Private blank
        // pages take their place: the copy frees them, and has no use for what they held.
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | if mapping.writable { libc::PROT_WRITE } else { 0 };
        // SAFETY: the range is replaced whole and stays mapped, and holds none of the probe's own data.
        let blank = unsafe { libc::mmap(mapping.range.start as *mut _, mapping.range.len(), access, flags, -1, 0) };
        (blank != libc::MAP_FAILED).then_some(())?;
    }
    Some(())
}

/// Forbids system calls, and returns the memory map. The process ends when its parent, `supervisor`, does.
///
/// # Safety
/// This must be a copy that has been detached, and `libraries` those of its program.
pub(super) unsafe fn confine(libraries: &ToChange, supervisor: u32) -> Option<Vec<Mapping>> {
    // SAFETY: this changes only this process.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    (std::os::unix::process::parent_id() == supervisor).then_some(())?;
    let mappings = maps::read()?;
    // SAFETY: this only turns core dumps off. It comes after the use of /proc, which it makes root's.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    // SAFETY: by the caller's promise.
    unsafe { alone::prepare(libraries) }?;
    filters()?.iter().try_for_each(|filter| seccompiler::apply_filter(filter).ok())?;
    Some(mappings)
}
