//! The peak of the memory that matters most, from the best evidence that the recording has of it.

pub(crate) mod holders;
mod memories;

use std::cmp::Reverse;

use leakline_peak::{Explanation, Holding, Measured, Setting, StandIn, StepStart};
use leakline_recording::closeup::Refused;
use leakline_recording::{Closeup, OutOfMemory};
use leakline_report::{Note, Peak, Remedy, Share, units};

use self::holders::Holder;
use self::memories::Whole;
use crate::job::Job;
use crate::process::Probed;
use crate::shortage;
use crate::space::Space;

/// A close-up stands for the peak unless the sites were seen at this many times its bytes.
const MISSED: f64 = 1.15;
/// One that has a whole step is chosen over one that has not, unless that has this many times its bytes.
const FOR_WHOLE: f64 = 1.01;

pub(crate) struct Explained {
    pub(crate) peak: Peak,
    /// Of every memory that was looked at.
    pub(crate) shares: Vec<Share>,
    pub(crate) remedies: Vec<Remedy>,
    pub(crate) notes: Vec<Note>,
    /// What the host's shares add up to.
    pub(crate) host_bytes: Option<u64>,
}

/// One memory of one process.
#[derive(Clone, Copy)]
struct Subject<'a> {
    job: &'a Job,
    process: &'a Probed,
    /// None for the host.
    device: Option<u8>,
    failure: Option<&'a OutOfMemory>,
    ran_out: bool,
}

fn subject(job: &Job) -> Option<Subject<'_>> {
    if let Some((process, failure)) = shortage::fatal_failure(job) {
        return Some(Subject {
            job,
            process,
            device: Some(failure.device.index),
            failure: Some(failure),
            ran_out: true,
        });
    }
    if let Some(process) = shortage::short_of_host_memory(job) {
        return Some(Subject { job, process, device: None, failure: None, ran_out: true });
    }
    let has_closeups = |it: &Probed| !it.stream.closeups.is_empty() || it.closeups_in.is_some();
    let has_tensors = |it: &&Probed| !it.stream.worker && (has_closeups(it) || !it.stream.peak.is_empty());
    let fullest = |process: &'_ Probed| {
        let devices = process.stream.gauges.last().into_iter().flat_map(|gauge| &gauge.devices);
        devices.filter(|it| it.peak > 0).map(|it| (it.peak, Reverse(it.index))).max()
    };
    let process = job
        .processes
        .iter()
        .rev()
        .filter(has_tensors)
        .max_by_key(|it| (fullest(it), it.computes(), it.most_resident()))?;
    Some(Subject { job, process, device: fullest(process).map(|(_, index)| index.0), failure: None, ran_out: false })
}

/// The one whose peak is explained.
pub(crate) fn process(job: &Job) -> Option<&Probed> {
    subject(job).map(|it| it.process)
}

/// `holders` are those that the judge found, in any process.
pub(crate) fn explain(job: &Job, holders: Vec<Holder<'_>>) -> Option<Explained> {
    let subject = subject(job)?;
    let mut holders: Vec<_> = holders.into_iter().filter(|it| std::ptr::eq(it.process, subject.process)).collect();
    holders.extend(holders::leftovers(subject.process));
    let holdings: Vec<Holding> = holders.iter().map(|it| it.holding.clone()).collect();
    let Explanation { mut peak, mut shares, mut remedies, held, unwritten, state_to_come, .. } =
        subject.explain(&holdings)?;
    let mut notes = Vec::new();
    for (holder, held) in holders.into_iter().zip(held) {
        if let Some(told) = holder.tell(held, peak.tensor_bytes) {
            notes.extend(told.note);
            remedies.extend(told.remedy);
            peak.held_for_nothing.extend(told.finding);
        }
    }
    remedies.sort_by_key(|remedy| Reverse(remedy.saves_bytes));
    if leakline_peak::is_worth_it(unwritten, peak.tensor_bytes) {
        let amount = units::bytes(unwritten);
        notes.push(Note::new(format!(
            "Tensors have another {amount} that was never written to, and so takes no memory yet."
        )));
    }
    if leakline_peak::is_worth_it(state_to_come, peak.tensor_bytes) {
        let amount = units::bytes(state_to_come);
        notes.push(Note::new(format!(
            "The optimizer made its state after this peak, so each later step will take {amount} more. Run two steps to see that."
        )));
    }
    let mut host_bytes = subject.device.is_none().then_some(peak.bytes);
    let host = Subject { device: None, failure: None, ran_out: false, ..subject };
    if let Some(host) = subject.device.filter(|_| !subject.ran_out).and_then(|_| host.explain(&holdings)) {
        host_bytes = Some(host.peak.bytes);
        shares.extend(host.shares);
    }
    peak.rank = subject.process.id.rank;
    Some(Explained { peak, shares, remedies, notes, host_bytes })
}

impl Subject<'_> {
    /// With what is no tensor.
    fn explain(&self, holdings: &[Holding]) -> Option<Explanation> {
        let (process, whole) = (self.process, Whole::of(self)?);
        let setting = |closeup: Option<&Closeup>, refusal: Option<Refused>| Setting {
            device: self.device,
            memory: process.name_of(self.device.map_or(Space::Host, Space::Device)),
            steps: closeup.map(|closeup| steps(process, closeup)).unwrap_or_default(),
            refusal,
            ran_out: self.ran_out,
            is_building: process.stopped_while_building(),
            room: whole.room(),
            most_bytes: whole.most_in_tensors().filter(|_| !self.ran_out),
            holdings,
            locate: Box::new(|frame| process.locate(frame)),
        };
        let (closeups, plain) = (&process.stream.closeups, setting(None, None));
        let stand_in = |sites| StandIn::of(sites, closeups.last(), &plain);
        let mut explanation = if let Some(failure) = self.failure {
            let has_it = |closeup: &&Closeup| closeup.refusal.is_some_and(|it| it.micros == failure.micros);
            if let Some(closeup) = closeups.iter().find(has_it) {
                Measured::of(closeup, &setting(Some(closeup), closeup.refusal)).explain(&[])
            } else {
                let mut explanation = stand_in(&failure.sites).measure(&plain).explain(&[]);
                explanation.peak.location = failure.stack.first().map(|frame| process.locate(frame));
                explanation
            }
        } else {
            let all = process.stream.lesser_closeups.iter().chain(closeups);
            let settings: Vec<Setting<'_>> = all.clone().map(|closeup| setting(Some(closeup), None)).collect();
            let each = all.zip(&settings).map(|(closeup, setting)| Measured::of(closeup, setting));
            explain_best(each.collect(), &stand_in(&process.stream.peak).measure(&plain))
        };
        whole.complete(&mut explanation);
        (explanation.peak.tensor_bytes > 0 || self.failure.is_some()).then_some(explanation)
    }
}

fn explain_best(mut closeups: Vec<Measured<'_>>, sites: &Measured<'_>) -> Explanation {
    closeups.sort_by_key(|it| (it.bytes() as f64 * if it.is_whole() { FOR_WHOLE } else { 1.0 }) as u64);
    match closeups.split_last() {
        Some((best, others)) if best.bytes_with_workspace() as f64 * MISSED >= sites.bytes() as f64 => {
            best.explain(others)
        }
        _ => sites.explain(&[]),
    }
}

fn steps(process: &Probed, closeup: &Closeup) -> Vec<StepStart> {
    let counts = |id| process.stream.loops.get(&id).is_some_and(|it| it.counts && (it.computes || !process.computes()));
    let turns = closeup.turns.iter().filter(|turn| counts(turn.loop_id));
    let mut steps: Vec<StepStart> =
        turns.map(|it| StepStart { at: it.at, number: process.step_at(it.micros).round() as u64 }).collect();
    // A close-up may begin in the middle of a step.
    if process.steps > 0 && closeup.micros >= process.active().from {
        steps.push(StepStart { at: 0, number: process.step_at(closeup.micros) as u64 });
    }
    steps.sort_by_key(|step| step.at);
    steps
}
