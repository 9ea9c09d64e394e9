//! Finds and caches the project's own modules, for following imports.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use elsa::sync::FrozenMap;

use crate::source::Source;

/// Libraries whose behaviour is modelled. Their source is not followed, even where it lies beside the program.
const MODELLED: &[&str] = &["torch", "numpy", "torchmetrics", "torchvision", "matplotlib", "PIL", "h5py", "tqdm"];

#[derive(PartialEq, Eq, Hash)]
struct ImportKey {
    importer: OsString,
    dotted: String,
}

#[derive(Default)]
pub(crate) struct Project {
    sources: FrozenMap<PathBuf, Box<OnceLock<Option<Source>>>>,
    /// Where each import leads. Every file that uses a module asks again about that module's imports.
    stems: FrozenMap<ImportKey, Box<Option<PathBuf>>>,
}

impl Project {
    /// The module at `stem.py` or `stem/__init__.py`.
    pub(crate) fn module(&self, stem: &Path) -> Option<&Source> {
        let cell = self.sources.get(stem).unwrap_or_else(|| self.sources.insert(stem.into(), Box::default()));
        let read = || Source::read(&stem.with_extension("py")).or_else(|_| Source::read(&stem.join("__init__.py")));
        cell.get_or_init(|| read().ok()).as_ref()
    }

    /// The file, if an import has had it parsed already.
    pub(crate) fn imported(&self, file: &Path) -> Option<&Source> {
        self.sources.get(&file.with_extension(""))?.get()?.as_ref().filter(|source| source.path == file)
    }

    /// The path, without extension, of the module that `importer` names with `level` leading dots.
    pub(crate) fn locate(&self, importer: &Path, level: u32, dotted: &str) -> Option<PathBuf> {
        if level > 0 {
            return importer.ancestors().nth(level as usize).map(|folder| below(folder, dotted));
        }
        let key = ImportKey { importer: importer.into(), dotted: dotted.into() };
        self.stems.get(&key).unwrap_or_else(|| self.stems.insert(key, Box::new(search(importer, dotted)))).clone()
    }
}

fn below(folder: &Path, dotted: &str) -> PathBuf {
    dotted.split('.').filter(|part| !part.is_empty()).fold(folder.into(), |path: PathBuf, part| path.join(part))
}

/// An absolute import is sought beside the importer, then above it and in `src/`, up to the project's root.
fn search(importer: &Path, dotted: &str) -> Option<PathBuf> {
    let below = |folder: &Path| below(folder, dotted);
    let top = dotted.split('.').next().filter(|top| !MODELLED.contains(top))?;
    let has_top = |folder: &PathBuf| folder.join(top).with_extension("py").is_file() || folder.join(top).is_dir();
    let mut plain_folders = 0;
    for folder in importer.ancestors().skip(1) {
        if folder.ends_with("site-packages") {
            // Other installed packages are not part of this project.
            return importer.starts_with(folder.join(top)).then(|| below(folder));
        }
        let is_package = folder.join("__init__.py").exists();
        // A script in a package's folder still imports its neighbours.
        if (!is_package || Some(folder) == importer.parent())
            && let Some(found) = [folder.into(), folder.join("src")].into_iter().find(has_top)
            && below(&found).with_extension("py") != importer
        {
            return Some(below(&found));
        }
        plain_folders += usize::from(!is_package);
        if plain_folders == 3 || folder.join(".git").exists() || folder.join("pyproject.toml").exists() {
            break;
        }
    }
    None
}
