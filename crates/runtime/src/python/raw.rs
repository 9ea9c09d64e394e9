//! An object by its address alone. Whoever makes one answers for its staying alive, so it never leaves this module's parent.

use std::ffi::{CStr, c_ulong};
use std::ptr::NonNull;

use pyo3::ffi;

use super::interpreter::layout;
use super::layout::type_object;

/// Longer text is cut.
const LONGEST_TEXT: usize = 4096;

/// # Safety
/// `base + offset` must be the address of a readable `T`.
#[inline]
pub(super) unsafe fn read<T>(base: usize, offset: usize) -> T {
    // SAFETY: by the caller's promise.
    unsafe { ((base + offset) as *const T).read() }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(super) struct Raw(NonNull<ffi::PyObject>);

impl Raw {
    /// # Safety
    /// `pointer` must be null, or an object that stays alive while the result is used.
    #[inline]
    pub(super) unsafe fn new(pointer: *mut ffi::PyObject) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    #[inline]
    pub(super) fn pointer(self) -> *mut ffi::PyObject {
        self.0.as_ptr()
    }

    #[inline]
    pub(super) fn address(self) -> usize {
        self.0.as_ptr() as usize
    }

    /// # Safety
    /// The object must have a `T` at that offset.
    #[inline]
    pub(super) unsafe fn field<T>(self, offset: usize) -> T {
        // SAFETY: by the caller's promise.
        unsafe { read(self.address(), offset) }
    }

    /// The low half of the count, which is all of it in some versions.
    #[inline]
    pub(super) fn references(self) -> u32 {
        // SAFETY: every object starts with its count.
        unsafe { self.field(0) }
    }

    #[inline]
    pub(super) fn kind(self) -> Kind {
        // SAFETY: every object has its type there, and keeps it alive.
        Kind(unsafe { self.field(8) })
    }

    #[inline]
    pub(super) fn as_kind(self) -> Option<Kind> {
        self.is_a(ffi::Py_TPFLAGS_TYPE_SUBCLASS).then_some(Kind(self))
    }

    #[inline]
    pub(super) fn is_a(self, flags: c_ulong) -> bool {
        // SAFETY: every type has flags.
        unsafe { self.kind().0.field::<c_ulong>(type_object::FLAGS) & flags != 0 }
    }

    /// The word after the header, if the object has one: the length of most sized objects.
    #[inline]
    pub(super) fn first_word(self) -> usize {
        // SAFETY: the object is that large.
        if self.kind().fixed_bytes() >= 24 { unsafe { self.field(16) } } else { 0 }
    }

    /// Where a string or a collection has its length. A set's first word also counts the members that have left it.
    #[inline]
    pub(super) fn length_offset(self) -> usize {
        const NO_SET: c_ulong = ffi::Py_TPFLAGS_UNICODE_SUBCLASS
            | ffi::Py_TPFLAGS_LIST_SUBCLASS
            | ffi::Py_TPFLAGS_TUPLE_SUBCLASS
            | ffi::Py_TPFLAGS_DICT_SUBCLASS;
        let set = &raw const ffi::PySet_Type as usize;
        if !self.is_a(NO_SET) && self.kind().lineage().any(|kind| kind.0.address() == set) { 24 } else { 16 }
    }

    #[inline]
    pub(super) fn length(self) -> usize {
        let offset = self.length_offset();
        // SAFETY: the object is that large.
        if self.kind().fixed_bytes() > offset { unsafe { self.field(offset) } } else { 0 }
    }

    /// The characters of a string. They never change, so this needs no GIL.
    pub(super) fn text(self) -> Option<String> {
        const COMPACT: u32 = 1 << 5;
        const ASCII: u32 = 1 << 6;
        // SAFETY: a string has its state there.
        let state: u32 = self.is_a(ffi::Py_TPFLAGS_UNICODE_SUBCLASS).then(|| unsafe { self.field(32) })?;
        (state & COMPACT != 0).then_some(())?;
        let start = if state & ASCII == 0 { layout().other_text } else { layout().ascii_text };
        let mut bytes = Vec::with_capacity(self.first_word().min(LONGEST_TEXT));
        for index in 0..self.first_word().min(LONGEST_TEXT) {
            // SAFETY: a compact string has its characters there, in the width that its state gives.
            let code = unsafe {
                match state >> 2 & 7 {
                    1 => self.field::<u8>(start + index).into(),
                    2 => self.field::<u16>(start + 2 * index).into(),
                    _ => self.field::<u32>(start + 4 * index),
                }
            };
            match char::from_u32(code) {
                Some(character) => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                // A surrogate, which is how Python keeps a byte of a path that it could not decode.
                None => bytes.push(code as u8 | 0x80),
            }
        }
        Some(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    pub(super) fn bytes(self) -> Option<Vec<u8>> {
        self.is_a(ffi::Py_TPFLAGS_BYTES_SUBCLASS).then_some(())?;
        // SAFETY: a bytes object has that many there.
        Some((0..self.first_word()).map(|index| unsafe { self.field(32 + index) }).collect())
    }

    /// The address of a slot of a list or a tuple, as long as that is not resized.
    #[inline]
    pub(super) fn sequence_slot(self, index: usize) -> Option<usize> {
        let start = if self.is_a(ffi::Py_TPFLAGS_LIST_SUBCLASS) {
            // SAFETY: a list has the address of its items there.
            unsafe { self.field(24) }
        } else {
            self.is_a(ffi::Py_TPFLAGS_TUPLE_SUBCLASS).then(|| self.address() + layout().tuple_items)?
        };
        (index < self.first_word()).then_some(start + 8 * index)
    }

    /// The items of a list or a tuple. Each must be used before the sequence can change.
    pub(super) fn sequence_items(self) -> impl Iterator<Item = Option<Self>> {
        // SAFETY: each slot is found afresh, and holds null or an object that the sequence keeps alive.
        (0..).map_while(move |index| self.sequence_slot(index)).map(|slot| unsafe { read(slot, 0) })
    }
}

/// A type.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Kind(Raw);

impl Kind {
    #[inline]
    pub(super) fn object(self) -> Raw {
        self.0
    }

    /// As C has it, which for a builtin type includes the module.
    pub(super) fn name(self) -> String {
        // SAFETY: every type has a name, which is a C string.
        unsafe { CStr::from_ptr(self.0.field(type_object::NAME)) }.to_string_lossy().into_owned()
    }

    /// The size of an instance without its items.
    #[inline]
    pub(super) fn fixed_bytes(self) -> usize {
        // SAFETY: every type has this field.
        unsafe { self.0.field(type_object::BASIC_SIZE) }
    }

    /// Itself, and the bases that give it its layout.
    pub(super) fn lineage(self) -> impl Iterator<Item = Self> {
        // SAFETY: every type has this field, and keeps its base alive.
        std::iter::successors(Some(self), |kind| unsafe { kind.0.field(type_object::BASE) })
    }
}
