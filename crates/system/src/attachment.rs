//! What `leakline attach` and the probe in a running process have in common.
//!
//! They share one file in the recording's folder. leakline keeps it locked for as long as it wants the probe to run, and
//! the kernel lets go of that lock however leakline ends. Each process appends its answers to it.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::settings::Settings;

pub const FILE: &str = leakline_recording::folder::ATTACHMENT;

/// A process keeps the first probe that it has loaded, so a later release must be able to send this to an earlier one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Visit {
    pub settings: Settings,
    /// The answer begins with it.
    pub ticket: u32,
    /// None asks for the end.
    pub beginning: Option<Beginning>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Beginning {
    /// The time to give as the process's start. Parents must come first, whoever gets the GIL first.
    pub micros: u64,
    /// Whether it has pages in common with its parent.
    pub is_forked: bool,
    /// How many of the largest holders to list.
    pub holders: usize,
}

pub struct Answer {
    pub ticket: u32,
    pub refusal: Option<String>,
}

/// Whether leakline still wants the probe. In doubt it does, as when the process is short of descriptors.
pub fn is_wanted(folder: &Path) -> bool {
    match File::open(folder.join(FILE)) {
        Ok(file) => file.try_lock_shared().is_err_and(|error| matches!(error, TryLockError::WouldBlock)),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied),
    }
}

pub fn answer(folder: &Path, Answer { ticket, refusal }: Answer) -> io::Result<()> {
    let line = format!("{ticket} {}\n", refusal.unwrap_or_default().replace('\n', " "));
    File::options().append(true).open(folder.join(FILE))?.write_all(line.as_bytes())
}

/// `text` is that of the file.
pub fn answers(text: &str) -> impl Iterator<Item = Answer> {
    text.split_inclusive('\n').filter_map(|line| {
        let (ticket, refusal) = line.strip_suffix('\n')?.split_once(' ')?;
        Some(Answer { ticket: ticket.parse().ok()?, refusal: (!refusal.is_empty()).then(|| refusal.to_owned()) })
    })
}
