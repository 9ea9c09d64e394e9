//! Each program is written as a diff: `-` lines are only in the original, and `+` lines only in the patched text.

use std::fs;

use leakline_check::{Options, check};
use leakline_patch::{Proposal, plan};
use leakline_report::{Finding, Kind, Location};

const HEADER: &str = "import functools, itertools, torch\nimport matplotlib.pyplot as plt\nfrom torch import nn\n";
const STEP: &str = "for x in loader:\n    loss = model(x).sum()\n    loss.backward()";

fn side(diff: &str, own: char, other: char) -> String {
    let diff = diff.replace("STEP", STEP);
    let lines = diff
        .lines()
        .filter(|line| !line.starts_with(other))
        .flat_map(|line| [line.strip_prefix(own).unwrap_or(line), "\n"]);
    std::iter::once(HEADER).chain(lines).collect()
}

/// Patches `check`'s findings, or a live one at the line marked `# here`. Returns whether behaviour may change.
#[track_caller]
fn mends(live: Option<(Kind, &str)>, diff: &str) -> bool {
    let (original, expected) = (side(diff, '-', '+'), side(diff, '+', '-'));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("train.py");
    fs::write(&path, &original).unwrap();
    let checked = || check(&Options { paths: vec![path.clone()], ..Options::default() }).unwrap().report.findings;
    let findings = live.map_or_else(checked, |(kind, holder)| {
        let marked = original.lines().position(|line| line.ends_with("# here")).unwrap() as u32 + 1;
        let location = Location { file: "train.py".into(), line: marked, ..Location::default() };
        vec![Finding {
            kind,
            holder_names: leakline_check::names_in(holder),
            location: Some(location),
            ..Finding::default()
        }]
    });
    assert!(!findings.is_empty());
    let plan = plan(&findings, folder.path());
    plan.write().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), expected, "{:?}", plan.proposals);
    plan.proposals.iter().any(|proposal| matches!(proposal, Proposal::Patch { may_change_behaviour: true, .. }))
}

#[test]
fn a_loss_that_is_only_printed_becomes_a_number() {
    assert!(!mends(
        None,
        "seen = []\nSTEP\n-    seen.append(loss)\n+    seen.append(loss.item())\nprint(sum(seen) / len(seen))"
    ));
    assert!(!mends(
        None,
        "total = 0\nSTEP\n-    total += loss * 2\n+    total += (loss * 2).item()\nprint(f'{total}')"
    ));
}

#[test]
fn a_loss_that_is_used_as_a_tensor_stays_one() {
    mends(None, "seen = []\nSTEP\n-    seen.append(loss)\n+    seen.append(loss.detach().clone())\ntorch.stack(seen)");
    mends(None, "total = 0\nSTEP\n-    total = total + loss\n+    total = total + loss.detach()\nprint(total.item())");
}

#[test]
fn only_the_parts_of_a_record_that_have_a_graph_are_detached() {
    mends(
        None,
        "rows = []\nSTEP\n-    rows.append({'loss': loss, 'n': len(x)})\n\
         +    rows.append({'loss': loss.detach(), 'n': len(x)})",
    );
}

#[test]
fn a_live_finding_also_mends_the_neighbour_that_holds_the_same_graph() {
    mends(
        Some((Kind::Graph, "log['a']")),
        "log = {'a': [], 'b': []}\nSTEP
-    log['a'].append(loss)  # here
-    log['b'].append(loss / 2)
+    log['a'].append(loss.item())  # here
+    log['b'].append((loss / 2).item())",
    );
}

#[test]
fn an_evaluation_gets_no_grad_where_one_detach_will_not_do() {
    mends(
        None,
        "+@torch.no_grad()\ndef predict(model, loader):\n    model.eval()\n    return [model(x) for x in loader]",
    );
}

#[test]
fn carried_state_is_detached_after_its_last_use() {
    mends(
        None,
        "rnn, state = nn.LSTM(4, 4), None
for x in loader:
    y, state = rnn(x, state)
    state[0].sum().backward(retain_graph=True)
+    state = tuple(part.detach() for part in state)",
    );
}

#[test]
fn weights_that_are_updated_by_hand_still_require_grad() {
    mends(
        None,
        "w = torch.randn(4, requires_grad=True)
for x in loader:
    (g,) = torch.autograd.grad((x @ w).sum(), w)
-    w = w - 0.1 * g
+    w = (w - 0.1 * g).detach().requires_grad_()",
    );
}

#[test]
fn a_list_on_a_module_is_restarted_and_marked() {
    assert!(mends(
        None,
        "class Net(nn.Module):
    def __init__(self):
        self.skips = []
    def forward(self, x):
        'Runs it.'
+        self.skips = []
        self.skips.append(x)
        return self.skips"
    ));
}

#[test]
fn a_window_is_kept_only_if_nothing_reads_more() {
    let growth = "seen = torch.empty(0)\nSTEP\n-    seen = torch.cat([seen, x])\n";
    mends(None, &format!("{growth}+    seen = torch.cat([seen[-8:], x])\n    print(seen[-8:])"));
    mends(None, &format!("{growth}+    seen = torch.cat([seen, x])\n    print(seen[-8:], seen.mean())"));
}

#[test]
fn views_are_copied_in_their_own_librarys_way() {
    let program = |copy| {
        format!("def keep(pool, x):\n-    pool.append(x[:, :4])  # here\n+    pool.append(x[:, :4].{copy}())  # here")
    };
    mends(Some((Kind::Tensor, "pool")), &program("clone"));
    mends(Some((Kind::Object, "pool")), &program("copy"));
}

#[test]
fn a_reduction_that_every_reader_takes_is_taken_once() {
    mends(
        Some((Kind::Tensor, "maps")),
        "maps = []\nSTEP\n-    maps.append(x)  # here\n+    maps.append(x.sum())  # here\n\
         print([m.sum() for m in maps])",
    );
}

#[test]
fn figures_hooks_and_metrics_are_released() {
    mends(None, "STEP\n    fig, ax = plt.subplots()\n    fig.savefig('a')  # save\n+    plt.close(fig)\n    print(x)");
    mends(
        None,
        "model = nn.Linear(1, 1)
for x in loader:
-    model.register_forward_hook(f)
+    hook_handle = model.register_forward_hook(f)
    model(x)
+    hook_handle.remove()",
    );
    assert!(mends(
        None,
        "import torchmetrics
auroc = torchmetrics.AUROC()
for epoch in range(9):
    for x, y in loader:
        auroc.update(x, y)
    print(auroc.compute())
+    auroc.reset()"
    ));
}

#[test]
fn caches_are_bounded() {
    mends(
        None,
        "-from functools import cache\n+from functools import cache, lru_cache\n-@cache\n\
         +@lru_cache(maxsize=1)\ndef f(x): return x\nSTEP\n    f(loss)",
    );
    mends(
        None,
        "-batches = itertools.cycle(loader)\n+batches = itertools.chain.from_iterable(itertools.repeat(loader))",
    );
    mends(
        None,
        "class Tiles(torch.utils.data.Dataset):
    def __init__(self):
        self.cache = {}
    def __getitem__(self, i):
        if i not in self.cache:
+            self.cache.clear()
            self.cache[i] = load(i)
        return self.cache[i]",
    );
}

#[test]
fn a_dataset_opens_its_images_late() {
    mends(
        None,
        "from PIL import Image
class Photos(torch.utils.data.Dataset):
    def __init__(self, paths):
-        self.photos = [Image.open(p) for p in paths]
+        self.photos = [p for p in paths]
    def __getitem__(self, i):
-        return self.photos[i]
+        return Image.open(self.photos[i])",
    );
}

#[test]
fn cycles_are_broken() {
    mends(
        None,
        "class Exp(torch.autograd.Function):
    def forward(ctx, x):
        y = x.exp()
-        ctx.y = y
+        ctx.save_for_backward(y)
        return y
    def backward(ctx, grad):
-        return grad * ctx.y
+        return grad * ctx.saved_tensors[0]",
    );
    mends(
        Some((Kind::Cycle, "")),
        "-def pack(t): return t\n+def pack(t): return t.detach()\n\
         with saved_tensors_hooks(pack, unpack):\n    model(x)  # here",
    );
}

#[test]
fn an_exception_keeps_its_type_and_message() {
    mends(
        None,
        "bad = []\nSTEP\n    try: f()\n    except OSError as e:\n-        bad.append((1, e))\n\
         +        bad.append((1, e.with_traceback(None)))",
    );
}

#[test]
fn a_history_that_is_read_whole_gets_no_patch() {
    assert!(!mends(Some((Kind::Tensor, "seen")), "seen = []\nSTEP\n    seen.append(x)  # here\ntorch.cat(seen)"));
}
