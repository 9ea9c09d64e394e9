//! Reports such as each command makes. The figures are invented.

// With a path, since the gallery reads this file from another folder.
#[path = "samples/transformer.rs"]
mod transformer;

use leakline_report::{
    Cleared, Device, Finding, Forecast, Hop, Kind, Ledger, LibraryGrowth, Location, Note, Peak, Report, Series, Share,
    Timeline, Verdict,
};

pub(crate) use transformer::transformer;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Text that would end a script, a code span or a fence, clear a terminal, and reverse the line.
pub(crate) const AWKWARD: &str = "</script><b id=\"x\">`` ``` `a` [link](x) *&amp;* \u{1b}[2J\u{202e}\n# é漢";

pub(crate) fn all() -> [(&'static str, Report); 6] {
    [
        ("leaking", leaking()),
        ("healthy", healthy()),
        ("ranks", ranks()),
        ("snapshot", snapshot()),
        ("check", check()),
        ("awkward", filled_with(AWKWARD)),
    ]
}

/// Those with `at_peak`.
pub(crate) fn peaks() -> [(&'static str, Report); 3] {
    [
        ("transformer", transformer()),
        ("transformer-out-of-memory", transformer_out_of_memory()),
        ("transformer-awkward", with_every_string(transformer(), AWKWARD)),
    ]
}

pub(crate) fn line(file: &str, line: u32, function: &str, source: &str) -> Location {
    let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Location { file: file.into(), line, function: known(function), source: known(source), ..Location::default() }
}

fn hop(name: &str, detail: Option<&str>, suspect: bool) -> Hop {
    Hop { name: name.into(), detail: detail.map(Into::into), suspect }
}

fn share(memory: &str, what: &str, location: Option<Location>, mib: u64) -> Share {
    Share { memory: memory.into(), what: what.into(), module: None, location, bytes: mib * MIB }
}

/// Each part is a name, the MiB that it holds once warm, and the KiB that it gains in a step.
fn timeline(memory: &str, steps: u64, parts: &[(&str, u64, u64)]) -> Timeline {
    let warm_up = steps / 15;
    let x: Vec<u64> = (0..=steps).step_by(steps as usize / 120).collect();
    let series = |&(name, mib, kib_per_step): &(&str, u64, u64)| {
        let bytes = x.iter().map(|&step| {
            let held = mib * MIB * (warm_up + 2 * step.min(warm_up)) / (3 * warm_up);
            held + held / 2000 * ((step * step + mib) % 23) + step * kib_per_step * 1024
        });
        Series { name: name.into(), bytes: bytes.collect() }
    };
    let growth = parts.iter().map(|part| part.2 * 1024).sum::<u64>();
    Timeline {
        process: "main process".into(),
        memory: memory.into(),
        unit: "step".into(),
        x: x.iter().map(|&step| step as f64).collect(),
        parts: parts.iter().map(series).collect(),
        warm_up: Some(warm_up as f64),
        growth: (growth > 0).then_some(growth as f64),
        limit_bytes: Some(if memory == "host" { 24 * GIB } else { 80 * GIB }),
        ..Timeline::default()
    }
}

fn host(tensor_kib_per_step: u64) -> Timeline {
    let parts = [
        ("file cache", 120, 0),
        ("Python objects", 96, 0),
        ("other live heap", 150, 0),
        ("unexplained", 18, 0),
        ("tensors", 190, tensor_kib_per_step),
    ];
    timeline("host", 240, &parts)
}

fn run(verdict: Verdict, summary: &str) -> Report {
    let versions = [("leakline", "0.1.0"), ("python", "3.12.4"), ("torch", "2.11.0")];
    Report {
        subject: "train.py --epochs 3".into(),
        versions: versions.map(|(name, version)| (name.into(), version.into())).into(),
        steps: Some(240),
        seconds: Some(74.0),
        step_loop: Some(line("train.py", 52, "main", "for images, labels in loader:")),
        ..Report::new(verdict, summary)
    }
}

fn skip_connections() -> Finding {
    Finding {
        kind: Kind::Tensor,
        memory: Some("host".into()),
        bytes_per_step: Some(3 * MIB),
        holder: Some("main() -> model.encoder.skip_conn".into()),
        location: Some(line("model.py", 19, "Encoder.forward", "            self.skip_conn.append(x)  # for decoding")),
        allocated_at: Some(line("model.py", 18, "Encoder.forward", "            x = stage(x)")),
        proven_bytes: Some(716 * MIB),
        title: "host memory grows 3.0 MiB per step".into(),
        label: Some("adds 3 tensors each step, and nothing removes them".into()),
        path: vec![
            hop("main()", None, false),
            hop("model.encoder.skip_conn", Some("list of 720"), true),
            hop("Tensor[8, 16, 64, 64]", None, false),
            hop("grad_fn", None, false),
        ],
        proof: Some("releasing this list frees 716 MiB, 99% of the growth".into()),
        why: "The list belongs to the module, so it outlives the call to `forward()`. Every step adds its \
            activations, and those of all earlier steps stay alive."
            .into(),
        help: "build the list inside `forward()` and return it; `leakline fix` shows the patch".into(),
        forecast: Some(Forecast {
            limit: "RAM".into(),
            limit_bytes: Some(24 * GIB),
            steps_left: Some(7760),
            seconds_left: Some(2390.0),
        }),
        patch: Some(
            "--- a/model.py\n+++ b/model.py\n@@ -16,2 +16,3 @@\n     def forward(self, x):\n\
            +        self.skip_conn = []\n         for stage in self.stages:\n"
                .into(),
        ),
        ..Finding::default()
    }
}

pub(crate) fn leaking() -> Report {
    let flat = |name: &str| LibraryGrowth { name: name.into(), bytes_per_step: 0 };
    Report {
        findings: vec![skip_connections()],
        peak_bytes: Some(1298 * MIB),
        peak: vec![
            share("host", "`model.encoder.skip_conn`", None, 720),
            share("host", "optimizer state", None, 90),
            share("host", "parameters", None, 45),
            share("host", "gradients", None, 45),
        ],
        ledger: Some(Ledger {
            resident: 699 << 20,
            tensors: 672 << 20,
            python_objects: 90_000,
            freed_not_returned: 21 << 20,
            unexplained: (6 << 20) - 90_000,
            ..Ledger::default()
        }),
        cleared: Some(Cleared {
            libraries: vec![flat("cv2"), flat("matplotlib"), flat("tqdm")],
            gc_collect_helps: Some(false),
            empty_cache_helps: Some(false),
        }),
        timelines: vec![host(3072)],
        ..run(Verdict::Leak, "host memory grows 3.0 MiB per step")
    }
}

pub(crate) fn healthy() -> Report {
    let summary = "no growth in 240 steps; peak 579 MiB";
    Report {
        peak_bytes: Some(579 * MIB),
        ledger: Some(Ledger::default()),
        cleared: leaking().cleared,
        timelines: vec![host(0)],
        ..run(Verdict::Healthy, summary)
    }
}

fn device(rank: Option<u32>, allocated_mib: u64) -> Device {
    Device {
        name: format!("cuda:{}", rank.unwrap_or(0)),
        rank,
        allocated: allocated_mib * MIB,
        reserved: (allocated_mib + 6200) * MIB,
        peak: Some((allocated_mib + 5100) * MIB),
        outside_pytorch: rank.map(|_| 620 * MIB),
        capacity: Some(80 * GIB),
    }
}

pub(crate) fn ranks() -> Report {
    let losses = Finding {
        kind: Kind::Graph,
        memory: Some("cuda:2".into()),
        bytes_per_step: Some(48 * MIB),
        holder: Some("trainer.history['aux']".into()),
        location: Some(line("/home/ada/lib/meters.py", 41, "Meter.add", "\t\tself.history[name].append(value)")),
        called_from: Some(line("train.py", 88, "main", "    trainer.add('aux', aux_loss)")),
        title: "cuda:2 grows 48 MiB per step".into(),
        label: Some("keeps this step's autograd graph".into()),
        proof: Some("too little memory was free to copy the process".into()),
        why: "`backward()` never visits the auxiliary loss, so its graph keeps every activation.".into(),
        help: "store `aux_loss.item()`".into(),
        forecast: Some(Forecast { limit: "cuda:2".into(), steps_left: Some(1130), ..Forecast::default() }),
        ranks: vec![2],
        ..Finding::default()
    };
    let pages = Finding {
        kind: Kind::CopyOnWrite,
        memory: Some("host".into()),
        bytes_per_step: Some(120 << 10),
        holder: Some("dataset.samples".into()),
        location: Some(line("data.py", 27, "Images.__getitem__", "        path, label = self.samples[index]")),
        title: "workers copy 120 KiB of pages per step".into(),
        help: "keep the samples in a NumPy array".into(),
        ceiling_bytes: Some(2 * GIB),
        process: Some("8 DataLoader workers".into()),
        ranks: vec![0, 1, 2, 3],
        ..Finding::default()
    };
    let timelines = [2, 0, 1, 3].into_iter().flat_map(|rank| {
        let parts = [("allocated", 9000, if rank == 2 { 48 << 10 } else { 0 }), ("cached", 6200, 0)];
        let worker = timeline("host", 240, &[("Python objects", 310, 0), ("copied pages", 4, 15)]);
        let worker = Timeline { process: "DataLoader worker".into(), ..worker };
        [timeline(&format!("cuda:{rank}"), 240, &parts), host(0), worker]
            .map(|timeline| Timeline { rank: Some(rank), ..timeline })
    });
    Report {
        subject: "torchrun --nproc-per-node 4 /home/ada/train.py".into(),
        findings: vec![losses, pages],
        ending: Some("rank 2 was killed by SIGKILL at step 240".into()),
        devices: (0..4).map(|rank| device(Some(rank), if rank == 2 { 20_520 } else { 9000 })).collect(),
        notes: vec![Note::new("the page cache grew 1.1 GiB; the kernel takes it back, so this is not a leak")],
        timelines: timelines.collect(),
        ..run(Verdict::Leak, "2 leaks")
    }
}

pub(crate) fn snapshot() -> Report {
    let attention = line("model.py", 61, "attention", "");
    let finding = Finding {
        kind: Kind::Peak,
        memory: Some("cuda:0".into()),
        location: Some(attention.clone()),
        title: "one step needs more than cuda:0 has".into(),
        label: Some("asked for 16 GiB with 3.9 GiB free".into()),
        why: "Nothing survives from step to step. The attention scores grow with the square of the length.".into(),
        help: "use `F.scaled_dot_product_attention`, or a smaller batch".into(),
        ..Finding::default()
    };
    let mut events = timeline("cuda:0", 1200, &[("allocated", 14_000, 0), ("cached", 5000, 0)]);
    for (index, bytes) in (0u64..).zip(&mut events.parts[0].bytes) {
        *bytes += if index < 96 { (12 - (index % 24).abs_diff(12)) * 2500 } else { (index - 96) * 2400 } * MIB;
    }
    Report {
        subject: "oom.pickle".into(),
        findings: vec![finding],
        peak_bytes: Some(71_600 * MIB),
        peak: vec![
            share("cuda:0", "activations", Some(attention), 49_100),
            share("cuda:0", "optimizer state", None, 9300),
            share("cuda:0", "activations", Some(line("model.py", 84, "mlp", "")), 8500),
            share("cuda:0", "parameters", None, 4700),
        ],
        devices: vec![Device { peak: Some(71_600 * MIB), ..device(None, 71_600) }],
        timelines: vec![Timeline { unit: "event".into(), warm_up: None, ..events }],
        versions: [("leakline".into(), "0.1.0".into())].into(),
        ..Report::new(Verdict::OutOfMemory, "one step is too big")
    }
}

pub(crate) fn transformer_out_of_memory() -> Report {
    let Report { at_peak, remedies, .. } = transformer();
    let at_peak = at_peak.map(|peak| Peak { ran_out: true, limit_bytes: Some(peak.bytes + 200 * MIB), ..peak });
    Report { at_peak, remedies, ..snapshot() }
}

pub(crate) fn check() -> Report {
    let finding = |location, label: &str| Finding {
        kind: Kind::Graph,
        rule: Some("accumulated-loss".into()),
        location: Some(location),
        title: "`total` keeps the graph of every step".into(),
        label: Some(label.into()),
        help: "add `loss.item()`".into(),
        ..Finding::default()
    };
    let script = Location { column: Some(18), ..line("train.py", 104, "", "        total += loss") };
    let notebook = Location { cell: Some(3), column: Some(5), ..line("fit.ipynb", 7, "", "    total += loss") };
    let note = Note {
        text: "this cache has no bound".into(),
        location: Some(line("data.py", 9, "", "@functools.cache")),
        rule: Some("unbounded-cache".into()),
    };
    Report {
        subject: ".".into(),
        findings: vec![finding(script, "requires grad"), finding(notebook, "chains the graphs")],
        notes: vec![note],
        versions: [("leakline".into(), "0.1.0".into())].into(),
        ..Report::new(Verdict::Leak, "2 findings in 14 files")
    }
}

/// A report with every optional part, and `text` in place of every string.
pub(crate) fn filled_with(text: &str) -> Report {
    let Report { findings, devices, ending, .. } = ranks();
    let findings = [leaking().findings, findings, check().findings].concat();
    let report = Report { findings, devices, ending, notes: check().notes, peak: snapshot().peak, ..leaking() };
    with_every_string(report, text)
}

pub(crate) fn with_every_string(report: Report, text: &str) -> Report {
    fn fill(value: &mut serde_json::Value, text: &str) {
        match value {
            serde_json::Value::String(string) => text.clone_into(string),
            serde_json::Value::Array(items) => items.iter_mut().for_each(|item| fill(item, text)),
            serde_json::Value::Object(fields) => {
                let free = fields.iter_mut().filter(|(name, _)| !["kind", "verdict"].contains(&name.as_str()));
                free.for_each(|(_, field)| fill(field, text));
            }
            _ => {}
        }
    }
    let mut value = serde_json::to_value(report).unwrap();
    fill(&mut value, text);
    serde_json::from_value(value).unwrap()
}
