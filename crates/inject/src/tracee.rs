//! One thread of another process, under `ptrace`.

use std::ffi::{c_int, c_uint};
use std::io;
use std::time::{Duration, Instant};

const BETWEEN_POLLS: Duration = Duration::from_micros(20);

/// A thread that is traced, and runs on.
pub(crate) struct Tracee(libc::pid_t);

/// A thread that stands still. It goes on when this is dropped, or when leakline dies.
pub(crate) struct Stopped {
    thread: libc::pid_t,
    /// The signal that it was about to get, or zero.
    signal: c_int,
}

pub(crate) fn own_thread() -> libc::pid_t {
    // SAFETY: this call takes no argument and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as libc::pid_t }
}

/// # Safety
/// If the request reads or writes memory of this process, `data` must be the address of enough of it.
unsafe fn ptrace(request: c_uint, thread: libc::pid_t, address: u64, data: u64) -> io::Result<()> {
    // SAFETY: by the caller's promise.
    if unsafe { libc::ptrace(request, thread, address, data) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Tracee {
    /// Unlike attaching, this sends no `SIGSTOP` that could outlive leakline.
    pub(crate) fn seize(thread: u32) -> io::Result<Self> {
        // SAFETY: the request takes no memory.
        unsafe { ptrace(libc::PTRACE_SEIZE, thread as libc::pid_t, 0, 0) }.map(|()| Self(thread as libc::pid_t))
    }

    /// None if it does not stop by `deadline`, or stops for a reason of its own.
    pub(crate) fn stop(self, deadline: Instant) -> io::Result<Option<Stopped>> {
        // SAFETY: the request takes no memory.
        unsafe { ptrace(libc::PTRACE_INTERRUPT, self.0, 0, 0) }?;
        while Instant::now() < deadline {
            if let Some(status) = self.status()? {
                let (event, signal) = (status >> 8, status & 0xff);
                let stopped = Stopped { thread: self.0, signal: if event == 0 { signal } else { 0 } };
                return Ok((event == libc::PTRACE_EVENT_STOP && signal == libc::SIGTRAP).then_some(stopped));
            }
            std::thread::sleep(BETWEEN_POLLS);
        }
        Ok(None)
    }

    /// The status is left with the kernel. If it is a signal, the thread then gets it even if leakline dies now.
    fn status(&self) -> io::Result<Option<c_int>> {
        let flags = libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: zeros are a valid `siginfo_t`, and the call fills in no more than that. It leaves the pid zero
        // unless it has a status.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            if libc::waitid(libc::P_PID, self.0 as libc::id_t, &raw mut info, flags) != 0 {
                return Err(io::Error::last_os_error());
            }
            match info.si_code {
                _ if info.si_pid() == 0 => Ok(None),
                libc::CLD_TRAPPED => Ok(Some(info.si_status())),
                _ => Err(io::Error::from_raw_os_error(libc::ESRCH)),
            }
        }
    }
}

impl Stopped {
    /// # Safety
    /// If the request reads or writes memory of this process, `data` must be the address of enough of it.
    pub(crate) unsafe fn request(&self, request: c_uint, address: u64, data: u64) -> io::Result<()> {
        // SAFETY: by the caller's promise.
        unsafe { ptrace(request, self.thread, address, data) }
    }

    /// Writes to code too, which the process itself could not.
    pub(crate) fn write(&self, address: u64, words: &[u64]) -> io::Result<()> {
        // SAFETY: the request takes no memory of this process.
        let poke = |(at, &word)| unsafe { ptrace(libc::PTRACE_POKEDATA, self.thread, at, word) };
        (address..).step_by(size_of::<u64>()).zip(words).try_for_each(poke)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // SAFETY: the request takes no memory.
        let _ = unsafe { ptrace(libc::PTRACE_DETACH, self.thread, 0, self.signal as u64) };
    }
}
