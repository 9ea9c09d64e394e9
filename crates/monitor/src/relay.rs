//! Sees to it that the program gets each signal once: neither lost with leakline, nor doubled by it.
//!
//! A signal from a terminal, `killpg` or a scheduler reaches the program by itself, and one sent to leakline alone
//! does not. Nothing in a signal says which it is. So each is held for a moment, and passed on unless the witness, an
//! idle process of the same group, has got it too.

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGCONT, SIGINT, SIGPIPE, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, SIGXCPU, SIGXFSZ};
use rustix::process::{Pid, WaitOptions, getpid, waitpid};

use crate::sys::signals::{self, Arrival};
use crate::sys::witness::Witness;

/// How far apart leakline and the witness may get one signal: a scheduler sends it to one process after another.
const PATIENCE: Duration = Duration::from_millis(100);
/// How often the witness is asked while nothing happens, so that a signal to it alone is soon forgotten.
const CALM: Duration = Duration::from_millis(250);
/// The most signals that are taken at once, so that a flood does not hide the program's end.
const BATCH: usize = 4096;
const STOPS: [i32; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

pub(crate) struct Relay {
    program: Pid,
    witness: Option<Witness>,
    /// What leakline got and the witness has not, oldest first.
    held: VecDeque<Held>,
    /// What the witness got and leakline has not, oldest first.
    witnessed: VecDeque<Witnessed>,
    /// Whether Ctrl-Z or the like has come, and no SIGCONT since.
    asked_to_stop: bool,
    /// The signal that the program is stopped by.
    stopped_by: Option<i32>,
}

struct Held {
    arrival: Arrival,
    since: Instant,
}

struct Witnessed {
    signal: i32,
    since: Instant,
}

impl Relay {
    /// Every signal must be blocked.
    pub(crate) fn new(program: Pid, witness: Option<Witness>) -> Self {
        let (held, witnessed) = (VecDeque::new(), VecDeque::new());
        Self { program, witness, held, witnessed, asked_to_stop: false, stopped_by: None }
    }

    /// Relays until the program has ended, and leaves no signal pending. `idle` is called now and then.
    pub(crate) fn until_exit(mut self, idle: &dyn Fn()) -> io::Result<ExitStatus> {
        let status = loop {
            let oldest =
                self.held.front().map(|it| it.since).into_iter().chain(self.witnessed.front().map(|it| it.since)).min();
            self.receive(oldest.map_or(CALM, |oldest| PATIENCE.saturating_sub(oldest.elapsed())));
            self.settle();
            if let Some(status) = self.exit_status()? {
                break status;
            }
            if self.held.is_empty() {
                self.stop_with_the_program();
                idle();
            }
        };
        // A scheduler that has just killed the program may come to leakline next, which is to report first.
        if status.signal().is_some() || !self.witnessed.is_empty() {
            std::thread::sleep(PATIENCE);
        }
        drop(self.witness.take());
        self.receive(Duration::ZERO);
        Ok(status)
    }

    /// Takes the pending signals, after waiting up to `wait` for the first.
    fn receive(&mut self, wait: Duration) {
        let arrivals = std::iter::successors(signals::next(wait), |_| signals::next(Duration::ZERO));
        for arrival in arrivals.take(BATCH).filter(|arrival| !is_leaklines_own(arrival)) {
            // As in the kernel, stopping and continuing cancel each other. The witness has lost the earlier one, so it
            // would be passed on late, and a Ctrl-Z would stop the program after `fg`.
            if arrival.signal == SIGCONT {
                self.asked_to_stop = false;
                self.held.retain(|held| !STOPS.contains(&held.arrival.signal));
            } else if STOPS.contains(&arrival.signal) {
                self.asked_to_stop = true;
                self.held.retain(|held| held.arrival.signal != SIGCONT);
            }
            self.held.push_back(Held { arrival, since: Instant::now() });
        }
    }

    /// Drops the held signals that the program has got by itself, and passes on those whose time is up.
    fn settle(&mut self) {
        // Taken before asking: a signal is passed on only if the witness lacked it at the end of its time.
        let asked_at = Instant::now();
        match self.witness.as_mut().map(Witness::signals) {
            Some(Ok(signals)) => {
                self.witnessed.extend(signals.into_iter().map(|signal| Witnessed { signal, since: Instant::now() }));
            }
            _ => self.witness = None,
        }
        // The witness may have merged two signals of which leakline has so far taken only the first.
        self.receive(Duration::ZERO);
        let in_our_group = signals::shares_our_group(self.program);
        if !in_our_group {
            self.witnessed.clear();
        } else if self.witness.is_none() {
            self.held.retain(|held| !is_likely_for_the_group(&held.arrival, self.program));
        }
        let held = &mut self.held;
        self.witnessed.retain(|it| !cancel(held, it.signal) && asked_at.duration_since(it.since) < PATIENCE);
        let must_wait = in_our_group && self.witness.is_some();
        while let Some(Held { arrival, .. }) =
            self.held.pop_front_if(|it| !must_wait || asked_at.duration_since(it.since) >= PATIENCE)
        {
            arrival.pass_to(self.program);
        }
    }

    fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some((_, change)) = waitpid(Some(self.program), changes)? {
            if change.exited() || change.signaled() {
                return Ok(Some(ExitStatus::from_raw(change.as_raw())));
            }
            self.stopped_by = change.stopping_signal();
        }
        Ok(None)
    }

    /// A shell takes a job for stopped when its child is. A program that was stopped by its own pid is not followed,
    /// since it will be continued by its own pid, and nothing would continue leakline.
    fn stop_with_the_program(&mut self) {
        if let Some(signal) = self.stopped_by.filter(|_| self.asked_to_stop) {
            self.asked_to_stop = false;
            signals::stop_by(signal);
        }
    }
}

/// Removes what one signal to the witness accounts for. Only real-time signals are counted; the others merge.
fn cancel(held: &mut VecDeque<Held>, signal: i32) -> bool {
    let Some(first) = held.iter().position(|it| it.arrival.signal == signal) else { return false };
    held.remove(first);
    if signal < libc::SIGRTMIN() {
        held.retain(|it| it.arrival.signal != signal);
    }
    true
}

/// Whether the signal is about leakline's own children, writes or processor time.
fn is_leaklines_own(arrival: &Arrival) -> bool {
    let from_self = arrival.sender == Some(getpid());
    match arrival.signal {
        SIGCHLD | SIGXCPU => from_self || arrival.is_from_the_kernel(),
        SIGPIPE | SIGXFSZ => from_self,
        _ => false,
    }
}

/// A guess for when there is no witness: a terminal signals the whole group, and so does a program's `killpg`.
fn is_likely_for_the_group(arrival: &Arrival, program: Pid) -> bool {
    let terminal_sends = matches!(arrival.signal, SIGINT | SIGQUIT | SIGWINCH) || STOPS.contains(&arrival.signal);
    (terminal_sends && arrival.is_from_the_kernel()) || arrival.sender == Some(program)
}
