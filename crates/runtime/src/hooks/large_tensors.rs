//! Where the data of large CPU tensors lies, so that a copy of the process can be made without it.
//!
//! A copy never reads that data. Sharing it would make the clone slower, and have the kernel duplicate each page that
//! the program then writes.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::arch::HUGE_PAGE;
use crate::lock::Lock;

pub(super) const LEAST_BYTES: usize = 2 * HUGE_PAGE;
/// Each that is left out splits a mapping for a moment, and a process may have only some 65,000 of those.
const MOST_LEFT_OUT: usize = 2048;

/// The end of each, by its start.
static LARGE: Lock<BTreeMap<usize, usize>> = Lock::new();

pub(super) fn note(data: Range<usize>) {
    LARGE.with(|large| large.get_or_insert_default().insert(data.start, data.end));
}

#[cold]
pub(super) fn forget(start: usize) {
    LARGE.with(|large| large.as_mut()?.remove(&start));
}

/// For when frees have gone unseen.
pub(super) fn forget_all() {
    LARGE.with(Option::take);
}

/// Runs `clone`, whose child gets blank pages in place of the tensors' data. None of them can be freed meanwhile.
pub(crate) fn leaving_out<R>(clone: impl FnOnce() -> R) -> Option<R> {
    LARGE.with(|large| {
        // Whole huge pages only, so that none has to be split.
        let inner = |(&start, &end): (&usize, &usize)| start.next_multiple_of(HUGE_PAGE)..end / HUGE_PAGE * HUGE_PAGE;
        let advise = |advice| {
            for pages in large.iter().flatten().take(MOST_LEFT_OUT).map(inner) {
                // SAFETY: this changes only what a child sees, of pages that hold nothing but a live tensor's data.
                unsafe { libc::madvise(pages.start as *mut _, pages.len(), advice) };
            }
        };
        advise(libc::MADV_WIPEONFORK);
        let result = clone();
        advise(libc::MADV_KEEPONFORK);
        result
    })
}
