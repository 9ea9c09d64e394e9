//! What the hooks' fast paths touch: byte counts, sampling thresholds, and the filter of tracked blocks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use leakline_recording::SAMPLE_INTERVAL;

use crate::arch::thread_pointer;

#[repr(align(64))]
pub struct Counter {
    pub(crate) allocated: AtomicU64,
    pub(crate) freed: AtomicU64,
    /// The value of `allocated` at which the next sample is taken.
    pub(crate) sample_at: AtomicU64,
    /// The bytes in large blocks that are to pass untold.
    to_pass: AtomicU64,
}

impl Counter {
    const fn new() -> Self {
        Self {
            allocated: AtomicU64::new(0),
            freed: AtomicU64::new(0),
            sample_at: AtomicU64::new(0),
            to_pass: AtomicU64::new(0),
        }
    }

    pub fn is_sample_due(&self) -> bool {
        self.allocated.load(Relaxed) >= self.sample_at.load(Relaxed)
    }

    pub fn sample_after(&self, bytes: u64) {
        self.sample_at.store(self.allocated.load(Relaxed).saturating_add(bytes), Relaxed);
    }

    /// Has large blocks sampled too, for once: the next to be told of is the one that reaches past `bytes` of them.
    pub fn pass_large_blocks(&self, bytes: u64) {
        self.to_pass.store(bytes, Relaxed);
    }

    /// Whether the large block that is being told of was picked so. Asking ends the sampling.
    pub fn take_was_picked(&self) -> bool {
        self.to_pass.load(Relaxed) != 0 && self.to_pass.swap(0, Relaxed) != 0
    }

    #[inline]
    pub(crate) fn lets_pass(&self, bytes: u64) -> bool {
        let left = self.to_pass.load(Relaxed).saturating_sub(bytes);
        if left > 0 {
            self.to_pass.store(left, Relaxed);
        }
        left > 0
    }

    pub(crate) fn live(&self) -> i64 {
        self.allocated.load(Relaxed).wrapping_sub(self.freed.load(Relaxed)) as i64
    }
}

/// Adds without a locked instruction, to a value that only one thread at a time changes.
#[inline]
pub(crate) fn add_alone(value: &AtomicU64, amount: u64) -> u64 {
    let sum = value.load(Relaxed).wrapping_add(amount);
    value.store(sum, Relaxed);
    sum
}

/// Python's small objects, under the GIL.
pub static PYTHON: Counter = Counter::new();
/// The thread that started the probe does most of the allocating, and has a counter to itself.
static FIRST_THREAD: AtomicUsize = AtomicUsize::new(0);
pub(crate) static FIRST: Counter = Counter::new();
static OTHERS: [Counter; 16] = [const { Counter::new() }; 16];

/// Adds to one side of the calling thread's heap counter, and returns the counter and the sum.
#[inline]
pub(crate) fn count_heap(side: impl Fn(&Counter) -> &AtomicU64, bytes: u64) -> (&'static Counter, u64) {
    let thread = thread_pointer();
    if thread == FIRST_THREAD.load(Relaxed) {
        (&FIRST, add_alone(side(&FIRST), bytes))
    } else {
        let counter = &OTHERS[scatter(thread) >> 60];
        (counter, side(counter).fetch_add(bytes, Relaxed).wrapping_add(bytes))
    }
}

/// Only the first thread itself may give its counter up.
pub(crate) fn vacate_first() {
    FIRST_THREAD.store(0, Relaxed);
}

/// Says whether the counter was vacant, and so is the calling thread's now.
pub(crate) fn claim_first() -> bool {
    FIRST_THREAD.compare_exchange(0, thread_pointer(), Relaxed, Relaxed).is_ok()
}

pub(crate) fn allocated_by_first_thread() -> u64 {
    FIRST.allocated.load(Relaxed)
}

pub fn live_heap() -> i64 {
    OTHERS.iter().map(Counter::live).sum::<i64>() + FIRST.live()
}

/// How many tracked blocks hash to each place. Changed under the ledger's lock.
static COUNTS: [AtomicU8; 1 << 16] = [const { AtomicU8::new(0) }; 1 << 16];

/// A bit for each place whose count is not zero. A clear one spares `free` the lock, and all of them fit in the cache.
static FILTER: [AtomicU64; 1 << 10] = [const { AtomicU64::new(0) }; 1 << 10];

#[inline]
fn scatter(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Neighbouring blocks get neighbouring places, since the blocks in use at one time then share a few cache lines.
#[inline]
fn place(address: usize) -> usize {
    ((address >> 4) + (scatter(address >> 20) >> 48)) & 0xffff
}

#[inline]
pub fn may_be_tracked(address: usize) -> bool {
    let place = place(address);
    FILTER[place / 64].load(Relaxed) >> (place % 64) & 1 != 0
}

/// Has the listener told when the block at `address` is freed.
#[inline]
pub fn track(address: usize) {
    filter_add(address, 1);
}

/// Undoes one call of `track`.
#[inline]
pub fn untrack(address: usize) {
    filter_add(address, -1);
}

#[inline]
fn filter_add(address: usize, change: i8) {
    let place = place(address);
    // A full place stays full, since its true count is lost.
    let count = COUNTS[place].load(Relaxed);
    if count < u8::MAX {
        let (count, bits) = (count.saturating_add_signed(change), &FILTER[place / 64]);
        COUNTS[place].store(count, Relaxed);
        bits.store(bits.load(Relaxed) & !(1 << (place % 64)) | u64::from(count != 0) << (place % 64), Relaxed);
    }
}

/// Starts over, while the hooks are off.
pub(crate) fn reset() {
    FIRST_THREAD.store(thread_pointer(), Relaxed);
    for counter in OTHERS.iter().chain([&FIRST, &PYTHON]) {
        counter.allocated.store(0, Relaxed);
        counter.freed.store(0, Relaxed);
        counter.to_pass.store(0, Relaxed);
        counter.sample_at.store(SAMPLE_INTERVAL as u64, Relaxed);
    }
    // In a forked child each page that is written has to be copied, so only the places in use are.
    for (counts, bits) in COUNTS.chunks(64).zip(&FILTER).filter(|(_, bits)| bits.load(Relaxed) != 0) {
        for count in counts {
            count.store(0, Relaxed);
        }
        bits.store(0, Relaxed);
    }
}
