//! NumPy's arrays of objects, as in a data frame's columns. They do not tell the cycle collector of their items.

use std::ffi::c_int;

use super::raw::{Raw, read};

/// Offsets in `PyArrayObject` and `PyArray_Descr`, which are the same in NumPy 1 and 2.
const DATA: usize = 16;
const RANK: usize = 24;
const SHAPE: usize = 32;
const DTYPE: usize = 56;
const FLAGS: usize = 64;
const TYPE_NUMBER: usize = 28;

const OBJECTS: c_int = 17;
const CONTIGUOUS: c_int = 0x1 | 0x2;
const OWNS_DATA: c_int = 0x4;

impl Raw {
    /// Nothing for any other object, or for a view, whose items are its base's. No code may run while they are read.
    pub(super) fn array_items(self) -> impl Iterator<Item = Self> {
        let is_array = self.kind().fixed_bytes() > FLAGS && self.kind().name() == "numpy.ndarray";
        // SAFETY: an array has these fields, keeps its dtype alive, and has one length for each of its axes.
        let extent = is_array.then(|| unsafe {
            let flags: c_int = self.field(FLAGS);
            let is_whole = flags & OWNS_DATA != 0 && flags & CONTIGUOUS != 0;
            let lengths =
                (0..self.field::<c_int>(RANK) as usize).map(|axis| read::<usize>(self.field(SHAPE), 8 * axis));
            let has_objects = is_whole && read::<c_int>(self.field(DTYPE), TYPE_NUMBER) == OBJECTS;
            (self.field::<usize>(DATA), if has_objects { lengths.product() } else { 0 })
        });
        let (data, count) = extent.unwrap_or_default();
        // SAFETY: the array owns that many slots in one block, each of which is null or holds a reference.
        (0..count).filter_map(move |index| unsafe { Self::new(read(data, 8 * index)) })
    }
}
