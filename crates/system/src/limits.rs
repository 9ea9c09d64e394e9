//! The limits that a process can run into.

use leakline_recording::{Limit, LimitKind};

use crate::cgroup::Cgroup;
use crate::{field, process, read};

pub fn limits(pid: u32) -> Vec<Limit> {
    memory_limits(pid).into_iter().chain(shared_memory()).chain(descriptors(pid)).collect()
}

pub(crate) fn memory_limits(pid: u32) -> Vec<Limit> {
    ram().into_iter().chain(Cgroup::of(pid).and_then(|cgroup| cgroup.limit())).collect()
}

/// The bytes that can still be allocated before RAM or the cgroup runs out.
pub fn memory_headroom(limits: &[Limit]) -> Option<u64> {
    limits.iter().filter(|limit| matches!(limit.kind, LimitKind::Ram | LimitKind::Cgroup)).map(Limit::headroom).min()
}

/// How many processes the kernel has killed for memory in the cgroup of `pid`, or failing that on the host.
pub fn oom_kills(pid: u32) -> u64 {
    let in_cgroup = Cgroup::of(pid).and_then(|cgroup| cgroup.oom_kills());
    in_cgroup.or_else(|| field(&read("/proc/vmstat")?, "oom_kill")).unwrap_or(0)
}

fn ram() -> Option<Limit> {
    let info = read("/proc/meminfo")?;
    let capacity = field(&info, "MemTotal:")?;
    Some(Limit { kind: LimitKind::Ram, capacity, used: capacity.saturating_sub(field(&info, "MemAvailable:")?) })
}

fn shared_memory() -> Option<Limit> {
    let space = rustix::fs::statvfs("/dev/shm").ok().filter(|space| space.f_blocks > 0)?;
    let capacity = space.f_blocks * space.f_frsize;
    Some(Limit { kind: LimitKind::SharedMemory, capacity, used: capacity - space.f_bavail * space.f_frsize })
}

fn descriptors(pid: u32) -> Option<Limit> {
    let capacity = field(&read(format!("/proc/{pid}/limits"))?, "Max open files")?;
    Some(Limit { kind: LimitKind::Descriptors, capacity, used: process::descriptors(pid) })
}
