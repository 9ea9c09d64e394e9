//! Joins what was recorded into one series for each subject. Nothing is dropped or judged here.

mod holder;

use std::collections::BTreeMap;

pub(crate) use holder::{HolderTrack, Interval, is_inside};
use leakline_recording::{Gauge, Investigation, Memory, Metered, SAMPLE_INTERVAL, Site};

use crate::process::{Probed, extend};
use crate::shape::{Density, Rise, Sample, Shape};
use crate::space::Space;
use crate::step_loop::{Role, StepLoop, Window};
use crate::{Settings, Thresholds};

/// One process's tracks, and all that is needed to judge them.
pub(crate) struct Tracks<'a> {
    pub(crate) process: &'a Probed,
    pub(crate) settings: &'a Settings,
    pub(crate) thresholds: &'a Thresholds,
    pub(crate) holders: Vec<HolderTrack<'a>>,
    /// Containers whose pages a forked process copies.
    pub(crate) touched: Vec<HolderTrack<'a>>,
    /// By their ids.
    pub(crate) sites: BTreeMap<u32, SiteTrack<'a>>,
    /// Those with enough turns to show a trend.
    pub(crate) loops: Vec<Stage<'a>>,
}

pub(crate) struct SiteTrack<'a> {
    pub(crate) site: &'a Site,
    /// Its live bytes, from when it was first noticed. Empty if it was never metered.
    pub(crate) live: Vec<Sample>,
}

impl SiteTrack<'_> {
    /// The standard error of a rise. A line that replaces what it holds gets a new sample of it, so its count wanders.
    pub(crate) fn sampling_error(&self, rise: &Rise) -> f64 {
        let during = between(&self.live, rise.since, rise.until);
        let is_sampled = matches!(self.site.memory, Memory::Heap | Memory::Python);
        let replaces = during.windows(2).any(|pair| pair[1].value < pair[0].value);
        if is_sampled && replaces { (2.0 * SAMPLE_INTERVAL * during[0].value.max(0.0)).sqrt() } else { 0.0 }
    }
}

/// A loop, with what it is for.
#[derive(Clone, Copy)]
pub(crate) struct Stage<'a> {
    pub(crate) step_loop: &'a StepLoop,
    pub(crate) role: Role,
}

/// The shape of a series during the loop that tells the most about it.
#[derive(Clone, Copy)]
pub(crate) struct Course<'a> {
    pub(crate) shape: Shape,
    pub(crate) stage: Option<Stage<'a>>,
}

impl Course<'_> {
    pub(crate) const UNKNOWN: Self = Self { shape: Shape::TooFew, stage: None };
}

/// The samples from one step to another.
pub(crate) fn between(series: &[Sample], first: f64, last: f64) -> &[Sample] {
    let end = series.partition_point(|sample| sample.step <= last);
    &series[series.partition_point(|sample| sample.step < first).min(end)..end]
}

impl<'a> Tracks<'a> {
    pub(crate) fn of(process: &'a Probed, settings: &'a Settings) -> Self {
        let (stream, thresholds) = (&process.stream, &settings.thresholds);
        let described = stream.investigations.iter().flat_map(|it| {
            let of_holders = it.holders.iter().map(|holder| &holder.allocated);
            it.sites.iter().chain(of_holders.chain(it.garbage.iter().map(|garbage| &garbage.allocated)).flatten())
        });
        let mut sites: BTreeMap<u32, SiteTrack<'a>> =
            described.map(|site| (site.id, SiteTrack { site, live: Vec::new() })).collect();
        for meter in &stream.meters {
            if let (Metered::Site(id), Some(samples)) = (&meter.of, process.metered.get(&meter.id))
                && let Some(track) = sites.get_mut(id)
            {
                let known = track.live.last().map_or(0.0, |sample| sample.step);
                track.live.extend(samples.iter().filter(|sample| sample.step > known));
            }
        }
        let long = process.loops.iter().filter(|it| it.turns as f64 >= thresholds.least_steps);
        let is_building = process.stopped_while_building();
        let role = |it: &StepLoop| if is_building { Role::SetUp } else { it.role(&process.loops, thresholds) };
        Self {
            process,
            settings,
            thresholds,
            holders: holder::join(process, |it| &it.holders),
            touched: holder::join(process, |it| &it.touched),
            sites,
            loops: long.map(|step_loop| Stage { step_loop, role: role(step_loop) }).collect(),
        }
    }

    /// A series is judged loop by loop, since what one loop keeps is level during the next, or freed before it.
    pub(crate) fn course(&self, series: &[Sample], density: Density) -> Course<'a> {
        self.telling(|step_loop| {
            let (first, last) = (step_loop.points[0].step as f64, step_loop.last().step as f64);
            let shape = |from| Shape::of(between(series, from, last), density, self.thresholds);
            // One tooth of a saw may fill a whole loop.
            match shape(first) {
                own @ Shape::Growing(_) => {
                    Some(shape(0.0)).filter(|it| matches!(it, Shape::Periodic { .. })).unwrap_or(own)
                }
                own => own,
            }
        })
    }

    /// Growth in the real work goes before any other, and that before what else the longest loop shows.
    fn telling(&self, shape_in: impl Fn(&StepLoop) -> Shape) -> Course<'a> {
        let weight = |(shape, stage): &(Shape, Stage<'_>)| match shape {
            Shape::Growing(rise) => (2, stage.role, rise.growth as u64),
            Shape::TooFew => (0, stage.role, 0),
            _ => (1, stage.role, stage.step_loop.turns),
        };
        let courses = self.loops.iter().map(|&stage| (shape_in(stage.step_loop), stage));
        courses.max_by_key(weight).map_or(Course::UNKNOWN, |(shape, stage)| Course { shape, stage: Some(stage) })
    }

    /// Of a memory's floor, from a step on. Each loop has its own temporaries alive at its ticks.
    pub(crate) fn floor_course(&self, space: Space, from: f64) -> Course<'a> {
        let shape = |series: Vec<Sample>| Shape::of(between(&series, from, f64::MAX), Density::Dense, self.thresholds);
        self.telling(|step_loop| shape(floor(step_loop, space)))
    }

    /// Of one of the slower readings. `value` gives None where that was not read.
    pub(crate) fn gauge_course(&self, value: impl Fn(&Gauge) -> Option<f64>) -> Course<'a> {
        self.telling(|step_loop| Shape::of(&self.gauge_series(step_loop, &value), Density::Dense, self.thresholds))
    }

    /// The same, of one that rises in bursts.
    pub(crate) fn bursts_course(&self, value: impl Fn(&Gauge) -> Option<f64>) -> Course<'a> {
        self.telling(|step_loop| Shape::of_bursts(&self.gauge_series(step_loop, &value), self.thresholds))
    }

    fn gauge_series(&self, step_loop: &StepLoop, value: impl Fn(&Gauge) -> Option<f64>) -> Vec<Sample> {
        let mut series = Vec::new();
        for gauge in self.process.gauges(step_loop.window()) {
            let step = self.process.step_at(gauge.micros);
            if let Some(value) = value(gauge) {
                extend(&mut series, Sample { step, value });
            }
        }
        series
    }

    /// How much one of the slower readings changed over a time.
    pub(crate) fn gauge_change(&self, window: Window, value: impl Fn(&Gauge) -> Option<f64>) -> Option<f64> {
        let [first, .., last] = self.process.gauges(window)[..] else { return None };
        Some(value(last)? - value(first)?)
    }

    /// The time from the start of a rise to the end of its loop, or else that of all steps.
    pub(crate) fn window(&self, course: Course<'_>) -> Window {
        match (course.shape, course.stage) {
            (Shape::Growing(rise) | Shape::Levelled(rise), Some(stage)) => {
                let to = stage.step_loop.last().micros;
                Window { from: self.process.time_of(rise.since).min(to), to }
            }
            _ => self.process.active(),
        }
    }

    /// The investigations that compare two moments, of which at least one is in `window`.
    pub(crate) fn comparisons(
        &self,
        window: Window,
    ) -> impl DoubleEndedIterator<Item = &'a Investigation> + Clone + use<'a> {
        let touches =
            move |it: &&Investigation| it.since.is_some_and(|since| since <= window.to) && it.micros > window.from;
        self.process.stream.investigations.iter().filter(|it| it.objects > 0).filter(touches)
    }

    pub(crate) fn spaces(&self) -> Vec<Space> {
        let devices = self.process.stream.gauges.iter().flat_map(|gauge| &gauge.live.devices);
        let on_devices = devices.flat_map(|it| [Space::Device(it.0), Space::Outside(it.0)]);
        let mut spaces: Vec<Space> = on_devices.chain([Space::Pinned, Space::Shared, Space::Host]).collect();
        spaces.sort_unstable();
        spaces.dedup();
        spaces
    }
}

pub(crate) fn floor(step_loop: &StepLoop, space: Space) -> Vec<Sample> {
    step_loop.warm().iter().map(|point| Sample { step: point.step as f64, value: space.live(&point.floor) }).collect()
}
