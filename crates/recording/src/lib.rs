//! A recording is a folder with one append-only stream for each process. docs/recording.md has the format.

mod evidence;
pub mod folder;
mod frames;
pub mod names;
mod reader;
mod record;
mod writer;

pub use evidence::{
    Bytes, Callback, Caught, Cycle, Frame, Garbage, Holder, HolderKind, Investigation, Link, Memory, Phase, Proof,
    Site, Store, StoreKind,
};
pub use reader::{Error, Stream, is_stream};
pub use record::{
    Card, DeviceGauge, End, Exit, Gauge, Invocation, Launch, Limit, LimitKind, Limits, Live, Loop, Observed,
    OutOfMemory, Process, Record, Resident, Survey, Tick,
};
pub use writer::Writer;

const MAGIC: &[u8; 8] = b"LEAKLINE";
/// The format that this build writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// Ticks are many, so they are packed; everything else is JSON, which can gain fields.
const TICKS_TAG: u8 = b'T';
const JSON_TAG: u8 = b'J';
/// Tag, payload length and checksum.
const FRAME_HEADER: usize = 9;
