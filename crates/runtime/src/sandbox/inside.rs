//! What a job may do in its confined copy, and nowhere else.

use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::mailbox::{Letter, Mailbox};
use super::maps::{self, Mapping};
use crate::peek;
use crate::python::{self, Gil, Obj, Scope};

/// Names an object to a later job of the same supervisor. It cannot be made up.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ticket {
    address: usize,
    kind: usize,
    seal: u64,
}

impl Ticket {
    pub fn address(self) -> usize {
        self.address
    }
}

/// Forcing objects to let go may crash the copy. That costs the job, and can reach nothing else.
pub struct Inside<M> {
    mailbox: Mailbox,
    mappings: Vec<Mapping>,
    seal: RandomState,
    reading: Scope,
    messages: PhantomData<fn(M)>,
}

impl<M: Serialize> Inside<M> {
    /// # Safety
    /// This must be a confined copy, whose one thread holds the GIL, and `mappings` its memory map.
    pub(super) unsafe fn new(mailbox: Mailbox, mappings: Vec<Mapping>, seal: RandomState) -> Self {
        // SAFETY: by the caller's promise.
        Self { mailbox, mappings, seal, reading: unsafe { Scope::without_pins() }, messages: PhantomData }
    }

    /// What is sent arrives even if the copy dies afterwards.
    pub fn send(&self, message: &M) {
        assert!(self.mailbox.send(&Letter::Message(message)), "a message is too large for the mailbox");
    }

    /// A scope that writes to no object, and frees nothing that its calls return.
    pub fn reading(&self) -> &Scope {
        &self.reading
    }

    /// What `work` releases has been freed when this returns.
    pub fn releasing(&self, work: impl FnOnce(&Scope)) {
        // SAFETY: the copy's one thread holds the GIL.
        python::scope(unsafe { Gil::assume_attached() }, work);
    }

    pub fn ticket(&self, object: Obj<'_>) -> Ticket {
        let (address, kind) = (object.address(), object.kind_address());
        Ticket { address, kind, seal: self.seal.hash_one((address, kind)) }
    }

    /// None if the object has been freed, or was made by the job that wrote the ticket.
    pub fn redeem<'s>(&self, scope: &'s Scope, ticket: Ticket) -> Option<Obj<'s>> {
        (ticket.seal == self.seal.hash_one((ticket.address, ticket.kind))).then_some(())?;
        // A free block has zero in its first word, or an address.
        let has_count = (1..1 << 32).contains(&self.heap_word(ticket.address)?);
        (has_count && self.heap_word(ticket.address + 8)? == ticket.kind).then_some(())?;
        // SAFETY: a job that started from the same memory saw an object there, and it still has a count and that type.
        unsafe { python::object_at(scope, ticket.address) }
    }

    /// The object at `address`, if that has a count of references and a type that `is_kind` vouches for.
    pub fn object_at(&self, address: usize, is_kind: impl Fn(usize) -> bool) -> Option<Obj<'_>> {
        // A free block has zero in its first word, or an address.
        ((1..1 << 31).contains(&self.heap_word(address)?) && is_kind(self.heap_word(address + 8)?)).then_some(())?;
        // SAFETY: it has an object's header. If that is chance, reading it may crash the copy, which costs only the job.
        unsafe { python::object_at(&self.reading, address) }
    }

    /// The objects of a type with no items, among the small ones that were made since the probe started.
    pub fn small_objects<'s>(&'s self, kind: Obj<'s>, bytes: usize) -> impl Iterator<Item = Obj<'s>> {
        let addresses = peek::pages_with(bytes).flat_map(|page| (page..page + peek::PAGE).step_by(16));
        addresses.filter_map(move |address| self.object_at(address, |it| it == kind.address()))
    }

    /// Drops what the object refers to, as the collector does to break a cycle.
    pub fn clear(&self, object: Obj<'_>) {
        // SAFETY: this is a copy.
        unsafe { python::clear(object) };
    }

    /// Puts None wherever `owner` refers to an object whose address `is_target` picks.
    pub fn unlink(&self, owner: Obj<'_>, is_target: impl Fn(usize) -> bool + Send) {
        // SAFETY: this is a copy.
        unsafe { python::unlink(owner, is_target) };
    }

    /// Puts None in a variable of the frame at address `frame`, in which `thread` runs `code`.
    pub fn empty_variable(&self, scope: &Scope, thread: u64, frame: usize, code: usize, index: usize) {
        // SAFETY: this is a copy, and a job never returns to the program's frames.
        unsafe { python::empty_variable(scope, thread, frame, code, index) };
    }

    /// Makes every Python function fail before its first line.
    pub fn refuse_python_calls(&self) {
        python::refuse_python_calls(&self.reading);
    }

    /// The word at `address`, if that lay in the heap when the job began.
    pub fn heap_word(&self, address: usize) -> Option<usize> {
        let is_readable = address.is_multiple_of(8) && maps::in_heap(&self.mappings, address, 8);
        // SAFETY: it lies in a readable mapping, and a copy gives none of the program's heap back to the system.
        is_readable.then(|| unsafe { (address as *const usize).read_volatile() })
    }
}
