//! What a stream can say. Times are microseconds on the host's monotonic clock.

use serde::{Deserialize, Serialize};

use crate::{Caught, Frame, Investigation, Invocation, Leftover, Meter, Phase, Site};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "records are handled one at a time")]
pub enum Record {
    Process(Process),
    Version {
        name: String,
        version: String,
    },
    Release(Release),
    Loop(Loop),
    Gauge(Gauge),
    Limits(Limits),
    Investigation(Investigation),
    Caught(Caught),
    Dispatch(Dispatch),
    Meter(Meter),
    OutOfMemory(OutOfMemory),
    /// The tensors that were alive when they took the most memory so far.
    Peak(Vec<Site>),
    Leftover(Leftover),
    /// What held the most as leakline attached.
    Largest(Vec<LargeHolder>),
    /// The process turned out to be a DataLoader worker.
    Worker,
    ChildKilled {
        pid: u32,
        signal: i32,
    },
    Blind(Blind),
    End(End),
    Launch(Launch),
    Survey(Survey),
    Exit(Exit),
}

/// The installed distribution that a top-level package came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    pub package: String,
    /// As pip knows it.
    pub name: String,
    pub version: String,
}

/// Something that the probe cannot see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blind {
    Malloc,
    /// Python's small objects, under an allocator that the program has put in.
    SmallObjects,
    /// Those past the limit on their number.
    Functions,
    /// A device's totals are known, and not its blocks.
    DeviceBlocks,
    /// An accelerator is in use, and not even its totals are known.
    Device,
}

/// Opens the stream of a probed process. It comes again if more is learnt, and the last one counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Tells apart the launches that share a recording, whose pids and clocks are unrelated.
    pub launch: String,
    pub pid: u32,
    pub parent: u32,
    pub rank: Option<u32>,
    /// How many ranks its job has.
    pub world: Option<u32>,
    pub directory: String,
    pub micros: u64,
    /// Whether `leakline attach` started the probe.
    pub attached: bool,
    /// Whether it was running before the probe was, and so has memory that no hook saw being allocated.
    pub late: bool,
    /// The same moment since 1970, which relates the clocks of two hosts.
    pub unix_micros: Option<u64>,
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ray: Option<RayRole>,
}

/// A process's part in a job on Ray.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RayRole {
    /// Any other is a worker.
    pub is_driver: bool,
    /// None in a worker that runs tasks, and in one that was never asked since nothing grew.
    pub actor_class: Option<String>,
    pub actor_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LargeHolder {
    pub path: String,
    /// What it is: "list of 4,000".
    pub detail: String,
    pub bytes: u64,
}

/// Live bytes by kind, counted from when the probe started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Live {
    pub tensors: i64,
    /// Everything from `malloc` but tensors.
    pub heap: i64,
    /// Python's small objects.
    pub python: i64,
    pub shared: i64,
    /// Host memory that is page-locked for a device.
    pub pinned: i64,
    /// By device index.
    pub devices: Vec<(u8, i64)>,
    /// What libraries have allocated past PyTorch, by device index.
    pub outside: Vec<(u8, i64)>,
}

impl Live {
    pub fn host(&self) -> i64 {
        self.tensors.saturating_add(self.heap).saturating_add(self.python)
    }

    /// All that counts against the host's limits.
    pub fn in_ram(&self) -> i64 {
        self.host().saturating_add(self.shared).saturating_add(self.pinned)
    }

    pub fn total(&self) -> i64 {
        self.devices.iter().chain(&self.outside).fold(self.in_ram(), |sum, device| sum.saturating_add(device.1))
    }
}

/// The start of a turn of a loop. Its layout is fixed by the format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tick {
    pub loop_id: u32,
    pub micros: u64,
    /// What is left alive between two turns.
    pub floor: Live,
    /// The loop's turns since its tick before. In a long run, only the lowest tick of each stretch is recorded.
    pub turns: u32,
    /// The bytes that the process has allocated so far, which measure work as time cannot on a busy machine.
    pub allocated: u64,
}

/// What a loop is taken for. The last word on each loop counts, for all of its ticks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loop {
    pub id: u32,
    /// Whether its turns are steps.
    pub counts: bool,
    /// Whether it runs a model, or was marked by hand. Any other loop may only be preparing data.
    pub computes: bool,
    /// Whether it runs a backward pass.
    pub trains: bool,
    /// Whether it runs in another thread than the main one.
    pub side_thread: bool,
    pub head: Option<Frame>,
    /// Unless it is a loop of the user's: the packages, and the modules of the standard library, that lay around it.
    pub within: Vec<String>,
}

/// How many of a library's loop's turns it takes to start the user's handler, counted while every call was traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dispatch {
    pub loop_id: u32,
    pub turns: u64,
    pub calls: u64,
}

/// The kernel's view of a process, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resident {
    pub anonymous: u64,
    pub file: u64,
    pub shared: u64,
    pub peak: u64,
    /// Anonymous pages that a forked process still has in common with its parent.
    pub inherited: Option<u64>,
    pub threads: u64,
    pub descriptors: u64,
}

/// Readings that cost too much to take at every step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gauge {
    pub micros: u64,
    pub live: Live,
    pub resident: Resident,
    /// What glibc's allocator says is in use, and free but not returned.
    pub malloc: Option<(u64, u64)>,
    /// Bytes in Python's small-object arenas, counted from when the probe started.
    pub arenas: i64,
    /// Private memory that libraries have mapped past `malloc`, and how much of it is resident.
    pub mapped: (u64, u64),
    pub devices: Vec<DeviceGauge>,
    /// The turns that the outermost loop has still to begin, if it is over a range or a sequence.
    pub turns_left: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceGauge {
    /// As PyTorch names it. None for `cuda`. A process has devices of one type.
    pub device_type: Option<String>,
    pub index: u8,
    pub allocated: u64,
    pub reserved: u64,
    /// The most that was ever allocated, and reserved.
    pub peak: u64,
    pub most_reserved: u64,
    /// The most that PyTorch may reserve: the device's size, or the part of it that the program set.
    pub capacity: Option<u64>,
    /// The whole device's.
    pub size: Option<u64>,
    /// What libraries have allocated past PyTorch.
    pub outside: u64,
    pub uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    Ram,
    Cgroup,
    SharedMemory,
    Descriptors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub kind: LimitKind,
    pub capacity: u64,
    /// Leaves out what the kernel can take back.
    pub used: u64,
}

impl Limit {
    pub fn headroom(&self) -> u64 {
        self.capacity.saturating_sub(self.used)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub micros: u64,
    pub limits: Vec<Limit>,
}

/// A failed device allocation. The program may have survived it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutOfMemory {
    pub micros: u64,
    pub asker: Asker,
    /// Zero if it is not known.
    pub requested: u64,
    pub device: DeviceGauge,
    /// What the driver said was free on the device.
    pub free: Option<u64>,
    /// The free bytes in the private pools of CUDA graphs.
    pub private: u64,
    pub has_expandable_segments: bool,
    pub stack: Vec<Frame>,
    pub phase: Phase,
    /// What filled the device at that moment.
    pub sites: Vec<Site>,
}

/// Who was refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Asker {
    /// PyTorch's.
    #[default]
    Allocator,
    /// A library, or CUDA itself as it made a context or loaded a kernel.
    Other,
}

/// A probed process ended in a way that it could tell of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct End {
    pub micros: u64,
    /// The type of an uncaught exception. Its message may hold data, so it is not kept.
    pub exception: Option<String>,
    /// Whether that exception said that memory had run out.
    pub out_of_memory: bool,
    /// Whether that was the host's, so that any failure on a device was survived.
    pub on_host: bool,
    /// Whether it left through `_exit`.
    pub abrupt: bool,
    /// The steps that were done when leakline stopped it, for `--steps`.
    pub stopped: Option<u64>,
}

/// Opens the stream of the `leakline` process that watches from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub launch: String,
    pub host: String,
    pub command: Vec<String>,
    pub directory: String,
    /// `command` and `directory` byte for byte, if any of them is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact: Option<Invocation>,
    pub pid: u32,
    pub micros: u64,
    /// Whether the command was running already.
    pub attached: bool,
}

/// Every process of a job at one moment, from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    pub micros: u64,
    pub processes: Vec<Observed>,
    /// With those that have ended and not been waited for.
    pub process_count: u64,
    pub limits: Vec<Limit>,
    pub cards: Vec<Card>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    pub pid: u32,
    pub name: String,
    pub resident: Resident,
}

/// What NVML says of one GPU, or of one instance of a GPU in MIG mode.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub uuid: String,
    /// The GPU's number in `nvidia-smi`.
    pub number: u32,
    /// Its number in CUDA, by the environment that the job started with. None if that does not tell, or hides it.
    pub index: Option<u32>,
    /// Whether that environment hides it.
    pub is_hidden: bool,
    pub capacity: u64,
    pub used: u64,
    /// Of `used`, by the job's processes. In a container NVML may know them by other pids, and then this is zero.
    pub used_by_job: u64,
    /// Of `used`, by processes that are known not to be the job's.
    pub used_by_others: u64,
    /// The largest of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<CardUser>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardUser {
    pub pid: u32,
    pub name: String,
    pub bytes: u64,
}

/// How the launched command ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    pub micros: u64,
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// How many processes the kernel killed for memory in this cgroup during the run.
    pub oom_kills: u64,
    /// Whether it was leakline that left, and the command goes on.
    pub detached: bool,
}
