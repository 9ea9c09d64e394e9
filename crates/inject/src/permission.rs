//! Says why the kernel has refused `ptrace`, and what would allow it.

use procfs::process::Process;

const CAP_SYS_PTRACE: u64 = 1 << 19;

/// What decides it. Whatever cannot be read is taken to allow it.
#[derive(Default)]
struct Facts {
    /// The pid and the name of a process that traces it already.
    tracer: Option<(i32, String)>,
    /// The job's user, unless it is leakline's.
    other_user: Option<u32>,
    is_root: bool,
    has_capability: bool,
    yama: u8,
    /// Whether seccomp filters leakline's system calls, as it does in most containers.
    is_filtered: bool,
}

pub(crate) fn explain(pid: u32) -> String {
    let status = |pid| Process::new(pid).and_then(|process| process.status()).ok();
    let (own, job) = (status(std::process::id() as i32), status(pid as i32));
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (user, tracer) = (own.as_ref().map(|it| it.euid), job.as_ref().and_then(|it| status(it.tracerpid)));
    advise(&Facts {
        tracer: tracer.map(|it| (it.tgid, it.name)),
        other_user: job.and_then(|it| [it.ruid, it.euid].into_iter().find(|&id| Some(id) != user)),
        is_root: user == Some(0),
        has_capability: own.as_ref().is_some_and(|it| it.capeff & CAP_SYS_PTRACE != 0),
        yama: yama.trim().parse().unwrap_or(0),
        is_filtered: own.is_some_and(|it| it.seccomp.is_some_and(|mode| mode != 0)),
    })
}

fn advise(facts: &Facts) -> String {
    const IN_A_CONTAINER: &str = "Start the container with `--cap-add SYS_PTRACE` (in Kubernetes, add `SYS_PTRACE` to its \
        capabilities), or attach as root from the host";
    let as_root = if facts.is_root { IN_A_CONTAINER } else { "Run leakline with `sudo`" };
    match facts {
        Facts { tracer: Some((pid, name)), .. } => {
            format!("process {pid} (`{name}`) is tracing it, and it can have only one tracer. End that one first")
        }
        Facts { yama: 3.., .. } => {
            "Yama forbids ptrace on this machine until it is rebooted with `kernel.yama.ptrace_scope` under 3"
                .to_owned()
        }
        Facts { other_user: Some(user), has_capability: false, .. } => {
            format!("it belongs to user {user}. {as_root}, or run leakline as that user")
        }
        Facts { yama: 1.., has_capability: false, .. } => format!(
            "Yama does not let one process trace another here. {as_root}, or have an administrator run \
            `sysctl kernel.yama.ptrace_scope=0`"
        ),
        Facts { is_filtered: true, .. } => {
            format!("a seccomp filter forbids ptrace here, as it may in a container. {IN_A_CONTAINER}")
        }
        Facts { has_capability: false, .. } => {
            format!("it has changed its user or its privileges, or has forbidden tracing. {as_root}")
        }
        _ => "a security module such as SELinux or AppArmor forbids ptrace; the kernel's audit log names the rule"
            .to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_gets_the_remedy_that_its_level_and_the_user_allow() {
        let advice = |yama, is_root| advise(&Facts { is_root, yama, ..Facts::default() });
        assert!(advice(1, false).contains("`sudo`") && advice(1, false).contains("ptrace_scope=0"));
        assert!(advice(2, true).contains("--cap-add SYS_PTRACE") && !advice(2, true).contains("`sudo`"));
        assert!(advice(3, true).contains("rebooted") && !advice(3, true).contains("--cap-add"));
    }

    #[test]
    fn yama_is_not_blamed_by_one_whom_it_lets_through() {
        assert!(advise(&Facts { yama: 1, has_capability: true, ..Facts::default() }).contains("SELinux"));
    }
}
