//! An idle child in the program's process group, which tells of the signals that it gets.
//!
//! It is a fork that blocks every signal from its first instruction, so the kernel queues them until it is asked.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, waitid, waitpid};

use super::descriptors::Descriptors;
use super::signals;

/// Without "leakline" in it, or `pkill leakline` would look like a signal to the whole group.
const NAME: &std::ffi::CStr = c"signal-witness";
/// An answer is a byte for each signal, and then this.
const END: u8 = 0;
const ANSWER_WAIT: Duration = Duration::from_millis(100);
const MOST_WAITS: u32 = 100;

pub(crate) struct Witness {
    pid: Pid,
    socket: BufReader<UnixStream>,
}

impl Witness {
    /// Every signal must be blocked. The program's `words` become the witness's command line, so that `pkill -f` finds
    /// both of them or neither.
    pub(crate) fn start(words: &[String], inherited: &Descriptors) -> Option<Self> {
        let (ours, theirs) = UnixStream::pair().ok()?;
        ours.set_read_timeout(Some(ANSWER_WAIT)).ok()?;
        let unwanted = [inherited.numbers(), &[ours.as_raw_fd()]].concat();
        let title = format!("{}\0{}", NAME.to_string_lossy(), words.join("\0"));
        let command_line = leakline_system::process::own_command_addresses();
        // SAFETY: another thread may have held a lock, so the child makes only system calls and allocates nothing. It
        // never returns to code that owns a descriptor or reads the command line.
        unsafe {
            match libc::fork() {
                -1 => None,
                0 => {
                    detach(&unwanted, title.as_bytes(), command_line);
                    answer(&theirs);
                    libc::_exit(0)
                }
                pid => Some(Self { pid: Pid::from_raw(pid)?, socket: BufReader::new(ours) }),
            }
        }
    }

    /// The signals that it has got since it was last asked. After an error it is of no more use.
    pub(crate) fn signals(&mut self) -> io::Result<Vec<i32>> {
        self.socket.get_mut().write_all(&[END])?;
        let mut answer = Vec::new();
        for _ in 0..MOST_WAITS {
            match self.socket.read_until(END, &mut answer) {
                Ok(_) if answer.pop() == Some(END) => return Ok(answer.into_iter().map(i32::from).collect()),
                Ok(_) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.wake(),
                Err(error) => return Err(error),
            }
        }
        Err(ErrorKind::TimedOut.into())
    }

    /// SIGSTOP to the group and SIGCONT to leakline alone leave the witness stopped.
    fn wake(&self) {
        if waitid(WaitId::Pid(self.pid), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG).is_ok_and(|it| it.is_some()) {
            let _ = kill_process(self.pid, Signal::CONT);
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL).and_then(|()| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// Closes `descriptors`, and writes `title` over the command line. If it is too long, its end is kept, which names
/// the script.
///
/// # Safety
///
/// Nothing may use the descriptors or the command line afterwards. `command_line` must be what the kernel gave.
unsafe fn detach(descriptors: &[RawFd], title: &[u8], command_line: Option<Range<usize>>) {
    for &number in descriptors {
        // SAFETY: the caller's promise.
        unsafe { libc::close(number) };
    }
    let _ = rustix::thread::set_name(NAME);
    if let Some(addresses) = command_line {
        // SAFETY: the command line lies in writable memory at the top of the stack, and nothing else uses it now.
        let line = unsafe { std::slice::from_raw_parts_mut(addresses.start as *mut u8, addresses.len()) };
        let length = title.len().min(line.len().saturating_sub(1));
        line.fill(0);
        line[..length].copy_from_slice(&title[title.len() - length..]);
    }
}

/// Answers each byte with the pending signals, until leakline is gone.
fn answer(socket: &UnixStream) {
    while rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut [END])) == Ok(1) {
        let pending = std::iter::from_fn(|| signals::next(Duration::ZERO));
        // leakline's own SIGCONT, which only wakes the witness, says nothing about the group.
        let others = pending.filter(|arrival| arrival.sender.is_none() || arrival.sender != rustix::process::getppid());
        for byte in others.map(|arrival| arrival.signal as u8).chain([END]) {
            let _ = rustix::io::retry_on_intr(|| rustix::io::write(socket, &[byte]));
        }
    }
}
