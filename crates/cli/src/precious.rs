//! Tells a file that a report must not replace from one that it may.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const SOURCE_EXTENSIONS: &[&str] = &[
    "py", "pyi", "pyw", "pyx", "pxd", "sh", "bash", "zsh", "sbatch", "slurm", "c", "cc", "cpp", "cxx", "h", "hpp",
    "cu", "cuh", "rs", "go", "java", "js", "ts", "lua", "jl", "r",
];
const SETTINGS_EXTENSIONS: &[&str] = &["yaml", "yml", "toml", "ini", "cfg", "gin"];
/// How much of a file's start is looked at.
const HEAD_BYTES: u64 = 4096;

/// What the existing regular file at `path` is, unless a report may take its place.
///
/// Scripts reuse one name for their reports, whatever was left there, so text of no known kind may be replaced.
pub(crate) fn kind(path: &Path) -> Option<&'static str> {
    if is_report(path) {
        return None;
    }
    by_name(path).or_else(|| by_name(&path.canonicalize().ok()?)).or_else(|| by_content(path))
}

/// Whether the regular file at `path` is what `--json` or `--html` wrote.
pub(crate) fn is_report(path: &Path) -> bool {
    let text = without_spaces(&head(path).unwrap_or_default());
    let is_json = text.starts_with('{') && text.contains("\"format\":") && text.contains("\"verdict\":");
    is_json || (text.starts_with("<!DOCTYPEhtml>") && text.contains("leakline"))
}

fn by_name(path: &Path) -> Option<&'static str> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "ipynb" => Some("a notebook"),
        "lkl" => Some("a recording"),
        other if SOURCE_EXTENSIONS.contains(&other) => Some("a source file"),
        other if SETTINGS_EXTENSIONS.contains(&other) => Some("a configuration file"),
        _ => None,
    }
}

fn by_content(path: &Path) -> Option<&'static str> {
    let head = head(path)?;
    let text = without_spaces(&head);
    let is_json_with = |key| text.starts_with('{') && text.contains(key);
    match () {
        () if head.is_empty() => None,
        () if leakline_recording::is_stream(&head) => Some("a recording"),
        () if head.starts_with(b"#!") => Some("a script"),
        () if is_json_with("\"cells\":[") || is_json_with("\"nbformat\":") => Some("a notebook"),
        () if is_json_with("\"segments\":[") || is_json_with("\"device_traces\":[") => Some("a memory snapshot"),
        // A checkpoint, a pickle or an archive. The head may end inside a character.
        () if head.contains(&0) || str::from_utf8(&head).is_err_and(|it| it.error_len().is_some()) => {
            Some("a binary file")
        }
        // Its other name may be a source file's, and there is no way to find it.
        () if leakline_portable::link_count(path) > Some(1) => Some("a hard link to a file that is not a report"),
        () => None,
    }
}

pub(crate) fn head(path: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    Some(head)
}

fn without_spaces(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).split_whitespace().collect()
}
