//! Turns findings, from `leakline check` or from a live run, into minimal edits of the user's source.
//!
//! Each file in `remedies` recognises one shape of fault at the finding's line. Where none fits, no patch is offered.

mod diff;
mod edit;
mod place;
mod remedies;
mod renewal;
mod uses;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use leakline_check::source::{self, Source};
use leakline_check::{Knowledge, encoding};
use leakline_portable::FileId;
use leakline_recording::names;
use leakline_report::{Finding, Location};

use edit::Edit;
use place::Place;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Only the files that change.
    pub files: Vec<FilePatch>,
    /// One for each finding, in the same order.
    pub proposals: Vec<Proposal>,
}

#[derive(Clone, Debug)]
pub struct FilePatch {
    /// Absolute, with symbolic links resolved.
    pub path: PathBuf,
    /// As the finding spells it.
    pub name: String,
    /// The same, with the bytes that are not UTF-8 put back.
    pub exact_name: PathBuf,
    pub original: Vec<u8>,
    pub patched: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proposal {
    Patch { description: String, may_change_behaviour: bool },
    NoPatch { reason: String },
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// A unified diff of every file, as text.
    pub fn diff(&self) -> String {
        self.files.iter().map(FilePatch::diff).collect()
    }

    /// The same diff with each file in its own encoding, as `git apply` needs it.
    pub fn exact_diff(&self) -> Vec<u8> {
        self.files.iter().flat_map(|file| diff::unified(&file.exact_name, &file.original, &file.patched)).collect()
    }

    /// Replaces each file. Writes nothing if any of them changed since it was read.
    pub fn write(&self) -> Result<()> {
        write::all(&self.files)
    }
}

impl FilePatch {
    pub fn diff(&self) -> String {
        let text = |bytes| encoding::decode(bytes).map(|(text, _)| text).unwrap_or_default();
        let diff = diff::unified(&self.exact_name, text(&self.original).as_bytes(), text(&self.patched).as_bytes());
        String::from_utf8_lossy(&diff).into_owned()
    }
}

/// Relative file names in the findings are taken from `root`. Nothing is written.
pub fn plan(findings: &[Finding], root: &Path) -> Plan {
    with_room_to_parse(|| plan_files(findings, root))
        .unwrap_or_else(|error| Plan { files: Vec::new(), proposals: vec![declined(&error); findings.len()] })
}

/// The line of the finding's file that starts its holder afresh in each turn of an outer loop, if there is one.
pub fn renewing_line(finding: &Finding, root: &Path) -> Option<u32> {
    with_room_to_parse(|| renewal::line(finding, root)).ok()?
}

fn with_room_to_parse<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(source::STACK_BYTES).spawn_scoped(scope, work)?;
        thread.join().map_err(|_| anyhow!("leakline failed while planning it"))
    })
}

fn declined(error: &anyhow::Error) -> Proposal {
    Proposal::NoPatch { reason: format!("{error:#}") }
}

fn plan_files(findings: &[Finding], root: &Path) -> Plan {
    let mut plan =
        Plan { files: Vec::new(), proposals: vec![declined(&anyhow!("no source line is known")); findings.len()] };
    let mut by_file: BTreeMap<PathBuf, Vec<Request>> = BTreeMap::new();
    let (root, mut by_id) = (names::restore(root), BTreeMap::new());
    for (index, finding) in findings.iter().enumerate() {
        if let Some(location) = &finding.location {
            let path = names::restore(&root.join(&location.file));
            let name = Path::new(&location.file);
            let exact_name =
                if name.is_absolute() { &path } else { path.strip_prefix(&root).unwrap_or(name) }.to_owned();
            let path = path.canonicalize().unwrap_or(path);
            // Two hard links are one file, and get one patch.
            let path = FileId::at(&path).map_or(path.clone(), |id| by_id.entry(id).or_insert(path).clone());
            by_file.entry(path).or_default().push(Request { index, finding, location, exact_name });
        }
    }
    for (path, requests) in by_file {
        match plan_file(path, &requests, &mut plan.proposals) {
            Ok(patch) => plan.files.extend(patch),
            Err(error) => requests.iter().for_each(|request| plan.proposals[request.index] = declined(&error)),
        }
    }
    plan
}

struct Request<'a> {
    index: usize,
    finding: &'a Finding,
    location: &'a Location,
    exact_name: PathBuf,
}

fn plan_file(path: PathBuf, requests: &[Request], proposals: &mut [Proposal]) -> Result<Option<FilePatch>> {
    let name = requests[0].location.file.clone();
    ensure!(
        !source::is_notebook(&path) && !name.starts_with("In["),
        "notebooks are not patched; edit the cell by hand"
    );
    let Request { finding, location, .. } = requests[0];
    let is_installed = finding.called_from.is_some()
        || finding.stack.iter().any(|frame| frame.library.is_some() && frame.location.file == location.file)
        || path.components().any(|part| part.as_os_str() == "site-packages" || part.as_os_str() == "dist-packages");
    ensure!(!is_installed, "the line is in an installed library");
    ensure!(path.is_file(), "{name} is not there");
    let original = std::fs::read(&path).with_context(|| format!("cannot read {name}"))?;
    let (text, storage) = encoding::decode(&original).with_context(|| format!("cannot read {name}"))?;
    ensure!(storage.encode(&text).as_ref() == Some(&original), "{name} cannot be written back in its encoding");
    let source = Source::parse(&path, text).with_context(|| format!("cannot parse {name}"))?;
    let kept = Knowledge::of(&source);

    let mut edits: Vec<Edit> = Vec::new();
    for request in requests {
        let accepted = Place::find(&source, &kept, request.finding, request.location).and_then(|place| {
            let remedy =
                remedies::choose(&place).context("no small edit is known to mend this; see the finding's help")?;
            let merged = edit::merge(&edits, remedy.edits).context("its edit overlaps that of another finding")?;
            Source::parse(&path, edit::apply(&source.text, &merged)).context("the edit would not parse")?;
            edits = merged;
            Ok(Proposal::Patch { description: remedy.description, may_change_behaviour: remedy.may_change_behaviour })
        });
        proposals[request.index] = accepted.unwrap_or_else(|error| declined(&error));
    }
    let patched = storage
        .encode(&edit::apply(&source.text, &edits))
        .context("the edit cannot be written in the file's encoding")?;
    Ok((patched != original).then_some(FilePatch {
        path,
        name,
        exact_name: requests[0].exact_name.clone(),
        original,
        patched,
    }))
}
