//! The process's own memory map.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::arch::PAGE;

pub(super) struct Mapping {
    pub(super) range: Range<usize>,
    pub(super) writable: bool,
    pub(super) shared: bool,
    /// Private, writable and backed by no file: the heap, arenas and stacks.
    pub(super) heap: bool,
}

/// In address order.
pub(super) fn read() -> Option<Vec<Mapping>> {
    let text = std::fs::read("/proc/self/maps").ok()?;
    let parse = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let access = fields.next()?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let heap = access == "rw-p" && fields.nth(2)? == "0";
        Some(Mapping { range, writable: access.contains('w'), shared: access.ends_with('s'), heap })
    };
    String::from_utf8_lossy(&text).lines().map(parse).collect()
}

/// Whether `length` bytes at `address` lie in one heap mapping.
pub(super) fn in_heap(mappings: &[Mapping], address: usize, length: usize) -> bool {
    let found = mappings.get(mappings.partition_point(|mapping| mapping.range.end <= address));
    found.is_some_and(|mapping| mapping.heap && mapping.range.start <= address && length <= mapping.range.end - address)
}

/// The pages that a forked process no longer shares with its parent.
#[derive(Default)]
pub struct UnsharedPages(Vec<Run>);

struct Run {
    first_page: usize,
    unshared: Vec<bool>,
}

impl UnsharedPages {
    /// Must be read before a copy is made, which shares every page again.
    pub fn read() -> Option<Self> {
        const EXCLUSIVE: u64 = 1 << 56;
        const MOST_PAGES: usize = 8 << 20;
        let table = File::open("/proc/self/pagemap").ok()?;
        let mut runs = Vec::new();
        let mut entries = vec![0; 8 * 4096];
        for mapping in read()?.into_iter().filter(|mapping| mapping.heap && mapping.range.len() / PAGE <= MOST_PAGES) {
            let pages = mapping.range.start / PAGE..mapping.range.end / PAGE;
            let mut own = Vec::with_capacity(pages.len());
            for first in pages.clone().step_by(4096) {
                let entries = &mut entries[..8 * (pages.end - first).min(4096)];
                table.read_exact_at(entries, 8 * first as u64).ok()?;
                own.extend(entries.as_chunks().0.iter().map(|&entry| u64::from_le_bytes(entry) & EXCLUSIVE != 0));
            }
            runs.push(Run { first_page: pages.start, unshared: own });
        }
        Some(Self(runs))
    }

    pub fn contains(&self, address: usize) -> bool {
        let page = address / PAGE;
        let run = self.0[..self.0.partition_point(|run| run.first_page <= page)].last();
        run.is_some_and(|run| run.unshared.get(page - run.first_page) == Some(&true))
    }
}
