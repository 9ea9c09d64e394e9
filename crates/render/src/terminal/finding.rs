//! One finding in the terminal: the answer, its line, then the evidence.

use leakline_report::{Finding, Hop, Location, Verdict};
use unicode_width::UnicodeWidthStr;

use super::screen::{Ink, Piece, Screen, prose, rows};
use crate::excerpt::Excerpt;
use crate::text::{clip, visible, visible_source};
use crate::{phrases, stacks};

pub(super) fn write(screen: &mut Screen, finding: &Finding, verdict: Verdict) {
    let word = phrases::finding_word(finding, verdict);
    let word = finding.rule.as_ref().map_or(word.to_owned(), |rule| format!("{word}[{rule}]"));
    let ink = if verdict == Verdict::Healthy || finding.is_likely { Ink::Unsure } else { Ink::Bad };
    screen.headline(ink, &word, &phrases::headline(finding));
    if let Some(location) = &finding.location {
        source(screen, ink, location, finding.label.as_deref().unwrap_or_default());
    }
    screen.field("where", &phrases::whereabouts(finding).unwrap_or_default());
    held_by(screen, &phrases::hops(finding));
    screen.field("library", &finding.library.as_ref().map(ToString::to_string).unwrap_or_default());
    for (label, location) in phrases::related_lines(finding) {
        if label == "handler" {
            screen.field(label, &phrases::place(location));
        } else if finding.location.as_ref().is_some_and(|shown| phrases::same_line(shown, location)) {
            screen.field(label, "on the same line");
        } else {
            related_line(screen, label, location);
        }
    }
    for (label, rows) in stacks::folded(finding) {
        for (number, row) in rows.iter().enumerate() {
            screen.pieces(if number == 0 { label } else { "" }, &[(Ink::Plain, row.clone())]);
        }
    }
    if let Some((label, proof)) = phrases::proof(finding) {
        screen.field(label, &proof);
    }
    screen.field("why", &finding.why);
    screen.field("help", &finding.help);
    if finding.patch.is_some() && finding.rule.is_none() && verdict != Verdict::Healthy {
        screen.field("patch", "`leakline fix` shows one, and `leakline fix --verify` tries it.");
    }
}

/// The place, its line of source, and carets with the label.
pub(super) fn source(screen: &mut Screen, ink: Ink, location: &Location, label: &str) {
    let number = format!("{:>2}", location.line);
    let blank = " ".repeat(number.len());
    screen.line(&[(Ink::Plain, &blank), (Ink::Margin, "--> "), (Ink::Plain, &phrases::place(location))]);

    let room = screen.width() - number.len() - " | ".len();
    let margin = [(Ink::Plain, blank.as_str()), (Ink::Margin, " | ")];
    let mut indent = 0;
    if let Some(Excerpt { before, marked, after }) = Excerpt::of(location).map(|excerpt| excerpt.fitted(room)) {
        let code = format!("{before}{marked}");
        screen.line(&[(Ink::Margin, &number), (Ink::Margin, " | "), (Ink::Plain, &code), (Ink::Faint, &after)]);
        let carets = format!("{}{}", " ".repeat(before.width()), "^".repeat(marked.width().max(1)));
        if label.is_empty() || carets.len() + 1 + visible(label).width() <= room {
            screen.spaced(&margin, &[(ink, format!("{carets} {label}").trim_end().to_owned())]);
            return;
        }
        screen.spaced(&margin, &[(ink, carets)]);
        indent = before.width().min(room / 2);
    }
    if !label.is_empty() {
        for row in rows(&prose(ink, label), room - indent) {
            screen.spaced(&[margin[0], margin[1], (Ink::Plain, &" ".repeat(indent))], row);
        }
    }
}

/// The path on as few lines as it needs, with the suspect underlined so that it shows without colour too.
fn held_by(screen: &mut Screen, hops: &[Hop]) {
    const ARROW: &str = "-> ";
    if hops.is_empty() {
        return;
    }
    let piece = |(index, hop): (usize, &Hop)| {
        let detail = hop.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
        let text = format!("{}{}{detail}", if index == 0 { "" } else { ARROW }, hop.name);
        (if hop.suspect { Ink::Bad } else { Ink::Plain }, visible(&text))
    };
    let pieces: Vec<Piece> = hops.iter().enumerate().map(piece).collect();
    let room = screen.width() - Screen::LABEL_WIDTH;
    let mut hops = hops.iter().enumerate();
    for (number, row) in rows(&pieces, room).into_iter().enumerate() {
        screen.pieces(if number == 0 { "held by" } else { "" }, row);
        let mut underline = String::new();
        for ((_, text), (index, hop)) in row.iter().zip(&mut hops) {
            let arrow = if index == 0 { 0 } else { ARROW.len() };
            let marked = if hop.suspect { visible(&hop.name).width() } else { 0 };
            let rest = (text.width() + 1).saturating_sub(arrow + marked);
            underline.extend([" ".repeat(arrow), "~".repeat(marked), " ".repeat(rest)]);
        }
        if underline.contains('~') {
            screen.pieces("", &[(Ink::Bad, underline.trim_end().chars().take(room).collect())]);
        }
    }
}

fn related_line(screen: &mut Screen, label: &str, location: &Location) {
    let room = screen.width() - Screen::LABEL_WIDTH;
    let place = location.to_string();
    let code = clip(&visible_source(location.source.as_deref().unwrap_or_default().trim()), room);
    if code.is_empty() {
        screen.pieces(label, &[(Ink::Plain, phrases::place(location))]);
    } else {
        screen.pieces(label, &[(Ink::Plain, place + " "), (Ink::Plain, code)]);
    }
}
