//! The `leakline` process itself: it starts the program, stands in for it, and outlives it.

mod gpu;
mod interrupt;
mod observer;
mod relay;
mod surveyor;
#[expect(unsafe_code, reason = "no safe library can block, await and restore every signal, or fork")]
mod sys;

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

use leakline_recording::{Exit, Launch, Record, Writer};
use leakline_system::micros;
use rustix::io::Errno;
use rustix::process::Pid;

pub use self::interrupt::Interrupt;
use self::observer::Observer;
use self::relay::Relay;
pub use self::surveyor::Surveyor;
use self::sys::descriptors::Descriptors;
pub use self::sys::signals::die_by;
use self::sys::signals::{self, Takeover};
use self::sys::witness::Witness;

/// What the program is to the user.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// The command that they ran. It takes over this process's descriptors and timers, and if it cannot be started as
    /// a child, the process itself.
    Main {
        /// The files that leakline will write afterwards. One may be an inherited descriptor, such as `/dev/stdout`.
        outputs: &'a [&'a Path],
        /// Tells the user of a failure that the program outlives.
        warn: fn(&str),
    },
    /// One of several reruns, after which leakline goes on as it was.
    Rerun,
}

/// Runs `command` to its end, in the state that this process inherited, and passes signals on to it.
///
/// `meanwhile` is called now and then. A recording that cannot be written is given up, and the command goes on.
pub fn supervise(
    mut command: Command,
    launch: Launch,
    writer: Option<Writer>,
    role: Role<'_>,
    meanwhile: impl FnMut() + Send,
) -> io::Result<ExitStatus> {
    let kills_before = leakline_system::oom_kills(std::process::id());
    let descriptors = Descriptors::inherited();
    let takeover = Takeover::begin();
    takeover.undo_in(&mut command);
    if matches!(role, Role::Main { .. }) {
        // `pkill python` is meant for the program, and would reach it twice if it also found this process.
        let _ = rustix::thread::set_name(c"leakline");
        sys::handover::to(&mut command);
    }
    let mut witness = Witness::start(&launch.command, &descriptors);
    let mut child = command.spawn();
    if child.as_ref().is_err_and(is_shortage) && witness.take().is_some() {
        child = command.spawn();
    }
    let pid = child.as_ref().map_or_else(|_| std::process::id(), std::process::Child::id);
    let mut observer = Observer::new(pid, writer, meanwhile);
    let launch = Record::Launch(Launch { pid, micros: micros(), ..launch });
    let program = match (child, role) {
        (Ok(child), _) => Pid::from_child(&child),
        (Err(error), Role::Main { warn, .. }) if is_shortage(&error) => {
            warn(&format!(
                "cannot start another process: {error}; the program runs in leakline's place, with no report"
            ));
            observer.record(&launch);
            return Err(command.exec());
        }
        (Err(error), _) => {
            takeover.undo();
            return Err(error);
        }
    };
    if let Role::Main { outputs, .. } = role {
        descriptors.release(outputs);
    }
    observer.record(&launch);
    let status = observer.beside(|idle| {
        let status = Relay::new(program, witness).until_exit(idle);
        match role {
            Role::Main { .. } => takeover.undo_for(&signals::FROM_THE_USER),
            Role::Rerun => takeover.undo(),
        }
        status
    })?;
    let oom_kills = leakline_system::oom_kills(std::process::id()).saturating_sub(kills_before);
    let exit = Exit { micros: micros(), code: status.code(), signal: status.signal(), oom_kills, detached: false };
    observer.record(&Record::Exit(exit));
    Ok(status)
}

/// Whether a limit on processes, memory or descriptors was reached.
fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE))
}
