//! Finds the statements that keep a graph beyond its step.

use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::change::is_empty_container;
use super::definition::position_of;
use super::gradient::attached_names;
use super::graph::{arguments, cuts_graph};
use super::recurrence::is_loop;
use super::{Belief, Call, Change, Edit, Function, Line, Outline, Place, has_word, mentions, mentions_word};
use crate::flow::Site;
use crate::syntax;

/// What people call a value that summarises many batches, and that nothing is learned through.
#[rustfmt::skip]
const STATISTICS: &[&str] = &[
    "running", "moving", "ema", "avg", "average", "mean", "var", "std", "stat", "momentum", "decay", "center", "queue",
    "bank", "history", "meter", "metric", "min", "max",
];
const MAX_CALLS: u32 = 3;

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

/// Why a holder lasts from step to step.
struct Lifetime {
    belief: Belief,
    trains: bool,
}

impl<'a> Outline<'a> {
    pub(crate) fn kept_graphs(&self) -> &[KeptGraph<'a>] {
        self.kept_graphs.get_or_init(|| {
            if !self.has_text("torch") && !self.has_text(".backward(") && !self.has_text("def training_step") {
                return Vec::new();
            }
            let by_calls = self.calls().iter().filter_map(|call| self.kept_by_call(call));
            let by_lightning = self.functions.iter().flat_map(|function| self.kept_for_epoch_end(function));
            self.changes()
                .iter()
                .filter_map(|change| self.kept_by(change))
                .chain(by_calls)
                .chain(by_lightning)
                .collect()
        })
    }

    fn kept_by(&self, change: &Change<'a>) -> Option<KeptGraph<'a>> {
        let value = change.value().filter(|value| !cuts_graph(value))?;
        if change.bound().is_some()
            && (change.holder.is_name_expr() || self.function_of(change.line).name() == "__init__")
        {
            return None;
        }
        let is_in_loop = self.around(change.line).any(is_loop);
        if cuts_graph(change.holder) || change.holder.is_name_expr() && !is_in_loop && !self.may_be_shared(change) {
            return None;
        }
        let mut kept_as = self.kept_as(change)?;
        let lifetime = match self.place(change.holder, change.line) {
            Place::Local | Place::Parameter | Place::Global | Place::Foreign
                if self.around(change.line).any(|outer| self.is_long_loop(outer)) =>
            {
                self.across_turns(change, kept_as)?
            }
            Place::Own | Place::Global | Place::Enclosing => self.across_calls(change, kept_as)?,
            Place::Foreign if root_name(change) == "self" => self.across_calls(change, kept_as)?,
            Place::Parameter => self.through_argument(change)?,
            Place::Local | Place::Foreign => return None,
        };
        if kept_as == KeptAs::Element && !lifetime.trains {
            kept_as = KeptAs::Output;
        }
        let updated = matches!(change.edit, Edit::Update { .. }).then_some(change.holder);
        let is_statistic = matches!(kept_as, KeptAs::Statistic | KeptAs::Total)
            && (self.is_statistic(change) || self.is_buffer(change.name()));
        let is_summary = matches!(kept_as, KeptAs::Statistic | KeptAs::Total);
        let mut has_graph = self.adds_graph(updated, value, change.line, is_statistic);
        if has_graph == Belief::Unknown
            && self.is_in_careless_meter(self.function_of(change.line))
            && is_summary
            && self.is_given(change, value)
        {
            has_graph = Belief::Likely;
        }
        let belief = lifetime.belief.min(has_graph);
        (belief >= Belief::Likely && !self.are_gradients_off(change.line)).then(|| KeptGraph {
            site: self.site(change.line, change.line.stmt),
            holder: change.holder,
            kept_as,
            belief,
        })
    }

    /// Whether a value is computed from what a method's caller passes.
    fn is_given(&self, change: &Change<'a>, value: &'a Expr) -> bool {
        let method = self.function_of(change.line);
        let is_count = |name: &str| {
            has_word(name, &["n", "num", "count", "size", "weight", "target", "label", "y", "true", "sample", "nb"])
        };
        let ingredients = self.ingredients(method, &[value]);
        !is_count(change.name())
            && ingredients.iter().any(|name| {
                *name != "self"
                    && !is_count(name)
                    && (method.has_parameter(name) || has_word(name, &["value", "output"]))
            })
    }

    /// A quick test for a bare name outside any loop: most are a model's `x = layer(x)`.
    fn may_be_shared(&self, change: &Change<'a>) -> bool {
        let declares = |line: Line| matches!(line.stmt, Stmt::Global(_) | Stmt::Nonlocal(_));
        !change.line.stmt.is_assign_stmt()
            || change.target.is_subscript_expr()
            || self.lines_of(self.function_of(change.line)).any(declares)
    }

    fn kept_as(&self, change: &Change<'a>) -> Option<KeptAs> {
        // A cache of keys and values grows within one sequence, and serves a model that is not being trained.
        if self.function_of(change.line).class_is(&["cache"]) || has_word(change.name(), &["cache"]) {
            return None;
        }
        let is_container = || self.changes_like(change).iter().filter_map(|it| it.bound()).any(is_empty_container);
        match change.edit {
            Edit::Append { .. } => Some(KeptAs::Element),
            Edit::Insert { .. } if self.is_tensor(change) => Some(KeptAs::Statistic),
            Edit::Insert { key, .. } => {
                (mentions_word(key, &["step", "epoch", "iteration"]) && is_container()).then_some(KeptAs::Element)
            }
            Edit::Update { value, is_sum } => {
                let is_linked = !change.line.stmt.is_assign_stmt() || attached_names(value).contains(&change.name());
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

    fn is_buffer(&self, name: &str) -> bool {
        let names = self.calls_named("register_buffer").iter().filter_map(|call| call.call.arguments.args.first());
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

    fn is_statistic(&self, change: &Change<'a>) -> bool {
        let is_moving_average = |value: &Expr| mentions_word(value, &["momentum", "decay", "ema", "lerp"]);
        has_word(change.name(), STATISTICS)
            || self.is_buffer(change.name()) && change.value().is_some_and(is_moving_average)
    }

    /// For a holder that is older than a loop of its own function.
    fn across_turns(&self, change: &Change<'a>, kept_as: KeptAs) -> Option<Lifetime> {
        let function = self.function_of(change.line);
        let changes = self.changes_like(change);
        let is_inside = |outer: Line, line: Line| outer.stmt.range().contains(line.stmt.start());
        let starts_afresh = |outer: Line| {
            let is_target = outer.stmt.as_for_stmt().is_some_and(|each| mentions(&each.target, root_name(change)));
            let is_remade = |other: &Change| other.bound().is_some() && other.name() == root_name(change);
            is_target
                || changes.iter().any(|other| is_inside(outer, other.line) && self.restarts(other, change))
                || change.holder.is_attribute_expr()
                    && self.changes_in(function).any(|other| is_inside(outer, other.line) && is_remade(other))
        };
        let mut loops =
            self.around(change.line).filter(|&outer| is_loop(outer)).take_while(|&outer| !starts_afresh(outer));
        let steps = loops.find(|&outer| self.is_over_steps(outer))?;
        if self.is_limited(change) {
            return None;
        }
        let losses = self.losses(function);
        let is_latest = |loss: &&Expr| {
            loss.as_subscript_expr()
                .is_some_and(|it| syntax::same(&it.value, change.holder) && it.slice.is_unary_op_expr())
        };
        if !losses.iter().any(is_latest) && self.ingredients(function, &losses).contains(change.name()) {
            // A second `backward()` through the earlier steps fails, so people add `retain_graph=True` to get past it.
            let retains = |call: &Call| {
                call.call.arguments.find_keyword("retain_graph").is_some()
                    && call.name() == "backward"
                    && self.around(call.line).any(|it| it.id == steps.id)
            };
            let is_chain = kept_as != KeptAs::Element && self.calls_within(steps.stmt).any(retains);
            return is_chain.then_some(Lifetime { belief: Belief::Likely, trains: true });
        }
        let is_per_epoch = self.around(steps).any(|outer| is_loop(outer) && starts_afresh(outer))
            || self.recurrence(function) >= Belief::Likely;
        if self.trains_within(steps.stmt) {
            // A loss that has been backpropagated is small, so an epoch's worth of them may do no harm.
            let is_bare_loss = change.value().is_some_and(|value| syntax::last_name(value).ends_with("loss"));
            let is_doubtful = kept_as == KeptAs::Element && is_per_epoch && is_bare_loss || kept_as == KeptAs::State;
            return Some(Lifetime { belief: if is_doubtful { Belief::Likely } else { Belief::Certain }, trains: true });
        }
        // With no `backward()` in the loop, the graph is there by mistake only if the model is being evaluated.
        let evaluates = self.evaluates(function)
            || has_word(function.name(), &["eval", "evaluate", "validate", "validation", "valid", "val", "test"]);
        evaluates.then_some(Lifetime { belief: Belief::Likely, trains: false })
    }

    /// For a holder that is older than the call that changes it.
    fn across_calls(&self, change: &Change<'a>, kept_as: KeptAs) -> Option<Lifetime> {
        let function = self.function_of(change.line);
        let repeats = self.repeats(change.line);
        if repeats == Belief::No || self.is_limited(change) || self.is_learned_through(change) {
            return None;
        }
        let restarts: Vec<&Function> = (self.changes_like(change).into_iter())
            .filter(|other| self.restarts(other, change))
            .map(|other| self.function_of(other.line))
            .filter(|other| self.recurrence(other) != Belief::No || other.name() != "__init__" && other.def.is_some())
            .collect();
        let is_each_step = |other: &&Function<'a>| {
            other.id == function.id
                || matches!(other.name(), "forward" | "__call__")
                || self.callers(other).any(|call| matches!(self.function_of(call.line).name(), "forward" | "__call__"))
        };
        let trains = self.is_in_training_step(function, MAX_CALLS) || self.has_training_caller(function);
        let belief = match kept_as {
            _ if restarts.iter().any(is_each_step) => return None,
            KeptAs::Statistic | KeptAs::Total if self.is_statistic(change) => Belief::Certain,
            // Recurrent state is mostly reset by code elsewhere.
            KeptAs::State | KeptAs::Statistic if restarts.is_empty() => Belief::Likely,
            // An agent that never learns has no use for the graph of a whole episode.
            KeptAs::State if self.only_evaluates(function) => Belief::Likely,
            KeptAs::Total | KeptAs::Element if restarts.is_empty() => Belief::Certain,
            KeptAs::Total | KeptAs::Element | KeptAs::Statistic if trains => Belief::Likely,
            KeptAs::Total | KeptAs::Statistic if self.is_in_careless_meter(function) => Belief::Likely,
            _ => return None,
        };
        Some(Lifetime { belief: belief.min(repeats.max(Belief::Likely)), trains: true })
    }

    fn only_evaluates(&self, method: &Function<'a>) -> bool {
        let mut siblings = self.functions.iter().filter(|other| other.shares_class_with(method));
        siblings.any(|other| other.name() == "__init__" && self.evaluates(other))
            && !["backward", "no_grad", "inference_mode", "requires_grad"].iter().any(|sign| self.has_text(sign))
    }

    /// Whether a method's class summarises tensors that it is given, and cuts no graph anywhere.
    fn is_in_careless_meter(&self, method: &Function<'a>) -> bool {
        let Some(text) = method.class.map(|class| self.source.text_of(class)) else { return false };
        method.class_is(&["meter", "metric", "average", "statistic", "aggregator", "summary"])
            && text.contains("Tensor")
            && !["detach", ".item(", "no_grad", "float(", "numpy", "add_state", "tolist"]
                .iter()
                .any(|cut| text.contains(cut))
    }

    fn has_training_caller(&self, function: &Function<'a>) -> bool {
        self.callers(function).any(|call| self.around(call.line).any(|it| is_loop(it) && self.trains_within(it.stmt)))
    }

    /// For a helper that updates its parameter in place, and is given a statistic.
    fn through_argument(&self, change: &Change<'a>) -> Option<Lifetime> {
        let function = self.function_of(change.line);
        let position = position_of(function, change.name()).filter(|_| change.line.stmt.is_expr_stmt())?;
        let beliefs = self.callers(function).filter_map(|call| {
            let passed = call.call.arguments.find_argument_value(change.name(), position)?;
            let is_buffer = passed.is_attribute_expr() && self.is_buffer(syntax::last_name(passed));
            (is_buffer && !self.are_gradients_off(call.line)).then(|| self.repeats(call.line))
        });
        Some(Lifetime { belief: beliefs.max()?, trains: true })
    }

    /// Whether `other` gives the holder of `change` a value with no past, other than for the first time.
    fn restarts(&self, other: &Change<'a>, change: &Change<'a>) -> bool {
        let initialises = || other.line.id == change.line.id || self.initialises(other, change);
        match other.edit {
            Edit::Shrink => true,
            Edit::Update { value, .. } if matches!(syntax::last_name(value), "zero_" | "fill_") => true,
            Edit::Bind { .. } => !initialises(),
            Edit::Insert { .. } if !matches!(change.edit, Edit::Insert { .. }) => {
                other.line.stmt.is_assign_stmt() && !initialises()
            }
            Edit::Update { value, .. } if other.line.id != change.line.id && other.line.stmt.is_assign_stmt() => {
                !attached_names(value).contains(&change.name()) || value.is_subscript_expr()
            }
            _ => false,
        }
    }

    /// Whether `other` gives the holder of `change` its first value, under a test such as `self.total is None`.
    pub(crate) fn initialises(&self, other: &Change<'a>, change: &Change<'a>) -> bool {
        let tests_holder = |(test, _): &(&Expr, bool)| mentions(test, change.name()) && !mentions(test, "len");
        let is_other_arm = other.line.parent.is_some() && other.line.parent == change.line.parent;
        self.conditions(other.line).iter().any(tests_holder)
            || is_other_arm && self.are_exclusive(other.line, change.line)
    }

    /// Whether a test of the holder's size, or of a counter, lets a change happen only so often.
    pub(crate) fn is_limited(&self, change: &Change<'a>) -> bool {
        let limits = |(test, outcome): &(&Expr, bool)| {
            crate::flow::classify(test, *outcome) == Some(crate::flow::Guard::Limited)
                && (mentions(test, "len") && mentions(test, change.name())
                    || mentions_word(
                        test,
                        &["idx", "i", "step", "epoch", "count", "iter", "size", "max", "limit", "capacity"],
                    ))
        };
        let is_detached_in_place = |call: &Call| call.receiver().is_some_and(|it| mentions(it, change.name()));
        self.conditions(change.line).iter().any(limits) || self.calls_named("detach_").iter().any(is_detached_in_place)
    }

    /// Whether some function makes a loss of the holder.
    fn is_learned_through(&self, change: &Change<'a>) -> bool {
        !self.is_statistic(change)
            && self.functions.iter().any(|function| {
                let losses = self.losses(function);
                !losses.is_empty() && self.ingredients(function, &losses).contains(change.name())
            })
    }

    /// For `training_epoch_end`, Lightning keeps all that `training_step` returns, and detaches only the loss.
    fn kept_for_epoch_end(&self, step: &Function<'a>) -> Vec<KeptGraph<'a>> {
        let collects = |other: &Function| other.name() == "training_epoch_end" && other.shares_class_with(step);
        if step.name() != "training_step" || !self.functions.iter().any(collects) {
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
        let (holder, value, kept_as) = match (call.name(), &*call.call.arguments.args) {
            ("update" | "add", [value, ..]) => {
                let meter = call.receiver()?;
                let is_plain_meter = self.class_made_for(meter).is_some_and(|class| has_word(class, &["meter"]))
                    && self.callee(call).is_none();
                (meter, Some(value).filter(|_| is_plain_meter)?, KeptAs::Total)
            }
            ("register_buffer", [name, value]) | ("setattr", [_, name, value]) => {
                let reads = |getter: &Call| {
                    getter.line.function == function.id && arguments(getter.call).any(|it| syntax::same(it, name))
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
        let is_for_training = kept_as == KeptAs::Statistic || self.is_in_training_step(function, 0);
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

/// `stats` for `stats.total[0]`.
fn root_name<'a>(change: &Change<'a>) -> &'a str {
    let mut root = change.holder;
    while let Expr::Attribute(attribute) = root {
        root = syntax::without_subscripts(&attribute.value);
    }
    syntax::last_name(root)
}
