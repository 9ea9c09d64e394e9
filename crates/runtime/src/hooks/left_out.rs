//! The data that a copy of the process is made without: that of CPU tensors, and pages that have been pinned.
//!
//! A copy never reads that data. Sharing a tensor's would make the clone slower, and have the kernel duplicate each page
//! that the program then writes. Pinned pages it cannot share at all, and would duplicate at once.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::lock::Lock;
use crate::page::PageSize;

/// Each range that is left out splits a mapping for a moment, and a process may have only some 65,000 of those.
const MOST_TENSORS: usize = 2048;
const MOST_PINNED: usize = 8192;

/// The end of each range, by its start.
static PINNED: Lock<BTreeMap<usize, usize>> = Lock::new();

pub(super) fn note_pinned(pages: Range<usize>) {
    PINNED.with(|pinned| pinned.get_or_insert_default().insert(pages.start, pages.end));
}

pub(super) fn forget_pinned(start: usize) {
    PINNED.with(|pinned| pinned.as_mut()?.remove(&start));
}

/// For when frees have gone unseen.
pub(super) fn forget_all() {
    PINNED.with(Option::take);
}

pub(crate) fn has_pinned() -> bool {
    PINNED.with(|pinned| pinned.as_ref().is_some_and(|it| !it.is_empty())) == Some(true)
}

fn whole_pages(bytes: Range<usize>) -> Option<Range<usize>> {
    PageSize::here().within(bytes)
}

fn advise(pages: Range<usize>, advice: libc::c_int) -> bool {
    // SAFETY: this changes only what a child sees, of pages that hold nothing but data.
    unsafe { libc::madvise(pages.start as *mut _, pages.len(), advice) == 0 }
}

/// Runs `clone`, whose child gets blank pages in place of the data. None of `tensors` may be freed meanwhile.
///
/// None, and nothing is run, if some pinned pages are neither shared nor can be left out.
pub(crate) fn leaving_out<R>(
    mut tensors: Vec<Range<usize>>,
    is_shared: impl Fn(usize) -> bool,
    clone: impl FnOnce() -> R,
) -> Option<R> {
    tensors.sort_unstable_by_key(|data| std::cmp::Reverse(data.len()));
    let tensors = tensors.iter().take(MOST_TENSORS).cloned().filter_map(whole_pages);
    PINNED.with(|pinned| {
        let pinned = pinned.iter().flatten().filter_map(|(&start, &end)| whole_pages(start..end));
        let pinned = pinned.filter(|pages| !is_shared(pages.start));
        (pinned.clone().count() <= MOST_PINNED).then_some(())?;
        tensors.clone().for_each(|pages| _ = advise(pages, libc::MADV_WIPEONFORK));
        let result = pinned.clone().all(|pages| advise(pages, libc::MADV_WIPEONFORK)).then(clone);
        tensors.chain(pinned).for_each(|pages| _ = advise(pages, libc::MADV_KEEPONFORK));
        result
    })?
}
