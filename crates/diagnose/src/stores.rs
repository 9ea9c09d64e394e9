//! Whether one of PyTorch's own stores has the growth, and how fast it fills.

use leakline_recording::{Investigation, Store, StoreKind};

use crate::shape::Sample;
use crate::step_loop::Window;
use crate::tracks::Tracks;

/// One of PyTorch's own stores, with the investigation that shows it to have growth of `rate` that no variable holds.
pub(crate) fn growing<'a>(
    tracks: &Tracks<'a>,
    window: Window,
    rate: f64,
    is_by_torch: bool,
) -> Option<(&'a Investigation, &'a Store)> {
    let comparisons = tracks.comparisons(window);
    comparisons.clone().rev().find_map(|investigation| {
        let steps = tracks.process.step_at(investigation.micros) - tracks.process.step_at(window.from);
        let gained = rate * steps.max(tracks.thresholds.least_moves);
        let store = investigation.stores.iter().find(|store| match store.kind {
            StoreKind::Autocast => store.freed.total() as f64 > gained * tracks.thresholds.most_of,
            // Its events cannot be released, so it must have been on throughout, with PyTorch's own code allocating.
            StoreKind::Recompiles => false,
            StoreKind::Profiler => {
                let on = comparisons.clone().filter(|it| it.stores.iter().any(|other| other.kind == store.kind));
                is_by_torch && on.count() >= comparisons.clone().count().saturating_sub(1).max(2)
            }
        });
        Some((investigation, store?))
    })
}

/// How fast a store grew, by what emptying it freed at the first census and at the last.
pub(crate) fn rate(tracks: &Tracks<'_>, window: Window, kind: StoreKind) -> Option<f64> {
    let mut freed = tracks.comparisons(window).filter_map(|it| {
        let store = it.stores.iter().find(|store| store.kind == kind)?;
        Some(Sample { step: tracks.process.step_at(it.micros), value: store.freed.total() as f64 })
    });
    let (first, last) = freed.next().zip(freed.next_back())?;
    Some((last.value - first.value) / (last.step - first.step).max(1.0))
}

/// What `torch.compile` had made by the last census, if it went on recompiling until then, and how much at each step.
pub(crate) fn recompiles<'a>(tracks: &Tracks<'a>, window: Window) -> Option<(&'a Store, f64)> {
    let mut seen = tracks.comparisons(window).filter_map(|it| {
        Some((tracks.process.step_at(it.micros), it.stores.iter().find(|store| store.kind == StoreKind::Recompiles)?))
    });
    let ((first_step, first), (last_step, last)) = seen.next().zip(seen.next_back())?;
    let goes_on = last.entries > seen.next_back().map_or(first, |(_, store)| store).entries;
    let added = last.entries as f64 - first.entries as f64;
    (goes_on && added >= tracks.thresholds.least_moves).then(|| (last, added / (last_step - first_step).max(1.0)))
}
