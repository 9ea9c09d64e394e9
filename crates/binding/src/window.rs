//! The report on a block that the Python API has watched. Only the probe can record one.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use leakline_diagnose::Job;
use leakline_recording::{Stream, folder};
use pyo3::prelude::*;

use crate::failed;

/// The report, as JSON, on this process and its children since `start`. `own` is its stream. `cells` gives each notebook
/// cell's name and lines by the file name that its code was compiled under.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 passes owned arguments")]
pub(crate) fn diagnose(own: PathBuf, start: u64, cells: HashMap<String, (String, Vec<String>)>) -> PyResult<String> {
    let age = Duration::from_micros(leakline_system::micros().saturating_sub(start));
    let paths = folder::recent_family(&own, std::process::id(), age).map_err(failed)?;
    let streams = paths.iter().filter_map(|path| Stream::read(path).ok()).map(|mut stream| {
        stream.keep_since(start);
        stream
    });
    let mut report = leakline_cli::diagnose(&Job::of(streams));
    for location in report.locations_mut() {
        let cell = cells.iter().find(|(file, _)| file.ends_with(&location.file));
        if let Some((_, (name, lines))) = cell {
            location.source =
                lines.get((location.line as usize).wrapping_sub(1)).map(|line| line.trim_end().to_owned());
            location.file.clone_from(name);
        }
    }
    serde_json::to_string(&report).map_err(failed)
}
