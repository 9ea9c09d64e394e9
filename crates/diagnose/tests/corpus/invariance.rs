//! What has nothing to do with a finding does not change it. Each test edits the generated programs' recordings.

use leakline_diagnose::{Job, Settings};
use leakline_recording::{Holder, HolderKind, Hop, Meter, Metered, Path, Reading, Stream};
use leakline_report::{Finding, Verdict};
use rayon::prelude::*;

use crate::stored::{ALL, Stored, is_near, report};

const ADDED: &str = "added";
const PER_STEP: i64 = 300_000;

fn is_same(one: &Finding, other: &Finding) -> bool {
    let has_its_rate = is_near(other.bytes_per_step, one.bytes_per_step.unwrap(), 1.05);
    has_its_rate && (one.kind, &one.location, one.proven_bytes) == (other.kind, &other.location, other.proven_bytes)
}

/// Fails unless each recording has the same findings after `edit`, leaving aside those about the added holder.
fn assert_unchanged_by(
    edit: impl Fn(&Stored, &mut Stream) + Sync,
    also: impl Fn(&Stored, &[Finding], &[Finding]) -> bool + Sync,
) {
    let generated: Vec<&Stored> = ALL.iter().filter(|it| it.archive == "generated").collect();
    assert!(generated.len() >= 100);
    let has_changed = |stored: &&&Stored| {
        let mut streams = stored.streams.clone();
        streams.iter_mut().filter(|stream| stream.process.is_some()).for_each(|stream| edit(stored, stream));
        let (before, after) =
            (report(&stored.job, &Settings::default()), report(&Job::of(streams), &Settings::default()));
        let others: Vec<&Finding> = after.findings.iter().filter(|it| it.holder.as_deref() != Some(ADDED)).collect();
        let is_unchanged =
            before.findings.len() == others.len() && before.findings.iter().zip(others).all(|(a, b)| is_same(a, b));
        !(is_unchanged && after.verdict != Verdict::Inconclusive && also(stored, &before.findings, &after.findings))
    };
    let changed: Vec<&str> = generated.par_iter().filter(has_changed).map(|it| it.name.as_str()).collect();
    assert_eq!(changed, [""; 0]);
}

/// The times of its steps.
fn step_times(stream: &Stream) -> Vec<u64> {
    let mut times: Vec<u64> =
        stream.ticks.iter().filter(|it| stream.loops[&it.loop_id].counts).map(|it| it.micros).collect();
    times.sort_unstable();
    times
}

/// Adds to the host's memory. `bytes` gets a step and the number of steps.
fn add_to_floor(stream: &mut Stream, bytes: impl Fn(i64, i64) -> i64) {
    let times = step_times(stream);
    let at = |micros: u64| bytes(times.partition_point(|&time| time <= micros) as i64, times.len() as i64);
    stream.ticks.iter_mut().for_each(|tick| tick.floor.heap += at(tick.micros));
    for gauge in &mut stream.gauges {
        let added = at(gauge.micros);
        gauge.live.heap += added;
        gauge.resident.anonymous = gauge.resident.anonymous.saturating_add_signed(added);
        gauge.malloc = gauge.malloc.map(|(used, free)| (used.saturating_add_signed(added), free));
    }
}

/// A sound program has few censuses or none, and one with another holder would have had more.
fn has_censuses(stream: &Stream) -> bool {
    stream.investigations.len() > 3
}

/// Adds a collection that gains an item at each step, as each census and a meter would have seen it.
fn add_holder(stream: &mut Stream, capacity: Option<u64>) {
    if !has_censuses(stream) {
        return;
    }
    add_to_floor(stream, |step, _| step * PER_STEP);
    let times = step_times(stream);
    let step = |micros: u64| times.partition_point(|&time| time <= micros) as i64;
    let (meter, first_seen) = (u32::MAX, stream.investigations[1].micros);
    stream.meters.push(Meter { id: meter, of: Metered::Items(ADDED.to_owned()) });
    for readings in stream.readings.iter_mut().filter(|readings| readings.micros > first_seen) {
        readings.values.push(Reading { meter, value: step(readings.micros) });
    }
    for investigation in &mut stream.investigations {
        let Some(since) = investigation.since else { continue };
        let (items, items_added) = (step(investigation.micros), step(investigation.micros) - step(since));
        investigation.holders.push(Holder {
            key: ADDED.to_owned(),
            kind: HolderKind::Collection,
            path: Path { hops: vec![Hop::Name(ADDED.to_owned())], ..Path::default() },
            members: 1,
            items: items as u64,
            items_added,
            capacity,
            bytes: items * PER_STEP,
            growth: items_added * PER_STEP,
            ..Holder::default()
        });
    }
}

#[test]
fn a_variable_may_have_the_name_that_a_library_uses() {
    for name in ["all_preds", "_waiters", "_forward_hooks", "figs", "maxsize"] {
        let rename = |stored: &Stored, stream: &mut Stream| {
            let holders = stream.investigations.iter_mut().flat_map(|it| &mut it.holders);
            for hop in holders.flat_map(|holder| &mut holder.path.hops) {
                if let Hop::Name(own) | Hop::Captured(own) = hop
                    && *own == stored.answer.holder
                {
                    name.clone_into(own);
                }
            }
        };
        assert_unchanged_by(rename, |_, before, after| before.iter().zip(after).all(|(a, b)| a.help == b.help));
    }
}

#[test]
fn unrelated_releases_change_no_finding() {
    let tables = |step: i64, steps: i64| 30_000_000 * (i64::from(step < steps / 3) + i64::from(step < steps - 4));
    assert_unchanged_by(|_, stream| add_to_floor(stream, tables), |_, _, _| true);
}

#[test]
fn noise_changes_no_finding() {
    let noise = |step: i64, _| fastrand::Rng::with_seed(step as u64).i64(0..16_000_000);
    assert_unchanged_by(|_, stream| add_to_floor(stream, noise), |_, _, _| true);
}

#[test]
fn a_bounded_buffer_that_is_filling_changes_no_finding() {
    let add = |_: &Stored, stream: &mut Stream| add_holder(stream, Some(1000));
    assert_unchanged_by(add, |_, before, after| before.len() == after.len());
}

#[test]
fn a_second_leak_is_found_at_its_own_rate_and_changes_no_other_finding() {
    let add = |_: &Stored, stream: &mut Stream| add_holder(stream, None);
    let is_added =
        |it: &Finding| it.holder.as_deref() == Some(ADDED) && is_near(it.bytes_per_step, PER_STEP as u64, 1.05);
    assert_unchanged_by(add, |stored, _, after| !stored.streams.iter().any(has_censuses) || after.iter().any(is_added));
}
