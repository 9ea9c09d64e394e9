//! How much memory each process and device has now, and how it got there. Nothing here is judged.

use std::collections::BTreeMap;

use leakline_recording::{Gauge, LimitKind, Resident, Stream};

use crate::cards;
use crate::job::Job;
use crate::process::Probed;
use crate::space::Space;

const HOST: &str = "host";

/// One memory of one process.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// "main process", "rank 3", "bash (pid 412)".
    pub process: String,
    /// `host` or a device.
    pub memory: String,
    /// Oldest first. The host's are resident memory without page cache, and a device's are what is allocated.
    pub readings: Vec<Reading>,
    /// The limit that is nearest. Other processes may share it.
    pub room: Option<Room>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// Since the launch.
    pub seconds: f64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub used: u64,
    pub capacity: u64,
}

impl Usage {
    pub fn bytes(&self) -> u64 {
        self.readings.last().map_or(0, |reading| reading.bytes)
    }
}

/// Of the processes that were alive at the last reading: devices first, and then those that have steps.
pub fn of(job: &Job) -> Vec<Usage> {
    let (mut on_devices, mut stepping, mut others) = (Vec::new(), Vec::new(), Vec::new());
    let mut surveyed: BTreeMap<&str, Surveyed<'_>> = BTreeMap::new();
    for stream in &job.launches {
        surveyed.extend(stream.launch.as_ref().map(|launch| (launch.launch.as_str(), Surveyed::of(stream))));
    }
    for process in job.processes.iter().filter(|process| process.stream.end.is_none()) {
        let launch = surveyed.get_mut(process.id.launch.as_str());
        let start = launch.as_ref().map_or(process.id.micros, |launch| launch.start);
        let room = launch.as_ref().and_then(|launch| launch.room);
        let readings = match launch.and_then(|launch| launch.processes.remove(&process.id.pid)) {
            Some(seen) if seen.is_alive => seen.readings,
            // A survey does not reach every process of a large job.
            None if process.steps > 0 => gauged(process, start, |gauge| Some(held(&gauge.resident))),
            _ => continue,
        };
        on_devices.extend(devices(job, process, start));
        let usage = Usage { process: job.describe(process), memory: HOST.to_owned(), readings, room };
        if process.steps > 0 && !process.stream.worker { &mut stepping } else { &mut others }.push(usage);
    }
    for launch in surveyed.into_values() {
        others.extend(launch.processes.into_iter().filter(|(_, seen)| seen.is_alive).map(|(pid, seen)| Usage {
            process: format!("{} (pid {pid})", seen.name),
            memory: HOST.to_owned(),
            readings: seen.readings,
            room: launch.room,
        }));
    }
    if on_devices.is_empty() {
        on_devices.extend(job.launches.iter().flat_map(whole_cards));
    }
    on_devices.into_iter().chain(stepping).chain(others).filter(|usage| !usage.readings.is_empty()).collect()
}

/// What one launch's surveys saw.
struct Surveyed<'a> {
    start: u64,
    processes: BTreeMap<u32, Seen<'a>>,
    room: Option<Room>,
}

#[derive(Default)]
struct Seen<'a> {
    name: &'a str,
    readings: Vec<Reading>,
    is_alive: bool,
}

impl<'a> Surveyed<'a> {
    fn of(stream: &'a Stream) -> Self {
        let (start, mut processes) = (start_of(stream), BTreeMap::<u32, Seen<'_>>::new());
        for (at, survey) in stream.surveys.iter().enumerate() {
            for observed in &survey.processes {
                let seen = processes.entry(observed.pid).or_default();
                seen.name = &observed.name;
                seen.is_alive = at + 1 == stream.surveys.len();
                seen.readings.push(reading(start, survey.micros, held(&observed.resident)));
            }
        }
        let limits = stream.surveys.last().into_iter().flat_map(|survey| &survey.limits);
        let room = limits
            .filter(|limit| matches!(limit.kind, LimitKind::Ram | LimitKind::Cgroup))
            .min_by_key(|limit| limit.headroom())
            .map(|limit| Room { used: limit.used, capacity: limit.capacity });
        Self { start, processes, room }
    }
}

fn start_of(stream: &Stream) -> u64 {
    stream.launch.as_ref().map_or(0, |launch| launch.micros)
}

fn held(resident: &Resident) -> u64 {
    resident.anonymous.saturating_add(resident.shared)
}

fn reading(start: u64, micros: u64, bytes: u64) -> Reading {
    Reading { seconds: micros.saturating_sub(start) as f64 / 1e6, bytes }
}

fn gauged(process: &Probed, start: u64, bytes: impl Fn(&Gauge) -> Option<u64>) -> Vec<Reading> {
    process.stream.gauges.iter().filter_map(|gauge| Some(reading(start, gauge.micros, bytes(gauge)?))).collect()
}

fn devices(job: &Job, process: &Probed, start: u64) -> Vec<Usage> {
    let Some(last) = process.stream.gauges.last() else { return Vec::new() };
    let usages = last.devices.iter().map(|device| {
        let memory = process.name_of(Space::Device(device.index));
        let allocated = |gauge: &Gauge| Some(gauge.devices.iter().find(|it| it.index == device.index)?.allocated);
        let outside = cards::outside_pytorch(job, process, last, device).unwrap_or(0);
        let used = device.reserved.saturating_add(outside);
        let room = device.size.or(device.capacity).map(|capacity| Room { used, capacity });
        Usage { process: job.describe(process), memory, readings: gauged(process, start, allocated), room }
    });
    usages.collect()
}

/// The GPUs that NVML says the job uses, for when no probe has read one.
fn whole_cards(stream: &Stream) -> Vec<Usage> {
    let cards = cards::History::all(stream).into_iter().filter(|card| card.last.used_by_job > 0);
    let usages = cards.map(|card| Usage {
        process: "all processes".to_owned(),
        memory: card.name(),
        readings: (card.readings.iter())
            .map(|(survey, it)| reading(start_of(stream), survey.micros, it.used_by_job))
            .collect(),
        room: Some(Room { used: card.last.used, capacity: card.last.capacity }),
    });
    usages.collect()
}
