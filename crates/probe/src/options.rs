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
    pub(crate) python_version: String,
}

/// The process's rank and the number of ranks, as torchrun, Open MPI or Slurm give them.
pub(crate) fn place_in_job() -> Option<(u32, Option<u32>)> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let launchers = [
        ("RANK", "WORLD_SIZE"),
        ("LOCAL_RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_NTASKS"),
    ];
    launchers
        .into_iter()
        .find_map(|(rank, world)| Some((number(rank)?, number(world))))
        .filter(|place| place.1 != Some(1))
}
