//! Has Python tell the listener of every line, beside any tracer that the program has.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi;

use crate::listener::{self, TraceEvent};
use crate::mode::{self, Mode};
use crate::python::{self, Gil, ThreadState, unbound};

const CALL: c_int = 0;
const RETURN: c_int = 3;

type TraceFunction = unsafe extern "C" fn(*mut ffi::PyObject, *mut c_void, c_int, *mut c_void) -> c_int;

unsafe extern "C" {
    fn PyEval_SetTrace(function: usize, argument: *mut ffi::PyObject);
}

/// A debugger's or a coverage tool's tracer, which gets every event as before, and its thread. Changed with the GIL.
static FOREIGN_FUNCTION: AtomicUsize = AtomicUsize::new(0);
static FOREIGN_THREAD: AtomicUsize = AtomicUsize::new(0);

fn ours() -> usize {
    trace as TraceFunction as usize
}

/// Each thread's trace function, or zero.
fn tracers(gil: Gil<'_>) -> Vec<usize> {
    // SAFETY: no code runs, and so no thread ends, while the list is read.
    unsafe { ThreadState::all(gil).into_iter().map(|thread| thread.tracer().function).collect() }
}

pub fn start(gil: Gil<'_>) {
    let Some(thread) = ThreadState::current() else { return };
    unbound::spare_resize(gil);
    if tracers(gil).iter().all(|function| [0, ours()].contains(function)) {
        return set_for_all_threads(gil, ours());
    }
    // SAFETY: a thread's own state is alive.
    let tracer = unsafe { thread.tracer() };
    if tracer.function != ours() {
        log::info!("the program has a tracer of its own, so only this thread's lines are traced");
        FOREIGN_THREAD.store(thread.address(), Relaxed);
        FOREIGN_FUNCTION.store(tracer.function, Relaxed);
        // SAFETY: ours passes the argument on to the function that it was meant for.
        unsafe { set_for_this_thread(gil, ours(), tracer.argument) };
    }
}

/// A thread that cannot be reached from here takes the tracer out itself, at its next event.
pub fn stop(gil: Gil<'_>) {
    take_out(gil);
    if !tracers(gil).contains(&ours()) {
        unbound::restore_resize(gil);
    }
}

fn take_out(gil: Gil<'_>) {
    let Some(thread) = ThreadState::current() else { return };
    let tracers = tracers(gil);
    let is_only_ours = tracers.contains(&ours()) && tracers.iter().all(|function| [0, ours()].contains(function));
    if FOREIGN_THREAD.load(Relaxed) == 0 && is_only_ours {
        return set_for_all_threads(gil, 0);
    }
    let is_foreign_thread = FOREIGN_THREAD.compare_exchange(thread.address(), 0, Relaxed, Relaxed).is_ok();
    let before = if is_foreign_thread { FOREIGN_FUNCTION.swap(0, Relaxed) } else { 0 };
    // SAFETY: a thread's own state is alive, and it gets back the function that its argument was meant for.
    unsafe {
        let tracer = thread.tracer();
        if tracer.function == ours() {
            set_for_this_thread(gil, before, tracer.argument);
        }
    }
}

/// The argument stays what it was, so that `sys.gettrace()` does not change.
///
/// # Safety
/// `function` must be zero, or a trace function that takes `argument`, which must be null or a live object.
unsafe fn set_for_this_thread(_: Gil<'_>, function: usize, argument: *mut ffi::PyObject) {
    // SAFETY: by the caller's promise. The argument is kept alive across the call, which lets go of it first.
    unsafe {
        ffi::Py_IncRef(argument);
        PyEval_SetTrace(function, argument);
        ffi::Py_DecRef(argument);
    }
}

fn set_for_all_threads(gil: Gil<'_>, function: usize) {
    let setters = python::interpreter().trace_setters;
    // SAFETY: the GIL is held, and these are the functions' signatures. Setting a tracer runs audit hooks, which may
    // let a thread end, so each is looked for again before it is used.
    unsafe {
        if setters.all_threads != 0 {
            return std::mem::transmute::<usize, unsafe extern "C" fn(usize, usize)>(setters.all_threads)(function, 0);
        }
        if setters.one_thread == 0 {
            return PyEval_SetTrace(function, std::ptr::null_mut());
        }
        let set: unsafe extern "C" fn(usize, usize, usize) -> c_int = std::mem::transmute(setters.one_thread);
        for thread in ThreadState::all(gil).into_iter().filter(|thread| ThreadState::all(gil).contains(thread)) {
            set(thread.address(), function, 0);
        }
        ffi::PyErr_Clear();
    }
}

unsafe extern "C" fn trace(
    argument: *mut ffi::PyObject,
    frame: *mut c_void,
    event: c_int,
    value: *mut c_void,
) -> c_int {
    let is_foreign_thread = ThreadState::current().is_some_and(|it| it.address() == FOREIGN_THREAD.load(Relaxed));
    let foreign = if is_foreign_thread { FOREIGN_FUNCTION.load(Relaxed) } else { 0 };
    let kind = match event {
        CALL => TraceEvent::Call,
        RETURN => TraceEvent::Return(value as usize),
        _ => TraceEvent::Other,
    };
    // SAFETY: a trace function is called with the GIL. `stop` may let go of the argument, so it is kept alive until
    // the thread's former trace function has got what it would have got.
    unsafe {
        let gil = Gil::assume_attached();
        ffi::Py_IncRef(argument);
        if !mode::is(Mode::On) || listener::tell(|it| it.traced(gil, kind)) != Some(true) {
            stop(gil);
        } else if kind.is_return() {
            unbound::spare_resize(gil);
        }
        let result = match foreign {
            0 => 0,
            function => std::mem::transmute::<usize, TraceFunction>(function)(argument, frame, event, value),
        };
        ffi::Py_DecRef(argument);
        result
    }
}
