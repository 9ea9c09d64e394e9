//! What is particular to a job on Ray: its workers are no children of the program, and Ray kills them in the end.

use leakline_recording::{Hop, Path, Process, Stream};

use crate::job::Job;
use crate::process::Probed;
use crate::step_loop::Window;

pub(crate) fn is_worker(process: &Probed) -> bool {
    process.id.ray.as_ref().is_some_and(|role| !role.is_driver)
}

pub(crate) fn driver(job: &Job) -> Option<&Probed> {
    job.processes.iter().find(|process| process.id.ray.as_ref().is_some_and(|role| role.is_driver))
}

pub(crate) fn is_used(job: &Job) -> bool {
    job.processes.iter().any(|process| process.id.ray.is_some())
}

/// Whether the program drove a cluster whose workers ran without the probe. `leakline.watch()` has no launch, and
/// speaks only of its own block.
pub(crate) fn has_unseen_workers(job: &Job) -> bool {
    is_used(job) && !job.launches.is_empty() && !job.processes.iter().any(is_worker)
}

/// Whether the process's steps are calls of a task or of an actor's methods, and not a loop inside one.
pub(crate) fn takes_calls(process: &Probed) -> bool {
    is_worker(process) && process.main_loop().is_some_and(|main| !main.within.is_empty())
}

/// Whether a driver or a worker grew while a model ran elsewhere. A replay buffer runs no model, and is no set-up.
pub(crate) fn works_beside_a_model(job: &Job, process: &Probed, growth: Window) -> bool {
    let had_begun = |other: &Probed| on_the_calendar(other, other.active().from) < on_the_calendar(process, growth.to);
    process.id.ray.is_some() && job.processes.iter().filter(|other| other.computes()).any(had_begun)
}

/// The hosts' monotonic clocks are unrelated.
fn on_the_calendar(process: &Probed, micros: u64) -> u64 {
    process.id.unix_micros.unwrap_or(0).saturating_add(micros.saturating_sub(process.id.micros))
}

/// Ray keeps an actor in `worker.actors[<ActorID>]`. To its author it is `self`.
pub(crate) fn call_the_actor_self(process: &Process, stream: &mut Stream) {
    if process.ray.is_none() {
        return;
    }
    let holders = stream.investigations.iter_mut().flat_map(|it| &mut it.holders);
    let held = holders.flat_map(|it| it.also.iter_mut().chain([&mut it.path]));
    let left = stream.leftovers.iter_mut().flat_map(|it| it.also.iter_mut().chain([&mut it.path]));
    for path in held.chain(left) {
        let is_actor = |pair: &[Hop]| match pair {
            [table, Hop::KeyOfType(key)] => table.name() == Some("actors") && key.ends_with("ActorID"),
            _ => false,
        };
        if let Some(at) = path.hops.windows(2).position(is_actor) {
            let hops = [Hop::Name("self".to_owned())].into_iter().chain(path.hops.drain(at + 2..)).collect();
            *path = Path { hops, ..Path::default() };
        }
    }
}
