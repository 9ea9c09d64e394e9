//! Frames and code objects, read straight from memory.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::Range;

use pyo3::ffi;

use super::interpreter::{interpreter, layout};
use super::layout::FIRST_INTERNAL_OWNER;
use super::raw::{Raw, read};

unsafe extern "C" {
    static PyCode_Type: u8;
    fn PyCode_Addr2Line(code: usize, byte_offset: c_int) -> c_int;
}

/// Where a frame was when it was seen. Its addresses are only for comparing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub frame: usize,
    pub code: usize,
    /// The instruction being run, in code units.
    pub offset: u32,
}

/// A frame that holds still for `'a`.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    place: Place,
    lasts: PhantomData<&'a *const ()>,
}

impl<'a> Frame<'a> {
    /// None for the interpreter's own frames.
    ///
    /// # Safety
    /// `address` must be an interpreter frame that stays alive, with its slots, for `'a`.
    #[inline]
    pub(super) unsafe fn at(address: usize) -> Option<Self> {
        let layout = layout();
        // SAFETY: these are the frame's fields. Only an entry frame, which is skipped first, lacks a live executable.
        unsafe {
            if layout.owner.is_some_and(|owner| read::<u8>(address, owner) >= FIRST_INTERNAL_OWNER) {
                return None;
            }
            let code = read::<usize>(address, layout.code) & !layout.tag_bits;
            if code == 0 || read::<usize>(code, 8) != &raw const PyCode_Type as usize {
                return None;
            }
            // From 3.13 a shim frame, whose code is read-only, lies above each `__init__`. Its file is its name.
            if read::<usize>(code, layout.file) == read::<usize>(code, layout.name) {
                return None;
            }
            let offset = match layout.frame_data {
                None => read::<c_int>(address, layout.position).max(0) as usize,
                Some(_) => read::<usize>(address, layout.position).saturating_sub(code + layout.instructions) / 2,
            };
            Some(Self { place: Place { frame: address, code, offset: offset as u32 }, lasts: PhantomData })
        }
    }

    #[inline]
    pub fn place(self) -> Place {
        self.place
    }

    #[inline]
    pub fn code(self) -> Code<'a> {
        Code { address: self.place.code, lasts: PhantomData }
    }

    pub fn line(self) -> u32 {
        self.code().line(self.place.offset)
    }

    /// Whether it has run none of its body yet.
    pub fn is_at_its_start(self) -> bool {
        self.place.offset == 0 || self.line() == self.code().first_line()
    }

    pub(super) fn globals(self) -> Option<Raw> {
        // SAFETY: a frame's function keeps its globals alive.
        unsafe { Raw::new(read(self.place.frame, layout().globals)) }
    }

    /// The address of a slot. Variables come first, and then the stack of values.
    pub(super) fn slot(self, index: usize) -> usize {
        self.place.frame + layout().locals + 8 * index
    }

    /// `slots` must be among those of the frame's code.
    #[inline]
    fn words(self, slots: Range<usize>) -> impl Iterator<Item = usize> {
        // SAFETY: a frame has room for all of its code's slots.
        slots.map(move |index| unsafe { read::<usize>(self.slot(index), 0) })
    }

    /// The bits in the slots of its variables.
    #[inline]
    pub fn variable_words(self) -> impl Iterator<Item = usize> {
        self.words(0..self.code().variable_count())
    }

    /// The bits in its stack of values, which may be left over from objects that are gone.
    #[inline]
    pub fn stack_words(self) -> impl Iterator<Item = usize> {
        let variables = self.code().variable_count();
        self.words(variables..variables + self.code().stack_size())
    }

    /// The address of its first variable's value, which for a method is `self`. It is only for comparing.
    pub fn first_variable(self) -> Option<usize> {
        address_in(self.variable_words().next()?)
    }

    /// Needs the GIL.
    pub(super) fn variable(self, index: usize) -> Option<Raw> {
        // SAFETY: a variable's slot holds null, a tagged integer or a live object.
        unsafe { Raw::new(address_in(self.variable_words().nth(index)?)? as *mut _) }
    }
}

/// None for an empty slot or a tagged integer.
#[inline]
pub(super) fn address_in(slot: usize) -> Option<usize> {
    let tags = layout().tag_bits;
    (slot != 0 && slot & tags & 2 == 0).then_some(slot & !tags)
}

/// A code object that stays alive for `'a`. What is read of it never changes, and so needs no GIL.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    address: usize,
    lasts: PhantomData<&'a *const ()>,
}

impl Code<'_> {
    /// # Safety
    /// `object` must stay alive while the result is used.
    pub(super) unsafe fn of(object: Raw) -> Option<Self> {
        let is_code = object.kind().object().address() == &raw const PyCode_Type as usize;
        is_code.then_some(Self { address: object.address(), lasts: PhantomData })
    }

    #[inline]
    pub fn address(self) -> usize {
        self.address
    }

    /// `offset` must be that of one of the layout's fields, and `T` no larger than the field.
    #[inline]
    fn field<T>(self, offset: usize) -> T {
        // SAFETY: the code object is alive, and has such a field.
        unsafe { read(self.address, offset) }
    }

    #[inline]
    fn object(self, offset: usize) -> Option<Raw> {
        // SAFETY: the code object keeps the objects in its fields alive.
        unsafe { Raw::new(self.field(offset)) }
    }

    fn text(self, offset: usize) -> String {
        self.object(offset).and_then(Raw::text).unwrap_or_default()
    }

    pub fn file(self) -> String {
        self.text(layout().file)
    }

    pub fn name(self) -> String {
        self.text(layout().name)
    }

    pub fn qualified_name(self) -> String {
        self.text(layout().qualified_name)
    }

    pub fn first_line(self) -> u32 {
        self.field(layout().first_line)
    }

    /// Tells this code from another that is later given the same address.
    #[inline]
    pub fn fingerprint(self) -> usize {
        let layout = layout();
        let names = [layout.name, layout.file, layout.local_names[0]].map(|offset| self.field::<usize>(offset));
        let sizes = [self.field(16), self.stack_size(), self.first_line() as usize];
        names.into_iter().chain(sizes).fold(0, |digest, word| digest.rotate_left(11) ^ word)
    }

    /// The line of an instruction, or the first line if there is no such instruction.
    pub fn line(self, offset: u32) -> u32 {
        let units = match layout().frame_data {
            None => self.object(layout().instructions).map_or(0, Raw::first_word) / 2,
            Some(_) => self.field(16),
        };
        // SAFETY: the instruction exists, and this only reads the code's line table.
        let line = ((offset as usize) < units).then(|| unsafe { PyCode_Addr2Line(self.address, 2 * offset as c_int) });
        line.and_then(|line| u32::try_from(line).ok()).unwrap_or_else(|| self.first_line())
    }

    #[inline]
    fn name_tuples(self) -> impl Iterator<Item = Raw> {
        layout().local_names.iter().filter_map(move |&offset| self.object(offset))
    }

    #[inline]
    pub(super) fn variable_count(self) -> usize {
        self.name_tuples().map(Raw::first_word).sum()
    }

    pub fn variable_name(self, index: usize) -> Option<String> {
        self.name_tuples().flat_map(Raw::sequence_items).nth(index)??.text()
    }

    #[inline]
    fn stack_size(self) -> usize {
        self.field::<u32>(layout().stack_size) as usize
    }

    /// The instructions as compiled, without specialisation. This allocates no container.
    ///
    /// # Safety
    /// The GIL must be held.
    pub(super) unsafe fn bytecode(self) -> Option<Vec<u8>> {
        match interpreter().get_bytecode {
            0 => self.object(layout().instructions)?.bytes(),
            // SAFETY: this is PyCode_GetCode's signature, and it returns a new reference or null.
            function => unsafe {
                let function: unsafe extern "C" fn(usize) -> *mut ffi::PyObject = std::mem::transmute(function);
                let Some(object) = Raw::new(function(self.address)) else {
                    ffi::PyErr_Clear();
                    return None;
                };
                let bytes = object.bytes();
                ffi::Py_DecRef(object.pointer());
                bytes
            },
        }
    }
}
