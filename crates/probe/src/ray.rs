//! What Ray has made of this process, read from Ray's own variables. None of its Python code is run.

use leakline_recording::RayRole;
use leakline_runtime::python::{self, Gil, Obj, Scope};
use leakline_steps::classify::Origins;
use leakline_system::micros;

use crate::options::Options;

/// The script that each worker runs, for tasks and for actors alike.
const WORKER_SCRIPT: &str = "/ray/_private/workers/default_worker.py";
/// Ray calls the user's code from near the top of a stack.
const OUTER_FRAMES: usize = 16;

pub(crate) fn is_worker(scope: &Scope) -> bool {
    let script = || scope.module("sys")?.item("argv")?.sequence_item(0)?.text();
    script().is_some_and(|script| script.ends_with(WORKER_SCRIPT))
}

/// The launch's options, as they apply to this process.
pub(crate) fn suit(gil: Gil<'_>, options: Options) -> Options {
    if !python::scope(gil, is_worker) {
        return options;
    }
    // Ray would take a stopped worker for a crashed one, and run its task again. The launch's time is another host's.
    Options { stop_after: None, launched: micros(), ..options }
}

/// Whether the process has called `ray.init()`. Ray shuts down before the probe does, and leaves this trace.
pub(crate) fn is_driver(scope: &Scope) -> bool {
    state(scope).and_then(|state| state.item("listener_thread")).is_some()
}

/// The actor that lives in this worker, while the user's code is running.
pub(crate) fn actor(scope: &Scope, origins: &Origins) -> Option<RayRole> {
    let state = state(scope)?;
    let (_, instance) = state.item("actors")?.entries().next()?;
    // Only Ray's core knows the name, and it ends a process that asks after it has shut down.
    let mut frames = scope.threads(OUTER_FRAMES).into_iter().flat_map(|thread| thread.frames);
    frames.any(|frame| origins.library(&frame.code.file()).is_none()).then_some(())?;
    let name = || state.item("core_worker")?.attribute(c"get_actor_name")?.call([])?.attribute(c"decode")?.call([]);
    Some(RayRole {
        is_driver: false,
        actor_class: Some(instance.type_name()),
        actor_name: name().and_then(Obj::text).filter(|name| !name.is_empty()),
    })
}

fn state(scope: &Scope) -> Option<Obj<'_>> {
    scope.module("ray._private.worker")?.item("global_worker")?.attributes()
}
