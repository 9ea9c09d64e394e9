//! Memory over steps, for charts.

use leakline_recording::{Gauge, Limit, LimitKind};
use leakline_report::{Series, Timeline};

use crate::job::Job;
use crate::judge::Cause;
use crate::ledger;
use crate::process::Probed;
use crate::space::Space;
use crate::{Settings, forecast};

const MOST_TIMELINES: usize = 32;

/// Those with a finding come first.
pub(crate) fn of(job: &Job, causes: &[Cause<'_>], settings: &Settings) -> Vec<Timeline> {
    let leaking = causes.iter().map(|cause| (cause.process, cause.space.whole()));
    let all = job.leader().into_iter().chain(&job.processes).flat_map(|process| {
        let devices = process.stream.gauges.last().into_iter().flat_map(|gauge| &gauge.devices);
        devices.map(|device| Space::Device(device.index)).chain([Space::Host]).map(move |space| (process, space))
    });
    let mut timelines: Vec<Timeline> = Vec::new();
    for (process, space) in leaking.chain(all) {
        if timelines.len() == MOST_TIMELINES {
            break;
        }
        let name = name(job, process);
        if !timelines
            .iter()
            .any(|it| it.process == name && it.memory == process.name_of(space) && it.rank == process.id.rank)
        {
            timelines.extend(timeline(job, process, space, causes, settings));
        }
    }
    timelines
}

/// The resident memory at which the process would run out, by the room that was left at a reading.
pub(crate) fn host_limit(process: &Probed, gauge: &Gauge) -> Option<u64> {
    let limits = &process.stream.limits.iter().rfind(|it| it.micros <= gauge.micros)?.limits;
    let room =
        limits.iter().filter(|it| matches!(it.kind, LimitKind::Ram | LimitKind::Cgroup)).map(Limit::headroom).min()?;
    let resident = [gauge.resident.anonymous, gauge.resident.file, gauge.resident.shared];
    Some(resident.into_iter().fold(room, u64::saturating_add))
}

/// The rank is chosen apart from the process.
fn name(job: &Job, process: &Probed) -> String {
    if job.is_rank(process) { "main process".to_owned() } else { job.describe(process) }
}

fn timeline(job: &Job, process: &Probed, space: Space, causes: &[Cause<'_>], settings: &Settings) -> Option<Timeline> {
    let main = job.served_by(process).unwrap_or(process);
    let mut gauges = process.gauges(process.active());
    gauges.dedup_by_key(|gauge| main.step_at(gauge.micros) as u64);
    gauges.truncate(Timeline::MAX_POINTS);
    let last = *gauges.last().filter(|_| gauges.len() > 1)?;
    let series = |name: &str, bytes: Vec<i64>| Series {
        name: name.to_owned(),
        bytes: bytes.iter().map(|&it| it.max(0) as u64).collect(),
    };
    let (parts, limit_bytes) = if let Space::Device(index) = space {
        let devices: Vec<_> = gauges
            .iter()
            .map(|gauge| gauge.devices.iter().find(|it| it.index == index).cloned().unwrap_or_default())
            .collect();
        let allocated = devices.iter().map(|it| it.allocated as i64).collect();
        let cached = devices.iter().map(|it| it.reserved.saturating_sub(it.allocated) as i64).collect();
        let outside =
            devices.iter().any(|it| it.outside > 0).then(|| devices.iter().map(|it| it.outside as i64).collect());
        let parts = [series("allocated", allocated), series("reserved but free", cached)];
        let outside = outside.map(|bytes| series("other libraries", bytes));
        (parts.into_iter().chain(outside).collect(), devices.last()?.capacity)
    } else {
        let inherited = gauges[0].resident.inherited.unwrap_or(0).min(1 << 56) as i64;
        let readings: Vec<_> = gauges.iter().map(|gauge| ledger::resident_parts(gauge)).collect();
        let readings =
            readings.into_iter().map(|it| leakline_report::Ledger { copied_pages: it.copied_pages + inherited, ..it });
        let readings: Vec<_> = readings.map(|it| it.parts()).collect();
        // What is level goes at the bottom, so that what grows has a straight line to stand on.
        let names = readings[0].map(|(name, _)| name);
        let part = |at: usize| {
            let name = if at == names.len() - 1 { "stacks, libraries' data and the rest" } else { names[at] };
            series(name, readings.iter().map(|reading| reading[at].1).collect())
        };
        let parts: Vec<Series> =
            (0..names.len()).rev().map(part).filter(|it| it.bytes.iter().any(|&bytes| bytes > 0)).collect();
        (parts, host_limit(process, last))
    };
    let own = |cause: &&Cause<'_>| {
        std::ptr::eq(cause.process, process) && !cause.is_garbage() && cause.space.whole() == space
    };
    let own: Vec<&Cause<'_>> = causes.iter().filter(own).collect();
    let growth = own.first().map(|first| {
        let resident =
            if space == Space::Host { forecast::resident_rate(process, main, first.window, settings) } else { None };
        own.iter().map(|cause| cause.rate).sum::<f64>().max(resident.unwrap_or(0.0))
    });
    // `--steps` stops a program as it begins the step after its last.
    let last_step = process.stream.end.as_ref().and_then(|end| end.stopped).map_or(f64::MAX, |steps| steps as f64);
    Some(Timeline {
        process: name(job, process),
        rank: process.id.rank,
        memory: process.name_of(space),
        unit: "step".to_owned(),
        x: gauges.iter().map(|gauge| main.step_at(gauge.micros).floor().min(last_step)).collect(),
        parts,
        warm_up: process
            .loops
            .iter()
            .map(|it| main.step_at(it.window().from).floor())
            .filter(|&step| step > 0.0)
            .reduce(f64::min),
        growth,
        stops_short: growth.is_some() && own.iter().all(|cause| forecast::of(job, cause, causes, settings).is_none()),
        limit_bytes,
    })
}
