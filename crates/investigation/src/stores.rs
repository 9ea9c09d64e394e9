//! PyTorch's own stores, which grow for as long as the program keeps them switched on.

use leakline_recording::{Frame, Store, StoreKind};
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
    let on = all.into_iter().filter(|&(_, is_on)| is_on).map(|(kind, _)| Store { kind, ..Store::default() });
    on.chain(recompiles(scope)).collect()
}

/// Dynamo notes each guard that failed, under the function that it then compiled again.
fn recompiles(scope: &Scope) -> Option<Store> {
    const LONGEST_REASON: usize = 160;
    let failures = scope.module("torch._dynamo.utils")?.item("guard_failures")?;
    let (code, reasons) = failures.entries().max_by_key(|(_, reasons)| reasons.first_word())?;
    let (code, last) = (code.as_code()?, reasons.sequence_item(reasons.first_word().checked_sub(1)?)?.text()?);
    // "0/7: self.position == 7  # hints", where the numbers are those of the version whose guard failed.
    let line = last.lines().next()?;
    let guard = line.split_once(": ").map_or(line, |(_, guard)| guard).split("  #").next()?;
    let counts = scope.module("torch._dynamo.convert_frame")?.item("FRAME_COMPILE_COUNTER")?;
    Some(Store {
        kind: StoreKind::Recompiles,
        line: Some(Frame {
            file: code.file(),
            line: code.first_line(),
            function: code.qualified_name(),
            ..Frame::default()
        }),
        entries: counts.entries().filter_map(|(_, count)| count.integer()).sum::<i64>() as u64,
        reason: Some(guard.trim().chars().take(LONGEST_REASON).collect()),
        ..Store::default()
    })
}

/// Only for a copy of the process.
pub(crate) fn clear_casts(scope: &Scope) {
    function(scope, "clear_autocast_cache").and_then(|clear| clear.call([]));
}

/// What a line that switches the store on calls.
pub(crate) fn opener(kind: StoreKind) -> Option<&'static str> {
    match kind {
        StoreKind::Autocast => Some("autocast"),
        StoreKind::Profiler => Some("profile"),
        StoreKind::Recompiles => None,
    }
}
