use leakline_report::Kind;
use ruff_python_ast::Expr;

use super::{Finder, Match, Rule};
use crate::flow::{Growth, Guard, Role, Size, Trace};
use crate::syntax;
use crate::usage::{Belief, Change, Edit, Outline, ends_in_word, has_word, mentions_word};

/// Objects that work for as long as their process runs, so that even small values add up.
const ENDLESS: &[&str] =
    &["track", "tracker", "tracklet", "strack", "sort", "stream", "streaming", "server", "service"];

pub(super) const RULE: Rule = Rule {
    name: "growing-module-state",
    kind: Some(Kind::Tensor),
    summary: "state grows at every call",
    why: "`forward`, hooks, transforms and `training_step` run at every step, and the container outlives them. \
          Nothing empties it, so it keeps a tensor from every step, with its graph if it has one.",
    help: "Build the container inside the call, empty it at each step, or keep only the number that is needed.",
    bad: r"
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3)
        self.skips = []

    def forward(self, x):
        self.skips.append(self.conv(x))
        return self.skips
",
    good: r"
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3)

    def forward(self, x):
        skips = [self.conv(x)]
        return skips
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let growths = trace.growths(|event, store| {
        matches!(event.setting.role, Role::Forward | Role::Hook | Role::Transform | Role::Step)
            && store.value.tensor().is_some_and(|tensor| tensor.size >= Size::Unknown)
    });
    let is_unintended = |growth: &&Growth| {
        let Growth { event, store, steps, .. } = growth;
        if growth.ends_each_epoch
            || event.setting.is_guarded(Guard::Periodic, steps)
            || trace.graph_may_be_needed(store.slot, steps) && store.value.has_graph()
        {
            return false;
        }
        // Features that are collected in one pass and then used are the point of that pass.
        steps.trains || !trace.is_used_after(store.container, steps)
    };
    growths
        .iter()
        .filter(is_unintended)
        .map(|growth| Match::of_growth(growth, "adds a tensor at every call, and nothing removes it"))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let found = |change: &Change<'a>| {
        let value = match change.edit {
            Edit::Append { value } => value,
            Edit::Update { value, is_sum: true } if !change.target.is_subscript_expr() => value,
            _ => return None,
        };
        let function = outline.function_of(change.line);
        // A stream has no end at which its user would call `reset`.
        let follows_stream = function.class_is(ENDLESS);
        if !(is_bulky(outline, change, value) || (follows_stream || function.is_handler()) && !value.is_literal_expr())
        {
            return None;
        }
        let removers = outline.removers_of_lasting(change)?;
        let is_emptied = removers.iter().any(|remover| !follows_stream || !outline.is_reset_by_hand(remover));
        // What an evaluator collects in its one pass is the point of that pass.
        let is_meant = function.class_is(&["evaluator", "evaluation", "builder", "benchmark", "profiler"]);
        (!is_emptied
            && !is_meant
            && !outline.is_optional(change.line)
            && (outline.is_done_at_each_call(change.line)
                || follows_stream && outline.repeats(change.line) >= Belief::Likely)
            && !outline.is_limited(change))
        .then(|| Match::of_change(outline, change, "adds to it at every call, and nothing removes anything"))
    };
    outline.changes().iter().filter_map(found).map(|found| found.believed(Belief::Likely)).collect()
}

/// Whether a value looks like a tensor or a record, and not like a number or a name, of which a run can keep millions.
fn is_bulky<'a>(outline: &Outline<'a>, change: &Change<'a>, value: &'a Expr) -> bool {
    #[rustfmt::skip]
    const SMALL: &[&str] = &[
        "item", "float", "int", "str", "len", "round", "time", "id", "idx", "index", "name", "key", "step", "epoch",
        "count", "lr", "score", "acc", "accuracy", "loss", "mean", "norm", "path", "size", "shape", "length", "reward",
    ];
    // Lists of these are filled while setting up.
    const PARTS: &[&str] = &["hook", "handler", "callback", "config", "file", "module", "shape"];
    #[rustfmt::skip]
    const BULKY: &[&str] = &[
        "output", "out", "input", "feature", "feat", "activation", "attention", "attn", "embedding", "logit", "pred",
        "prediction", "hidden", "grad", "gradient", "tensor", "batch", "image", "img", "frame", "audio", "mask", "track",
        "strack", "detection", "request", "response", "result", "cpu", "clone", "numpy", "detach",
    ];
    let mut outermost = syntax::without_subscripts(value);
    while let Some((inner, "cpu" | "detach" | "numpy" | "clone", _)) = syntax::method_call(outermost) {
        outermost = syntax::without_subscripts(inner);
    }
    let is_small =
        value.is_literal_expr() || has_word(syntax::last_name(outermost), SMALL) || ends_in_word(change.name(), PARTS);
    let is_hook = outline.hook_registration(outline.function_of(change.line)).is_some();
    !is_small && (is_hook || mentions_word(value, BULKY) || has_word(change.name(), BULKY))
}
