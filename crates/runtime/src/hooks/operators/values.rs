//! The tensors that an operator takes and returns, read straight from PyTorch's structures.
//!
//! Releases keep them in different places. Each place is therefore searched for first, with reads that cannot fault, and is
//! believed only where a tensor's sizes, its count of elements and its storage all agree.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use leakline_recording::ElementType;
use leakline_recording::closeup::MOST_DIMENSIONS;

use crate::hooks::hook::Real;
use crate::listener::{Allocation, Operand};
use crate::peek;

pub(super) static INPUT_COUNT: Real = Real::named(c"_ZNK2at14RecordFunction10num_inputsEv");
pub(super) static OUTPUT_COUNT: Real = Real::named(c"_ZNK2at14RecordFunction11num_outputsEv");

/// The offsets of a call's inputs and its outputs, and of a tensor's number of dimensions. Zero until they are found.
static INPUTS: AtomicUsize = AtomicUsize::new(0);
static OUTPUTS: AtomicUsize = AtomicUsize::new(0);
static DIMENSIONS: AtomicUsize = AtomicUsize::new(0);
static SEARCHES: AtomicU32 = AtomicU32::new(0);
const MOST_SEARCHES: u32 = 2000;

const WORD: usize = size_of::<usize>();
/// `c10::IValue` is a payload and a tag.
const VALUE: usize = 2 * WORD;
const TENSOR_TAG: u32 = 1;
/// A tensor has its storage there, a storage its data, and a list its items: after a table and the counts of references.
const FIRST_FIELD: usize = 2 * WORD;
const STORAGE_BYTES: usize = 6 * WORD;
/// From a tensor's number of dimensions, past its sizes, its strides and its offset.
const ELEMENTS: usize = (2 + 2 * MOST_DIMENSIONS) * WORD;
const ELEMENT_TYPE: usize = ELEMENTS + WORD;
/// The operators whose first input is a list of tensors that matters, and how many of those are read.
const JOINERS: [&str; 4] = ["aten::cat", "aten::concat", "aten::concatenate", "aten::stack"];
const MOST_IN_LIST: usize = 256;

pub(super) fn is_unreadable() -> bool {
    SEARCHES.load(Relaxed) > MOST_SEARCHES
}

/// None for any other value, and for a tensor that has no memory.
fn tensor_in(value: usize, dimensions_at: usize, read: impl Fn(usize) -> Option<usize>) -> Option<Operand> {
    let tensor = (read(value.wrapping_add(WORD))? as u32 == TENSOR_TAG).then(|| read(value))??;
    let storage = read(tensor.wrapping_add(FIRST_FIELD)).filter(|&storage| storage != 0)?;
    let (address, fields) =
        (read(storage.wrapping_add(FIRST_FIELD)).filter(|&data| data != 0)?, tensor + dimensions_at);
    // With more dimensions, the sizes lie elsewhere.
    let dimensions = read(fields).filter(|&count| count <= MOST_DIMENSIONS);
    let mut sizes = [0; MOST_DIMENSIONS];
    for (at, size) in sizes.iter_mut().enumerate().take(dimensions.unwrap_or(0)) {
        *size = read(fields + (1 + at) * WORD)? as u64;
    }
    Some(Operand {
        address,
        storage_bytes: read(storage + STORAGE_BYTES)? as u64,
        elements: read(fields + ELEMENTS)? as u64,
        element_type: ElementType(read(fields + ELEMENT_TYPE)? as u8),
        dimensions,
        sizes,
    })
}

/// The storage of the `TensorImpl` at `address`. Asking Python for that would leave an object behind, for as long as it lives.
///
/// None if it has no memory, or if no operator has shown the layout yet.
pub fn storage_of(address: usize) -> Option<Allocation> {
    let storage = known(&DIMENSIONS).and_then(|_| peek::word(address.wrapping_add(FIRST_FIELD)))?;
    let fields: [usize; STORAGE_BYTES / WORD + 1] = peek::words(storage)?;
    let (address, bytes) = (fields[FIRST_FIELD / WORD], fields[STORAGE_BYTES / WORD] as u64);
    (address != 0 && bytes > 0).then_some(Allocation { address, bytes })
}

fn fills_its_storage(tensor: Operand) -> bool {
    let product = tensor.shape().and_then(|shape| shape.iter().try_fold(1u64, |all, &size| all.checked_mul(size)));
    let bytes = tensor.element_type.bytes().and_then(|each| each.checked_mul(tensor.elements));
    tensor.elements > 1 && product == Some(tensor.elements) && bytes == Some(tensor.storage_bytes)
}

/// A `RecordFunction` that is in flight.
#[derive(Clone, Copy)]
pub(super) struct Call(usize);

impl Call {
    /// # Safety
    /// There must be one at `address` for as long as the result is used.
    pub(super) unsafe fn at(address: usize) -> Self {
        Self(address)
    }

    /// Inputs are a pointer and a length.
    pub(super) fn inputs(self, name: &str) -> Vec<Operand> {
        let mut tensors = self.tensors(&INPUTS, &INPUT_COUNT, |_, length| length);
        if JOINERS.contains(&name) {
            tensors.extend(self.first_list().into_iter().flatten());
        }
        tensors
    }

    /// Outputs are a pointer and an end.
    pub(super) fn outputs(self) -> Vec<Operand> {
        self.tensors(&OUTPUTS, &OUTPUT_COUNT, |start, end| end.wrapping_sub(start) / VALUE)
    }

    /// For one of autograd's nodes: its sequence number, which lies just before the inputs.
    pub(super) fn node_number(self) -> Option<u64> {
        // SAFETY: the call has its inputs at that offset, and so has this word too.
        known(&INPUTS).map(|offset| unsafe { word(self.0 + offset - WORD) } as u64)
    }

    fn tensors(self, offset: &AtomicUsize, counter: &Real, length: fn(usize, usize) -> usize) -> Vec<Operand> {
        let found = known(offset).or_else(|| self.search(counter, length).inspect(|&at| offset.store(at, Relaxed)));
        let Some((offset, dimensions_at)) = found.zip(known(&DIMENSIONS)) else { return Vec::new() };
        // SAFETY: the search has shown this layout. The call keeps its values alive, and they their tensors' parts.
        unsafe {
            let start = word(self.0 + offset);
            let values = (0..length(start, word(self.0 + offset + WORD))).map(|at| start + at * VALUE);
            values.filter_map(|value| tensor_in(value, dimensions_at, |address| Some(word(address)))).collect()
        }
    }

    /// The offset of a list that has as many values as `counter` says, and a sound tensor first.
    #[cold]
    fn search(self, counter: &Real, length: fn(usize, usize) -> usize) -> Option<usize> {
        (SEARCHES.fetch_add(1, Relaxed) < MOST_SEARCHES).then_some(())?;
        // SAFETY: both counters have this signature, and only read the call.
        let count = unsafe { counter.get::<unsafe extern "C" fn(usize) -> usize>()(self.0) };
        let words: [usize; 48] = peek::words(self.0).filter(|_| count > 0)?;
        let mut lists = words.windows(2).enumerate().filter(|(_, pair)| length(pair[0], pair[1]) == count);
        lists.find_map(|(at, pair)| {
            let is_sound = |&offset: &usize| tensor_in(pair[0], offset, peek::word).is_some_and(fills_its_storage);
            DIMENSIONS.store((6..10).map(|word| word * WORD).find(is_sound)?, Relaxed);
            Some(at * WORD)
        })
    }

    /// A list's tag differs between releases, so nothing here is taken on trust.
    fn first_list(self) -> Option<impl Iterator<Item = Operand>> {
        let (list, dimensions_at) = (peek::word(peek::word(self.0 + known(&INPUTS)?)?)?, known(&DIMENSIONS)?);
        let [start, end] = peek::words(list.wrapping_add(FIRST_FIELD))?;
        let values = (start..end).step_by(VALUE).take(MOST_IN_LIST);
        Some(values.filter_map(move |value| tensor_in(value, dimensions_at, peek::word)))
    }
}

fn known(offset: &AtomicUsize) -> Option<usize> {
    Some(offset.load(Relaxed)).filter(|&offset| offset != 0)
}

/// # Safety
/// `address` must be that of a word which can be read.
unsafe fn word(address: usize) -> usize {
    // SAFETY: by the caller's promise.
    unsafe { (address as *const usize).read_volatile() }
}
