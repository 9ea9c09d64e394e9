//! The findings for growth that no variable holds.

use leakline_recording::{Memory, Site, StoreKind};
use leakline_report::{Finding, Hop, Kind};

use super::advice::{self, Words};
use super::{bytes, held};
use crate::assess::garbage::Pile;
use crate::assess::resident::{self, Drift, Part};
use crate::blame;
use crate::books::{self, Residual};
use crate::facts::{self, Native};
use crate::judge::Cause;
use crate::process::Probed;
use crate::space::Space;
use crate::tracks::{HolderTrack, Tracks};

pub(crate) fn garbage<'a>(process: &'a Probed, pile: &Pile<'_>) -> Cause<'a> {
    let garbage = pile.garbage;
    let mut cause = Cause::new(process, Kind::Cycle, pile.space, pile.window, pile.climb.rate);
    cause.collectable = Some(true);
    let finding = &mut cause.finding;
    let links = garbage.cycle.as_ref().map_or(&[][..], |cycle| &cycle.links);
    if !links.is_empty() {
        let ends = |name: &str, suspect| Hop { name: name.to_owned(), detail: None, suspect };
        let hops: Vec<Hop> = links.iter().map(super::hop).collect();
        let names: Vec<&str> = hops.iter().map(|hop| hop.name.as_str()).collect();
        finding.holder = Some(format!("a reference cycle: {}", names.join(" -> ")));
        finding.holder_names = advice::hops_of(links).filter_map(|hop| hop.name()).map(str::to_owned).collect();
        finding.path = [vec![ends("a reference cycle", true)], hops, vec![ends("back to the start", false)]].concat();
    }
    finding.allocated_at = garbage.allocated.as_ref().and_then(|site| site.stack.first()).map(|it| process.locate(it));
    let line = garbage.cycle.as_ref().and_then(|cycle| cycle.line.as_ref());
    finding.location = line.map(|frame| process.locate(frame)).or_else(|| finding.allocated_at.clone());
    finding.label = Some(if line.is_some() { "closes the cycle" } else { "allocates what the cycle keeps" }.to_owned());
    finding.proven_bytes = garbage.collected.map(|freed| freed as u64);
    finding.proof = garbage.collected.map(|freed| {
        let share = (100.0 * freed as f64 / pile.climb.height).min(100.0);
        format!(
            "`gc.collect()` freed {} at step {:.0}, {share:.0}% of the highest pile",
            bytes(freed as f64),
            pile.step.floor()
        )
    });
    advice::garbage(garbage, links, pile.climb.height).fill(finding);
    cause
}

pub(crate) fn residual<'a>(process: &'a Probed, tracks: &Tracks<'_>, residual: &Residual<'_>) -> Cause<'a> {
    let Residual { space, rate, window, site, .. } = *residual;
    let native = site.and_then(|site| facts::native(site.native.as_deref()?));
    let kind = match site.map(|site| site.memory) {
        _ if space == Space::Shared => Kind::SharedMemory,
        Some(Memory::Heap) if native != Some(Native::Interpreter) && !residual.reaches_variables => Kind::Native,
        Some(Memory::Heap | Memory::Python) | None if space == Space::Host => Kind::Object,
        _ => Kind::Tensor,
    };
    let mut cause = Cause::new(process, kind, space, window, rate);
    allocated_by(process, site, &mut cause.finding);
    let comparisons = tracks.comparisons(window);
    let is_thorough =
        |micros| process.stream.investigations.iter().any(|it| it.micros == micros && it.complete && !it.partial);
    // A holder that was made after the earlier census has nothing to be compared with.
    let is_search = |since: u64, micros| since >= window.from && is_thorough(since) && is_thorough(micros);
    let searched = comparisons.clone().any(|it| it.since.is_some_and(|since| is_search(since, it.micros)));
    let failure = process.stream.investigations.last().and_then(|it| it.failure.as_deref());
    cause.collectable = searched.then_some(false);
    cause.finding.proof = Some(match (failure, searched, comparisons.count()) {
        (Some(failure), ..) => format!("no holder was found: {failure}"),
        (_, true, _) if kind == Kind::Native => {
            "no Python object was found to hold it, in a search of the whole heap".to_owned()
        }
        (_, true, _) => "no one holder was found to grow by this much, in a search of the whole heap".to_owned(),
        (_, _, 0) => "no two censuses were taken while it grew, so no holder was looked for".to_owned(),
        _ => "your variables were not found to hold it, and the libraries' were not all searched".to_owned(),
    });
    name_store(tracks, matches!(native, Some(Native::Torch | Native::TorchKernels)), &mut cause);
    cause
}

fn allocated_by(process: &Probed, site: Option<&Site>, finding: &mut Finding) {
    let frame = |at: usize| site.and_then(|site| site.stack.get(at)).map(|frame| process.locate(frame));
    (finding.allocated_at, finding.location, finding.library_location) = (frame(0), frame(0), frame(1));
    finding.label = finding.location.as_ref().map(|_| "allocates what is not freed".to_owned());
    if finding.kind == Kind::Native {
        let named = site.and_then(|site| site.native.as_deref()).map(|library| format!(" in {library}"));
        finding.holder = Some(format!("native code{}", named.unwrap_or_default()));
    }
    advice::unheld(site, finding.kind).fill(finding);
}

pub(crate) fn drift<'a>(process: &'a Probed, tracks: &Tracks<'_>, drift: &Drift<'_>) -> Option<Cause<'a>> {
    let new = |kind| Cause {
        collectable: Some(false),
        ..Cause::new(process, kind, Space::Host, drift.window, drift.rise.rate)
    };
    let by = |kind, track: &HolderTrack<'_>, label: &str, proof: String| {
        let mut cause = new(kind);
        let has_line = held::place(process, track, &track.holder.path, &mut cause.finding);
        cause.finding.label = Some(if has_line { label } else { held::UNSEEN }.to_owned());
        cause.finding.proof = Some(proof);
        advice::held(track, &track.holder.path.name(), kind, false, process.stream.worker).fill(&mut cause.finding);
        cause
    };
    Some(match drift.part {
        Part::Fragments(survivors) => {
            let (survivors, grown) = (survivors?, bytes(drift.rise.growth));
            let (name, gain) = (survivors.track.holder.path.name(), bytes(survivors.rate_in(Space::Host)));
            let proof = format!(
                "freed memory grew by {grown} while `{name}` gained {gain} a step; releasing it cannot show what it pins"
            );
            by(Kind::Fragmentation, survivors.track, "keeps a small block among the large ones that are freed", proof)
        }
        Part::Copied(container) => {
            let (container, rate) = (container?, bytes(resident::copied_per_step(container?)));
            let proof =
                format!("no release can undo a copy; the objects of it that lie on copied pages grew by {rate} a step");
            let mut cause = by(Kind::CopyOnWrite, container, "reads its items, which copies their pages", proof);
            cause.finding.ceiling_bytes = Some(container.holder.bytes as u64);
            cause
        }
        Part::Mapped => {
            let mut cause = Cause { collectable: None, ..new(Kind::Native) };
            let sites = books::site_rates(tracks, drift.window, Space::Host);
            allocated_by(process, sites.first().map(|it| it.site), &mut cause.finding);
            cause.finding.proof =
                Some("it is mapped with `mmap`, by code that leakline cannot ask to release it".to_owned());
            cause
        }
        Part::Unaccounted => return None,
    })
}

/// Puts one of PyTorch's own stores in the place of "native code", if the evidence points to one.
pub(super) fn name_store(tracks: &Tracks<'_>, is_by_torch: bool, cause: &mut Cause<'_>) {
    let Some((investigation, store)) = blame::store(tracks, cause.window, cause.rate, is_by_torch) else { return };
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
    };
    cause.rate = cause.rate.max(blame::store_rate(tracks, cause.window, store.kind).unwrap_or(0.0));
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
    finding.path = vec![Hop { name: holder.to_owned(), detail: None, suspect: true }];
    (finding.holder, finding.library_location) = (Some(holder.to_owned()), None);
    Words::new(why, help).fill(finding);
}
