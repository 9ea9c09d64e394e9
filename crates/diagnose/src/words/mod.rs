//! The English for what the judge has decided. Nothing here is read back, and nothing here decides a verdict.

pub(crate) mod advice;
pub(crate) mod explanation;
pub(crate) mod held;
pub(crate) mod notes;
pub(crate) mod unheld;

use leakline_recording::Link;
use leakline_report::{Hop, Kind, units};

use crate::judge::Cause;
use crate::process::Probed;
use crate::space::Space;

/// Under this many a step, things are counted by the steps between them.
const SELDOM: f64 = 0.75;

fn bytes(amount: f64) -> String {
    units::bytes(amount as u64)
}

/// "host memory", "cuda:0".
fn memory(process: &Probed, space: Space) -> String {
    let name = process.name_of(space);
    if matches!(space, Space::Device(_)) { name } else { format!("{name} memory") }
}

fn hop(link: &Link) -> Hop {
    let (name, detail) = match link {
        Link::Object { hop: Some(hop), value } => {
            (hop.name().map_or_else(|| hop.to_string(), |it| format!(".{it}")), Some(value.to_string()))
        }
        Link::Object { hop: None, value } => (value.to_string(), None),
        Link::Omitted => ("...".to_owned(), None),
        Link::Graph { tip, nodes } => ("grad_fn".to_owned(), Some(format!("{tip}, {}", units::plural(*nodes, "node")))),
        Link::SavedTensors => ("saved tensors".to_owned(), None),
        Link::WholeStorage => ("its whole storage".to_owned(), None),
    };
    Hop { name, detail, suspect: false }
}

pub(crate) fn title(cause: &Cause<'_>) -> String {
    let (rate, what) = (bytes(cause.rate), memory(cause.process, cause.space));
    let counted = |rate: f64, noun: &str| match rate {
        ..=0.0 => None,
        ..SELDOM => Some(format!("a {noun} every {:.0} steps", 1.0 / rate)),
        _ => Some(format!("{} per step", units::plural(rate.round() as u64, noun))),
    };
    let resource = counted(cause.threads, "thread").or_else(|| counted(cause.descriptors, "file"));
    match (cause.finding.kind, resource) {
        _ if cause.is_garbage() => format!("garbage in {what} piles up by {rate} per step between collections"),
        (Kind::Fragmentation, _) => format!("freed memory that malloc cannot reuse grows {rate} per step"),
        (Kind::CopyOnWrite, _) => format!("pages copied from the parent grow {rate} per step"),
        (_, Some(resource)) if cause.rate < 1024.0 => format!("the program keeps {resource}"),
        (_, Some(resource)) => format!("{what} grows {rate} per step, with {resource}"),
        _ => format!("{what} grows {rate} per step"),
    }
}
