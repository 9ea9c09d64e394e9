//! Keeps tracing from changing a count of references that a method goes by.
//!
//! While Python 3.10 or 3.11 traces, it calls a builtin type's method through a temporary bound method, which is one
//! more reference to `self`. `ndarray.resize` takes that for a view, and raises. Python does so only for a descriptor of
//! exactly its own type, so for as long as lines are traced, that one has an identical twin of the type.

use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi;

use super::interpreter::{Gil, layout};

const LAST_BINDING_MINOR: u8 = 11;
/// The size of `PyTypeObject` in those versions.
const TYPE_WORDS: usize = 51;

/// The descriptor that has the twin for its type. NumPy's static type keeps it for good.
static CHANGED: AtomicPtr<ffi::PyObject> = AtomicPtr::new(std::ptr::null_mut());

fn twin_type(_: Gil<'_>) -> *mut ffi::PyTypeObject {
    static TWIN: OnceLock<usize> = OnceLock::new();
    *TWIN.get_or_init(|| {
        // SAFETY: a static type is this long, and with the GIL held nothing changes it.
        let words = unsafe { (&raw const ffi::PyMethodDescr_Type).cast::<[usize; TYPE_WORDS]>().read() };
        Box::into_raw(Box::new(words)) as usize
    }) as *mut _
}

/// Cheap enough to call at each traced event, as NumPy may be imported meanwhile.
pub(crate) fn spare_resize(gil: Gil<'_>) {
    if layout().minor > LAST_BINDING_MINOR || !CHANGED.load(Relaxed).is_null() {
        return;
    }
    // SAFETY: the GIL is held, and this gives a borrowed reference or null, and leaves no exception.
    if unsafe { ffi::PyDict_GetItemString(ffi::PyImport_GetModuleDict(), c"numpy".as_ptr()) }.is_null() {
        return;
    }
    let descriptor = super::scope(gil, |scope| {
        let array = scope.module("numpy")?.item("ndarray")?;
        array.class_name().filter(|name| name == "numpy.ndarray")?;
        let resize = array.attributes()?.item("resize")?;
        (resize.kind_address() == &raw const ffi::PyMethodDescr_Type as usize).then(|| resize.address())
    });
    if let Some(descriptor) = descriptor.map(|address| address as *mut ffi::PyObject) {
        // SAFETY: the twin has the same layout, slots and bases, and neither type is counted by its instances.
        unsafe { (*descriptor).ob_type = twin_type(gil) };
        CHANGED.store(descriptor, Relaxed);
    }
}

pub(crate) fn restore_resize(_: Gil<'_>) {
    let descriptor = CHANGED.swap(std::ptr::null_mut(), Relaxed);
    if !descriptor.is_null() {
        // SAFETY: it is still alive, and this was its type.
        unsafe { (*descriptor).ob_type = &raw mut ffi::PyMethodDescr_Type };
    }
}
