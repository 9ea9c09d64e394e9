//! Linux and macOS.

use std::ffi::OsString;
use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io;
pub use std::os::fd::AsFd as Descriptor;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use crate::FileId;

impl FileId {
    /// Follows links, and opens nothing: a FIFO would wait for its other end.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(identify)
    }

    pub fn of(file: &File) -> Option<Self> {
        file.metadata().ok().as_ref().map(identify)
    }
}

fn identify(file: &Metadata) -> FileId {
    FileId { device: file.dev(), number: file.ino() }
}

/// How many hard links the file has.
pub fn link_count(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| file.nlink())
}

/// Gives `copy` to the owner of `original`, and says whether that could be done.
pub fn copy_owner(original: &Metadata, copy: &File) -> bool {
    fchown(copy, Some(original.uid()), Some(original.gid())).is_ok()
}

/// The file behind a stream, sharing its position.
pub fn duplicate(stream: &impl Descriptor) -> Option<File> {
    stream.as_fd().try_clone_to_owned().ok().map(File::from)
}

/// With its missing parents, all for their owner alone.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Options that make a file for its owner alone, and follow no link to it.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

/// A canonical path for the user to read: from the current folder, if it lies below that.
pub fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

/// A name from the bytes that Linux had for it.
pub fn name_from_unix(bytes: &[u8]) -> OsString {
    OsString::from_vec(bytes.to_vec())
}
