//! Appends what the `log` macros are given to the file that `LEAKLINE_LOG` names.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::os;

const VARIABLE: &str = "LEAKLINE_LOG";

struct File(PathBuf);

static FILE: OnceLock<File> = OnceLock::new();
/// Takes the lines of a process that may not open files.
static DIVERSION: OnceLock<fn(&str)> = OnceLock::new();

impl log::Log for File {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let text = record.args().to_string();
        if let Some(divert) = DIVERSION.get() {
            return divert(&text);
        }
        let (seconds, pid) = (leakline_system::micros() as f64 / 1e6, std::process::id());
        let line = format!("{seconds:.6} {pid} {}\n", text.replace(char::is_control, " "));
        // No descriptor is kept, since the program may close it and reuse the number.
        let _ = os::keeping_errno(|| self.open()?.write_all(line.as_bytes()));
    }

    fn flush(&self) {}
}

impl File {
    fn open(&self) -> std::io::Result<std::fs::File> {
        OpenOptions::new().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(&self.0)
    }
}

/// From now on a panic's message goes to the log, if there is one, and never to the program's stderr.
pub fn start() {
    std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
    let path = std::env::var_os(VARIABLE).and_then(|path| std::path::absolute(path).ok());
    if path.is_some_and(|path| log::set_logger(FILE.get_or_init(|| File(path))).is_ok()) {
        log::set_max_level(log::LevelFilter::Info);
    }
}

pub(crate) fn divert(sink: fn(&str)) {
    DIVERSION.get_or_init(|| sink);
}
