//! Everything in a report but its findings.

use std::collections::BTreeMap;

use leakline_recording::{DeviceGauge, Resident};
use leakline_report::{Cleared, Device, Finding, LibraryGrowth, Note, Report, Verdict, units};

use crate::causes::{self, Cause};
use crate::job::Job;
use crate::process::Probed;
use crate::{LEAST_STEPS, ending, ledger, outside, timelines};

const NOTABLE_FILE_CACHE: i64 = 32 << 20;

pub(crate) fn report(job: &Job, verdict: Verdict, causes: &[Cause<'_>]) -> Report {
    let (steps, leader) = (job.steps(), job.leader());
    let peak = peak(job.processes.iter().flat_map(|process| &process.stream.gauges).map(|gauge| &gauge.resident));
    let with_peak = peak.map(|bytes| format!("; peak {}", units::bytes(bytes))).unwrap_or_default();
    let summary = match verdict {
        // The first finding's title takes its place.
        Verdict::Leak | Verdict::OutOfMemory => String::new(),
        Verdict::Healthy => format!("no leak in {}{with_peak}", units::plural(steps, "step")),
        Verdict::Inconclusive if leader.is_none() => "no Python process was recorded".to_owned(),
        Verdict::Inconclusive if ending::lost_track(job) => {
            format!("no leak in the first {}, and the rest was not recorded{with_peak}", units::plural(steps, "step"))
        }
        Verdict::Inconclusive if steps == 0 => format!("no loop was seen, so there are no steps to compare{with_peak}"),
        Verdict::Inconclusive => format!(
            "the run was too short to judge: {}, of the {LEAST_STEPS} that are needed{with_peak}",
            units::plural(steps, "step")
        ),
    };
    let mut report = Report { steps: leader.map(|_| steps), peak_bytes: peak, ..Report::new(verdict, summary) };
    report.subject = job.command().map(|(command, _)| command.join(" ")).unwrap_or_default();
    report.versions.extend(leader.into_iter().flat_map(|process| process.stream.versions.clone()));
    report.ending = ending::describe(job);
    report.seconds = leader.and_then(|it| {
        Some(it.stream.gauges.last()?.micros.max(it.active().1).saturating_sub(it.id.micros) as f64 / 1e6)
    });
    report.step_loop = leader.and_then(|process| Some(process.locate(process.main_loop()?.head.as_ref()?)));
    let growing = causes.first().map(|cause| (job.served_by(cause.process).unwrap_or(cause.process), cause.window));
    let during = growing.or_else(|| leader.and_then(|process| Some((process, process.main_loop()?.window()))));
    report.ledger = during
        .and_then(|(main, window)| ledger::of(job, (main.step_at(window.0).floor(), main.step_at(window.1).ceil())));
    report.devices = job.processes.iter().flat_map(|process| devices(job, process)).collect();
    report.cleared = causes.first().map(|_| cleared(causes));
    report.peak = match (ending::fatal_failure(job), leader) {
        (Some((process, failure)), _) => ending::shares(process, &failure.sites, causes),
        (None, Some(process)) if causes.is_empty() => ending::shares(process, &process.stream.peak, causes),
        _ => Vec::new(),
    };
    report.timelines = timelines::of(job, causes);
    report.notes = notes(job, &report);
    report
}

/// The most that one process had resident. Where the kernel keeps no peak, it is the highest of the readings.
pub(crate) fn peak<'a>(readings: impl Iterator<Item = &'a Resident>) -> Option<u64> {
    readings.map(|it| if it.peak > 0 { it.peak } else { it.anonymous }).max().filter(|&bytes| bytes > 0)
}

fn notes(job: &Job, report: &Report) -> Vec<Note> {
    let mut texts = Vec::new();
    if let Some(ledger) = report.ledger.filter(|it| it.file_cache >= NOTABLE_FILE_CACHE.max(it.resident / 4)) {
        texts.push(outside::page_cache_note(ledger.file_cache as u64));
    }
    if ending::lost_track(job) {
        texts.push("The recording stops well before the program did, as it does when the disk is full.".to_owned());
    } else if report.verdict == Verdict::Inconclusive && (report.ending.is_none() || report.steps != Some(0)) {
        texts.push(
            match report.steps {
                None => "leakline follows CPython 3.10 to 3.15, unless it is started with `-I`, `-E` or `-S`.",
                Some(0) => "If the program does repeat some work, call `leakline.step()` at the end of each turn.",
                Some(_) => "Run it for more steps; a few dozen are enough for most leaks.",
            }
            .to_owned(),
        );
    }
    if job.unread > 0 {
        let count = units::count(job.unread as u64);
        texts
            .push(format!("The recordings of {count} short-lived processes from the middle of the run were not read."));
    } else {
        texts.extend(job.launches.iter().flat_map(|launch| outside::unprobed_growth(job, launch)));
    }
    for text in job.processes.iter().flat_map(|process| &process.stream.blind) {
        texts.extend((!texts.contains(text)).then(|| text.clone()));
    }
    if let (streams @ 1.., bytes) = job.damage {
        let (streams, bytes) = (units::plural(streams as u64, "file"), units::bytes(bytes as u64));
        texts.push(format!("Warning: the recording is cut off or damaged in {streams}. {bytes} could not be read, and this report is from the rest."));
    }
    texts.into_iter().map(Note::new).collect()
}

pub(crate) fn ignored(finding: &Finding) -> Note {
    Note {
        text: format!("Ignored, as the line's comment asks: {}.", finding.title),
        location: finding.location.clone(),
        rule: None,
    }
}

/// What NVML saw on the device beyond what this process's PyTorch had reserved.
pub(crate) fn outside_pytorch(job: &Job, process: &Probed, device: &DeviceGauge) -> Option<u64> {
    let gauge = *process.gauges(process.active()).last()?;
    let reserved = gauge.devices.iter().find(|it| it.index == device.index)?.reserved;
    let survey = job.launch_of(process)?.surveys.iter().min_by_key(|survey| survey.micros.abs_diff(gauge.micros))?;
    let card = survey.cards.iter().find(|card| device.uuid.as_ref().is_some_and(|uuid| card.uuid.ends_with(uuid)))?;
    Some(card.used.saturating_sub(reserved))
}

fn devices(job: &Job, process: &Probed) -> Vec<Device> {
    let last_step = process.gauges(process.active()).last().copied().or(process.stream.gauges.last());
    let at_failure = ending::fatal_failure(job).filter(|it| std::ptr::eq(it.0, process)).map(|it| &it.1.device);
    let describe = |latest: &DeviceGauge| {
        let device = at_failure
            .into_iter()
            .chain(last_step.into_iter().flat_map(|it| &it.devices))
            .find(|it| it.index == latest.index)
            .unwrap_or(latest);
        Device {
            name: causes::Space::Device(device.index).name(),
            rank: process.id.rank,
            allocated: device.allocated,
            reserved: device.reserved,
            peak: Some(latest.peak),
            outside_pytorch: outside_pytorch(job, process, latest),
            capacity: latest.capacity,
        }
    };
    process.stream.gauges.last().into_iter().flat_map(|gauge| &gauge.devices).map(describe).collect()
}

fn cleared(causes: &[Cause<'_>]) -> Cleared {
    let first = &causes[0];
    let last = first.process.stream.investigations.iter().rfind(|it| it.objects > 0);
    let mut growth: BTreeMap<&str, f64> =
        last.into_iter().flat_map(|it| &it.imports).map(|name| (name.as_str(), 0.0)).collect();
    for cause in causes {
        let by_library = causes::library_growth(cause.process, cause.window, cause.space);
        let total: f64 = by_library.values().map(|rate| rate.max(0.0)).sum();
        // The sites' figures are sampled, so they only say in what parts the measured rate is split.
        let same_space =
            causes.iter().filter(|other| std::ptr::eq(other.process, cause.process) && other.space == cause.space);
        let measured: f64 = same_space.map(|other| other.rate).sum();
        for (name, rate) in by_library.into_iter().filter(|it| it.1 > total.max(measured) / 10.0) {
            let known = growth.entry(name).or_default();
            *known = known.max(if total > measured / 4.0 { rate / total * measured } else { rate });
        }
    }
    let mut libraries: Vec<_> = growth
        .into_iter()
        .map(|(name, rate)| LibraryGrowth { name: name.to_owned(), bytes_per_step: rate as u64 })
        .collect();
    libraries.sort_by_key(|library| std::cmp::Reverse(library.bytes_per_step));
    Cleared {
        libraries,
        gc_collect_helps: last.map(|_| causes.iter().any(|cause| cause.collectable)),
        empty_cache_helps: Some(false),
    }
}
