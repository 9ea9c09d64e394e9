//! A stretch of time, with the GIL, for which objects are kept alive.

use std::cell::RefCell;
use std::marker::PhantomData;

use pyo3::ffi;
use rustc_hash::FxHashSet;

use super::interpreter::Gil;
use super::raw::Raw;

/// Takes one reference to each object that it hands out, and gives them all back when it ends. No scope outlasts a
/// safe point or a traced line, so the program's own code never meets those references.
pub struct Scope {
    /// None in a copy that only reads: a reference is a write, which would unshare the object's page.
    pins: Option<RefCell<FxHashSet<Raw>>>,
    needs_gil: PhantomData<*mut ()>,
}

pub fn scope<R>(_: Gil<'_>, work: impl FnOnce(&Scope) -> R) -> R {
    work(&Scope { pins: Some(RefCell::default()), needs_gil: PhantomData })
}

impl Scope {
    /// # Safety
    /// This must be a copy of the process, which has one thread and gives no freed memory back.
    pub(crate) unsafe fn without_pins() -> Self {
        Self { pins: None, needs_gil: PhantomData }
    }

    #[inline]
    pub(super) fn pin(&self, object: Raw) {
        if self.pins.as_ref().is_some_and(|pins| pins.borrow_mut().insert(object)) {
            // SAFETY: the object is alive, and the GIL is held.
            unsafe { ffi::Py_IncRef(object.pointer()) };
        }
    }

    /// # Safety
    /// The caller must own a reference to `object`, which passes to the scope.
    pub(super) unsafe fn take_over(&self, object: Raw) {
        if self.pins.as_ref().is_some_and(|pins| !pins.borrow_mut().insert(object)) {
            // SAFETY: the scope has a reference already, so this is not the last.
            unsafe { ffi::Py_DecRef(object.pointer()) };
        }
    }

    /// The object's count of references, without the scope's own.
    #[inline]
    pub(super) fn references(&self, object: Raw) -> u32 {
        let is_pinned = self.pins.as_ref().is_some_and(|pins| pins.borrow().contains(&object));
        object.references().saturating_sub(is_pinned.into())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        for object in self.pins.take().into_iter().flat_map(RefCell::into_inner) {
            // SAFETY: the reference is the scope's, and the GIL is held.
            unsafe { ffi::Py_DecRef(object.pointer()) };
        }
    }
}
