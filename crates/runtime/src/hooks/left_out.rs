//! The data that a copy of the process is made without: that of large CPU tensors, and pages that have been pinned.
//!
//! A copy never reads that data. Sharing a tensor's would make the clone slower, and have the kernel duplicate each page
//! that the program then writes. Pinned pages it cannot share at all, and would duplicate at once.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::arch::{HUGE_PAGE, PAGE};
use crate::lock::Lock;

pub(super) const LEAST_BYTES: usize = 2 * HUGE_PAGE;
/// Each range that is left out splits a mapping for a moment, and a process may have only some 65,000 of those.
const MOST_TENSORS: usize = 2048;
const MOST_PINNED: usize = 8192;

/// The end of each range, by its start.
#[derive(Default)]
struct Ranges {
    tensors: BTreeMap<usize, usize>,
    pinned: BTreeMap<usize, usize>,
}

static RANGES: Lock<Ranges> = Lock::new();

pub(super) fn note(data: Range<usize>) {
    RANGES.with(|ranges| ranges.get_or_insert_default().tensors.insert(data.start, data.end));
}

#[cold]
pub(super) fn forget(start: usize) {
    RANGES.with(|ranges| ranges.as_mut()?.tensors.remove(&start));
}

pub(super) fn note_pinned(pages: Range<usize>) {
    RANGES.with(|ranges| ranges.get_or_insert_default().pinned.insert(pages.start, pages.end));
}

pub(super) fn forget_pinned(start: usize) {
    RANGES.with(|ranges| ranges.as_mut()?.pinned.remove(&start));
}

/// For when frees have gone unseen.
pub(super) fn forget_all() {
    RANGES.with(Option::take);
}

pub(crate) fn has_pinned() -> bool {
    RANGES.with(|ranges| ranges.as_ref().is_some_and(|it| !it.pinned.is_empty())) == Some(true)
}

/// The whole pages of that size in each range.
fn whole_pages(ranges: &BTreeMap<usize, usize>, page: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    ranges.iter().map(move |(&start, &end)| start.next_multiple_of(page)..end / page * page).filter(|it| !it.is_empty())
}

fn advise(pages: Range<usize>, advice: libc::c_int) -> bool {
    // SAFETY: this changes only what a child sees, of pages that hold nothing but data.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), advice) == 0 }
}

/// Runs `clone`, whose child gets blank pages in place of the data. None of it can be freed meanwhile.
///
/// None, and nothing is run, if some pinned pages are neither shared nor can be left out.
pub(crate) fn leaving_out<R>(is_shared: impl Fn(usize) -> bool, clone: impl FnOnce() -> R) -> Option<R> {
    RANGES.with(|ranges| {
        let ranges = ranges.get_or_insert_default();
        // Whole huge pages only, so that none has to be split.
        let tensors = whole_pages(&ranges.tensors, HUGE_PAGE).take(MOST_TENSORS);
        let pinned = whole_pages(&ranges.pinned, PAGE).filter(|pages| !is_shared(pages.start));
        (pinned.clone().count() <= MOST_PINNED).then_some(())?;
        tensors.clone().for_each(|pages| _ = advise(pages, libc::MADV_WIPEONFORK));
        let result = pinned.clone().all(|pages| advise(pages, libc::MADV_WIPEONFORK)).then(clone);
        tensors.chain(pinned).for_each(|pages| _ = advise(pages, libc::MADV_KEEPONFORK));
        result
    })?
}
