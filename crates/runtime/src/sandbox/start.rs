//! The program's side of a sandbox.

use std::marker::PhantomData;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::child::{self, Child, Side};
use super::failure::Failure;
use super::mailbox::{Letter, Pages, Stage};
use super::maps;
use super::supervisor::{self, Bounds, Supervisor};
use crate::hooks::{self, left_out};
use crate::lock::Lock;
use crate::os::SignalsBlocked;
use crate::python::Gil;
use crate::{arena, mode, os};

/// A supervisor that has not let go of the program's descriptors by then is ended.
const DETACH_DEADLINE: Duration = Duration::from_secs(2);

/// What knows where the data of the large CPU tensors lies. None of it is freed while this is locked.
pub trait KnowsTensors {
    fn tensor_data(&self) -> Vec<Range<usize>>;
}

/// A supervisor that is at work, and sends messages of type `M`. It is ended when this is dropped.
pub struct Sandbox<M> {
    supervisor: Child,
    pages: Pages,
    read: usize,
    messages: PhantomData<fn() -> M>,
}

/// Runs `job` in a supervisor. The program waits only until that has let go of its descriptors.
///
/// `whole` is locked while the copy is made, so that its value is not caught in the middle of a change. The hooks must
/// be on, so that the copy can be kept from the allocator.
pub fn start<M: Serialize + DeserializeOwned, T: KnowsTensors>(
    _: Gil<'_>,
    whole: &Lock<T>,
    bounds: Bounds,
    job: impl FnOnce(&mut Supervisor<M>),
) -> Result<Sandbox<M>, Failure> {
    let libraries = hooks::libraries_to_change().filter(|_| mode::is(mode::Mode::On)).ok_or(Failure::NotStarted)?;
    let pages = Pages::new().ok_or(Failure::NotStarted)?;
    let (mailbox, program) = (pages.view(), std::process::id());
    let mappings = left_out::has_pinned().then(maps::read).flatten().unwrap_or_default();
    let is_shared = |address| maps::at(&mappings, address).is_some_and(|mapping| mapping.shared);
    // With signals blocked, a copy runs none of the program's handlers, even when it crashes.
    let blocked = SignalsBlocked::new();
    let clone = || {
        // SAFETY: the copy switches allocators before it does anything else, and never returns from this function.
        let side = unsafe { child::clone(&blocked) };
        if matches!(side, Some(Side::Copy)) {
            mode::become_copy();
            arena::reserve().unwrap_or_else(|| os::exit_at_once());
        }
        side
    };
    let tensors = |whole: &Option<T>| whole.as_ref().map(T::tensor_data).unwrap_or_default();
    let cloned =
        whole.with(|whole| left_out::leaving_out(tensors(whole), is_shared, clone)).ok_or(Failure::NotStarted)?;
    let mut supervisor = match cloned.ok_or(Failure::WouldCopyPinned)? {
        None => return Err(Failure::NotStarted),
        // SAFETY: this is a new copy, and its thread holds the GIL.
        Some(Side::Copy) => unsafe { supervisor::supervise(mailbox, program, libraries, bounds, job) },
        Some(Side::Parent(child)) => child,
    };
    drop(blocked);
    pages.keep_from_forks();
    // Until then, a pipe that the program closed would stay open, and a lock on a file stay held.
    let start = Instant::now();
    while mailbox.is_at(Stage::Made) {
        if (supervisor.has_ended() || start.elapsed() > DETACH_DEADLINE) && mailbox.is_at(Stage::Made) {
            return Err(Failure::NotStarted);
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    Ok(Sandbox { supervisor, pages, read: 0, messages: PhantomData })
}

impl<M: DeserializeOwned> Sandbox<M> {
    /// The messages that have come since the last call.
    pub fn receive(&mut self) -> Vec<M> {
        let letters = self.pages.mailbox().map(|mailbox| mailbox.receive(&mut self.read)).unwrap_or_default();
        let open = |letter| match letter {
            Letter::Message(message) => Some(message),
            Letter::Note(text) => {
                log::info!("in a copy: {text}");
                None
            }
        };
        letters.into_iter().filter_map(open).collect()
    }

    /// Whether the supervisor is gone. Messages may still be waiting.
    pub fn has_ended(&mut self) -> bool {
        self.supervisor.has_ended()
    }

    pub fn end(&mut self) {
        self.supervisor.end();
    }
}
