//! What the judge knows of libraries. To teach it more, add an entry here and a program that needs it to the corpus.

use leakline_recording::{Holder, HolderKind, Hop, Link, Root};

/// A holder that belongs to a library or to the language, and has a known remedy.
pub(crate) struct Fact {
    /// The package that the program must be seen to use. None for Python itself and for PyTorch.
    package: Option<&'static str>,
    /// The holder, or its owner, must have one of these types or bases. Empty for any.
    types: &'static [&'static str],
    /// Its path must end in one of these names. Empty for any.
    attributes: &'static [&'static str],
    /// `{}` stands for the holder's name.
    pub(crate) why: &'static str,
    pub(crate) help: &'static str,
}

const FACTS: &[Fact] = &[
    Fact {
        package: Some("matplotlib"),
        types: &["OrderedDict"],
        attributes: &["figs"],
        why: "pyplot keeps every figure that it makes until that figure is closed.",
        help: "Call `plt.close(fig)` after saving or showing each one.",
    },
    Fact {
        package: None,
        types: &["Module", "Tensor", "Optimizer"],
        attributes: &["_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"],
        why: "A hook is registered again and again. {} keeps each one, with all that it refers to, and runs them all.",
        help: "Register the hook once, or keep its handle and call `handle.remove()` when you are done.",
    },
    Fact {
        package: None,
        types: &["Event", "Condition", "Lock", "Semaphore"],
        attributes: &["_waiters"],
        why: "Tasks are started that wait here and are never woken. Each keeps all that its variables refer to.",
        help: "Keep each task's handle, and `cancel()` it when its request is done.",
    },
    // transformers 4.41 and later.
    Fact {
        package: Some("transformers"),
        types: &["EvalLoopContainer"],
        attributes: &[],
        why: "To compute metrics or return predictions, Trainer keeps the logits of every batch until the evaluation ends.",
        help: "Reduce them as they come with `preprocess_logits_for_metrics`, or set `batch_eval_metrics=True`.",
    },
    Fact {
        package: None,
        types: &["StringIO", "BytesIO"],
        attributes: &[],
        why: "{} is a file in memory that is written to and not emptied.",
        help: "Write to a real file, or empty it after reading it: `seek(0)` and `truncate()`.",
    },
    Fact {
        package: None,
        types: &["cycle"],
        attributes: &[],
        why: "`itertools.cycle` saves every item that it has yielded, to yield it again later. Over a DataLoader that is the whole data set.",
        help: "Loop over the loader afresh instead: a generator with `while True: yield from loader`.",
    },
    Fact {
        package: None,
        types: &["_lru_cache_wrapper"],
        attributes: &[],
        why: "The cache of {} keeps every argument and result. A tensor or a plain object is a new key even when its value is the same.",
        help: "Key the cache on plain values such as ints and tuples, and give it a small `maxsize`.",
    },
    Fact {
        package: Some("torchmetrics"),
        types: &["Metric"],
        attributes: &[],
        why: "This metric stores every batch in {} until it is reset.",
        help: "Call its `reset()` once you have read its value.",
    },
];

/// Libraries that keep things because they are asked to. The line to change is then always the user's.
const KEEP_AS_DOCUMENTED: &[&str] =
    &["python", "torch", "torchmetrics", "matplotlib", "h5py", "PIL", "numpy", "pandas"];

/// Functions of transformers, Lightning and sentence-transformers whose job is to return the results of all batches.
const GATHER_RESULTS: &[&str] = &["evaluation_loop", "prediction_loop", "predict", "evaluate", "encode"];

/// Attributes in which Lightning gathers them.
const GATHER_IN: &[&str] = &["predict_loop"];

/// Types whose objects have a descriptor, a thread or a process, or whose names end so.
const RESOURCES: &[&str] = &[
    "File",
    "FileIO",
    "BufferedReader",
    "BufferedWriter",
    "BufferedRandom",
    "TextIOWrapper",
    "socket",
    "Thread",
    "Popen",
    "Process",
    "Connection",
    "mmap",
    "Dataset",
    "Image",
];

/// What is known of a native library that allocates, by the start of its file's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Native {
    /// What it allocates is Python objects.
    Interpreter,
    /// It calls what the user tells it to.
    ForeignCalls,
    /// PyTorch's CPU kernels, which include oneDNN and its cache of plans.
    TorchKernels,
    Torch,
}

const NATIVE: &[(&str, Native)] = &[
    ("libpython", Native::Interpreter),
    ("python", Native::Interpreter),
    ("libffi", Native::ForeignCalls),
    ("_ctypes", Native::ForeignCalls),
    ("_cffi", Native::ForeignCalls),
    ("libtorch_cpu", Native::TorchKernels),
    ("libtorch", Native::Torch),
    ("libc10", Native::Torch),
];

/// `packages` are those that the user's modules import, or that were seen to feed the holder.
pub(crate) fn about(holder: &Holder, packages: &[&str]) -> Option<&'static Fact> {
    let attribute = holder.path.hops.last().and_then(Hop::name);
    FACTS.iter().find(|fact| {
        fact.package.is_none_or(|package| packages.contains(&package))
            && (fact.types.is_empty() || holder.through.iter().any(|name| fact.types.contains(&name.as_str())))
            && (fact.attributes.is_empty() || attribute.is_some_and(|name| fact.attributes.contains(&name)))
    })
}

pub(crate) fn keeps_as_documented(package: &str) -> bool {
    KEEP_AS_DOCUMENTED.contains(&package)
}

/// For a holder that a library feeds.
pub(crate) fn gathers_results(holder: &Holder) -> bool {
    let is_gathering = |function: &str| function.rsplit('.').next().is_some_and(|name| GATHER_RESULTS.contains(&name));
    matches!(&holder.path.root, Root::Frame { function, .. } if is_gathering(function))
        || holder.path.hops.iter().filter_map(Hop::name).any(|name| GATHER_IN.contains(&name))
}

pub(crate) fn native(file: &str) -> Option<Native> {
    NATIVE.iter().find(|(start, _)| file.starts_with(start)).map(|&(_, native)| native)
}

fn held_types(holder: &Holder) -> impl Iterator<Item = &str> {
    holder.contents.iter().filter_map(Link::value).map(|value| value.type_name.as_str())
}

pub(crate) fn holds_resource(holder: &Holder) -> bool {
    let is_thread = holder.kind == HolderKind::Threads && matches!(holder.path.root, Root::Frame { .. });
    is_thread || held_types(holder).any(|name| RESOURCES.iter().any(|resource| name.ends_with(resource)))
}

pub(crate) fn holds_arrays(holder: &Holder) -> bool {
    held_types(holder).any(|name| name == "ndarray")
}

/// Only a traceback keeps the frame of a function that has ended.
pub(crate) fn holds_frames(holder: &Holder) -> bool {
    held_types(holder).any(|name| name == "frame")
}
