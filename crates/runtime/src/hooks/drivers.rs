//! Finds the accelerators' drivers and runtimes among the libraries, and the slots through which others call them.

use leakline_recording::Asker;

use super::cuda::{Call, Queries, Wrapped};
use crate::loader::{Code, Import, Library};

const DRIVERS: [&str; 6] = ["libcuda.so", "libcudart", "libnvidia-", "libamdhip64", "libhsa-runtime", "libze_"];
/// It has PyTorch's allocators for CUDA.
const ALLOCATOR: &str = "libc10_cuda.so";

/// A driver, a runtime, or a library that stands in front of one.
#[derive(Clone)]
pub(crate) struct Driver {
    pub(crate) code: Code,
    /// Its function that gives the current device.
    pub(crate) device_query: Option<usize>,
}

impl Driver {
    pub(super) fn of(library: &Library) -> Option<Self> {
        let name = Some(library.file_name()).filter(|it| it.starts_with("lib") && !it.starts_with("libtorch"))?;
        let pinned = library.pin()?;
        let is_one = DRIVERS.iter().any(|start| name.starts_with(start))
            || [c"cudaMalloc", c"cuMemAlloc_v2"].iter().any(|function| pinned.defines(function).is_some());
        let device_query = || [c"cudaGetDevice", c"hipGetDevice"].iter().find_map(|function| pinned.defines(function));
        is_one.then(|| Self { code: library.code.clone(), device_query: device_query() })
    }
}

/// What the allocator looks up by name is for its expandable segments, whose blocks it reports itself.
pub(super) fn has_its_look_ups_followed(file_name: &str) -> bool {
    file_name != ALLOCATOR
}

/// Wraps `import` of `library`, if it is a call for memory. Says whether it did.
pub(super) fn wrap(library: &Library, import: &Import<'_>, all: &[Library]) -> bool {
    let wrapped = || {
        let is_followed = |&call: &Call| call != Call::LookUp || has_its_look_ups_followed(library.file_name());
        let (call, function) = (Call::named(import.name).filter(is_followed)?, import.target());
        // A slot that is not bound yet does not say which runtime it will lead to.
        let owner = all.iter().find(|it| it.code.contains(function) && !it.is_ours() && it.base != library.base)?;
        let owner = owner.pin()?;
        let asker = if library.file_name() == ALLOCATOR { Asker::Allocator } else { Asker::Other };
        Some(Wrapped { function, call, asker, queries: Queries::beside(import.name, |name| owner.defines(name)) })
    };
    // SAFETY: the wrapper passes every argument on to the function that the slot led to.
    wrapped().is_some_and(|wrapped| unsafe { import.redirect(wrapped.address()) })
}
