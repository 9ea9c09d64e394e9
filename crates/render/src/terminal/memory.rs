//! The figures of a report in the terminal: sparkline, devices and peak.

use leakline_report::units::bytes;
use leakline_report::{Device, LargeHolder, Share, Timeline};
use unicode_width::UnicodeWidthStr;

use super::screen::{Ink, Screen, prose};
use crate::text::visible;
use crate::{chart, phrases};

const MOST_ROWS: usize = 8;

pub(super) fn sparkline(screen: &mut Screen, timelines: &[Timeline]) {
    if let Some(sparkline) = timelines.iter().find_map(chart::sparkline) {
        screen.field("memory", &format!("{} {}", sparkline.bars, sparkline.caption));
    }
}

pub(super) fn devices(screen: &mut Screen, devices: &[Device]) {
    if devices.is_empty() {
        return;
    }
    let lines = aligned(&phrases::device_table(devices, MOST_ROWS));
    if devices.len() > 1 && lines[0].width() <= screen.width() - Screen::LABEL_WIDTH {
        for (index, line) in lines.into_iter().enumerate() {
            screen.pieces(if index == 0 { "devices" } else { "" }, &[(Ink::Plain, line)]);
        }
    } else {
        for line in phrases::device_lines(devices, MOST_ROWS) {
            screen.field("device", &line);
        }
    }
    screen.field("", &phrases::left_out(devices.len(), MOST_ROWS, "device").unwrap_or_default());
    screen.pieces("", &prose(Ink::Faint, phrases::DEVICE_FIGURES));
}

/// The first column to the left, and the figures to the right.
fn aligned(table: &[Vec<String>]) -> Vec<String> {
    let widest = |column: usize| table.iter().map(|row| visible(&row[column]).width()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| {
        let padding = " ".repeat(widest(column) - visible(text).width());
        if column == 0 { format!("{text}{padding}") } else { format!("  {padding}{text}") }
    };
    table.iter().map(|row| row.iter().enumerate().map(cell).collect()).collect()
}

pub(super) fn peak(screen: &mut Screen, shares: &[Share]) {
    let one_memory = shares.iter().all(|share| share.memory == shares[0].memory);
    for (index, share) in shares.iter().take(MOST_ROWS).enumerate() {
        let mut pieces = vec![(Ink::Plain, format!("{:>8} ", bytes(share.bytes)))];
        pieces.extend(prose(Ink::Plain, &share.what));
        if !one_memory {
            pieces.push((Ink::Plain, format!("on {}", share.memory)));
        }
        pieces.extend(share.location.as_ref().map(|location| (Ink::Faint, format!("({})", phrases::place(location)))));
        screen.pieces(if index == 0 { "at peak" } else { "" }, &pieces);
    }
    screen.field("", &phrases::left_out(shares.len(), MOST_ROWS, "part").unwrap_or_default());
}

pub(super) fn largest(screen: &mut Screen, holders: &[LargeHolder]) {
    for (index, holder) in holders.iter().take(MOST_ROWS).enumerate() {
        let mut pieces = vec![(Ink::Plain, format!("{:>8} ", bytes(holder.bytes))), (Ink::Plain, holder.path.clone())];
        let what = Some(phrases::large_holder(holder)).filter(|what| !what.is_empty());
        pieces.extend(what.into_iter().flat_map(|what| prose(Ink::Faint, &format!("({what})"))));
        screen.pieces(if index == 0 { "largest" } else { "" }, &pieces);
    }
}
