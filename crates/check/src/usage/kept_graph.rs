//! Finds the statements that keep a graph beyond its step.

use ruff_python_ast::Expr;

use super::change::is_empty_container;
use super::gradient::attached_names;
use super::graph::{arguments, cuts_graph};
use super::recurrence::is_loop;
use super::{
    Belief, Call, Change, Edit, Function, Line, Outline, Place, ends_in_word, has_word, mentions, mentions_word,
};
use crate::flow::Site;
use crate::syntax;

/// What people call a value that summarises many batches, and that nothing is learned through.
#[rustfmt::skip]
const STATISTICS: &[&str] = &[
    "running", "moving", "ema", "avg", "average", "mean", "var", "std", "stat", "momentum", "decay", "center", "queue",
    "bank", "history", "meter", "metric", "min", "max",
];

const REPLAY: &[&str] = &["replay", "buffer", "memory", "transition", "experience"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeptAs {
    Total,
    Statistic,
    State,
    /// In a container, during training.
    Element,
    /// In a container, where nothing calls `backward()`.
    Output,
}

pub(crate) struct KeptGraph<'a> {
    pub site: Site<'a>,
    pub holder: &'a Expr,
    pub kept_as: KeptAs,
    pub belief: Belief,
}

impl<'a> Outline<'a> {
    pub(crate) fn kept_graphs(&self) -> &[KeptGraph<'a>] {
        self.kept_graphs.get_or_init(|| {
            if !["torch", ".backward(", "def training_step", "def compute_loss"].iter().any(|sign| self.has_text(sign))
            {
                return Vec::new();
            }
            let by_calls = self.calls().iter().filter_map(|call| self.kept_by_call(call));
            let by_lightning = self.functions().iter().flat_map(|function| self.kept_for_epoch_end(function));
            self.changes()
                .iter()
                .filter_map(|change| self.kept_by(change))
                .chain(by_calls)
                .chain(by_lightning)
                .collect()
        })
    }

    fn kept_by(&self, change: &Change<'a>) -> Option<KeptGraph<'a>> {
        if !self.may_outlast_step(change) {
            return None;
        }
        let value = change.value().filter(|value| !cuts_graph(value) && !cuts_graph(change.holder))?;
        let mut kept_as = self.kept_as(change)?;
        let lifetime = self.lifetime(change, kept_as)?;
        if kept_as == KeptAs::Element && !lifetime.trains {
            kept_as = KeptAs::Output;
        }
        let updated = matches!(change.edit, Edit::Update { .. }).then_some(change.holder);
        let is_summary = matches!(kept_as, KeptAs::Statistic | KeptAs::Total);
        let is_statistic = is_summary && (self.is_statistic(change) || self.is_buffer(change.name()));
        let mut has_graph = self.adds_graph(updated, value, change.line, is_statistic);
        if has_graph == Belief::Unknown && self.is_careless_summary(change, kept_as) {
            has_graph = Belief::Likely;
        }
        // What `add` does on an instance of some class is a guess.
        let is_custom = matches!(change.edit, Edit::Append { .. }) && self.class_made_for(change.holder).is_some();
        let belief = lifetime.belief.min(has_graph).min(if is_custom { Belief::Likely } else { Belief::Certain });
        (belief >= Belief::Likely && !self.are_gradients_off(change.line)).then(|| KeptGraph {
            site: self.site(change.line, change.line.stmt),
            holder: change.holder,
            kept_as,
            belief,
        })
    }

    /// Whether a meter or a metric keeps the tensors that it is given, and its class cuts no graph anywhere.
    pub(super) fn is_careless_summary(&self, change: &Change<'a>, kept_as: KeptAs) -> bool {
        const CUTS: &[&str] = &["detach", ".item(", "no_grad", "float(", "numpy", "add_state", "tolist"];
        const COUNTS: &[&str] =
            &["n", "num", "nb", "count", "size", "sample", "weight", "target", "label", "y", "true"];
        let method = self.function_of(change.line);
        let (Some(class), Some(value)) = (method.class, change.value()) else { return false };
        if !method.class_is(&["meter", "metric", "average", "statistic", "aggregator", "summary"]) {
            return false;
        }
        let text = self.source.text_of(class);
        if CUTS.iter().any(|cut| self.effort.search(text).contains(cut)) {
            return false;
        }
        let ingredients = self.ingredients(method, &[value]);
        let is_given = |name: &&str| {
            *name != "self"
                && !has_word(name, COUNTS)
                && (method.has_parameter(name) || has_word(name, &["value", "output"]))
        };
        let is_of_tensors = match kept_as {
            KeptAs::Element => {
                mentions_word(value, &["pred", "prediction", "logit", "output"]) && text.contains("torch.")
            }
            _ => text.contains("Tensor") && !has_word(change.name(), COUNTS),
        };
        is_of_tensors && ingredients.iter().any(is_given)
    }

    /// A quick test, since most changes are a constructor's, or a model's `x = layer(x)`.
    fn may_outlast_step(&self, change: &Change<'a>) -> bool {
        let function = self.function_of(change.line);
        let is_in_place = !change.line.stmt.is_assign_stmt() || change.target.is_subscript_expr();
        if !change.holder.is_name_expr() {
            return function.name() != "__init__";
        }
        change.bound().is_none()
            && (function.declares_outer_names
                || is_in_place && self.place(change.holder, change.line) != Place::Local
                || self.around(change.line).any(|outer| is_loop(outer) && self.is_long_loop(outer)))
    }

    fn kept_as(&self, change: &Change<'a>) -> Option<KeptAs> {
        // A cache of keys and values grows within one sequence, and serves a model that is not being trained.
        if self.function_of(change.line).class_is(&["cache"]) || has_word(change.name(), &["cache"]) {
            return None;
        }
        let is_bounded = |value: &Expr| syntax::last_name(value) == "deque" && !is_empty_container(value);
        // A replay buffer's bound is far too large for graphs.
        let is_replay = has_word(change.name(), REPLAY);
        if !is_replay && self.changes_like(change).iter().filter_map(|other| other.bound()).any(is_bounded) {
            return None;
        }
        let is_container = || self.changes_like(change).iter().filter_map(|it| it.bound()).any(is_empty_container);
        match change.edit {
            Edit::Append { .. } => Some(KeptAs::Element),
            Edit::Insert { .. } if self.is_tensor(change) => Some(KeptAs::Statistic),
            Edit::Insert { key, .. }
                if is_replay && !key.is_literal_expr() && !has_word(change.name(), &["buffer"]) =>
            {
                Some(KeptAs::Element)
            }
            Edit::Insert { key, .. } => {
                (mentions_word(key, &["step", "epoch", "iteration"]) && !key.is_bin_op_expr() && is_container())
                    .then_some(KeptAs::Element)
            }
            Edit::Update { value, is_sum } => {
                let is_linked = !change.line.stmt.is_assign_stmt() || self.links_to_past(change, value);
                let is_call = value.is_call_expr() && change.line.stmt.is_assign_stmt();
                is_linked.then_some(match (is_sum, is_call) {
                    (true, _) => KeptAs::Total,
                    (_, true) if !self.is_statistic(change) => KeptAs::State,
                    _ => KeptAs::Statistic,
                })
            }
            // `new = f(self.state)`, and then `self.state = new`.
            Edit::Bind { value, .. } => {
                let function = self.function_of(change.line);
                let reads_old = |earlier: &Change<'a>| {
                    earlier.line.id < change.line.id
                        && earlier.value().is_some_and(|it| reads_attached(it, change.holder))
                        && self.ingredients(function, &[value]).contains(earlier.name())
                };
                let kept_as = if self.is_statistic(change) { KeptAs::Statistic } else { KeptAs::State };
                self.changes_in(function).any(reads_old).then_some(kept_as)
            }
            Edit::Merge { .. } | Edit::Shrink => None,
        }
    }

    /// Whether the new value's graph includes the old one's. It does not if it is only a choice between the two, or if
    /// the old value goes through a helper that detaches.
    fn links_to_past(&self, change: &Change<'a>, value: &'a Expr) -> bool {
        let is_choice = match value {
            Expr::If(choice) => {
                syntax::same(&choice.body, change.target) || syntax::same(&choice.orelse, change.target)
            }
            Expr::Call(call) => call.func.is_name_expr() && matches!(syntax::last_name(value), "min" | "max"),
            _ => false,
        };
        let detaches = |call: &Call<'a>| {
            arguments(call.node).any(|argument| syntax::same(argument, change.target))
                && self.callee(call).and_then(|it| it.def).is_some_and(|def| syntax::calls(&def.body, &["detach"]))
        };
        attached_names(value).contains(&change.name())
            && !is_choice
            && !self.calls_within(change.line.stmt).any(detaches)
    }

    pub(super) fn is_buffer(&self, name: &str) -> bool {
        let names = self.calls_named("register_buffer").iter().filter_map(|call| call.node.arguments.args.first());
        names.filter_map(Expr::as_string_literal_expr).any(|buffer| buffer.value == *name)
    }

    fn is_tensor(&self, change: &Change<'a>) -> bool {
        let is_made_by_torch = |value: &Expr| {
            let is_torch = |part: &Expr| self.imported_name(part).is_some_and(|name| name.starts_with("torch."));
            value.is_call_expr() && ruff_python_ast::helpers::any_over_expr(value, is_torch) && !mentions(value, "nn")
        };
        change.holder.is_attribute_expr() && self.is_buffer(change.name())
            || self.changes_like(change).iter().filter_map(|other| other.bound()).any(is_made_by_torch)
    }

    pub(super) fn is_statistic(&self, change: &Change<'a>) -> bool {
        let is_moving_average = |value: &Expr| mentions_word(value, &["momentum", "decay", "ema", "lerp"]);
        has_word(change.name(), STATISTICS)
            || self.is_buffer(change.name()) && change.value().is_some_and(is_moving_average)
    }

    /// For `training_epoch_end`, Lightning keeps all that `training_step` returns, and detaches only the loss.
    fn kept_for_epoch_end(&self, step: &Function<'a>) -> Vec<KeptGraph<'a>> {
        let collects = |other: &Function| other.name() == "training_epoch_end" && other.shares_class_with(step);
        if step.name() != "training_step" || !self.functions().iter().any(collects) {
            return Vec::new();
        }
        let kept = |(line, result): (Line<'a>, &'a Expr)| {
            let is_extra = |key: &Expr| {
                key.as_string_literal_expr()
                    .is_some_and(|key| !["loss", "log", "progress_bar"].contains(&key.value.to_str()))
            };
            let mut extras = result.as_dict_expr()?.iter().filter(|item| item.key.as_ref().is_some_and(is_extra));
            let holder = &extras.find(|item| self.has_graph(&item.value, line) >= Belief::Likely)?.value;
            Some(KeptGraph { site: self.site(line, holder), holder, kept_as: KeptAs::Element, belief: Belief::Likely })
        };
        self.returned(step).filter_map(kept).collect()
    }

    /// `meter.update(loss)` on an average meter from another file, and an attribute that is set by its name.
    fn kept_by_call(&self, call: &Call<'a>) -> Option<KeptGraph<'a>> {
        let function = self.function_of(call.line);
        let (holder, value, kept_as) = match (call.name(), &*call.node.arguments.args) {
            ("add" | "push" | "store" | "append" | "insert" | "remember", parts @ [_, _, ..])
                if let Some(replay) = call.receiver().filter(|it| ends_in_word(syntax::last_name(it), REPLAY)) =>
            {
                // An on-policy buffer keeps graphs on purpose, and is emptied after each update.
                let is_on_policy = self.calls().iter().any(|other| {
                    other.receiver().is_some_and(|it| syntax::same(it, replay))
                        && has_word(other.name(), &["clear", "reset"])
                });
                let value = parts.iter().find(|part| self.has_graph(part, call.line) >= Belief::Likely);
                (replay, value.filter(|_| !is_on_policy && self.callee(call).is_none())?, KeptAs::Element)
            }
            ("update" | "add", [value, ..]) => {
                let meter = call.receiver()?;
                let is_plain_meter = self.class_made_for(meter).is_some_and(|class| has_word(class, &["meter"]))
                    && self.callee(call).is_none();
                (meter, Some(value).filter(|_| is_plain_meter)?, KeptAs::Total)
            }
            ("register_buffer", [name, value]) | ("setattr", [_, name, value]) => {
                let reads = |getter: &Call| {
                    getter.line.function == function.id && arguments(getter.node).any(|it| syntax::same(it, name))
                };
                let old = self.calls_named("getattr").iter().find(|getter| reads(getter))?;
                let ingredients = self.ingredients(function, &[value]);
                let is_update = ingredients.contains("getattr") && old.line.id <= call.line.id;
                (
                    name,
                    Some(value).filter(|_| is_update && self.repeats(call.line) >= Belief::Likely)?,
                    KeptAs::Statistic,
                )
            }
            _ => return None,
        };
        let is_for_training = kept_as != KeptAs::Total || self.is_in_training_step(function, 0);
        (is_for_training
            && !self.are_gradients_off(call.line)
            && self.adds_graph(None, value, call.line, kept_as == KeptAs::Statistic) >= Belief::Likely)
            .then(|| KeptGraph { site: self.site(call.line, call.expr), holder, kept_as, belief: Belief::Likely })
    }
}

/// Whether an expression passes on the graph of this attribute.
fn reads_attached(expr: &Expr, attribute: &Expr) -> bool {
    attached_names(expr).contains(&syntax::last_name(attribute))
        && ruff_python_ast::helpers::any_over_expr(expr, |part| syntax::same(part, attribute))
}
