//! `--metrics FILE`: a Prometheus text file that is kept current, for node_exporter's textfile collector.

mod figures;
mod file;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

pub(crate) use self::figures::Figures;
use self::file::MetricsFile;
use crate::destination::Destinations;

/// The file is written this often even if nothing is new, so that an old timestamp means that leakline is gone.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// On a slow file system, writing takes at most one part in this many of the time.
const WRITE_SHARE: u32 = 300;

#[derive(clap::Args)]
pub(crate) struct Argument {
    /// Keep a Prometheus text file current with the verdict, the growth and the time left
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
}

impl Argument {
    /// Fails now if the file cannot be written or must not be replaced. `inputs` are what the command may read.
    pub(crate) fn check(&self, inputs: &[impl AsRef<Path>], reports: &Destinations) -> Result<Metrics> {
        let file =
            self.metrics.as_deref().map(|path| MetricsFile::check(path, inputs, &reports.paths())).transpose()?;
        let now = Instant::now();
        Ok(Metrics { file, figures: Figures::default(), is_news: true, soonest: now, latest: now, has_failed: false })
    }
}

/// Without `--metrics`, it does nothing.
pub(crate) struct Metrics {
    file: Option<MetricsFile>,
    figures: Figures,
    /// Whether the file lacks `figures`.
    is_news: bool,
    /// When the next write may come, and when it must.
    soonest: Instant,
    latest: Instant,
    has_failed: bool,
}

impl Metrics {
    pub(crate) fn is_wanted(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn set(&mut self, figures: Figures) {
        self.is_news |= figures != self.figures;
        self.figures = figures;
    }

    /// Writes the file if that is due. Returns what to tell the user of the first failure, and of no later one.
    #[must_use]
    pub(crate) fn keep_current(&mut self) -> Option<String> {
        let start = Instant::now();
        if start < self.soonest || (start < self.latest && !self.is_news) {
            return None;
        }
        let failure = self.write(true);
        self.soonest = start + SHORTEST_WAIT.max(start.elapsed() * WRITE_SHARE);
        (self.latest, self.is_news) = (start + LONGEST_WAIT, false);
        failure
    }

    /// Writes the figures as final. Returns as [`Self::keep_current`] does.
    #[must_use]
    pub(crate) fn finish(&mut self) -> Option<String> {
        self.write(false)
    }

    fn write(&mut self, is_watching: bool) -> Option<String> {
        let file = self.file.as_ref()?;
        let error = file.replace(&self.figures.text(file.name(), is_watching, SystemTime::now())).err()?;
        (!std::mem::replace(&mut self.has_failed, true)).then(|| format!("{error:#}; the metrics may be out of date"))
    }
}
