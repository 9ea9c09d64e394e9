//! One process, and its descendants, as `/proc` shows them.

use std::fmt::Display;
use std::fs;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use leakline_recording::Resident;
use rustix::time::ClockId;

use crate::{field, read};

/// The name of the short-lived copies that investigations make. They are not part of the job.
pub const COPY_NAME: &str = "leakline-copy";

/// Asking for `inherited` makes the kernel walk the page tables, which takes milliseconds for each gigabyte.
pub fn resident(pid: u32, with_inherited: bool) -> Option<Resident> {
    let status = read(format!("/proc/{pid}/status"))?;
    let value = |name| field(&status, name).unwrap_or(0);
    // Some sandboxed kernels give only the total.
    let anonymous = field(&status, "RssAnon:").or_else(|| field(&status, "VmRSS:"))?;
    let private =
        with_inherited.then(|| field(&read(format!("/proc/{pid}/smaps_rollup"))?, "Private_Dirty:")).flatten();
    Some(Resident {
        anonymous,
        file: value("RssFile:"),
        shared: value("RssShmem:"),
        peak: value("VmHWM:"),
        inherited: private.map(|private| anonymous.saturating_sub(private)),
        threads: value("Threads:"),
        descriptors: descriptors(pid),
    })
}

/// Bytes that a device or a driver has pinned.
pub fn pinned(pid: u32) -> u64 {
    read(format!("/proc/{pid}/status")).and_then(|status| field(&status, "VmPin:")).unwrap_or(0)
}

pub(crate) fn descriptors(pid: u32) -> u64 {
    let folder = format!("/proc/{pid}/fd");
    // Since Linux 6.2 the folder's size is the count.
    match fs::metadata(&folder).map(|folder| folder.len()) {
        Ok(count) if count > 0 => count,
        _ => fs::read_dir(folder).map_or(0, |entries| entries.count() as u64),
    }
}

pub fn name(pid: u32) -> Option<String> {
    read(format!("/proc/{pid}/comm")).map(|name| name.trim_end().to_owned())
}

pub fn command(pid: u32) -> Vec<String> {
    let line = read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.split_terminator('\0').map(str::to_owned).collect()
}

/// How long ago a process began. None if there is none, or it has ended and not been waited for.
pub fn age(pid: u32) -> Option<Duration> {
    /// `USER_HZ`, which is fixed for all programs.
    const MILLIS_PER_TICK: u64 = 10;
    let stat = Stat::of(pid)?;
    stat.field::<char>(Stat::STATE).filter(|&state| state != 'Z')?;
    let began = Duration::from_millis(stat.field::<u64>(Stat::START_TIME)?.saturating_mul(MILLIS_PER_TICK));
    Some(Duration::from_micros(crate::read_clock(ClockId::Boottime)).saturating_sub(began))
}

/// Whether it was forked, and has not become another program since.
pub fn is_forked(pid: u32) -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    Stat::of(pid).and_then(|stat| stat.field::<u64>(Stat::FLAGS)).is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}

/// The address at which its first thread's stack began. None if it has ended, or may not be traced.
pub fn stack_start(pid: u32) -> Option<u64> {
    Stat::of(pid)?.field(Stat::STACK_START).filter(|&address| address != 0)
}

/// The text of a process's `stat` file.
struct Stat(String);

impl Stat {
    // The fields' numbers in proc(5).
    const STATE: usize = 3;
    const FLAGS: usize = 9;
    const START_TIME: usize = 22;
    const STACK_START: usize = 28;
    const COMMAND_START: usize = 48;
    const COMMAND_END: usize = 49;

    fn of(process: impl Display) -> Option<Self> {
        read(format!("/proc/{process}/stat")).map(Self)
    }

    /// The field before the state is a name in brackets, which may hold anything.
    fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.0.rsplit_once(')')?.1.split_whitespace().nth(number - Self::STATE)?.parse().ok()
    }
}

/// The pid that the process knows itself by, which is another in a container.
pub fn inner_pid(pid: u32) -> u32 {
    let status = read(format!("/proc/{pid}/status")).unwrap_or_default();
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    pids.and_then(|pids| pids.split_whitespace().next_back()?.parse().ok()).unwrap_or(pid)
}

/// The addresses of this process's command line, if the kernel tells them.
pub fn own_command_addresses() -> Option<Range<usize>> {
    let stat = Stat::of("self")?;
    Some(stat.field(Stat::COMMAND_START)?..stat.field(Stat::COMMAND_END)?)
        .filter(|addresses| addresses.start > 0 && !addresses.is_empty())
}

/// `root` and everything below it, parents first.
pub fn tree(root: u32) -> Vec<u32> {
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        next += 1;
        for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = read(task.path().join("children")).unwrap_or_default();
            let children = children.split_whitespace().filter_map(|child| child.parse().ok());
            found.extend(children.filter(|&child| name(child).is_some_and(|name| name != COPY_NAME)));
        }
    }
    found
}
