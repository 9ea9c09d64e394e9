//! Puts the causes of all processes on one clock, and makes one finding of a cause that many share.

use std::collections::BTreeMap;

use leakline_report::{Considered, Note, units};

use crate::job::Job;
use crate::judge::{self, Cause, Remark};
use crate::peak::holders::Holder;
use crate::process::Probed;
use crate::space::Space;
use crate::step_loop::Window;
use crate::{Settings, forecast, ray, rounds, words};

pub(crate) struct Merged<'a> {
    /// Largest first.
    pub(crate) causes: Vec<Cause<'a>>,
    pub(crate) notes: Vec<Note>,
    pub(crate) doubts: Vec<String>,
    pub(crate) considered: Vec<Considered>,
    pub(crate) holders: Vec<Holder<'a>>,
}

pub(crate) fn all<'a>(job: &'a Job, settings: &'a Settings) -> Merged<'a> {
    let (mut all, mut remarks, mut doubts, mut considered) = (Vec::new(), Vec::<Remark>::new(), Vec::new(), Vec::new());
    let any_computes = job.has_run_a_model();
    let (mut recycled, mut holders) = (0f64, Vec::new());
    for process in job.processes.iter().filter(|process| process.steps as f64 >= settings.thresholds.least_steps) {
        let served = job.served_by(process);
        // A process that only prepares data, before or apart from the training, is meant to fill up.
        let prepares =
            any_computes && !process.computes() && served.is_none_or(|main| main.active().from > process.active().to);
        let is_recycled = served.is_some_and(|main| is_recycled(job, process, main, settings));
        let mut judgement = judge::process(process, settings);
        judgement.causes.retain(|cause| !prepares || ray::works_beside_a_model(job, process, cause.window));
        let prepares = prepares && judgement.causes.is_empty();
        considered.extend(judgement.considered.into_iter().map(|mut subject| {
            words::explanation::place(&mut subject, job.describe(process), prepares, is_recycled);
            subject
        }));
        holders.extend(judgement.holders);
        if prepares {
            continue;
        }
        for mut cause in judgement.causes {
            if is_recycled {
                recycled = recycled.max(cause.rate * process.steps as f64);
                continue;
            }
            let pace = served.map_or(1.0, |main| pace(process, main, cause.window));
            (cause.rate, cause.descriptors, cause.threads) =
                (cause.rate * pace, cause.descriptors * pace, cause.threads * pace);
            all.push(cause);
        }
        doubts.extend(judgement.doubts.into_iter().filter(|_| !is_recycled));
        for remark in judgement.remarks {
            remarks.extend(remarks.iter().all(|known| known.topic != remark.topic).then_some(remark));
        }
    }
    let mut notes: Vec<Note> = remarks.into_iter().map(|remark| remark.note).collect();
    notes.extend((recycled > 0.0).then(|| words::notes::recycled(recycled)));
    let forecasts: Vec<_> = all.iter().map(|cause| forecast::of(job, cause, &all, settings)).collect();
    let mut groups: BTreeMap<_, Vec<Cause<'_>>> = BTreeMap::new();
    for (mut cause, forecast) in all.into_iter().zip(forecasts) {
        cause.finding.forecast = forecast;
        let place = cause.finding.location.as_ref().map(|it| (it.file.clone(), it.line));
        let holder = cause.finding.holder.clone().filter(|_| place.is_none());
        groups.entry((cause.finding.kind, place, holder)).or_default().push(cause);
    }
    let mut merged: Vec<Cause<'_>> = groups.into_values().map(|group| merged(job, group)).collect();
    merged.sort_by(|one, other| other.rate.total_cmp(&one.rate));
    Merged { causes: merged, notes, doubts, considered, holders }
}

/// Whether the helper is one of a series, each of which takes its memory with it when it ends.
fn is_recycled(job: &Job, helper: &Probed, main: &Probed, settings: &Settings) -> bool {
    let (start, end) = (helper.id.micros, helper.active().to);
    let share = (main.step_at(end) - main.step_at(start)) / main.steps as f64;
    let is_sibling = |it: &&Probed| {
        it.id.launch == helper.id.launch && it.id.parent == helper.id.parent && it.stream.worker == helper.stream.worker
    };
    let in_turn =
        |it: &Probed| it.steps > 0 && (it.id.micros > end || (it.stream.end.is_some() && it.active().to < start));
    share < settings.thresholds.recycled_share && job.processes.iter().filter(is_sibling).any(in_turn)
}

/// The helper's steps for each of the main process's. It starts ahead, so the first of its steps are left out.
/// So are its last, if leakline has left the main process sooner.
fn pace(helper: &Probed, main: &Probed, window: Window) -> f64 {
    let from = window.from.max(main.main_loop().map_or(0, |it| it.window().from)).min(window.to);
    let to = window.to.min(main.stream.end.as_ref().map_or(u64::MAX, |end| end.micros));
    let steps = |process: &Probed| process.step_at(to) - process.step_at(from);
    if steps(main) >= 2.0 && steps(helper) > 0.0 { steps(helper) / steps(main) } else { 1.0 }
}

/// A server's workers share its requests, and Ray's share its calls, so their rates do not add up.
fn per_request(job: &Job, group: &[Cause<'_>]) -> Option<f64> {
    let shares = |it: &Probed| rounds::serves(it) || (ray::is_worker(it) && it.id.rank.is_none());
    group.iter().all(|cause| shares(cause.process) && job.served_by(cause.process).is_none()).then_some(())?;
    let workers: BTreeMap<*const Probed, u64> =
        group.iter().map(|cause| (std::ptr::from_ref(cause.process), cause.process.steps)).collect();
    let kept: f64 = group.iter().map(|cause| cause.rate * cause.process.steps as f64).sum();
    Some(kept / workers.values().sum::<u64>() as f64)
}

/// One line may keep memory on a device and on the host, and the two do not add up. This leaves each process the causes
/// in its fastest memory, and gives each of them the rates in the others.
fn in_fastest_memory(mut group: Vec<Cause<'_>>) -> Vec<Cause<'_>> {
    let mut rates: BTreeMap<*const Probed, BTreeMap<Space, f64>> = BTreeMap::new();
    for cause in &group {
        *rates.entry(cause.process).or_default().entry(cause.space).or_default() += cause.rate;
    }
    group.retain_mut(|cause| {
        let own = &rates[&std::ptr::from_ref(cause.process)];
        for (&space, &rate) in own.iter().filter(|(space, _)| **space != cause.space) {
            *cause.elsewhere.entry(space).or_default() += rate;
        }
        own.iter().max_by(|one, other| one.1.total_cmp(other.1)).is_some_and(|(space, _)| *space == cause.space)
    });
    group
}

fn merged<'a>(job: &Job, group: Vec<Cause<'a>>) -> Cause<'a> {
    let soonest = group.iter().filter_map(|cause| cause.finding.forecast.clone()).min_by_key(|it| it.steps_left);
    let mut group = in_fastest_memory(group);
    // Workers' rates add up. Ranks' do not: each is a job of its own size, most often on a device of its own.
    let mut by_rank: BTreeMap<Option<u32>, (f64, u64)> = BTreeMap::new();
    for cause in &group {
        let sums = by_rank.entry(cause.process.id.rank).or_default();
        *sums = (sums.0 + cause.rate, sums.1.saturating_add(cause.finding.proven_bytes.unwrap_or(0)));
    }
    let (rate, proven) = by_rank.values().copied().max_by(|one, other| one.0.total_cmp(&other.0)).unwrap_or_default();
    let rate = per_request(job, &group).unwrap_or(rate);
    let ranks: Vec<u32> = by_rank.keys().flatten().copied().collect();
    let mut pids: Vec<_> = group.iter().map(|cause| (&cause.process.id.launch, cause.process.id.pid)).collect();
    pids.sort_unstable();
    pids.dedup();
    let each = (pids.len() / by_rank.len()).max(1) as u64;
    let best = (0..group.len())
        .max_by_key(|&at| (group[at].finding.holder.is_some(), group[at].finding.proven_bytes))
        .unwrap_or(0);
    let on_ray = words::ray::sharing(&group);
    let mut cause = group.swap_remove(best);
    let helpers = match (
        cause.process.stream.worker,
        job.served_by(cause.process).is_some() || (ranks.is_empty() && job.parent(cause.process).is_some()),
    ) {
        (true, _) => Some(units::plural(each, "DataLoader worker")),
        (false, true) if each == 1 => Some(job.describe(cause.process)),
        (false, true) => Some(format!("{each} child processes")),
        (false, false) => None,
    };
    let on_ranks = match &ranks[..] {
        [] => None,
        [rank] => Some(format!("rank {rank}")),
        few @ ([_, _] | [_, _, _]) => {
            Some(format!("each of ranks {}", few.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")))
        }
        many => Some(format!("each of {} ranks", units::count(many.len() as u64))),
    };
    cause.rate = rate;
    let main = job.served_by(cause.process).unwrap_or(cause.process);
    words::tell_rate(&mut cause, main);
    words::tell_rates_elsewhere(&mut cause);
    cause.finding.since_step = Some(main.step_at(cause.window.from) as u64);
    let seconds_each = forecast::seconds_per_step(cause.process, main, cause.window);
    let finding = &mut cause.finding;
    finding.bytes_per_second = (rate >= 1.0 && seconds_each > 0.0).then(|| rate / seconds_each);
    finding.process = match on_ray {
        Some(names) => Some(on_ranks.map_or_else(|| names.clone(), |ranks| format!("{ranks} ({names})"))),
        None => helpers.into_iter().chain(on_ranks).reduce(|helpers, ranks| format!("{helpers} of {ranks}")),
    };
    finding.ceiling_bytes = finding.ceiling_bytes.map(|ceiling| ceiling.saturating_mul(each));
    finding.bytes_per_step = (rate >= 1.0).then_some(rate as u64);
    finding.proof = finding
        .proof
        .take()
        .map(|proof| if each > 1 && proven > 0 { format!("in one of them, {proof}") } else { proof });
    (finding.proven_bytes, finding.forecast, finding.ranks) = ((proven > 0).then_some(proven), soonest, ranks);
    cause
}
