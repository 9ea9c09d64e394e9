//! One job on several hosts, made from copies of a sample recording.

use std::path::Path;

use leakline_diagnose::{Job, Settings, diagnose};
use leakline_recording::{Launch, Process, RayRole, Stream, VERSION};
use leakline_report::Report;

fn sample(name: &str) -> Stream {
    Stream::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/format-{VERSION}/{name}"))).unwrap()
}

/// A process that leaks in a loop with no known end.
fn leaking(launch: &str, host: &str, ray: Option<RayRole>) -> Stream {
    let mut stream = sample("process.lkl");
    stream.gauges.iter_mut().for_each(|gauge| gauge.turns_left = None);
    stream.process = stream.process.map(|it| Process { launch: launch.into(), host: Some(host.into()), ray, ..it });
    stream
}

fn report(streams: impl IntoIterator<Item = Stream>) -> Report {
    diagnose(&Job::of(streams), &Settings::default(), &|_, _| false)
}

#[test]
fn actors_with_one_pid_on_two_hosts_are_told_apart() {
    let mut watcher = sample("launch.lkl");
    watcher.launch = watcher.launch.map(|it| Launch { launch: "job".into(), host: "head".into(), ..it });
    let actor = |name: &str, host| {
        let role = RayRole { is_driver: false, actor_class: Some("Embedder".into()), actor_name: Some(name.into()) };
        leaking("job", host, Some(role))
    };
    let one = report([watcher.clone(), actor("a", "node1")]);
    let both = report([watcher, actor("a", "node1"), actor("b", "node2")]);
    let (one_finding, finding) = (&one.findings[0], &both.findings[0]);
    assert_eq!(one_finding.process.as_deref(), Some("Ray actor `Embedder` named `a` on node1"));
    let names = "Ray actor `Embedder` named `a`, Ray actor `Embedder` named `b`, in 2 processes";
    assert_eq!(finding.process.as_deref(), Some(names));
    assert_eq!((finding.bytes_per_step, &finding.forecast), (one_finding.bytes_per_step, &one_finding.forecast));
    assert!(both.notes.iter().any(|note| note.text.contains("2 hosts: node1, node2")), "{:?}", both.notes);
}

#[test]
fn launches_on_one_host_fill_its_memory_together() {
    let steps_left = |second_host| {
        let report = report([leaking("first", "node1", None), leaking("second", second_host, None)]);
        report.findings[0].forecast.as_ref().and_then(|forecast| forecast.steps_left).unwrap() as f64
    };
    let ratio = steps_left("node2") / steps_left("node1");
    assert!((1.9..2.1).contains(&ratio), "{ratio}");
}
