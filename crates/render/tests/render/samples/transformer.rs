//! The peak of a 24-layer transformer that accumulates gradients over four micro-batches. The figures are invented.

use leakline_report::{
    Branch, Course, Finding, Kind, LargeTensor, Location, ModuleShare, Part, Peak, PhaseStart, Remedy, Report, Series,
    TENSOR_PARTS, Verdict,
};

use super::{GIB, MIB, hop, line, run, timeline};

const LAYERS: u64 = 24;

/// Each row is a module, the user's frame that made the tensors, their part, and their MiB.
const TENSORS: [(&str, &str, &str, u64); 15] = [
    ("layers[*].mlp.up", "model.py:58 in MLP.forward", "activations", 6144),
    ("layers[*].mlp.act", "model.py:59 in MLP.forward", "activations", 6144),
    ("layers[*].mlp.down", "model.py:60 in MLP.forward", "activations", 1536),
    ("layers[*].attention.qkv", "model.py:31 in Attention.forward", "activations", 4608),
    ("layers[*].attention", "model.py:36 in Attention.forward", "activations", 3072),
    ("layers[*].norm", "model.py:74 in Block.forward", "activations", 3072),
    ("head", "model.py:102 in GPT.forward", "activations", 1570),
    ("", "train.py:61 in train_step", "activations", 1570),
    ("", "train.py:63 in train_step", "temporaries", 3140),
    ("", "train.py:60 in train_step", "other tensors", 1570),
    ("layers[*].mlp.up", "model.py:52 in MLP.__init__", "parameters", 1536),
    ("layers[*].mlp.down", "model.py:54 in MLP.__init__", "parameters", 1536),
    ("layers[*].attention.qkv", "model.py:24 in Attention.__init__", "parameters", 1536),
    ("embedding", "model.py:88 in GPT.__init__", "parameters", 392),
    ("layers[*].attention", "model.py:27 in Attention.__init__", "buffers", 96),
];

/// The rows above, and the gradients and Adam's two moments of each parameter.
fn rows() -> Vec<(&'static str, &'static str, &'static str, u64)> {
    let trained = TENSORS.into_iter().filter(|row| row.2 == "parameters").flat_map(|(module, _, _, mib)| {
        [
            (module, "train.py:63 in train_step", "gradients", mib),
            (module, "train.py:65 in train_step", "optimizer state", 2 * mib),
        ]
    });
    TENSORS.into_iter().chain(trained).map(|(module, frame, part, mib)| (module, frame, part, mib * MIB)).collect()
}

fn bytes_of(part: &str) -> u64 {
    rows().iter().filter(|row| row.2 == part).map(|row| row.3).sum()
}

fn tree(path_to: impl Fn(&'static str, &'static str) -> Vec<&'static str>) -> Vec<Branch> {
    let mut tree = vec![Branch { name: "all tensors".into(), ..Branch::default() }];
    for (module, frame, part, bytes) in rows() {
        let mut parent = 0;
        tree[0].bytes += bytes;
        for name in path_to(module, frame).into_iter().chain([part]) {
            parent = tree.iter().position(|it| it.parent == Some(parent) && it.name == name).unwrap_or_else(|| {
                tree.push(Branch { name: name.into(), parent: Some(parent), bytes: 0, is_part: name == part });
                tree.len() - 1
            });
            tree[parent].bytes += bytes;
        }
    }
    tree
}

fn stack_to(frame: &'static str) -> Vec<&'static str> {
    let forward = ["train.py:84 in main", "train.py:60 in train_step", "model.py:99 in GPT.forward"];
    let callers = match frame.rsplit(' ').next() {
        Some("MLP.forward") => [&forward[..], &["model.py:76 in Block.forward"]].concat(),
        Some("Attention.forward") => [&forward[..], &["model.py:75 in Block.forward"]].concat(),
        Some("Block.forward") => forward.into(),
        Some("GPT.forward") => forward[..2].into(),
        Some("train_step") => forward[..1].into(),
        _ => vec!["train.py:72 in main"],
    };
    [callers, vec![frame]].concat()
}

fn course() -> Course {
    let parts = TENSOR_PARTS.map(|name| Series { name: name.into(), bytes: Vec::new() }).into();
    let mut course = Course { parts, ..Course::default() };
    // `filled` gives the gradients, activations and temporaries at each point, in 24ths of those at the peak.
    let mut add = |phase: &str, points: u64, events_each: u64, filled: &dyn Fn(u64) -> [u64; 3]| {
        for point in 0..points {
            let x = course.x.last().map_or(0, |last| last + events_each);
            if point == 0 {
                course.phases.push(PhaseStart { phase: phase.into(), x });
            }
            course.x.push(x);
            for (series, filled) in course.parts.iter_mut().zip([LAYERS; 4].into_iter().chain(filled(point))) {
                series.bytes.push(bytes_of(&series.name) * filled / LAYERS);
            }
        }
    };
    for micro_batch in 0..4 {
        let before = if micro_batch == 0 { 0 } else { LAYERS };
        add("loading", 2, 3, &|_| [before, 0, 0]);
        add("forward", 3 * LAYERS, 14, &|point| [before, point / 3 + 1, point % 3 * 3]);
        add("backward", 3 * LAYERS, 22, &|point| {
            let temporaries = if point == 1 { LAYERS - 3 + micro_batch } else { point % 3 * 4 };
            [before.max(point / 3 + 1), LAYERS - point / 3, temporaries]
        });
    }
    add("optimizer", 30, 25, &|point| [LAYERS, 0, point.min(29 - point) * 2]);
    add("other", 2, 2, &|_| [0; 3]);
    let total = |index: &usize| course.parts.iter().map(|series| series.bytes[*index]).sum::<u64>();
    Course { peak_at: course.x[(0..course.x.len()).max_by_key(total).unwrap()], ..course }
}

fn in_step(number: u32, source: &str) -> Location {
    line("train.py", number, "train_step", source)
}

fn old_logits() -> Finding {
    Finding {
        kind: Kind::Peak,
        memory: Some("cuda:0".into()),
        title: "`self.logits` keeps 1.5 GiB through the next forward pass".into(),
        holder: Some("trainer.logits".into()),
        path: vec![hop("trainer.logits", None, true), hop("Tensor[8, 1024, 50257]", None, false)],
        location: Some(in_step(60, "        self.logits = model(tokens)")),
        label: Some("the old value lives until this line has finished".into()),
        proven_bytes: Some(1570 * MIB),
        help: "delete it once the loss is computed".into(),
        patch: Some(
            "--- a/train.py\n+++ b/train.py\n@@ -61,1 +61,2 @@\n         loss = criterion(self.logits, targets)\n\
            +        del self.logits\n"
                .into(),
        ),
        ..Finding::default()
    }
}

fn remedies() -> Vec<Remedy> {
    let remedy = |name: &str, mib: u64, change: &str| Remedy {
        name: name.into(),
        saves_bytes: mib * MIB,
        change: change.into(),
        ..Remedy::default()
    };
    vec![
        Remedy {
            modules: vec!["layers[*]".into()],
            location: Some(line("model.py", 99, "GPT.forward", "")),
            ..remedy("checkpointing", 22_000, "recompute each block's activations with `torch.utils.checkpoint`")
        },
        Remedy {
            batch: Some(8),
            largest_batch: Some(13),
            ..remedy("half-batch", 16_200, "halve the batch, and accumulate gradients over twice as many")
        },
        remedy("mixed-precision", 11_300, "run the forward pass under `torch.autocast` with `bfloat16`"),
        remedy("optimizer", 7500, "keep Adam's state in 8 bits"),
        Remedy { location: old_logits().location, ..remedy("release", 1570, "delete `self.logits` after the loss") },
    ]
}

fn modules() -> Vec<ModuleShare> {
    let share = |module: Option<&str>, class: Option<&str>, count, mib: u64| ModuleShare {
        module: module.map(Into::into),
        class: class.map(Into::into),
        count,
        is_own_part: false,
        bytes: mib * MIB,
    };
    vec![
        share(Some("layers[*].mlp"), Some("MLP"), LAYERS, 13_824),
        share(Some("layers[*].attention"), Some("Attention"), LAYERS, 7680),
        share(Some("layers[*].norm"), Some("LayerNorm"), LAYERS, 3072),
        share(Some("head"), Some("Linear"), 1, 1570),
        share(None, None, 1, 1570),
    ]
}

fn largest_tensors() -> Vec<LargeTensor> {
    let tensor = |what: &str, count, width: u64, operator: &str, module: Option<&str>, location| LargeTensor {
        what: what.into(),
        bytes: 8 * 1024 * width * 4,
        count,
        shape: Some(vec![8, 1024, width]),
        dtype: Some("float32".into()),
        operator: Some(operator.into()),
        module: module.map(Into::into),
        location: Some(location),
    };
    let in_mlp = |number| line("model.py", number, "MLP.forward", "");
    vec![
        tensor("activations", LAYERS, 8192, "linear", Some("layers[*].mlp.up"), in_mlp(58)),
        tensor("activations", LAYERS, 8192, "gelu", Some("layers[*].mlp.act"), in_mlp(59)),
        tensor("temporaries", 2, 50_257, "LogSoftmaxBackward0", None, in_step(63, "")),
        tensor("other tensors", 1, 50_257, "linear", None, in_step(60, "")),
    ]
}

pub(crate) fn transformer() -> Report {
    let part = |what: &str, bytes, is_tensors| Part { what: what.into(), bytes, is_tensors };
    let mut parts = Vec::from(TENSOR_PARTS.map(|what| part(what, bytes_of(what), true)));
    parts.sort_by_key(|part| std::cmp::Reverse(part.bytes));
    let tensor_bytes = parts.iter().map(|part| part.bytes).sum();
    parts.extend([part("cached", 4300 * MIB, false), part("outside PyTorch", 620 * MIB, false)]);
    let peak = Peak {
        memory: "cuda:0".into(),
        bytes: parts.iter().map(|part| part.bytes).sum(),
        tensor_bytes,
        limit_bytes: Some(80 * GIB),
        step: Some(2),
        phase: Some("backward".into()),
        location: Some(in_step(63, "        loss.backward()")),
        parts,
        modules: modules(),
        tensors: largest_tensors(),
        held_for_nothing: vec![old_logits()],
        course: Some(course()),
        by_module: tree(|module, _| module.split_terminator('.').collect()),
        by_stack: tree(|_, frame| stack_to(frame)),
        ..Peak::default()
    };
    Report {
        at_peak: Some(peak),
        remedies: remedies(),
        timelines: vec![timeline("cuda:0", 240, &[("allocated", 16_666, 0), ("cached", 40_000, 0)])],
        ..run(Verdict::Healthy, "no growth in 240 steps; peak 56 GiB")
    }
}
