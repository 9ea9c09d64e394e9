//! `leakline compare`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use leakline_report::Report;

use crate::destination::Destinations;
use crate::output::{self, show};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also write the comparison as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the later run's page, with the changes and the charts of both runs
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// A recording, or a report that `--json` wrote
    before: PathBuf,
    after: PathBuf,
}

pub(crate) fn compare(arguments: &Arguments) -> Result<i32> {
    let inputs = [&arguments.before, &arguments.after];
    let files = Destinations::check(arguments.json.as_deref(), arguments.html.as_deref(), &inputs)?;
    let (before, after) = (report(&arguments.before)?, report(&arguments.after)?);
    let comparison = leakline_render::compare(&before, &after);
    files.write(&comparison, &comparison.as_report(&before, &after))?;
    show(leakline_render::comparison_text(&comparison, output::style_for(&std::io::stdout())))?;
    Ok(0)
}

fn report(path: &Path) -> Result<Report> {
    if path.extension().is_none_or(|extension| extension != "json") {
        return Ok(crate::diagnose(&crate::read(path)?));
    }
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let report = serde_json::from_slice(&text).ok().filter(|report: &Report| report.format > 0);
    report.with_context(|| format!("{} is not a report of leakline's", path.display()))
}
