//! Where PyTorch's built-in allocator keeps CPU tensors, if it has one. It exports no statistics.
//!
//! Its mappings may be older than the hooks, so they are known by the tensors that have been in them.

use std::collections::BTreeSet;
use std::ops::Range;

use leakline_runtime::os::resident_bytes;

/// mimalloc's mappings begin at multiples of this.
const SEGMENT: usize = 32 << 20;

/// The numbers of the segments.
#[derive(Default)]
pub(crate) struct TensorHeap(BTreeSet<usize>);

fn segments(bytes: Range<usize>) -> Range<usize> {
    bytes.start / SEGMENT..bytes.end.div_ceil(SEGMENT)
}

impl TensorHeap {
    pub(crate) fn add(&mut self, tensor: Range<usize>) {
        self.0.extend(segments(tensor));
    }

    /// Anything may be mapped there next. Pages that begin inside a segment are a neighbour's, in its unused end.
    pub(crate) fn unmapped(&mut self, pages: &Range<usize>) {
        if pages.start.is_multiple_of(SEGMENT) {
            self.0.retain(|number| !pages.contains(&(number * SEGMENT)));
        }
    }

    /// The bytes in use and those that are free but resident, as `malloc` would count them.
    pub(crate) fn statistics(&self, in_tensors: u64, untouched: u64) -> (u64, u64) {
        if self.0.is_empty() {
            return (0, 0);
        }
        let resident: u64 = self.0.iter().map(|number| resident_bytes(number * SEGMENT, SEGMENT)).sum();
        (in_tensors, resident.saturating_sub(in_tensors.saturating_sub(untouched)))
    }
}
