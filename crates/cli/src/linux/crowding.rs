//! Tells the user when old recordings pile up.

use std::fs;
use std::path::Path;

use leakline_recording::folder;
use leakline_report::units;

use crate::stored::launches;

/// `leakline run` speaks of a folder with this many bytes or files. It looks no further, so that bounds its cost too.
const CROWDED_BYTES: u64 = 1 << 30;
const CROWDED_FILES: u64 = 5000;

/// A line for the user, if the recordings in `parent` before `latest` take much room.
pub(crate) fn warning(parent: &Path, latest: &Path) -> Option<String> {
    let earlier = launches(parent).ok()?.filter(|path| path.file_name() != latest.file_name());
    let mut files = earlier.flat_map(fs::read_dir).flatten().flatten().zip(1..);
    let mut bytes = 0;
    let amount = files.find_map(|(file, count)| {
        bytes += file.metadata().map_or(0, |it| it.len());
        match () {
            () if bytes >= CROWDED_BYTES => Some(units::bytes(CROWDED_BYTES)),
            () if count >= CROWDED_FILES => Some(units::plural(CROWDED_FILES, "file")),
            () => None,
        }
    })?;
    let name = parent.to_string_lossy();
    let argument = (parent != Path::new(folder::DEFAULT)).then(|| shlex::try_quote(&name).ok()).flatten();
    let argument = argument.map(|it| format!(" {it}")).unwrap_or_default();
    Some(format!("earlier recordings in {name} come to {amount} or more; `leakline clean{argument}` lists them"))
}
