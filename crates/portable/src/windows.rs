//! Windows. The contracts are those in `unix.rs`.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
pub use std::os::windows::io::AsHandle as Descriptor;
use std::path::Path;

use winapi_util::file::information;

use crate::FileId;

impl FileId {
    pub fn at(path: &Path) -> Option<Self> {
        Self::of(&open_to_ask(path)?)
    }

    /// None for a console or a pipe, which have no number.
    pub fn of(file: &File) -> Option<Self> {
        winapi_util::file::typ(file).ok().filter(winapi_util::file::Type::is_disk)?;
        information(file).ok().map(|it| Self { device: it.volume_serial_number(), number: it.file_index() })
    }
}

/// With no right to read or write, the opening succeeds even if another program holds the file for itself.
fn open_to_ask(path: &Path) -> Option<File> {
    OpenOptions::new().access_mode(0).open(path).ok()
}

pub fn link_count(path: &Path) -> Option<u64> {
    information(open_to_ask(path)?).ok().map(|it| it.number_of_links())
}

/// A copy has its folder's access list and not the file's, so it never passes for the original.
pub fn copy_owner(_original: &Metadata, _copy: &File) -> bool {
    false
}

pub fn duplicate(stream: &impl Descriptor) -> Option<File> {
    stream.as_handle().try_clone_to_owned().ok().map(File::from)
}

/// It is as private as its parent, whose access list it inherits.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

/// The file is as private as its folder.
pub fn private_file() -> OpenOptions {
    OpenOptions::new()
}

/// A canonical path begins with `\\?\`, and the current folder may be spelt with short names or a mapped drive.
/// Annotations and SARIF need `/`, which Windows takes too, except after that prefix.
pub fn shown(path: &Path) -> String {
    let inside = Path::new(".").canonicalize().ok().and_then(|here| path.strip_prefix(here).ok());
    let text = inside.unwrap_or_else(|| dunce::simplified(path)).display().to_string();
    if text.starts_with(r"\\?\") { text } else { text.replace('\\', "/") }
}

/// No name here can hold bytes that are not UTF-8, so U+FFFD stands for them.
pub fn name_from_unix(bytes: &[u8]) -> OsString {
    String::from_utf8_lossy(bytes).into_owned().into()
}
