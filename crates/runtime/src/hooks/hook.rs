//! What a hook is: a function of ours in the place of one of a library's.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;

use crate::arch;

/// The function that a hook forwards to.
#[repr(C)]
pub(crate) struct Real {
    /// First, so that assembly can jump through it.
    pub(super) address: AtomicUsize,
    pub(super) name: &'static CStr,
}

impl Real {
    pub(super) const fn named(name: &'static CStr) -> Self {
        Self { address: AtomicUsize::new(0), name }
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        arch::load_behind_slot(&self.address)
    }

    /// # Safety
    /// `F` must be the function's pointer type, and the function must have been found. A hook is installed only then.
    #[inline]
    pub(crate) unsafe fn get<F>(&self) -> F {
        // SAFETY: by the caller's promise.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }
}

pub(crate) struct Hook {
    pub(crate) real: &'static Real,
    pub(crate) replacement: usize,
    /// Which objects get it, by file name.
    pub(super) applies: fn(&str) -> bool,
}

impl Hook {
    pub(super) fn everywhere(real: &'static Real, replacement: *const ()) -> Self {
        Self::within(real, replacement, |_| true)
    }

    pub(super) fn within(real: &'static Real, replacement: *const (), applies: fn(&str) -> bool) -> Self {
        Self { real, replacement: replacement as usize, applies }
    }
}

/// The interpreter is the main program, or its library.
pub(super) fn is_python(name: &str) -> bool {
    name.is_empty() || name.starts_with("libpython")
}
