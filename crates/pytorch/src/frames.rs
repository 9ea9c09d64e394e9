//! The part of a training step that each of PyTorch's own functions begins.

use leakline_recording::Phase;

/// How the names of the threads begin that run a backward pass on a device.
pub const AUTOGRAD_THREAD: &str = "pt_autograd";

/// `module` is the function's file, below the folder of the `torch` package.
pub fn phase(module: &str, function: &str) -> Option<Phase> {
    Some(match (module, function) {
        ("utils/data/dataloader.py", "__next__") | ("utils/data/_utils/fetch.py", "fetch") => Phase::Loader,
        ("nn/modules/module.py", "_call_impl" | "_wrapped_call_impl")
        | ("_dynamo/eval_frame.py", "compile_wrapper") => Phase::Forward,
        // Besides the calls that start a pass, these are the methods that PyTorch's own `Function`s have for it.
        (_, "backward") | ("autograd/__init__.py", "grad") => Phase::Backward,
        ("optim/optimizer.py", "wrapper") => Phase::Optimizer,
        (_, "step") if module.starts_with("optim/") && module != "optim/lr_scheduler.py" => Phase::Optimizer,
        ("nn/modules/module.py", "_apply" | "load_state_dict")
        | ("nn/parameter.py", "__deepcopy__" | "materialize") => Phase::Parameters,
        (_, "__init__") if module.starts_with("nn/") => Phase::Parameters,
        _ => return None,
    })
}

/// Whether a stack whose outermost frame is this one belongs to a backward pass. On a device, that runs in a thread of
/// its own, which enters Python here to call a `Function`'s `backward`.
pub fn begins_backward_thread(module: &str, function: &str) -> bool {
    module == "autograd/function.py" && function.starts_with("apply")
}

/// Whether a function's first variable may be a module that is being called. `_call_impl` has its own in a cell.
pub fn runs_module(function: &str) -> bool {
    matches!(function, "_wrapped_call_impl" | "forward")
}

/// Whether FSDP gives a parameter the room for all of its shards here.
pub fn gathers_parameter(file: &str, function: &str) -> bool {
    file.contains("/torch/distributed/") && matches!(function, "_alloc_storage" | "alloc_storage")
}
