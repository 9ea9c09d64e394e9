//! What is said of growth that is no finding.

use leakline_recording::{Blind, HolderKind};
use leakline_report::{Note, units};

use super::{bytes, memory};
use crate::assess::holder::Judged;
use crate::assess::resident::{self, Drift, Part};
use crate::assess::{Outcome, Rule};
use crate::blame::{self, Line};
use crate::books::Residual;
use crate::judge::{Remark, Topic};
use crate::process::Probed;
use crate::shape::Shape;
use crate::tracks::{Tracks, is_inside};

pub(crate) fn of(
    tracks: &Tracks<'_>,
    holders: &[Judged<'_>],
    residuals: &[Residual<'_>],
    drifts: &[Drift<'_>],
) -> Vec<Remark> {
    let mut remarks = Vec::new();
    let remark = |topic, text: String| Remark { topic, note: Note::new(text) };
    if holders.iter().any(|it| it.assessment.has(Rule::FollowsInputs)) {
        let text = "The inputs get larger from step to step, and so do the step's own tensors: not a leak.";
        remarks.push(remark(Topic::Inputs, text.to_owned()));
    }
    let is_in_a_leak = |it: &&Judged<'_>| {
        holders.iter().filter(|leak| leak.assessment.outcome == Outcome::Leak).map(|leak| leak.track.holder).any(
            |leak| {
                is_inside(leak, it.track.holder) || (leak.kind == HolderKind::Threads && it.track.is_in_side_thread())
            },
        )
    };
    remarks.extend(holders.iter().filter(|it| !is_in_a_leak(it)).filter_map(|judged| about_holder(tracks, judged)));
    let is_large = |growth: f64| growth >= tracks.thresholds.worth_a_note;
    let stopped = residuals.iter().filter(|it| it.assessment.outcome == Outcome::Bounded && is_large(it.growth));
    for residual in stopped.filter(|_| remarks.is_empty()).collect::<Vec<_>>() {
        let (what, grown) = (memory(tracks.process, residual.space), bytes(residual.growth));
        remarks.push(remark(
            Topic::Memory(residual.space),
            format!("{what} grew by {grown} and has been level since: not a leak."),
        ));
    }
    remarks.extend(drifts.iter().find_map(|it| about_freed(tracks, it)).map(|text| remark(Topic::FreedMemory, text)));
    remarks
}

fn about_freed(tracks: &Tracks<'_>, drift: &Drift<'_>) -> Option<String> {
    let is_freed = matches!(drift.part, Part::Fragments(_) | Part::Unused(_));
    (is_freed && matches!(drift.assessment.outcome, Outcome::Bounded | Outcome::Negligible)).then_some(())?;
    let freed = resident::freed_in_all(tracks, drift).filter(|&freed| freed >= tracks.thresholds.large_growth)?;
    let outlook = if drift.assessment.has(Rule::Levels) || drift.assessment.has(Rule::Reusable) {
        "is not a leak"
    } else {
        "may still be growing, by too little so far to call a leak"
    };
    Some(format!(
        "{} was freed but is kept by malloc for reuse. It counts as used in `top`, and {outlook}.",
        bytes(freed)
    ))
}

fn about_holder(tracks: &Tracks<'_>, judged: &Judged<'_>) -> Option<Remark> {
    let (name, is_large) = (judged.track.holder.path.name(), judged.growth >= tracks.thresholds.worth_a_note);
    let text = match (judged.assessment.outcome, judged.course.shape, judged.ceiling) {
        (Outcome::Bounded, Shape::Levelled(rise), _) if is_large => format!(
            "`{name}` grew by {} until step {} and has been level since: not a leak.",
            bytes(judged.growth),
            units::count(rise.until as u64)
        ),
        (Outcome::Bounded, Shape::Growing(_), Some(ceiling)) if judged.is_growing() => {
            format!(
                "`{name}` is still filling, and will stop at about {}: it is bounded, so this is not a leak.",
                bytes(ceiling)
            )
        }
        (Outcome::SetUp, Shape::Growing(_), _) if is_large => {
            format!(
                "`{name}` took {} in a loop that ended before the work began: set-up, not a leak.",
                bytes(judged.growth)
            )
        }
        _ => return None,
    };
    let location = blame::line(tracks.process, judged.track).map(|line| match line {
        Line::Users { user, .. } => tracks.process.locate(user),
        Line::Librarys { library, called_from } => tracks.process.locate(called_from.unwrap_or(library)),
    });
    Some(Remark { topic: Topic::Holder(judged.track.holder.key.clone()), note: Note { text, location, rule: None } })
}

pub(crate) fn recycled(most: f64) -> Note {
    Note::new(format!(
        "Each worker grows by up to {} and gives it back when it ends with its epoch: not a leak, though it would be with `persistent_workers=True`.",
        bytes(most)
    ))
}

pub(crate) fn residual_doubt(process: &Probed, residual: &Residual<'_>) -> String {
    format!(
        "{} grew by {} in a few jumps, and no holder explains that",
        memory(process, residual.space),
        bytes(residual.growth)
    )
}

pub(crate) fn drift_doubt(drift: &Drift<'_>) -> String {
    let (grown, rate) = (bytes(drift.rise.growth), bytes(drift.rise.rate));
    match drift.part {
        Part::Fragments(_) | Part::Unused(_) => format!(
            "memory that was freed but is kept by malloc grew by {grown}, at {rate} per step, and had not stopped"
        ),
        Part::Copied(_) => {
            format!("the pages that a forked process copied from its parent grew by {grown}, in a few jumps")
        }
        _ => format!(
            "resident memory grew by {grown}, at {rate} per step, outside every allocator that leakline follows"
        ),
    }
}

pub(crate) fn blind(blind: Blind) -> &'static str {
    match blind {
        Blind::Malloc => "This process's `malloc` cannot be followed, so memory from it is not counted.",
        Blind::SmallObjects => {
            "Python's allocator has been replaced, as `tracemalloc` does, so small objects are not counted."
        }
        Blind::Functions => {
            "The program ran more functions than leakline follows, so it may miss later steps and lines."
        }
        Blind::DeviceBlocks => {
            "The device's allocator does not report to leakline here, so its figures come from PyTorch's \
             `memory_stats()`, and there is no allocating line, proof or breakdown for them."
        }
        Blind::Device => {
            "The program uses an accelerator whose tensors leakline cannot count: its allocator neither reports them nor \
             keeps statistics. A leak on it would go unseen."
        }
    }
}
