//! The findings for growth that no variable holds.

use leakline_recording::{Caught, Frame, Memory, Orphans, Site};
use leakline_report::{Hop, Kind};

use super::{advice, bytes, held, stacks, stores};
use crate::assess::garbage::Pile;
use crate::assess::holder::Judged;
use crate::assess::resident::{self, Drift, Part};
use crate::books::{self, Residual};
use crate::facts::{self, Native};
use crate::judge::Cause;
use crate::process::Probed;
use crate::space::Space;
use crate::tracks::{HolderTrack, Tracks};
use crate::{blame, rounds};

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
    finding.allocated_at = garbage.allocated.as_ref().and_then(Site::line).map(|it| process.locate(it));
    let caught = process.stream.caught.iter().rfind(|it| it.key == Caught::CYCLE);
    let line = caught.and_then(|it| it.stack.last()).or_else(|| garbage.cycle.as_ref()?.line.as_ref());
    let (package, closing) = (line.and_then(|it| it.library.as_deref()), line.map(|frame| process.locate(frame)));
    let trace = caught.map(|it| &it.trace).or_else(|| Some(&blame::trace(process, garbage.allocated.as_ref()?)?.trace));
    trace.inspect(|trace| stacks::fill(process, trace, finding));
    // The user's call into the library that closes the cycle is the one that makes it.
    let enters = |pair: &&[Frame]| {
        pair[0].library.is_none()
            && pair[1].library.is_some()
            && (caught.is_some() || pair[1].library.as_deref() == package)
    };
    let call = trace.and_then(|trace| trace.frames.windows(2).rfind(enters)).filter(|_| package.is_some());
    let call =
        call.map(|pair| process.locate(&pair[0])).or_else(|| finding.allocated_at.clone().filter(|_| trace.is_none()));
    let label = match (closing, call) {
        (closing @ Some(_), call @ Some(_)) if package.is_some() => {
            (finding.location, finding.library_location) = (call, closing);
            "leaves a cycle behind"
        }
        (closing @ Some(_), _) => {
            finding.location = closing;
            "closes the cycle"
        }
        (None, _) => {
            finding.location.clone_from(&finding.allocated_at);
            "allocates what the cycle keeps"
        }
    };
    finding.label = Some(label.to_owned());
    finding.proven_bytes = garbage.collected.map(|freed| freed as u64);
    finding.proof = garbage.collected.map(|freed| {
        let share = (100.0 * freed as f64 / pile.climb.height).min(100.0);
        format!(
            "`gc.collect()` freed {} at step {:.0}, {share:.0}% of the highest pile",
            bytes(freed as f64),
            pile.step.floor()
        )
    });
    cause.set_keeper(package);
    (cause.is_users, cause.round) = (package.is_none() && line.is_some(), rounds::once_in_each(process, None));
    let (library, unit) = (cause.finding.library.as_ref(), cause.round.map(|round| round.unit));
    advice::garbage(garbage, links, pile.climb.height, library, unit).fill(&mut cause.finding);
    cause
}

pub(crate) fn residual<'a>(process: &'a Probed, tracks: &Tracks<'_>, residual: &Residual<'_>) -> Cause<'a> {
    let Residual { space, rate, window, site, .. } = *residual;
    let native = site.and_then(|site| facts::native(site.native.as_deref()?));
    let orphans = site.and_then(|site| blame::orphans(tracks, window, site, rate));
    let kind = match site.map(|site| site.memory) {
        _ if space == Space::Shared => Kind::SharedMemory,
        _ if orphans.is_some() || matches!(space, Space::Outside(_)) => Kind::Native,
        Some(Memory::Pinned) if site.is_some_and(|site| site.native.is_some()) => Kind::Native,
        Some(Memory::Heap) if native != Some(Native::Interpreter) && !residual.reaches_variables => Kind::Native,
        Some(Memory::Heap | Memory::Python) | None if space == Space::Host => Kind::Object,
        _ => Kind::Tensor,
    };
    let mut cause = Cause::new(process, kind, space, window, rate);
    allocated_by(site, &mut cause);
    let comparisons = tracks.comparisons(window);
    let is_thorough =
        |micros| process.stream.investigations.iter().any(|it| it.micros == micros && it.complete && !it.partial);
    // A holder that was made after the earlier census has nothing to be compared with.
    let is_search = |since: u64, micros| since >= window.from && is_thorough(since) && is_thorough(micros);
    let searched = comparisons.clone().any(|it| it.since.is_some_and(|since| is_search(since, it.micros)));
    let failure = process.stream.investigations.last().and_then(|it| it.failure.as_deref());
    cause.collectable = searched.then_some(false);
    cause.finding.proof = Some(match (failure, searched, comparisons.count()) {
        _ if kind == Kind::Native && space != Space::Host && orphans.is_none() => {
            "it comes from CUDA, in calls that were counted, and leakline cannot ask their library to release it"
                .to_owned()
        }
        (Some(failure), ..) => format!("no holder was found: {failure}"),
        (_, true, _) if kind == Kind::Native => {
            "no Python object was found to hold it, in a search of the whole heap".to_owned()
        }
        (_, true, _) => "no one holder was found to grow by this much, in a search of the whole heap".to_owned(),
        (_, _, 0) => "no two censuses were taken while it grew, so no holder was looked for".to_owned(),
        _ => "your variables were not found to hold it, and the libraries' were not all searched".to_owned(),
    });
    stores::name_store(tracks, matches!(native, Some(Native::Torch | Native::TorchKernels)), &mut cause);
    if let Some(orphans) = orphans {
        lost(orphans, &mut cause);
    }
    cause
}

fn allocated_by(site: Option<&Site>, cause: &mut Cause<'_>) {
    let (process, is_native) = (cause.process, cause.finding.kind == Kind::Native);
    let trace = site.and_then(|site| blame::trace(process, site));
    // The outermost is the extension that Python called. Those inside it allocate on its behalf.
    let extension = trace.and_then(|trace| trace.native.iter().rev().find_map(|frame| frame.library.as_deref()));
    cause.set_keeper(extension.or(site.and_then(|site| site.library.as_deref())).filter(|_| is_native));
    cause.is_in_threads = trace.is_some_and(|it| !it.trace.started.is_empty());
    let is_start = site.is_some_and(|site| site.started.is_some());
    cause.has_no_line = is_start;
    let finding = &mut cause.finding;
    finding.location = site.and_then(Site::line).map(|frame| process.locate(frame));
    let inner = site.and_then(|site| site.stack.last().filter(|&it| Some(it) != site.line()));
    (finding.allocated_at, finding.library_location) = (finding.location.clone(), inner.map(|it| process.locate(it)));
    let label =
        if is_start { "starts the thread that allocates what is not freed" } else { "allocates what is not freed" };
    finding.label = finding.location.as_ref().map(|_| label.to_owned());
    finding.allocated_at.take_if(|_| is_start);
    trace.inspect(|trace| stacks::fill(process, &trace.trace, finding));
    if is_native {
        trace.inspect(|trace| stacks::fill_native(trace, finding));
        let named = site.and_then(|site| site.native.as_deref()).map(|library| format!(" in {library}"));
        finding.holder = Some(format!("native code{}", named.unwrap_or_default()));
    }
    advice::unheld(site, finding.kind, finding.library.as_ref()).fill(finding);
}

/// For objects that have more references than can be found.
fn lost(orphans: &Orphans, cause: &mut Cause<'_>) {
    let taker = blame::taker(cause.process, orphans);
    let (kind, amount) = (&orphans.type_name, bytes(orphans.bytes as f64));
    cause.finding.holder = Some(format!("native code, through references to {kind} objects that are never given back"));
    cause.finding.proof = Some(format!(
        "about {amount} in `{kind}` objects is alive with no reference that can be found, in a search of the whole heap"
    ));
    taken(kind, taker, cause);
}

/// `taker` is the line that was seen to take references to objects of that `kind`.
pub(super) fn taken(kind: &str, taker: Option<&Caught>, cause: &mut Cause<'_>) {
    let process = cause.process;
    if let Some(Caught { stack, trace, extension, .. }) = taker {
        cause.set_keeper(extension.as_deref());
        let finding = &mut cause.finding;
        let frame = |at: usize| stack.get(at).map(|frame| process.locate(frame));
        (finding.location, finding.library_location, finding.called_from) = (frame(0), frame(1), None);
        finding.label = Some(format!("takes a reference to each {kind}, and never gives it back"));
        (finding.kind, finding.native_stack) = (Kind::Native, Vec::new());
        stacks::fill(process, trace, finding);
    }
    advice::lost(kind, cause.finding.library.as_ref(), taker.is_some()).fill(&mut cause.finding);
}

pub(crate) fn drift<'a>(process: &'a Probed, tracks: &Tracks<'_>, drift: &Drift<'_>) -> Option<Cause<'a>> {
    let new = |kind| Cause {
        collectable: Some(false),
        ..Cause::new(process, kind, Space::Host, drift.window, drift.rise.rate)
    };
    let by = |kind, track: &HolderTrack<'_>, label: &str, proof: String| {
        let mut cause = Cause { is_users: true, ..new(kind) };
        let has_line = held::place(process, track, &track.holder.path, &mut cause.finding);
        cause.finding.label = Some(if has_line { label } else { held::UNSEEN }.to_owned());
        cause.finding.proof = Some(proof);
        let holder = advice::Case { track, name: &track.holder.path.name(), kind, lets_go: false, process };
        advice::held(&holder).fill(&mut cause.finding);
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
        Part::Unused(site) => {
            let mut cause = new(Kind::Fragmentation);
            allocated_by(Some(site), &mut cause);
            cause.set_keeper(site.library.as_deref());
            cause.finding.label = Some("allocates and frees the most".to_owned());
            cause.finding.proof =
                Some(format!("freed memory grew by {}, and what pins it was not found", bytes(drift.rise.growth)));
            cause
        }
        Part::Copied(container) => {
            let (container, rate) = (container?, bytes(resident::copied_per_step(container?)));
            let proof =
                format!("no release can undo a copy; the objects of it that lie on copied pages grew by {rate} a step");
            let mut cause = by(Kind::CopyOnWrite, container, "reads its items, which copies their pages", proof);
            cause.finding.ceiling_bytes = Some(container.holder.bytes as u64);
            cause
        }
        Part::Mapped(holder) => {
            let mut cause = Cause { collectable: None, ..new(Kind::Native) };
            let grown = || books::site_rates(tracks, drift.window, Space::Host).first().map(|it| it.site);
            allocated_by(resident::mapper(tracks, drift.window).or_else(grown), &mut cause);
            mapped(holder, &mut cause);
            cause
        }
        Part::Unaccounted => {
            let mut cause = Cause { collectable: None, ..new(Kind::Native) };
            allocated_by(None, &mut cause);
            mapped(None, &mut cause);
            cause
        }
    })
}

/// Puts the line that brings the pages in, and the holder of the library's objects, in the place of the line that maps.
fn mapped(holder: Option<&Judged<'_>>, cause: &mut Cause<'_>) {
    let (process, finding) = (cause.process, &mut cause.finding);
    finding.proof = Some("it is mapped with `mmap`, by code that leakline cannot ask to release it".to_owned());
    if let Some(caught) = process.stream.caught.iter().rfind(|it| it.key == Caught::MAPPED) {
        finding.location = caught.stack.first().map(|frame| process.locate(frame));
        (finding.allocated_at, finding.library_location) = (finding.location.clone(), None);
        finding.label = Some("makes the library's own allocator take more memory".to_owned());
        stacks::fill(process, &caught.trace, finding);
    }
    if let Some(track) = holder.map(|it| it.track) {
        let (allocated_at, name) = (finding.location.clone(), track.holder.path.name());
        if held::place(process, track, &track.holder.path, finding) {
            finding.label = Some("keeps objects whose memory lies in the library's own allocator".to_owned());
        } else {
            finding.location.clone_from(&allocated_at);
        }
        finding.allocated_at = allocated_at;
        advice::held(&advice::Case { track, name: &name, kind: Kind::Native, lets_go: false, process }).fill(finding);
        (cause.is_users, cause.holders) = (blame::owner(track).is_none(), vec![track.holder.key.clone()]);
    }
}
