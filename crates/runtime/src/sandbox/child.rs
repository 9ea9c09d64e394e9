//! A copy, as its parent knows it.

use crate::os::SignalsBlocked;

pub(super) enum Side {
    Parent(Child),
    Copy,
}

/// Ended and waited for when it is dropped.
pub(super) struct Child {
    pid: libc::pid_t,
    /// A process that the parent forks later inherits this value, but not the child.
    parent: u32,
    has_ended: bool,
}

/// None if the system refuses.
///
/// # Safety
/// The copy has only the calling thread. It must keep away from every lock that another may have held.
pub(super) unsafe fn clone(_: &SignalsBlocked) -> Option<Side> {
    let parent = std::process::id();
    // SAFETY: with no flags this is a fork.
    match unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } as libc::pid_t {
        ..0 => None,
        0 => Some(Side::Copy),
        pid => Some(Side::Parent(Child { pid, parent, has_ended: false })),
    }
}

impl Child {
    pub(super) fn pid(&self) -> u32 {
        self.pid as u32
    }

    fn wait(&mut self, flags: libc::c_int) -> bool {
        // SAFETY: this only asks about a child, and writes nothing.
        let wait = || unsafe { libc::syscall(libc::SYS_wait4, self.pid, 0, libc::__WALL | flags, 0) != 0 };
        self.has_ended = self.has_ended || self.parent != std::process::id() || crate::os::keeping_errno(wait);
        self.has_ended
    }

    pub(super) fn has_ended(&mut self) -> bool {
        self.wait(libc::WNOHANG)
    }

    pub(super) fn end(&mut self) {
        if !self.has_ended() {
            let _uninterrupted = SignalsBlocked::new();
            // SAFETY: it has not been waited for, so the pid is still its own.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            self.wait(0);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}
