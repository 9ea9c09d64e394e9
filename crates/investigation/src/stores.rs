//! PyTorch's own stores, in C++, that grow for as long as the program keeps them switched on.

use leakline_recording::{Store, StoreKind};
use leakline_runtime::python::{Obj, Scope};

fn function<'s>(scope: &'s Scope, name: &str) -> Option<Obj<'s>> {
    ["torch._C", "torch._C._autograd"].iter().find_map(|module| scope.module(module)?.item(name))
}

fn says_yes<'s, const N: usize>(scope: &'s Scope, name: &str, arguments: [Obj<'s>; N]) -> bool {
    function(scope, name).and_then(|function| function.call(arguments)?.integer()) == Some(1)
}

/// Those that are on in the calling thread.
pub(crate) fn active(scope: &Scope) -> Vec<Store> {
    let casts_on = |device| scope.string(device).is_some_and(|device| says_yes(scope, "is_autocast_enabled", [device]));
    let casts = ["cpu", "cuda"].into_iter().any(casts_on) && says_yes(scope, "is_autocast_cache_enabled", []);
    let all = [(StoreKind::Autocast, casts), (StoreKind::Profiler, says_yes(scope, "_profiler_enabled", []))];
    all.into_iter().filter(|&(_, is_on)| is_on).map(|(kind, _)| Store { kind, ..Store::default() }).collect()
}

/// Only for a copy of the process.
pub(crate) fn clear_casts(scope: &Scope) {
    function(scope, "clear_autocast_cache").and_then(|clear| clear.call([]));
}

/// What a line that switches the store on calls.
pub(crate) fn opener(kind: StoreKind) -> &'static str {
    match kind {
        StoreKind::Autocast => "autocast",
        StoreKind::Profiler => "profile",
    }
}
