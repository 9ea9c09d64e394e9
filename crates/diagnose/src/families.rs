//! Which holders are one cause.

use leakline_recording::{Holder, HolderKind};

use crate::Thresholds;
use crate::assess::holder::Judged;
use crate::assess::{Outcome, Rule};
use crate::blame::owner;
use crate::tracks::is_inside;

/// The holders of each cause, the largest first, or the collection that it is in. Those that are too small to
/// matter alone may join one, or make one together.
pub(crate) fn of<'a>(holders: &'a [Judged<'a>], thresholds: &Thresholds) -> Vec<Vec<&'a Judged<'a>>> {
    let mut families: Vec<Vec<&Judged<'_>>> = Vec::new();
    let is_only_small =
        |it: &Judged<'_>| it.is_growing() && it.assessment.has(Rule::Small) && !it.assessment.has(Rule::HasBound);
    for holder in holders.iter().filter(|it| it.assessment.outcome == Outcome::Leak || is_only_small(it)) {
        match families.iter_mut().find(|family| family.iter().any(|member| is_related(member, holder))) {
            Some(family) => family.push(holder),
            None => families.push(vec![holder]),
        }
    }
    families.retain(|family| {
        let is_excused =
            |it: &&Judged<'_>| it.assessment.reasons.iter().any(|it| ![Rule::Grows, Rule::Small].contains(&it.rule));
        let apart = family.iter().filter(|it| !is_excused(it) && !is_inside(family[0].track.holder, it.track.holder));
        let (rate, growth) = apart.fold((0.0, 0.0), |(rate, growth), it| (rate + it.rate(), growth + it.growth));
        let matters_together = rate >= thresholds.least_rate && growth >= thresholds.least_unheld;
        matters_together || family.iter().any(|it| it.assessment.outcome == Outcome::Leak)
    });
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
    let entry = |it: &Judged<'_>| {
        let user = &it.track.caught?.stack[0];
        Some((owner(it.track)?.to_owned(), user.file.clone(), user.function.clone(), it.track.holder.items_added))
    };
    match line(one).zip(line(other)) {
        _ if first.address != 0 && first.address == second.address => true,
        // One function feeds two of a library's objects alike.
        _ if entry(one).is_some() && entry(one) == entry(other) => true,
        _ if is_inside(first, second) || is_inside(second, first) || shadows(first, second) => true,
        _ if [first.kind, second.kind].contains(&HolderKind::Threads) => first.path.root == second.path.root,
        Some(((file, line), (other_file, other_line))) => {
            file == other_file && line.abs_diff(other_line) <= u32::from(lock_step)
        }
        None => lock_step || shares(first, second) || shares(second, first) || first.path.leads_to(&second.path),
    }
}
