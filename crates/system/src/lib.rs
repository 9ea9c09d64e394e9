//! Readings from `/proc` and cgroups. Each is best effort: what cannot be read is left out.

pub mod attachment;
mod cgroup;
pub mod installed;
mod limits;
pub mod process;
pub mod settings;
pub mod source;
pub mod usage;

pub use limits::{limits, memory_headroom, oom_kills};
use rustix::time::{ClockId, clock_gettime};

/// Microseconds on the monotonic clock, which all processes of a host share.
pub fn micros() -> u64 {
    read_clock(ClockId::Monotonic)
}

/// The processor time of the calling thread, which a busy machine does not stretch.
pub fn thread_micros() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

fn read_clock(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

pub fn host_name() -> String {
    read("/proc/sys/kernel/hostname").map_or_else(|| "host".to_owned(), |name| name.trim().to_owned())
}

fn read(path: impl AsRef<std::path::Path>) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The number after `name` in text of `name value [kB]` lines, in bytes if it has that unit.
fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with([' ', '\t'])))?;
    let mut words = rest.split_whitespace();
    let value: u64 = words.next()?.parse().ok()?;
    Some(if words.next() == Some("kB") { value * 1024 } else { value })
}
