//! The run that `leakline fix` patches, and what came of running it again.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use leakline_recording::Invocation;
use leakline_report::Report;

pub(crate) struct Recorded {
    pub(crate) report: Report,
    pub(crate) command: Vec<OsString>,
    pub(crate) directory: PathBuf,
}

impl Recorded {
    pub(crate) fn read(recording: &Path) -> Result<Self> {
        let job = crate::read(recording)?;
        let Invocation { command, directory } =
            job.invocation().filter(|it| !it.command.is_empty()).context("the recording does not say what was run")?;
        Ok(Self { command, directory: directory.into(), report: crate::with_patches(&job, false) })
    }
}

pub(crate) struct Verification {
    pub(crate) verified: bool,
    pub(crate) text: String,
}

impl Verification {
    pub(crate) fn failed(text: impl Into<String>) -> Self {
        Self { verified: false, text: text.into() }
    }
}
