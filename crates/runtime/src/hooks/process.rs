//! Hooks that learn of new libraries and threads, of children that were killed, and of an abrupt end.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use leakline_recording::Asker;

use super::cuda::{Call, Queries, Wrapped};
use super::hook::{Hook, Real, is_python};
use super::{drivers, malloc};
use crate::arch::entry_that_jumps;
use crate::mode::{self, Mode};
use crate::os::ThreadHandle;
use crate::python::{self, ThreadState};
use crate::{listener, peek, safe_point};

/// Set when a library may have been loaded since the last scan.
pub(super) static SCAN_WANTED: AtomicBool = AtomicBool::new(false);
/// The process that the hooks were switched on in. A child of `vfork` runs in its parent's memory, with them on.
pub(super) static OWNER: AtomicU32 = AtomicU32::new(0);

static DLOPEN: Real = Real::named(c"dlopen");
pub(super) static DLSYM: Real = Real::named(c"dlsym");
static PTHREAD_CREATE: Real = Real::named(c"pthread_create");
static WAITPID: Real = Real::named(c"waitpid");
static EXIT: Real = Real::named(c"_exit");
static EXECV: Real = Real::named(c"execv");
static EXECVE: Real = Real::named(c"execve");

pub(super) fn hooks() -> [Hook; 8] {
    let calls_by_name = |name: &str| name.starts_with("_ctypes.") || name.starts_with("_cffi_backend.");
    [
        Hook::everywhere(&DLOPEN, dlopen as _),
        Hook::everywhere(&PTHREAD_CREATE, pthread_create as _),
        Hook::within(&DLSYM, dlsym as _, calls_by_name),
        Hook::within(&DLSYM, enter_dlsym as _, drivers::has_its_look_ups_followed),
        // Other libraries call these from signal handlers, where nothing may be allocated.
        Hook::within(&WAITPID, waitpid as _, is_python),
        Hook::within(&EXIT, exit as _, is_python),
        Hook::within(&EXECV, execv as _, is_python),
        Hook::within(&EXECVE, execve as _, is_python),
    ]
}

// The loader picks its search path by the return address, so `dlopen` must be jumped to and not called.
entry_that_jumps!(dlopen, note_loading);

extern "C" fn note_loading() -> usize {
    if mode::is(Mode::On) {
        SCAN_WANTED.store(true, Relaxed);
        safe_point::request();
        safe_point::start_helper_if_wanted();
    }
    DLOPEN.address()
}

// So it is with `dlsym`, unless that is given a library to look in.
entry_that_jumps!(enter_dlsym, choose_dlsym);

unsafe extern "C" fn choose_dlsym(handle: *mut c_void, name: *const c_char) -> usize {
    let is_library = ![libc::RTLD_DEFAULT, libc::RTLD_NEXT].contains(&handle);
    // SAFETY: `dlsym` takes a C string.
    let is_cudas = is_library && !name.is_null() && Call::named(unsafe { CStr::from_ptr(name) }).is_some();
    if is_cudas { dlsym as *const () as usize } else { DLSYM.address() }
}

/// ctypes and cffi reach `malloc` by name, through no slot, and many libraries reach CUDA so.
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> usize {
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
    // SAFETY: this is dlsym's signature.
    let find = |name: &CStr| Some(unsafe { DLSYM.get::<Dlsym>()(handle, name.as_ptr()) }).filter(|&found| found != 0);
    // SAFETY: `dlsym` takes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    // The caller's own look-up comes last, so that `dlerror` speaks of that.
    let for_cuda = Call::named(name).map(|call| (call, Queries::beside(name, find)));
    match (find(name), for_cuda) {
        (Some(function), Some((call, queries))) => Wrapped { function, call, asker: Asker::Other, queries }.address(),
        (Some(function), None) => malloc::stand_in(function).unwrap_or(function),
        (None, _) => 0,
    }
}

unsafe extern "C" fn pthread_create(thread: *mut usize, attributes: usize, routine: usize, argument: usize) -> c_int {
    type Create = unsafe extern "C" fn(*mut usize, usize, usize, usize) -> c_int;
    // The new thread may allocate before this one learns its handle.
    let is_told = mode::is(Mode::On) && listener::tell(|it| it.thread_starting()).is_some();
    // SAFETY: this is pthread_create's signature.
    let status = unsafe { PTHREAD_CREATE.get::<Create>()(thread, attributes, routine, argument) };
    // A detached thread may have ended already, and freed the place of its handle.
    if is_told && mode::is(Mode::On) {
        let handle = (status == 0).then(|| peek::word(thread as usize)).flatten();
        listener::tell(|it| it.thread_started(handle.map(ThreadHandle)));
    }
    status
}

/// A cancelled thread unwinds through this.
unsafe extern "C-unwind" fn waitpid(pid: libc::pid_t, status: *mut c_int, options: c_int) -> libc::pid_t {
    type Waitpid = unsafe extern "C-unwind" fn(libc::pid_t, *mut c_int, c_int) -> libc::pid_t;
    // SAFETY: this is waitpid's signature, and when it names a child it has written any status that was asked for.
    let (child, status) = unsafe {
        let child = WAITPID.get::<Waitpid>()(pid, status, options);
        (child, if child > 0 { status.as_ref().copied() } else { None })
    };
    if let Some(status) = status.filter(|&status| libc::WIFSIGNALED(status) && mode::is(Mode::On)) {
        listener::tell(|it| it.child_killed(child as u32, libc::WTERMSIG(status)));
    }
    child
}

/// False in faulthandler's watchdog, which is no Python thread and must not be kept waiting.
fn is_the_programs_own_call() -> bool {
    mode::is(Mode::On) && OWNER.load(Relaxed) == std::process::id() && ThreadState::current().is_some()
}

unsafe extern "C" fn exit(status: c_int) -> ! {
    if is_the_programs_own_call() {
        python::with_gil_if_held(|gil| listener::tell(|it| it.exiting(gil)));
    }
    // SAFETY: this is _exit's signature.
    unsafe { EXIT.get::<unsafe extern "C" fn(c_int) -> !>()(status) }
}

type Words = *const *const c_char;

unsafe extern "C" fn execv(path: *const c_char, arguments: Words) -> c_int {
    if is_the_programs_own_call() {
        listener::tell(|it| it.replacing());
    }
    // SAFETY: this is execv's signature.
    unsafe { EXECV.get::<unsafe extern "C" fn(*const c_char, Words) -> c_int>()(path, arguments) }
}

unsafe extern "C" fn execve(path: *const c_char, arguments: Words, environment: Words) -> c_int {
    if is_the_programs_own_call() {
        listener::tell(|it| it.replacing());
    }
    // SAFETY: this is execve's signature.
    unsafe { EXECVE.get::<unsafe extern "C" fn(*const c_char, Words, Words) -> c_int>()(path, arguments, environment) }
}
