//! Replaces source files: atomically, unless that would part a file from its other names or its owner.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::FilePatch;

/// Stages every file before it changes any, so that a refusal or a full disk leaves them all as they were.
pub(crate) fn all(files: &[FilePatch]) -> Result<()> {
    let describe = |file: &FilePatch| format!("cannot write {}", file.name);
    let staged = files.iter().map(|file| stage(file).with_context(|| describe(file))).collect::<Result<Vec<_>>>()?;
    for file in files {
        let current = fs::read(&file.path).with_context(|| describe(file))?;
        ensure!(current == file.original, "{} has changed since it was read; nothing was written", file.name);
    }
    files.iter().zip(staged).try_for_each(|(file, staged)| staged.commit(file).with_context(|| describe(file)))
}

struct Staged {
    /// The patched text, beside the file.
    copy: NamedTempFile,
    /// The file itself, if the copy cannot take its place: hard links would keep the old text, or it would change hands.
    in_place: Option<File>,
}

fn stage(file: &FilePatch) -> Result<Staged> {
    let metadata = fs::metadata(&file.path)?;
    ensure!(!metadata.permissions().readonly(), "it is read-only");
    let mut copy = NamedTempFile::new_in(file.path.parent().unwrap_or(Path::new(".")))?;
    copy.write_all(&file.patched)?;
    // Only root may give a file away, and root is who would otherwise take it from its owner.
    let has_its_owner = leakline_portable::copy_owner(&metadata, copy.as_file());
    let has_other_names = leakline_portable::link_count(&file.path) > Some(1);
    let in_place =
        (has_other_names || !has_its_owner).then(|| File::options().write(true).open(&file.path)).transpose()?;
    copy.as_file().set_permissions(metadata.permissions())?;
    copy.as_file().sync_all()?;
    Ok(Staged { copy, in_place })
}

impl Staged {
    fn commit(self, file: &FilePatch) -> Result<()> {
        let Some(mut target) = self.in_place else { return Ok(self.copy.persist(&file.path).map(drop)?) };
        let written = target.write_all(&file.patched).and_then(|()| target.set_len(file.patched.len() as u64));
        if let Err(error) = written.and_then(|()| target.sync_all()) {
            let (_, kept) = self.copy.keep()?;
            return Err(error).with_context(|| format!("it may be damaged; its patched text is in {}", kept.display()));
        }
        Ok(())
    }
}
