//! Keeps a copy from all that it has left behind: the other threads, whose locks stay taken, and the devices.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use crate::arch::{self, RETURN_ZERO};
use crate::hooks::{Driver, ToChange, malloc};
use crate::loader::Library;
use crate::os;
use crate::page::PageSize;

static DRIVERS: OnceLock<Vec<Driver>> = OnceLock::new();

/// # Safety
/// This must be a copy, and `libraries` those of its program.
pub(super) unsafe fn prepare(libraries: &ToChange) -> Option<()> {
    // SAFETY: by the caller's promise.
    unsafe {
        ignore_waiting_threads(&libraries.python);
        open_every_lock();
        mute(&libraries.drivers)
    }
}

extern "C" fn succeed() -> c_int {
    0
}

/// A thread that was waiting for the GIL has asked for it, and Python would wait for that thread for ever.
unsafe fn ignore_waiting_threads(python: &Library) {
    let names = [c"pthread_mutex_lock", c"pthread_mutex_unlock", c"pthread_cond_wait", c"pthread_cond_signal"];
    // SAFETY: the interpreter stays loaded. With one thread these functions have nothing to do but return zero.
    unsafe {
        for import in python.imports().filter(|import| names.contains(&import.name)) {
            import.redirect(succeed as *const () as usize);
        }
    }
}

/// Any library's lock may have been held, such as that of PyTorch's allocator, so libc's own functions are overwritten.
/// Where the system forbids that, a wait for such a lock costs the job its time.
unsafe fn open_every_lock() {
    let functions = [
        libc::pthread_mutex_lock as *mut u8,
        libc::pthread_mutex_trylock as *mut u8,
        libc::pthread_mutex_unlock as *mut u8,
        libc::pthread_rwlock_rdlock as *mut u8,
        libc::pthread_rwlock_wrlock as *mut u8,
        libc::pthread_rwlock_unlock as *mut u8,
    ];
    for function in functions {
        // SAFETY: the one thread is in none of these functions, and each returns zero when it succeeds.
        unsafe { overwrite(function as usize, &RETURN_ZERO) };
    }
}

/// The loader allocates a library's data for a thread at its first use, and calls `malloc` for that through no slot.
/// Another thread may have held the allocator's lock, so the functions themselves are made to jump to their hooks.
///
/// # Safety
/// This must be a copy.
pub(super) unsafe fn bypass_allocator() {
    for hook in malloc::called_by_loader() {
        // SAFETY: each of them is longer than the jump, and in a copy a hook never calls the function that it stands for.
        unsafe { overwrite(hook.real.address(), &arch::jump_to(hook.replacement)) };
    }
}

/// Does nothing where the system forbids changing code.
///
/// # Safety
/// `code` must fit in the function and be able to stand for it, and no thread may be running it.
unsafe fn overwrite(function: usize, code: &[u8]) {
    // SAFETY: by the caller's promise. The pages are private and stay executable.
    unsafe {
        if protect(function..function + code.len(), libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) {
            (function as *mut u8).copy_from(code.as_ptr(), code.len());
            arch::publish_code(function..function + code.len());
        }
    }
}

/// Says whether the pages that `range` touches now have that `access`.
unsafe fn protect(range: std::ops::Range<usize>, access: c_int) -> bool {
    let pages = PageSize::here().around(range);
    // SAFETY: by the caller's promise.
    unsafe { libc::mprotect(pages.start as *mut _, pages.len(), access) == 0 }
}

/// A driver is reached through slots, tables and saved addresses alike. So its code is made unfit to run, and each call
/// that faults on it is answered with success.
unsafe fn mute(drivers: &[Driver]) -> Option<()> {
    if drivers.is_empty() {
        return Some(());
    }
    DRIVERS.set(drivers.to_vec()).ok()?;
    // SAFETY: both structures are initialised before they are read. The handler only changes where a thread goes on.
    unsafe {
        let (mut action, mut faults): (libc::sigaction, libc::sigset_t) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (answer as *const () as usize, libc::SA_SIGINFO);
        libc::sigaddset(&raw mut faults, libc::SIGSEGV);
        (libc::sigaction(libc::SIGSEGV, &raw const action, std::ptr::null_mut()) == 0).then_some(())?;
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const faults, std::ptr::null_mut());
        // One that has been unloaded since the last scan is no longer there to protect.
        for segment in drivers.iter().flat_map(|driver| driver.code.segments()) {
            protect(segment, libc::PROT_READ);
        }
    }
    Some(())
}

/// PyTorch's guards switch back to the device that this gives, and abort on none.
unsafe extern "C" fn first_device(index: *mut c_int) -> c_int {
    // SAFETY: it stands for a function that writes there.
    unsafe { index.write(0) };
    0
}

unsafe extern "C" fn answer(_: c_int, _: *mut c_void, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the state of the interrupted thread.
    let context = unsafe { &mut *context };
    let called = arch::next_instruction(context);
    let stand_in = match DRIVERS.get().and_then(|drivers| drivers.iter().find(|driver| driver.code.contains(called))) {
        Some(driver) if driver.device_query == Some(called) => first_device as *const (),
        Some(_) => succeed as *const (),
        None => os::exit_at_once(),
    };
    arch::set_next_instruction(context, stand_in as usize);
}
