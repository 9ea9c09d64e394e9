//! Whole stacks, and what is known by its stack alone.

use serde::{Deserialize, Serialize};

use crate::Frame;

/// A thread's Python stack at one moment. Each list has the outermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub frames: Vec<Frame>,
    /// The stack that started the thread. If the user had no frame in that, it is the one that started its starter.
    pub started: Vec<Frame>,
}

/// A return address, as it can be looked up in its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NativeFrame {
    pub file: String,
    /// The file's size, which tells if another has taken its place since.
    pub file_bytes: u64,
    /// From the address that the file was loaded at.
    pub offset: u64,
    /// The package that the file belongs to.
    pub library: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteTrace {
    pub site: u32,
    pub trace: Trace,
    /// The calls that allocated the most of what is still alive, innermost first.
    pub native: Vec<NativeFrame>,
}

/// Objects of one type, from one site, that have more references than a census could find.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Orphans {
    pub site: u32,
    pub type_name: String,
    /// Estimated from the blocks that were sampled.
    pub bytes: u64,
}

impl Orphans {
    /// Stands for them in a [`Caught`](crate::Caught).
    pub fn key(&self) -> String {
        format!("orphans -> {}", self.type_name)
    }
}

/// Threads that one line has started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Threads {
    /// Outermost first.
    pub started: Vec<Frame>,
    /// Of one of them, if they are Python's: its name, and the function that it runs.
    pub name: Option<String>,
    pub target: Option<String>,
}
