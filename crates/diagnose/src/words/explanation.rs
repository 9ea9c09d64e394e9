//! Every subject that was considered, with the reasons for and against, for `leakline report --explain`.

use leakline_report::{Considered, units};

use super::{bytes, memory};
use crate::assess::garbage::Pile;
use crate::assess::holder::Judged;
use crate::assess::resident::{Drift, Part};
use crate::assess::resources::Resource;
use crate::assess::{Assessment, Outcome, Reason, Rule, Source};
use crate::books::Residual;
use crate::process::Probed;
use crate::shape::Shape;

pub(crate) fn of(
    process: &Probed,
    holders: &[Judged<'_>],
    piles: &[Pile<'_>],
    residuals: &[Residual<'_>],
    drifts: &[Drift<'_>],
    resources: &[Resource<'_>],
) -> Vec<Considered> {
    let mut all = Vec::new();
    let mut add = |subject: String, rate: f64, assessment: &Assessment| {
        all.push((assessment.outcome, considered(subject, rate, assessment)));
    };
    for it in holders {
        add(format!("`{}`", it.track.holder.path), it.rate(), &it.assessment);
    }
    for it in piles {
        add(format!("garbage in {}", memory(process, it.space)), it.climb.rate, &it.assessment);
    }
    for it in residuals {
        let frame = it.site.and_then(|site| site.stack.first());
        let place = frame.map(|frame| format!(", mostly from {}", process.locate(frame))).unwrap_or_default();
        add(format!("{} that no holder explains{place}", memory(process, it.space)), it.rate, &it.assessment);
    }
    for it in drifts {
        let subject = match it.part {
            Part::Fragments(_) | Part::Unused(_) => "freed memory that malloc keeps",
            Part::Mapped(_) => "memory that libraries have mapped",
            Part::Copied(_) => "pages copied from the parent",
            Part::Unaccounted => "resident memory outside every allocator",
        };
        add(subject.to_owned(), it.rise.rate, &it.assessment);
    }
    for it in resources {
        add(if it.source == Source::Threads { "threads" } else { "open files" }.to_owned(), 0.0, &it.assessment);
    }
    all.sort_by_key(|(outcome, _)| std::cmp::Reverse(*outcome));
    all.into_iter().map(|(_, considered)| considered).collect()
}

/// Names the subject's process, whose part in the job may excuse it.
pub(crate) fn place(subject: &mut Considered, process: String, prepares: bool, is_recycled: bool) {
    subject.process = process;
    let (outcome, reason) = match (prepares, is_recycled) {
        _ if subject.reasons_for.is_empty() || !subject.reasons_against.is_empty() => return,
        (true, _) => ("set-up", "its process only prepares data, before or apart from the model's steps"),
        (_, true) => ("transient", "its process is one of a series, each of which takes its memory with it"),
        _ => return,
    };
    outcome.clone_into(&mut subject.outcome);
    subject.reasons_against.push(reason.to_owned());
}

fn considered(subject: String, rate: f64, assessment: &Assessment) -> Considered {
    let outcome = match assessment.outcome {
        Outcome::Negligible => "negligible",
        Outcome::SetUp => "set-up",
        Outcome::Transient => "transient",
        Outcome::Bounded => "bounded",
        Outcome::Explained => "explained",
        Outcome::Undecided => "undecided",
        Outcome::Leak => "leak",
    };
    // That nothing explains it says little of growth that is excused anyway.
    let tells = |it: &&Reason| it.rule != Rule::NoCause || assessment.outcome == Outcome::Undecided;
    let said = |is_for: bool| {
        let reasons =
            assessment.reasons.iter().filter(tells).filter(|it| (it.rule.calls_for() == Outcome::Leak) == is_for);
        reasons.map(|reason| format!("{} ({:?})", sentence(reason), reason.rule)).collect::<Vec<_>>()
    };
    let mut against = said(false);
    if assessment.reasons.is_empty() {
        against.push("it was measured too few times to show a trend".to_owned());
    }
    let rises = assessment.reasons.iter().any(|it| matches!(it.rule, Rule::Grows | Rule::PilesUp | Rule::Levels));
    let bytes_per_step = (rises && rate >= 1.0).then_some(rate as u64);
    Considered {
        subject,
        process: String::new(),
        outcome: outcome.to_owned(),
        bytes_per_step,
        reasons_for: said(true),
        reasons_against: against,
    }
}

fn sentence(reason: &Reason) -> String {
    let amount = bytes(reason.bytes);
    match (reason.rule, reason.series) {
        (_, Some((source, shape))) => of_shape(source, shape),
        (Rule::PilesUp, _) => format!("it reaches {amount} between two collections"),
        (Rule::HasBound, _) => format!("it cannot pass {amount}, which fits"),
        (Rule::LoadsData, _) => "it grew in a loop that ended before the work began".to_owned(),
        (Rule::ShortLoop, _) => "it grew only in a short loop beside the main one".to_owned(),
        (Rule::Replaced, _) => "its value is replaced, and was not larger each time at a steady pace".to_owned(),
        (Rule::FollowsInputs, _) => "it is made anew from batches that get larger".to_owned(),
        (Rule::InPageCache, _) => "it lies in a mapped file, whose pages the kernel can take back".to_owned(),
        (Rule::Reusable, _) => "nothing was seen to pin it, so malloc can use it again".to_owned(),
        (Rule::PerThread, _) => format!("{amount} of it came as new threads began, each with buffers of its own"),
        (Rule::InTheBooks, _) => "the growth of other subjects accounts for it".to_owned(),
        (Rule::NoCause, _) => format!("it came to {amount}, and no cause of that was found"),
        (Rule::Small | Rule::Grows | Rule::Levels | Rule::Returns, _) => {
            format!("it came to {amount}, too little, too slowly or too fitfully to matter")
        }
    }
}

fn of_shape(source: Source, shape: Shape) -> String {
    let (series, is_bytes) = match source {
        Source::Items => ("its count of items", false),
        Source::Weight => ("its size at each census", true),
        Source::Site => ("what its allocating line keeps alive", true),
        Source::Floor => ("the floor of its memory", true),
        Source::Threads => ("the count of threads", false),
        Source::Descriptors => ("the count of open files", false),
        Source::Resident => ("its resident size", true),
    };
    let amount = |amount: f64| if is_bytes { bytes(amount) } else { units::count(amount as u64) };
    let step = |step: f64| units::count(step as u64);
    match shape {
        Shape::Growing(rise) | Shape::Levelled(rise) => format!(
            "{series} rose by {} in {} from step {} to step {}{}",
            amount(rise.growth),
            units::plural(rise.moves as u64, "move"),
            step(rise.since),
            step(rise.until),
            if shape.growing().is_some() { "" } else { ", and then stayed level" }
        ),
        Shape::Periodic { swing } => format!("{series} falls back again, by up to {}", amount(swing)),
        Shape::Flat | Shape::TooFew => format!("{series} shows no such trend"),
    }
}
