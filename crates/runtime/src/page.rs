//! The size of the kernel's pages, which is not the same on every machine, and the sums that depend on it.

use std::ops::Range;

use crate::arch;

/// Every page is a multiple of this, so bytes within one such stretch are mapped together or not at all.
pub(crate) const SMALLEST_PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub struct PageSize(usize);

impl PageSize {
    #[inline]
    pub fn here() -> Self {
        Self(arch::page_bytes())
    }

    /// That of another machine.
    pub const fn of(bytes: usize) -> Self {
        assert!(bytes.is_power_of_two() && bytes >= SMALLEST_PAGE);
        Self(bytes)
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.0
    }

    #[inline]
    pub fn round_down(self, address: usize) -> usize {
        address & !(self.0 - 1)
    }

    #[inline]
    pub fn round_up(self, address: usize) -> usize {
        address.next_multiple_of(self.0)
    }

    /// The pages that hold any of `bytes`.
    #[inline]
    pub fn around(self, bytes: Range<usize>) -> Range<usize> {
        self.round_down(bytes.start)..self.round_up(bytes.end)
    }

    /// The pages that hold nothing but `bytes`, if there are any.
    #[inline]
    pub fn within(self, bytes: Range<usize>) -> Option<Range<usize>> {
        Some(self.round_up(bytes.start)..self.round_down(bytes.end)).filter(|pages| !pages.is_empty())
    }

    /// A huge page stands for one page of the kernel's table, which has a word for each page.
    pub fn huge_bytes(self) -> usize {
        self.0 * (self.0 / size_of::<usize>())
    }
}
