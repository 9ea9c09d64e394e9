//! How a recording's streams are found.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::folder::EXTENSION;
use crate::{Error, Process, Stream};

/// How far below a named folder streams are looked for: enough for nodes' folders that were copied side by side.
const DEEPEST: usize = 3;
/// Workers that are started anew for each epoch leave thousands of streams in a week. Of one launch's, this many of
/// the first are read, as many of the last, and as many of the largest between them.
const SAMPLED_STREAMS: usize = 1024;
/// How far a file server's clock may be behind.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// The streams of the recording at `path`, which is a stream or a folder, in a stable order.
pub fn streams(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let failed = |error| Error::Io(path.to_owned(), error);
    if !path.metadata().map_err(failed)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    collect(path, DEEPEST, &mut found).map_err(failed)?;
    found.sort();
    if found.is_empty() { Err(Error::Missing(path.to_owned())) } else { Ok(found) }
}

fn collect(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && depth > 0 {
            collect(&path, depth - 1, found)?;
        } else if path.is_file() && path.extension().is_some_and(|extension| extension == EXTENSION) {
            found.push(path);
        }
    }
    Ok(())
}

/// The stream `own` of process `pid`, and those of its children that were written to within `age`.
pub fn recent_family(own: &Path, pid: u32, age: Duration) -> Result<Vec<PathBuf>, Error> {
    let is_old = |path: &Path| Some(path.metadata().ok()?.modified().ok()?.elapsed().ok()? > age + CLOCK_SKEW);
    let is_child = |path: &Path| Some(Stream::read_head(path)?.process?.parent == pid);
    let mut found = streams(own.parent().unwrap_or(own))?;
    found.retain(|path| path == own || (is_old(path) != Some(true) && is_child(path) == Some(true)));
    Ok(found)
}

/// `streams` has each one's starting time.
fn sample(mut streams: Vec<(u64, PathBuf)>) -> Vec<PathBuf> {
    if streams.len() > 3 * SAMPLED_STREAMS {
        streams.sort();
        let between = SAMPLED_STREAMS..streams.len() - SAMPLED_STREAMS;
        streams[between.clone()].sort_by_cached_key(|(_, path)| path.metadata().map_or(0, |it| it.len()));
        streams.drain(between.start..between.end - SAMPLED_STREAMS);
    }
    streams.into_iter().map(|(_, path)| path).collect()
}

/// A launch's highest rank, and its job's number of ranks.
#[derive(Clone, Copy)]
struct Place {
    rank: u32,
    world: Option<u32>,
}

impl Place {
    /// Under Slurm, torchrun itself has a rank among the tasks, which has nothing to do with those that it gives out.
    fn of(processes: &[Process]) -> Option<Self> {
        let ranked = || processes.iter().filter(|process| process.rank.is_some());
        let parents: BTreeSet<u32> = ranked().map(|process| process.parent).collect();
        let highest = ranked().max_by_key(|process| (process.world, !parents.contains(&process.pid), process.rank))?;
        Some(Self { rank: highest.rank?, world: highest.world })
    }
}

/// The streams of the latest job under `path`: the latest launch, and those that ran its other ranks. Also how many
/// of them were left out.
pub fn latest_job(path: &Path) -> Result<(Vec<PathBuf>, usize), Error> {
    #[derive(Default)]
    struct Launch {
        streams: Vec<(u64, PathBuf)>,
        processes: Vec<Process>,
    }
    let mut launches: BTreeMap<String, Launch> = BTreeMap::new();
    let mut nameless = Vec::new();
    for stream in streams(path)? {
        let head = Stream::read_head(&stream).unwrap_or_default();
        let start = head.process.as_ref().map_or(0, |process| process.micros);
        match head.process.as_ref().map(|process| process.launch.clone()).or(head.launch.map(|launch| launch.launch)) {
            Some(id) => {
                let launch = launches.entry(id).or_default();
                launch.streams.push((start, stream));
                launch.processes.extend(head.process);
            }
            None => nameless.push(stream),
        }
    }
    // A launch's name begins with its time.
    let (mut job, mut places) = (Vec::<PathBuf>::new(), Vec::<Place>::new());
    let mut count = 0;
    for launch in launches.into_values().rev() {
        let place = Place::of(&launch.processes);
        let is_sibling = |it: Place| {
            !places.is_empty() && places.iter().all(|known| known.rank != it.rank && known.world == it.world)
        };
        if !job.is_empty() && !place.is_some_and(is_sibling) {
            break;
        }
        count += launch.streams.len();
        job.extend(sample(launch.streams));
        places.extend(place);
    }
    // A stream whose start is unreadable belongs with those beside it, and reading it whole will say what is wrong.
    nameless.retain(|stream| job.is_empty() || job.iter().any(|known| known.parent() == stream.parent()));
    let left_out = count - job.len();
    Ok(([job, nameless].concat(), left_out))
}
