//! The report in a terminal: answer first, evidence second.

mod comparison;
mod considered;
mod finding;
mod memory;
mod peak;
mod screen;

use leakline_report::{Note, Report, Verdict};

pub use comparison::comparison_text;
pub use screen::Style;
use screen::{Ink, Screen};

use crate::phrases;
use crate::text::visible;

/// The whole report, ending in a newline. It has the peak in short if memory ran out, and otherwise in one line.
pub fn terminal(report: &Report, style: Style) -> String {
    write(report, style, false)
}

/// The same, with all that is known of the peak.
pub fn terminal_with_peak(report: &Report, style: Style) -> String {
    write(report, style, true)
}

/// The peak alone, in full.
pub(crate) fn peak_text(report: &Report) -> Option<String> {
    let mut screen = Screen::new(Style::default());
    peak::write(&mut screen, report, report.at_peak.as_ref()?, true);
    Some(screen.finish())
}

fn write(report: &Report, style: Style, shows_peak: bool) -> String {
    let mut screen = Screen::new(style);
    for finding in report.findings.iter().chain(&report.likely) {
        finding::write(&mut screen, finding, report.verdict);
        screen.gap();
    }
    if phrases::is_lint(report) {
        for note in &report.notes {
            lint_note(&mut screen, note);
        }
        screen.gap();
        summary(&mut screen, report);
    } else {
        if report.findings.is_empty() {
            summary(&mut screen, report);
        }
        measurements(&mut screen, report, shows_peak);
        if let Some(subjects) = &report.considered {
            considered::write(&mut screen, subjects);
        }
    }
    format!("{}\n", screen.finish().trim_end_matches('\n'))
}

/// The early warning for the top finding, or else the summary: one line, with no newline and no colour.
pub fn warning_line(report: &Report) -> String {
    let Some(finding) = report.findings.first() else {
        return visible(&format!("leakline: {}: {}", phrases::verdict_word(report.verdict), report.summary));
    };
    let whereabouts = phrases::whereabouts(finding).map(|place| format!("in {place}"));
    let holder = finding.holder.as_ref().map(|holder| format!("held by {holder}"));
    let line = finding.location.as_ref().map(|location| format!("see {location}"));
    let parts: Vec<_> = [Some(phrases::headline(finding)), whereabouts, holder, line].into_iter().flatten().collect();
    visible(&format!("leakline: {}", parts.join("; ")))
}

fn verdict_ink(verdict: Verdict) -> Ink {
    match verdict {
        Verdict::Leak | Verdict::OutOfMemory => Ink::Bad,
        Verdict::Healthy => Ink::Good,
        Verdict::Inconclusive => Ink::Unsure,
    }
}

fn summary(screen: &mut Screen, report: &Report) {
    screen.headline(verdict_ink(report.verdict), phrases::verdict_word(report.verdict), &report.summary);
}

/// What is said once for the whole report. A healthy run is spared the evidence.
fn measurements(screen: &mut Screen, report: &Report, shows_peak: bool) {
    let troubled = report.verdict != Verdict::Healthy;
    for (label, text) in report.cleared.iter().filter(|_| troubled).flat_map(phrases::suspects) {
        screen.field(label, &text);
    }
    memory::sparkline(screen, &report.timelines);
    if let Some(ledger) = report.ledger.filter(|_| troubled) {
        screen.field("ledger", &phrases::ledger(&ledger));
    }
    memory::devices(screen, &report.devices);
    memory::largest(screen, &report.largest_holders);
    let in_section = report.at_peak.as_ref().filter(|peak| shows_peak || peak.ran_out);
    match &report.at_peak {
        Some(peak) if in_section.is_none() => peak::line(screen, report, peak),
        None if shows_peak && report.peak.is_empty() => {
            screen.field("at peak", "no tensors were seen, so there is no peak of theirs to explain");
        }
        None if troubled || shows_peak => memory::peak(screen, &report.peak),
        _ => {}
    }
    screen.field("ending", report.ending.as_deref().unwrap_or_default());
    for note in &report.notes {
        screen.field("note", &phrases::note(note));
    }
    if let Some(peak) = in_section {
        peak::write(screen, report, peak, shows_peak);
    }
}

fn lint_note(screen: &mut Screen, note: &Note) {
    let Some(rule) = &note.rule else { return screen.field("note", &phrases::note(note)) };
    screen.gap();
    screen.headline(Ink::Unsure, &format!("note[{rule}]"), &note.text);
    if let Some(location) = &note.location {
        finding::source(screen, Ink::Unsure, location, "");
    }
    screen.gap();
}
