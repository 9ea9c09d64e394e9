//! One cause of growth, with its evidence and its fix.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Graph,
    Tensor,
    #[default]
    Object,
    Cycle,
    Native,
    Fragmentation,
    CopyOnWrite,
    SharedMemory,
    Resource,
    Peak,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Graph => "graph",
            Self::Tensor => "tensor",
            Self::Object => "object",
            Self::Cycle => "cycle",
            Self::Native => "native",
            Self::Fragmentation => "fragmentation",
            Self::CopyOnWrite => "copy-on-write",
            Self::SharedMemory => "shared-memory",
            Self::Resource => "resource",
            Self::Peak => "peak",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub kind: Kind,
    /// Whether `check` had to guess at code that is out of sight.
    #[serde(rename = "likely", skip_serializing_if = "std::ops::Not::not")]
    pub is_likely: bool,
    /// `host`, `shared`, `pinned` or a device such as `cuda:0`. Unknown for a finding made from source alone.
    pub memory: Option<String>,
    pub bytes_per_step: Option<u64>,
    /// The same growth by the clock, for metrics. From outside, it is the only rate that is known.
    #[serde(skip)]
    pub bytes_per_second: Option<f64>,
    /// The path from a root in the user's own names: `main() -> model.encoder.outputs`.
    pub holder: Option<String>,
    /// The names that the source has for the holder and its owners, for making a patch.
    #[serde(skip)]
    pub holder_names: Vec<String>,
    /// How it holds memory for nothing, where a patch could mend that.
    #[serde(skip)]
    pub held_as: Option<HeldAs>,
    /// The line to change.
    pub location: Option<Location>,
    pub allocated_at: Option<Location>,
    /// What releasing the holder freed, in a copy of the process.
    pub proven_bytes: Option<u64>,
    /// The headline, without the verdict's word or the forecast: "host memory grows 3.0 MiB per step".
    pub title: String,
    /// What the line at `location` does, to be shown under it: "adds 3 tensors each step".
    pub label: Option<String>,
    /// The library's line that does the keeping, when `location` is the user's line that leads there.
    pub library_location: Option<Location>,
    /// The user's line that leads to `location`, when that is in a library.
    pub called_from: Option<Location>,
    /// Every frame at the moment of keeping, or else at that of allocating, outermost first.
    pub stack: Vec<Frame>,
    /// The stack that started that thread, or the threads that pile up. Empty for the main thread.
    pub thread_started_by: Vec<Frame>,
    /// The native calls that allocated it, outermost first.
    pub native_stack: Vec<NativeFrame>,
    /// The library that keeps it.
    pub library: Option<Library>,
    /// The growth in the program's own unit, if it has one.
    pub per: Option<Round>,
    /// The holder hop by hop, root first, going on into what it holds.
    pub path: Vec<Hop>,
    /// What the proof showed, or why there is none when `proven_bytes` is unknown.
    pub proof: Option<String>,
    pub why: String,
    pub help: String,
    /// The step from which it was seen to grow.
    pub since_step: Option<u64>,
    /// Where growth must stop, if the holder is bounded.
    pub ceiling_bytes: Option<u64>,
    pub forecast: Option<Forecast>,
    /// Where it happens, unless only in the main process: "2 DataLoader workers", "rank 3".
    pub process: Option<String>,
    pub ranks: Vec<u32>,
    /// The rule of `leakline check` that made the finding.
    pub rule: Option<String>,
    /// A unified diff that mends it.
    pub patch: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HeldAs {
    /// These variables have the last step's values.
    Leftover(Vec<String>),
    View,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    /// Relative to the program's folder where it lies below it. For a live notebook, the cell: `In[3]`.
    pub file: String,
    /// Counted from 1; within the cell, in a notebook.
    pub line: u32,
    /// Counted from 1, in characters.
    pub column: Option<u32>,
    /// The cell of a notebook file, counted from 1.
    pub cell: Option<u32>,
    pub function: Option<String>,
    /// The text of the line.
    pub source: Option<String>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cell {
            Some(cell) => write!(f, "{}:cell {cell}:{}", self.file, self.line),
            None => write!(f, "{}:{}", self.file, self.line),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    #[serde(flatten)]
    pub location: Location,
    /// The top-level package, or `python` for the standard library. None for the user's code.
    pub library: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NativeFrame {
    /// The path of the shared library or the program.
    pub binary: String,
    /// Its size when it was loaded, which tells if another has taken its place.
    #[serde(skip)]
    pub binary_bytes: u64,
    /// Of the return address, from where the binary was loaded.
    pub offset: u64,
    /// Unknown if the binary has no symbol there, or is gone.
    pub function: Option<String>,
    /// Unknown without debugging information.
    pub location: Option<Location>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    /// As pip knows it, if it was installed so.
    pub name: String,
    pub version: Option<String>,
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))
    }
}

/// A request, a trial, a fold or an episode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Round {
    pub unit: String,
    /// How many steps each takes.
    pub steps: f64,
    pub bytes: u64,
    /// For a request, the user's function that handles it.
    pub handler: Option<Location>,
}

/// One link of a holder path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hop {
    /// `main()`, `model.encoder.outputs`, `Tensor[8, 16]`, `grad_fn`.
    pub name: String,
    /// "list of 180".
    pub detail: Option<String>,
    /// Whether this is the link to break.
    pub suspect: bool,
}

/// When the limit that is nearest will be reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Forecast {
    /// "RAM", "the cgroup's memory limit", "/dev/shm", "the open-file limit", "cuda:0".
    pub limit: String,
    /// Unknown for a limit that is a count.
    pub limit_bytes: Option<u64>,
    pub steps_left: Option<u64>,
    pub seconds_left: Option<f64>,
}
