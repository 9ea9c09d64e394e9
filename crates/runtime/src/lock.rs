//! A lock that can be taken inside an allocation, and that survives a fork.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::arch::thread_pointer;
use crate::os::{self, Uncancellable};

/// A place for one value, which starts empty. A forked child finds it empty again, since a thread that no longer
/// exists may have been changing the value.
pub struct Lock<T> {
    cell: AtomicPtr<Cell<T>>,
    holds: PhantomData<std::sync::Mutex<T>>,
}

/// Never freed.
struct Cell<T> {
    forks: u64,
    /// The thread that holds the lock, or zero.
    owner: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

struct Held<'a>(&'a AtomicUsize);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl<T> Cell<T> {
    /// Fails with the thread that holds the lock.
    #[inline]
    fn take(&self) -> Result<Held<'_>, usize> {
        self.owner.compare_exchange(0, thread_pointer(), Acquire, Relaxed).map(|_| Held(&self.owner))
    }

    #[inline]
    fn lend<R>(&self, _: &Held<'_>, work: impl FnOnce(&mut Option<T>) -> R) -> R {
        // SAFETY: the lock is held, which makes this the only reference.
        os::keeping_errno(|| work(unsafe { &mut *self.value.get() }))
    }
}

impl<T> Default for Lock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Lock<T> {
    pub const fn new() -> Self {
        Self { cell: AtomicPtr::new(std::ptr::null_mut()), holds: PhantomData }
    }

    #[inline]
    fn latest(&self) -> Option<&Cell<T>> {
        // SAFETY: the pointer is null or from `renew`'s box, which is never freed.
        unsafe { self.cell.load(Acquire).as_ref() }
    }

    #[inline]
    fn cell(&self) -> &Cell<T> {
        loop {
            match self.latest() {
                Some(cell) if cell.forks == os::forks() => return cell,
                stale => self.renew(stale),
            }
        }
    }

    #[cold]
    fn renew(&self, stale: Option<&Cell<T>>) {
        let new = Box::new(Cell { forks: os::forks(), owner: AtomicUsize::new(0), value: UnsafeCell::new(None) });
        let stale = stale.map_or(std::ptr::null_mut(), |cell| std::ptr::from_ref(cell).cast_mut());
        // If another thread was first, its cell serves.
        let _ = self.cell.compare_exchange(stale, Box::into_raw(new), AcqRel, Acquire);
    }

    /// Waits for the lock. None if this thread holds it already, as when `work`'s own call into libc allocates.
    /// `work` must not wait for the GIL, since the thread that has it may be waiting here.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Option<T>) -> R) -> Option<R> {
        let _shield = (!os::is_known_main_thread()).then(Uncancellable::new);
        let cell = self.cell();
        let mut tries = 0u32;
        loop {
            match cell.take() {
                Ok(held) => return Some(cell.lend(&held, work)),
                Err(owner) if owner == thread_pointer() => return None,
                Err(_) => back_off(&mut tries),
            }
        }
    }

    /// None if any thread holds the lock.
    pub fn try_with<R>(&self, work: impl FnOnce(&mut Option<T>) -> R) -> Option<R> {
        let cell = self.cell();
        cell.take().ok().map(|held| cell.lend(&held, work))
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.cell().owner.load(Relaxed) == thread_pointer()
    }

    /// In a forked child that has not used the lock yet: the parent's value, unless it was in use at the fork.
    pub fn inherit(&self) -> Option<T> {
        let cell = self.latest().filter(|cell| cell.forks != os::forks())?;
        cell.lend(&cell.take().ok()?, Option::take)
    }
}

#[cold]
fn back_off(tries: &mut u32) {
    *tries = tries.saturating_add(1);
    match tries {
        0..100 => std::hint::spin_loop(),
        100..200 => std::thread::yield_now(),
        _ => os::keeping_errno(|| std::thread::sleep(std::time::Duration::from_micros(100))),
    }
}
