//! Where the memory is: the parts of a report that hold figures rather than causes.

use serde::{Deserialize, Serialize};

/// Growth of resident memory after warm-up, in bytes, over all processes. The parts sum to `resident`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub resident: i64,
    pub tensors: i64,
    pub python_objects: i64,
    pub other_heap: i64,
    pub freed_not_returned: i64,
    pub shared_memory: i64,
    pub copied_pages: i64,
    pub file_cache: i64,
    pub unexplained: i64,
}

impl Ledger {
    /// Each part under the name that a reader sees.
    pub fn parts(&self) -> [(&'static str, i64); 8] {
        [
            ("tensors", self.tensors),
            ("Python objects", self.python_objects),
            ("other live heap", self.other_heap),
            ("freed but not returned", self.freed_not_returned),
            ("shared memory", self.shared_memory),
            ("copied pages", self.copied_pages),
            ("file cache", self.file_cache),
            ("unexplained", self.unexplained),
        ]
    }
}

/// One accelerator's figures, in bytes, at the last step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// `cuda:0`.
    pub name: String,
    pub rank: Option<u32>,
    /// In live tensors.
    pub allocated: u64,
    /// Held by PyTorch's caching allocator, live or not.
    pub reserved: u64,
    /// The most that was ever allocated.
    pub peak: Option<u64>,
    /// Used on the device but not reserved by PyTorch: the CUDA context, other libraries and other processes.
    pub outside_pytorch: Option<u64>,
    pub capacity: Option<u64>,
}

/// The usual suspects, and what was measured about each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cleared {
    /// Every library that the program imports, largest growth first; zero means none was seen.
    pub libraries: Vec<LibraryGrowth>,
    pub gc_collect_helps: Option<bool>,
    pub empty_cache_helps: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LibraryGrowth {
    pub name: String,
    pub bytes_per_step: u64,
}

/// One memory of one process over the run, thinned to at most [`Timeline::MAX_POINTS`] points.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    /// "main process", "DataLoader worker (pid 412)".
    pub process: String,
    pub rank: Option<u32>,
    /// `host` or a device.
    pub memory: String,
    /// What `x` counts: `step`, or where no steps are known, `second` or `event`.
    pub unit: String,
    /// Rising.
    pub x: Vec<f64>,
    /// Stacked, lowest first; each is as long as `x`.
    pub parts: Vec<Series>,
    /// The `x` at which warm-up ends.
    pub warm_up: Option<f64>,
    /// Bytes for each unit of `x` at which the total goes on rising, if it does.
    pub growth: Option<f64>,
    /// Whether the loop ends, or the growth levels off, before the limit.
    pub stops_short: bool,
    /// The total at which this memory runs out.
    pub limit_bytes: Option<u64>,
}

impl Timeline {
    pub const MAX_POINTS: usize = 500;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Series {
    pub name: String,
    pub bytes: Vec<u64>,
}

/// A variable that holds much memory, whether or not that grows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LargeHolder {
    pub path: String,
    /// "list of 4,000".
    pub what: String,
    pub bytes: u64,
    /// Unless it is the main one.
    pub process: Option<String>,
}
