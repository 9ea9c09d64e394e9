//! One probed process, cut down to what diagnosis needs, so that a thousand of them fit in memory.

use std::collections::BTreeMap;
use std::path::PathBuf;

use leakline_recording::{Frame, Gauge, Holder, Link, Phase, Process, Stream};
use leakline_report::{Library, Location};

use crate::clock::{self, Clock, Moment};
use crate::rounds::OuterLoop;
use crate::shape::Sample;
use crate::space::Space;
use crate::step_loop::{Point, Sort, StepLoop, Window};

const MOST_GAUGES: usize = 256;
const MOST_READINGS: usize = 1024;

pub(crate) struct Probed {
    pub(crate) id: Process,
    /// Whether it ran on another host than the `leakline` process, which then saw nothing of it.
    pub(crate) is_remote: bool,
    /// Without its ticks and its readings.
    pub(crate) stream: Stream,
    /// The file that has its close-ups, if they were left out of `stream`.
    pub(crate) closeups_in: Option<PathBuf>,
    pub(crate) loops: Vec<StepLoop>,
    /// The loops around those, such as one over epochs or trials.
    pub(crate) outer_loops: Vec<OuterLoop>,
    pub(crate) steps: u64,
    /// What each meter read, by its id.
    pub(crate) metered: BTreeMap<u32, Vec<Sample>>,
    clock: Clock,
}

/// Every so many of `all`, and the last, to make about `most`.
fn thinned<T>(all: Vec<T>, most: usize) -> Vec<T> {
    let (stride, last) = (all.len().div_ceil(most).max(1), all.len().saturating_sub(1));
    let mut kept: Vec<T> =
        all.into_iter().enumerate().filter(|(at, _)| at % stride == 0 || *at == last).map(|(_, it)| it).collect();
    kept.shrink_to_fit();
    kept
}

/// Adds a sample to a series. It takes the place of any for the same step.
pub(crate) fn extend(series: &mut Vec<Sample>, sample: Sample) {
    series.pop_if(|last| last.step >= sample.step);
    series.push(sample);
}

impl Probed {
    pub(crate) fn new(id: Process, mut stream: Stream) -> Self {
        // A stream is written in order of time, but one that was damaged or joined need not be.
        stream.ticks.sort_by_key(|tick| tick.micros);
        stream.gauges.sort_by_key(|gauge| gauge.micros);
        stream.readings.sort_by_key(|readings| readings.micros);
        stream.investigations.sort_by_key(|investigation| investigation.micros);
        stream.gauges = thinned(std::mem::take(&mut stream.gauges), MOST_GAUGES);
        let outer_loops = OuterLoop::all(&stream);
        let ticks = clock::steps_among(std::mem::take(&mut stream.ticks), &stream);
        let (mut by_id, mut moments, mut steps) = (BTreeMap::new(), Vec::new(), 0);
        for (at, tick) in ticks.iter().enumerate() {
            let step_loop = by_id.entry(tick.loop_id).or_insert_with(|| StepLoop::new(&stream.loops[&tick.loop_id]));
            let before = at.checked_sub(1).map(|at| &ticks[at]).filter(|before| before.loop_id == tick.loop_id);
            let work = before.map_or(0, |before| tick.allocated.saturating_sub(before.allocated));
            let turns = u64::from(tick.turns.max(1));
            (steps, step_loop.turns) = (steps + turns, step_loop.turns + turns);
            step_loop.work = step_loop.work.saturating_add(work);
            step_loop.points.push(Point { step: steps, micros: tick.micros, floor: tick.floor.clone() });
            moments.push(Moment { micros: tick.micros, step: steps });
        }
        let mut loops: Vec<StepLoop> = by_id.into_values().collect();
        loops.iter_mut().for_each(StepLoop::thin);
        let readings = thinned(std::mem::take(&mut stream.readings), MOST_READINGS);
        let times = (loops.iter().flat_map(|it| &it.points).map(|point| point.micros))
            .chain(stream.investigations.iter().map(|investigation| investigation.micros))
            .chain(stream.gauges.iter().map(|gauge| gauge.micros))
            .chain(stream.closeups.iter().flat_map(|it| it.turns.iter().map(|turn| turn.micros).chain([it.micros])))
            .chain(outer_loops.iter().flat_map(|it| [it.window.from, it.window.to]))
            .chain(readings.iter().map(|readings| readings.micros));
        let clock = Clock::new(&moments, times);
        let mut metered: BTreeMap<u32, Vec<Sample>> = BTreeMap::new();
        for readings in readings.iter().filter(|it| clock.span().is_some_and(|span| span.contains(it.micros))) {
            let step = clock.step_at(readings.micros).ceil();
            for reading in &readings.values {
                extend(metered.entry(reading.meter).or_default(), Sample { step, value: reading.value as f64 });
            }
        }
        Self { id, is_remote: false, stream, closeups_in: None, loops, outer_loops, steps, metered, clock }
    }

    pub(crate) fn most_resident(&self) -> Option<u64> {
        crate::summary::peak(self.stream.gauges.iter().map(|gauge| &gauge.resident))
    }

    pub(crate) fn computes(&self) -> bool {
        self.loops.iter().any(|it| it.sort != Sort::Plain)
    }

    /// Whether it got no further than building a model, which then is no leak, however its layers pile up.
    pub(crate) fn stopped_while_building(&self) -> bool {
        let stream = &self.stream;
        // Weights that are read from a file are put in place by code that is not PyTorch's.
        let gains_parameters = |holder: &Holder| {
            let mut values = holder.contents.iter().filter_map(Link::value);
            holder.allocated.as_ref().is_some_and(|site| site.phase == Phase::Parameters)
                || values.any(|value| value.type_name == "Parameter")
        };
        let fastest = stream.investigations.iter().rev().find_map(|it| it.holders.first());
        let failure = stream.out_of_memory.as_ref();
        !self.computes()
            && stream.end.as_ref().is_none_or(|end| end.out_of_memory)
            && (failure.is_some_and(|it| it.phase == Phase::Parameters) || fastest.is_some_and(gains_parameters))
    }

    /// The times of its first and last steps.
    pub(crate) fn active(&self) -> Window {
        self.clock.span().unwrap_or(Window { from: self.id.micros, to: self.id.micros })
    }

    /// The step at a time, with the part of it that had passed.
    pub(crate) fn step_at(&self, micros: u64) -> f64 {
        self.clock.step_at(micros)
    }

    pub(crate) fn time_of(&self, step: f64) -> u64 {
        self.clock.time_of(step)
    }

    pub(crate) fn gauges(&self, window: Window) -> Vec<&Gauge> {
        self.stream.gauges.iter().filter(|gauge| window.contains(gauge.micros)).collect()
    }

    pub(crate) fn main_loop(&self) -> Option<&StepLoop> {
        self.loops.iter().max_by_key(|it| (it.sort != Sort::Plain, it.turns))
    }

    /// Its host's or its devices' memory, as PyTorch names it.
    pub(crate) fn name_of(&self, space: Space) -> String {
        let devices = self.stream.gauges.iter().flat_map(|gauge| &gauge.devices);
        match space {
            Space::Device(index) | Space::Outside(index) => {
                format!("{}:{index}", devices.filter_map(|it| it.device_type.as_deref()).next_back().unwrap_or("cuda"))
            }
            Space::Pinned => "pinned".to_owned(),
            Space::Shared => "shared".to_owned(),
            Space::Host => "host".to_owned(),
        }
    }

    /// The installed release of a top-level package.
    pub(crate) fn library(&self, package: &str) -> Library {
        match self.stream.releases.get(package) {
            Some(release) => Library { name: release.name.clone(), version: Some(release.version.clone()) },
            None => Library { name: package.to_owned(), version: self.stream.versions.get(package).cloned() },
        }
    }

    pub(crate) fn locate(&self, frame: &Frame) -> Location {
        let inside =
            frame.file.strip_prefix(self.id.directory.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
        Location {
            file: inside.unwrap_or(&frame.file).to_owned(),
            line: frame.line,
            function: Some(frame.function.clone()).filter(|name| !name.is_empty() && name != "<module>"),
            source: frame.source.clone(),
            ..Location::default()
        }
    }
}
