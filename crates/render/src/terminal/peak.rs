//! The peak in the terminal: in one line, in short or in full.

use leakline_report::units::bytes;
use leakline_report::{Location, Peak, Remedy, Report, Verdict};

use super::finding;
use super::screen::{Ink, Screen, prose};
use crate::text::visible_source;
use crate::{peak_phrases, phrases};

/// The short form has this many modules.
const FEW: usize = 3;
const MANY: usize = 12;
/// A part with less than one in this many of the peak is too small for the short form.
const LEAST_SHARE: u64 = 100;

struct Row {
    bytes: u64,
    text: String,
    location: Option<Location>,
}

pub(super) fn line(screen: &mut Screen, report: &Report, peak: &Peak) {
    // A report from the Python API has no command line.
    let more = if report.subject.is_empty() { "" } else { "; `--peak` shows more" };
    screen.field("at peak", &(peak_phrases::gist(peak) + more));
}

/// The short form leaves out the lesser rows, the tensors, and the evidence for what is held for nothing.
pub(super) fn write(screen: &mut Screen, report: &Report, peak: &Peak, is_whole: bool) {
    let most = if is_whole { MANY } else { FEW };
    let limit = peak.limit_bytes.map(|limit| format!(" (limit {})", bytes(limit))).unwrap_or_default();
    let moment = peak_phrases::moment(peak).map(|moment| format!(", {moment}")).unwrap_or_default();
    screen.gap();
    screen.headline(Ink::Unsure, "peak", &format!("{}{limit}{moment}", peak_phrases::amount(peak)));
    let row = |bytes, text, location| Row { bytes, text, location };
    for (label, are_tensors) in [("tensors", true), ("the rest", false)] {
        let parts = peak
            .parts
            .iter()
            .filter(|it| it.is_tensors == are_tensors && (is_whole || it.bytes >= peak.bytes / LEAST_SHARE));
        rows(screen, label, parts.map(|it| row(it.bytes, it.what.clone(), None)));
    }
    if !peak.modules.is_empty() {
        screen.field("modules", "These have the most activations.");
        rows(screen, "", peak.modules.iter().take(most).map(|it| row(it.bytes, peak_phrases::module(it), None)));
    }
    let tensors = peak.tensors.iter().filter(|_| is_whole);
    rows(
        screen,
        "largest",
        tensors.map(|it| row(it.bytes.saturating_mul(it.count), peak_phrases::tensor(it), it.location.clone())),
    );
    remedies(screen, &report.remedies, peak);
    if !is_whole {
        return screen
            .field("", if report.subject.is_empty() { "" } else { "`--peak` shows more, also on `leakline report`." });
    }
    for held in &peak.held_for_nothing {
        screen.gap();
        finding::write(screen, held, Verdict::Healthy);
        for (number, line) in held.patch.iter().flat_map(|patch| patch.lines()).enumerate() {
            screen.pieces(if number == 0 { "patch" } else { "" }, &[(Ink::Plain, visible_source(line))]);
        }
    }
}

fn remedies(screen: &mut Screen, remedies: &[Remedy], peak: &Peak) {
    if remedies.is_empty() {
        return;
    }
    let unknown = if peak.ran_out { " The step ran out here, and needs more than it had." } else { "" };
    screen.field("to save", &format!("These are estimates, each for that change alone.{unknown}"));
    let text = |it: &Remedy| {
        peak_phrases::batch(it).map_or_else(|| it.change.clone(), |batch| format!("{} {batch}", it.change))
    };
    rows(
        screen,
        "",
        remedies.iter().map(|it| Row { bytes: it.saves_bytes, text: text(it), location: it.location.clone() }),
    );
}

fn rows(screen: &mut Screen, mut label: &str, rows: impl Iterator<Item = Row>) {
    for row in rows {
        let mut pieces = prose(Ink::Plain, &row.text);
        let line = |location: Location| Location { function: None, ..location };
        pieces.extend(row.location.map(|location| (Ink::Faint, format!("({})", phrases::place(&line(location))))));
        screen.figure(std::mem::take(&mut label), &bytes(row.bytes), &pieces);
    }
}
