//! Stands in for `linux` on macOS and Windows, where there is no probe and every recording is another machine's.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};
use leakline_patch::Plan;
use leakline_report::{Finding, Report};

use crate::recorded::{Recorded, Verification};
use crate::{Installation, needs_linux};

pub(crate) const HAS_PROBE: bool = false;

// It takes any words, so that a command line that is right on Linux gets the reason and not a usage error.
#[derive(clap::Args)]
#[command(after_help = "This command needs Linux.")]
pub(crate) struct AnyArguments {
    #[arg(hide = true, allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

pub(crate) type RunArguments = AnyArguments;
pub(crate) type AttachArguments = AnyArguments;
pub(crate) type LiveArguments = AnyArguments;
pub(crate) type WatchArguments = AnyArguments;

pub(crate) fn run(_: &mut RunArguments, _words: &[OsString], _: &Installation) -> Result<i32> {
    bail!(needs_linux("run"))
}

pub(crate) fn attach(_: &mut AttachArguments, _: &Installation) -> Result<i32> {
    bail!(needs_linux("attach"))
}

pub(crate) fn live(_: &mut LiveArguments) -> Result<i32> {
    bail!(needs_linux("live"))
}

pub(crate) fn watch(_: &mut WatchArguments) -> Result<i32> {
    bail!(needs_linux("watch"))
}

pub(crate) fn verify(_: &Recorded, _: &Plan, _: &[&Finding], _yes: bool, _: &Installation) -> Result<Verification> {
    bail!(needs_linux("fix --verify"))
}

/// The libraries of a Linux run are not here, so each frame keeps its file and offset.
pub(crate) fn name_native_frames(_: &mut Report) {}

/// WSL and containers take this machine's name, but their pids mean nothing here.
pub(crate) fn is_named(_: &str) -> bool {
    false
}

pub(crate) fn process_age(_pid: u32) -> Option<Duration> {
    None
}
