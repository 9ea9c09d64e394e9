//! Every stream of a recording, and how their processes are related.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use leakline_recording::{Error, Invocation, Stream, folder};
use rayon::prelude::*;

use crate::process::Probed;
use crate::{peak, ray, rounds, words};

/// The watcher's readings of one launch are thinned to this many.
const MOST_SURVEYS: usize = 512;
/// Of more streams than this, only the one whose peak is explained keeps its close-ups. It is read a second time.
const MOST_WITH_CLOSEUPS: usize = 8;
/// Threads count against the job's limits, so a few streams are read without any.
const STREAMS_PER_THREAD: usize = 4;

#[derive(Default)]
pub struct Job {
    pub(crate) processes: Vec<Probed>,
    /// The streams of the `leakline` processes, one for each launch.
    pub(crate) launches: Vec<Stream>,
    /// How many streams were cut off or damaged, and how many bytes of them could not be read.
    pub(crate) damage: (usize, usize),
    /// How many streams were left out, since there were too many.
    pub(crate) unread: usize,
    by_pid: BTreeMap<(String, u32), Vec<usize>>,
}

enum Part {
    Probed(Box<Probed>),
    Other(Box<Stream>),
}

impl Part {
    fn of(mut stream: Stream) -> Self {
        if let Some(id) = stream.process.take() {
            ray::call_the_actor_self(&id, &mut stream);
            return Self::Probed(Box::new(Probed::new(id, stream)));
        }
        let (stride, last) = (stream.surveys.len().div_ceil(MOST_SURVEYS).max(1), stream.surveys.pop());
        stream.surveys = stream.surveys.into_iter().step_by(stride).chain(last).collect();
        Self::Other(Box::new(stream))
    }
}

impl Job {
    /// Reads the latest job under `path`. A stream that is not leakline's is an error only if no other is.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let (paths, unread) = folder::latest_job(path)?;
        Self::read_streams(&paths, unread)
    }

    /// `unread` is how many more streams the job has.
    pub fn read_streams(paths: &[PathBuf], unread: usize) -> Result<Self, Error> {
        let read = |path: &PathBuf| match Stream::read(path) {
            Err(Error::Foreign(_)) if paths.len() > 1 => Ok(Stream { unreadable: 1, ..Stream::default() }),
            other => other,
        };
        let is_crowd = paths.len() > MOST_WITH_CLOSEUPS;
        let part = |path: &PathBuf| {
            let mut part = Part::of(read(path)?);
            if let Part::Probed(process) = &mut part
                && is_crowd
            {
                process.closeups_in = (!std::mem::take(&mut process.stream.closeups).is_empty()).then(|| path.clone());
                process.stream.lesser_closeups = Vec::new();
            }
            Ok(part)
        };
        let threads =
            std::thread::available_parallelism().map_or(1, NonZero::get).min(paths.len() / STREAMS_PER_THREAD);
        let pool = (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build().ok()).flatten();
        let parts: Result<Vec<Part>, Error> = match pool {
            Some(pool) => pool.install(|| paths.par_iter().map(part).collect()),
            None => paths.iter().map(part).collect(),
        };
        let mut job = Self { unread, ..Self::of_parts(parts?) };
        let explained = peak::process(&job).and_then(|process| process.closeups_in.clone());
        if let Some(process) = job.processes.iter_mut().find(|it| explained.is_some() && it.closeups_in == explained) {
            let whole = explained.map(|path| read(&path)).transpose()?.unwrap_or_default();
            (process.stream.closeups, process.stream.lesser_closeups) = (whole.closeups, whole.lesser_closeups);
        }
        Ok(job)
    }

    /// Starts no thread, so it can be used inside the user's program.
    pub fn of(streams: impl IntoIterator<Item = Stream>) -> Self {
        Self::of_parts(streams.into_iter().map(Part::of).collect())
    }

    fn of_parts(parts: Vec<Part>) -> Self {
        let mut job = Self::default();
        for part in parts {
            let unreadable = match &part {
                Part::Probed(process) => process.stream.unreadable,
                Part::Other(stream) => stream.unreadable,
            };
            job.damage = (job.damage.0 + usize::from(unreadable > 0), job.damage.1 + unreadable);
            match part {
                Part::Probed(process) => job.processes.push(*process),
                Part::Other(stream) => job.launches.extend(stream.launch.is_some().then_some(*stream)),
            }
        }
        job.set_other_hosts_apart();
        job.processes.sort_by_key(|one| (one.id.rank, one.id.micros));
        for (at, process) in job.processes.iter().enumerate() {
            job.by_pid.entry((process.id.launch.clone(), process.id.pid)).or_default().push(at);
        }
        job
    }

    /// A launch can reach other hosts, whose pids, clocks and memory are their own. Each counts as a launch by itself.
    fn set_other_hosts_apart(&mut self) {
        let hosts: BTreeMap<&str, &str> =
            self.launches.iter().flat_map(|it| &it.launch).map(|it| (it.launch.as_str(), it.host.as_str())).collect();
        for process in &mut self.processes {
            let launched_on = hosts.get(process.id.launch.as_str());
            if let Some(host) = process.id.host.as_ref().filter(|host| launched_on.is_some_and(|it| it != host)) {
                process.id.launch = format!("{} on {host}", process.id.launch);
                process.is_remote = true;
            }
        }
    }

    /// The command and the folder that it ran in.
    pub fn command(&self) -> Option<(&[String], &str)> {
        let launch = self.launches.first()?.launch.as_ref()?;
        Some((&launch.command, &launch.directory))
    }

    /// As [`Self::command`], byte for byte.
    pub fn invocation(&self) -> Option<Invocation> {
        let launch = self.launches.first()?.launch.as_ref()?;
        Some(launch.exact.clone().unwrap_or_else(|| Invocation {
            command: launch.command.iter().map(OsString::from).collect(),
            directory: OsString::from(&launch.directory),
        }))
    }

    pub(crate) fn most_resident(&self) -> Option<u64> {
        self.processes.iter().filter_map(Probed::most_resident).max()
    }

    pub fn has_processes(&self) -> bool {
        !self.processes.is_empty()
    }

    /// Whether it was running before leakline came.
    pub fn was_attached_to(&self) -> bool {
        self.processes.iter().any(|process| process.id.attached)
    }

    pub fn has_run_a_model(&self) -> bool {
        self.processes.iter().any(Probed::computes)
    }

    /// Whether every launch was seen to end.
    pub fn has_exited(&self) -> bool {
        !self.launches.is_empty() && self.launches.iter().all(|launch| launch.exit.is_some())
    }

    pub fn has_ranks(&self) -> bool {
        self.processes.iter().any(|process| process.id.rank.is_some())
    }

    /// The pid of the process that was launched.
    pub fn first_pid(&self) -> Option<u32> {
        Some(self.launches.first()?.launch.as_ref()?.pid)
    }

    /// The probed process that had a pid at a time.
    pub(crate) fn process(&self, launch: &str, pid: u32, micros: u64) -> Option<&Probed> {
        let same = self.by_pid.get(&(launch.to_owned(), pid))?.iter().map(|&at| &self.processes[at]);
        same.filter(|process| process.id.micros <= micros).max_by_key(|process| process.id.micros)
    }

    pub(crate) fn parent(&self, child: &Probed) -> Option<&Probed> {
        self.process(&child.id.launch, child.id.parent, child.id.micros.checked_sub(1)?)
    }

    /// The process whose steps are the user's steps, for a worker or any other helper that runs no model itself.
    pub(crate) fn served_by<'a>(&'a self, helper: &'a Probed) -> Option<&'a Probed> {
        let mut ancestors = std::iter::successors(self.parent(helper), |process| self.parent(process));
        let serves = |it: &&Probed| it.steps > 0 && (helper.stream.worker || it.computes());
        ancestors.find(serves).filter(|_| helper.stream.worker || !helper.computes())
    }

    /// The process with the most steps of its own.
    pub(crate) fn leader(&self) -> Option<&Probed> {
        let leading = self.processes.iter().rev().filter(|process| !process.stream.worker);
        leading.max_by_key(|process| (process.computes(), process.steps))
    }

    /// The process whose end is the program's. Ray kills its workers however well they have done.
    pub(crate) fn principal(&self) -> Option<&Probed> {
        ray::driver(self).or_else(|| self.leader().filter(|leader| !ray::is_worker(leader)))
    }

    pub(crate) fn steps(&self) -> u64 {
        let Some(leader) = self.leader() else { return 0 };
        let is_fellow = |it: &&Probed| it.id.parent == leader.id.parent && it.id.rank.is_none() && rounds::serves(it);
        let requests: u64 = self.processes.iter().filter(is_fellow).map(|it| it.steps).sum();
        leader.stream.end.as_ref().and_then(|end| end.stopped).unwrap_or(leader.steps.max(requests))
    }

    pub(crate) fn launch_of(&self, process: &Probed) -> Option<&Stream> {
        self.launches.iter().find(|stream| stream.launch.as_ref().is_some_and(|it| it.launch == process.id.launch))
    }

    pub(crate) fn is_rank(&self, process: &Probed) -> bool {
        process.id.rank.is_some() && !process.stream.worker && self.served_by(process).is_none()
    }

    /// "main process", "rank 3", "DataLoader worker (pid 412)".
    pub(crate) fn describe(&self, process: &Probed) -> String {
        match (process.stream.worker, process.id.rank) {
            (true, _) => format!("DataLoader worker (pid {})", process.id.pid),
            (false, Some(rank)) if self.is_rank(process) => format!("rank {rank}"),
            _ if let Some(name) = words::ray::process(process) => name,
            _ if self.parent(process).is_some() => format!("process {}", process.id.pid),
            _ => "main process".to_owned(),
        }
    }
}
