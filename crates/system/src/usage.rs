//! What decides whether a copy of the process may be made, and may go on.

use rustix::process::{Resource, getrlimit};

use crate::{field, limits, read};

/// What a process has taken so far. What cannot be read is zero.
#[derive(Clone, Copy)]
pub struct Usage {
    pub anonymous: u64,
    /// Page faults that needed no disk.
    pub faults: u64,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        // The fields are counted from the end of the name, which may have spaces in it.
        let faults = || read(format!("/proc/{pid}/stat"))?.rsplit_once(')')?.1.split_whitespace().nth(7)?.parse().ok();
        let anonymous = || field(&read(format!("/proc/{pid}/status"))?, "RssAnon:");
        Self { anonymous: anonymous().unwrap_or(0), faults: faults().unwrap_or(0) }
    }
}

/// The bytes that this process can still allocate before RAM or its cgroup runs out.
pub fn headroom() -> Option<u64> {
    limits::memory_headroom(&limits::memory_limits(std::process::id()))
}

/// The bytes of addresses that this process may still map, if they are limited.
pub fn addresses_left() -> Option<u64> {
    Some(getrlimit(Resource::As).current?.saturating_sub(field(&read("/proc/self/status")?, "VmSize:")?))
}

/// How many processes and threads this user may have, if that is limited.
pub fn most_processes() -> Option<u64> {
    getrlimit(Resource::Nproc).current
}

/// Whether the kernel counts a copy's shared pages as if each had been written.
pub fn is_overcommit_forbidden() -> bool {
    read("/proc/sys/vm/overcommit_memory").is_some_and(|mode| mode.trim() == "2")
}

/// The value that the process was started with for that environment variable.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let environment = read(format!("/proc/{pid}/environ"))?;
    environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
}
