//! The native libraries that have been loaded, by the addresses of their code.

use std::ops::Range;

use leakline_recording::NativeFrame;
use leakline_runtime::loader::Library;
use leakline_steps::classify::Origins;
use rustc_hash::FxHashMap;

/// A native library, by its position in the table of those that were ever loaded.
pub(crate) type NativeId = u16;

/// One segment of a library's code.
struct Loaded {
    code: Range<usize>,
    base: usize,
    id: NativeId,
    /// Whether it allocates on behalf of whoever called it.
    forwards: bool,
}

/// A return address that stays meaningful if its library is unloaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    library: NativeId,
    offset: usize,
}

#[derive(Default)]
pub(crate) struct Natives {
    paths: Vec<String>,
    ids: FxHashMap<String, usize>,
    /// In address order, without the probe's own.
    loaded: Vec<Loaded>,
}

/// The loader has no path for the main program.
const MAIN_PROGRAM: &str = "python";

impl Natives {
    pub(crate) fn set(&mut self, libraries: &[Library]) {
        self.loaded.clear();
        for library in libraries.iter().filter(|library| !library.is_ours()) {
            let path = library.path();
            let path = if path.is_empty() { MAIN_PROGRAM } else { &path };
            let id = *self.ids.entry(path.to_owned()).or_insert_with(|| {
                // A wheel's bundled libraries are found by way of `..`.
                let real = path.contains("/../").then(|| std::fs::canonicalize(path).ok()).flatten();
                self.paths.push(real.map_or_else(|| path.to_owned(), |real| real.to_string_lossy().into_owned()));
                self.paths.len() - 1
            });
            let forwards = ["libc.so", "libstdc++"].iter().any(|name| library.file_name().starts_with(name));
            if let Ok(id) = NativeId::try_from(id) {
                self.loaded.extend(library.code().segments().map(|code| Loaded {
                    code,
                    base: library.base(),
                    id,
                    forwards,
                }));
            }
        }
        self.loaded.sort_by_key(|it| it.code.start);
    }

    fn at(&self, address: usize) -> Option<&Loaded> {
        self.loaded
            .get(self.loaded.partition_point(|it| it.code.end <= address))
            .filter(|it| it.code.contains(&address))
    }

    /// The library of the first of `words` that points into the code of one that allocates for itself.
    pub(crate) fn caller(&self, mut words: impl Iterator<Item = usize>) -> Option<NativeId> {
        words.find_map(|word| Some(self.at(word).filter(|it| !it.forwards)?.id))
    }

    pub(crate) fn address(&self, address: usize) -> Option<Address> {
        self.at(address).map(|it| Address { library: it.id, offset: address - it.base })
    }

    pub(crate) fn path(&self, id: NativeId) -> &str {
        &self.paths[usize::from(id)]
    }

    pub(crate) fn frame(&self, address: Address, origins: &Origins) -> NativeFrame {
        let path = self.path(address.library);
        let program = (path == MAIN_PROGRAM).then(std::env::current_exe).and_then(Result::ok);
        let file = program.map_or_else(|| path.to_owned(), |it| it.to_string_lossy().into_owned());
        NativeFrame {
            file_bytes: std::fs::metadata(&file).map_or(0, |it| it.len()),
            offset: address.offset as u64,
            library: origins.installed_in(&file).map(|it| it.package.to_owned()),
            file,
        }
    }

    pub(crate) fn has_torch(&self) -> bool {
        self.paths.iter().any(|path| path.ends_with("/libc10.so"))
    }
}
