//! The English for what the judge has decided. Nothing here is read back, and nothing here decides a verdict.

pub(crate) mod advice;
pub(crate) mod explanation;
pub(crate) mod held;
mod libraries;
pub(crate) mod notes;
pub(crate) mod ray;
mod stacks;
pub(crate) mod stores;
pub(crate) mod threads;
pub(crate) mod unheld;

use leakline_recording::Link;
use leakline_report::{Hop, Kind, Round, units};

use crate::judge::Cause;
use crate::process::Probed;
use crate::rounds;
use crate::space::Space;

/// Under this many a step, things are counted by the steps between them.
const SELDOM: f64 = 0.75;

fn bytes(amount: f64) -> String {
    units::bytes(amount as u64)
}

/// "host memory", "cuda:0".
fn memory(process: &Probed, space: Space) -> String {
    let name = process.name_of(space);
    match space {
        Space::Device(_) => name,
        Space::Outside(_) => format!("{name} outside PyTorch's allocator"),
        Space::Pinned | Space::Shared | Space::Host => format!("{name} memory"),
    }
}

fn hop(link: &Link) -> Hop {
    let (name, detail) = match link {
        Link::Object { hop: Some(hop), value } => {
            (hop.name().map_or_else(|| hop.to_string(), |it| format!(".{it}")), Some(value.to_string()))
        }
        Link::Object { hop: None, value } => (value.to_string(), None),
        Link::Omitted => ("...".to_owned(), None),
        Link::Graph { tip, nodes, is_cut } => {
            let bound = if *is_cut { "at least " } else { "" };
            ("grad_fn".to_owned(), Some(format!("{tip}, {bound}{}", units::plural(*nodes, "node"))))
        }
        Link::SavedTensors => ("saved tensors".to_owned(), None),
        Link::WholeStorage => ("its whole storage".to_owned(), None),
    };
    Hop { name, detail, suspect: false }
}

/// What a step is called.
pub(crate) fn step_name(process: &Probed) -> &'static str {
    rounds::of_a_step(process).map_or("step", |round| round.unit)
}

pub(crate) fn tell_rates_elsewhere(cause: &mut Cause<'_>) {
    for (&space, &rate) in &cause.elsewhere {
        let (why, memory) = (&cause.finding.why, memory(cause.process, space));
        cause.finding.why = format!("{why} It also gains {} a step in {memory}.", bytes(rate));
    }
}

/// Fills in the title, and the rate in the program's own unit. `main` is the process whose steps count.
pub(crate) fn tell_rate(cause: &mut Cause<'_>, main: &Probed) {
    let round = cause.round.filter(|_| std::ptr::eq(main, cause.process)).or_else(|| rounds::of_a_step(main));
    let is_request = round.is_some_and(|it| it.unit == rounds::REQUEST);
    cause.finding.per = round.map(|round| Round {
        unit: round.unit.to_owned(),
        steps: round.steps,
        bytes: (cause.rate * round.steps) as u64,
        handler: is_request.then(|| stacks::handler(&cause.finding.stack)).flatten(),
    });
    let (unit, steps) = round.map_or(("step", 1.0), |round| (round.unit, round.steps));
    let (rate, what) = (format!("{} per {unit}", bytes(cause.rate * steps)), memory(cause.process, cause.space));
    let counted = |per_step: f64, noun: &str| match per_step * steps {
        ..=0.0 => None,
        rate @ ..SELDOM => Some(format!("a {noun} every {:.0} {unit}s", 1.0 / rate)),
        rate => Some(format!("{} per {unit}", units::plural(rate.round() as u64, noun))),
    };
    let resource = counted(cause.threads, "thread").or_else(|| counted(cause.descriptors, "file"));
    cause.finding.title = match (cause.finding.kind, resource) {
        _ if cause.is_garbage() => format!("garbage in {what} piles up by {rate} between collections"),
        (Kind::Fragmentation, _) => format!("freed memory that malloc cannot reuse grows {rate}"),
        (Kind::CopyOnWrite, _) => format!("pages copied from the parent grow {rate}"),
        (_, Some(resource)) if cause.rate < 1024.0 => format!("the program keeps {resource}"),
        (_, Some(resource)) => format!("{what} grows {rate}, with {resource}"),
        _ => format!("{what} grows {rate}"),
    };
}
