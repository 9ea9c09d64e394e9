//! All that needs Linux: starting a program with the probe, looking into a running one, and following either.
//!
//! The rest of the crate knows this module as `host`, and uses only what `elsewhere.rs` has too.

mod attach;
mod crowding;
mod interim;
mod launch;
mod live;
mod lookout;
mod metrics;
mod run;
mod symbols;
mod verify;
mod watch;

pub(crate) use leakline_system::process::age as process_age;

pub(crate) use self::attach::{Arguments as AttachArguments, attach};
pub(crate) use self::live::{Arguments as LiveArguments, live};
pub(crate) use self::run::{Arguments as RunArguments, run};
pub(crate) use self::symbols::attach as name_native_frames;
pub(crate) use self::verify::verify;
pub(crate) use self::watch::{Arguments as WatchArguments, watch};

pub(crate) const HAS_PROBE: bool = true;
/// The name of the probe's extension module.
const PROBE_FILE: &str = "_probe.abi3.so";

/// Whether a recording that has this host's name may have been made on this machine.
pub(crate) fn is_named(name: &str) -> bool {
    name == leakline_system::host_name()
}
