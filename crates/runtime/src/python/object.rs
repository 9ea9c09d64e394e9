//! A checked view of a Python object. Only `attribute`, `call`, `get_for` and `describe` can run Python code.

use std::ffi::{CStr, c_char, c_int};
use std::hash::{Hash, Hasher};
use std::ptr::null_mut;

use pyo3::ffi;

use super::layout::type_object;
use super::raw::{Kind, Raw};
use super::scope::Scope;

unsafe extern "C" {
    fn PyObject_IS_GC(object: *mut ffi::PyObject) -> c_int;
    fn _PyObject_GetDictPtr(object: *mut ffi::PyObject) -> *mut *mut ffi::PyObject;
}

/// An object that its scope keeps alive.
#[derive(Clone, Copy)]
pub struct Obj<'s> {
    pub(super) raw: Raw,
    pub(super) scope: &'s Scope,
}

impl PartialEq for Obj<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Obj<'_> {}

impl Hash for Obj<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

impl Scope {
    #[inline]
    pub(super) fn adopt(&self, raw: Raw) -> Obj<'_> {
        self.pin(raw);
        Obj { raw, scope: self }
    }

    /// # Safety
    /// `pointer` must be null or a live object.
    pub(super) unsafe fn borrowed(&self, pointer: *mut ffi::PyObject) -> Option<Obj<'_>> {
        // SAFETY: by the caller's promise.
        unsafe { Raw::new(pointer) }.map(|raw| self.adopt(raw))
    }

    /// Takes the result of a call. A failure's exception is cleared.
    ///
    /// # Safety
    /// `pointer` must be null or a new reference.
    pub(super) unsafe fn returned(&self, pointer: *mut ffi::PyObject) -> Option<Obj<'_>> {
        // SAFETY: by the caller's promise; the GIL is held.
        unsafe {
            let Some(raw) = Raw::new(pointer) else {
                ffi::PyErr_Clear();
                return None;
            };
            self.take_over(raw);
            Some(Obj { raw, scope: self })
        }
    }

    pub fn none(&self) -> Obj<'_> {
        // SAFETY: None lives as long as the interpreter.
        unsafe { self.borrowed(ffi::Py_None()) }.expect("None exists")
    }

    pub fn string(&self, text: &str) -> Option<Obj<'_>> {
        // SAFETY: the bytes are UTF-8 of that length, and the result is a new reference or null.
        unsafe { self.returned(ffi::PyUnicode_FromStringAndSize(text.as_ptr().cast(), text.len() as isize)) }
    }

    pub fn integer(&self, value: i64) -> Option<Obj<'_>> {
        // SAFETY: the result is a new reference or null.
        unsafe { self.returned(ffi::PyLong_FromLong(value)) }
    }

    /// `sys.modules`.
    pub fn modules(&self) -> Option<Obj<'_>> {
        // SAFETY: the interpreter keeps this dictionary alive.
        unsafe { self.borrowed(ffi::PyImport_GetModuleDict()) }
    }
}

/// `PyMemberDef`.
#[repr(C)]
struct MemberDefinition {
    name: *const c_char,
    kind: c_int,
    offset: usize,
    flags: c_int,
    doc: *const c_char,
}

/// A `__slots__` entry or a C member that holds an object.
pub(super) struct Member {
    name: *const c_char,
    pub(super) slot: usize,
    pub(super) value: usize,
}

impl<'s> Obj<'s> {
    pub fn scope(self) -> &'s Scope {
        self.scope
    }

    #[inline]
    pub fn address(self) -> usize {
        self.raw.address()
    }

    /// Starts loading the object's header, for a walk that would otherwise spend its time waiting for memory.
    #[inline]
    pub fn prefetch(self) {
        crate::arch::prefetch(self.address());
    }

    /// Those that the program has.
    #[inline]
    pub fn references(self) -> u32 {
        self.scope.references(self.raw)
    }

    #[inline]
    pub fn kind_address(self) -> usize {
        self.raw.kind().object().address()
    }

    /// The name of its type as C has it, which for a builtin type includes the module.
    pub fn type_name(self) -> String {
        self.raw.kind().name()
    }

    /// Its type, and the bases that give that its layout.
    pub fn lineage(self) -> Vec<Self> {
        self.raw.kind().lineage().map(|kind| self.scope.adopt(kind.object())).collect()
    }

    /// Its type and all of that one's bases, in the order in which attributes are looked up.
    pub fn classes(self) -> Vec<Self> {
        // SAFETY: every type has this field, which holds null or a tuple that the type keeps alive.
        let order = unsafe { self.scope.borrowed(self.raw.kind().object().field(type_object::RESOLUTION_ORDER)) };
        order.map_or_else(|| self.lineage(), |order| order.sequence_items().collect())
    }

    /// None unless the object is itself a type.
    pub fn class_name(self) -> Option<String> {
        self.raw.as_kind().map(Kind::name)
    }

    /// Its size without its items.
    pub fn fixed_bytes(self) -> usize {
        self.raw.kind().fixed_bytes()
    }

    /// The word after the header, or zero: the length of most sized objects, and an array's data.
    #[inline]
    pub fn first_word(self) -> usize {
        self.raw.first_word()
    }

    /// Meaningful only for strings and collections.
    #[inline]
    pub fn length(self) -> usize {
        self.raw.length()
    }

    /// Where the object has that length, for reading it later without a reference.
    pub fn length_offset(self) -> usize {
        self.raw.length_offset()
    }

    /// The words of the object's fixed part, after its header.
    pub fn words(self) -> Vec<usize> {
        // Compact strings and tuples' subtypes may be smaller than their type says.
        let flags = ffi::Py_TPFLAGS_UNICODE_SUBCLASS | ffi::Py_TPFLAGS_TYPE_SUBCLASS;
        let count = if self.raw.is_a(flags) { 0 } else { self.fixed_bytes() / 8 };
        // SAFETY: the object is that large.
        (2..count).map(|word| unsafe { self.raw.field(8 * word) }).collect()
    }

    pub fn is_none(self) -> bool {
        // SAFETY: this only takes None's address.
        self.raw.pointer() == unsafe { ffi::Py_None() }
    }

    pub fn is_dict(self) -> bool {
        self.raw.is_a(ffi::Py_TPFLAGS_DICT_SUBCLASS)
    }

    /// A list or a tuple.
    pub fn is_sequence(self) -> bool {
        self.raw.is_a(ffi::Py_TPFLAGS_LIST_SUBCLASS | ffi::Py_TPFLAGS_TUPLE_SUBCLASS)
    }

    #[inline]
    pub fn is_collectable(self) -> bool {
        // SAFETY: the object is alive.
        unsafe { PyObject_IS_GC(self.raw.pointer()) != 0 }
    }

    /// The characters of a string, up to 4,096.
    pub fn text(self) -> Option<String> {
        self.raw.text()
    }

    pub fn integer(self) -> Option<i64> {
        let mut overflow = 0;
        self.raw.is_a(ffi::Py_TPFLAGS_LONG_SUBCLASS).then_some(())?;
        // SAFETY: it is an int, so this cannot fail or call `__index__`.
        let value = unsafe { ffi::PyLong_AsLongAndOverflow(self.raw.pointer(), &raw mut overflow) };
        (overflow == 0).then_some(value)
    }

    /// The dict of a class's or an instance's own attributes. This makes it, if the values lay inline until now.
    pub fn attributes(self) -> Option<Self> {
        // SAFETY: each slot holds null or a dict which the object keeps alive.
        unsafe {
            self.scope.borrowed(match self.raw.as_kind() {
                Some(_) => self.raw.field(type_object::DICT),
                None => *_PyObject_GetDictPtr(self.raw.pointer()).as_ref()?,
            })
        }
    }

    pub(super) fn members(self) -> Vec<Member> {
        const HOLD_OBJECTS: [c_int; 2] = [6, 16];
        let mut members = Vec::new();
        for kind in self.raw.kind().lineage() {
            // SAFETY: a type's member table is null or ends with a null name, and its offsets lie within an instance.
            unsafe {
                let mut next: *const MemberDefinition = kind.object().field(type_object::MEMBERS);
                while let Some(member) = next.as_ref().filter(|member| !member.name.is_null()) {
                    if HOLD_OBJECTS.contains(&member.kind) {
                        let (slot, value) = (self.address() + member.offset, self.raw.field(member.offset));
                        members.push(Member { name: member.name, slot, value });
                    }
                    next = next.add(1);
                }
            }
        }
        members
    }

    /// The name of the `__slots__` entry or C member that holds `value`.
    pub fn member_name(self, value: Self) -> Option<String> {
        let member = self.members().into_iter().find(|member| member.value == value.address())?;
        // SAFETY: a member's name is a C string that lives as long as the type.
        Some(unsafe { CStr::from_ptr(member.name) }.to_string_lossy().into_owned())
    }

    /// An ordinary attribute lookup, for objects whose type is not the program's.
    pub fn attribute(self, name: &CStr) -> Option<Self> {
        // SAFETY: the object is alive, and the result is a new reference or null.
        unsafe { self.scope.returned(ffi::PyObject_GetAttrString(self.raw.pointer(), name.as_ptr())) }
    }

    pub fn call<const N: usize>(self, arguments: [Self; N]) -> Option<Self> {
        const { assert!(N <= 3) };
        let argument = |index: usize| arguments.get(index).map_or(null_mut(), |argument| argument.raw.pointer());
        let (function, end) = (self.raw.pointer(), null_mut::<ffi::PyObject>());
        // SAFETY: the objects are alive, the list ends with null, and the result is a new reference or null.
        unsafe {
            self.scope.returned(ffi::PyObject_CallFunctionObjArgs(function, argument(0), argument(1), argument(2), end))
        }
    }

    /// Of a descriptor of a builtin type: its value for `instance`, whatever a subclass puts in its place.
    pub fn get_for(self, instance: Self) -> Option<Self> {
        // SAFETY: every type has this field. A descriptor checks the instance's type, and returns a new reference or null.
        unsafe {
            let get = self.raw.kind().object().field::<Option<ffi::descrgetfunc>>(type_object::DESCRIPTOR_GET)?;
            self.scope.returned(get(self.raw.pointer(), instance.raw.pointer(), instance.raw.kind().object().pointer()))
        }
    }

    /// `str(self)`.
    pub fn describe(self) -> Option<String> {
        // SAFETY: the object is alive, and the result is a new reference or null.
        unsafe { self.scope.returned(ffi::PyObject_Str(self.raw.pointer())) }?.text()
    }
}
