//! Runs Python code in a process that is running already, in a new thread of that process.
//!
//! One of its threads is stopped for a moment, and sent on a detour that starts the new thread. The detour finds its own
//! way back, and one system call sets it off, so the process is whole at whichever moment leakline may be killed.

#[expect(unsafe_code, reason = "the detour is machine code")]
mod arch;
mod choice;
mod detour;
mod elf;
mod errand;
mod futex;
mod image;
mod permission;
#[expect(unsafe_code, reason = "no safe library waits for a tracee without taking its signal")]
mod tracee;

use std::io;
use std::time::{Duration, Instant};

use procfs::process::Process;

use crate::choice::Choice;
use crate::detour::Detour;
use crate::image::Image;
use crate::tracee::Tracee;

/// A busy thread is in a fit place at almost any moment, and a sleeping one always or never.
const PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has ended")]
    Gone,
    #[error("it is not Python")]
    NotPython,
    /// With what would allow it.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("it is stopped: let it go on with `kill -CONT {0}`")]
    Stopped(u32),
    #[error("none of its threads came to a place where it is safe to interrupt, in {} s", PATIENCE.as_secs())]
    NeverSafe,
    #[error("it is waiting in the middle of a write, which attaching would cut short")]
    Writing,
    #[error(transparent)]
    Other(io::Error),
}

impl Error {
    fn of(error: io::Error, pid: u32) -> Self {
        match error.raw_os_error() {
            _ if is_gone(pid) => Self::Gone,
            Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => Self::Forbidden(permission::explain(pid)),
            _ => Self::Other(error),
        }
    }
}

fn state(pid: u32) -> Option<char> {
    Process::new(pid as i32).and_then(|process| process.stat()).ok().map(|stat| stat.state)
}

fn is_gone(pid: u32) -> bool {
    state(pid).is_none_or(|state| "ZX".contains(state))
}

/// Says whether code can be run in the process, and changes nothing in it.
pub fn check(pid: u32) -> Result<(), Error> {
    Detour::plan(&Image::read(pid).map_err(|error| Error::of(error, pid))?)?;
    if state(pid) == Some('T') {
        return Err(Error::Stopped(pid));
    }
    as_tracer(|| Tracee::seize(pid).map(drop)).map_err(|error| Error::of(error, pid))
}

/// The files that the process has mapped, as it knows them. Some may have been deleted since.
pub fn mapped_files(pid: u32) -> Vec<std::path::PathBuf> {
    Image::read(pid).map(|image| image.files().map(Into::into).collect()).unwrap_or_default()
}

/// Starts `code` as soon as the process can spare the GIL, and does not wait for that. Its errors are dropped.
///
/// The collector is off as it begins, so that none of the program's finalizers runs in the new thread. The variable
/// `collected` says whether it was on, and `code` must then turn it on again. That is done for it only if it raises.
pub fn run_python(pid: u32, code: &str) -> Result<(), Error> {
    let deadline = Instant::now() + PATIENCE;
    let mut choice = Choice::new(pid);
    while Instant::now() < deadline {
        // Libraries come and go, and the process may even become another program.
        let image = Image::read(pid).map_err(|error| Error::of(error, pid))?;
        let detour = Detour::plan(&image)?;
        let Some(thread) = choice.next() else {
            std::thread::sleep(BETWEEN_TRIES);
            continue;
        };
        let try_it = || Tracee::seize(thread)?.stop(deadline)?.map_or(Ok(false), |it| detour.send(&it, code));
        match as_tracer(try_it) {
            Ok(true) => return Ok(()),
            Err(error) if thread == pid => return Err(Error::of(error, pid)),
            Ok(false) if state(pid) == Some('T') => return Err(Error::Stopped(pid)),
            _ => std::thread::sleep(BETWEEN_TRIES),
        }
    }
    Err(if choice.is_writing() { Error::Writing } else { Error::NeverSafe })
}

/// A tracee that has not stopped cannot be let go, but the kernel lets go of it when the tracing thread ends.
fn as_tracer<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let (tracer, result) = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || (tracee::own_thread(), work()))?;
        thread.join().map_err(|_| io::Error::other("this is a bug in leakline; please report it"))
    })?;
    // A thread is joined a moment before the kernel is done with it.
    while Process::myself().and_then(|own| own.task_from_tid(tracer)).is_ok() {
        std::thread::yield_now();
    }
    result
}
