//! Lists the Python files and notebooks under a path.

use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};

use crate::source::is_notebook;

const SKIPPED_FOLDERS: &[&str] = &["__pycache__", "node_modules", "site-packages", "venv", "build", "dist"];

/// A file is taken as given. In a folder, hidden, git-ignored and installed files are skipped.
pub(crate) fn files(root: &Path, warnings: &mut Vec<String>) -> Vec<PathBuf> {
    if !root.is_dir() {
        return vec![root.into()];
    }
    // Outside a repository, a .gitignore above the root belongs to something else, such as a virtual environment.
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let is_installed = root.components().any(|part| part.as_os_str() == "site-packages");
    let mut walk = WalkBuilder::new(root);
    walk.require_git(in_repository).parents(in_repository && !is_installed).filter_entry(|entry| !is_skipped(entry));
    let mut files = Vec::new();
    for entry in walk.build() {
        match entry {
            Ok(entry) if is_python(&entry) => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) => warnings.push(error.to_string()),
        }
    }
    files
}

fn is_skipped(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
        && (SKIPPED_FOLDERS.iter().any(|name| entry.file_name() == *name) || entry.path().join("pyvenv.cfg").exists())
}

fn is_python(entry: &DirEntry) -> bool {
    let path = entry.path();
    (path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py")) || is_notebook(path))
        && (entry.file_type().is_some_and(|kind| kind.is_file()) || !path.is_dir())
}
