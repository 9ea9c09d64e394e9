//! What the records of installed distributions say: which packages they brought, and in which release.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use leakline_recording::Release;

use crate::source::locate;

/// A folder with more entries than this holds data, and is not read to its end.
const MOST_ENTRIES: usize = 10_000;
/// Namespace packages have no `__init__.py`, and are seldom nested deeper than this.
const NAMESPACE_DEPTH: usize = 3;

/// The folders that `file` may have been imported from, each with a final slash.
pub fn import_roots(file: &str) -> impl Iterator<Item = &str> {
    let folders = file.rmatch_indices('/').map(|(slash, _)| &file[..=slash]);
    folders.filter(|folder| !locate(folder).join("__init__.py").exists()).take(NAMESPACE_DEPTH)
}

/// The top-level packages and modules that were installed in `folder`. An editable install lists none of its own.
pub fn packages_in(folder: &str) -> BTreeSet<String> {
    distributions(folder).flat_map(|distribution| packages_of(&distribution)).collect()
}

/// The release that brought `file`, which lies in `package` under `folder`.
pub fn release(folder: &str, package: &str, file: &str) -> Option<Release> {
    let mut all: Vec<PathBuf> = distributions(folder).collect();
    // Most are named after their package, which spares reading the other records.
    let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    all.sort_by_key(|path| !stem(path).to_lowercase().contains(&package.to_lowercase()));
    let inside = file.strip_prefix(folder)?;
    let found = stem(all.iter().find(|path| record(path).lines().any(|line| first_field(line) == inside))?);
    let (name, version) = found.split_once('-')?;
    Some(Release { package: package.to_owned(), name: name.replace('_', "-"), version: version.to_owned() })
}

fn distributions(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(locate(folder)).into_iter().flatten().flatten().take(MOST_ENTRIES);
    entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "dist-info"))
}

fn record(distribution: &Path) -> String {
    crate::read(distribution.join("RECORD")).unwrap_or_default()
}

fn first_field(line: &str) -> &str {
    line.split(',').next().unwrap_or_default().trim_matches('"')
}

fn packages_of(distribution: &Path) -> BTreeSet<String> {
    // Some package managers remove the record.
    let listed = Some(record(distribution)).filter(|text| !text.is_empty());
    let listed = listed.or_else(|| crate::read(distribution.join("top_level.txt")));
    let own_name = || Some(distribution.file_name()?.to_str()?.split('-').next()?.to_lowercase());
    let listed = listed.or_else(own_name).unwrap_or_default();
    let names = listed.lines().filter_map(|line| first_field(line).split(['/', '.']).next());
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_tell_installed_packages_from_their_neighbours() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = format!("{}/", scratch.path().display());
        for (name, record) in [
            ("pillow-11.0.0", "PIL/Image.py,sha256=x,1\npillow.libs/libjpeg.so,,\n"),
            ("my_project-0.1", "__editable__.my_project.pth,,\n"),
        ] {
            std::fs::create_dir(format!("{folder}{name}.dist-info")).unwrap();
            std::fs::write(format!("{folder}{name}.dist-info/RECORD"), record).unwrap();
        }
        let packages = packages_in(&folder);
        assert!(packages.contains("PIL") && !packages.contains("my_project"), "{packages:?}");
        let found = release(&folder, "PIL", &format!("{folder}PIL/Image.py")).unwrap();
        assert_eq!((found.name.as_str(), found.version.as_str()), ("pillow", "11.0.0"));
    }
}
