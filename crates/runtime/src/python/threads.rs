//! Python's threads.
//!
//! A thread may read its own frames at any time, since torch's operators allocate without the GIL. Another
//! thread's frames may be read only with the GIL, and only until any code runs.

use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi;

use super::frames::{Code, Frame};
use super::interpreter::{Gil, layout};
use super::raw::read;
use crate::arch::thread_pointer;
use crate::os::{self, ThreadHandle};

unsafe extern "C" {
    fn PyInterpreterState_ThreadHead(interpreter: *mut ffi::PyInterpreterState) -> usize;
    fn PyThreadState_Next(thread: usize) -> usize;
}

/// The main thread's state lasts as long as the interpreter, so it is spared the search for it.
static MAIN_POINTER: AtomicUsize = AtomicUsize::new(0);
static MAIN_STATE: AtomicUsize = AtomicUsize::new(0);
/// Only on some processors is this the same as its pointer.
static MAIN_HANDLE: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn remember_main_thread() {
    MAIN_POINTER.store(0, Relaxed);
    MAIN_HANDLE.store(0, Relaxed);
    if let Some(state) = ThreadState::current().filter(|_| os::in_main_thread()) {
        MAIN_STATE.store(state.0, Relaxed);
        MAIN_HANDLE.store(ThreadHandle::current().0, Relaxed);
        MAIN_POINTER.store(thread_pointer(), Relaxed);
    }
}

/// The address of a thread's state, which may have ended since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadState(usize);

pub(crate) struct Tracer {
    /// Zero if there is none.
    pub(crate) function: usize,
    pub(crate) argument: *mut ffi::PyObject,
}

impl ThreadState {
    /// None in a thread that Python does not know.
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        if MAIN_POINTER.load(Relaxed) == thread_pointer() {
            return Some(Self(MAIN_STATE.load(Relaxed)));
        }
        // SAFETY: this only reads a thread-specific value, and needs no GIL.
        let state = unsafe { ffi::PyGILState_GetThisThreadState() };
        (!state.is_null()).then_some(Self(state as usize))
    }

    /// Oldest first.
    pub(crate) fn all(_: Gil<'_>) -> Vec<Self> {
        // SAFETY: a thread unlinks its state only while it holds the GIL.
        let head = unsafe { PyInterpreterState_ThreadHead(ffi::PyInterpreterState_Get()) };
        // SAFETY: as above.
        let next = |&state: &usize| Some(unsafe { PyThreadState_Next(state) }).filter(|&next| next != 0);
        let mut threads: Vec<Self> = std::iter::successors(Some(head), next).map(Self).collect();
        threads.reverse();
        threads
    }

    pub(crate) fn address(self) -> usize {
        self.0
    }

    /// # Safety
    /// The state must be alive.
    pub(crate) unsafe fn tracer(self) -> Tracer {
        // SAFETY: both are its fields.
        unsafe {
            Tracer { function: read(self.0, layout().trace_function), argument: read(self.0, layout().trace_object) }
        }
    }

    /// # Safety
    /// The state must be alive, and its frames hold still, for `'a`.
    pub(super) unsafe fn at_rest<'a>(self, has_gil: bool) -> Thread<'a> {
        Thread { state: self, has_gil, lasts: PhantomData }
    }
}

/// A thread whose frames hold still for `'a`. Outside this layer that is always the calling thread.
#[derive(Clone, Copy)]
pub struct Thread<'a> {
    state: ThreadState,
    has_gil: bool,
    lasts: PhantomData<&'a *const ()>,
}

impl<'a> Thread<'a> {
    /// `work` gets None in a thread that Python does not know.
    #[inline]
    pub fn with_current<R>(work: impl FnOnce(Option<Thread<'_>>) -> R) -> R {
        // SAFETY: the calling thread's frames are those of `work`'s callers, and so outlast it.
        work(ThreadState::current().map(|state| unsafe { state.at_rest(false) }))
    }

    /// As `with_current`, for a thread through which bytecode can be read.
    pub fn with_gil<R>(_: Gil<'_>, work: impl FnOnce(Option<Thread<'_>>) -> R) -> R {
        // SAFETY: as in `with_current`, and the GIL is held.
        work(unsafe { Thread::holding_gil() })
    }

    /// # Safety
    /// The calling thread must hold the GIL, and stay in its present Python frame, for `'a`.
    pub(crate) unsafe fn holding_gil() -> Option<Self> {
        // SAFETY: by the caller's promise.
        ThreadState::current().map(|state| unsafe { state.at_rest(true) })
    }

    /// Never reused.
    #[inline]
    pub fn id(self) -> u64 {
        // SAFETY: the state is alive, and this only reads a field.
        unsafe { ffi::PyThreadState_GetID(self.state.0 as *mut _) as u64 }
    }

    /// Innermost first.
    #[inline]
    pub fn frames(self) -> impl Iterator<Item = Frame<'a>> + Clone {
        let layout = layout();
        // SAFETY: the layout was checked at start-up, and the chain holds still.
        let first: usize = unsafe {
            let first = read(self.state.0, layout.thread_frame);
            layout.c_frame.filter(|_| first != 0).map_or(first, |offset| read(first, offset))
        };
        let exists = |address: usize| (address != 0).then_some(address);
        // SAFETY: as above.
        let chain = std::iter::successors(exists(first), move |&frame| exists(unsafe { read(frame, layout.previous) }));
        // SAFETY: as above.
        chain.filter_map(|address| unsafe { Frame::at(address) })
    }

    /// The instructions as compiled. None unless the thread is known to hold the GIL.
    pub fn bytecode(self, code: Code<'_>) -> Option<Vec<u8>> {
        // SAFETY: it holds the GIL.
        self.has_gil.then(|| unsafe { code.bytecode() })?
    }
}

/// Has `thread` raise `SystemExit`, and the main thread too: a server's would go on without the one that steps.
pub fn raise_system_exit(gil: Gil<'_>, thread: ThreadHandle) {
    // SAFETY: no code runs while the main thread's frames are read.
    let outermost = ThreadState::all(gil).first().and_then(|main| unsafe { main.at_rest(false) }.frames().last());
    let main = outermost.filter(|frame| frame.code().name() != "_shutdown").map(|_| MAIN_HANDLE.load(Relaxed));
    for handle in std::iter::once(thread.0).chain(main) {
        // SAFETY: the GIL is held, and a thread that is gone is simply not found.
        unsafe { ffi::PyThreadState_SetAsyncExc(handle as _, ffi::PyExc_SystemExit) };
    }
}
