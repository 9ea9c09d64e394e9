//! What differs between Unix and Windows about files and their names. `unix.rs` and `windows.rs` have the same items.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

pub use os::{
    Descriptor, copy_owner, create_private_folder, duplicate, link_count, name_from_unix, private_file, shown,
};

/// Equal for two names or descriptors of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    device: u64,
    number: u64,
}

/// `name` with `/` between its parts, as git spells it on every system.
pub fn with_slashes(name: &std::path::Path) -> Vec<u8> {
    let slash = |&byte: &u8| if std::path::is_separator(byte.into()) { b'/' } else { byte };
    name.as_os_str().as_encoded_bytes().iter().map(slash).collect()
}
