//! The patches that a report's findings carry.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use leakline_recording::names;
use leakline_report::{Finding, Report};

/// Each patch costs a parse of its file, so only the first findings get one.
const MOST_PATCHES: usize = 20;

/// Where the sources are of a run that was made in `directory`. A recording that was copied from another machine names
/// a folder that is not here, so the current one stands in. Each line is compared with the recorded one before it is used.
pub(crate) fn sources(directory: &Path) -> &Path {
    if names::restore(directory).is_dir() { directory } else { Path::new(".") }
}

/// Gives each finding its own diff, where one is known and the source under `root` is still what was seen.
pub(crate) fn attach(report: &mut Report, root: &Path) {
    let held = report.at_peak.iter_mut().flat_map(|peak| &mut peak.held_for_nothing);
    for finding in report.findings.iter_mut().take(MOST_PATCHES).chain(held) {
        if ensure_unchanged(finding, root).is_ok() {
            let plan = leakline_patch::plan(std::slice::from_ref(finding), root);
            finding.patch = (!plan.is_empty()).then(|| plan.diff());
        }
    }
}

/// A run's line numbers are worth nothing once the file has been edited. Findings of `check` are always fresh.
pub(crate) fn ensure_unchanged(finding: &Finding, root: &Path) -> Result<()> {
    let location = finding.location.as_ref().filter(|_| finding.rule.is_none());
    let Some((location, recorded)) = location.and_then(|it| Some((it, it.source.as_deref()?))) else {
        return Ok(());
    };
    let path = names::restore(&root.join(&location.file));
    ensure!(path.is_file(), "cannot read {}: there is no such file", location.file);
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", location.file))?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.trim_start_matches('\u{feff}').lines().nth((location.line as usize).wrapping_sub(1));
    // A recording cuts very long lines short.
    let same =
        line.is_some_and(|line| line == recorded || (recorded.chars().count() >= 400 && line.starts_with(recorded)));
    ensure!(
        same,
        "{} has changed since the run, at line {}: run it again with `leakline run`",
        location.file,
        location.line
    );
    Ok(())
}
