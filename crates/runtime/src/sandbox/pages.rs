//! Which pages of its heap a forked process still shares with its parent.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::maps;
use crate::page::PageSize;

/// A larger mapping is a reservation of addresses, and is left out.
const MOST_PAGES: usize = 8 << 20;
const PAGES_PER_READ: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Absent,
    Shared,
    Own,
}

/// The heap's pages at one moment.
pub struct Pages(Vec<Run>);

struct Run {
    first: usize,
    pages: Vec<Page>,
}

impl Pages {
    /// Must be read before a copy is made, which shares every page again.
    pub fn read() -> Option<Self> {
        let table = Table::open()?;
        let numbers = |mapping: maps::Mapping| number_of(mapping.range.start)..number_of(mapping.range.end);
        let heaps = maps::read()?.into_iter().filter(|mapping| mapping.heap).map(numbers);
        let run = |numbers: Range<usize>| Some(Run { first: numbers.start, pages: table.read(numbers)? });
        heaps.filter(|numbers| numbers.len() <= MOST_PAGES).map(run).collect::<Option<_>>().map(Self)
    }

    pub fn is_unshared(&self, address: usize) -> bool {
        let page = number_of(address);
        let run = self.0[..self.0.partition_point(|run| run.first <= page)].last();
        run.is_some_and(|run| run.pages.get(page - run.first) == Some(&Page::Own))
    }

    /// How many of the bytes that were shared then are so no longer. A copy that was made since does not change this.
    pub fn bytes_unshared_since(&self) -> Option<u64> {
        let table = Table::open()?;
        let count = |run: &Run| {
            let now = table.read(run.first..run.first + run.pages.len())?;
            Some(run.pages.iter().zip(now).filter(|&(&then, now)| then == Page::Shared && now != Page::Shared).count())
        };
        let shared = self.0.iter().filter(|run| run.pages.contains(&Page::Shared));
        shared.map(count).sum::<Option<usize>>().map(|pages| (pages * PageSize::here().bytes()) as u64)
    }
}

fn number_of(address: usize) -> usize {
    address / PageSize::here().bytes()
}

/// The kernel's table, which has eight bytes for each page.
struct Table(File);

impl Table {
    fn open() -> Option<Self> {
        File::open("/proc/self/pagemap").ok().map(Self)
    }

    fn read(&self, numbers: Range<usize>) -> Option<Vec<Page>> {
        const PRESENT: u64 = 1 << 63;
        const EXCLUSIVE: u64 = 1 << 56;
        let page = |&entry: &[u8; 8]| match u64::from_le_bytes(entry) {
            bits if bits & PRESENT == 0 => Page::Absent,
            bits if bits & EXCLUSIVE == 0 => Page::Shared,
            _ => Page::Own,
        };
        let mut pages = Vec::with_capacity(numbers.len());
        let mut entries = vec![[0; 8]; numbers.len().min(PAGES_PER_READ)];
        for first in numbers.clone().step_by(PAGES_PER_READ) {
            let entries = &mut entries[..(numbers.end - first).min(PAGES_PER_READ)];
            self.0.read_exact_at(entries.as_flattened_mut(), 8 * first as u64).ok()?;
            pages.extend(entries.iter().map(page));
        }
        Some(pages)
    }
}
