//! Appends records to a stream.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::closeup::Packed;
use crate::{CLOSEUP_TAG, JSON_TAG, LESSER_TAG, MAGIC, READINGS_TAG, Readings, Record, TICKS_TAG, Tick, VERSION};

/// How much may wait in memory while the file cannot be opened for a reason that may pass.
const MOST_WAITING: usize = 4 << 20;
/// EIO, ENOMEM, ENFILE, EMFILE and ESTALE.
const PASSING_ERRORS: [i32; 5] = [5, 12, 23, 24, 116];

/// Holds no descriptor between flushes: a program that closes all of its descriptors would reuse the number, and
/// the records would land in its own file.
pub struct Writer {
    path: PathBuf,
    exists: bool,
    frames: Vec<u8>,
    ticks: Vec<Tick>,
    readings: Vec<Readings>,
}

impl Writer {
    /// Starts a new stream, readable by its owner alone.
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let mut writer = Self::deferred(path);
        writer.open().map(|_| writer)
    }

    /// A stream whose file is made by the first flush, so that a process with nothing to say leaves none.
    pub fn deferred(path: PathBuf) -> Self {
        Self { path, exists: false, frames: Vec::new(), ticks: Vec::new(), readings: Vec::new() }
    }

    fn open(&mut self) -> io::Result<File> {
        // The folder may be one that another user's job writes in.
        let mut file = leakline_portable::private_file().append(true).create_new(!self.exists).open(&self.path)?;
        if !std::mem::replace(&mut self.exists, true) {
            file.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes()].concat())?;
        }
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn tick(&mut self, tick: Tick) {
        self.ticks.push(tick);
    }

    pub fn readings(&mut self, readings: Readings) {
        self.readings.push(readings);
    }

    pub fn record(&mut self, record: &Record) {
        self.pack();
        // Records are plain data with string keys, so encoding cannot fail.
        self.frame(JSON_TAG, &serde_json::to_vec(record).unwrap_or_default());
    }

    pub fn closeup(&mut self, closeup: &Packed) {
        self.frame(CLOSEUP_TAG, &closeup.0);
    }

    /// Of another loop, with a lower peak than the best.
    pub fn lesser_closeup(&mut self, closeup: &Packed) {
        self.frame(LESSER_TAG, &closeup.0);
    }

    /// After an error the stream must be given up, since it may end inside a record.
    pub fn flush(&mut self) -> io::Result<()> {
        self.pack();
        if self.frames.is_empty() {
            return Ok(());
        }
        match self.open() {
            Ok(mut file) => file.write_all(&self.frames)?,
            Err(error) => {
                let passing = error.raw_os_error().is_some_and(|code| PASSING_ERRORS.contains(&code));
                return if passing && self.frames.len() < MOST_WAITING { Ok(()) } else { Err(error) };
            }
        }
        self.frames.clear();
        Ok(())
    }

    fn pack(&mut self) {
        if !self.ticks.is_empty() {
            let packed = postcard::to_stdvec(&self.ticks).unwrap_or_default();
            self.frame(TICKS_TAG, &packed);
            self.ticks.clear();
        }
        if !self.readings.is_empty() {
            let packed = postcard::to_stdvec(&self.readings).unwrap_or_default();
            self.frame(READINGS_TAG, &packed);
            self.readings.clear();
        }
    }

    fn frame(&mut self, tag: u8, payload: &[u8]) {
        self.frames.push(tag);
        self.frames.extend((payload.len() as u32).to_le_bytes());
        self.frames.extend(crc32fast::hash(payload).to_le_bytes());
        self.frames.extend(payload);
    }
}
