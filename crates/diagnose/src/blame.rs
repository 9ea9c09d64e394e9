//! Which holders are one cause, which line to change, and what the proof showed.

use leakline_recording::{Frame, Holder, HolderKind, Investigation, Store, StoreKind};
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Stmt};

use crate::assess::holder::Judged;
use crate::assess::{Outcome, Rule};
use crate::process::Probed;
use crate::shape::Sample;
use crate::step_loop::Window;
use crate::tracks::{HolderTrack, Interval, Tracks, is_inside};
use crate::{Thresholds, facts};

/// The holders of each cause, the largest first, or the collection that it is in. Those that are too small to matter alone may join one.
pub(crate) fn families<'a>(holders: &'a [Judged<'a>], thresholds: &Thresholds) -> Vec<Vec<&'a Judged<'a>>> {
    let mut families: Vec<Vec<&Judged<'_>>> = Vec::new();
    let is_only_small =
        |it: &Judged<'_>| it.is_growing() && it.assessment.has(Rule::Small) && !it.assessment.has(Rule::HasBound);
    for holder in holders.iter().filter(|it| it.assessment.outcome == Outcome::Leak || is_only_small(it)) {
        match families.iter_mut().find(|family| family.iter().any(|member| is_related(member, holder))) {
            Some(family) => family.push(holder),
            None => families.extend((holder.assessment.outcome == Outcome::Leak).then(|| vec![holder])),
        }
    }
    for family in &mut families {
        let outermost = family.iter().rposition(|it| {
            is_inside(it.track.holder, family[0].track.holder) && it.rate() * thresholds.same_rate >= family[0].rate()
        });
        family[..=outermost.unwrap_or(0)].rotate_right(1);
    }
    families
}

fn is_related(one: &Judged<'_>, other: &Judged<'_>) -> bool {
    let (first, second) = (one.track.holder, other.track.holder);
    let lock_step = first.owner == second.owner && first.items_added == second.items_added;
    let line = |it: &Judged<'_>| it.track.caught.map(|caught| (caught.stack[0].file.clone(), caught.stack[0].line));
    let shares = |one: &Holder, other: &Holder| one.also.iter().any(|path| path.hops == other.path.hops);
    // Native code keeps the Python side of the tensors that a graph has saved.
    let shadows =
        |graph: &Holder, native: &Holder| native.kind == HolderKind::Native && graph.graph_growth > native.growth;
    match line(one).zip(line(other)) {
        _ if is_inside(first, second) || is_inside(second, first) || shadows(first, second) => true,
        _ if [first.kind, second.kind].contains(&HolderKind::Threads) => first.path.root == second.path.root,
        Some(((file, line), (other_file, other_line))) => {
            file == other_file && line.abs_diff(other_line) <= u32::from(lock_step)
        }
        None => lock_step || shares(first, second) || shares(second, first) || first.path.leads_to(&second.path),
    }
}

/// The line to change, and the other side's if a library is involved.
pub(crate) enum Line<'a> {
    /// The user's, perhaps with the library's that does as it is told.
    Users {
        user: &'a Frame,
        library: Option<&'a Frame>,
    },
    Librarys {
        library: &'a Frame,
        called_from: &'a Frame,
    },
}

/// A library is at fault if it keeps, unasked, what it made itself or got from the user's callback.
pub(crate) fn line<'a>(process: &Probed, track: &HolderTrack<'a>) -> Option<Line<'a>> {
    let holder = track.holder;
    let (user, library) = match track.caught.map(|caught| &caught.stack[..]) {
        Some([user, library]) => (user, library),
        other => {
            return Some(Line::Users {
                user: other.and_then(<[Frame]>::first).or(holder.line.as_ref())?,
                library: None,
            });
        }
    };
    let made =
        track.allocated().and_then(|site| site.stack.first()).filter(|it| it.library.is_none() && it.line != user.line);
    // In a library's loop, the user's line may be only the one that starts it.
    let is_users_loop = process.main_loop().and_then(|it| it.head.as_ref()).is_none_or(|head| head.library.is_none());
    let handed_over = made.is_some_and(|made| is_users_loop || made.function == user.function);
    let asked_for = facts::gathers_results(holder) && holder.graph_growth < holder.storage_growth.total().max(1);
    Some(if handed_over || asked_for || library.library.as_deref().is_some_and(facts::keeps_as_documented) {
        Line::Users { user, library: Some(library) }
    } else {
        Line::Librarys { library, called_from: user }
    })
}

/// A release that freed most of what a holder had gained by then.
pub(crate) struct Proven<'a> {
    pub(crate) interval: &'a Interval<'a>,
    pub(crate) bytes: f64,
    pub(crate) share: f64,
}

/// A release in the first few steps shows only that the holder holds something, as any variable does.
pub(crate) fn proof<'a>(judged: &Judged<'a>, thresholds: &Thresholds) -> Option<Proven<'a>> {
    let proofs = judged.track.intervals.iter().filter(|it| it.to >= thresholds.least_steps && it.to > judged.since);
    let proofs = proofs.filter_map(|interval| {
        let bytes = interval.freed(judged.space)?;
        Some(Proven { interval, bytes, share: bytes / (judged.rate() * (interval.to - judged.since)).max(1.0) })
    });
    proofs.filter(|it| it.share >= thresholds.most_of).max_by(|one, other| one.bytes.total_cmp(&other.bytes))
}

/// One of PyTorch's own stores, with the investigation that shows it to have growth of `rate` that no variable holds.
pub(crate) fn store<'a>(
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
            StoreKind::Profiler => {
                let on = comparisons.clone().filter(|it| it.stores.iter().any(|other| other.kind == store.kind));
                is_by_torch && on.count() >= comparisons.clone().count().saturating_sub(1).max(2)
            }
        });
        Some((investigation, store?))
    })
}

/// How fast a store grew, by what emptying it freed at the first census and at the last.
pub(crate) fn store_rate(tracks: &Tracks<'_>, window: Window, kind: StoreKind) -> Option<f64> {
    let mut freed = tracks.comparisons(window).filter_map(|it| {
        let store = it.stores.iter().find(|store| store.kind == kind)?;
        Some(Sample { step: tracks.process.step_at(it.micros), value: store.freed.total() as f64 })
    });
    let (first, last) = freed.next().zip(freed.next_back())?;
    Some((last.value - first.value) / (last.step - first.step).max(1.0))
}

/// Whether the line that was seen to change a holder also reads it, as in `seen = torch.cat([seen, new])`.
pub(crate) fn builds_on_itself(track: &HolderTrack<'_>) -> bool {
    struct Reads<'a> {
        name: &'a str,
        found: bool,
    }
    impl Visitor<'_> for Reads<'_> {
        fn visit_stmt(&mut self, stmt: &Stmt) {
            self.found |= stmt.is_aug_assign_stmt();
            visitor::walk_stmt(self, stmt);
        }

        fn visit_expr(&mut self, expr: &Expr) {
            self.found |= match expr {
                Expr::Name(name) => name.ctx.is_load() && name.id == self.name,
                Expr::Attribute(attribute) => attribute.ctx.is_load() && attribute.attr.as_str() == self.name,
                _ => false,
            };
            visitor::walk_expr(self, expr);
        }
    }
    let Some(name) = track.holder.path.hops.iter().rev().find_map(|hop| hop.name()) else { return false };
    let lines = track.caught.into_iter().flat_map(|caught| &caught.stack).filter_map(|frame| frame.source.as_deref());
    let mut reads = Reads { name, found: false };
    for line in lines.filter(|line| line.len() <= LONGEST_PARSED) {
        // The line may be only the start of a statement, of which the parser gives what it can.
        let parsed =
            ruff_python_parser::parse_unchecked_source(line.trim_start(), ruff_python_ast::PySourceType::Python);
        reads.visit_body(parsed.suite());
    }
    reads.found
}

/// The parser recurses once for each bracket.
const LONGEST_PARSED: usize = 200;
