//! Why memory ran out, and what filled it.

use std::collections::BTreeMap;
use std::fmt::Write;

use leakline_pytorch::shortage::{self, Shortage};
use leakline_recording::{Asker, Blind, DeviceGauge, Memory, OutOfMemory, Phase, Site};
use leakline_report::{Finding, Kind, units};

use crate::cards::{self, Unseen};
use crate::job::Job;
use crate::judge::Cause;
use crate::process::Probed;
use crate::space::Space;
use crate::{Thresholds, ending};

/// The failed device allocation that ended a process.
pub(crate) fn fatal_failure(job: &Job) -> Option<(&Probed, &OutOfMemory)> {
    let died_of_it =
        |process: &&Probed| {
            // A launcher's child passes its exception to the parent, so there only the order of events tells.
            let failed = job.launch_of(process).and_then(|launch| launch.exit).is_some_and(|exit| exit.code != Some(0));
            let failed = failed && !process.id.attached;
            let came_last =
                process.stream.out_of_memory.as_ref().is_some_and(|failure| failure.micros > process.active().to);
            process.stream.end.as_ref().is_some_and(|end| {
                (end.out_of_memory && !end.on_host) || (end.exception.is_none() && failed && came_last)
            })
        };
    job.processes.iter().filter(died_of_it).find_map(|process| Some((process, process.stream.out_of_memory.as_ref()?)))
}

/// Why a device ran out, if one did and no leak is to blame.
pub(crate) fn on_device(
    job: &Job,
    causes: &[Cause<'_>],
    unseen: Option<&Unseen>,
    thresholds: &Thresholds,
) -> Option<Finding> {
    let (process, failure) = fatal_failure(job)?;
    let shortage = measure(job, process, failure);
    // Each rank has a device of its own, and a cause that they share is told for one of them.
    let is_on_it = |it: &&Cause<'_>| {
        it.space.device().is_some_and(|index| index == failure.device.index || !std::ptr::eq(it.process, process))
    };
    let kept = |it: &Cause<'_>| it.rate * (it.process.step_at(it.window.to) - it.process.step_at(it.window.from) + 1.0);
    let leaked: f64 = causes.iter().filter(is_on_it).map(kept).chain(unseen.map(|it| it.growth)).sum();
    if shortage.is_explained_by(leaked as u64) {
        return None;
    }
    let mut finding = shortage.finding(&process.name_of(Space::Device(failure.device.index)));
    if shortage.cause() == shortage::Cause::StepTooBig && leaked == 0.0 {
        _ = write!(finding.why, " {}", when(process, thresholds));
    }
    if let Some(limit) = shortage.limit.filter(|_| shortage.is_capped() && shortage.limit < shortage.size) {
        _ = write!(finding.why, " The program has limited PyTorch to {}.", units::bytes(limit));
    } else if shortage.is_capped() {
        finding.why += " The device had room, so a limit such as `set_per_process_memory_fraction` refused it.";
    } else {
        finding.why.extend(other_users(job, process, failure, &shortage, thresholds));
    }
    let location = failure.stack.first().map(|frame| process.locate(frame));
    let ranks = process.id.rank.into_iter().collect();
    Some(Finding { allocated_at: location.clone(), location, ranks, ..finding })
}

/// The device's last reading. It may have run out before anything was asked about it.
fn described<'a>(process: &'a Probed, failure: &'a OutOfMemory) -> &'a DeviceGauge {
    let mut readings = process.stream.gauges.iter().rev().flat_map(|gauge| &gauge.devices);
    readings.find(|it| it.index == failure.device.index).unwrap_or(&failure.device)
}

fn measure(job: &Job, process: &Probed, failure: &OutOfMemory) -> Shortage {
    let device = &failure.device;
    let (described, card) =
        (described(process, failure), cards::at(job, process, described(process, failure), failure.micros));
    let limit = described.capacity;
    let size = described.size.or(device.size).or(card.map(|card| card.capacity)).or(limit);
    let is_building = process.stopped_while_building();
    let is_model = |phase| is_building || matches!(phase, Phase::Parameters | Phase::Optimizer);
    let tensors =
        failure.sites.iter().filter(|site| site.memory == Memory::Device(device.index) && is_model(site.phase));
    let asked_for = is_model(failure.phase).then_some(failure.requested);
    Shortage {
        requested: failure.requested,
        is_past_allocator: failure.asker == Asker::Other,
        allocated: device.allocated,
        reserved: device.reserved,
        model: tensors.map(|site| site.bytes.max(0) as u64).chain(asked_for).fold(0, u64::saturating_add),
        private: failure.private,
        free: failure
            .free
            .or(card.map(|card| card.capacity.saturating_sub(card.used)).filter(|_| failure.requested == 0)),
        size,
        limit: limit.or(size),
        has_expandable_segments: failure.has_expandable_segments,
        ..Shortage::default()
    }
}

/// Sentences on who had the device besides PyTorch's allocator, if that was a real share of it.
fn other_users(
    job: &Job,
    process: &Probed,
    failure: &OutOfMemory,
    shortage: &Shortage,
    thresholds: &Thresholds,
) -> Vec<String> {
    let (mut sentences, mut named) = (Vec::new(), 0u64);
    let matters =
        |bytes: u64| bytes > 0 && bytes as f64 >= shortage.size.unwrap_or(0) as f64 * thresholds.trimmed_share;
    let mut libraries = BTreeMap::<&str, u64>::new();
    for site in failure.sites.iter().filter(|site| matches!(site.memory, Memory::Outside(_))) {
        let sum = libraries.entry(allocator_of(site)).or_default();
        *sum = sum.saturating_add(site.bytes.max(0) as u64);
    }
    for (library, bytes) in libraries.into_iter().filter(|it| matters(it.1)) {
        sentences.push(format!(" In this process, {library} had {}.", units::bytes(bytes)));
        named = named.saturating_add(bytes);
    }
    let card = cards::at(job, process, described(process, failure), failure.micros);
    for other in card.into_iter().flat_map(|card| &card.others).filter(|it| matters(it.bytes)) {
        sentences.push(format!(" Process {} (`{}`) had {}.", other.pid, other.name, units::bytes(other.bytes)));
        named = named.saturating_add(other.bytes);
    }
    if let Some(rest) = shortage.taken().map(|taken| taken.saturating_sub(named)).filter(|&rest| matters(rest)) {
        sentences.push(format!(
            " {} went to the CUDA context, to other libraries or to processes that could not be named.",
            units::bytes(rest)
        ));
    }
    sentences
}

pub(crate) fn allocator_of(site: &Site) -> &str {
    site.library.as_deref().or(site.native.as_deref()).unwrap_or("native code")
}

/// The process that ran out, given that no failure on a device ended one.
pub(crate) fn short_of_host_memory(job: &Job) -> Option<&Probed> {
    let raised = job.processes.iter().find(|it| it.stream.end.as_ref().is_some_and(|end| end.out_of_memory));
    raised.or_else(|| ending::oom_killed_task(job)).or_else(|| job.leader().filter(|_| ending::was_oom_kill(job)))
}

/// Why memory ran out, if it did with no failure on a device. It is asked only when there is no leak.
pub(crate) fn on_host(job: &Job, thresholds: &Thresholds) -> Option<Finding> {
    let process = short_of_host_memory(job)?;
    // Format 2 and those before it do not say which memory it was.
    let may_be_devices = process.stream.end.as_ref().is_some_and(|end| end.out_of_memory && !end.on_host)
        && process.stream.blind.contains(&Blind::DeviceBlocks);
    let polled = process.stream.gauges.last().and_then(|gauge| gauge.devices.first()).filter(|_| may_be_devices);
    let memory = process.name_of(polled.map_or(Space::Host, |device| Space::Device(device.index)));
    let location = process.stream.peak.iter().find_map(|site| site.stack.first()).map(|frame| process.locate(frame));
    Some(Finding {
        kind: Kind::Peak,
        title: format!("{memory} memory ran out, with no growth from step to step"),
        memory: Some(memory),
        label: location.as_ref().map(|_| "had allocated the most at the last peak that was seen".to_owned()),
        location,
        why: when(process, thresholds).to_owned(),
        help: "Make the step smaller: a smaller batch with gradient accumulation, a cap on input length, mixed precision, activation checkpointing, or `torch.no_grad()` for evaluation.".to_owned(),
        ..Finding::default()
    })
}

fn when(process: &Probed, thresholds: &Thresholds) -> &'static str {
    match if process.stopped_while_building() { 0 } else { process.steps } {
        0..=1 => "It ran out before the first step was done, so the model, the data or one batch does not fit.",
        steps if (steps as f64) < thresholds.least_steps => {
            "It ran out too early for growth to be judged, so most likely one step does not fit."
        }
        _ => {
            "Earlier steps left nothing behind, so this one needed more than fits: a longer input, a larger batch, or a pass with gradients on."
        }
    }
}
