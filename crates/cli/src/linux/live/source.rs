//! The folders of the job that is followed. It stays the same job when a later one is recorded beside it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leakline_diagnose::Job;
use leakline_recording::{Error, folder};

use crate::activity;

/// How long a launch on another machine may be silent before it is taken for dead.
const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(crate) struct Source {
    /// What the user named.
    root: PathBuf,
    /// One for each launch, or the one stream that was named.
    launches: BTreeSet<PathBuf>,
    /// Whether it has ranks, which other machines' launches may yet add to.
    may_spread: bool,
}

impl Source {
    pub(super) fn latest(root: &Path) -> Result<Self, Error> {
        let (streams, _) = folder::latest_job(root)?;
        let launch = |stream: &PathBuf| stream.parent().filter(|_| stream != root).unwrap_or(root).to_owned();
        Ok(Self { root: root.to_owned(), launches: streams.iter().map(launch).collect(), may_spread: false })
    }

    pub(crate) fn read(&mut self) -> Result<Job, Error> {
        if self.may_spread
            && let Ok(latest) = Self::latest(&self.root)
            && latest.launches.is_superset(&self.launches)
        {
            self.launches = latest.launches;
        }
        let (mut streams, mut unread) = (BTreeSet::new(), 0);
        for launch in &self.launches {
            let (own, left_out) = folder::latest_job(launch)?;
            streams.extend(own);
            unread += left_out;
        }
        let job = Job::read_streams(&Vec::from_iter(streams), unread)?;
        self.may_spread = job.has_ranks();
        Ok(job)
    }

    pub(super) fn is_being_written(&self) -> bool {
        let mut streams = self.launches.iter().filter_map(|launch| folder::streams(launch).ok());
        streams.any(|streams| activity::is_being_written(&streams, PATIENCE))
    }
}
