//! What `leakline run` does while the program runs. One diagnosis serves the early warning and the metrics.

use std::path::Path;
use std::time::{Duration, Instant};

use leakline_diagnose::Job;
use leakline_report::Verdict;

use crate::host::interim::Interim;
use crate::host::metrics::{Figures, Metrics};
use crate::output::interject;

/// Diagnosing takes at most one part in this many of the time.
const LOOK_SHARE: u32 = 300;

pub(crate) struct Lookout {
    next: Instant,
    has_warned: bool,
}

impl Lookout {
    pub(crate) fn new() -> Self {
        Self { next: Instant::now() + Duration::from_secs(1), has_warned: false }
    }

    pub(crate) fn has_warned(&self) -> bool {
        self.has_warned
    }

    /// Does what is due.
    pub(crate) fn consider(&mut self, recording: Option<&Path>, metrics: &mut Metrics) {
        let start = Instant::now();
        if start >= self.next && (metrics.is_wanted() || !self.has_warned) {
            if let Some(job) = recording.and_then(|recording| Job::read(recording).ok()) {
                let interim = Interim::of(&job, true);
                if interim.verdict() == Verdict::Leak && !std::mem::replace(&mut self.has_warned, true) {
                    interject(&leakline_render::warning_line(&interim.report));
                }
                metrics.set(Figures::so_far(&interim));
            }
            self.next = Instant::now() + start.elapsed() * LOOK_SHARE;
        }
        if let Some(failure) = metrics.keep_current() {
            interject(&format!("leakline: {}", leakline_render::visible(&failure)));
        }
    }
}
