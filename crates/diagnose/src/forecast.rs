//! When growth will reach the limit that is nearest.

use leakline_recording::{Gauge, LimitKind};
use leakline_report::Forecast;

use crate::job::Job;
use crate::judge::Cause;
use crate::process::{Probed, extend};
use crate::shape::{Density, Sample, Shape};
use crate::space::Space;
use crate::step_loop::Window;
use crate::{Settings, cards};

pub(crate) fn limit_name(kind: LimitKind) -> &'static str {
    match kind {
        LimitKind::Ram => "RAM",
        LimitKind::Cgroup => "the cgroup's memory limit",
        LimitKind::SharedMemory => "/dev/shm",
        LimitKind::Descriptors => "the open-file limit",
    }
}

struct Candidate {
    limit: String,
    limit_bytes: Option<u64>,
    steps: f64,
}

/// Counted from the end of the growth that was seen. `all` has every cause, since those on one host share its memory.
pub(crate) fn of(job: &Job, cause: &Cause<'_>, all: &[Cause<'_>], settings: &Settings) -> Option<Forecast> {
    let (process, window) = (cause.process, cause.window);
    let main = job.served_by(process).unwrap_or(process);
    let steps_since = |micros: u64| (main.step_at(window.to) - main.step_at(micros)).max(0.0);
    let is_own = |other: &&Cause<'_>| std::ptr::eq(other.process, process);
    let mut candidates = Vec::new();
    if let Some(index) = cause.space.device() {
        let gauge = *process.gauges(Window { from: 0, ..window }).last()?;
        let device = gauge.devices.iter().find(|device| device.index == index)?;
        let rate = |is_counted: &dyn Fn(Space) -> bool| -> f64 {
            all.iter().filter(is_own).filter(|it| is_counted(it.space)).map(|it| it.rate).sum()
        };
        // The program's own limit is on PyTorch alone. The device's size is shared with whoever else uses it.
        let others = cards::outside_pytorch(job, process, gauge, device).unwrap_or(0);
        let whole = (device.size.or(device.capacity), others, rate(&|space| space.device() == Some(index)));
        let own = (device.capacity, 0, rate(&|space| space == Space::Device(index)));
        for (limit_bytes, others, rate) in [whole, own].into_iter().filter(|it| it.2 > 0.0) {
            // It is the step's peak that fails, not its floor.
            let room = limit_bytes?.saturating_sub(device.peak.saturating_add(others));
            let steps = room as f64 / rate - steps_since(gauge.micros);
            candidates.push(Candidate { limit: process.name_of(cause.space), limit_bytes, steps });
        }
    } else {
        let limits = &process.stream.limits;
        let reading = limits.iter().rfind(|it| it.micros <= window.to).or(limits.first())?;
        for limit in reading.limits.iter().filter(|limit| cause.uses(limit.kind) > 0.0) {
            let is_counted = limit.kind == LimitKind::Descriptors;
            // Slurm's tasks are a launch each, and those on one node are under one limit.
            let is_beside = |other: &Probed| {
                other.id.launch == process.id.launch || (other.id.host.is_some() && other.id.host == process.id.host)
            };
            let shares_it = |it: &&Cause<'_>| if is_counted { is_own(it) } else { is_beside(it.process) };
            let mut rate: f64 = all.iter().filter(shares_it).map(|other| other.uses(limit.kind)).sum();
            if matches!(limit.kind, LimitKind::Ram | LimitKind::Cgroup) {
                // The limit counts resident memory, which also has the holes that a leak leaves, and filling buffers.
                let live: f64 = all.iter().filter(is_own).map(|other| other.uses(limit.kind)).sum();
                rate *= (resident_rate(process, main, window, settings).unwrap_or(0.0) / live).max(1.0);
            }
            let steps = limit.headroom() as f64 / rate - steps_since(reading.micros);
            let limit_bytes = (!is_counted).then_some(limit.capacity);
            candidates.push(Candidate { limit: limit_name(limit.kind).to_owned(), limit_bytes, steps });
        }
    }
    let Candidate { limit, limit_bytes, steps } =
        candidates.into_iter().min_by(|one, other| one.steps.total_cmp(&other.steps))?;
    let has_run_out = match cause.space {
        Space::Device(_) | Space::Outside(_) => crate::shortage::fatal_failure(job).is_some(),
        _ => limit_bytes.is_some() && crate::ending::was_oom_kill(job),
    };
    let steps = if has_run_out { 0.0 } else { steps.max(0.0) };
    let stops_first = cause.finding.ceiling_bytes.is_some_and(|ceiling| (ceiling as f64) < steps * cause.rate)
        || steps_to_the_end(main, window).is_some_and(|left| left < steps);
    (!cause.is_garbage() && !stops_first).then_some(Forecast {
        limit,
        limit_bytes,
        steps_left: Some(steps as u64),
        seconds_left: Some(steps * seconds_per_step(process, main, window)),
    })
}

/// For each of `main`'s steps, without the time for which investigations kept `process`.
pub(crate) fn seconds_per_step(process: &Probed, main: &Probed, window: Window) -> f64 {
    let investigations = process.stream.investigations.iter().filter(|it| window.contains(it.micros));
    let paused = investigations.fold(0, |sum, it| it.pause_micros.saturating_add(sum));
    let steps = (main.step_at(window.to) - main.step_at(window.from)).max(1.0);
    window.to.saturating_sub(window.from).saturating_sub(paused) as f64 / 1e6 / steps
}

/// For each of `main`'s steps.
pub(crate) fn resident_rate(process: &Probed, main: &Probed, window: Window, settings: &Settings) -> Option<f64> {
    let mut series = Vec::new();
    for Gauge { micros, resident, .. } in process.gauges(window) {
        let value = resident.anonymous.saturating_sub(resident.inherited.unwrap_or(0)) as f64;
        extend(&mut series, Sample { step: main.step_at(*micros), value });
    }
    Some(Shape::of(&series, Density::Dense, &settings.thresholds).growing()?.rate)
}

/// The steps from the end of `window` to that of the outermost loop, if its length is known.
fn steps_to_the_end(main: &Probed, window: Window) -> Option<f64> {
    let readings: Vec<(f64, f64)> = main
        .gauges(window)
        .iter()
        .map(|it| Some((main.step_at(it.micros), it.turns_left? as f64)))
        .collect::<Option<_>>()?;
    // A count that starts over belongs to a loop that something unseen repeats.
    readings.is_sorted_by(|earlier, later| earlier.1 >= later.1).then_some(())?;
    let (&(first_step, first_left), &(step, left)) = readings.first().zip(readings.last())?;
    let steps_per_turn = (step - first_step) / Some(first_left - left).filter(|&turns| turns > 0.0)?;
    Some((left + 1.0) * steps_per_turn - (main.step_at(window.to) - step))
}
