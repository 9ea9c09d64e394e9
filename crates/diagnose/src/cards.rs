//! What NVML says of a job's GPUs. It sees all that is on them, and nothing of where that came from.

use leakline_recording::{Card, DeviceGauge, Gauge, Stream, Survey};
use leakline_report::{Finding, Forecast, Kind, units};

use crate::Thresholds;
use crate::job::Job;
use crate::process::{Probed, extend};
use crate::shape::{Density, Sample, Shape};
use crate::space::Space;

/// One card, through all the surveys of a launch.
pub(crate) struct History<'a> {
    pub(crate) readings: Vec<(&'a Survey, &'a Card)>,
    pub(crate) last: &'a Card,
    /// Whether NVML knows the job's processes by their pids. In a container it gives the host's, or none.
    pub(crate) knows_job: bool,
}

impl<'a> History<'a> {
    pub(crate) fn all(launch: &'a Stream) -> Vec<Self> {
        let cards = || launch.surveys.iter().flat_map(|survey| survey.cards.iter().map(move |card| (survey, card)));
        let knows_job = cards().any(|(_, card)| card.used_by_job > 0);
        let of =
            |last: &'a Card| Self { readings: cards().filter(|it| it.1.uuid == last.uuid).collect(), last, knows_job };
        launch.surveys.last().into_iter().flat_map(|survey| &survey.cards).map(of).collect()
    }

    /// What the job uses, or else all that no other process is known to.
    pub(crate) fn used(&self, card: &Card) -> f64 {
        (if self.knows_job { card.used_by_job } else { card.used.saturating_sub(card.used_by_others) }) as f64
    }

    /// As CUDA names it in the job, if that is known.
    pub(crate) fn name(&self) -> String {
        self.last.index.map_or_else(|| format!("GPU {}", self.last.number), |index| format!("cuda:{index}"))
    }

    /// A sentence to add to a finding.
    pub(crate) fn caveat(&self) -> &'static str {
        if self.knows_job {
            ""
        } else {
            " NVML does not know the job's processes by their pids, as in a container, so this is the growth of the whole card. Another job on it would count too."
        }
    }
}

fn is_card_of(card: &Card, device: &DeviceGauge) -> bool {
    match &device.uuid {
        Some(uuid) => card.uuid.ends_with(uuid),
        // Before 2.5, PyTorch does not give it.
        None => device.device_type.is_none() && card.index == Some(device.index.into()),
    }
}

/// The device's card, in the last survey before a time.
pub(crate) fn at<'a>(job: &'a Job, process: &Probed, device: &DeviceGauge, micros: u64) -> Option<&'a Card> {
    let surveys = &job.launch_of(process)?.surveys;
    let survey = surveys.iter().rfind(|survey| survey.micros <= micros).or(surveys.first())?;
    survey.cards.iter().find(|card| is_card_of(card, device))
}

/// What was on the device at a reading beyond what this process's PyTorch had reserved.
pub(crate) fn outside_pytorch(job: &Job, process: &Probed, gauge: &Gauge, device: &DeviceGauge) -> Option<u64> {
    let then = gauge.devices.iter().find(|it| it.index == device.index)?;
    let by_nvml = at(job, process, device, gauge.micros).map(|card| card.used.saturating_sub(then.reserved));
    by_nvml.max(Some(then.outside).filter(|&bytes| bytes > 0))
}

/// Growth of a card that no hook saw being asked for, such as that of kernels, contexts and graphs.
pub(crate) struct Unseen {
    pub(crate) finding: Finding,
    pub(crate) growth: f64,
}

/// Ranks that run one program grow alike, so the card that grows most speaks for all.
pub(crate) fn unseen_growth(job: &Job, thresholds: &Thresholds) -> Option<Unseen> {
    let of_launch = |launch: &'_ Stream| {
        let id = launch.launch.as_ref().map(|it| it.launch.as_str());
        let processes: Vec<&Probed> = job.processes.iter().filter(|it| Some(it.id.launch.as_str()) == id).collect();
        History::all(launch).iter().filter_map(|card| judge(card, &processes, thresholds)).collect::<Vec<_>>()
    };
    job.launches.iter().flat_map(of_launch).max_by(|one, other| one.growth.total_cmp(&other.growth))
}

fn judge(card: &History<'_>, processes: &[&Probed], thresholds: &Thresholds) -> Option<Unseen> {
    let device_in = |gauge: &'_ Gauge| gauge.devices.iter().find(|it| is_card_of(card.last, it)).cloned();
    let users: Vec<_> =
        processes.iter().filter_map(|&it| Some((it, device_in(it.stream.gauges.last()?)?.index))).collect();
    let &(main, index) = users.iter().max_by_key(|it| (it.0.computes(), it.0.steps))?;
    // Readings are seldom, so the larger of those before and after a survey stands for it. The pool behind
    // `cudaMallocAsync` keeps its peak, and is not seen to reserve it.
    let counted = |&(process, index): &(&Probed, u8), micros: u64| {
        let gauges = &process.stream.gauges;
        let next = gauges.partition_point(|gauge| gauge.micros < micros);
        let around = gauges.iter().take(next + 1).skip(next.saturating_sub(1)).flat_map(|gauge| &gauge.devices);
        around
            .filter(|it| it.index == index)
            .map(|it| it.reserved.max(it.peak) as f64 + it.outside as f64)
            .fold(0.0, f64::max)
    };
    let (window, mut series) = (main.main_loop()?.window(), Vec::new());
    let during: Vec<_> = card.readings.iter().filter(|it| window.contains(it.0.micros)).collect();
    for (survey, reading) in &during {
        let value = card.used(reading) - users.iter().map(|user| counted(user, survey.micros)).sum::<f64>();
        extend(&mut series, Sample { step: main.step_at(survey.micros).floor(), value });
    }
    let rise = Shape::of(&series, Density::Dense, thresholds).growing()?;
    (rise.growth >= thresholds.least_unprobed && rise.moves as f64 >= thresholds.steady_moves).then_some(())?;
    let (name, last) = (main.name_of(Space::Device(index)), during.last()?.1);
    let steps_left = last.capacity.saturating_sub(last.used) as f64 / rise.rate;
    let seconds_each =
        (window.to - window.from) as f64 / 1e6 / (main.step_at(window.to) - main.step_at(window.from)).max(1.0);
    let finding = Finding {
        kind: Kind::Native,
        title: format!("{name} outside PyTorch's allocator grows {} per step", units::bytes(rise.rate as u64)),
        bytes_per_step: Some(rise.rate as u64),
        bytes_per_second: (seconds_each > 0.0).then(|| rise.rate / seconds_each),
        since_step: Some(rise.since as u64),
        proof: Some("only NVML sees it, so it has no line and cannot be released".to_owned()),
        why: format!("The card's use rises, and no call that allocates accounts for that.{}", card.caveat()),
        help: "Look for what each step makes anew on the device: CUDA graphs, streams, contexts, compiled kernels, or plans for new input shapes.".to_owned(),
        forecast: Some(Forecast {
            limit: name.clone(),
            limit_bytes: Some(last.capacity),
            steps_left: Some(steps_left as u64),
            seconds_left: Some(steps_left * seconds_each),
        }),
        memory: Some(name),
        ranks: main.id.rank.into_iter().collect(),
        ..Finding::default()
    };
    Some(Unseen { finding, growth: rise.growth })
}
