//! Lets go of objects by force. The program could not go on after any of this, so it is only for a copy.

use pyo3::ffi;

use super::interpreter::layout;
use super::layout::type_object;
use super::object::Obj;
use super::scope::Scope;

/// # Safety
/// There must be a live object at `address`.
pub(crate) unsafe fn object_at(scope: &Scope, address: usize) -> Option<Obj<'_>> {
    // SAFETY: by the caller's promise.
    unsafe { scope.borrowed(address as *mut _) }
}

/// Drops what the object refers to, as the collector does to break a cycle.
///
/// # Safety
/// This must be a copy of the process.
pub(crate) unsafe fn clear(object: Obj<'_>) {
    // SAFETY: every type has this field, and the object is left valid enough to be freed.
    unsafe {
        if let Some(clear) = object.raw.kind().object().field::<Option<ffi::inquiry>>(type_object::CLEAR) {
            clear(object.raw.pointer());
        }
    }
}

/// Puts None wherever `owner` refers to an object whose address `is_target` picks.
///
/// # Safety
/// This must be a copy of the process.
pub(crate) unsafe fn unlink(owner: Obj<'_>, is_target: impl Fn(usize) -> bool) {
    if owner.type_name() == "cell" {
        // SAFETY: by the caller's promise.
        return unsafe { clear(owner) };
    }
    for dict in [Some(owner), owner.attributes()].into_iter().flatten() {
        for (key, _) in dict.entries().filter(|(_, value)| is_target(value.address())).collect::<Vec<_>>() {
            // SAFETY: `entries` gave keys, so this is a dict. A failure leaves an exception, which is cleared.
            unsafe {
                ffi::PyDict_SetItem(dict.raw.pointer(), key.raw.pointer(), ffi::Py_None());
                ffi::PyErr_Clear();
            }
        }
    }
    let items = owner.item_addresses().enumerate().filter(|&(_, item)| is_target(item));
    let members = owner.members().into_iter().filter(|member| is_target(member.value));
    let slots = items.filter_map(|(index, _)| owner.raw.sequence_slot(index)).chain(members.map(|it| it.slot));
    // SAFETY: each slot holds a reference, and no code runs until the scope ends.
    slots.for_each(|slot| unsafe { empty(owner.scope, slot) });
}

/// # Safety
/// This must be a copy of the process, where the frame will never go on.
pub(crate) unsafe fn empty_variable(scope: &Scope, thread: u64, frame: usize, code: usize, index: usize) {
    if let Some(frame) = scope.running(thread, frame, code).filter(|frame| frame.variable(index).is_some()) {
        // SAFETY: the slot is a variable's, and holds an object.
        unsafe { empty(scope, frame.slot(index)) };
    }
}

/// The slot's reference passes to the scope, so the object is freed when that ends.
///
/// # Safety
/// `slot` must hold an object, which it owns unless it is tagged.
unsafe fn empty(scope: &Scope, slot: usize) {
    // SAFETY: by the caller's promise.
    unsafe {
        ffi::Py_IncRef(ffi::Py_None());
        let word = (slot as *mut usize).replace(ffi::Py_None() as usize);
        if word & layout().tag_bits == 0 {
            scope.returned(word as *mut _);
        }
    }
}

/// Makes every Python function that this thread calls fail before its first line.
pub(crate) fn refuse_python_calls(_: &Scope) {
    type Profiler = extern "C" fn(usize, usize, std::ffi::c_int, usize) -> std::ffi::c_int;
    unsafe extern "C" {
        fn PyEval_SetProfile(function: Profiler, argument: usize);
    }
    extern "C" fn refuse(_: usize, _: usize, _: std::ffi::c_int, _: usize) -> std::ffi::c_int {
        // SAFETY: a profile function is called with the GIL, and fails by setting an exception.
        unsafe { ffi::PyErr_SetNone(ffi::PyExc_RuntimeError) };
        -1
    }
    // SAFETY: the scope has the GIL, and the function has the signature that is asked for.
    unsafe { PyEval_SetProfile(refuse, 0) };
}
