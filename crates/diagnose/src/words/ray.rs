//! The names of Ray's workers.

use std::collections::BTreeSet;

use leakline_report::units;

use crate::job::Job;
use crate::judge::Cause;
use crate::process::Probed;
use crate::ray;

const MOST_NAMED: usize = 3;

pub(crate) const UNSEEN: &str = "no leak was seen, but Ray's workers were not followed";
pub(crate) const HOW_TO_FOLLOW: &str = "To follow the workers of a Ray cluster that is already running, pass \
    `LEAKLINE_SETTINGS` and `PYTHONPATH` on in the `env_vars` of the `runtime_env`, and record with `-o` in a folder that \
    all nodes share.";

/// "Ray actor `Embedder` named `busy`", for a worker that has one.
fn actor(process: &Probed) -> Option<String> {
    let role = process.id.ray.as_ref()?;
    let named = role.actor_name.as_ref().map(|name| format!(" named `{name}`")).unwrap_or_default();
    Some(format!("Ray actor `{}`{named}", role.actor_class.as_ref()?))
}

fn on_host(process: &Probed) -> String {
    process.id.host.as_ref().filter(|_| process.is_remote).map(|host| format!(" on {host}")).unwrap_or_default()
}

/// One process, told apart from all others.
pub(crate) fn process(process: &Probed) -> Option<String> {
    if process.id.ray.as_ref()?.is_driver {
        return Some("Ray driver".to_owned());
    }
    let what = actor(process).unwrap_or_else(|| "Ray worker".to_owned());
    Some(format!("{what} (pid {}{})", process.id.pid, on_host(process)))
}

/// The actors, tasks and driver that share a cause. None unless Ray runs them all.
pub(crate) fn sharing(group: &[Cause<'_>]) -> Option<String> {
    group.iter().all(|cause| cause.process.id.ray.is_some()).then_some(())?;
    // Not every worker need have had its line caught.
    let task = group.iter().filter(|cause| actor(cause.process).is_none()).find_map(task);
    let name = |cause: &Cause<'_>| match (actor(cause.process), task) {
        _ if !ray::is_worker(cause.process) => "Ray driver".to_owned(),
        (Some(actor), _) => actor,
        (None, Some(task)) => format!("Ray task `{task}`"),
        (None, None) => "Ray tasks".to_owned(),
    };
    let names = listed(&group.iter().map(name).collect());
    let processes: BTreeSet<*const Probed> = group.iter().map(|cause| std::ptr::from_ref(cause.process)).collect();
    Some(match processes.len() {
        1 => names + &on_host(group.first()?.process),
        count => format!("{names}, in {} processes", units::count(count as u64)),
    })
}

/// The outermost of the user's functions is the one that Ray called.
fn task<'a>(cause: &'a Cause<'_>) -> Option<&'a str> {
    ray::is_worker(cause.process).then_some(())?;
    cause.finding.stack.iter().find(|frame| frame.library.is_none())?.location.function.as_deref()
}

/// A node that lacks leakline or the folder leaves no trace, so the reader is told which did.
pub(crate) fn hosts_followed(job: &Job) -> Option<String> {
    let workers = || job.processes.iter().filter(|process| ray::is_worker(process));
    workers().any(|worker| worker.is_remote).then_some(())?;
    let hosts: BTreeSet<String> = workers().filter_map(|worker| worker.id.host.clone()).collect();
    let count = units::plural(hosts.len() as u64, "host");
    Some(format!("Ray's workers were followed on {count}: {}.", listed(&hosts)))
}

fn listed(names: &BTreeSet<String>) -> String {
    let first = names.iter().take(MOST_NAMED).map(String::as_str).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MOST_NAMED) {
        0 => first,
        rest => format!("{first} and {} more", units::count(rest as u64)),
    }
}
