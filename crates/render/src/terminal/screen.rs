//! Lines of terminal text: colour, wrapping and the column of labels. All text is escaped on its way in.

use unicode_width::UnicodeWidthStr;

use crate::text::{visible, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    pub colour: bool,
    /// In columns. Zero means that lines are never wrapped.
    pub width: usize,
}

impl Default for Style {
    fn default() -> Self {
        Self { colour: false, width: 120 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ink {
    Plain,
    Strong,
    Faint,
    Bad,
    Good,
    Unsure,
    Margin,
}

impl Ink {
    fn code(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Strong => Some("1"),
            Self::Faint => Some("2"),
            Self::Bad => Some("1;31"),
            Self::Good => Some("1;32"),
            Self::Unsure => Some("1;33"),
            Self::Margin => Some("1;34"),
        }
    }
}

/// Text that stays on one line, in one ink.
pub(super) type Piece = (Ink, String);

pub(super) fn prose(ink: Ink, text: &str) -> Vec<Piece> {
    words(text).into_iter().map(|word| (ink, word.to_owned())).collect()
}

pub(super) struct Screen {
    colour: bool,
    width: usize,
    text: String,
}

impl Screen {
    /// Room for `allocated: `, the longest label.
    pub(super) const LABEL_WIDTH: usize = 11;
    const NARROWEST: usize = 40;

    pub(super) fn new(style: Style) -> Self {
        let width = if style.width == 0 { usize::MAX } else { style.width.max(Self::NARROWEST) };
        Self { colour: style.colour, width, text: String::new() }
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn finish(self) -> String {
        self.text
    }

    /// One line, however long.
    pub(super) fn line(&mut self, pieces: &[(Ink, &str)]) {
        for run in pieces.chunk_by(|one, next| one.0 == next.0) {
            let text: String = run.iter().map(|piece| visible(piece.1)).collect();
            match run[0].0.code().filter(|_| self.colour && !text.is_empty()) {
                Some(code) => self.text.extend(["\x1b[", code, "m", &text, "\x1b[0m"]),
                None => self.text += &text,
            }
        }
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    /// A blank line, unless there is one already or nothing to set apart.
    pub(super) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// "leak: …". It is left for the terminal to wrap, so that a search of a log finds all of it.
    pub(super) fn headline(&mut self, ink: Ink, word: &str, text: &str) {
        self.line(&[(ink, word), (Ink::Strong, if text.is_empty() { "" } else { ": " }), (Ink::Strong, text)]);
    }

    /// A label and wrapped prose; nothing if there is no prose.
    pub(super) fn field(&mut self, label: &str, text: &str) {
        if !text.is_empty() {
            self.pieces(label, &prose(Ink::Plain, text));
        }
    }

    /// A label, which may be empty, and pieces with spaces between them, wrapped under the first.
    pub(super) fn pieces(&mut self, label: &str, pieces: &[Piece]) {
        let mut label = if label.is_empty() { String::new() } else { format!("{label}:") };
        for row in rows(pieces, self.width - Self::LABEL_WIDTH) {
            let padding = " ".repeat(Self::LABEL_WIDTH.saturating_sub(label.len()).max(1));
            self.spaced(&[(Ink::Strong, &label), (Ink::Plain, &padding)], row);
            label.clear();
        }
    }

    /// As `pieces`, behind a column of figures.
    pub(super) fn figure(&mut self, label: &str, figure: &str, pieces: &[Piece]) {
        const FIGURE_WIDTH: usize = 8;
        let mut lead = (if label.is_empty() { String::new() } else { format!("{label}:") }, figure);
        for row in rows(pieces, self.width - Self::LABEL_WIDTH - FIGURE_WIDTH - 2) {
            let (label, figure) = std::mem::take(&mut lead);
            let (label, figure) = (format!("{label:0$}", Self::LABEL_WIDTH), format!("{figure:>FIGURE_WIDTH$}  "));
            self.spaced(&[(Ink::Strong, &label), (Ink::Plain, &figure)], row);
        }
    }

    /// One line: `lead`, then the pieces with spaces between them.
    pub(super) fn spaced(&mut self, lead: &[(Ink, &str)], pieces: &[Piece]) {
        let mut line = lead.to_vec();
        for (index, (ink, text)) in pieces.iter().enumerate() {
            line.extend([(*ink, if index == 0 { "" } else { " " }), (*ink, text.as_str())]);
        }
        self.line(&line);
    }
}

/// The pieces, broken into rows of at most `columns`. A piece that is longer gets a row to itself.
pub(super) fn rows(pieces: &[Piece], columns: usize) -> Vec<&[Piece]> {
    let mut rows = Vec::new();
    let (mut start, mut used) = (0, 0);
    for (index, (_, text)) in pieces.iter().enumerate() {
        let width = visible(text).width();
        if index > start && used + width > columns {
            rows.push(&pieces[start..index]);
            (start, used) = (index, 0);
        }
        used += width + 1;
    }
    rows.push(&pieces[start..]);
    rows
}
