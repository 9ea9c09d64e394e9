//! What can be told from `/proc` and NVML alone: for `leakline watch`, and for processes that have no probe.

use std::collections::BTreeMap;

use leakline_recording::{LimitKind, Observed, Resident, Stream, Survey};
use leakline_report::{Finding, Forecast, Kind, Note, Report, Series, Timeline, Verdict, units};

use crate::forecast::limit_name;
use crate::job::Job;
use crate::shape::{Density, Rise, Sample, Shape};
use crate::step_loop::Window;
use crate::{Thresholds, cards};

/// One process's readings, with their times in seconds.
struct History<'a> {
    name: String,
    readings: Vec<(f64, &'a Resident)>,
}

fn seconds(stream: &Stream, survey: &Survey) -> f64 {
    survey.micros.saturating_sub(stream.surveys[0].micros) as f64 / 1e6
}

fn histories(stream: &Stream) -> BTreeMap<u32, History<'_>> {
    let mut all = BTreeMap::new();
    for survey in &stream.surveys {
        for Observed { pid, name, resident } in &survey.processes {
            let history = all.entry(*pid).or_insert_with(|| History { name: String::new(), readings: Vec::new() });
            history.name = format!("{name} (pid {pid})");
            history.readings.push((seconds(stream, survey), resident));
        }
    }
    all
}

fn private(resident: &Resident) -> u64 {
    resident.anonymous.saturating_sub(resident.inherited.unwrap_or(0))
}

/// A rise that lasts to the end. Readings come faster than steps, so the floor may be level between its moves.
fn lasting_rise(points: impl Iterator<Item = (f64, f64)>, least: f64, thresholds: &Thresholds) -> Option<Rise> {
    let (times, samples): (Vec<f64>, Vec<Sample>) =
        points.zip(0..).map(|((time, value), at)| (time, Sample { step: f64::from(at), value })).unzip();
    let mut rise = Shape::of(&samples, Density::Dense, thresholds).growing()?;
    let seconds = times[rise.until as usize] - times[rise.since as usize];
    rise.rate *= (rise.until - rise.since) / seconds;
    (seconds > 0.0 && rise.growth >= least && rise.moves as f64 >= thresholds.steady_moves).then_some(rise)
}

impl History<'_> {
    fn rise(&self, value: fn(&Resident) -> u64, least: f64, thresholds: &Thresholds) -> Option<Rise> {
        lasting_rise(self.readings.iter().map(|(time, resident)| (*time, value(resident) as f64)), least, thresholds)
    }
}

pub(crate) fn page_cache_note(bytes: u64) -> String {
    format!(
        "{} of the growth is page cache from files that were read. The kernel takes it back when it needs it: this is not a leak.",
        units::bytes(bytes)
    )
}

fn per_minute(rate: f64) -> String {
    format!("{} per minute", units::bytes((rate * 60.0) as u64))
}

/// Sentences on processes that grew while the probe saw no steps in them, and on processes that pile up.
pub(crate) fn unprobed_growth(job: &Job, launch: &Stream, thresholds: &Thresholds) -> Vec<String> {
    let id = launch.launch.as_ref().map_or("", |launch| launch.launch.as_str());
    let unseen = |pid: &u32| {
        job.process(id, *pid, u64::MAX).is_none_or(|process| process.steps == 0 && process.stream.versions.len() < 2)
    };
    let growing = histories(launch).into_iter().filter(|(pid, _)| unseen(pid)).filter_map(|(_, history)| {
        let rise = history.rise(private, thresholds.least_unprobed, thresholds)?;
        Some(format!(
            "{} grew by {}, at {}, but leakline saw no steps in it and cannot say why.",
            history.name,
            units::bytes(rise.growth as u64),
            per_minute(rise.rate)
        ))
    });
    growing.take(3).collect()
}

/// Child processes that are started and never end, or never waited for.
pub(crate) fn piling_processes(launch: &Stream, window: Window, thresholds: &Thresholds) -> Option<Finding> {
    let surveys = launch.surveys.iter().filter(|survey| window.contains(survey.micros));
    let counts = surveys.map(|survey| (seconds(launch, survey), survey.process_count as f64));
    let rise = lasting_rise(counts, thresholds.least_resources, thresholds)?;
    Some(Finding {
        kind: Kind::Resource,
        memory: Some("host".to_owned()),
        title: format!("child processes pile up: {} more by the end", units::count(rise.growth as u64)),
        why: "Processes are started again and again, and never ended or never waited for.".to_owned(),
        help: "Close each pool, `join()` or `wait()` for each process, and keep no DataLoader iterator that you are done with.".to_owned(),
        ..Finding::default()
    })
}

/// Diagnoses a job that has no probe. `rerun` is the command that would find the line.
pub fn diagnose_from_outside(stream: &Stream, rerun: &str) -> Report {
    let pid = stream.launch.as_ref().map_or(0, |launch| launch.pid);
    let thresholds = &Thresholds::default();
    let Some(last) = stream.surveys.last() else {
        return Report::new(Verdict::Inconclusive, "the process ended before it could be watched");
    };
    let mut histories = histories(stream);
    // A process that has ended has given its memory back.
    histories.retain(|pid, _| last.processes.iter().any(|process| process.pid == *pid));
    let mut rated = Vec::new();
    for history in histories.values() {
        let mut add = |kind, memory: &str, limits: &[LimitKind], rise: Option<Rise>, what: &dyn Fn(f64) -> String| {
            rated.extend(rise.map(|rise| {
                let mut finding =
                    Finding { kind, memory: Some(memory.to_owned()), title: what(rise.rate), ..Finding::default() };
                finding.process = Some(history.name.clone());
                finding.bytes_per_second = (kind != Kind::Resource).then_some(rise.rate);
                (finding, limits.to_vec(), rise.rate)
            }));
        };
        let memory = [LimitKind::Ram, LimitKind::Cgroup, LimitKind::SharedMemory];
        let grown = history.rise(|it| it.anonymous, thresholds.least_from_outside, thresholds);
        let kind = if grown.is_some() { Kind::Object } else { Kind::CopyOnWrite };
        add(kind, "host", &memory[..2], history.rise(private, thresholds.least_from_outside, thresholds), &|rate| {
            format!("private memory grows {}", per_minute(rate))
        });
        add(
            Kind::SharedMemory,
            "shared",
            &memory,
            history.rise(|it| it.shared, thresholds.least_from_outside, thresholds),
            &|rate| format!("shared memory grows {}", per_minute(rate)),
        );
        let files = history.rise(|it| it.descriptors, thresholds.least_resources, thresholds);
        add(Kind::Resource, "host", &[LimitKind::Descriptors], files, &|rate| {
            format!("open files grow by {:.0} per minute", rate * 60.0)
        });
        add(
            Kind::Resource,
            "host",
            &[],
            history.rise(|it| it.threads, thresholds.least_resources, thresholds),
            &|rate| format!("threads grow by {:.0} per minute", rate * 60.0),
        );
    }
    rated.sort_by(|one, other| other.2.total_cmp(&one.2));
    let forecast = |kinds: &[LimitKind]| {
        let limits = last.limits.iter().filter(|limit| kinds.contains(&limit.kind)).map(|limit| {
            let rate: f64 = rated.iter().filter(|it| it.1.contains(&limit.kind)).map(|it| it.2).sum();
            (limit, limit.headroom() as f64 / rate)
        });
        let (limit, seconds) = limits.min_by(|one, other| one.1.total_cmp(&other.1))?;
        let limit_bytes = (limit.kind != LimitKind::Descriptors).then_some(limit.capacity);
        Some(Forecast {
            limit: limit_name(limit.kind).to_owned(),
            limit_bytes,
            steps_left: None,
            seconds_left: Some(seconds),
        })
    };
    let mut findings: Vec<Finding> =
        rated.iter().map(|(finding, kinds, _)| Finding { forecast: forecast(kinds), ..finding.clone() }).collect();
    findings.extend(device_growth(stream, thresholds));
    for finding in &mut findings {
        finding.why.insert_str(0, "It rose throughout, and it is not page cache. From outside, a leak cannot be told from a buffer that is still filling.");
        finding.help =
            format!("To find the holder and the line, run `leakline attach {pid}`, or start it again with `{rerun}`.");
    }
    findings.extend(piling_processes(stream, Window { from: 0, to: u64::MAX }, thresholds));
    let watched = format!(
        "{} in {}",
        if histories.len() == 1 { "1 process".to_owned() } else { format!("{} processes", histories.len()) },
        units::duration(seconds(stream, last))
    );
    let mut report = match findings.first() {
        Some(first) => Report::new(Verdict::Leak, first.title.clone()),
        None if (stream.surveys.len() as f64) < thresholds.least_surveys => {
            Report::new(Verdict::Inconclusive, format!("too little was seen of {watched}: watch for longer"))
        }
        None => Report::new(
            Verdict::Healthy,
            format!("no lasting growth of {watched}; a slow leak may need longer to show"),
        ),
    };
    let cached = histories
        .values()
        .filter_map(|history| history.rise(|it| it.file, thresholds.least_from_outside, thresholds))
        .map(|rise| rise.growth as u64)
        .max();
    report.notes.extend(cached.map(|bytes| Note::new(page_cache_note(bytes))));
    report.subject = stream.launch.as_ref().map(|launch| launch.command.join(" ")).unwrap_or_default();
    report.peak_bytes = crate::summary::peak(
        stream.surveys.iter().flat_map(|survey| &survey.processes).map(|process| &process.resident),
    );
    report.timelines = histories.values().map(timeline).collect();
    report.timelines.sort_by_key(|it| {
        findings.iter().position(|finding| finding.process.as_ref() == Some(&it.process)).unwrap_or(usize::MAX)
    });
    report.timelines.truncate(32);
    Report { findings, seconds: Some(seconds(stream, last)), ..report }
}

fn device_growth(stream: &Stream, thresholds: &Thresholds) -> Vec<Finding> {
    let finding = |history: &cards::History<'_>| {
        let used = history.readings.iter().map(|(survey, card)| (seconds(stream, survey), history.used(card)));
        let (rise, card, name) =
            (lasting_rise(used, thresholds.least_unprobed, thresholds)?, history.last, history.name());
        let seconds_left = Some(card.capacity.saturating_sub(card.used) as f64 / rise.rate);
        let forecast =
            Some(Forecast { limit: name.clone(), limit_bytes: Some(card.capacity), steps_left: None, seconds_left });
        let is_renumbered = card.index.is_some_and(|index| index != card.number);
        let alias = if is_renumbered { format!(" (GPU {} in nvidia-smi)", card.number) } else { String::new() };
        Some(Finding {
            kind: Kind::Tensor,
            title: format!("{name}{alias} grows {}", per_minute(rise.rate)),
            memory: Some(name),
            bytes_per_second: Some(rise.rate),
            why: history.caveat().to_owned(),
            forecast,
            ..Finding::default()
        })
    };
    cards::History::all(stream).iter().filter(|it| it.knows_job || !it.last.is_hidden).filter_map(finding).collect()
}

fn timeline(history: &History<'_>) -> Timeline {
    let readings = || history.readings.iter().step_by(history.readings.len().div_ceil(Timeline::MAX_POINTS));
    let series = |name: &str, value: fn(&Resident) -> u64| Series {
        name: name.to_owned(),
        bytes: readings().map(|it| value(it.1)).collect(),
    };
    Timeline {
        process: history.name.clone(),
        memory: "host".to_owned(),
        unit: "second".to_owned(),
        x: readings().map(|it| it.0).collect(),
        parts: vec![
            series("file cache", |it| it.file),
            series("shared memory", |it| it.shared),
            series("private memory", private),
        ],
        ..Timeline::default()
    }
}
