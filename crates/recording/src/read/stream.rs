//! Reads a stream, as far as it is readable.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::format_1::Migration;
use super::format_2;
use super::frames::Frames;
use crate::{
    Blind, CLOSEUP_TAG, Caught, Closeup, Dispatch, End, Exit, Gauge, Investigation, LESSER_TAG, LargeHolder, Launch,
    Leftover, Limits, Loop, MAGIC, Meter, OutOfMemory, Process, READINGS_TAG, Readings, Record, Release, Site, Survey,
    TICKS_TAG, Tick, VERSION,
};

/// All of a stream's records are held in memory.
const LARGEST_STREAM: u64 = 4 << 30;
const MOST_LESSER_CLOSEUPS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{0} is not a leakline recording")]
    Foreign(PathBuf),
    #[error("{0} has format {1}, and this leakline reads formats up to {VERSION}: upgrade leakline")]
    Newer(PathBuf, u32),
    #[error("{0} is over the limit of 4 GiB for one process's recording")]
    TooLarge(PathBuf),
    #[error("no recording in {0}: make one with `leakline run`")]
    Missing(PathBuf),
}

/// One process's records, sorted by kind, each kind in the order of writing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stream {
    pub process: Option<Process>,
    pub versions: BTreeMap<String, String>,
    /// By package.
    pub releases: BTreeMap<String, Release>,
    pub ticks: Vec<Tick>,
    pub loops: BTreeMap<u32, Loop>,
    pub gauges: Vec<Gauge>,
    pub limits: Vec<Limits>,
    pub investigations: Vec<Investigation>,
    pub caught: Vec<Caught>,
    pub dispatch: Option<Dispatch>,
    pub meters: Vec<Meter>,
    pub readings: Vec<Readings>,
    pub out_of_memory: Option<OutOfMemory>,
    pub peak: Vec<Site>,
    /// The last two: the one with the highest peak, and maybe one in which a request was refused.
    pub closeups: Vec<Closeup>,
    /// Those that show the program's other work: the first of all, and those of loops with a lower peak.
    pub lesser_closeups: Vec<Closeup>,
    pub leftovers: Vec<Leftover>,
    pub largest: Vec<LargeHolder>,
    pub worker: bool,
    /// Each child's pid and the signal that killed it.
    pub killed_children: Vec<(u32, i32)>,
    pub blind: Vec<Blind>,
    pub end: Option<End>,
    pub launch: Option<Launch>,
    pub surveys: Vec<Survey>,
    pub exit: Option<Exit>,
    /// How many bytes could not be read, because they were cut off or damaged.
    pub unreadable: usize,
}

/// Whether `head`, the start of a file, is that of a stream.
pub fn is_stream(head: &[u8]) -> bool {
    head.starts_with(MAGIC)
}

impl Stream {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let failed = |error| Error::Io(path.to_owned(), error);
        let file = File::open(path).map_err(failed)?;
        let length = file.metadata().map_err(failed)?.len();
        if length > LARGEST_STREAM {
            return Err(Error::TooLarge(path.to_owned()));
        }
        Self::decode(file, length as usize, usize::MAX, path)
    }

    /// Reads only the first record, which says whose stream it is.
    pub fn read_head(path: &Path) -> Option<Self> {
        Self::decode(File::open(path).ok()?, 0, 1, path).ok()
    }

    /// `path` only names the stream in errors.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, Error> {
        Self::decode(bytes, bytes.len(), usize::MAX, path)
    }

    /// Stops after `most_parts` frames and stretches of damage.
    fn decode(mut source: impl Read, length: usize, most_parts: usize, path: &Path) -> Result<Self, Error> {
        let failed = |error| Error::Io(path.to_owned(), error);
        let (mut stream, mut head) = (Self::default(), Vec::new());
        source.by_ref().take((MAGIC.len() + size_of_val(&VERSION)) as u64).read_to_end(&mut head).map_err(failed)?;
        if !is_stream(&head) && !MAGIC.starts_with(&head) {
            return Err(Error::Foreign(path.to_owned()));
        }
        let Some(&version) = head.get(MAGIC.len()..).and_then(<[u8]>::first_chunk) else {
            stream.unreadable = head.len().max(1);
            return Ok(stream);
        };
        let version = u32::from_le_bytes(version);
        if version > VERSION {
            return Err(Error::Newer(path.to_owned(), version));
        }
        let mut frames = Frames::new(source, length);
        let mut migration = (version == 1).then(Migration::default);
        for _ in 0..most_parts {
            if !frames
                .advance(|tag, payload| stream.take(version, tag, payload, migration.as_mut()).is_some())
                .map_err(failed)?
            {
                break;
            }
        }
        stream.unreadable = frames.skipped;
        Ok(stream)
    }

    /// None if the payload is not what its tag says.
    fn take(&mut self, version: u32, tag: u8, payload: &[u8], migration: Option<&mut Migration>) -> Option<()> {
        match (tag, migration) {
            (TICKS_TAG, Some(migration)) => self.ticks.extend(migration.ticks(payload)?),
            (_, Some(migration)) => self.add(migration.record(payload)?),
            (TICKS_TAG, None) if version == 2 => self.ticks.extend(format_2::ticks(payload)?),
            (TICKS_TAG, None) => self.ticks.extend(postcard::from_bytes::<Vec<Tick>>(payload).ok()?),
            (READINGS_TAG, None) => self.readings.extend(postcard::from_bytes::<Vec<Readings>>(payload).ok()?),
            (CLOSEUP_TAG, None) => {
                let closeup = postcard::from_bytes(payload).ok().filter(Closeup::is_sound)?;
                self.closeups.retain(|earlier| earlier.micros != closeup.micros);
                self.closeups.push(closeup);
                let outdone = (self.closeups.len() > 2).then(|| self.closeups.remove(0));
                let is_first = |it: &Closeup| self.lesser_closeups.iter().all(|other| other.micros > it.micros);
                self.lesser_closeups.extend(outdone.filter(is_first));
            }
            (LESSER_TAG, None) => {
                let closeup = postcard::from_bytes(payload).ok().filter(Closeup::is_sound)?;
                let outdone = self.lesser_closeups.len().saturating_sub(MOST_LESSER_CLOSEUPS);
                self.lesser_closeups.drain(..outdone);
                self.lesser_closeups.push(closeup);
            }
            (_, None) => self.add(serde_json::from_slice(payload).ok()?),
        }
        Some(())
    }

    pub fn add(&mut self, record: Record) {
        match record {
            Record::Process(process) => self.process = Some(process),
            Record::Version { name, version } => drop(self.versions.insert(name, version)),
            Record::Release(release) => drop(self.releases.insert(release.package.clone(), release)),
            Record::Loop(mut entry) => {
                if let Some(earlier) = self.loops.remove(&entry.id) {
                    (entry.head, entry.side_thread) =
                        (entry.head.or(earlier.head), entry.side_thread || earlier.side_thread);
                    entry.within.extend(earlier.within);
                }
                self.loops.insert(entry.id, entry);
            }
            Record::Gauge(gauge) => self.gauges.push(gauge),
            Record::Limits(limits) => self.limits.push(limits),
            Record::Investigation(investigation) => self.investigations.push(investigation),
            Record::Caught(caught) => self.caught.push(caught),
            Record::Dispatch(dispatch) => self.dispatch = Some(dispatch),
            Record::Meter(meter) => self.meters.push(meter),
            Record::OutOfMemory(failure) => self.out_of_memory = Some(failure),
            Record::Peak(sites) => self.peak = sites,
            Record::Leftover(leftover) => self.leftovers.push(leftover),
            Record::Largest(holders) => self.largest = holders,
            Record::Worker => self.worker = true,
            Record::ChildKilled { pid, signal } => self.killed_children.push((pid, signal)),
            Record::Blind(blind) => self.blind.push(blind),
            Record::End(end) => self.end = self.end.take().or(Some(end)),
            Record::Launch(launch) => self.launch = Some(launch),
            Record::Survey(survey) => self.surveys.push(survey),
            Record::Exit(exit) => self.exit = Some(exit),
        }
    }

    /// Forgets what was measured before `micros`.
    pub fn keep_since(&mut self, micros: u64) {
        self.ticks.retain(|tick| tick.micros >= micros);
        self.readings.retain(|readings| readings.micros >= micros);
        let earlier_peak = self.gauges.iter().rfind(|gauge| gauge.micros < micros).map(|gauge| gauge.resident.peak);
        self.gauges.retain(|gauge| gauge.micros >= micros);
        // The kernel's peak is the whole process's, and counts only once it has risen.
        for gauge in self.gauges.iter_mut().filter(|gauge| Some(gauge.resident.peak) == earlier_peak) {
            gauge.resident.peak = 0;
        }
        self.closeups.retain(|closeup| closeup.micros >= micros);
        self.lesser_closeups.retain(|closeup| closeup.micros >= micros);
        self.leftovers.retain(|leftover| leftover.micros >= micros);
        self.investigations.retain(|investigation| investigation.micros >= micros);
        self.out_of_memory.take_if(|failure| failure.micros < micros);
        if let Some(process) = &mut self.process {
            process.micros = process.micros.max(micros);
        }
    }
}
