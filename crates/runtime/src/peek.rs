//! Reads a word of an object that the probe has no reference to, and that may have been freed.
//!
//! Pages that hold Python's small objects are marked, and can be read directly. The kernel is asked for any other.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize, fence};

use crate::arch::ADDRESS_BITS;
use crate::os;
use crate::page::SMALLEST_PAGE;

/// What one mark stands for, whatever the kernel's pages are. Python gives each size of block pools of 4 or 16 KiB, so a
/// larger page would have blocks of several sizes.
pub(crate) const PAGE: usize = SMALLEST_PAGE;
const REGION_BITS: u32 = 32;
const PAGES_IN_REGION: usize = (1 << REGION_BITS) / PAGE;

/// For each page of each region of addresses, the size of the small blocks on it, in grains; zero if it has none.
static REGIONS: [AtomicPtr<AtomicU8>; 1 << (ADDRESS_BITS - REGION_BITS)] = [const { AtomicPtr::new(null_mut()) }; _];
/// How many threads have seen a mark, and may be about to read its page.
static READERS: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(crate) fn page_mark(address: usize) -> Option<&'static AtomicU8> {
    let region = REGIONS.get(address >> REGION_BITS)?.load(Relaxed);
    // SAFETY: a region's table has a mark for each of its pages, and is never unmapped.
    (!region.is_null()).then(|| unsafe { &*region.add(address / PAGE % PAGES_IN_REGION) })
}

/// The pages that have held Python's small objects of that size.
pub(crate) fn pages_with(bytes: usize) -> impl Iterator<Item = usize> {
    const GRAIN: usize = 16;
    let regions = (0..REGIONS.len()).filter(|&region| !REGIONS[region].load(Relaxed).is_null());
    let pages = regions.flat_map(|region| (0..PAGES_IN_REGION).map(move |page| (region << REGION_BITS) + page * PAGE));
    pages.filter(move |&page| {
        page_mark(page).is_some_and(|mark| usize::from(mark.load(Relaxed)) == bytes.div_ceil(GRAIN))
    })
}

/// Needs the GIL.
#[cold]
pub(crate) fn add_region(address: usize) -> Option<&'static AtomicU8> {
    REGIONS.get(address >> REGION_BITS)?.store(os::map(PAGES_IN_REGION, libc::MAP_PRIVATE)?.cast(), Relaxed);
    page_mark(address)
}

/// Must come before pages that may be marked are given back to the system.
pub(crate) fn unmark(pages: std::ops::Range<usize>) {
    pages.step_by(PAGE).filter_map(page_mark).for_each(|mark| mark.store(0, Relaxed));
    fence(SeqCst);
    while READERS.load(SeqCst) != 0 {
        std::thread::yield_now();
    }
}

/// For a new process, which has only the calling thread.
pub(crate) fn forget_readers() {
    READERS.store(0, Relaxed);
}

/// The word at `address`, or None if nothing is mapped there.
#[inline]
pub fn word(address: usize) -> Option<usize> {
    if !address.is_multiple_of(size_of::<usize>()) || address < PAGE {
        return None;
    }
    READERS.fetch_add(1, SeqCst);
    let is_marked = page_mark(address).is_some_and(|mark| mark.load(SeqCst) != 0);
    // SAFETY: the address is aligned, and a marked page stays mapped until `unmark` has seen this reader leave.
    let word = is_marked.then(|| unsafe { (address as *const usize).read_volatile() });
    READERS.fetch_sub(1, Release);
    word.or_else(|| words(address).map(|[word]| word))
}

/// The length of the collection at `address`, unless that has been freed or has another type than `kind`.
pub fn length(address: usize, kind: usize, length_offset: usize) -> Option<usize> {
    (word(address)? != 0 && word(address + size_of::<usize>())? == kind).then(|| word(address + length_offset))?
}

/// The words from `address` on, or None unless all of them are mapped. This always asks the kernel.
#[cold]
pub(crate) fn words<const N: usize>(address: usize) -> Option<[usize; N]> {
    let mut words = [0usize; N];
    let into = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    let from = libc::iovec { iov_base: address as *mut _, iov_len: into.iov_len };
    // SAFETY: the kernel writes at most those words, and fails on an address that is not mapped.
    let read = || unsafe { libc::process_vm_readv(libc::getpid(), &raw const into, 1, &raw const from, 1, 0) };
    (os::keeping_errno(read) == into.iov_len as isize).then_some(words)
}
