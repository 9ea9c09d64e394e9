//! Memory that copies share with the program. Unlike a pipe it takes no descriptor, which may be what leaks.
//!
//! One process at a time appends letters to it, and any may read them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::os;

const SIZE: usize = 32 << 20;

#[repr(C)]
struct Header {
    stage: AtomicU8,
    length: AtomicUsize,
}

const CAPACITY: usize = SIZE - size_of::<Header>();

/// How far the latest copy has come.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Stage {
    Made,
    /// It has let go of the program's descriptors and shared memory.
    Detached,
    Unconfinable,
    Confined,
    Finished,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Letter<M> {
    /// A line for the log.
    Note(String),
    Message(M),
}

/// A view of the mailbox. Only the copies use one that is not `Pages`' own, and they never unmap it.
#[derive(Clone, Copy)]
pub(super) struct Mailbox(usize);

pub(super) struct Pages {
    mailbox: Mailbox,
    /// A process that this one forks later does not have them.
    owner: u32,
}

impl Pages {
    pub(super) fn new() -> Option<Self> {
        Some(Self { mailbox: Mailbox(os::map(SIZE, libc::MAP_SHARED)? as usize), owner: std::process::id() })
    }

    /// For the copy that is about to be made.
    pub(super) fn view(&self) -> Mailbox {
        self.mailbox
    }

    pub(super) fn keep_from_forks(&self) {
        // SAFETY: this is only advice, on pages of our own.
        unsafe { libc::madvise(self.mailbox.0 as *mut _, SIZE, libc::MADV_DONTFORK) };
    }

    /// None in a forked child.
    pub(super) fn mailbox(&self) -> Option<&Mailbox> {
        (self.owner == std::process::id()).then_some(&self.mailbox)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.mailbox().is_some() {
            // SAFETY: nothing in this process refers to them any more.
            unsafe { libc::munmap(self.mailbox.0 as *mut _, SIZE) };
        }
    }
}

impl Mailbox {
    pub(super) fn address(self) -> usize {
        self.0
    }

    fn header(&self) -> &Header {
        // SAFETY: zeroed pages are a valid header, and they are mapped while a view is used.
        unsafe { &*(self.0 as *const Header) }
    }

    fn letters(self) -> *mut u8 {
        (self.0 + size_of::<Header>()) as *mut u8
    }

    pub(super) fn is_at(self, stage: Stage) -> bool {
        self.header().stage.load(Acquire) == stage as u8
    }

    pub(super) fn reach(self, stage: Stage) {
        self.header().stage.store(stage as u8, Release);
    }

    /// What is sent arrives even if the sender dies afterwards. Says whether there was room.
    pub(super) fn send(self, letter: &Letter<impl Serialize>) -> bool {
        let length = self.header().length.load(Relaxed);
        let Some(bytes) = postcard::to_stdvec(letter).ok().filter(|it| length + it.len() <= CAPACITY) else {
            return false;
        };
        // SAFETY: the bytes fit after those that are there, and no reader looks at them before the length grows.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(self.letters().add(length), bytes.len()) };
        self.header().length.store(length + bytes.len(), Release);
        true
    }

    /// The letters from byte `read` on, which is moved past them.
    pub(super) fn receive<M: DeserializeOwned>(self, read: &mut usize) -> Vec<Letter<M>> {
        let length = self.header().length.load(Acquire).min(CAPACITY);
        // SAFETY: these bytes lie in the mailbox, and are not written again.
        let all = unsafe { std::slice::from_raw_parts(self.letters(), length) };
        let mut rest = all.get(std::mem::replace(read, length)..).unwrap_or_default();
        let mut letters = Vec::new();
        while let Ok((letter, after)) = postcard::take_from_bytes(rest) {
            letters.push(letter);
            rest = after;
        }
        letters
    }
}
