//! The files that `--json` and `--html` name. They are checked before any work is done, and only then can be written.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use leakline_portable::{FileId, duplicate, name_from_unix};
use leakline_report::Report;

use crate::{output, precious};

pub(crate) struct Destinations {
    json: Option<Destination>,
    html: Option<Destination>,
}

struct Destination {
    path: PathBuf,
    /// Whether it is the file behind stdout or stderr, and holds more than leakline's report.
    is_shared: bool,
    /// The regular file that was there when it was checked.
    checked: Option<Version>,
}

/// A regular file at one moment.
#[derive(PartialEq)]
struct Version {
    id: Option<FileId>,
    length: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn at(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(fs::Metadata::is_file)?;
        Some(Self { id: FileId::at(path), length: file.len(), modified: file.modified().ok() })
    }
}

impl Destinations {
    /// Fails now, rather than after hours of training, if a file cannot be written or must not be replaced. `inputs` are
    /// what the command may read; any that is no file is passed over.
    pub(crate) fn check(json: Option<&Path>, html: Option<&Path>, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        let inputs = with_stdin(inputs);
        let check =
            |option, path: Option<&Path>| path.map(|path| Destination::check(option, path, &inputs)).transpose();
        let destinations = Self { json: check("--json", json)?, html: check("--html", html)? };
        let mut trials = Vec::new();
        for path in destinations.paths() {
            trials.extend(Trial::open(path).with_context(|| cannot_write(path))?);
        }
        if let ([one, other], Some(path)) = (trials.as_slice(), html) {
            let is_twice = one.id.is_some_and(|id| Some(id) == other.id && own_stream(id).is_none());
            ensure!(!is_twice, "--json and --html both name {}: give each a file of its own", path.display());
        }
        Ok(destinations)
    }

    /// Says that a program will write to the same stdout and stderr.
    pub(crate) fn beside_a_program(mut self) -> Self {
        self.json.iter_mut().chain(&mut self.html).for_each(|destination| destination.is_shared = true);
        self
    }

    pub(crate) fn paths(&self) -> Vec<&Path> {
        self.json.iter().chain(&self.html).map(|destination| destination.path.as_path()).collect()
    }

    pub(crate) fn write(&self, json: &impl serde::Serialize, page: &Report) -> Result<()> {
        let json = self.json.iter().try_for_each(|destination| destination.write(&output::json(json)));
        let html = self.html.iter().try_for_each(|destination| destination.write(&leakline_render::html(page)));
        json.and(html)
    }
}

impl Destination {
    fn check(option: &str, path: &Path, inputs: &[FileId]) -> Result<Self> {
        let existing = Version::at(path);
        let is_shared = existing.as_ref().is_some_and(|file| file.length > 0 && file.id.and_then(own_stream).is_some());
        let kind = existing.as_ref().filter(|_| !is_shared).and_then(|file| {
            let is_input = file.id.is_some_and(|id| inputs.contains(&id));
            precious::kind(path).or(is_input.then_some("one of this command's inputs"))
        });
        if let Some(kind) = kind {
            bail!(
                "{option} would replace {}, which is {kind}: name a file for the report, as in `{option} report.{}`",
                path.display(),
                option.trim_start_matches('-')
            );
        }
        Ok(Self { path: path.to_owned(), is_shared, checked: existing })
    }

    fn write(&self, text: &str) -> Result<()> {
        // Opening `/dev/stdout` anew would empty the log that it leads to.
        let stream = FileId::at(&self.path).filter(|_| self.is_shared || !self.path.is_file()).and_then(own_stream);
        if let Some(mut stream) = stream {
            return stream.write_all(text.as_bytes()).with_context(|| cannot_write(&self.path));
        }
        ensure!(
            !self.was_taken(),
            "{} was written to while leakline ran, so it is left as it is: give the report a file of its own",
            self.path.display()
        );
        fs::write(&self.path, text).with_context(|| cannot_write(&self.path))
    }

    /// With `--json results.json`, the program may have put its own results there by now. Another node's report is
    /// no loss.
    fn was_taken(&self) -> bool {
        let now = Version::at(&self.path).filter(|now| now.length > 0);
        now.is_some() && now != self.checked && !precious::is_report(&self.path)
    }
}

/// A regular file that proved writable. If it was made for that, it is removed again.
struct Trial {
    id: Option<FileId>,
    made: Option<PathBuf>,
}

impl Trial {
    /// None for a device or a FIFO, whose reader would take the closing for the end.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let before = path.metadata().ok();
        if before.as_ref().is_some_and(|it| !it.is_file() && !it.is_dir()) {
            return Ok(None);
        }
        let id = FileId::of(&File::options().append(true).create(true).open(path)?);
        // Through a dangling link, it is the link's target that was made.
        Ok(Some(Self { id, made: path.canonicalize().ok().filter(|_| before.is_none()) }))
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // Another node that shares the folder may have been quicker.
        let _ = self.made.as_ref().map(fs::remove_file);
    }
}

/// This process's stdout or stderr, if it leads to `file`.
pub(crate) fn own_stream(file: FileId) -> Option<File> {
    let streams = [duplicate(&io::stdout()), duplicate(&io::stderr())];
    streams.into_iter().flatten().find(|stream| FileId::of(stream) == Some(file))
}

/// The files among `inputs`, and the one behind stdin.
pub(crate) fn with_stdin(inputs: &[impl AsRef<Path>]) -> Vec<FileId> {
    let stdin = duplicate(&io::stdin()).as_ref().and_then(FileId::of);
    inputs.iter().filter_map(|input| FileId::at(input.as_ref())).chain(stdin).collect()
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The files that a command line may name: each word, and what follows the `=` in `--config=a.json`.
pub(crate) fn named_by(words: &[impl AsRef<OsStr>], directory: &Path) -> Vec<PathBuf> {
    let words = words.iter().map(|word| word.as_ref().as_encoded_bytes());
    let names = words.flat_map(|word| word.splitn(2, |&byte| byte == b'=').skip(1).chain([word]));
    names.map(|name| directory.join(name_from_unix(name))).collect()
}
