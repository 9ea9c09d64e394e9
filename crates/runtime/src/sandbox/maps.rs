//! The process's own memory map.

use std::ops::Range;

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

pub(super) fn at(mappings: &[Mapping], address: usize) -> Option<&Mapping> {
    let found = mappings.get(mappings.partition_point(|mapping| mapping.range.end <= address));
    found.filter(|mapping| mapping.range.start <= address)
}

/// Whether `length` bytes at `address` lie in one heap mapping.
pub(super) fn in_heap(mappings: &[Mapping], address: usize, length: usize) -> bool {
    at(mappings, address).is_some_and(|mapping| mapping.heap && length <= mapping.range.end - address)
}
