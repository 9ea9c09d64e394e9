//! `leakline check`.

use anyhow::{Result, ensure};
use leakline_check::Outcome;

use crate::output::{self, Files, say, show};

pub(crate) const NOTHING_CHECKED: &str = "no file could be checked";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Markdown,
    Json,
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    files: Files,
    /// The form of the report that is printed
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    options: leakline_check::Options,
}

pub(crate) fn check(arguments: &Arguments) -> Result<i32> {
    let files = arguments.files.check(&arguments.options.paths)?;
    let Outcome { report, has_failed, .. } = findings(&arguments.options)?;
    let render = |format: output::Format| format.render(&report, output::style_for(&std::io::stdout()));
    let shown = show(match arguments.format {
        Format::Text => render(output::Format::Text),
        Format::Markdown => render(output::Format::Markdown),
        Format::Json => render(output::Format::Json),
        Format::Sarif => leakline_check::sarif(&report),
        Format::Github => output::visible_lines(&leakline_check::github(&report)),
    });
    files.write(&report, &report).and(shown)?;
    ensure!(!has_failed, NOTHING_CHECKED);
    Ok(i32::from(!report.findings.is_empty()))
}

/// Checks, and prints the warnings.
pub(crate) fn findings(options: &leakline_check::Options) -> Result<Outcome> {
    let mut outcome = leakline_check::check(options)?;
    for warning in &outcome.warnings {
        say(&format!("warning: {warning}"));
    }
    crate::patches::attach(&mut outcome.report, std::path::Path::new("."));
    Ok(outcome)
}
