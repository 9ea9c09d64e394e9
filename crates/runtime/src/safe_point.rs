//! Gets from inside an allocation to a moment between two bytecodes, with the GIL held, where objects can be examined.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use pyo3::ffi;

use crate::mode::{self, Mode};
use crate::python::{self, Gil, ThreadState};
use crate::{listener, os};

static PENDING_CALL: AtomicBool = AtomicBool::new(false);
static HELPER_WANTED: AtomicBool = AtomicBool::new(false);
static HELPER: AtomicBool = AtomicBool::new(false);

pub(crate) fn reset_after_fork() {
    for flag in [&PENDING_CALL, &HELPER_WANTED, &HELPER] {
        flag.store(false, Relaxed);
    }
}

/// Needs no GIL, and may be called inside the allocator's hooks. `start_helper_if_wanted` must follow.
pub fn request() {
    if !mode::is(Mode::On) {
        return;
    }
    if os::in_main_thread() {
        // SAFETY: any thread may add a pending call, and the callback has the right signature.
        let add = || unsafe { ffi::Py_AddPendingCall(Some(pending_call), std::ptr::null_mut()) };
        if !PENDING_CALL.swap(true, AcqRel) && add() != 0 {
            PENDING_CALL.store(false, Release);
        }
    } else if ThreadState::current().is_some() {
        HELPER_WANTED.store(true, Release);
    }
}

/// Pending calls run only in the main thread, which may be asleep in a `join`, so other threads get a helper. One that
/// stayed would make the program's forks unsafe, so it ends at once.
///
/// This must be called outside any lock that a hook takes, since a new thread allocates.
#[inline]
pub fn start_helper_if_wanted() {
    if HELPER_WANTED.load(Relaxed)
        && mode::is(Mode::On)
        && HELPER_WANTED.swap(false, AcqRel)
        && !HELPER.swap(true, AcqRel)
    {
        start_helper();
    }
}

/// Rust's own `spawn` would wait for the loader.
#[cold]
fn start_helper() {
    let mut thread = 0;
    let _quiet = os::SignalsBlocked::new();
    // SAFETY: the routine has the right signature and takes no argument, and a new thread may be detached.
    let start = || unsafe {
        libc::pthread_create(&raw mut thread, std::ptr::null(), helper, std::ptr::null_mut()) == 0
            && libc::pthread_detach(thread) == 0
    };
    if !os::keeping_errno(start) {
        log::warn!("no thread could be started to reach a safe point");
        HELPER.store(false, Release);
    }
}

extern "C" fn pending_call(_: *mut c_void) -> c_int {
    PENDING_CALL.store(false, Release);
    // SAFETY: a pending call is made with the GIL.
    listener::tell(|it| it.safe_point(unsafe { Gil::assume_attached() }));
    0
}

extern "C" fn helper(_: *mut c_void) -> *mut c_void {
    // SAFETY: the interpreter is not being finalised, since `wait_for_helper` holds that back.
    unsafe {
        let before = ffi::PyGILState_Ensure();
        listener::tell(|it| it.safe_point(Gil::assume_attached()));
        ffi::PyGILState_Release(before);
    }
    HELPER.store(false, Release);
    std::ptr::null_mut()
}

/// Lets go of the GIL meanwhile.
pub(crate) fn wait_for_helper(gil: Gil<'_>) {
    while HELPER.load(Acquire) {
        python::without_gil(gil, || std::thread::sleep(std::time::Duration::from_millis(1)));
    }
}
