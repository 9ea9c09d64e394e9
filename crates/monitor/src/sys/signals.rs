//! Blocks, awaits, sends and restores signals by number.

use std::mem::{MaybeUninit, zeroed};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null;
use std::time::Duration;

use libc::{c_int, sigset_t};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit};

/// The signals with which a person or a scheduler ends or suspends a command.
pub(crate) const FROM_THE_USER: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// A handler that returns from one of these runs the faulty instruction again.
const FAULTS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];
/// Python ignores these as it starts, and keeps no note of how it found them. They are nearly always at their default.
const IGNORED_BY_PYTHON: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// A signal that was taken from this process's queue.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) signal: c_int,
    /// None for the kernel, and for a process outside this pid namespace.
    pub(crate) sender: Option<Pid>,
    code: c_int,
    /// What `sigqueue` sent with it.
    value: usize,
}

impl Arrival {
    pub(crate) fn is_from_the_kernel(&self) -> bool {
        self.code > 0
    }

    pub(crate) fn pass_to(&self, process: Pid) {
        let (pid, value) = (process.as_raw_pid(), libc::sigval { sival_ptr: self.value as *mut _ });
        // SAFETY: both calls take plain numbers; the value is never read as a pointer.
        unsafe {
            if self.code != libc::SI_QUEUE || libc::sigqueue(pid, self.signal, value) != 0 {
                libc::kill(pid, self.signal);
            }
        }
    }
}

/// Takes a pending signal, waiting up to `wait` for one. It allocates nothing, so a forked child may call it.
pub(crate) fn next(wait: Duration) -> Option<Arrival> {
    let wait = libc::timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos().into() };
    // SAFETY: `siginfo_t` is plain data that starts as zeros, so every field of its union can be read.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let signal = libc::sigtimedwait(&everything(), &raw mut info, &raw const wait);
        let has_sender = [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL].contains(&info.si_code);
        let sender = Pid::from_raw(if has_sender { info.si_pid().max(0) } else { 0 });
        (signal > 0).then(|| Arrival { signal, sender, code: info.si_code, value: info.si_value().sival_ptr as usize })
    }
}

/// rustix has no value for a group outside this pid namespace, which reads as 0.
pub(crate) fn shares_our_group(process: Pid) -> bool {
    // SAFETY: both calls take plain numbers.
    unsafe { libc::getpgid(process.as_raw_pid()) == libc::getpgrp() }
}

/// While this lasts, every signal waits for [`next`]. It remembers how each was handled before.
#[derive(Clone)]
pub(crate) struct Takeover {
    mask: sigset_t,
    actions: Vec<Handling>,
}

#[derive(Clone, Copy)]
struct Handling {
    signal: c_int,
    before: libc::sigaction,
}

impl Takeover {
    /// Must be called in the main thread.
    ///
    /// The handlers serve two ends. With SIGCHLD ignored, the kernel would throw the program's status away. And a
    /// thread that a `.pth` file or a `sitecustomize` has started blocks nothing, so it could die of any signal.
    pub(crate) fn begin() -> Self {
        let mask = change_mask(libc::SIG_BLOCK, &everything());
        let handler = action(hand_to_main_thread as extern "C" fn(c_int) as usize);
        let replace = |signal| {
            Some(Handling { signal, before: exchange(signal, (!FAULTS.contains(&signal)).then_some(&handler))? })
        };
        Self { mask, actions: (1..=libc::SIGRTMAX()).filter_map(replace).collect() }
    }

    /// Makes `command` start with the mask and the ignored signals that leakline started with.
    ///
    /// With a `pre_exec` hook, Rust also uses `fork` in place of `posix_spawn`, which leaves signals 32 and 33 ignored.
    pub(crate) fn undo_in(&self, command: &mut Command) {
        let Self { mask, actions } = self.clone();
        let restore = move || {
            for Handling { signal, before } in &actions {
                let ignored = before.sa_sigaction == libc::SIG_IGN && !IGNORED_BY_PYTHON.contains(signal);
                exchange(*signal, Some(&action(if ignored { libc::SIG_IGN } else { libc::SIG_DFL })));
            }
            change_mask(libc::SIG_SETMASK, &mask);
            Ok(())
        };
        // SAFETY: the hook makes only async-signal-safe calls, and allocates nothing.
        unsafe { command.pre_exec(restore) };
    }

    pub(crate) fn undo(&self) {
        self.undo_for(&self.actions.iter().map(|it| it.signal).collect::<Vec<_>>());
    }

    /// The other signals stay blocked.
    pub(crate) fn undo_for(&self, signals: &[c_int]) {
        for Handling { signal, before } in self.actions.iter().filter(|it| signals.contains(&it.signal)) {
            exchange(*signal, Some(before));
            if !contains(&self.mask, *signal) {
                change_mask(libc::SIG_UNBLOCK, &only(*signal));
            }
        }
    }
}

/// It runs only in other threads, since the main thread blocks every signal that has this handler.
extern "C" fn hand_to_main_thread(signal: c_int) {
    // SAFETY: these calls are async-signal-safe, and `errno` is put back. The main thread's id is the process's.
    unsafe {
        let (errno, pid) = (*libc::__errno_location(), libc::getpid());
        libc::syscall(libc::SYS_tgkill, pid, pid, signal);
        *libc::__errno_location() = errno;
    }
}

/// Stops this process by `signal`, and returns once it is continued.
pub(crate) fn stop_by(signal: c_int) {
    let mut pending = MaybeUninit::zeroed();
    // SAFETY: the set is valid as zeros, and `sigpending` only writes it.
    let pending = unsafe {
        libc::sigpending(pending.as_mut_ptr());
        pending.assume_init()
    };
    // Stopping would cancel a SIGCONT that has just come.
    if !contains(&pending, libc::SIGCONT) {
        let before = exchange(signal, Some(&action(libc::SIG_DFL)));
        raise_unblocked(signal);
        exchange(signal, before.as_ref());
    }
}

/// Ends this process as the program ended, so that a shell or a scheduler sees the same status. It returns only in a
/// container's first process, which the kernel shields from its own signals.
pub fn die_by(signal: c_int) {
    // A core file of leakline's would replace the program's. One that is piped to a collector heeds no size limit.
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let default_action = [0_u64; 4];
    // SAFETY: the kernel reads four words, and zeros mean the default action. glibc's form refuses signals 32 and 33.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), null::<u8>(), size_of::<u64>()) };
    raise_unblocked(signal);
}

fn raise_unblocked(signal: c_int) {
    // SAFETY: it takes plain numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::syscall(libc::SYS_gettid), signal) };
    let mask = change_mask(libc::SIG_UNBLOCK, &only(signal));
    change_mask(libc::SIG_SETMASK, &mask);
}

fn action(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, with an empty mask.
    libc::sigaction { sa_sigaction: handler, sa_flags: libc::SA_RESTART, ..unsafe { zeroed() } }
}

/// Returns the action before, or None for a signal that cannot be caught.
fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    let mut before = action(libc::SIG_DFL);
    // SAFETY: both pointers are valid. Every action in this file is the default, ignores, has this file's handler, or
    // is one that the same signal had before.
    (unsafe { libc::sigaction(signal, new.map_or(null(), std::ptr::from_ref), &raw mut before) } == 0).then_some(before)
}

/// Returns the calling thread's mask before.
fn change_mask(how: c_int, signals: &sigset_t) -> sigset_t {
    let mut before = nothing();
    // SAFETY: both pointers are to valid sets.
    unsafe { libc::pthread_sigmask(how, signals, &raw mut before) };
    before
}

fn nothing() -> sigset_t {
    // SAFETY: zeros are the empty set.
    unsafe { zeroed() }
}

fn everything() -> sigset_t {
    let mut set = nothing();
    // SAFETY: the set is valid.
    unsafe { libc::sigfillset(&raw mut set) };
    set
}

fn only(signal: c_int) -> sigset_t {
    let mut set = nothing();
    // SAFETY: the set is valid, and a number out of range is refused.
    unsafe { libc::sigaddset(&raw mut set, signal) };
    set
}

fn contains(set: &sigset_t, signal: c_int) -> bool {
    // SAFETY: the set is valid, and a number out of range is refused.
    unsafe { libc::sigismember(set, signal) == 1 }
}
