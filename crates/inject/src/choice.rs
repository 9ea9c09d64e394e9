//! Chooses the thread to stop, before anything is done to it.
//!
//! A stop is not quite without a trace: it cuts a blocked write short, and a signal for the process then goes to another
//! thread, where it wakes nobody. A thread that waits for a condition minds neither.

use std::time::{Duration, Instant};

use procfs::process::{Process, Syscall, Task};

use crate::futex;

/// The first choice is tried this often, and then the main thread and the others take turns.
const TRIES_OF_FIRST_CHOICE: usize = 20;
/// A thread whose write has had to wait will soon wait again.
const AFTER_A_WRITE: Duration = Duration::from_millis(250);
/// The main thread is only watched for this many tries.
const LOOKS_BEFORE_A_STOP: usize = 3;

pub(crate) struct Choice {
    pid: u32,
    tries: usize,
    last_write: Option<Instant>,
}

/// A system call that a thread is blocked in.
struct Call {
    number: i64,
    arguments: [u64; 6],
}

impl Call {
    fn of(task: &Task) -> Option<Self> {
        match task.syscall().ok()? {
            Syscall::Blocked { syscall_number, argument_registers, .. } => {
                Some(Self { number: syscall_number, arguments: argument_registers })
            }
            _ => None,
        }
    }

    /// Whether a stop would make it return with a part of its bytes. `python -u` drops the rest.
    fn can_be_cut_short(&self) -> bool {
        let wants_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        match self.number {
            libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendfile => true,
            libc::SYS_recvfrom => wants_all(self.arguments[3]),
            libc::SYS_recvmsg => wants_all(self.arguments[2]),
            _ => false,
        }
    }

    fn waits_for_condition(&self) -> bool {
        self.number == libc::SYS_futex && futex::waits_for_condition(self.arguments[1])
    }
}

impl Choice {
    pub(crate) fn new(pid: u32) -> Self {
        Self { pid, tries: 0, last_write: None }
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.last_write.is_some_and(|time| time.elapsed() < AFTER_A_WRITE)
    }

    /// None if no thread should be stopped just now.
    pub(crate) fn next(&mut self) -> Option<u32> {
        self.tries += 1;
        let process = Process::new(self.pid as i32).ok()?;
        let is_waiting =
            |task: &Task| task.tid != task.pid && Call::of(task).is_some_and(|it| it.waits_for_condition());
        let waiting: Vec<Task> = process.tasks().into_iter().flatten().flatten().filter(is_waiting).collect();
        let other = waiting.get(self.tries / 2 % waiting.len().max(1)).map(|task| task.tid as u32);
        let mains_call = process.task_main_thread().ok().and_then(|task| Call::of(&task));
        if mains_call.as_ref().is_some_and(Call::can_be_cut_short) {
            self.last_write = Some(Instant::now());
        }
        let main = (self.tries > LOOKS_BEFORE_A_STOP && !self.is_writing()).then_some(self.pid);
        let prefers_main = self.tries > TRIES_OF_FIRST_CHOICE && self.tries.is_multiple_of(2);
        if prefers_main { main.or(other) } else { other.or(main) }
    }
}
