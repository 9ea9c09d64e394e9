//! What objects refer to. A search hands out only what it finds, so a huge container costs time and no memory.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;

use pyo3::ffi;

use super::layout::type_object;
use super::object::Obj;
use super::raw::{Raw, read};
use super::scope::Scope;

/// What can be told of a referent before it is handed out.
#[derive(Clone, Copy)]
pub struct Referent {
    pub address: usize,
    pub references: u32,
}

struct Entry {
    key: Raw,
    value: Raw,
}

impl Obj<'_> {
    /// `visit` says whether to go on, and must not change any object.
    #[inline]
    fn traverse<F: FnMut(Raw) -> bool>(self, mut visit: F) {
        unsafe extern "C" fn each<F: FnMut(Raw) -> bool>(child: *mut ffi::PyObject, visit: *mut c_void) -> c_int {
            // SAFETY: `visit` is the closure passed below, and the parent keeps the child alive.
            unsafe { Raw::new(child).is_some_and(|child| !(*visit.cast::<F>())(child)).into() }
        }
        // SAFETY: every type has this field, and the collector makes this same call on any collectable object.
        unsafe {
            let traverse: Option<ffi::traverseproc> = self.raw.kind().object().field(type_object::TRAVERSE);
            if let Some(traverse) = traverse.filter(|_| self.is_collectable()) {
                traverse(self.raw.pointer(), each::<F>, (&raw mut visit).cast());
            } else {
                self.raw.array_items().all(visit);
            }
        }
    }

    /// What the object refers to at those positions, as the cycle collector sees it.
    #[inline]
    pub fn referents(self, positions: Range<usize>) -> Vec<Self> {
        let (mut found, mut position) = (Vec::with_capacity(8), 0);
        self.traverse(|child| {
            if positions.contains(&position) {
                found.push(self.scope.adopt(child));
            }
            position += 1;
            position < positions.end
        });
        found
    }

    /// The referents that `wanted` picks, with their positions. Being `Send`, it has no object to change meanwhile.
    pub fn referents_where(self, mut wanted: impl FnMut(Referent) -> bool + Send) -> Vec<(usize, Self)> {
        let (mut found, mut position) = (Vec::new(), 0);
        self.traverse(|child| {
            if wanted(Referent { address: child.address(), references: child.references() }) {
                found.push((position, self.scope.adopt(child)));
            }
            position += 1;
            true
        });
        found
    }

    /// The items of a list or a tuple; nothing for any other object.
    pub fn sequence_items(self) -> impl Iterator<Item = Self> {
        self.raw.sequence_items().flatten().map(|item| self.scope.adopt(item))
    }

    pub fn sequence_item(self, index: usize) -> Option<Self> {
        // SAFETY: the slot holds null or an object that the sequence keeps alive.
        unsafe { self.scope.borrowed(read(self.raw.sequence_slot(index)?, 0)) }
    }

    /// The addresses of the first items in an array of objects.
    pub fn array_item_addresses(self, most: usize) -> Vec<usize> {
        self.raw.array_items().take(most).map(Raw::address).collect()
    }

    /// The addresses of a list's or a tuple's items.
    pub fn item_addresses(self) -> impl Iterator<Item = usize> {
        self.raw.sequence_items().map(|item| item.map_or(0, Raw::address))
    }

    /// The result must be used before the dict can change.
    fn next_entry(self, position: &mut isize) -> Option<Entry> {
        let (mut key, mut value) = (null_mut(), null_mut());
        // SAFETY: PyDict_Next checks the type and the position, and lends what the dict keeps alive.
        unsafe {
            (ffi::PyDict_Next(self.raw.pointer(), position, &raw mut key, &raw mut value) != 0).then_some(())?;
            Some(Entry { key: Raw::new(key)?, value: Raw::new(value)? })
        }
    }

    /// Looks from `hint` on, and then from the start. `hint` is left at what was found.
    fn find_entry(self, hint: &mut isize, wanted: impl Fn(&Entry) -> bool) -> Option<Entry> {
        let starts = if *hint == 0 { &[0][..] } else { &[*hint, 0] };
        starts.iter().find_map(|&(mut position)| {
            loop {
                *hint = position;
                let entry = self.next_entry(&mut position)?;
                if wanted(&entry) {
                    return Some(entry);
                }
            }
        })
    }

    /// The keys and values of a dict; nothing for any other object.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut position = 0;
        let entries = std::iter::from_fn(move || self.next_entry(&mut position));
        entries.map(|entry| (self.scope.adopt(entry.key), self.scope.adopt(entry.value)))
    }

    /// A dict's value for a string key, found without comparing keys of other types.
    pub fn item(self, name: &str) -> Option<Self> {
        let is_it = |entry: &Entry| entry.key.first_word() == name.len() && entry.key.text().as_deref() == Some(name);
        Some(self.scope.adopt(self.find_entry(&mut 0, is_it)?.value))
    }

    /// A dict's value for the key at address `key`. `hint` remembers its place, which spares the search next time.
    pub fn item_near(self, key: usize, hint: &mut isize) -> Option<Self> {
        Some(self.scope.adopt(self.find_entry(hint, |entry| entry.key.address() == key)?.value))
    }

    /// A dict's first key for `value`.
    pub fn key_of(self, value: Self) -> Option<Self> {
        Some(self.scope.adopt(self.find_entry(&mut 0, |entry| entry.value == value.raw)?.key))
    }
}

impl Scope {
    /// The variables of `sys.modules[name]`, without importing.
    pub fn module(&self, name: &str) -> Option<Obj<'_>> {
        self.modules()?.item(name)?.attributes()
    }

    /// The variables of the module whose dict is at `address`. `hint` is as for `item_near`.
    pub fn module_near(&self, address: usize, hint: &mut isize) -> Option<Obj<'_>> {
        // SAFETY: the value is alive, and is checked to be a module before it is asked.
        let is_it = |entry: &Entry| unsafe {
            ffi::PyModule_Check(entry.value.pointer()) != 0
                && ffi::PyModule_GetDict(entry.value.pointer()) as usize == address
        };
        self.adopt(self.modules()?.find_entry(hint, is_it)?.value).attributes()
    }
}
