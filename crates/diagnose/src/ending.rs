//! How the program ended, and why, if it ran out of memory.

use leakline_recording::{Blind, DeviceGauge, OutOfMemory, Phase, Site};
use leakline_report::{Finding, Kind, Share, units};

use crate::Thresholds;
use crate::job::Job;
use crate::judge::Cause;
use crate::process::Probed;
use crate::space::Space;

const SIGKILL: i32 = 9;

/// Linux's signals from 1 on. The real-time ones that follow have only numbers.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

fn signal_name(signal: i32) -> String {
    let named = (1..).zip(SIGNALS).find_map(|(number, name)| (number == signal).then_some(name));
    named.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}

pub(crate) fn was_oom_kill(job: &Job) -> bool {
    let killed = |signal| signal == SIGKILL;
    job.launches.iter().filter_map(|launch| launch.exit).any(|exit| {
        let children = job.processes.iter().flat_map(|process| &process.stream.killed_children);
        // A shell reports its killed child as 128 plus the signal.
        exit.oom_kills > 0
            && (exit.signal.is_some_and(killed)
                || exit.code == Some(128 + SIGKILL)
                || children.into_iter().any(|it| killed(it.1)))
    })
}

/// Whether the main process was seen alive long after its last step, and ended well without a word of it.
pub(crate) fn lost_track(job: &Job, thresholds: &Thresholds) -> bool {
    let silent = job.leader().filter(|leader| leader.steps > 0 && leader.stream.end.is_none());
    silent.and_then(|leader| Some((leader, job.launch_of(leader)?))).is_some_and(|(leader, launch)| {
        let last = leader.active().to;
        let lifetime = last.saturating_sub(leader.id.micros) as f64;
        let patience = (thresholds.least_silence * 1e6).max(lifetime * thresholds.trimmed_share) as u64;
        let later = launch.surveys.iter().filter(|survey| survey.micros.saturating_sub(last) > patience);
        let was_killed =
            job.parent(leader).is_some_and(|it| it.stream.killed_children.iter().any(|it| it.0 == leader.id.pid));
        launch.exit.is_some_and(|exit| exit.code == Some(0))
            && later.flat_map(|survey| &survey.processes).any(|it| it.pid == leader.id.pid)
            && !was_killed
    })
}

/// None if everything ended normally.
pub(crate) fn describe(job: &Job) -> Option<String> {
    let at = |process: Option<&Probed>| match process
        .map(|it| job.served_by(it).map_or(it.steps, |main| main.step_at(it.active().to) as u64))
    {
        Some(step @ 1..) => format!(" at step {}", units::count(step)),
        _ => String::new(),
    };
    let killed = |signal| match signal {
        SIGKILL if was_oom_kill(job) => "was killed by the kernel for lack of memory (SIGKILL)".to_owned(),
        _ => format!("was killed by {}", signal_name(signal)),
    };
    let mut parts = Vec::new();
    // A launcher ends the survivors with SIGTERM, which says nothing of the cause.
    let children =
        job.processes.iter().flat_map(|parent| parent.stream.killed_children.iter().map(move |child| (parent, child)));
    let mut children = children.filter(|(_, child)| ![2, 13, 15].contains(&child.1));
    if let Some((child, signal)) =
        children.find_map(|(parent, &(pid, signal))| Some((job.process(&parent.id.launch, pid, u64::MAX)?, signal)))
    {
        parts.push(format!("{} {}{}", job.describe(child), killed(signal), at(Some(child))));
    }
    let leader = job.leader();
    let end = leader.and_then(|it| it.stream.end.as_ref());
    let failed = job
        .processes
        .iter()
        .filter(|it| it.steps > 0 || job.parent(it).is_none())
        .find_map(|it| Some((it, it.stream.end.as_ref()?.exception.as_deref()?)));
    let exit =
        job.launches.iter().map(|launch| launch.exit).max_by_key(|exit| exit.is_none_or(|exit| exit.code != Some(0)));
    parts.extend(match (exit, failed) {
        _ if end.is_some_and(|end| end.stopped.is_some()) => {
            Some(format!("leakline stopped the program after {}", units::plural(job.steps(), "step")))
        }
        (_, Some((process, "KeyboardInterrupt"))) => Some(format!("the program was interrupted{}", at(Some(process)))),
        (_, Some((process, exception))) => Some(format!("the program raised {exception}{}", at(Some(process)))),
        (Some(Some(exit)), None) => match (exit.signal, exit.code) {
            (Some(signal), _) => Some(format!("the program {}{}", killed(signal), at(leader))),
            (_, Some(code))
                if end.is_some_and(|end| end.abrupt) && leader.is_some_and(|it| job.parent(it).is_none()) =>
            {
                Some(format!("the program left through `os._exit({code})`{}", at(leader)))
            }
            (_, Some(code @ 1..)) => Some(format!("the program exited with status {code}{}", at(leader))),
            _ => None,
        },
        (Some(None), None) if end.is_none() => Some(format!(
            "the recording stops{}: the program is still running, or was killed along with leakline",
            at(leader)
        )),
        _ => None,
    });
    parts.into_iter().reduce(|first, second| format!("{first}; {second}"))
}

/// The failed device allocation that ended a process.
pub(crate) fn fatal_failure(job: &Job) -> Option<(&Probed, &OutOfMemory)> {
    let died_of_it = |process: &&Probed| {
        // A launcher's child passes its exception to the parent, so there only the order of events tells.
        let failed = job.launch_of(process).and_then(|launch| launch.exit).is_some_and(|exit| exit.code != Some(0));
        let came_last =
            process.stream.out_of_memory.as_ref().is_some_and(|failure| failure.micros > process.active().to);
        process
            .stream
            .end
            .as_ref()
            .is_some_and(|end| end.out_of_memory || (end.exception.is_none() && failed && came_last))
    };
    job.processes.iter().filter(died_of_it).find_map(|process| Some((process, process.stream.out_of_memory.as_ref()?)))
}

/// Why memory ran out, if it did and no leak is to blame.
pub(crate) fn shortage(job: &Job, causes: &[Cause<'_>], thresholds: &Thresholds) -> Option<Finding> {
    if let Some((process, failure)) = fatal_failure(job) {
        let leaked = causes
            .iter()
            .filter(|cause| matches!(cause.space, Space::Device(_)))
            .map(|cause| cause.rate * cause.process.steps as f64);
        let enough = (failure.requested as f64).min(failure.device.reserved as f64 * thresholds.trimmed_share);
        return (leaked.sum::<f64>() < enough.max(1.0)).then(|| on_device(process, failure, thresholds));
    }
    let raised = job.processes.iter().find(|it| it.stream.end.as_ref().is_some_and(|end| end.out_of_memory));
    let process = raised.or_else(|| job.leader().filter(|_| was_oom_kill(job))).filter(|_| causes.is_empty())?;
    let polled = process
        .stream
        .gauges
        .last()
        .and_then(|gauge| gauge.devices.first())
        .filter(|_| raised.is_some() && process.stream.blind.contains(&Blind::DeviceBlocks));
    let memory = process.name_of(polled.map_or(Space::Host, |device| Space::Device(device.index)));
    let (why, help) = too_big(process.steps, thresholds);
    let location = process.stream.peak.iter().find_map(|site| site.stack.first()).map(|frame| process.locate(frame));
    Some(Finding {
        kind: Kind::Peak,
        title: format!("{memory} memory ran out, with no growth from step to step"),
        memory: Some(memory),
        label: location.as_ref().map(|_| "had allocated the most at the last peak that was seen".to_owned()),
        location,
        why,
        help,
        ..Finding::default()
    })
}

fn too_big(steps: u64, thresholds: &Thresholds) -> (String, String) {
    let why = match steps {
        0..=1 => "It ran out before the first step was done, so the model, the data or one batch does not fit.",
        _ if (steps as f64) < thresholds.least_steps => {
            "It ran out too early for growth to be judged, so most likely one step does not fit."
        }
        _ => {
            "Earlier steps left nothing behind, so this one needed more than fits: a longer input, a larger batch, or a pass with gradients on."
        }
    };
    let help = "Make the step smaller: a smaller batch with gradient accumulation, a cap on input length, mixed precision, activation checkpointing, or `torch.no_grad()` for evaluation.";
    (why.to_owned(), help.to_owned())
}

fn on_device(process: &Probed, failure: &OutOfMemory, thresholds: &Thresholds) -> Finding {
    let DeviceGauge { index, allocated, reserved, .. } = failure.device;
    let known = process.stream.gauges.iter().flat_map(|gauge| &gauge.devices).chain([&failure.device]);
    let capacity = known.filter(|device| device.index == index).find_map(|device| device.capacity);
    let (name, request) = (process.name_of(Space::Device(index)), units::bytes(failure.requested));
    let (idle, unreserved) = (reserved.saturating_sub(allocated), capacity.unwrap_or(0).saturating_sub(reserved));
    let (kind, title, (why, help)) = if unreserved
        > failure.requested.saturating_add(thresholds.usual_outside_pytorch as u64)
    {
        let words = (
            format!("This process's PyTorch had reserved only {} of {}. Another process, or another library in this one, has at least {} of the rest.", units::bytes(reserved), units::bytes(capacity.unwrap_or(0)), units::bytes(unreserved - failure.requested)),
            "Look at `nvidia-smi` for other processes, such as an old run or a notebook. TensorFlow and JAX take most of a GPU unless told not to.".to_owned(),
        );
        (Kind::Native, format!("{name} refused {request}, because something else has its memory"), words)
    } else if idle >= failure.requested.max((reserved as f64 * thresholds.least_idle_share) as u64) {
        let words = (
            format!(
                "PyTorch had {} reserved and unused, but in pieces too small for this tensor, each pinned by a live one.",
                units::bytes(idle)
            ),
            "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or keep tensor sizes the same from step to step."
                .to_owned(),
        );
        (Kind::Fragmentation, format!("{name} refused {request}, because its free memory is fragmented"), words)
    } else {
        (
            Kind::Peak,
            format!("{name} refused {request} with {} in use: one step is too big", units::bytes(allocated)),
            too_big(process.steps, thresholds),
        )
    };
    let location = failure.stack.first().map(|frame| process.locate(frame));
    let (label, ranks) = (Some(format!("asked for {request}")), process.id.rank.into_iter().collect());
    Finding {
        kind,
        memory: Some(name),
        title,
        why,
        help,
        allocated_at: location.clone(),
        location,
        label,
        ranks,
        ..Finding::default()
    }
}

/// What filled memory, by the part of a step that allocated it.
pub(crate) fn shares(process: &Probed, sites: &[Site], causes: &[Cause<'_>]) -> Vec<Share> {
    let mut shares: Vec<Share> = Vec::new();
    for site in sites.iter().filter(|site| site.bytes > 0) {
        let memory = process.name_of(Space::of(site.memory));
        let location = site.stack.first().map(|frame| process.locate(frame));
        let kept = causes
            .iter()
            .map(|cause| &cause.finding)
            .find(|it| it.allocated_at.is_some() && it.allocated_at == location);
        let (what, location) = match (kept.and_then(|it| it.holder.as_ref()), site.phase) {
            (Some(holder), _) => (format!("kept by `{holder}`"), location),
            (_, Phase::Parameters) => ("parameters".to_owned(), None),
            (_, Phase::Backward) => ("gradients".to_owned(), None),
            (_, Phase::Optimizer) => ("optimizer state".to_owned(), None),
            (_, Phase::Forward) => ("activations".to_owned(), location),
            (_, Phase::Loader) => ("batches".to_owned(), location),
            (_, Phase::Other) => ("other tensors".to_owned(), location),
        };
        let share = Share { memory, what, location, bytes: site.bytes as u64 };
        match shares
            .iter_mut()
            .find(|it| (&it.memory, &it.what, &it.location) == (&share.memory, &share.what, &share.location))
        {
            Some(same) => same.bytes = same.bytes.saturating_add(share.bytes),
            None => shares.push(share),
        }
    }
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares
}
