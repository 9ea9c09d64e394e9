//! Where recordings lie.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

#[cfg(feature = "read")]
pub use crate::read::search::{latest_job, recent_family, streams};

/// The folder that holds recordings when none is named.
pub const DEFAULT: &str = ".leakline";
/// The file through which `leakline attach` and the probe talk. It lies beside the streams.
pub const ATTACHMENT: &str = "attached.txt";
pub(crate) const EXTENSION: &str = "lkl";

/// Makes `folder`, if need be, so that it is private and ignored by git.
pub fn prepare(folder: &Path) -> io::Result<()> {
    let fresh = fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
    leakline_portable::create_private_folder(folder)?;
    // A folder with files in it is the user's, and so is what git makes of it.
    if fresh { fs::write(folder.join(".gitignore"), "*\n") } else { Ok(()) }
}

pub fn stream_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.{EXTENSION}"))
}
