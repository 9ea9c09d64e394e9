//! Reads a job's whole process tree.

use leakline_recording::{Observed, Survey};
use leakline_system::{micros, process};

use crate::gpu::Gpus;

/// Past this many, a job's processes are counted but not read.
const MOST_PROCESSES: usize = 256;

pub struct Surveyor {
    root: u32,
    /// Whether to find which pages forked processes still share, which is slow.
    thorough: bool,
    gpus: Option<Gpus>,
}

impl Surveyor {
    pub fn new(root: u32, thorough: bool) -> Self {
        Self { root, thorough, gpus: Gpus::open(root) }
    }

    pub fn survey(&self) -> Survey {
        let pids = process::tree(self.root);
        let observe = |&pid: &u32| {
            let resident = process::resident(pid, self.thorough && pid != self.root)?;
            Some(Observed { pid, name: process::name(pid)?, resident })
        };
        Survey {
            micros: micros(),
            processes: pids.iter().take(MOST_PROCESSES).filter_map(observe).collect(),
            process_count: pids.len() as u64,
            limits: leakline_system::limits(self.root),
            cards: self.gpus.as_ref().map(|gpus| gpus.cards(&pids)).unwrap_or_default(),
        }
    }
}
