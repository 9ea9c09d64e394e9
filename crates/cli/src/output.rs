//! Where a report goes, and in what form.

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use leakline_portable::Descriptor;
use leakline_render::Style;
use leakline_report::{Note, Report, Verdict};

use crate::budget::Budget;
use crate::destination::Destinations;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    /// Short, to paste into a forum or an issue
    Markdown,
    Json,
}

#[derive(clap::Args)]
pub(crate) struct Files {
    /// Also write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Output {
    #[command(flatten)]
    pub(crate) files: Files,
    /// The form of the report that is printed
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Exit with 1 instead of 0 if there is a leak
    #[arg(long)]
    fail_on_leak: bool,
    #[command(flatten)]
    budget: Budget,
    /// Show all that is known of the peak: its parts, modules and tensors, and what would lower it
    #[arg(long)]
    peak: bool,
}

impl Files {
    pub(crate) fn check(&self, inputs: &[impl AsRef<Path>]) -> Result<Destinations> {
        Destinations::check(self.json.as_deref(), self.html.as_deref(), inputs)
    }
}

impl Format {
    pub(crate) fn render(self, report: &Report, style: Style) -> String {
        match self {
            Self::Text => leakline_render::terminal(report, style),
            Self::Markdown => leakline_render::markdown(report, std::env::home_dir().as_deref()),
            Self::Json => json(report),
        }
    }
}

impl Output {
    /// Reads the budgets in pyproject.toml.
    pub(crate) fn configure(&mut self) -> Result<()> {
        self.budget = self.budget.or_configured()?;
        Ok(())
    }

    /// Prints the report on stdout, writes its files, and returns the exit status.
    pub(crate) fn present(&self, mut report: Report, files: &Destinations) -> Result<i32> {
        let status = self.judge(&mut report);
        let shown = show(self.render(&report, style_for(&std::io::stdout())));
        files.write(&report, &report).and(shown)?;
        Ok(status)
    }

    /// As `present`, on stderr, since stdout is the program's.
    pub(crate) fn present_aside(&self, mut report: Report, files: &Destinations) -> Result<i32> {
        let status = self.judge(&mut report);
        let _ = write!(std::io::stderr(), "{}{}", fresh_line(), self.render(&report, style_for(&std::io::stderr())));
        files.write(&report, &report)?;
        Ok(status)
    }

    /// Whether a script is waiting for the verdict.
    pub(crate) fn is_asked_for(&self) -> bool {
        self.fail_on_leak || self.budget.is_set() || self.files.json.is_some()
    }

    fn render(&self, report: &Report, style: Style) -> String {
        match self.format {
            Format::Text if self.peak => leakline_render::terminal_with_peak(report, style),
            Format::Markdown if self.peak => {
                leakline_render::markdown_with_peak(report, std::env::home_dir().as_deref())
            }
            format => format.render(report, style),
        }
    }

    /// Notes how the report stands to the budgets, and returns the exit status.
    fn judge(&self, report: &mut Report) -> i32 {
        let (excesses, unchecked) = (self.budget.excesses(report), self.budget.unchecked(report));
        let has_failed = !excesses.is_empty() || (self.fail_on_leak && report.verdict == Verdict::Leak);
        report.notes.splice(0..0, excesses.into_iter().chain(unchecked).map(Note::new));
        i32::from(has_failed)
    }
}

pub(crate) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}

pub(crate) fn style_for(stream: &(impl IsTerminal + Descriptor)) -> Style {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let colour =
        stream.is_terminal() && !is_set("NO_COLOR") && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    // A console on Windows shows escape codes as text until it is told to act on them.
    let colour = colour && anstyle_query::windows::enable_ansi_colors() != Some(false);
    let columns =
        terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0)).filter(|&columns| columns >= 40);
    Style { colour, width: columns.unwrap_or(usize::MAX).min(Style::default().width) }
}

/// Prints on stdout. A reader that has gone away, as `head` does, is no error. A full disk is one.
pub(crate) fn show(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// `text` with its line ends kept, and every other control character spelt out.
pub(crate) fn visible_lines(text: &str) -> String {
    text.lines().map(|line| leakline_render::visible(line) + "\n").collect()
}

/// Prints one of leakline's own lines on stderr.
pub(crate) fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "leakline: {}", leakline_render::visible(line));
}

/// Asks a question on stderr, and reads the answer from stdin. Anything but a yes is a no.
pub(crate) fn agrees(question: &str) -> Result<bool> {
    say(&format!("{question} [y/N]"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Prints a line while the program runs, in one write. On a terminal it takes a progress bar's place, and the bar
/// draws itself again below it.
pub(crate) fn interject(line: &str) {
    let start = if std::io::stderr().is_terminal() { "\r\x1b[K" } else { "\n" };
    let _ = std::io::stderr().write_all(format!("{start}{line}\n").as_bytes());
}

fn fresh_line() -> &'static str {
    if std::io::stderr().is_terminal() { "\r\n" } else { "\n" }
}
