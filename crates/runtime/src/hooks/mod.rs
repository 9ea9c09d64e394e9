//! Redirects the calls that loaded libraries make to the allocator, to c10 and to a few process functions.

mod hook;
pub(crate) mod large_tensors;
pub mod malloc;
mod mmap;
mod process;
pub mod pymalloc;
mod torch;

use std::collections::BTreeSet;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

use self::hook::Hook;
use crate::listener::{self, Listener};
use crate::loader::{self, Import, Library};
use crate::lock::Lock;
use crate::python::{self, Gil};
use crate::{counters, fault, mode, os, peek, safe_point};

/// What the last scan found.
#[derive(Default)]
struct Scan {
    libraries: Vec<Library>,
    /// The code addresses of those that are patched, and the loader's count of unloads when that was true.
    patched: BTreeSet<usize>,
    unloads: u64,
}

static SCAN: Lock<Scan> = Lock::new();

/// Installs the hooks, and has them tell `listener` from now on. The interpreter must have been examined.
///
/// A `forked` child keeps its parent's hooks, and does not scan: the loader's list may be locked for good there, by a
/// thread that was reading it.
pub fn switch_on(gil: Gil<'_>, listener: &'static dyn Listener, forked: bool) {
    static PREPARE: Once = Once::new();
    PREPARE.call_once(|| {
        extern "C" fn in_child() {
            mode::switch_off();
            os::note_fork();
            peek::forget_readers();
            safe_point::reset_after_fork();
        }
        fault::prepare();
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    listener::register(listener);
    counters::reset();
    large_tensors::forget_all();
    python::remember_main_thread();
    process::OWNER.store(std::process::id(), Relaxed);
    if forked {
        let inherited = SCAN.inherit().unwrap_or_default();
        listener.libraries(&inherited.libraries);
        SCAN.with(|scan| *scan = Some(inherited));
    } else {
        scan(gil);
    }
    pymalloc::install(gil);
    mode::switch_on(malloc::is_glibcs());
}

/// The hooks stay where they are, and only forward. No safe point is at work when this returns.
pub fn switch_off(gil: Gil<'_>) {
    mode::switch_off();
    safe_point::wait_for_helper(gil);
}

/// Whether a library may have been loaded since the last scan.
#[inline]
pub fn is_scan_wanted() -> bool {
    process::SCAN_WANTED.load(Relaxed)
}

/// The library that has the interpreter's code.
pub(crate) fn interpreter_library() -> Option<Library> {
    let address = pyo3::ffi::Py_IncRef as *const () as usize;
    SCAN.try_with(|scan| scan.as_ref()?.libraries.iter().find(|library| library.code.contains(&address)).cloned())?
}

/// Patches every library that is not patched yet. This may let go of the GIL.
pub fn scan(gil: Gil<'_>) {
    process::SCAN_WANTED.store(false, Relaxed);
    let (libraries, unloads) = loader::loaded();
    let patched = SCAN.with(|scan| Some(scan.as_ref().filter(|scan| scan.unloads == unloads)?.patched.clone()));
    let mut patched = patched.flatten().unwrap_or_default();
    let fresh: Vec<&Library> = libraries.iter().filter(|library| !patched.contains(&library.code.start)).collect();
    if !fresh.is_empty() {
        // One of them may still be loading, and need the GIL to finish.
        python::without_gil(gil, || drop(libraries[0].pin()));
    }
    // An earlier hook for a name wins over a later one.
    let hooks: Vec<Hook> =
        torch::hooks().into_iter().chain(malloc::hooks()).chain(mmap::hooks()).chain(process::hooks()).collect();
    for real in hooks.iter().map(|hook| hook.real).chain([&malloc::USABLE_SIZE]).filter(|real| real.address() == 0) {
        // The first definition in load order is the one in force, which may be a preloaded allocator's.
        let found = fresh.iter().find_map(|library| library.pin()?.defines(real.name));
        real.address.store(found.unwrap_or(0), Relaxed);
    }
    if fresh.iter().any(|library| library.file_name() == "libc10.so") {
        for hook in torch::hooks().iter().filter(|hook| hook.real.address() == 0) {
            log::warn!("this PyTorch has no {}, so it is not hooked", hook.real.name.to_string_lossy());
        }
    }
    malloc::choose_sizing(&libraries);
    for library in fresh {
        if !is_exempt(library) {
            patch(library, &libraries[0], &hooks);
        }
        patched.insert(library.code.start);
    }
    listener::tell(|it| it.libraries(&libraries));
    SCAN.with(|scan| *scan = Some(Scan { libraries, patched, unloads }));
}

/// The loader and the unwinder allocate under locks of their own, and an allocator's inner calls would count twice.
fn is_exempt(library: &Library) -> bool {
    let name = library.file_name();
    let allocator = library.code.contains(&malloc::MALLOC.address()) && !name.starts_with("libc.so");
    library.is_ours() || allocator || ["ld-linux", "linux-vdso", "libgcc_s"].iter().any(|it| name.starts_with(it))
}

/// A `program` that is not position-independent lends its own stubs to the libraries.
fn patch(library: &Library, program: &Library, hooks: &[Hook]) {
    let name = Some(library.file_name()).filter(|name| !name.is_empty()).unwrap_or("the main program");
    let Some(pinned) = library.pin() else { return log::warn!("{name} is not hooked: the loader no longer has it") };
    let applies = |hook: &&Hook| hook.real.address() != 0 && (hook.applies)(library.file_name());
    let hooks: Vec<&Hook> = hooks.iter().filter(applies).collect();
    let hook_for = |name| hooks.iter().find(|hook| hook.real.name == name);
    let found: Vec<_> = pinned.imports().filter_map(|import| Some((hook_for(import.name)?, import))).collect();
    // A library that was loaded with RTLD_DEEPBIND may be bound to another allocator, and its unbound slots will be too.
    let goes_elsewhere = |(hook, import): &(&&Hook, Import<'_>)| {
        malloc::stand_in(hook.real.address()).is_some()
            && !import.leads_to(hook.real.address())
            && !import.leads_to(hook.replacement)
            && !import.leads_into(program)
    };
    let has_own_allocator = found.iter().any(goes_elsewhere);
    if has_own_allocator {
        log::warn!("{name} is bound to another allocator, so its blocks are not counted");
    }
    let mut count = 0;
    for (hook, import) in found.iter().filter(|(hook, import)| import.leads_to(hook.real.address())) {
        if has_own_allocator && malloc::stand_in(hook.real.address()).is_some() {
            continue;
        }
        // SAFETY: each hook has the signature of the function that it is listed for, and forwards to it.
        if unsafe { import.redirect(hook.replacement) } {
            count += 1;
        } else {
            log::warn!("{} is not hooked in {name}: its slot cannot be written", import.name.to_string_lossy());
        }
    }
    if count > 0 {
        log::info!("hooked {count} functions in {name}");
    }
}
