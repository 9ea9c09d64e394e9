//! What was learnt of this interpreter at start-up, and its GIL.

use std::sync::OnceLock;

use leakline_steps::bytecode::Opcodes;
use pyo3::ffi;

use super::layout::Layout;

/// Proof that the calling thread holds the GIL.
pub type Gil<'g> = pyo3::Python<'g>;

/// The addresses of the functions that set tracers, or zero. Each version has one of them.
#[derive(Clone, Copy)]
pub(crate) struct TraceSetters {
    pub(crate) all_threads: usize,
    pub(crate) one_thread: usize,
}

/// Functions are looked up in advance, since that takes the loader's lock.
pub(crate) struct Interpreter {
    pub(super) layout: Layout,
    pub(super) opcodes: Opcodes,
    /// `PyCode_GetCode`, which 3.10 lacks.
    pub(super) get_bytecode: usize,
    /// The `gc` module, which is kept for good.
    pub(super) gc: usize,
    pub(crate) trace_setters: TraceSetters,
}

/// Set only once the layout has been found to hold.
pub(super) static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

#[inline]
pub(crate) fn interpreter() -> &'static Interpreter {
    INTERPRETER.get().expect("the interpreter is examined before it is read")
}

#[inline]
pub(super) fn layout() -> &'static Layout {
    &interpreter().layout
}

pub fn opcodes() -> &'static Opcodes {
    &interpreter().opcodes
}

/// Runs `work` while other threads may have the GIL. Nothing of Python's is `Send`, so it cannot touch Python.
pub fn without_gil(_: Gil<'_>, work: impl FnOnce() + Send) {
    struct Released(*mut ffi::PyThreadState);
    impl Drop for Released {
        fn drop(&mut self) {
            // SAFETY: it is the state that this thread saved.
            unsafe { ffi::PyEval_RestoreThread(self.0) };
        }
    }
    // SAFETY: the GIL is held, and is taken back even if `work` panics.
    let _released = Released(unsafe { ffi::PyEval_SaveThread() });
    work();
}

pub(crate) fn with_gil_if_held<R>(work: impl FnOnce(Option<Gil<'_>>) -> R) -> R {
    unsafe extern "C" {
        fn PyGILState_Check() -> std::ffi::c_int;
    }
    // SAFETY: any thread may ask, and the answer holds until this thread itself lets go.
    work(unsafe { (PyGILState_Check() == 1).then(|| Gil::assume_attached()) })
}
