//! Lets go of the descriptors that leakline inherited for the program's sake.
//!
//! A pipe's reader sees its end only when every writer has closed it, and a `flock` lasts until its last descriptor
//! is closed. So once the program has its own, leakline must not keep them.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libc::{STDERR_FILENO, STDOUT_FILENO};

pub(crate) struct Descriptors(Vec<RawFd>);

impl Descriptors {
    /// Those that a child inherits. Python and Rust open every file of their own with close-on-exec.
    pub(crate) fn inherited() -> Self {
        let names = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let mut numbers: Vec<RawFd> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        // SAFETY: it only reads a flag, and fails on a number that is not open.
        numbers.retain(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } == 0);
        fill_standard_streams();
        Self(numbers)
    }

    pub(super) fn numbers(&self) -> &[RawFd] {
        &self.0
    }

    /// Keeps stderr, which gets the report, and those that one of `outputs` leads to.
    pub(crate) fn release(self, outputs: &[&Path]) {
        let outputs: Vec<_> = outputs.iter().filter_map(|path| path.metadata().ok()).collect();
        for number in self.0.into_iter().filter(|&number| number != STDERR_FILENO) {
            let Ok(file) = fs::metadata(format!("/proc/self/fd/{number}")) else { continue };
            let is_output = outputs.iter().any(|output| (output.dev(), output.ino()) == (file.dev(), file.ino()));
            // In a container, other processes log through `/proc/1/fd/1`.
            let is_containers_log = number == STDOUT_FILENO && std::process::id() == 1;
            // A folder may be on the way to an output or to the recording.
            if !(is_output || is_containers_log || file.is_dir() || has_record_lock(number)) {
                close(number);
            }
        }
    }
}

/// A lock from `fcntl` stays with leakline's process, so closing its file would release it under the program.
fn has_record_lock(number: RawFd) -> bool {
    fs::read_to_string(format!("/proc/self/fdinfo/{number}")).is_ok_and(|info| info.contains(" POSIX "))
}

fn close(number: RawFd) {
    if number > STDERR_FILENO {
        // SAFETY: it was inherited, so nothing in this process owns it.
        unsafe { libc::close(number) };
    } else if let Ok(null) = null() {
        // SAFETY: a standard stream stays open, and only changes where it leads.
        unsafe { libc::dup2(null.as_raw_fd(), number) };
    }
}

/// With stderr closed, the next file to be opened would get its number, and leakline's messages with it. The fillers
/// close on `exec`, so the program finds the streams closed.
fn fill_standard_streams() {
    while let Some(filler) = null().ok().filter(|file| file.as_raw_fd() <= STDERR_FILENO) {
        let _ = filler.into_raw_fd();
    }
}

fn null() -> std::io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}
