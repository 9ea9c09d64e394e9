//! The finding for memory that ran out when no leak explains it, with the evidence that only a snapshot has.

use std::fmt::Write;

use leakline_pytorch::shortage::{Cause, Shortage};
use leakline_report::{Finding, Share, units};

use super::Subject;
use crate::analysis::STEPS_TO_JUDGE;
use crate::analysis::failure::{Failure, Holes};

pub(super) fn finding(subject: &Subject, Failure { shortage, stack, .. }: &Failure, shares: &[Share]) -> Finding {
    let mut finding = shortage.finding(&subject.name);
    match shortage.cause() {
        Cause::StepTooBig | Cause::ModelTooBig => add_largest_part(subject, shortage, shares, &mut finding),
        Cause::Fragmentation | Cause::PrivatePool | Cause::Cache => add_holes(subject, shortage, &mut finding),
        Cause::Taken | Cause::Elsewhere if shortage.lost_reach() => {
            let earlier = units::bytes(shortage.earlier_reach);
            _ = write!(finding.why, " Earlier it could reach {earlier}, so something else has taken memory since.");
        }
        Cause::Taken | Cause::Elsewhere => {
            finding.why +=
                " A snapshot does not give the device's size, but that is less than even a 4 GB card offers.";
        }
    }
    finding.location = subject.stacks.location(*stack);
    finding.library_location = subject.stacks.library_location(*stack);
    finding
}

fn add_largest_part(subject: &Subject, shortage: &Shortage, shares: &[Share], finding: &mut Finding) {
    let why = &mut finding.why;
    if let Some(top) = shares.first() {
        let place = top.location.as_ref().map(|at| format!(" from {at}")).unwrap_or_default();
        _ = write!(why, " The largest part was {} of {}{place}.", units::bytes(top.bytes), top.what);
    }
    let steps = subject.analysis.steps();
    if steps >= STEPS_TO_JUDGE && subject.analysis.leaks.is_empty() {
        _ = write!(why, " No leak showed in the {} before.", units::plural(steps as u64, "step"));
    }
    if !shortage.is_capped() && shortage.free.is_some() {
        _ = write!(
            why,
            " PyTorch could reach {} in all; if the device is much larger, another process or library has the rest.",
            units::bytes(shortage.reach())
        );
    }
    finding.allocated_at = shares.iter().find_map(|share| share.location.clone());
}

fn add_holes(subject: &Subject, shortage: &Shortage, finding: &mut Finding) {
    let holes = Holes::of(subject.device);
    // A larger hole was opened after the failure, or belongs to another stream or pool.
    if 0 < holes.largest && holes.largest < shortage.requested {
        let count = units::plural(holes.count, "piece");
        _ = write!(finding.why, " The free memory is in {count}, the largest of {}.", units::bytes(holes.largest));
    }
    finding.allocated_at = holes.pinned_by.and_then(|stack| subject.stacks.location(stack));
}
