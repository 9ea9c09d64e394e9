//! What the hooks tell the layers above.

use std::ops::Range;
use std::sync::OnceLock;

use leakline_recording::closeup::MOST_DIMENSIONS;
use leakline_recording::{Asker, ElementType, Memory};

use crate::counters::Counter;
use crate::loader::Library;
use crate::os::{self, ThreadHandle};
use crate::page::SMALLEST_PAGE;
use crate::python::{Gil, Thread};
use crate::{arch, peek};

/// The top of the native stack of the thread that is in a hook. If the hook's caller is `operator new`, that one's
/// own caller is among these words. Unwinding would be exact, but takes locks.
#[derive(Clone, Copy)]
pub struct Callers<'a>(&'a usize);

impl Callers<'_> {
    const MOST_WORDS: usize = 24;

    /// # Safety
    /// `top` must be the address of a word of this thread's stack, in a frame that outlives the result.
    pub(crate) unsafe fn above(top: usize) -> Self {
        // SAFETY: by the caller's promise.
        Self(unsafe { &*(top as *const usize) })
    }

    pub fn words(self) -> impl Iterator<Item = usize> {
        let top = std::ptr::from_ref(self.0) as usize;
        let next_page = (top + 1).next_multiple_of(SMALLEST_PAGE);
        // SAFETY: these words lie in the same page as a word of this thread's stack.
        let read = |address| unsafe { (address as *const usize).read_volatile() };
        // The stack may end with this page, so the kernel is asked for the rest, if it is wanted.
        let beyond = std::iter::once_with(move || peek::words::<{ Callers::MOST_WORDS }>(next_page));
        let words = (top..next_page).step_by(size_of::<usize>()).map(read).chain(beyond.flatten().flatten());
        words.take(Self::MOST_WORDS).map(arch::without_signature)
    }
}

/// The return addresses on the calling thread's native stack, innermost first, up to the bytecode that led there.
///
/// This may wait for the loader's lock, whose holder may be in a hook, so no lock of the probe's may be held. In a
/// forked child that lock may be taken for good, and so nothing is given there.
pub fn native_stack() -> Vec<usize> {
    const MOST_FRAMES: usize = 48;
    unsafe extern "C" {
        fn _PyEval_EvalFrameDefault();
    }
    let mut addresses = Vec::new();
    let note = |frame: &backtrace::Frame| {
        let is_bytecode = std::ptr::addr_eq(frame.symbol_address(), _PyEval_EvalFrameDefault as *const ());
        addresses.extend((!is_bytecode).then_some(frame.ip() as usize));
        !is_bytecode && addresses.len() < MOST_FRAMES
    };
    if os::forks() == 0 {
        // SAFETY: on Linux this is `_Unwind_Backtrace`, which any number of threads may call at once.
        os::keeping_errno(|| unsafe { backtrace::trace_unsynchronized(note) });
    }
    addresses
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub address: usize,
    pub bytes: u64,
}

/// What a device's allocator says of itself.
#[derive(Clone, Copy)]
pub struct DeviceTotals {
    /// c10's number for the type of device.
    pub kind: u8,
    pub index: u8,
    pub allocated: u64,
    pub reserved: u64,
}

/// A request that a device could not meet.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub asker: Asker,
    pub index: u8,
    pub requested: u64,
    /// None if the driver could not be asked.
    pub room: Option<Room>,
}

#[derive(Clone, Copy, Default)]
pub struct Room {
    pub free: u64,
    pub size: u64,
}

/// What a call to CUDA's runtime or driver did, or is about to undo.
#[derive(Clone)]
pub enum DriverEvent {
    Allocated {
        block: Allocation,
        index: u8,
        asker: Asker,
    },
    /// The blocks that begin in this range go back.
    Freeing(Range<usize>),
    Refused(Refusal),
    /// The driver has allocated pinned pages, or has pinned pages that the caller had.
    Pinned {
        pages: Allocation,
        were_callers: bool,
    },
    PinningRefused,
    Unpinning(usize),
    /// A context ends, with all that was allocated in it.
    Resetting,
}

/// A tensor that an operator takes or returns.
#[derive(Clone, Copy)]
pub struct Operand {
    /// Of its storage.
    pub address: usize,
    pub storage_bytes: u64,
    pub elements: u64,
    pub element_type: ElementType,
    pub(crate) dimensions: Option<usize>,
    pub(crate) sizes: [u64; MOST_DIMENSIONS],
}

impl Operand {
    pub fn shape(&self) -> Option<&[u64]> {
        self.sizes.get(..self.dimensions?)
    }
}

/// `next_node` is the sequence number that the thread's next autograd node will get.
#[derive(Clone, Copy)]
pub enum OperatorEvent<'a> {
    /// One that no other operator has called.
    Starts {
        name: &'a str,
        inputs: &'a [Operand],
        next_node: u64,
    },
    /// That one calls another.
    Delegates {
        name: &'a str,
    },
    /// Any operator, with the number of those around it.
    Ends {
        name: &'a str,
        outputs: &'a [Operand],
        depth: u32,
        next_node: u64,
    },
    NodeStarts {
        name: &'a str,
    },
    NodeRuns {
        number: u64,
    },
    NodeEnds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TraceEvent {
    Call,
    /// With the address of the result, or zero.
    Return(usize),
    Other,
}

impl TraceEvent {
    pub fn is_return(self) -> bool {
        matches!(self, Self::Return(_))
    }
}

/// Unless a method is given the GIL, it is called in the middle of an allocation, in any thread. No method may panic.
pub trait Listener: Sync {
    fn tensor(&self, tensor: Allocation, memory: Memory);
    /// A block from `malloc` that is large enough for each to be told of.
    fn large_block(&self, block: Allocation, callers: Callers<'_>, counter: &Counter);
    /// A smaller block that took `counter` to its next sample.
    fn small_block(&self, block: Allocation, callers: Callers<'_>, counter: &Counter);
    /// One of Python's own allocations, when a sample or a call back is due. Bytecode can be read through `thread`.
    fn python_block(&self, block: Allocation, thread: Option<Thread<'_>>);
    /// A block that may be tracked is about to be freed. Returns its kind of memory, if it was tracked.
    fn freed(&self, address: usize) -> Option<Memory>;
    fn mapped(&self, pages: Allocation, callers: Callers<'_>);
    fn unmapped(&self, pages: Range<usize>);
    /// A device's allocator has handed out a block, and `totals` include it.
    fn device_tensor(&self, tensor: Allocation, totals: DeviceTotals);
    fn device_tensor_freed(&self, address: usize, totals: DeviceTotals);
    fn device_failed(&self, totals: DeviceTotals, refusal: Refusal);
    fn driver(&self, event: DriverEvent, callers: Callers<'_>);
    /// PyTorch gives a pinned block back by its `context`, and not by its address.
    fn pinned_tensor(&self, tensor: Allocation, context: usize);
    fn pinned_tensor_freed(&self, context: usize);
    /// Only while operators are followed.
    fn operator(&self, event: OperatorEvent<'_>);
    /// The libraries are these now.
    fn libraries(&self, libraries: &[Library]);
    /// The calling thread is about to start another.
    fn thread_starting(&self);
    /// That has been done, or has failed.
    fn thread_started(&self, thread: Option<ThreadHandle>);
    fn child_killed(&self, pid: u32, signal: i32);
    /// Python is about to call `_exit`.
    fn exiting(&self, gil: Option<Gil<'_>>);
    /// Python is about to replace the process with another program.
    fn replacing(&self);
    /// The safe point that was asked for.
    fn safe_point(&self, gil: Gil<'_>);
    /// Says whether to go on tracing.
    fn traced(&self, gil: Gil<'_>, event: TraceEvent) -> bool;
}

static LISTENER: OnceLock<&'static dyn Listener> = OnceLock::new();

/// The first listener stays for good.
pub(crate) fn register(listener: &'static dyn Listener) {
    LISTENER.get_or_init(|| listener);
}

#[inline]
pub(crate) fn tell<R>(event: impl FnOnce(&dyn Listener) -> R) -> Option<R> {
    LISTENER.get().map(|listener| event(*listener))
}
