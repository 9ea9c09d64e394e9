//! A device's totals, what filled it, and its timeline.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leakline_report::{Device, Series, Share, Timeline};

use super::Subject;
use crate::analysis::history::NEVER;
use crate::stacks::{Role, StackId};

const MAX_SHARES: usize = 12;

pub(super) fn device(subject: &Subject) -> Device {
    let history = &subject.analysis.history;
    let allocated = subject.device.live_blocks().map(|block| block.size).sum();
    Device {
        name: subject.name.clone(),
        allocated,
        reserved: subject.device.reserved(),
        peak: history.allocated.iter().max().filter(|_| !history.lacks_frees).map(|&peak| peak.max(allocated)),
        ..Device::default()
    }
}

/// What was alive when memory ran out, or else at its peak.
pub(super) fn shares(subject: &Subject) -> Vec<Share> {
    let Subject { analysis, stacks, .. } = subject;
    let history = &analysis.history;
    let peak = history.allocated.iter().enumerate().max_by_key(|&(_, bytes)| bytes).map_or(0, |(at, _)| at);
    let at = analysis.failure.as_ref().map_or(peak, |failure| failure.at);
    let leaking = analysis.leaking_stacks();

    let mut bytes = BTreeMap::<_, u64>::new();
    for (stack, size, died) in history.alive_at(at) {
        let what = match stacks.role(stack) {
            _ if leaking.contains(&stack) && died == NEVER => "leaked tensors",
            _ if stack == StackId::UNKNOWN => "tensors with no recorded line",
            Role::Parameters => "parameters",
            Role::Optimizer if died == NEVER => "optimizer state",
            Role::Optimizer => "optimizer temporaries",
            Role::Backward => "gradients and backward workspace",
            Role::Forward => "activations",
            Role::Other => "tensors",
        };
        *bytes.entry((what, stacks.line(stack))).or_default() += size;
    }
    let mut parts: Vec<_> = bytes.into_iter().collect();
    parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
    if parts.len() > MAX_SHARES {
        let rest = parts.drain(MAX_SHARES - 1..).map(|(_, bytes)| bytes).sum();
        parts.push((("tensors from other lines", None), rest));
        parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
    }
    let share = |((what, line), bytes): ((&str, Option<_>), u64)| Share {
        memory: subject.name.clone(),
        what: what.to_owned(),
        module: None,
        location: line.map(|line| stacks.frame_location(line)),
        bytes,
    };
    parts.into_iter().map(share).collect()
}

pub(super) fn timeline(subject: &Subject) -> Option<Timeline> {
    let analysis = &subject.analysis;
    let history = &analysis.history;
    if history.allocations.len() <= 1 || history.lacks_frees {
        return None;
    }
    // Each point stands for the events from its start to the next point's.
    let (unit, points): (_, Vec<(usize, usize)>) = match analysis.main_loop() {
        Some(found) => ("step", thinned((1..).zip(found.marks.iter().copied()), found.marks.len())),
        None => ("event", thinned((0..).map(|at| (at, at)), history.allocated.len())),
    };
    let mut parts = ["kept through the step", "used within the step", "reserved but free"]
        .map(|name| Series { name: name.to_owned(), bytes: Vec::new() });
    let ends = points.iter().skip(1).map(|&(_, start)| start).chain([history.allocated.len()]);
    for (&(_, start), end) in points.iter().zip(ends) {
        let (floor, peak) =
            (*history.allocated[start..end].iter().min()?, *history.allocated[start..end].iter().max()?);
        let reserved = *history.reserved[start..end].iter().max()?;
        for (part, bytes) in parts.iter_mut().zip([floor, peak - floor, reserved.saturating_sub(peak)]) {
            part.bytes.push(bytes);
        }
    }
    if unit == "event" {
        "allocated".clone_into(&mut parts[0].name);
        "briefly allocated".clone_into(&mut parts[1].name);
    }
    let main_index = analysis.leaks.first().map(|leak| leak.loop_index);
    let leaks = analysis.leaks.iter().filter(|leak| Some(leak.loop_index) == main_index);
    Some(Timeline {
        process: "main process".to_owned(),
        memory: subject.name.clone(),
        unit: unit.to_owned(),
        x: points.iter().map(|&(x, _)| x as f64).collect(),
        parts: parts.into(),
        growth: leaks.map(|leak| leak.bytes_per_step).reduce(|a, b| a + b),
        limit_bytes: analysis.failure.as_ref().map(|failure| failure.shortage.reach()),
        ..Timeline::default()
    })
}

fn thinned<T>(points: impl Iterator<Item = T>, count: usize) -> Vec<T> {
    points.take(count).step_by(count.div_ceil(Timeline::MAX_POINTS)).collect()
}
