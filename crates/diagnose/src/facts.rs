//! What the judge knows of libraries. To teach it more, add an entry here and a program that needs it to the corpus.

use leakline_recording::{Call, Holder, HolderKind, Hop, Link, Root};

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
        package: None,
        types: &["IMapIterator"],
        attributes: &[],
        why: "`Pool.imap` has no back-pressure: it hands out all the tasks at once, and keeps each result until this loop takes it. The workers are faster than the loop.",
        help: "Give `imap` a slice of the tasks at a time, or feed it from a generator that waits on a semaphore which the loop releases.",
    },
    Fact {
        package: None,
        types: &["ThreadPoolExecutor", "ProcessPoolExecutor"],
        attributes: &[],
        why: "An executor's queue has no limit, and keeps each task with its arguments until a worker is free. Tasks are submitted faster than they are done.",
        help: "Wait for a result before you submit more than a few tasks ahead, for instance with a semaphore.",
    },
    Fact {
        package: Some("prometheus_client"),
        types: &["MetricWrapperBase"],
        attributes: &["_metrics"],
        why: "Each new combination of label values makes a time series, which is kept for good. One of these labels has ever new values.",
        help: "Label with values from a small set, such as the route's template in place of its path.",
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

/// How the name of a function begins whose job is to keep what it is given.
const ADDING: &[&str] = &[
    "add",
    "append",
    "attach",
    "connect",
    "enqueue",
    "extend",
    "insert",
    "instrument",
    "listen",
    "load",
    "mount",
    "on",
    "push",
    "put",
    "register",
    "schedule",
    "submit",
    "subscribe",
    "track",
];

/// How the name of a method begins that takes one such thing away, and that of one which takes them all.
const REMOVING: &[&str] =
    &["remove", "delete", "unregister", "unsubscribe", "disconnect", "detach", "unload", "discard", "cancel", "drop"];
const RESETTING: &[&str] = &["clear", "reset", "expunge"];

/// Methods of Python's and PyTorch's containers. Whoever calls them is the one who keeps.
const CONTAINER_METHODS: &[&str] =
    &["__setitem__", "add", "append", "extend", "insert", "put", "put_nowait", "setdefault", "update"];

/// Packages, and modules of the standard library, that call the user's code once for each request.
const SERVERS: &[&str] = &[
    "aiohttp",
    "bentoml",
    "bottle",
    "cheroot",
    "daphne",
    "django",
    "falcon",
    "fastapi",
    "flask",
    "gradio",
    "granian",
    "grpc",
    "gunicorn",
    "http",
    "hypercorn",
    "litestar",
    "quart",
    "sanic",
    "socketserver",
    "starlette",
    "tornado",
    "uvicorn",
    "waitress",
    "werkzeug",
    "wsgiref",
];

/// Packages whose loop runs one trial at each turn.
const SWEEPS: &[&str] = &["optuna", "hyperopt", "skopt", "nevergrad"];

/// What a loop's variable may be named after.
const ROUNDS: &[&str] = &["trial", "fold", "episode", "epoch", "seed"];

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

/// The words of `add_handler` or `addHandler`.
fn words(name: &str) -> Vec<String> {
    let spaced: String = name.chars().flat_map(|it| it.is_uppercase().then_some('_').into_iter().chain([it])).collect();
    spaced.split('_').filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn begins_with(name: &str, verbs: &[&str]) -> bool {
    words(name).first().is_some_and(|verb| verbs.contains(&verb.as_str()))
}

/// Whether a library keeps because this call tells it to: by its name, by keeping an argument, or by offering a way back.
pub(crate) fn asks_to_keep(call: &Call) -> bool {
    call.kept_parameter.is_some() || begins_with(&call.name, ADDING) || undoing(call).is_some()
}

/// The method that takes back what the call did: `delete_adapter` for `load_adapter`, or else `remove` or `reset`.
pub(crate) fn undoing(call: &Call) -> Option<&str> {
    let adds = call.kept_parameter.is_some() || begins_with(&call.name, ADDING);
    let noun = words(&call.name).split_off(usize::from(adds).min(words(&call.name).len()));
    let named = |verbs: &[&str], noun: &[String]| {
        let is_it = |method: &&String| begins_with(method, verbs) && words(method)[1..] == *noun;
        call.methods.iter().find(is_it).map(String::as_str)
    };
    let removing = named(REMOVING, &noun).or_else(|| named(REMOVING, &[])).filter(|_| adds);
    removing.or_else(|| named(RESETTING, &noun)).or_else(|| named(RESETTING, &[]))
}

pub(crate) fn is_container_method(package: &str, call: &Call) -> bool {
    ["python", "torch"].contains(&package) && CONTAINER_METHODS.contains(&call.name.as_str())
}

/// Whether two packages are parts of one library, as `jax` and `jaxlib` are, or `polars` and `_polars_runtime`.
pub(crate) fn are_kin(one: Option<&str>, other: Option<&str>) -> bool {
    let (one, other) = (one.map(|it| it.trim_start_matches('_')), other.map(|it| it.trim_start_matches('_')));
    one.zip(other).is_some_and(|(one, other)| one.starts_with(other) || other.starts_with(one))
}

pub(crate) fn serves_requests(package: &str) -> bool {
    SERVERS.contains(&package)
}

pub(crate) fn runs_trials(package: &str) -> bool {
    SWEEPS.contains(&package)
}

/// What a loop counts, by the name of one of its variables.
pub(crate) fn round_named(variable: &str) -> Option<&'static str> {
    ROUNDS.iter().copied().find(|round| words(variable).iter().any(|word| word == round))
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

pub(crate) fn is_cache(holder: &Holder) -> bool {
    holder.through.iter().any(|name| name == "_lru_cache_wrapper")
}

pub(crate) fn holds_arrays(holder: &Holder) -> bool {
    held_types(holder).any(|name| name == "ndarray")
}

/// Only a traceback keeps the frame of a function that has ended.
pub(crate) fn holds_frames(holder: &Holder) -> bool {
    held_types(holder).any(|name| name == "frame")
}
