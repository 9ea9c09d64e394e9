//! A fault of the probe's turns it off, is said once, and never reaches the program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::mode::{self, Mode};

#[derive(PartialEq, Eq)]
struct FileIdentity {
    device: u64,
    inode: u64,
}

/// What descriptor 2 was when the probe started.
static STANDARD_ERROR: OnceLock<Option<FileIdentity>> = OnceLock::new();
static SAID: AtomicBool = AtomicBool::new(false);

fn standard_error() -> Option<FileIdentity> {
    // SAFETY: a zeroed `stat` is valid, and the call only fills it in.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let is_open = libc::fstat(libc::STDERR_FILENO, &raw mut status) == 0;
        is_open.then_some(FileIdentity { device: status.st_dev, inode: status.st_ino })
    }
}

pub(crate) fn prepare() {
    STANDARD_ERROR.get_or_init(standard_error);
}

/// None if `work` panics.
#[inline]
pub fn guarded<R>(work: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(work))
        .inspect_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            give_up(&format!("internal error ({})", text.unwrap_or("unknown")));
        })
        .ok()
}

pub fn give_up(reason: &str) {
    if mode::is(Mode::Copy) {
        return;
    }
    mode::switch_off();
    log::error!("recording has stopped: {reason}");
    // A program that has closed descriptor 2 may have a file of its own there now.
    let is_still_standard_error =
        STANDARD_ERROR.get().is_some_and(|first| first.is_some() && *first == standard_error());
    if !SAID.swap(true, Relaxed) && is_still_standard_error {
        let line = format!("leakline: {reason}; recording has stopped, and the program goes on\n");
        // SAFETY: the buffer is valid for its length. Rust's own stderr has a lock, which a fork may have left held.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    }
}
