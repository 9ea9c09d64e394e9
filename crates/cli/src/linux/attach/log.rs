//! leakline's own stream of an attachment: the job as it looks from outside.

use std::io;
use std::path::Path;

use leakline_monitor::Surveyor;
use leakline_recording::{Exit, Invocation, Launch, Record, Writer, folder};
use leakline_system::{micros, process};

pub(super) struct Log {
    root: u32,
    writer: Writer,
    surveyor: Surveyor,
    has_ended: bool,
}

impl Log {
    pub(super) fn begin(root: u32, folder: &Path, launch: &str) -> io::Result<Self> {
        let mut writer = Writer::create(folder::stream_path(folder, launch))?;
        let (command, directory) = (process::command(root), std::fs::read_link(format!("/proc/{root}/cwd")));
        let directory = directory.unwrap_or_default();
        let exact = directory.to_str().is_none().then(|| Invocation {
            command: command.iter().map(Into::into).collect(),
            directory: directory.clone().into(),
        });
        writer.record(&Record::Launch(Launch {
            launch: launch.to_owned(),
            host: leakline_system::host_name(),
            command,
            directory: directory.to_string_lossy().into_owned(),
            exact,
            pid: process::inner_pid(root),
            micros: micros(),
            attached: true,
        }));
        writer.flush().map(|()| Self { root, writer, surveyor: Surveyor::new(root, false), has_ended: false })
    }

    /// Says whether the job goes on.
    pub(super) fn survey(&mut self) -> io::Result<bool> {
        let mut survey = self.surveyor.survey();
        if process::age(self.root).is_none() {
            return self.end().map(|()| false);
        }
        // The probes know their processes by these.
        survey.processes.iter_mut().for_each(|observed| observed.pid = process::inner_pid(observed.pid));
        self.writer.record(&Record::Survey(survey));
        self.writer.flush().map(|()| true)
    }

    /// Only its parent can learn how a process ended.
    pub(super) fn end(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_ended, true) {
            let detached = process::age(self.root).is_some();
            self.writer.record(&Record::Exit(Exit { micros: micros(), detached, ..Exit::default() }));
        }
        self.writer.flush()
    }
}
