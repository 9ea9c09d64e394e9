//! What is known of each function that has been seen on a stack.

use leakline_pytorch::frames;
use leakline_recording::Frame;
use leakline_runtime::python::{self, Code, Thread};
use leakline_steps::bytecode::{self, Spans};
use leakline_steps::classify::{self, Landmark, Origins, STANDARD_LIBRARY};
use leakline_system::installed;
use rustc_hash::FxHashMap;

pub(crate) type CodeId = u32;

/// Stands for every function past the limit, and for no function.
pub(super) const NO_CODE: CodeId = 0;
/// A program that compiles code at every step would otherwise grow the table for ever.
const MOST_CODES: usize = 40_000;

#[derive(Default)]
pub(super) struct Function {
    file: u32,
    pub(super) name: Box<str>,
    pub(super) landmark: Landmark,
    /// Whether it is the top level of one of the user's modules.
    pub(super) is_script: bool,
    /// Whether its first variable may be a module that is being called.
    pub(super) runs_module: bool,
    pub(super) user: bool,
    pub(super) third_party: bool,
    /// Whether its loops can be the batch loop. PyTorch's own are over layers, parameters and samples.
    pub(super) may_step: bool,
    /// Reading bytecode needs the GIL, so this is learnt a little later than the rest.
    pub(super) spans: Option<Spans>,
}

/// The function that was last seen at an address. Python gives the address of freed code to other code.
struct Known {
    fingerprint: usize,
    id: CodeId,
}

pub(super) struct Codes {
    pub(super) origins: Origins,
    functions: Vec<Function>,
    by_address: FxHashMap<usize, Known>,
    files: Vec<String>,
    file_ids: FxHashMap<String, u32>,
    was_full: bool,
}

impl std::ops::Index<CodeId> for Codes {
    type Output = Function;

    fn index(&self, id: CodeId) -> &Function {
        &self.functions[id as usize]
    }
}

impl Codes {
    pub(super) fn new(origins: Origins) -> Self {
        let functions = vec![Function { spans: Some(Spans::default()), ..Function::default() }];
        let (by_address, file_ids) = Default::default();
        Self { origins, functions, by_address, files: vec![String::new()], file_ids, was_full: false }
    }

    /// True once.
    pub(super) fn has_just_filled(&mut self) -> bool {
        self.functions.len() == MOST_CODES && !std::mem::replace(&mut self.was_full, true)
    }

    #[inline]
    pub(super) fn id(&mut self, code: Code<'_>) -> CodeId {
        match self.by_address.get(&code.address()) {
            Some(&Known { fingerprint, id }) if fingerprint == code.fingerprint() => id,
            _ if self.functions.len() == MOST_CODES => NO_CODE,
            // Code that is compiled from strings leaves half of the room to the program's files.
            _ if self.functions.len() >= MOST_CODES / 2 && code.file() == "<string>" => NO_CODE,
            _ => self.add(code),
        }
    }

    #[cold]
    fn add(&mut self, code: Code<'_>) -> CodeId {
        let path = code.file();
        self.learn_origin(&path);
        let library = self.origins.library_of(&path, &code.name());
        let landmark = classify::landmark(&path, &code.name());
        let mut function = Function {
            file: 0,
            name: code.qualified_name().into(),
            landmark,
            is_script: library.is_none() && code.name() == "<module>",
            runs_module: frames::runs_module(&code.name()),
            user: library.is_none(),
            third_party: library.is_some_and(|name| name != STANDARD_LIBRARY),
            may_step: !matches!(library, Some("torch" | "leakline")) || landmark == Landmark::WorkerLoop,
            spans: None,
        };
        function.file = *self.file_ids.entry(path).or_insert_with_key(|path| {
            self.files.push(path.clone());
            self.files.len() as u32 - 1
        });
        let id = self.functions.len() as CodeId;
        self.functions.push(function);
        self.by_address.insert(code.address(), Known { fingerprint: code.fingerprint(), id });
        id
    }

    /// Looks for the records of installed distributions around a file that would otherwise be the user's.
    pub(super) fn learn_origin(&mut self, file: &str) {
        if !self.file_ids.contains_key(file) && file.starts_with('/') && self.origins.library(file).is_none() {
            installed::import_roots(file).for_each(|folder| self.learn_folder(folder));
        }
    }

    pub(super) fn learn_folder(&mut self, folder: &str) {
        if !self.origins.installed.contains_key(folder) && self.origins.library(folder).is_none() {
            self.origins.installed.insert(folder.to_owned(), installed::packages_in(folder));
        }
    }

    /// `thread` must hold the GIL.
    pub(super) fn learn_loops(&mut self, thread: Thread<'_>, code: Code<'_>) {
        let id = self.id(code);
        self.functions[id as usize].spans.get_or_insert_with(|| {
            thread.bytecode(code).map(|bytes| bytecode::spans(&bytes, python::opcodes())).unwrap_or_default()
        });
    }

    pub(super) fn file(&self, id: CodeId) -> &str {
        &self.files[self[id].file as usize]
    }

    pub(super) fn library(&self, id: CodeId) -> Option<&str> {
        self.origins.library(self.file(id)).filter(|_| id != NO_CODE && !self[id].user)
    }

    pub(super) fn frame(&self, id: CodeId, line: u32) -> Option<Frame> {
        (id != NO_CODE).then(|| Frame {
            file: self.file(id).to_owned(),
            line,
            function: self[id].name.to_string(),
            library: self.library(id).map(str::to_owned),
            source: None,
        })
    }
}
