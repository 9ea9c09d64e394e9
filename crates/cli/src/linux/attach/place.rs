//! The folder in which leakline and the job meet.
//!
//! That is the recording's own, if the job can write there and read leakline's files. Another user's job, or one in a
//! container, gets a temporary folder with a copy of the probe, and its streams are fetched at the end.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use leakline_recording::folder;
use leakline_system::attachment;
use rustix::fs::{Mode, OFlags, StatVfsMountFlags};

use crate::host::PROBE_FILE;

const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// The job's group may add files, and remove none of leakline's.
const SHARED_FOLDER: u32 = 0o1770;
const SHARED_FILE: u32 = 0o660;

pub(super) struct Place {
    /// The folder as leakline reaches it, and as the job does.
    pub(super) own_view: PathBuf,
    pub(super) jobs_view: PathBuf,
    /// As the job reaches it.
    pub(super) probe: PathBuf,
    /// Locked.
    answers: File,
    /// For a temporary folder, the one around it. A descriptor still leads there when the job has ended.
    temporary: Option<OwnedFd>,
}

fn as_seen_by(pid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

fn open_answers(folder: &Path) -> io::Result<File> {
    let file =
        File::options().read(true).write(true).create_new(true).mode(0o600).open(folder.join(attachment::FILE))?;
    file.try_lock().map(|()| file).map_err(io::Error::from)
}

impl Place {
    /// `recording` exists, and both paths are absolute.
    pub(super) fn find(pid: u32, recording: &Path, probe: &Path) -> Result<Self> {
        let job = fs::metadata(format!("/proc/{pid}")).with_context(|| format!("process {pid} has ended"))?;
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let is_shared = |path: &&Path| identity(path) == identity(&as_seen_by(pid, path));
        if job.uid() == rustix::process::geteuid().as_raw() && [recording, probe].iter().all(is_shared) {
            // Some cluster file systems have no locks.
            if let Ok(answers) = open_answers(recording) {
                let (own_view, jobs_view) = (recording.to_owned(), recording.to_owned());
                return Ok(Self { own_view, jobs_view, probe: probe.to_owned(), answers, temporary: None });
            }
            _ = fs::remove_file(recording.join(attachment::FILE));
        }
        let mut failures = Vec::new();
        for parent in TEMPORARY_FOLDERS {
            match Self::temporary(pid, Path::new(parent), job.gid(), probe) {
                Ok(place) => return Ok(place),
                Err(error) => failures.push(format!("{parent}: {error}")),
            }
        }
        anyhow::bail!("the job has no folder in which to put the probe ({})", failures.join("; "))
    }

    fn temporary(pid: u32, parent: &Path, group: u32, probe: &Path) -> Result<Self> {
        // A link in a container would be followed on the host.
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let around = rustix::fs::open(as_seen_by(pid, parent), flags, Mode::empty())?;
        ensure!(!rustix::fs::fstatvfs(&around)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
        let made =
            tempfile::Builder::new().prefix("leakline-").tempdir_in(format!("/proc/self/fd/{}", around.as_raw_fd()))?;
        let answers = open_answers(made.path())?;
        let mut copy = File::create_new(made.path().join(PROBE_FILE))?;
        io::copy(&mut File::open(probe)?, &mut copy)?;
        let folder = File::from(rustix::fs::open(made.path(), flags, Mode::empty())?);
        for (file, mode) in [(&answers, SHARED_FILE), (&copy, 0o444), (&folder, SHARED_FOLDER)] {
            fchown(file, None, Some(group))?;
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        let own_view = made.keep();
        let jobs_view = parent.join(own_view.file_name().unwrap_or_default());
        Ok(Self { own_view, probe: jobs_view.join(PROBE_FILE), jobs_view, answers, temporary: Some(around) })
    }

    /// The text that has been added to the answers since the last call.
    pub(super) fn new_answers(&self) -> Vec<u8> {
        let mut text = Vec::new();
        _ = (&self.answers).read_to_end(&mut text);
        text
    }

    /// Puts the streams in `recording`, unless they are there.
    pub(super) fn fetch(&self, recording: &Path) -> io::Result<()> {
        for path in self.temporary.iter().flat_map(|_| folder::streams(&self.own_view)).flatten() {
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut stream = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
            let copy = recording.join(path.file_name().unwrap_or_default());
            io::copy(&mut stream, &mut File::options().write(true).create_new(true).mode(0o600).open(copy)?)?;
        }
        Ok(())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        _ = match self.temporary {
            Some(_) => fs::remove_dir_all(&self.own_view),
            None => fs::remove_file(self.own_view.join(attachment::FILE)),
        };
    }
}
