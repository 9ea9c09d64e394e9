//! Why each kind of growth happens, and how to mend it. It follows from types and from what was seen, never from names.

use leakline_recording::{Garbage, Holder, HolderKind, Hop, Link, Memory, Phase, Site, View};
use leakline_report::{Finding, Kind, Library, Location, units};

use super::{bytes, libraries};
use crate::blame::{self, Line};
use crate::facts::{self, Native};
use crate::process::Probed;
use crate::tracks::HolderTrack;

pub(crate) struct Words {
    pub(super) why: String,
    pub(super) help: String,
}

impl Words {
    pub(super) fn new(why: impl Into<String>, help: impl Into<String>) -> Self {
        Self { why: why.into(), help: help.into() }
    }

    pub(crate) fn fill(self, finding: &mut Finding) {
        (finding.why, finding.help) = (self.why, self.help);
    }
}

/// A holder that is to be explained.
pub(super) struct Case<'a> {
    pub(super) process: &'a Probed,
    pub(super) track: &'a HolderTrack<'a>,
    pub(super) name: &'a str,
    pub(super) kind: Kind,
    /// Whether it was seen to give something up.
    pub(super) lets_go: bool,
}

pub(super) fn held(&Case { process, track, name, kind, lets_go }: &Case<'_>) -> Words {
    let (holder, name) = (track.holder, &format!("`{name}`"));
    let is_at_fault = matches!(blame::line(process, track), Some(Line::Librarys { .. }));
    let keeper = track.caught.and_then(|caught| caught.stack.last()?.library.as_deref()).filter(|_| is_at_fault);
    let owner = blame::owner(track).or(keeper).map(|package| process.library(package));
    let imports = track.intervals.iter().flat_map(|it| &it.investigation.imports);
    let keepers = track.caught.into_iter().flat_map(|caught| &caught.stack).filter_map(|frame| frame.library.as_ref());
    let packages: Vec<&str> = imports.chain(keepers).map(String::as_str).collect();
    match (kind, facts::about(holder, &packages), holder.path.hops.last()) {
        (Kind::Fragmentation, ..) => Words::new(
            format!(
                "The blocks that {name} keeps are small, but each lands in the space of a large temporary that was just freed. malloc can then neither reuse that space for the next one nor return it."
            ),
            "Keep Python numbers (`.item()`, `.tolist()`), or write into one tensor that is allocated before the loop.",
        ),
        (Kind::CopyOnWrite, ..) => Words::new(
            format!(
                "A forked worker shares {name} with its parent until it reads an item. Reading changes the item's reference count, so the kernel copies its page, and each worker ends up with its own copy."
            ),
            format!("Store {name} as one NumPy array or tensor, whose items have no reference counts."),
        ),
        (Kind::SharedMemory, ..) => Words::new(
            format!(
                "Batches from DataLoader workers arrive in shared memory. Each one that {name} keeps, even through a small slice, keeps its whole segment and an open file."
            ),
            "Keep a `.clone()` of the part that you need.",
        ),
        _ if holder.kind == HolderKind::Native => held_natively(holder),
        _ if holder.kind == HolderKind::Threads => resource(true),
        (_, Some(fact), _) if owner.is_none() || !facts::is_cache(holder) => {
            Words::new(fact.why.replace("{}", name), fact.help)
        }
        (Kind::Graph, _, Some(Hop::Gradient)) => Words::new(
            "`backward(create_graph=True)` gives each gradient a graph, and zeroing a gradient in place leaves that graph to be extended.",
            "Set the gradients to None after each step (`zero_grad(set_to_none=True)`), or use `torch.autograd.grad`.",
        ),
        _ if let Some(library) = owner.filter(|_| is_at_fault || (kind != Kind::Graph && holder.view.is_none())) => {
            libraries::words(
                track,
                name,
                &library,
                is_at_fault,
                lets_go && track.sightings().any(|(_, it)| it.turned_over),
            )
        }
        (Kind::Graph, ..) if let Some(switch) = gradients_off_elsewhere(process, track) => Words::new(
            format!(
                "Each tensor in {name} has an autograd graph, since gradients are on in the thread that makes it. They are switched for each thread apart, and the switch at {switch} does not reach this one."
            ),
            "Put `torch.no_grad()` or `torch.inference_mode()` inside the function that the thread runs.",
        ),
        (.., Some(Hop::Building(_) | Hop::ListOf(_))) => Words::new(
            "This line gathers the results of all steps in one list before any of them is used.",
            "Use a generator and loop over it, so that each result can go when it has been used.",
        ),
        _ if facts::holds_frames(holder) => Words::new(
            format!(
                "{name} keeps exceptions. Each one's traceback keeps the frames that it passed through, with all of their tensors."
            ),
            "Keep `str(error)` instead of the exception.",
        ),
        (Kind::Graph, ..) => graph(holder, name),
        (.., Some(Hop::Default(parameter))) => Words::new(
            format!(
                "A default value is made once, when its function is defined, so every call adds to the same `{parameter}`."
            ),
            format!(
                "Make the default `None` and start a new `{parameter}` in the function, or bound it if it is meant as a cache."
            ),
        ),
        _ => values(holder, name, lets_go, process.stream.worker),
    }
}

pub(super) fn pinned(Words { why, help }: &Words) -> Words {
    Words::new(
        format!(
            "{why} Its tensors are pinned, by `pin_memory` or by a copy from the GPU with `non_blocking=True`, so they cannot be swapped out."
        ),
        format!(
            "{help} If you need them all, keep a `.clone()` made after the copy has finished, which is ordinary memory."
        ),
    )
}

/// The user's line that turns gradients off, if nothing is trained and the graphs are made in another thread.
fn gradients_off_elsewhere(process: &Probed, track: &HolderTrack<'_>) -> Option<Location> {
    let switch = track.intervals.iter().rev().find_map(|it| it.investigation.gradients_off.as_ref())?;
    let allocating = track.allocated().and_then(|site| blame::trace(process, site)).map(|it| &it.trace);
    let stack = allocating.or(track.caught.map(|caught| &caught.trace))?;
    let trains = process.stream.loops.values().any(|it| it.trains);
    (!trains && !stack.started.is_empty()).then(|| process.locate(switch))
}

fn graph(holder: &Holder, name: &str) -> Words {
    let cost = if holder.saved_growth > holder.graph_growth / 2 {
        "with the activations that were saved for a backward pass that never freed them"
    } else {
        "whose activations are gone but whose nodes cost about 1 kB each"
    };
    match holder.kind {
        HolderKind::Slot => Words::new(
            format!(
                "{name} is computed from its own earlier value while gradients are on, so it holds the autograd graph of every step so far, {cost}."
            ),
            "Cut the chain: use `.detach()` on what goes into it, or `.item()` if it is only a number, or update it under `torch.no_grad()`.",
        ),
        _ => Words::new(
            format!("Each tensor in {name} still has its autograd graph, {cost}."),
            "Store `.item()` for a number, or `.detach()` for a tensor. If nothing here is trained, run it under `torch.no_grad()`.",
        ),
    }
}

fn values(holder: &Holder, name: &str, lets_go: bool, in_worker: bool) -> Words {
    let place = if in_worker { ", and each worker has its own" } else { "" };
    match (holder.view, holder.kind) {
        (Some(View { own_bytes, kept_bytes }), _) => Words::new(
            format!(
                "Each item in {name} is a view: its own data is {}, but it keeps the {} that it was cut from.",
                units::bytes(own_bytes),
                units::bytes(kept_bytes)
            ),
            "Keep a copy of the small part: `.clone()` for a tensor, `.copy()` for an array.",
        ),
        (_, HolderKind::Members) => Words::new(
            format!(
                "The objects stay alive, and each keeps what it loads the first time that it is used ({name}){place}."
            ),
            "Keep only what is needed to load them, such as paths, and load each one where it is used.",
        ),
        (_, HolderKind::Collection) if lets_go => Words::new(
            format!("{name} is a backlog: items are added faster than they are taken out{place}."),
            "Make what adds to it wait, as with `queue.Queue(maxsize=...)`, or drop the oldest items, as with `collections.deque(maxlen=...)`.",
        ),
        (_, HolderKind::Collection)
            if holder.through.iter().any(|name| name == "dict") && holder.value.type_name != "list" =>
        {
            Words::new(
                format!("{name} gains new keys and was not seen to lose one{place}."),
                "Drop each entry when it has been used, or bound the cache, for instance with `functools.lru_cache(maxsize=...)`.",
            )
        }
        (_, HolderKind::Collection) => Words::new(
            format!("{name} outlives the step and is only ever added to{place}."),
            "Start it afresh each step or each epoch, bound it with `collections.deque(maxlen=...)`, or keep a running total in place of the values.",
        ),
        _ if lets_go => Words::new(
            format!("{name} is replaced by a larger value again and again{place}."),
            "Keep only the part that is still needed, or write the rest to disk.",
        ),
        _ => Words::new(
            format!("{name} leads to more at each step, and still to what it led to before{place}."),
            "Keep only the part that is still needed, or write the rest to disk.",
        ),
    }
}

fn held_natively(holder: &Holder) -> Words {
    match &holder.callback {
        _ if holder.cyclic => Words::new(
            "A hook keeps the very tensor whose graph keeps the hook. That cycle runs through C++, where `gc.collect()` cannot see it.",
            "Have a pack hook return `tensor.detach()`, and let a hook refer to its own tensor, or to that tensor's owner, only through a `weakref`.",
        ),
        Some(callback) => Words::new(
            format!(
                "`{}` is registered again and again with native code, such as `atexit`, which keeps each one with all that it refers to.",
                callback.name
            ),
            "Unregister it when its object is done with, or let it refer to that object through a `weakref`.",
        ),
        None => Words::new(
            "No variable leads to these objects: an extension module holds them, or has lost count of its references.",
            "Look at what this line passes to native code, and for a way to remove or close it.",
        ),
    }
}

/// For objects of one `kind` with more references than can be found. `was_seen` says that `library` was seen to take them.
pub(super) fn lost(kind: &str, library: Option<&Library>, was_seen: bool) -> Words {
    let name = library.map_or("the extension that this line calls".to_owned(), Library::to_string);
    let why = if was_seen {
        format!(
            "Each `{kind}` has one more reference after this call than before, and no variable has it. That is a reference-count leak in {name}."
        )
    } else {
        format!(
            "Each `{kind}` has more references than can be found. Native code keeps them or has lost count, most likely in {name}."
        )
    };
    Words::new(
        why,
        "No change to your variables frees them. Try a newer release, or report it with this stack. Until then, do this work in a process that is restarted now and then.",
    )
}

pub(super) fn unheld(site: Option<&Site>, kind: Kind, release: Option<&Library>) -> Words {
    let file = site.and_then(|site| site.native.as_deref());
    let in_operator = site.is_some_and(|site| matches!(site.phase, Phase::Forward | Phase::Backward));
    let library = file.unwrap_or("A native library");
    let is_from_driver = site.is_some_and(|site| matches!(site.memory, Memory::Outside(_) | Memory::Pinned));
    match (kind, file.and_then(facts::native)) {
        (Kind::Native, Some(Native::ForeignCalls)) if is_from_driver => Words::new(
            "This line gets memory from CUDA through a foreign function call, and does not give it back. PyTorch's own figures leave it out.",
            "Free each block when you are done with it, or allocate one buffer before the loop.",
        ),
        (Kind::Native, _) if is_from_driver => Words::new(
            format!(
                "{} gets this from CUDA and does not give it back. PyTorch's own figures leave it out.",
                release.map_or(library.to_owned(), Library::to_string)
            ),
            "Look for what keeps this call's result, such as an array, an engine or a communicator, and reuse or close it. If the library has a memory pool, limit that.",
        ),
        (Kind::Native, Some(Native::TorchKernels)) if in_operator => Words::new(
            format!(
                "The usual cause is that PyTorch's CPU kernels (oneDNN, in {library}) build a plan for each new input shape and cache it, up to about a thousand for each cache."
            ),
            "Pad or bucket the inputs to a few shapes, or set `ONEDNN_PRIMITIVE_CACHE_CAPACITY` and `LRU_CACHE_CAPACITY` to a small number.",
        ),
        (Kind::Native, Some(Native::ForeignCalls)) => Words::new(
            "This line gets memory from `malloc` through a foreign function call, and it is not passed to `free`.",
            "Free each block when you are done with it, or use a buffer that Python owns, such as `ctypes.create_string_buffer`.",
        ),
        (Kind::Fragmentation, _) => Words::new(
            "Large blocks are freed, but malloc neither uses their space again nor returns it, most likely because small blocks that live on lie between them.",
            "Set `MALLOC_MMAP_THRESHOLD_=131072` in the environment, so that large blocks go back to the system. If a library makes them, try a newer release too.",
        ),
        (Kind::Native, _) => Words::new(
            format!(
                "{} allocates this and does not free it. It may be a leak or a cache in that library.",
                release.map_or(library.to_owned(), Library::to_string)
            ),
            "Look for a `close`, `free` or cache-size setting that goes with this call, or try a newer release of the library.",
        ),
        _ => Words::new(
            "What this line allocates stays alive, and no variable was seen to hold it.",
            "Follow where this line's result goes. A longer run gives leakline more chances to find the holder.",
        ),
    }
}

pub(crate) fn resource(of_threads: bool) -> Words {
    if of_threads {
        Words::new(
            "Threads are started again and again and never end. Each keeps its stack and all that its variables refer to.",
            "Start the thread once and reuse it, or tell it to stop and `join()` it when its work is abandoned.",
        )
    } else {
        Words::new(
            "Files are opened and kept open. Each takes a descriptor, and may keep buffers or caches of its own.",
            "Open each file in a `with` block where it is read, or close the ones that you no longer need.",
        )
    }
}

pub(super) fn hops_of(links: &[Link]) -> impl Iterator<Item = &Hop> {
    links.iter().filter_map(|link| if let Link::Object { hop, .. } = link { hop.as_ref() } else { None })
}

pub(super) fn garbage(
    garbage: &Garbage,
    cycle: &[Link],
    height: f64,
    library: Option<&Library>,
    unit: Option<&str>,
) -> Words {
    let reason =
        if garbage.collector_off { "`gc.disable()` has turned it off" } else { "It counts objects, not bytes" };
    let why = format!(
        "These objects refer to each other, so they outlive the step that made them and wait for Python's cycle \
         collector. {reason}, and let {} pile up.",
        bytes(height)
    );
    if let Some(library) = library {
        let when = unit.map_or("every few steps".to_owned(), |unit| format!("after each {unit}"));
        let in_optuna = if unit == Some("trial") { " In Optuna, `gc_after_trial=True` does that." } else { "" };
        return Words::new(
            why,
            format!("The cycle is closed inside {library}, so call `gc.collect()` {when}.{in_optuna}"),
        );
    }
    let is_function = |link: &Link| link.value().is_some_and(|value| value.type_name == "function");
    let help = if hops_of(cycle).any(|hop| *hop == Hop::Graph) {
        "Do not store a Function's output on `ctx`: pass it to `ctx.save_for_backward` instead."
    } else if cycle.iter().any(is_function)
        && hops_of(cycle).all(|hop| !matches!(hop, Hop::Name(name) if name != "__closure__"))
    {
        "An inner function that calls itself is a cycle. Make it a top-level function, or set its name to None before returning."
    } else {
        "Break one link when the step is done, or make it a `weakref`. Calling `gc.collect()` every few steps also bounds it."
    };
    Words::new(why, help)
}
