//! A recording is a folder with one append-only stream for each process. docs/recording.md has the format.

pub mod closeup;
mod evidence;
pub mod folder;
mod invocation;
mod meter;
pub mod names;
mod path;
#[cfg(feature = "read")]
mod read;
mod record;
mod trace;
mod writer;

pub use closeup::{Closeup, ElementType};
pub use evidence::{
    Bytes, Call, Callback, Caught, Cycle, Frame, Garbage, Holder, HolderKind, Investigation, Leftover, Memory, Phase,
    Proof, Remeasured, SAMPLE_INTERVAL, Site, Store, StoreKind, View,
};
pub use invocation::Invocation;
pub use meter::{Meter, Metered, Reading, Readings};
pub use path::{Hop, Link, Path, Root, Value};
#[cfg(feature = "read")]
pub use read::stream::{Error, Stream, is_stream};
pub use record::{
    Asker, Blind, Card, CardUser, DeviceGauge, Dispatch, End, Exit, Gauge, LargeHolder, Launch, Limit, LimitKind,
    Limits, Live, Loop, Observed, OutOfMemory, Process, RayRole, Record, Release, Resident, Survey, Tick,
};
pub use trace::{NativeFrame, Orphans, SiteTrace, Threads, Trace};
pub use writer::Writer;

const MAGIC: &[u8; 8] = b"LEAKLINE";
/// The format that this build writes, and the newest that it reads.
pub const VERSION: u32 = 5;
/// Ticks, readings and the parts of a close-up are many, so they are packed; everything else is JSON, which can gain fields.
const TICKS_TAG: u8 = b'T';
const READINGS_TAG: u8 = b'R';
const CLOSEUP_TAG: u8 = b'C';
const LESSER_TAG: u8 = b'L';
const JSON_TAG: u8 = b'J';
