//! What the probe is told as it starts.

use std::path::PathBuf;

use leakline_steps::classify::Origins;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) folder: PathBuf,
    pub(crate) launch: String,
    /// When the launch began, in microseconds.
    pub(crate) launched: u64,
    pub(crate) origins: Origins,
    pub(crate) stop_after: Option<u64>,
    /// Whether to stop without letting the program clean up.
    pub(crate) stop_dead: bool,
    /// Whether another process of the launch started this one.
    pub(crate) is_spawned: bool,
    /// Whether it is `leakline attach` that records.
    pub(crate) is_attached: bool,
    /// Whether the program was under way before the probe was.
    pub(crate) is_late: bool,
    pub(crate) python_version: String,
}
