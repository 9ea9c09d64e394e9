//! A device's totals, and its timeline.

use leakline_report::{Device, Series, Timeline};

use super::Subject;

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
