//! Which process this is. Under Ray that is settled only after it has started, so the record is then written again.

use std::time::SystemTime;

use leakline_ledger::Books;
use leakline_recording::{Process, RayRole, Record};
use leakline_runtime::python::{self, Gil};
use leakline_steps::classify::Origins;

use crate::options::Options;
use crate::ray;

/// The variables in which a launcher gives a process its rank and the number of ranks.
struct Launcher {
    rank: &'static str,
    world: &'static str,
}

/// torchrun's, which Ray Train sets too.
const TORCH: Launcher = Launcher { rank: "RANK", world: "WORLD_SIZE" };
const LAUNCHERS: [Launcher; 4] = [
    TORCH,
    Launcher { rank: "LOCAL_RANK", world: "WORLD_SIZE" },
    Launcher { rank: "OMPI_COMM_WORLD_RANK", world: "OMPI_COMM_WORLD_SIZE" },
    Launcher { rank: "SLURM_PROCID", world: "SLURM_NTASKS" },
];

pub(crate) struct Identity {
    pub(crate) process: Process,
    /// A forked child has its parent's variables, and no part in Ray.
    is_forked: bool,
}

impl Identity {
    pub(crate) fn new(gil: Gil<'_>, options: &Options, micros: u64, is_forked: bool) -> Self {
        let mut process = Process {
            launch: options.launch.clone(),
            pid: std::process::id(),
            parent: std::os::unix::process::parent_id(),
            directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
            micros,
            attached: options.is_attached,
            late: options.is_late,
            unix_micros: SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_micros() as u64),
            host: Some(leakline_system::host_name()),
            ray: (!is_forked && python::scope(gil, ray::is_worker)).then(RayRole::default),
            ..Process::default()
        };
        // A Ray worker inherits the rank of the Slurm task that started its node, which is not its own.
        let launchers = if process.ray.is_some() { &[TORCH][..] } else { &LAUNCHERS };
        read_rank(&mut process, launchers);
        Self { process, is_forked }
    }

    /// Records what Ray has made of the process since the last call.
    pub(crate) fn revise(&mut self, gil: Gil<'_>, origins: &Origins, books: &Books) {
        if self.is_forked {
            return;
        }
        let process = &mut self.process;
        let role = python::scope(gil, |scope| match &process.ray {
            None => ray::is_driver(scope).then(|| RayRole { is_driver: true, ..RayRole::default() }),
            Some(role) if !role.is_driver && role.actor_class.is_none() => ray::actor(scope, origins),
            Some(_) => None,
        });
        let awaits_rank = process.rank.is_none() && process.ray.as_ref().is_some_and(|role| !role.is_driver);
        let has_new_rank = awaits_rank && read_rank(process, &[TORCH]);
        if has_new_rank || role.is_some() {
            process.ray = role.or(process.ray.take());
            books.with(|ledger| ledger.write(&Record::Process(process.clone())));
        }
    }
}

/// Says whether it has one. The only rank of a job has none.
fn read_rank(process: &mut Process, launchers: &[Launcher]) -> bool {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let launcher = launchers.iter().find(|it| number(it.rank).is_some()).filter(|it| number(it.world) != Some(1));
    process.rank = launcher.and_then(|it| number(it.rank));
    process.world = launcher.and_then(|it| number(it.world));
    process.rank.is_some()
}
