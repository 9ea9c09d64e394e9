//! The recordings that lie in a folder, and which of their files are leakline's. No link is followed.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leakline_recording::folder;

use crate::{activity, precious};

/// A scheduler may suspend a job on another machine for hours.
const PATIENCE: Duration = Duration::from_hours(24);

/// One launch's folder.
pub(crate) struct Stored {
    pub(crate) path: PathBuf,
    /// Of leakline's files.
    pub(crate) bytes: u64,
    /// Since the last write.
    pub(crate) age: Duration,
    pub(crate) is_being_written: bool,
    files: Vec<PathBuf>,
    has_other_files: bool,
}

impl Stored {
    /// Oldest first.
    pub(crate) fn all(parent: &Path) -> io::Result<Vec<Self>> {
        let mut all: Vec<Self> = launches(parent)?.filter_map(|path| Self::read(&path)).collect();
        all.sort_by(|one, other| other.age.cmp(&one.age).then_with(|| one.path.cmp(&other.path)));
        Ok(all)
    }

    /// None unless `path` is a folder with a stream in it.
    pub(crate) fn read(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
        let (mut streams, mut notes, mut bytes, mut has_other_files) = (Vec::new(), Vec::new(), 0, false);
        for entry in fs::read_dir(path).ok()?.flatten() {
            let file = entry.metadata().ok().filter(fs::Metadata::is_file);
            match (file, entry.file_name().to_str()) {
                (Some(file), _) if is_stream(&entry, file.len()) => {
                    bytes += file.len();
                    streams.push(entry.path());
                }
                (Some(_), Some("unfollowed.txt" | folder::ATTACHMENT)) => notes.push(entry.path()),
                (Some(_), Some(".gitignore")) if precious::head(&entry.path()).is_some_and(|it| it == b"*\n") => {}
                _ => has_other_files = true,
            }
        }
        Some(Self {
            path: path.to_owned(),
            bytes,
            age: streams.iter().filter_map(|stream| activity::silence(stream)).min()?,
            is_being_written: activity::is_being_written(&streams, PATIENCE),
            // Streams go last, so that what an interruption leaves is still a recording.
            files: [notes, streams].concat(),
            has_other_files,
        })
    }

    pub(crate) fn has_other_files(&self) -> bool {
        self.has_other_files
    }

    /// Deletes leakline's files, and the folder if they were all that it had.
    pub(crate) fn delete(&self) -> io::Result<()> {
        self.files.iter().try_for_each(fs::remove_file)?;
        if self.has_other_files {
            return Ok(());
        }
        match fs::remove_file(self.path.join(".gitignore")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::remove_dir(&self.path),
        }
    }
}

/// A full disk leaves a stream empty.
fn is_stream(entry: &DirEntry, length: u64) -> bool {
    let path = entry.path();
    let has_magic = || precious::head(&path).is_some_and(|head| leakline_recording::is_stream(&head));
    path.extension().is_some_and(|it| it == "lkl") && if length == 0 { is_named_by_time(entry) } else { has_magic() }
}

/// The folders that still have the name that a launch gave them. One that was renamed is the user's.
pub(crate) fn launches(parent: &Path) -> io::Result<impl Iterator<Item = PathBuf>> {
    let is_launch = |entry: &DirEntry| is_named_by_time(entry) && entry.file_type().is_ok_and(|it| it.is_dir());
    Ok(fs::read_dir(parent)?.flatten().filter(is_launch).map(|entry| entry.path()))
}

fn is_named_by_time(entry: &DirEntry) -> bool {
    const SHAPE: &[u8] = b"0000-00-00T00-00-00.000Z-";
    let name = entry.file_name();
    let shape = name.as_encoded_bytes().iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape.take(SHAPE.len()).eq(SHAPE.iter().copied())
}
