//! File names that are not UTF-8. Recordings and reports hold text, in which U+FFFD stands for the odd bytes.

use std::char::REPLACEMENT_CHARACTER;
use std::path::{Path, PathBuf};

/// The file that `path` was written for. Where a name could be any of several files, it is left as it is, so that
/// nothing is read from the wrong one or written to it.
pub fn restore(path: &Path) -> PathBuf {
    let mut restored = PathBuf::new();
    for name in path {
        let text = name.to_str().filter(|text| text.contains(REPLACEMENT_CHARACTER));
        let found = text.and_then(|text| {
            let entries = Path::new(".").join(&restored).read_dir().ok()?.flatten().map(|entry| entry.file_name());
            let alike: Vec<_> = entries.filter(|entry| outline(&entry.to_string_lossy()) == outline(text)).collect();
            <[_; 1]>::try_from(alike).ok()
        });
        restored.push(found.as_ref().map_or(name, |[entry]| entry));
    }
    restored
}

/// Python has one mark for each odd byte, and Rust one for each broken sequence, so a run of marks counts as one.
fn outline(name: &str) -> Vec<char> {
    let mut characters: Vec<char> = name.chars().collect();
    characters.dedup_by(|next, last| next == last && *last == REPLACEMENT_CHARACTER);
    characters
}
