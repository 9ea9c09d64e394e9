//! The cycle collector: its switch, and its lists of objects.

use pyo3::ffi;

use super::interpreter::interpreter;
use super::layout::{GC_GENERATION, GC_HEADER};
use super::object::Obj;
use super::raw::{Raw, read};
use super::scope::Scope;
use crate::arch::prefetch;
use crate::mode::{self, Mode};

/// Keeps the collector from running by itself.
pub struct CollectorOff<'s> {
    pub was_on: bool,
    _scope: &'s Scope,
}

impl Drop for CollectorOff<'_> {
    fn drop(&mut self) {
        if self.was_on {
            // SAFETY: the scope has the GIL.
            unsafe { ffi::PyGC_Enable() };
        }
    }
}

/// What can be told of an object in the collector's lists before it is handed out.
#[derive(Clone, Copy)]
pub struct Tracked {
    pub address: usize,
    pub kind_address: usize,
}

impl Scope {
    pub fn collector_off(&self) -> CollectorOff<'_> {
        // SAFETY: the scope has the GIL.
        CollectorOff { was_on: unsafe { ffi::PyGC_Disable() } == 1, _scope: self }
    }

    fn call_gc(&self, function: &str) -> Option<Obj<'_>> {
        // SAFETY: the module is kept for good.
        unsafe { self.borrowed(interpreter().gc as *mut _) }?.attributes()?.item(function)?.call([])
    }

    /// Even while the collector is off.
    pub fn collect_garbage(&self) {
        self.call_gc("collect");
    }

    /// The objects in the collector's generations that `wanted` picks. Being `Send`, it has no object to change.
    pub fn tracked(&self, mut wanted: impl FnMut(Tracked) -> bool + Send + Clone) -> Vec<Obj<'_>> {
        let facts = |raw: Raw| Tracked { address: raw.address(), kind_address: raw.kind().object().address() };
        let mut first_try = wanted.clone();
        if let Some(found) = mode::is(Mode::Copy).then(|| self.linked(|raw| first_try(facts(raw)))).flatten() {
            return found;
        }
        // SAFETY: the module is kept for good. The list is ours alone, and what is picked from it is pinned, or else
        // this is a copy in which something else keeps each object, before it is let go of.
        unsafe {
            let function =
                self.borrowed(interpreter().gc as *mut _).and_then(|gc| gc.attributes()?.item("get_objects"));
            let Some(list) = function.and_then(|it| Raw::new(ffi::PyObject_CallNoArgs(it.raw.pointer()))) else {
                ffi::PyErr_Clear();
                return Vec::new();
            };
            let found = list.sequence_items().flatten().filter(|&raw| wanted(facts(raw))).map(|raw| self.adopt(raw));
            let found = found.collect();
            ffi::Py_DecRef(list.pointer());
            found
        }
    }

    /// Follows the collector's own lists. `gc.get_objects()` would write a reference count in each object, and so
    /// unshare all their pages. None if they are not linked as expected.
    fn linked(&self, mut wanted: impl FnMut(Raw) -> bool) -> Option<Vec<Obj<'_>>> {
        let _off = self.collector_off();
        // SAFETY: a new list is tracked at the end of the youngest generation, so that generation's head follows it.
        // Each link is checked against the one that points back, whose two low bits are flags.
        unsafe {
            let newest = self.returned(ffi::PyList_New(0))?;
            let youngest: usize = read(newest.address() - GC_HEADER, 0);
            let mut objects = Vec::new();
            for head in (0..3).map(|generation| youngest + generation * GC_GENERATION) {
                let mut at = head;
                loop {
                    let next = read::<usize>(at, 0) & !3;
                    // Objects that were made one after another mostly lie so too.
                    (1..=4).for_each(|ahead| prefetch(next.wrapping_add(128 * ahead)));
                    (next != 0 && read::<usize>(next, 8) & !3 == at).then_some(())?;
                    if next == head {
                        break;
                    }
                    let object = Raw::new((next + GC_HEADER) as *mut _)?;
                    if object != newest.raw && object.references() > 0 && wanted(object) {
                        objects.push(self.adopt(object));
                    }
                    at = next;
                }
            }
            Some(objects)
        }
    }
}
