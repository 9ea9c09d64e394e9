//! How the program ended.

use leakline_recording::LimitKind;
use leakline_report::units;

use crate::Thresholds;
use crate::job::Job;
use crate::process::Probed;

const SIGKILL: i32 = 9;
/// A limit that was this full when the recording stopped is worth a mention. No verdict depends on it.
const NEARLY_FULL_PERCENT: u64 = 80;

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

/// Of a job with a launch for each task, the one that the kernel killed. The others fail only for the lack of it.
pub(crate) fn oom_killed_task(job: &Job) -> Option<&Probed> {
    (job.launches.len() > 1).then_some(())?;
    job.launches.iter().find_map(|stream| {
        stream.exit.filter(|exit| exit.oom_kills > 0 && exit.signal == Some(SIGKILL))?;
        let launch = stream.launch.as_ref()?;
        job.process(&launch.launch, launch.pid, u64::MAX)
    })
}

/// Whether neither the program nor the `leakline` process has recorded an end.
pub(crate) fn is_unfinished(job: &Job) -> bool {
    let principal = job.principal();
    let launch = principal.and_then(|it| job.launch_of(it)).or(job.launches.first());
    principal.is_none_or(|it| it.stream.end.is_none()) && launch.is_some_and(|it| it.exit.is_none())
}

/// A scheduler that kills a whole job for its memory leaves nobody to record why.
fn last_fullness(job: &Job) -> Option<String> {
    let readings = job.processes.iter().filter(|it| it.stream.end.is_none()).filter_map(|it| it.stream.limits.last());
    let limits = readings.flat_map(|it| &it.limits).filter(|limit| limit.kind == LimitKind::Cgroup);
    let limit = limits.min_by_key(|limit| limit.headroom())?;
    let percent = limit.used.saturating_mul(100).checked_div(limit.capacity)?;
    (percent >= NEARLY_FULL_PERCENT).then(|| {
        format!("; at the last reading it had used {percent}% of its cgroup's {}", units::bytes(limit.capacity))
    })
}

/// Whether the main process was seen alive long after its last step, and ended well without a word of it.
pub(crate) fn lost_track(job: &Job, thresholds: &Thresholds) -> bool {
    let silent = job.principal().filter(|leader| leader.steps > 0 && leader.stream.end.is_none());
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
        _ if process.is_some_and(Probed::stopped_while_building) => " while it built its model".to_owned(),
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
    let task = oom_killed_task(job);
    parts.extend(task.map(|task| format!("{} {}{}", job.describe(task), killed(SIGKILL), at(Some(task)))));
    let (leader, principal) = (job.leader(), job.principal());
    let end = principal.and_then(|it| it.stream.end.as_ref());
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
        _ if task.is_some() => None,
        (Some(Some(exit)), None) => match (exit.signal, exit.code) {
            (Some(signal), _) => Some(format!("the program {}{}", killed(signal), at(leader))),
            (_, Some(code))
                if end.is_some_and(|end| end.abrupt) && principal.is_some_and(|it| job.parent(it).is_none()) =>
            {
                Some(format!("the program left through `os._exit({code})`{}", at(leader)))
            }
            (_, Some(code @ 1..)) => Some(format!("the program exited with status {code}{}", at(leader))),
            // leakline is not the parent of a job that it has attached to, and so learns no more.
            (None, None) if job.was_attached_to() && !exit.detached => Some(format!(
                "the program {}{}",
                if end.is_some() { "ended" } else { "was killed or crashed" },
                at(leader)
            )),
            _ => None,
        },
        (Some(None), None) if end.is_none() => Some(format!(
            "the recording stops{}: the program is still running, or was killed along with leakline{}",
            at(leader),
            last_fullness(job).unwrap_or_default()
        )),
        _ => None,
    });
    parts.into_iter().reduce(|first, second| format!("{first}; {second}"))
}
