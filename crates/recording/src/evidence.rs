//! What an investigation found.

use serde::{Deserialize, Serialize};

use crate::{Link, Orphans, Path, SiteTrace, Threads, Trace, Value};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub function: String,
    /// The top-level package, or `python` for the standard library. None for the user's code.
    pub library: Option<String>,
    pub source: Option<String>,
}

/// How a block of memory came to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Tensor,
    #[default]
    Heap,
    Python,
    Shared,
    Pinned,
    Device(u8),
    /// On a device, and not from PyTorch's allocator.
    Outside(u8),
}

/// The part of a training step that a stack is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Building a module, or moving it to a device.
    Parameters,
    Loader,
    Forward,
    Backward,
    Optimizer,
    #[default]
    Other,
}

/// The mean number of bytes between two samples of `malloc`'s and Python's small blocks.
pub const SAMPLE_INTERVAL: f64 = 256.0 * 1024.0;

/// Bytes that one stack allocated. Exact for tensors; estimated from samples for the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// Tells it from the process's other sites.
    pub id: u32,
    /// The innermost frame of the user's code, if any, and then the innermost frame, if that is another.
    pub stack: Vec<Frame>,
    /// If no frame is the user's: the user's line that started the thread.
    pub started: Option<Frame>,
    pub memory: Memory,
    /// Whether it maps pages, rather than calls `malloc`.
    pub is_mapped: bool,
    pub phase: Phase,
    /// The file of the native library that called `malloc`.
    pub native: Option<String>,
    /// The package that the allocation is charged to.
    pub library: Option<String>,
    /// What is alive; in an investigation, the change since the one before.
    pub bytes: i64,
}

impl Site {
    /// The user's line that allocates, or else the one that started the thread, or else the library's.
    pub fn line(&self) -> Option<&Frame> {
        self.started.as_ref().or(self.stack.first())
    }
}

/// Bytes by where they lie.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bytes {
    pub host: i64,
    pub shared: i64,
    pub pinned: i64,
    pub device: i64,
    /// `device` by index. Only a proof knows that.
    pub by_device: Vec<(u8, i64)>,
}

impl Bytes {
    pub fn total(&self) -> i64 {
        self.host.saturating_add(self.shared).saturating_add(self.pinned).saturating_add(self.device)
    }
}

/// One census, compared with the one before, and the proofs that followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Investigation {
    pub micros: u64,
    /// When the census that this one is compared with was taken.
    pub since: Option<u64>,
    pub pause_micros: u64,
    pub objects: u64,
    /// Whether it went through the libraries' heaps and looked for garbage, or only followed the user's variables.
    pub complete: bool,
    /// Whether graphs were left unwalked, or too large to walk to their end.
    pub partial: bool,
    /// Why there is no census, or no proof.
    pub failure: Option<String>,
    /// Holders that grew, most first.
    pub holders: Vec<Holder>,
    /// Earlier suspects that are not among `holders`. One that is in neither list was not looked for.
    pub remeasured: Vec<Remeasured>,
    /// Holders whose pages a forked process went on to copy, most first.
    pub touched: Vec<Holder>,
    pub garbage: Option<Garbage>,
    pub stores: Vec<Store>,
    pub sites: Vec<Site>,
    /// The site that has allocated the most since the census before, whether or not that is still alive.
    pub busiest: Option<Site>,
    /// The whole stacks of the sites that grew the most.
    pub traces: Vec<SiteTrace>,
    /// Objects that are alive though nothing was found to refer to them, most bytes first.
    pub orphans: Vec<Orphans>,
    /// The most threads that one line has started, if those are many.
    pub threads: Option<Threads>,
    /// If graphs are kept, the user's line that turns gradients off.
    pub gradients_off: Option<Frame>,
    /// Third-party packages that the user's modules import.
    pub imports: Vec<String>,
}

/// One of PyTorch's own stores that is switched on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Store {
    pub kind: StoreKind,
    /// The user's line that switches it on.
    pub line: Option<Frame>,
    /// What emptying it freed, in a copy of the process.
    pub freed: Bytes,
    /// How many entries it has, and in PyTorch's words why the last was added.
    pub entries: u64,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoreKind {
    #[default]
    Autocast,
    Profiler,
    /// The versions that `torch.compile` has made of one function. `line` is where that is defined.
    Recompiles,
}

/// A function of the user's that native code holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Callback {
    pub name: String,
    pub defined: Frame,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    /// A list, dict or the like that gains items.
    #[default]
    Collection,
    /// A variable or attribute whose value gets heavier.
    Slot,
    /// Existing objects that gain a value, one after another.
    Members,
    /// Threads that do not end.
    Threads,
    /// Objects that only native code refers to.
    Native,
}

/// How an earlier suspect has changed since the census before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remeasured {
    pub key: String,
    /// None if it is no longer there.
    pub growth: Option<i64>,
    /// The bytes in it that were allocated since then.
    pub young: i64,
}

/// A view that keeps a much larger storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub own_bytes: u64,
    pub kept_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    /// Tells the holder from one census to the next. It is only for comparing.
    pub key: String,
    pub kind: HolderKind,
    pub path: Path,
    pub value: Value,
    /// The types of the objects that lead to it, with their bases, nearest first.
    pub through: Vec<String>,
    /// What it holds, link by link.
    pub contents: Vec<Link>,
    /// Its address, which tells it under another name, and its owner's, which tells its siblings.
    pub address: u64,
    pub owner: u64,
    /// How many objects share `key`.
    pub members: u64,
    pub items: u64,
    pub items_added: i64,
    /// Whether it was not there at the census before, so that its growth is all of it.
    pub is_new: bool,
    /// Whether it has let go of what was its first item at the census before.
    pub turned_over: bool,
    /// The bytes in it that were allocated since then, as far as blocks have a known age. What exceeds `growth` took
    /// the place of something older.
    pub young: i64,
    /// The most items that it can hold.
    pub capacity: Option<u64>,
    pub bytes: i64,
    pub growth: i64,
    /// Of `growth`: tensors' storage, and autograd nodes with what they saved.
    pub storage_growth: Bytes,
    pub graph_growth: i64,
    /// Of `graph_growth`: tensors saved for backward.
    pub saved_growth: i64,
    /// The device that most of its storage is on.
    pub device: Option<u8>,
    /// Whether its graph goes back through earlier steps.
    pub chained: bool,
    pub view: Option<View>,
    /// Whether what it holds refers back to it through native code.
    pub cyclic: bool,
    pub callback: Option<Callback>,
    /// Other variables and containers that keep the same memory alive.
    pub also: Vec<Path>,
    /// A line that can be named without tracing: where a thread waits, a callback is passed or the holder is read.
    pub line: Option<Frame>,
    /// The user's loop over the iterator that it belongs to.
    pub looped_at: Option<Frame>,
    /// The package of the first object in it that may have memory which no census can weigh.
    pub holds_from: Option<String>,
    /// Whether the user's variables lead to it, other than by an object that a library made and they only import.
    pub is_in_users_reach: bool,
    /// The package whose object or module it is a part of. None if it is the user's own.
    pub library: Option<String>,
    /// Where most of its memory was allocated.
    pub allocated: Option<Site>,
    pub proof: Option<Proof>,
}

impl Holder {
    /// The items that `earlier` had and that it no longer had at the census before this one. Negative if it gained.
    pub fn items_gone_since(&self, earlier: &Self) -> i64 {
        earlier.items as i64 - (self.items as i64 - self.items_added)
    }
}

/// A variable or an attribute that had tensors from before the step, as a forward pass began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leftover {
    pub micros: u64,
    pub path: Path,
    pub value: Value,
    pub contents: Vec<Link>,
    /// What keeps the same memory alive.
    pub also: Vec<Path>,
    pub view: Option<View>,
    /// Whether most of it is what a graph has saved.
    pub is_graph: bool,
    /// The ids of the sites that allocated its tensors, most bytes first.
    pub sites: Vec<u32>,
    pub bytes: u64,
    /// The line that gives it its value.
    pub line: Option<Frame>,
    pub proof: Option<Proof>,
}

/// What was freed when a copy of the process released a holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proof {
    pub alone: Bytes,
    /// What releasing [`Holder::also`] then freed on top.
    pub together: Bytes,
}

/// Unreachable objects that wait for the cycle collector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Garbage {
    pub bytes: i64,
    pub cycle: Option<Cycle>,
    pub allocated: Option<Site>,
    /// What `gc.collect()` freed in a copy of the process.
    pub collected: Option<i64>,
    /// Whether the program has turned the collector off.
    pub collector_off: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cycle {
    /// The last link leads back to the first.
    pub links: Vec<Link>,
    /// The line that closes it.
    pub line: Option<Frame>,
}

/// The line that was seen to change a holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caught {
    /// A holder's key, that of some orphans, or one of the constants below.
    pub key: String,
    /// The innermost frame of the user's code, if any, and then the library's frame below it that does the keeping.
    pub stack: Vec<Frame>,
    /// The loops that its thread was in, outermost first, if large blocks are allocated in them.
    pub loops: Vec<u32>,
    pub trace: Trace,
    /// The user's call into a library that led to it.
    pub call: Option<Call>,
    /// For a line that takes references: the package whose native code it calls.
    pub extension: Option<String>,
}

impl Caught {
    /// The key of the line during which the most pages came into memory, in what libraries have mapped for themselves.
    pub const MAPPED: &str = "mapped pages";
    /// The key of the line that closes the cycle which keeps the most garbage.
    pub const CYCLE: &str = "a cycle";
}

/// A call from the user's code to a library's function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// The function's own name, without its class.
    pub name: String,
    /// The parameter whose value the holder's new entry has as its key, or as the entry itself.
    pub kept_parameter: Option<String>,
    /// The public methods of the object that it was called on.
    pub methods: Vec<String>,
}
