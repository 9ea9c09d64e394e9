//! Whether the holder of a graph lasts from one step to the next, with nothing to cut or use that graph.

use ruff_python_ast::Expr;
use ruff_text_size::Ranged;

use super::definition::position_of;
use super::gradient::attached_names;
use super::recurrence::is_loop;
use super::{Belief, Call, Change, Edit, Function, KeptAs, Line, Outline, Place, has_word, mentions};
use crate::syntax;

const MAX_CALLS: u32 = 3;

pub(super) struct Lifetime {
    /// That the holder outlasts many steps.
    pub belief: Belief,
    /// Whether those steps call `backward()`.
    pub trains: bool,
}

impl<'a> Outline<'a> {
    pub(super) fn lifetime(&self, change: &Change<'a>, kept_as: KeptAs) -> Option<Lifetime> {
        let function = self.function_of(change.line);
        // `engine.state.outputs` in a function that takes one step.
        let is_steps_argument = || function.has_parameter(root_name(change)) && !self.losses(function).is_empty();
        match self.place(change.holder, change.line) {
            Place::Local | Place::Parameter | Place::Global | Place::Foreign
                if self.around(change.line).any(|outer| self.is_long_loop(outer)) =>
            {
                self.across_turns(change, kept_as)
            }
            Place::Own | Place::Global | Place::Enclosing => self.across_calls(change, kept_as),
            Place::Foreign if root_name(change) == "self" || is_steps_argument() => self.across_calls(change, kept_as),
            Place::Parameter => self.through_argument(change),
            Place::Local | Place::Foreign => None,
        }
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
                call.node.arguments.find_keyword("retain_graph").is_some()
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
        let evaluates = self.evaluates(function) || function.is_named_for_evaluation();
        // A loop over batches in `train` has its `backward()` in code that is out of sight.
        let trains = !evaluates && has_word(function.name(), &["train", "fit", "epoch"]);
        (evaluates || trains).then_some(Lifetime { belief: Belief::Likely, trains })
    }

    /// For a holder that is older than the call that changes it.
    fn across_calls(&self, change: &Change<'a>, kept_as: KeptAs) -> Option<Lifetime> {
        let function = self.function_of(change.line);
        let repeats = self.repeats(change.line);
        if repeats == Belief::No || self.is_limited(change) || self.is_learned_through(change) {
            return None;
        }
        // `self.results = []` before a loop over batches does not empty it within that loop.
        let is_in_steps = self.across_turns(change, kept_as).is_some();
        let restarts: Vec<&Function> = (self.changes_like(change).into_iter())
            .filter(|other| self.restarts(other, change))
            .map(|other| self.function_of(other.line))
            .filter(|other| self.recurrence(other) != Belief::No || other.name() != "__init__" && other.def.is_some())
            .collect();
        let is_each_step = |other: &&Function<'a>| {
            other.id == function.id && !is_in_steps
                || matches!(other.name(), "forward" | "__call__")
                || self.callers(other).any(|call| matches!(self.function_of(call.line).name(), "forward" | "__call__"))
        };
        let trains = self.is_in_training_step(function, MAX_CALLS) || is_in_steps || self.has_training_caller(function);
        let belief = match kept_as {
            _ if restarts.iter().any(is_each_step) => return None,
            KeptAs::Element if !trains && self.is_optional(change.line) => return None,
            KeptAs::Statistic | KeptAs::Total if self.is_statistic(change) => Belief::Certain,
            // Recurrent state is mostly reset by code elsewhere.
            KeptAs::State | KeptAs::Statistic if restarts.is_empty() => Belief::Likely,
            // An agent that never learns has no use for the graph of a whole episode.
            KeptAs::State if self.only_evaluates(function) => Belief::Likely,
            KeptAs::Total | KeptAs::Element if restarts.is_empty() => Belief::Certain,
            KeptAs::Total | KeptAs::Element | KeptAs::Statistic if trains => Belief::Likely,
            KeptAs::Total | KeptAs::Statistic | KeptAs::Element if self.is_careless_summary(change, kept_as) => {
                Belief::Likely
            }
            _ => return None,
        };
        Some(Lifetime { belief: belief.min(repeats.max(Belief::Likely)), trains: true })
    }

    fn only_evaluates(&self, method: &Function<'a>) -> bool {
        let mut siblings = self.functions().iter().filter(|other| other.shares_class_with(method));
        siblings.any(|other| other.name() == "__init__" && self.evaluates(other))
            && !["backward", "no_grad", "inference_mode", "requires_grad"].iter().any(|sign| self.has_text(sign))
    }

    fn has_training_caller(&self, function: &Function<'a>) -> bool {
        self.callers(function).any(|call| self.around(call.line).any(|it| is_loop(it) && self.trains_within(it.stmt)))
    }

    /// For a helper that updates its parameter in place, and is given a statistic.
    fn through_argument(&self, change: &Change<'a>) -> Option<Lifetime> {
        let function = self.function_of(change.line);
        let position = position_of(function, change.name()).filter(|_| change.line.stmt.is_expr_stmt())?;
        let beliefs = self.callers(function).filter_map(|call| {
            let passed = call.node.arguments.find_argument_value(change.name(), position)?;
            let is_buffer = passed.is_attribute_expr() && self.is_buffer(syntax::last_name(passed));
            (is_buffer && !self.are_gradients_off(call.line)).then(|| self.repeats(call.line))
        });
        Some(Lifetime { belief: beliefs.max()?, trains: true })
    }

    /// Whether `other` gives the holder of `change` a value with no past, other than for the first time.
    fn restarts(&self, other: &Change<'a>, change: &Change<'a>) -> bool {
        let initialises = || other.line.id == change.line.id || self.initialises(other, change);
        match other.edit {
            _ if self.misses_other_ranks(other, change) => false,
            Edit::Shrink => true,
            // Zeroing cuts no graph, but a method that does it marks the state of a simulation, which has none.
            Edit::Update { value, .. } if matches!(syntax::last_name(value), "zero_" | "fill_") => {
                other.line.function != change.line.function
            }
            Edit::Bind { .. } => !initialises(),
            Edit::Insert { .. } if !matches!(change.edit, Edit::Insert { .. }) => {
                other.line.stmt.is_assign_stmt() && !initialises()
            }
            Edit::Update { value, .. } if other.line.id != change.line.id && other.line.stmt.is_assign_stmt() => {
                !attached_names(value).contains(&change.name())
                    || value.is_subscript_expr()
                    || value.is_list_comp_expr()
            }
            _ => false,
        }
    }

    /// Whether some function makes a loss of the holder.
    fn is_learned_through(&self, change: &Change<'a>) -> bool {
        !self.is_statistic(change)
            && self.functions().iter().any(|function| {
                let losses = self.losses(function);
                !losses.is_empty() && self.ingredients(function, &losses).contains(change.name())
            })
    }
}

/// `stats` for `stats.total[0]`.
fn root_name<'a>(change: &Change<'a>) -> &'a str {
    let mut root = change.holder;
    while let Expr::Attribute(attribute) = root {
        root = syntax::without_subscripts(&attribute.value);
    }
    syntax::last_name(root)
}
