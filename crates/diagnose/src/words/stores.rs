//! The findings for PyTorch's own stores.

use leakline_recording::{Frame, Store, StoreKind};
use leakline_report::{Hop, Kind, units};

use super::advice::Words;
use super::{SELDOM, bytes};
use crate::judge::Cause;
use crate::stores;
use crate::tracks::Tracks;

/// Puts one of PyTorch's own stores in the place of "native code", if the evidence points to one.
pub(super) fn name_store(tracks: &Tracks<'_>, is_by_torch: bool, cause: &mut Cause<'_>) {
    let Some((investigation, store)) = stores::growing(tracks, cause.window, cause.rate, is_by_torch) else { return };
    let (holder, label, why, help) = match store.kind {
        StoreKind::Autocast => (
            "autocast's cache of casts",
            "keeps its cache for as long as the block lasts",
            "autocast caches the cast of each leaf tensor that requires grad, until its outermost block ends. Here one block spans the loop, and each step brings a new leaf.",
            "Enter autocast inside the loop, once for each step, or pass `cache_enabled=False`.",
        ),
        StoreKind::Profiler => (
            "the profiler's list of events",
            "records every operator until it is stopped",
            "PyTorch's profiler is on for all of these steps, and keeps an event for every operator.",
            "Profile only a few steps: give it a `schedule` with `repeat=1`, or stop it.",
        ),
        StoreKind::Recompiles => return,
    };
    cause.rate = cause.rate.max(stores::rate(tracks, cause.window, store.kind).unwrap_or(0.0));
    let (process, finding) = (cause.process, &mut cause.finding);
    if let Some(line) = &store.line {
        (finding.location, finding.label) = (Some(process.locate(line)), Some(label.to_owned()));
    }
    if store.kind == StoreKind::Autocast {
        let (freed, step) = (store.freed.total() as f64, process.step_at(investigation.micros).floor());
        let share = (100.0 * freed / (cause.rate * (step - process.step_at(cause.window.from))).max(1.0)).min(100.0);
        (finding.kind, finding.proven_bytes) = (Kind::Tensor, Some(freed as u64));
        finding.proof = Some(format!(
            "`torch.clear_autocast_cache()` freed {} at step {step}, {share:.0}% of its growth until then",
            bytes(freed)
        ));
    }
    Words::new(why, help).fill(finding);
    hold_in(holder, cause);
}

/// The finding then speaks of the store, and no longer of where its memory happens to be allocated.
fn hold_in(store: &str, cause: &mut Cause<'_>) {
    cause.set_keeper(Some("torch"));
    let finding = &mut cause.finding;
    finding.path = vec![Hop { name: store.to_owned(), detail: None, suspect: true }];
    (finding.holder, finding.library_location) = (Some(store.to_owned()), None);
    (finding.holder_names, finding.native_stack) = Default::default();
}

/// `per_step` counts compilations, and `call` is the user's line that they happen in.
pub(crate) fn recompiles(store: &Store, per_step: f64, call: Option<&Frame>, cause: &mut Cause<'_>) {
    let function = store.line.as_ref().map_or("a function".to_owned(), |line| format!("`{}`", line.function));
    let guard = store.reason.as_ref().map(|guard| format!(" One that fails is `{guard}`."));
    let pace =
        if per_step < SELDOM { format!("about every {:.0} steps", 1.0 / per_step) } else { "at each step".to_owned() };
    cause.collectable = None;
    let finding = &mut cause.finding;
    finding.location = call.or(store.line.as_ref()).map(|frame| cause.process.locate(frame));
    (finding.called_from, finding.allocated_at) = (None, None);
    (finding.kind, finding.label, finding.proven_bytes) =
        (Kind::Object, Some(format!("is compiled again {pace}")), None);
    finding.stack.truncate(finding.stack.iter().rposition(|frame| frame.library.is_none()).map_or(0, |at| at + 1));
    finding.proof =
        Some(format!("Dynamo counts {} so far; they were not released", units::plural(store.entries, "compilation")));
    Words::new(
        format!("`torch.compile` compiles {function} again whenever a guard fails, and keeps every version.{}", guard.unwrap_or_default()),
        "Keep what that guard reads the same from call to call. Put a number that changes in a tensor, and pad a size that changes or mark it with `torch._dynamo.mark_dynamic`.",
    )
    .fill(finding);
    hold_in("torch.compile's cache of compiled versions", cause);
}
