//! The file that `--metrics` names. A collector may read it at any moment, so it is replaced whole.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use leakline_portable::FileId;
use tempfile::NamedTempFile;

use super::figures::FIRST_WORDS;
use crate::destination::{own_stream, with_stdin};
use crate::precious;

/// The collector runs as a user of its own.
const READABLE_BY_ALL: u32 = 0o644;
/// As many as Linux follows.
const MOST_LINKS: usize = 40;

pub(super) struct MetricsFile {
    /// Past any links, which a rename would replace.
    path: PathBuf,
    name: String,
}

impl MetricsFile {
    pub(super) fn check(path: &Path, inputs: &[impl AsRef<Path>], reports: &[&Path]) -> Result<Self> {
        let cannot_write = || format!("cannot write {}", path.display());
        let kind = match FileId::at(path) {
            None => None,
            Some(_) if !path.is_file() => Some("not a regular file"),
            Some(file) if own_stream(file).is_some() => Some("this command's output"),
            Some(file) if with_stdin(inputs).contains(&file) => Some("one of this command's inputs"),
            Some(_) => precious::kind(path).or(is_taken(path).then_some("not a file of leakline's metrics")),
        };
        if let Some(kind) = kind {
            bail!(
                "--metrics would replace {}, which is {kind}: name a file for the metrics, as in `--metrics leakline.prom`",
                path.display()
            );
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let file = Self { path: resolve(path).with_context(cannot_write)?, name };
        ensure!(
            !reports.iter().any(|report| resolve(report).is_ok_and(|report| report == file.path)),
            "--metrics and a report both name {}: give each a file of its own",
            path.display()
        );
        file.draft().with_context(cannot_write)?;
        Ok(file)
    }

    /// Tells this job's series from those of other files in the collector's folder.
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn replace(&self, text: &str) -> Result<()> {
        ensure!(!is_taken(&self.path), "something else has written {}, so it is left as it is", self.path.display());
        let write = || -> io::Result<()> {
            let mut draft = self.draft()?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
            Ok(draft.persist(&self.path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Its name does not end in `.prom`, so the collector passes over it.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let create = |path: &Path| fs::File::create_new(path);
        tempfile::Builder::new().prefix(".leakline-").make_in(self.path.parent().unwrap_or(&self.path), create)
    }
}

/// Whether there is anything at `path` but an empty file or leakline's metrics.
fn is_taken(path: &Path) -> bool {
    let is_ours = || precious::head(path).is_some_and(|head| head.starts_with(FIRST_WORDS.as_bytes()));
    path.metadata().is_ok_and(|file| !file.is_file() || (file.len() > 0 && !is_ours()))
}

/// Like `canonicalize`, for a file that need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        match fs::read_link(&path) {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(folder.canonicalize()?.join(name)),
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}
