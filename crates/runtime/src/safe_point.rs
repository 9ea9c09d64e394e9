//! Gets from inside an allocation to a moment between two bytecodes, with the GIL held, where objects can be examined.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use pyo3::ffi;

use crate::mode::{self, Mode};
use crate::python::{self, Gil, ThreadState};
use crate::{listener, os};

static PENDING_CALL: AtomicBool = AtomicBool::new(false);
static HELPER_WANTED: AtomicBool = AtomicBool::new(false);
static HELPER: AtomicBool = AtomicBool::new(false);

/// How far the helper is.
static STAGE: AtomicU8 = AtomicU8::new(STARTING);
const STARTING: u8 = 0;
const WAITING: u8 = 1;
const AT_WORK: u8 = 2;
/// Only a process's first requests are waited on, since they bring its first censuses.
static AWAITED: AtomicU64 = AtomicU64::new(0);
const MOST_AWAITED: u64 = 48;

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
    if HELPER_WANTED.load(Relaxed) && mode::is(Mode::On) && HELPER_WANTED.swap(false, AcqRel) {
        if !HELPER.swap(true, AcqRel) {
            start_helper();
        }
        if AWAITED.fetch_add(1, Relaxed) < MOST_AWAITED {
            os::keeping_errno(await_helper);
        }
    }
}

/// Rust's own `spawn` would wait for the loader.
#[cold]
fn start_helper() {
    let mut thread = 0;
    STAGE.store(STARTING, Release);
    let _quiet = os::SignalsBlocked::new();
    // SAFETY: the routine has the right signature and takes no argument, and a new thread may be detached.
    let start = || unsafe {
        libc::pthread_create(&raw mut thread, std::ptr::null(), helper, std::ptr::null_mut()) == 0
            && libc::pthread_detach(thread) == 0
    };
    if !os::keeping_errno(start) {
        log::warn!("no thread could be started to reach a safe point");
        HELPER.store(false, Release);
        STAGE.store(AT_WORK, Release);
    }
}

/// The helper gets the GIL only after it has been scheduled and has waited for Python's switch interval. A thread with
/// fast steps would be far along by then, so it stands still for that long. It may hold the GIL, and can wait no longer.
#[cold]
fn await_helper() {
    const SWITCH_INTERVAL_NAPS: u32 = 12;
    const MOST_NAPS: u32 = 100;
    let _whole = os::Uncancellable::new();
    let nap_while = |stage: u8, naps: u32| {
        let naps = (0..naps).take_while(|_| STAGE.load(Acquire) == stage);
        naps.for_each(|_| std::thread::sleep(Duration::from_micros(500)));
    };
    nap_while(STARTING, MOST_NAPS);
    nap_while(WAITING, SWITCH_INTERVAL_NAPS);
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
        STAGE.store(WAITING, Release);
        let before = ffi::PyGILState_Ensure();
        STAGE.store(AT_WORK, Release);
        listener::tell(|it| it.safe_point(Gil::assume_attached()));
        ffi::PyGILState_Release(before);
    }
    HELPER.store(false, Release);
    std::ptr::null_mut()
}

/// Lets go of the GIL meanwhile.
pub(crate) fn wait_for_helper(gil: Gil<'_>) {
    while HELPER.load(Acquire) {
        python::without_gil(gil, || std::thread::sleep(Duration::from_millis(1)));
    }
}
