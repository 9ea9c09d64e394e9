//! Redirects the calls that loaded libraries make to the allocator, to c10, to CUDA and to a few process functions.

mod built_in;
mod cuda;
mod drivers;
mod hook;
pub(crate) mod left_out;
pub mod malloc;
mod mmap;
pub mod operators;
mod pinned;
mod process;
pub mod pymalloc;
mod torch;

use std::collections::BTreeSet;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;

pub use self::built_in::has_built_in_allocator;
pub use self::cuda::pytorchs_room;
pub(crate) use self::drivers::Driver;
use self::hook::Hook;
use crate::listener::{self, Listener};
use crate::loader::{self, Import, Library};
use crate::lock::Lock;
use crate::mode::Mode;
use crate::python::{self, Gil};
use crate::{counters, fault, mode, os, peek, safe_point};

/// What the last scan found.
#[derive(Default)]
struct Scan {
    libraries: Vec<Library>,
    /// The code addresses of those that are patched, and the loader's count of unloads when that was true.
    patched: BTreeSet<usize>,
    unloads: u64,
    drivers: Vec<Driver>,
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
    operators::stop_following();
    left_out::forget_all();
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

/// For a thread that has switched the hooks on and will soon end. The main thread takes its place at its first safe point.
pub fn step_aside() {
    mode::choose_fast_thread(false);
    counters::vacate_first();
}

pub fn step_in(_: Gil<'_>) {
    if os::in_main_thread() && mode::is(Mode::On) && counters::claim_first() {
        python::remember_main_thread();
        mode::choose_fast_thread(malloc::is_glibcs());
    }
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

/// The libraries that a copy of the process must change.
pub(crate) struct ToChange {
    pub(crate) python: Library,
    pub(crate) drivers: Vec<Driver>,
}

pub(crate) fn libraries_to_change() -> Option<ToChange> {
    let address = pyo3::ffi::Py_IncRef as *const () as usize;
    SCAN.try_with(|scan| {
        let Scan { libraries, drivers, .. } = scan.as_ref()?;
        let python = libraries.iter().find(|library| library.code.contains(address))?.clone();
        Some(ToChange { python, drivers: drivers.clone() })
    })?
}

fn pytorchs_hooks() -> impl Iterator<Item = Hook> {
    torch::hooks().into_iter().chain(built_in::hooks())
}

/// An earlier hook for a name wins over a later one.
fn all_hooks() -> Vec<Hook> {
    pytorchs_hooks().chain(malloc::hooks()).chain(mmap::hooks()).chain(process::hooks()).collect()
}

/// Takes out the hooks that cost time, once they are off. Those on CUDA's calls and on Python's arenas go on
/// forwarding. This may let go of the GIL.
pub fn remove(gil: Gil<'_>) {
    pymalloc::remove(gil);
    let Some(Scan { libraries, .. }) = SCAN.with(Option::take).flatten() else { return };
    // As in `scan`.
    python::without_gil(gil, || drop(libraries[0].pin()));
    let hooks = all_hooks();
    for pinned in libraries.iter().filter(|library| !is_exempt(library)).filter_map(Library::pin) {
        for import in pinned.imports() {
            if let Some(hook) = hooks.iter().find(|it| it.replacement == import.target() && it.real.name == import.name)
            {
                // SAFETY: the slot gets the function that its hook forwards to.
                unsafe { import.redirect(hook.real.address()) };
            }
        }
    }
}

/// Patches every library that is not patched yet. This may let go of the GIL.
pub fn scan(gil: Gil<'_>) {
    process::SCAN_WANTED.store(false, Relaxed);
    let (libraries, unloads) = loader::loaded();
    let known = |scan: &Scan| (scan.unloads == unloads).then(|| (scan.patched.clone(), scan.drivers.clone()));
    let (mut patched, mut drivers) = SCAN.with(|scan| known(scan.as_ref()?)).flatten().unwrap_or_default();
    let fresh: Vec<&Library> = libraries.iter().filter(|library| !patched.contains(&library.code.start())).collect();
    if !fresh.is_empty() {
        // One of them may still be loading, and need the GIL to finish.
        python::without_gil(gil, || drop(libraries[0].pin()));
    }
    built_in::look_for_it(&fresh);
    let hooks = all_hooks();
    let only_called = operators::FUNCTIONS.into_iter().chain([&malloc::USABLE_SIZE]);
    for real in hooks.iter().map(|hook| hook.real).chain(only_called).filter(|real| real.address() == 0) {
        // The first definition in load order is the one in force, which may be a preloaded allocator's.
        let found = fresh.iter().find_map(|library| library.pin()?.defines(real.name));
        real.address.store(found.unwrap_or(0), Relaxed);
    }
    if fresh.iter().any(|library| library.file_name() == "libc10.so") {
        for hook in pytorchs_hooks().filter(|hook| hook.real.address() == 0) {
            log::warn!("this PyTorch has no {}, so it is not hooked", hook.real.name.to_string_lossy());
        }
    }
    malloc::choose_sizing(&libraries);
    for library in fresh {
        let driver = Driver::of(library);
        if !is_exempt(library) {
            patch(library, driver.is_some(), &libraries, &hooks);
            pinned::hook(library, &libraries);
        }
        drivers.extend(driver);
        patched.insert(library.code.start());
    }
    listener::tell(|it| it.libraries(&libraries));
    SCAN.with(|scan| *scan = Some(Scan { libraries, patched, unloads, drivers }));
}

/// The loader and the unwinder allocate under locks of their own, and an allocator's inner calls would count twice.
fn is_exempt(library: &Library) -> bool {
    let name = library.file_name();
    let allocator = library.code.contains(malloc::MALLOC.address()) && !name.starts_with("libc.so");
    library.is_ours() || allocator || ["ld-linux", "linux-vdso", "libgcc_s"].iter().any(|it| name.starts_with(it))
}

/// A driver's own calls to CUDA are left alone, since its callers' have been counted.
fn patch(library: &Library, is_driver: bool, all: &[Library], hooks: &[Hook]) {
    // A program that is not position-independent lends its own stubs to the libraries.
    let program = &all[0];
    let name = Some(library.file_name()).filter(|name| !name.is_empty()).unwrap_or("the main program");
    let Some(pinned) = library.pin() else { return log::warn!("{name} is not hooked: the loader no longer has it") };
    let applies = |hook: &&Hook| hook.real.address() != 0 && (hook.applies)(library.file_name());
    let is_for_callers = |hook: &&Hook| std::ptr::eq(hook.real, &raw const process::DLSYM);
    let hooks: Vec<&Hook> = hooks.iter().filter(applies).filter(|hook| !(is_driver && is_for_callers(hook))).collect();
    let hook_for = |name| hooks.iter().find(|hook| hook.real.name == name);
    let (mut found, mut count) = (Vec::new(), 0);
    for import in pinned.imports() {
        match hook_for(import.name) {
            Some(hook) => found.push((hook, import)),
            None => count += usize::from(!is_driver && drivers::wrap(library, &import, all)),
        }
    }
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
