//! Two reports side by side in the terminal.

use leakline_report::Verdict;
use leakline_report::units::{bytes, count, signed_bytes};

use super::screen::{Ink, Screen, Style};
use crate::compare::{Change, Comparison, MOST_SHIFTS, Outcome, Run, Status};
use crate::phrases::{change_word, place, verdict_word};

/// The outcome, the figures before and after, and what became of each finding. Ends in a newline.
pub fn comparison_text(comparison: &Comparison, style: Style) -> String {
    let Comparison { before, after, .. } = comparison;
    let mut screen = Screen::new(style);
    let (ink, word, answer) = answer(comparison);
    screen.headline(ink, word, &answer);

    let mut row = |label, cell: fn(&Run) -> Option<String>, suffix: &str| {
        if let Some(both) = before_and_after(cell(before), cell(after)) {
            screen.field(label, &format!("{both}{suffix}"));
        }
    };
    let peaks = before.headline_bytes.zip(after.headline_bytes).filter(|(before, after)| before != after);
    let difference = peaks.and_then(|(before, after)| after.checked_signed_diff(before));
    row("verdict", |run| Some(verdict_word(run.verdict).to_owned()), "");
    row("per step", |run| run.bytes_per_step.map(bytes), "");
    row(
        "peak",
        |run| run.headline_bytes.map(bytes),
        &difference.map_or(String::new(), |by| format!(" ({})", signed_bytes(by))),
    );
    row("steps", |run| run.steps.map(count), "");

    for (mut label, shifts) in [("parts", &comparison.parts), ("modules", &comparison.modules)] {
        for shift in shifts.iter().take(MOST_SHIFTS) {
            let both = format!("({} -> {})", bytes(shift.bytes_before), bytes(shift.bytes_after));
            let pieces = [(Ink::Plain, shift.name.clone()), (Ink::Faint, both)];
            screen.figure(std::mem::take(&mut label), &shift.difference(), &pieces);
        }
    }

    for change in &comparison.findings {
        screen.gap();
        finding(&mut screen, change, after.verdict);
    }
    screen.finish()
}

fn before_and_after(before: Option<String>, after: Option<String>) -> Option<String> {
    let shown = |figure: Option<String>| figure.unwrap_or_else(|| "unknown".to_owned());
    (before.is_some() || after.is_some()).then(|| format!("{} -> {}", shown(before), shown(after)))
}

fn answer(comparison: &Comparison) -> (Ink, &'static str, String) {
    let tally = |(status, name)| match comparison.findings.iter().filter(|change| change.status == status).count() {
        0 => None,
        number => Some(format!("{} {name}", count(number as u64))),
    };
    let statuses = [(Status::New, "new"), (Status::StillThere, "still there"), (Status::Gone, "gone")];
    let tallies: Vec<_> = statuses.into_iter().filter_map(tally).collect();
    let findings =
        if tallies.is_empty() { "no findings".to_owned() } else { format!("findings: {}", tallies.join(", ")) };
    let short_run = if comparison.after.verdict == Verdict::Inconclusive { "second" } else { "first" };
    match comparison.outcome {
        Outcome::Fixed => (Ink::Good, "fixed", "the second run is healthy".to_owned()),
        Outcome::Healthy => (Ink::Good, "healthy", "neither run has a finding".to_owned()),
        Outcome::Better => (Ink::Unsure, "better", format!("not healthy yet; {findings}")),
        Outcome::Same => (Ink::Bad, "no better", findings),
        Outcome::Worse => (Ink::Bad, "worse", findings),
        Outcome::Inconclusive => {
            (Ink::Unsure, "inconclusive", format!("the {short_run} run shows too little to judge"))
        }
    }
}

fn finding(screen: &mut Screen, change: &Change, later_verdict: Verdict) {
    let ink = match change.status {
        Status::New | Status::StillThere => Ink::Bad,
        Status::Gone if later_verdict == Verdict::Inconclusive => Ink::Unsure,
        Status::Gone => Ink::Good,
    };
    screen.headline(ink, change_word(change.status, later_verdict), &change.title);
    if let Some(location) = &change.location {
        screen.line(&[(Ink::Plain, "  "), (Ink::Margin, "--> "), (Ink::Plain, &place(location))]);
    }
    screen.field("held by", change.holder.as_deref().unwrap_or_default());
    if change.status == Status::StillThere {
        let rates = before_and_after(change.bytes_per_step_before.map(bytes), change.bytes_per_step_after.map(bytes));
        screen.field("per step", &rates.unwrap_or_default());
    }
}
