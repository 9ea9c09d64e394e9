//! Host memory that is pinned for a device.

use leakline_recording::Memory;
use leakline_runtime::listener::Allocation;
use rustc_hash::FxHashMap;

use crate::Ledger;
use crate::natives::NativeId;
use crate::sites::Source;

/// A stretch that the driver has pinned.
#[derive(Clone, Copy)]
struct Pages {
    bytes: u64,
    /// Whether it is a block from `malloc` that has turned out to serve PyTorch's allocator of pinned memory.
    is_taken_from_heap: bool,
    were_callers: bool,
}

#[derive(Default)]
pub(crate) struct Pinned {
    pub(crate) live: i64,
    /// What the hooks of `malloc` count too.
    pub(crate) taken_from_heap: i64,
    pages: FxHashMap<usize, Pages>,
    /// The address of each tensor's data, by its context.
    tensors: FxHashMap<usize, usize>,
}

impl Ledger {
    /// Pages that the caller had stay in the books as what they were.
    pub(crate) fn pages_pinned(&mut self, pages: Allocation, were_callers: bool, native: Option<NativeId>) {
        self.pinned.pages.insert(pages.address, Pages { bytes: pages.bytes, is_taken_from_heap: false, were_callers });
        if !were_callers {
            self.track(pages.address, pages.bytes, Source { memory: Memory::Pinned, native }, true);
        }
    }

    pub(crate) fn pages_unpinned(&mut self, address: usize) {
        match self.pinned.pages.remove(&address) {
            Some(Pages { is_taken_from_heap: true, bytes, .. }) => self.pinned.taken_from_heap -= bytes as i64,
            Some(Pages { were_callers: false, .. }) => drop(self.forget(address)),
            _ => {}
        }
    }

    pub fn pinned_tensor(&mut self, mut tensor: Allocation, context: usize) {
        // The allocator rounds a size up to a power of two. A larger stretch is one that it cuts many blocks from.
        if let Some(pages) = self.pinned.pages.get_mut(&tensor.address) {
            tensor.bytes = if pages.bytes / 2 < tensor.bytes { pages.bytes } else { tensor.bytes };
            if pages.were_callers && !std::mem::replace(&mut pages.is_taken_from_heap, true) {
                self.pinned.taken_from_heap += pages.bytes as i64;
            }
        }
        self.pinned.tensors.insert(context, tensor.address);
        self.tensor(tensor, Memory::Pinned);
    }

    pub fn pinned_tensor_freed(&mut self, context: usize) {
        self.pinned.tensors.remove(&context).and_then(|address| self.forget(address));
    }
}
