//! Everything that was judged, for `--explain`.

use leakline_report::{Considered, units};

use super::screen::{Ink, Screen};

pub(super) fn write(screen: &mut Screen, subjects: &[Considered]) {
    if subjects.is_empty() {
        screen.gap();
        screen.field("explain", "No holder, floor or resource rose for long enough to be considered.");
    }
    let is_one_process = subjects.iter().all(|it| it.process == subjects[0].process);
    for subject in subjects {
        screen.gap();
        let place = if is_one_process { String::new() } else { format!(" in {}", subject.process) };
        let rate = subject.bytes_per_step.map(|rate| format!(", {} per step", units::bytes(rate))).unwrap_or_default();
        let ink = if subject.reasons_against.is_empty() { Ink::Bad } else { Ink::Good };
        screen.headline(ink, &subject.outcome, &format!("{}{place}{rate}", subject.subject));
        subject.reasons_for.iter().for_each(|reason| screen.field("for", reason));
        subject.reasons_against.iter().for_each(|reason| screen.field("against", reason));
    }
}
