//! What `exec` keeps and `fork` drops, so that leakline has it and a child would not.

use std::mem::zeroed;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process;

/// Moves the interval timers to `command`, and copies to it the signal that is due when the parent dies and the duty to
/// adopt orphans.
pub(crate) fn to(command: &mut Command) {
    // SAFETY: zeros are a timer that is not running.
    let stopped: libc::itimerval = unsafe { zeroed() };
    let timers =
        [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF].map(|kind| (kind, exchange(kind, stopped)));
    let on_parents_death = process::parent_process_death_signal().ok().flatten();
    let adopts = process::child_subreaper().ok().flatten();
    let restore = move || {
        for (kind, timer) in timers {
            exchange(kind, timer);
        }
        // Any other signal is relayed, and leakline lives on.
        let _ = process::set_parent_process_death_signal(on_parents_death.filter(|it| *it == process::Signal::KILL));
        let _ = process::set_child_subreaper(adopts);
        Ok(())
    };
    // SAFETY: the hook makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(restore) };
}

fn exchange(kind: libc::c_int, new: libc::itimerval) -> libc::itimerval {
    let mut before = new;
    // SAFETY: both pointers are to valid timers.
    unsafe { libc::syscall(libc::SYS_setitimer, kind, &raw const new, &raw mut before) };
    before
}
