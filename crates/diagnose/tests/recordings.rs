//! Recordings as they are found: from an earlier release, cut off, or damaged.

use std::path::{Path, PathBuf};

use leakline_diagnose::{Job, Settings, diagnose};
use leakline_recording::{Blind, Live, Process, Record, Stream, VERSION, Writer};
use leakline_report::{Report, Verdict};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

mod frames;

fn sample(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/format-{version}"))
}

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(sample(VERSION).join(name)).unwrap()
}

fn parse(bytes: &[u8]) -> Stream {
    Stream::parse(bytes, Path::new("test")).unwrap()
}

fn report(job: &Job) -> Report {
    diagnose(job, &Settings::default(), &|_, _| false)
}

fn warns(report: &Report) -> bool {
    report.notes.iter().any(|note| note.text.contains("cut off or damaged"))
}

#[test]
fn every_released_format_opens_whole() {
    for version in 1..=VERSION {
        let report = report(&Job::read(&sample(version)).unwrap());
        let [finding] = &report.findings[..] else { panic!("{report:#?}") };
        assert_eq!(finding.holder.as_deref(), Some("main() -> model.encoder.skips"));
        assert_eq!(finding.location.as_ref().unwrap().to_string(), "train.py:16");
        assert_eq!(finding.bytes_per_step.unwrap() >> 20, 2);
        assert_eq!(finding.proven_bytes.unwrap() >> 20, 24);
        assert_eq!((report.steps, warns(&report)), (Some(12), false));
        let peak = report.at_peak.unwrap();
        assert_eq!(peak.parts.iter().map(|part| part.bytes).sum::<u64>(), peak.bytes);
        assert_eq!(peak.by_module.is_empty(), version < 4);
    }
}

#[test]
fn a_recording_cut_at_every_length_gives_the_records_before_the_cut() {
    let (whole, launch) = (bytes("process.lkl"), parse(&bytes("launch.lkl")));
    let (mut start, mut verdicts) = (frames::HEADER, Vec::new());
    for length in 0..start {
        assert!(warns(&report(&Job::of([parse(&whole[..length])]))));
    }
    for (_, payload) in frames::split(&whole) {
        // Records are read one by one, so each cut is tried on its own record, and the middle one on them all.
        let end = start + frames::PREFIX + payload.len();
        for cut in start + 1..end {
            let torn = parse(&[&whole[..frames::HEADER], &whole[start..cut]].concat());
            assert_eq!(torn, Stream { unreadable: cut - start, ..Stream::default() });
        }
        let (before, torn) = (parse(&whole[..start]), parse(&whole[..start.midpoint(end)]));
        assert_eq!(Stream { unreadable: 0, ..torn.clone() }, before);
        let report = report(&Job::of([torn, launch.clone()]));
        assert!(warns(&report));
        verdicts.push(report.verdict);
        start = end;
    }
    verdicts.dedup();
    assert_eq!(verdicts, [Verdict::Inconclusive, Verdict::Leak]);
}

#[test]
fn records_after_a_stretch_of_zeros_are_read() {
    let whole = bytes("process.lkl");
    let (head, rest) = whole.split_at(frames::HEADER);
    for length in [1, 32 << 10, (64 << 10) - 1, 1 << 20] {
        let stream = parse(&[head, &vec![0; length], rest].concat());
        assert_eq!(stream, Stream { unreadable: length, ..parse(&whole) });
    }
}

/// gVisor's `/proc/PID/status` has `VmRSS`, and no `VmHWM`.
#[test]
fn where_the_kernel_keeps_no_peak_the_highest_reading_is_given() {
    let mut stream = parse(&bytes("process.lkl"));
    stream.gauges.iter_mut().for_each(|gauge| gauge.resident.peak = 0);
    let highest = stream.gauges.iter().map(|gauge| gauge.resident.anonymous).max();
    assert!(highest > Some(0));
    assert_eq!(report(&Job::of([stream.clone()])).peak_bytes, highest);
    stream.gauges.iter_mut().for_each(|gauge| gauge.resident.anonymous = 0);
    assert_eq!(report(&Job::of([stream])).peak_bytes, None);
}

#[test]
fn of_many_ranks_the_fullest_is_explained_in_full() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), parse(&bytes("process.lkl")));
    for rank in 0..12 {
        let mut writer = Writer::create(folder.path().join(format!("{rank}.lkl"))).unwrap();
        writer.record(&Record::Process(Process { pid: rank, rank: Some(rank), ..whole.process.clone().unwrap() }));
        let mut gauge = whole.gauges.last().unwrap().clone();
        gauge.resident.peak += u64::from(rank == 7);
        writer.record(&Record::Gauge(gauge));
        writer.closeup(&whole.closeups.last().unwrap().pack());
        writer.flush().unwrap();
    }
    let peak = report(&Job::read(folder.path()).unwrap()).at_peak.unwrap();
    assert_eq!((peak.rank, peak.by_module.is_empty()), (Some(7), false));
}

#[test]
fn of_thousands_of_short_processes_only_some_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let main = parse(&bytes("process.lkl")).process.unwrap();
    for name in ["process.lkl", "launch.lkl"] {
        std::fs::write(folder.path().join(name), bytes(name)).unwrap();
    }
    // The process that matters is neither among the first nor among the last.
    for pid in 0..3100 {
        let mut writer = Writer::create(folder.path().join(format!("{pid}.lkl"))).unwrap();
        writer.record(&Record::Process(Process { pid, micros: main.micros + u64::from(pid) - 1500, ..main.clone() }));
        writer.flush().unwrap();
    }
    let report = report(&Job::read(folder.path()).unwrap());
    assert_eq!(report.verdict, Verdict::Leak);
    assert!(report.notes.iter().any(|note| note.text.contains("30 short-lived processes")), "{:?}", report.notes);
}

/// The sample leaks, so its holder is taken out to leave a run that is healthy when it is whole.
#[test]
fn a_recording_that_is_cut_short_or_blind_is_not_called_healthy() {
    let (mut whole, launch) = (parse(&bytes("process.lkl")), parse(&bytes("launch.lkl")));
    (whole.investigations, whole.readings, whole.gauges) = Default::default();
    whole.ticks.iter_mut().for_each(|tick| tick.floor = Live::default());
    let verdict = |stream: Stream, launch: Stream| report(&Job::of([stream, launch])).verdict;
    assert_eq!(verdict(whole.clone(), launch.clone()), Verdict::Healthy);
    let (unended, blind) =
        (Stream { end: None, ..whole.clone() }, Stream { blind: vec![Blind::Malloc], ..whole.clone() });
    assert_eq!(verdict(unended, Stream { exit: None, ..launch.clone() }), Verdict::Inconclusive);
    assert_eq!(verdict(blind, launch.clone()), Verdict::Inconclusive);
    assert_eq!(verdict(Stream { unreadable: 9, ..whole }, launch), Verdict::Inconclusive);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_changed_byte_costs_only_its_own_record(at: prop::sample::Index, change in 1..=u8::MAX) {
        let mut damaged = bytes("process.lkl");
        let longest = frames::split(&damaged).iter().map(|frame| frame.1.len()).max().unwrap();
        let at = frames::HEADER + at.index(damaged.len() - frames::HEADER);
        damaged[at] ^= change;
        prop_assert!((1..=frames::PREFIX + longest).contains(&parse(&damaged).unreadable));
    }

    #[test]
    fn any_close_up_that_is_sound_gives_a_report(edits: Vec<(prop::sample::Index, u8, u32)>) {
        let mut stream = parse(&bytes("process.lkl"));
        stream.closeups.retain(|closeup| closeup.is_whole);
        stream.peak.clear();
        let closeup = stream.closeups.last_mut().unwrap();
        for (at, field, value) in edits {
            let (mut changed, time) = (closeup.clone(), if value % 7 == 0 { u32::MAX } else { value % (closeup.end + 1) });
            match field % 12 {
                0 => at.get_mut(&mut changed.tensors).born = time,
                1 => at.get_mut(&mut changed.tensors).died = time,
                2 => at.get_mut(&mut changed.tensors).bytes = u64::from(value) << 12,
                3 => at.get_mut(&mut changed.tensors).operator = Some(time),
                4 => at.get_mut(&mut changed.operators).start = time,
                5 => at.get_mut(&mut changed.operators).end = time,
                6 => at.get_mut(&mut changed.operators).made_nodes.end = time.into(),
                7 => at.get_mut(&mut changed.nodes).start = time,
                8 => at.get_mut(&mut changed.nodes).end = time,
                9 => at.get_mut(&mut changed.modules).parent = Some(value % 16),
                10 => at.get_mut(&mut changed.calls).parent = Some(value % 16),
                _ => at.get_mut(&mut changed.turns).at = time,
            }
            if changed.is_sound() {
                *closeup = changed;
            }
        }
        prop_assert!(report(&Job::of([stream])).at_peak.is_some());
    }

    #[test]
    fn any_figures_give_a_report(edits: Vec<u8>) {
        let streams = ["process.lkl", "launch.lkl"].map(|name| parse(&frames::edited(&bytes(name), &edits)));
        prop_assert!(!report(&Job::of(streams)).summary.is_empty());
    }
}
