//! Small services of Linux and glibc, in forms that are fit for use inside a hook.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::arch::thread_pointer;
use crate::page::PageSize;

static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicU64 = AtomicU64::new(0);

/// A thread, by the number that glibc and Python both know it by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadHandle(pub(crate) usize);

impl ThreadHandle {
    /// As `threading.get_ident` gives it.
    pub fn number(self) -> usize {
        self.0
    }

    pub fn current() -> Self {
        // SAFETY: this only returns the calling thread's handle.
        Self(unsafe { libc::pthread_self() } as usize)
    }
}

pub fn in_main_thread() -> bool {
    // SAFETY: this call takes no argument and cannot fail.
    let is_first = || unsafe { libc::syscall(libc::SYS_gettid) } == i64::from(std::process::id());
    let known = MAIN_THREAD.load(Relaxed);
    if known == 0 && is_first() {
        MAIN_THREAD.store(thread_pointer(), Relaxed);
        return true;
    }
    known == thread_pointer()
}

/// Whether the kernel's name for the calling thread begins so.
pub fn is_thread_named(start: &str) -> bool {
    let mut name = [0u8; 16];
    // SAFETY: a name has at most 16 bytes, with its final zero.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(start.as_bytes())
}

/// Makes no system call, and is false until `in_main_thread` has been true.
#[inline]
pub(crate) fn is_known_main_thread() -> bool {
    MAIN_THREAD.load(Relaxed) == thread_pointer()
}

/// How many forks lie between this process and the one that loaded the probe.
#[inline]
pub(crate) fn forks() -> u64 {
    FORKS.load(Relaxed)
}

/// Only the forking thread lives on in a child, and becomes its main thread.
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
    MAIN_THREAD.store(0, Relaxed);
}

#[inline]
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: libc gives each thread a valid errno, for the thread's whole life.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result = work();
        *errno = before;
        result
    }
}

/// Waiting and writing are cancellation points, and `malloc` is none.
pub(crate) struct Uncancellable(c_int);

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

impl Uncancellable {
    pub(crate) fn new() -> Self {
        const DISABLED: c_int = 1;
        let mut before = 0;
        // SAFETY: this sets a flag of the calling thread, and writes the old one.
        unsafe { pthread_setcancelstate(DISABLED, &raw mut before) };
        Self(before)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { pthread_setcancelstate(self.0, &raw mut self.0) };
    }
}

/// Python ends a thread that asks for the GIL during its shutdown, by unwinding it. That would abort the process at the
/// first frame of Rust's, so in `work` the thread waits for the process to end instead.
pub fn never_unwound<R>(work: impl FnOnce() -> R) -> R {
    let _guard = NeverUnwound::new();
    work()
}

struct NeverUnwound(Box<CleanUp>);

/// glibc's `_pthread_cleanup_buffer`.
type CleanUp = [usize; 4];

unsafe extern "C" {
    fn _pthread_cleanup_push(buffer: *mut CleanUp, routine: extern "C" fn(usize), argument: usize);
    fn _pthread_cleanup_pop(buffer: *mut CleanUp, runs: c_int);
}

impl NeverUnwound {
    fn new() -> Self {
        extern "C" fn wait_for_ever(_: usize) {
            loop {
                std::thread::sleep(std::time::Duration::MAX);
            }
        }
        let mut buffer = Box::<CleanUp>::default();
        // SAFETY: the buffer stays in place until it is popped. It is not on the stack, so glibc takes its frame for
        // one that has been left, and runs the routine before it unwinds any.
        unsafe { _pthread_cleanup_push(&raw mut *buffer, wait_for_ever, 0) };
        Self(buffer)
    }
}

impl Drop for NeverUnwound {
    fn drop(&mut self) {
        // SAFETY: it is the buffer that was pushed.
        unsafe { _pthread_cleanup_pop(&raw mut *self.0, 0) };
    }
}

/// Keeps every signal from the calling thread while it lives. A thread or a copy that starts meanwhile stays so.
pub(crate) struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    pub(crate) fn new() -> Self {
        // SAFETY: both sets are initialised before they are read, and the mask is this thread's own.
        unsafe {
            let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
            Self(before)
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the set was filled by `new`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, std::ptr::null_mut()) };
    }
}

/// Zeroed anonymous pages that cost nothing until they are touched.
pub(crate) fn map(size: usize, sharing: c_int) -> Option<*mut c_void> {
    let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
    let pages = unsafe { libc::mmap(std::ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    (pages != libc::MAP_FAILED).then_some(pages)
}

/// Counters that start at zero, and that this process has in common with those that it forks from now on.
pub fn shared_counters<const N: usize>() -> Option<&'static [AtomicU64; N]> {
    let pages = map(size_of::<[AtomicU64; N]>(), libc::MAP_SHARED)?;
    // SAFETY: zeroed pages are valid counters, and they are never unmapped.
    Some(unsafe { &*pages.cast() })
}

/// How many bytes of a mapping are in memory.
pub fn resident_bytes(start: usize, size: usize) -> u64 {
    let page_bytes = PageSize::here().bytes();
    let mut pages = vec![0u8; size.div_ceil(page_bytes)];
    // SAFETY: the kernel writes one byte for each page, or fails if the range is not mapped.
    unsafe { libc::mincore(start as *mut c_void, size, pages.as_mut_ptr()) };
    (pages.iter().filter(|&&page| page & 1 == 1).count() * page_bytes) as u64
}

/// What the kernel has counted so far.
#[derive(Clone, Copy)]
pub struct Activity {
    /// The times that the calling thread has stopped to wait.
    pub waits: i64,
    /// The times that it had to make way for another.
    pub preemptions: i64,
    /// The page faults of the process's other threads.
    pub faults_elsewhere: i64,
}

pub fn activity() -> Activity {
    let [thread, process] = [libc::RUSAGE_THREAD, libc::RUSAGE_SELF].map(|who| {
        // SAFETY: the structure has only integers, and the kernel writes nothing but it.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(who, &raw mut usage);
            usage
        }
    });
    Activity {
        waits: thread.ru_nvcsw,
        preemptions: thread.ru_nivcsw,
        faults_elsewhere: process.ru_minflt - thread.ru_minflt,
    }
}

/// The address of a function that only some versions have, or zero. This takes the loader's lock.
pub(crate) fn symbol(name: &CStr) -> usize {
    // SAFETY: the name is a C string. A failure's message is taken away, or the program's next `dlerror` would get it.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        found as usize
    }
}

/// Ends the process, past every hook and exit handler. Its buffered output is lost.
pub fn exit_at_once() -> ! {
    loop {
        // SAFETY: nothing runs after it.
        unsafe { libc::syscall(libc::SYS_exit_group, 0) };
    }
}
