//! Everything in a report but its findings.

use std::collections::{BTreeMap, BTreeSet};

use leakline_recording::{Blind, DeviceGauge, Resident};
use leakline_report::{Cleared, Device, Finding, Kind, LargeHolder, LibraryGrowth, Note, Report, Verdict, units};

use crate::job::Job;
use crate::judge::Cause;
use crate::peak::Explained;
use crate::process::Probed;
use crate::space::Space;
use crate::tracks::Tracks;
use crate::{Settings, Thresholds, books, cards, ending, ledger, outside, ray, shortage, timelines, words};

/// Why a run with no finding cannot be called healthy, and what to do about that.
pub(crate) struct Gap {
    reason: String,
    remedy: Option<&'static str>,
}

pub(crate) fn gap(job: &Job, doubts: Vec<String>, settings: &Settings) -> Option<Gap> {
    let thresholds = &settings.thresholds;
    let (steps, has_ended_well) = (job.steps(), ending::describe(job).is_none());
    let so_far = |rest: &str| format!("no leak in the first {}, and {rest}", units::plural(steps, "step"));
    let mut blind = job.processes.iter().flat_map(|process| &process.stream.blind);
    let (reason, remedy) = match job.leader() {
        None => (
            "no Python process was recorded".to_owned(),
            has_ended_well
                .then_some("leakline follows CPython 3.10 to 3.15, unless it is started with `-I`, `-E` or `-S`."),
        ),
        _ if ray::has_unseen_workers(job) => (words::ray::UNSEEN.to_owned(), None),
        _ if ending::lost_track(job, thresholds) => (
            so_far("the rest was not recorded"),
            Some("The recording stops well before the program did, as it does when the disk is full."),
        ),
        _ if steps == 0 && job.was_attached_to() => (
            "the job took no step while leakline watched it".to_owned(),
            has_ended_well.then_some("Attach again while it is at work, or for longer with `--seconds`."),
        ),
        _ if steps == 0 => (
            "no loop was seen, so there are no steps to compare".to_owned(),
            has_ended_well
                .then_some("If the program does repeat some work, call `leakline.step()` at the end of each turn."),
        ),
        _ if (steps as f64) < thresholds.least_steps => (
            format!(
                "the run was too short to judge: {}, of the {} that are needed",
                units::plural(steps, "step"),
                thresholds.least_steps
            ),
            Some(if job.was_attached_to() {
                "Watch it for longer with `--seconds`; a few dozen steps are enough for most leaks."
            } else {
                "Run it for more steps; a few dozen are enough for most leaks."
            }),
        ),
        _ if !doubts.is_empty() => (
            doubts.into_iter().next()?,
            Some("A longer run will show whether it stops. `leakline report --explain` lists what was considered."),
        ),
        // A frame that is being appended reads as cut off.
        Some(leader) if !settings.is_running && leader.stream.unreadable > 0 => {
            (so_far("a part of the recording is cut off or damaged"), None)
        }
        _ if !settings.is_running && ending::is_unfinished(job) => {
            (so_far("the recording has no end yet"), Some("Report again when the program has ended."))
        }
        _ if blind.any(|&it| it != Blind::DeviceBlocks) => (
            format!(
                "no leak was seen in {}, but leakline could not see all of the program",
                units::plural(steps, "step")
            ),
            None,
        ),
        _ => return None,
    };
    Some(Gap { reason, remedy })
}

pub(crate) fn report(
    job: &Job,
    settings: &Settings,
    verdict: Verdict,
    gap: Option<Gap>,
    causes: &[Cause<'_>],
    explained: Option<Explained>,
) -> Report {
    let (steps, leader) = (job.steps(), job.leader());
    let peak = job.most_resident().max(explained.as_ref().and_then(|it| it.host_bytes));
    let with_peak =
        match (explained.as_ref().map(|it| &it.peak).filter(|it| it.memory != "host"), peak.map(units::bytes)) {
            (Some(device), Some(host)) => {
                format!("; peak {} on {}, and {host} on the host", units::bytes(device.bytes), device.memory)
            }
            (_, host) => host.map(|bytes| format!("; peak {bytes}")).unwrap_or_default(),
        };
    let remedy = gap.as_ref().and_then(|gap| gap.remedy);
    // Where there is a finding, its title takes the place of this.
    let unit = leader.map_or("step", words::step_name);
    let summary =
        gap.map_or_else(|| format!("no leak in {}", units::plural(steps, unit)), |gap| gap.reason) + &with_peak;
    let mut report = Report { steps: leader.map(|_| steps), peak_bytes: peak, ..Report::new(verdict, summary) };
    report.subject = job.command().map(|(command, _)| command.join(" ")).unwrap_or_default();
    report.versions.extend(leader.into_iter().flat_map(|process| process.stream.versions.clone()));
    report.ending = ending::describe(job);
    report.seconds = leader.and_then(|it| {
        Some(it.stream.gauges.last()?.micros.max(it.active().to).saturating_sub(it.id.micros) as f64 / 1e6)
    });
    report.step_loop = leader.and_then(|process| Some(process.locate(process.main_loop()?.head.as_ref()?)));
    let growing = causes.first().map(|cause| (job.served_by(cause.process).unwrap_or(cause.process), cause.window));
    let during = growing.or_else(|| leader.and_then(|process| Some((process, process.main_loop()?.window()))));
    report.ledger = during.and_then(|(main, window)| {
        ledger::of(job, (main.step_at(window.from).floor(), main.step_at(window.to).ceil()))
    });
    report.devices = job.processes.iter().flat_map(|process| devices(job, process)).collect();
    report.largest_holders = largest_holders(job);
    report.cleared = causes.first().map(|_| cleared(causes, settings));
    report.timelines = timelines::of(job, causes, settings);
    report.notes = notes(job, &report, remedy, &settings.thresholds);
    if let Some(Explained { peak, shares, remedies, notes, .. }) = explained {
        (report.at_peak, report.peak, report.remedies) = (Some(peak), shares, remedies);
        report.notes.splice(0..0, notes);
    }
    report
}

/// The most that one process had resident. Where the kernel keeps no peak, it is the highest of the readings.
pub(crate) fn peak<'a>(readings: impl Iterator<Item = &'a Resident>) -> Option<u64> {
    readings.map(|it| if it.peak > 0 { it.peak } else { it.anonymous }).max().filter(|&bytes| bytes > 0)
}

fn notes(job: &Job, report: &Report, remedy: Option<&str>, thresholds: &Thresholds) -> Vec<Note> {
    let mut texts = Vec::new();
    if let Some(ledger) = report
        .ledger
        .filter(|it| it.file_cache as f64 >= thresholds.large_growth.max(it.resident as f64 / thresholds.same_rate))
    {
        texts.push(outside::page_cache_note(ledger.file_cache as u64));
    }
    texts.extend(remedy.map(str::to_owned));
    if job.was_attached_to() && report.verdict != Verdict::Inconclusive {
        let caveat = match report.verdict {
            Verdict::Healthy => {
                "Only these steps were seen. A leak that comes once an epoch needs a longer `--seconds`."
            }
            _ => "Steps are counted from when leakline attached.",
        };
        texts.push(caveat.to_owned());
    }
    texts.extend(ray::has_unseen_workers(job).then(|| words::ray::HOW_TO_FOLLOW.to_owned()));
    texts.extend(words::ray::hosts_followed(job));
    if job.unread > 0 {
        let count = units::count(job.unread as u64);
        texts
            .push(format!("The recordings of {count} short-lived processes from the middle of the run were not read."));
    } else {
        texts.extend(job.launches.iter().flat_map(|launch| outside::unprobed_growth(job, launch, thresholds)));
    }
    let blind: BTreeSet<Blind> = job.processes.iter().flat_map(|process| &process.stream.blind).copied().collect();
    texts.extend(blind.into_iter().map(|blind| words::notes::blind(blind).to_owned()));
    if let (streams @ 1.., bytes) = job.damage {
        let (streams, bytes) = (units::plural(streams as u64, "file"), units::bytes(bytes as u64));
        texts.push(format!("Warning: the recording is cut off or damaged in {streams}. {bytes} could not be read, and this report is from the rest."));
    }
    texts.into_iter().map(Note::new).collect()
}

/// Ranks hold the same things, so each path is given once, for the process in which it holds the most.
fn largest_holders(job: &Job) -> Vec<LargeHolder> {
    let of = |process: &Probed| {
        let describe = |it: &leakline_recording::LargeHolder| LargeHolder {
            path: it.path.clone(),
            what: it.detail.clone(),
            bytes: it.bytes,
            process: Some(job.describe(process)).filter(|name| name != "main process"),
        };
        process.stream.largest.iter().map(describe).collect::<Vec<_>>()
    };
    let (mut all, mut paths): (Vec<_>, _) = (job.processes.iter().flat_map(of).collect(), BTreeSet::new());
    all.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
    all.retain(|holder| paths.insert(holder.path.clone()));
    all
}

pub(crate) fn ignored(finding: &Finding) -> Note {
    Note {
        text: format!("Ignored, as the line's comment asks: {}.", finding.title),
        location: finding.location.clone(),
        rule: None,
    }
}

fn devices(job: &Job, process: &Probed) -> Vec<Device> {
    let last_step = process.gauges(process.active()).last().copied().or(process.stream.gauges.last());
    let at_failure = shortage::fatal_failure(job).filter(|it| std::ptr::eq(it.0, process)).map(|it| &it.1.device);
    let describe = |latest: &DeviceGauge| {
        let device = at_failure
            .into_iter()
            .chain(last_step.into_iter().flat_map(|it| &it.devices))
            .find(|it| it.index == latest.index)
            .unwrap_or(latest);
        Device {
            name: process.name_of(Space::Device(device.index)),
            rank: process.id.rank,
            allocated: device.allocated,
            reserved: device.reserved,
            peak: Some(latest.peak),
            outside_pytorch: last_step.and_then(|gauge| cards::outside_pytorch(job, process, gauge, latest)),
            capacity: latest.capacity,
        }
    };
    process.stream.gauges.last().into_iter().flat_map(|gauge| &gauge.devices).map(describe).collect()
}

/// A package is cleared if the censuses during the growth saw it neither allocate that growth nor keep it.
fn cleared(causes: &[Cause<'_>], settings: &Settings) -> Cleared {
    let (mut growth, mut imports) = (BTreeMap::<&str, f64>::new(), BTreeSet::<&str>::new());
    let mut were_sites_seen = true;
    for cause in causes {
        let tracks = Tracks::of(cause.process, settings);
        imports.extend(tracks.comparisons(cause.window).flat_map(|it| &it.imports).map(String::as_str));
        let sites = books::site_rates(&tracks, cause.window, cause.space);
        let mut by_library = BTreeMap::<&str, f64>::new();
        for it in &sites {
            it.site.library.as_deref().into_iter().for_each(|name| *by_library.entry(name).or_default() += it.rate);
        }
        let total: f64 = sites.iter().map(|it| it.rate.max(0.0)).sum();
        were_sites_seen &= total * settings.thresholds.same_rate > cause.rate;
        // The sites' figures are sampled, so they only say in what parts the measured rate is split.
        let same_space = causes.iter().filter(|it| std::ptr::eq(it.process, cause.process) && it.space == cause.space);
        let measured: f64 = same_space.map(|other| other.rate).sum();
        for (name, rate) in by_library.into_iter().filter(|it| it.1 > measured * settings.thresholds.trimmed_share) {
            let known = growth.entry(name).or_default();
            *known = known.max(rate / total * measured);
        }
    }
    // Any extension may be the one that keeps what no Python object does.
    let is_open = causes
        .iter()
        .any(|it| it.keeper.is_none() && !it.is_users && !it.is_garbage() && it.finding.kind != Kind::Tensor);
    let is_cleared =
        |name: &&str| were_sites_seen && !is_open && causes.iter().all(|it| it.keeper.as_deref() != Some(name));
    for name in imports.into_iter().filter(is_cleared) {
        growth.entry(name).or_default();
    }
    let mut libraries: Vec<_> = growth
        .into_iter()
        .map(|(name, rate)| LibraryGrowth { name: name.to_owned(), bytes_per_step: rate as u64 })
        .collect();
    libraries.sort_by_key(|library| std::cmp::Reverse(library.bytes_per_step));
    let is_known = causes.iter().all(|cause| cause.collectable.is_some());
    let gc_collect_helps = causes.iter().any(Cause::is_garbage).then_some(true).or(is_known.then_some(false));
    // It returns only a device's blocks that are already free, and no finding here is about those.
    Cleared { libraries, gc_collect_helps, empty_cache_helps: Some(false) }
}
