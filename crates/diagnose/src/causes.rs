//! Makes one cause of several growths that one change would stop.

use leakline_recording::{Frame, Memory, Site};
use leakline_report::{Kind, Location};

use crate::assess::holder::Judged;
use crate::assess::resources::Resource;
use crate::assess::{Outcome, Source};
use crate::books::Residual;
use crate::judge::Cause;
use crate::process::Probed;
use crate::space::Space;
use crate::tracks::Tracks;
use crate::{Thresholds, blame, books, facts, stores, words};

/// Takes the causes that `is_part` picks into the one at `at`, and returns where that is then.
fn absorb<'a>(causes: &mut Vec<Cause<'a>>, at: usize, is_part: impl Fn(&Cause<'a>, &Cause<'a>) -> bool) -> usize {
    let mut whole = causes.remove(at);
    let parts: Vec<usize> =
        (0..causes.len()).filter(|&it| causes[it].space == whole.space && is_part(&whole, &causes[it])).collect();
    for &part in parts.iter().rev() {
        let part = causes.remove(part);
        whole.rate += part.rate;
        whole.threads = whole.threads.max(part.threads);
        whole.descriptors = whole.descriptors.max(part.descriptors);
        whole.holders.extend(part.holders);
    }
    let at = at - parts.iter().filter(|&&part| part < at).count();
    causes.insert(at, whole);
    at
}

fn largest(causes: &[Cause<'_>], wanted: impl Fn(&Cause<'_>) -> bool) -> Option<usize> {
    (0..causes.len())
        .filter(|&at| wanted(&causes[at]))
        .max_by(|&one, &other| causes[one].rate.total_cmp(&causes[other].rate))
}

/// Threads or descriptors go with the finding that keeps them, or else are one of their own.
pub(crate) fn add_resource<'a>(
    process: &'a Probed,
    tracks: &Tracks<'_>,
    resource: &Resource<'_>,
    causes: &mut Vec<Cause<'a>>,
) {
    let of_threads = resource.source == Source::Threads;
    let threads = tracks.comparisons(resource.window).rev().find_map(|it| it.threads.as_ref()).filter(|_| of_threads);
    let start = threads.and_then(|it| blame::users_frame(&it.started)).map(|frame| process.locate(frame));
    let is_theirs = |cause: &Cause<'_>| {
        let is_at_start = start.as_ref().is_some_and(|it| cause.users_line() == Some((&it.file, it.line)));
        of_threads && (cause.is_in_threads || is_at_start)
    };
    let keeps_it = |cause: &Cause<'_>| {
        resource.holder.is_some_and(|it| cause.holders.contains(&it.track.holder.key))
            || cause.finding.kind == if of_threads { Kind::Resource } else { Kind::SharedMemory }
            || is_theirs(cause)
    };
    let at = largest(causes, keeps_it).unwrap_or_else(|| {
        causes.push(match resource.holder.filter(|it| facts::holds_resource(it.track.holder)) {
            Some(holder) => words::held::cause(process, tracks, &[holder]),
            None => Cause::new(process, Kind::Resource, Space::Host, resource.window, 0.0),
        });
        causes.len() - 1
    });
    let at = absorb(causes, at, |_, part| of_threads && keeps_it(part));
    let cause = &mut causes[at];
    *if of_threads { &mut cause.threads } else { &mut cause.descriptors } = resource.rate;
    if cause.finding.kind != Kind::SharedMemory && (of_threads || cause.threads == 0.0) {
        cause.finding.kind = Kind::Resource;
        words::advice::resource(of_threads).fill(&mut cause.finding);
    }
    if let Some(threads) = threads {
        words::threads::describe(threads, cause);
    }
}

/// Each compilation leaves something in dozens of PyTorch's tables.
pub(crate) fn join_recompiles(tracks: &Tracks<'_>, causes: &mut Vec<Cause<'_>>) -> Option<()> {
    const PACKAGES: [&str; 4] = ["torch", "sympy", "triton", "python"];
    let is_compilers = |cause: &Cause<'_>| {
        let is_inner = cause.keeper.as_deref().is_none_or(|it| PACKAGES.contains(&it));
        !cause.is_users && is_inner && matches!(cause.finding.kind, Kind::Object | Kind::Native | Kind::Cycle)
    };
    let at = largest(causes, is_compilers)?;
    let (store, per_step) = stores::recompiles(tracks, causes[at].window)?;
    let at = absorb(causes, at, |_, part| is_compilers(part));
    let sites = books::site_rates(tracks, causes[at].window, causes[at].space);
    let is_by_compiler = |site: &&Site| {
        matches!(site.memory, Memory::Heap | Memory::Python)
            && site.library.as_deref().is_some_and(|it| PACKAGES.contains(&it))
    };
    // A function is compiled before its frame begins: what is allocated inside it comes from running it.
    let is_outside = |frame: &Frame| {
        store.line.as_ref().is_none_or(|compiled| compiled.file != frame.file || compiled.function != frame.function)
    };
    let lines = sites.iter().map(|it| it.site).filter(is_by_compiler).filter_map(|site| site.stack.first());
    let call = lines.filter(|frame| frame.library.is_none()).find(|frame| is_outside(frame));
    words::stores::recompiles(store, per_step, call, &mut causes[at]);
    Some(())
}

/// One call may make a library keep things in many places, of which the censuses see only the larger.
pub(crate) fn join_by_line(causes: &mut Vec<Cause<'_>>, thresholds: &Thresholds) {
    let is_live = |cause: &Cause<'_>| matches!(cause.finding.kind, Kind::Object | Kind::Tensor | Kind::Native);
    // One with a holder speaks for the rest.
    causes.sort_by(|one, other| {
        one.holders.is_empty().cmp(&other.holders.is_empty()).then(other.rate.total_cmp(&one.rate))
    });
    let mut at = 0;
    while at < causes.len() {
        at = 1 + absorb(causes, at, |whole, part| {
            let is_its_native_side = part.holders.is_empty() && !whole.is_users && !whole.holders.is_empty();
            let most = whole.rate * if is_its_native_side { thresholds.same_rate } else { 1.0 };
            let is_at_its_line = whole.users_line().is_some() && whole.users_line() == part.users_line();
            // A library's own threads work for the call that is seen to make it grow, and its native blocks belong to
            // the objects that it keeps. PyTorch is too large for that to follow.
            let is_kin = facts::are_kin(whole.keeper.as_deref(), part.keeper.as_deref().filter(|&it| it != "torch"));
            let works_for_it = is_kin && (is_its_native_side || (part.has_no_line && part.rate <= most));
            is_live(part) && !part.is_users && (works_for_it || (is_at_its_line && part.rate <= most))
        });
    }
}

/// A call may also leave things with a library that are too small to be findings, or that lie in native code.
/// They go with the cause at their line, or with the only one.
pub(crate) fn add_the_rest(holders: &[Judged<'_>], residuals: &[Residual<'_>], causes: &mut [Cause<'_>]) {
    let is_counted = |it: &Judged<'_>| causes.iter().any(|cause| cause.holders.contains(&it.track.holder.key));
    let small =
        holders.iter().filter(|it| it.is_growing() && it.assessment.outcome == Outcome::Negligible && !is_counted(it));
    let held = small.map(|it| {
        let line = it.track.caught.and_then(|caught| caught.stack.first()).or_else(|| it.track.allocated()?.line());
        (line, it.space, it.rate())
    });
    let unheld = residuals
        .iter()
        .filter(|it| it.assessment.outcome == Outcome::Explained && it.site.is_none_or(|site| !site.is_mapped));
    let parts: Vec<_> = held.chain(unheld.map(|it| (it.site.and_then(Site::line), it.space, it.rate))).collect();
    let is_alone = causes.len() == 1;
    for (line, space, rate) in parts {
        let is_its = |cause: &&mut Cause<'_>| {
            let is_at = |it: Location| cause.users_line() == Some((&it.file, it.line));
            // What PyTorch keeps is weighed whole, through its graphs and its stores.
            let is_librarys =
                cause.finding.library.as_ref().is_some_and(|it| it.name != "torch") && !cause.holders.is_empty();
            is_librarys
                && cause.space == space
                && (is_alone || line.is_some_and(|line| is_at(cause.process.locate(line))))
        };
        if let Some(cause) = causes.iter_mut().find(is_its) {
            cause.rate += rate.max(0.0);
        }
    }
}
