//! The copy that keeps the program's memory as it was, and watches over the copies that work on it.

use std::hash::RandomState;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use leakline_system::usage::{self, Usage};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::child::{self, Child, Side};
use super::failure::Failure;
use super::inside::Inside;
use super::mailbox::{Letter, Mailbox, Stage};
use super::{alone, confine};
use crate::hooks::ToChange;
use crate::os::{self, SignalsBlocked};
use crate::page::PageSize;
use crate::{fault, logging, peek};

const BETWEEN_CHECKS: Duration = Duration::from_micros(500);
/// Memory is dearer to read than the rest. A process can fill about 8 MB in this time.
const BETWEEN_MEMORY_CHECKS: Duration = Duration::from_millis(4);

/// When a job is ended to save memory.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// What one job may allocate or unshare.
    pub most_bytes: u64,
    /// What must stay free on the host and in the cgroup. The pages that the program itself unshares count here too.
    pub least_headroom: u64,
}

pub struct Supervisor<M> {
    mailbox: Mailbox,
    read: usize,
    program: u32,
    libraries: ToChange,
    bounds: Bounds,
    /// The same in each job, so that one can redeem another's tickets.
    seal: RandomState,
    messages: PhantomData<fn(M) -> M>,
}

/// # Safety
/// This must be a new copy, whose one thread holds the GIL and has every signal blocked.
pub(super) unsafe fn supervise<M>(
    mailbox: Mailbox,
    program: u32,
    libraries: ToChange,
    bounds: Bounds,
    job: impl FnOnce(&mut Supervisor<M>),
) -> ! {
    static FOR_NOTES: OnceLock<Mailbox> = OnceLock::new();
    FOR_NOTES.get_or_init(|| mailbox);
    logging::divert(|text| {
        FOR_NOTES.get().map(|it| it.send(&Letter::<()>::Note(text.to_owned())));
    });
    peek::forget_readers();
    fault::guarded(|| {
        // SAFETY: this is a copy.
        unsafe { alone::bypass_allocator() };
        // SAFETY: this is a copy.
        unsafe { confine::detach(mailbox.address()) }?;
        mailbox.reach(Stage::Detached);
        let seal = RandomState::new();
        job(&mut Supervisor { mailbox, read: 0, program, libraries, bounds, seal, messages: PhantomData });
        Some(())
    });
    os::exit_at_once()
}

impl<M: Serialize + DeserializeOwned> Supervisor<M> {
    /// Runs `job` in a confined copy, which starts from the program's memory as it was, whatever earlier jobs did.
    pub fn run(&mut self, deadline: Duration, job: impl FnOnce(&Inside<M>)) -> Result<(), Failure> {
        let (own, blocked) = (std::process::id(), SignalsBlocked::new());
        let before = Usage::of(own);
        self.mailbox.reach(Stage::Detached);
        // SAFETY: this process has one thread, and is a copy already.
        match unsafe { child::clone(&blocked) }.ok_or(Failure::NotStarted)? {
            Side::Parent(child) => self.wait_for(child, deadline, before),
            Side::Copy => {
                // SAFETY: this is a copy, with one thread, which holds the GIL.
                fault::guarded(|| match unsafe { confine::confine(&self.libraries, own) } {
                    Some(mappings) => {
                        self.mailbox.reach(Stage::Confined);
                        // SAFETY: as above, and it has been confined.
                        job(&unsafe { Inside::new(self.mailbox, mappings, self.seal.clone()) });
                        self.mailbox.reach(Stage::Finished);
                    }
                    None => self.mailbox.reach(Stage::Unconfinable),
                });
                os::exit_at_once()
            }
        }
    }

    fn wait_for(&self, mut child: Child, deadline: Duration, before: Usage) -> Result<(), Failure> {
        let start = Instant::now();
        let mut next_memory_check = start + BETWEEN_MEMORY_CHECKS;
        while !child.has_ended() {
            // The kernel would signal the end of the thread that made this copy, and not that of the program.
            if std::os::unix::process::parent_id() != self.program {
                child.end();
                os::exit_at_once();
            }
            let (now, is_working) = (Instant::now(), !self.mailbox.is_at(Stage::Finished));
            if is_working && now - start > deadline {
                return Err(Failure::TimedOut);
            }
            if is_working && now >= next_memory_check {
                next_memory_check = now + BETWEEN_MEMORY_CHECKS;
                if self.is_out_of_room(&child, before) {
                    return Err(Failure::OutOfRoom);
                }
            }
            std::thread::sleep(BETWEEN_CHECKS);
        }
        match () {
            () if self.mailbox.is_at(Stage::Finished) => Ok(()),
            () if self.mailbox.is_at(Stage::Confined) => Err(Failure::Crashed),
            () if self.mailbox.is_at(Stage::Unconfinable) => Err(Failure::NotConfined),
            () => Err(Failure::NotStarted),
        }
    }

    fn is_out_of_room(&self, child: &Child, before: Usage) -> bool {
        let now = Usage::of(child.pid());
        // Unsharing a page is a fault but no growth, and a huge page is much growth in one fault.
        let taken = (now.faults * PageSize::here().bytes() as u64).max(now.anonymous.saturating_sub(before.anonymous));
        taken > self.bounds.most_bytes || usage::headroom().is_some_and(|left| left < self.bounds.least_headroom)
    }

    pub fn send(&self, message: &M) {
        self.mailbox.send(&Letter::Message(message));
    }

    /// The messages that have been sent since the last call. The program gets them too.
    pub fn receive(&mut self) -> Vec<M> {
        let letters = self.mailbox.receive(&mut self.read).into_iter();
        letters.filter_map(|letter| if let Letter::Message(message) = letter { Some(message) } else { None }).collect()
    }
}
