//! Follows a variable back to what was assigned to it, or passed for it.

use ruff_python_ast::{Comprehension, Expr};
use ruff_text_size::Ranged;

use super::gradient::{attached_names, terms};
use super::graph::{
    Context, Inquiry, OUTPUTS, Part, SMOOTH_MEASURES, cuts_graph, may_select, strongest, tests_for_tensor,
};
use super::outline::each_own_expression;
use super::{Belief, Call, Change, Edit, Function, Line, Outline, has_word, mentions};
use crate::syntax;

/// Such parts of a result are mostly detached already.
const FOR_LOGGING: &[&str] = &["item", "log", "logging", "stat", "metric", "info", "tracker"];
/// What a loss is multiplied by.
#[rustfmt::skip]
const FACTORS: &[&str] = &[
    "weight", "w", "scale", "coef", "coeff", "factor", "ratio", "alpha", "beta", "gamma", "lam", "lambda", "mask", "n",
    "num", "size", "count", "reward", "advantage", "target", "label",
];

impl<'a> Inquiry<'_, 'a> {
    /// Whether a variable, or an attribute of `self`, has a graph.
    pub(super) fn variable(&self, variable: &'a Expr, part: Part<'a>, context: Context<'_, 'a>) -> Belief {
        if let Some(source) = self.outline.iterated_for(variable, context.line) {
            return source.map_or(Belief::No, |source| self.graph(source, Part::Whole, context));
        }
        match self.assigned(variable, part, context) {
            Belief::No => Belief::No,
            by_origin => by_origin.max(self.by_use(variable, part, context)),
        }
    }

    fn assigned(&self, variable: &'a Expr, part: Part<'a>, context: Context<'_, 'a>) -> Belief {
        let (outline, name) = (self.outline, syntax::last_name(variable));
        let function = outline.function_of(context.line);
        let is_earlier = |change: &&Change| {
            change.line.id < context.line.id
                && change.name() == name
                && change.holder.is_name_expr() == variable.is_name_expr()
                && !outline.are_exclusive(change.line, context.line)
        };
        let mut belief = Belief::No;
        for change in outline.changes_in(function).rev().filter(is_earlier) {
            let there = Context { line: change.line, ..context };
            let graph = |value, part| {
                if outline.are_gradients_off_here(change.line) { Belief::No } else { self.graph(value, part, there) }
            };
            let is_whole = !change.target.is_subscript_expr() && change.line.stmt.is_assign_stmt();
            let found = match change.edit {
                Edit::Bind { value: Expr::Call(call), position: None } if self.is_smooth_measure(change) => {
                    self.passed_through(call, there)
                }
                Edit::Bind { value, position: None } | Edit::Merge { value } => graph(value, part),
                Edit::Update { value, .. } if change.line.stmt.is_assign_stmt() => graph(value, part),
                Edit::Bind { value, position: Some(position) } => {
                    let is_opaque = self.is_opaque(value, change.line)
                        && position > 0
                        && (!has_word(name, OUTPUTS)
                            || has_word(name, FOR_LOGGING)
                            || matches!(part, Part::Key(key) if !has_word(key, OUTPUTS)));
                    graph(value, Part::Position(position)).min(if is_opaque {
                        Belief::Unknown
                    } else {
                        Belief::Certain
                    })
                }
                Edit::Insert { value, .. } if outline.replaces_each_item(change) => return graph(value, Part::Whole),
                Edit::Insert { key, .. } if !may_select(part, key) => continue,
                Edit::Insert { value, .. } | Edit::Append { value } | Edit::Update { value, .. } => {
                    graph(value, Part::Whole)
                }
                Edit::Shrink => continue,
            };
            belief = belief.max(found);
            let is_conversion = found == Belief::No
                && (matches!(change.edit, Edit::Update { .. }) && change.line.stmt.is_assign_stmt()
                    || outline.conditions(change.line).iter().any(|(test, _)| tests_for_tensor(test)));
            let replaces = is_whole || change.bound().is_some();
            if is_conversion || replaces && outline.always_precedes(change.line, context.line) {
                return belief;
            }
        }
        belief.max(if variable.is_name_expr() { self.argument(name, part, context) } else { self.attribute(name) })
    }

    /// `dice = score(output, mask)`, where only the variable's name says what `score` does.
    fn is_smooth_measure(&self, change: &Change<'a>) -> bool {
        let is_unknown = |value: &'a Expr| self.is_opaque(value, change.line) && !cuts_graph(value);
        has_word(change.name(), SMOOTH_MEASURES)
            && !self.outline.are_gradients_off_here(change.line)
            && change.bound().is_some_and(|value| is_unknown(value) && !mentions(value, "np"))
    }

    /// Whether a value comes from a call that cannot be looked into, so that its parts may be anything.
    fn is_opaque(&self, value: &'a Expr, line: Line<'a>) -> bool {
        value.as_call_expr().is_some_and(|call| self.outline.callee(&Call::new(value, call, line)).is_none())
    }

    fn attribute(&self, name: &str) -> Belief {
        let is_trained = |value: &Expr| syntax::last_name(value) == "Parameter" && !mentions_keyword(value);
        let mut values = self.outline.changes_to(name).filter_map(Change::bound);
        if values.any(is_trained) { Belief::Likely } else { Belief::Unknown }
    }

    fn argument(&self, name: &str, part: Part<'a>, context: Context<'_, 'a>) -> Belief {
        let (outline, function) = (self.outline, self.outline.function_of(context.line));
        let Some(position) = position_of(function, name) else { return Belief::Unknown };
        let passed = |call: &Call<'a>, context| {
            let argument = call.node.arguments.find_argument_value(name, position);
            argument.map_or(Belief::Unknown, |argument| self.graph(argument, part, context))
        };
        if let Some((call, caller)) = context.entered_by {
            return passed(&call, *caller);
        }
        let callers = outline.callers(function).filter(|call| !outline.are_gradients_off(call.line));
        let by_callers = strongest(callers.map(|call| passed(call, Context::at(call.line))));
        match self.framework_argument(function, name, position) {
            Belief::Unknown if outline.callers(function).next().is_some() => by_callers,
            by_framework => by_framework.max(by_callers),
        }
    }

    /// Whatever made it, a value that is backpropagated has a graph, and so have the losses that it is the sum of.
    fn by_use(&self, variable: &'a Expr, part: Part<'a>, context: Context<'_, 'a>) -> Belief {
        let (outline, name) = (self.outline, syntax::last_name(variable));
        let function = outline.function_of(context.line);
        let losses = outline.losses(function);
        let is_about_loss = match part {
            Part::Key(key) => has_word(key, &["loss"]),
            Part::Whole | Part::Position(_) => true,
        };
        // Only a tensor has `.item()`, and few functions detach the loss that they return.
        let is_read = |call: &Call| {
            call.name() == "item" && call.receiver().is_some_and(|it| syntax::same(it, variable))
                || has_word(call.name(), &["optimize", "backprop", "minimize"]) && mentions(call.expr, name)
        };
        if losses.is_empty()
            && name == "loss"
            && !function.has_parameter(name)
            && outline.calls_in(function).any(is_read)
        {
            return Belief::Likely;
        }
        // `loss = meter.average()` after the `backward()` is another value.
        let is_replaced = |change: &Change| {
            change.bound().is_some()
                && change.holder.is_name_expr() == variable.is_name_expr()
                && change.line.id < context.line.id
                && losses.iter().all(|loss| loss.end() < change.line.stmt.start())
        };
        if losses.is_empty()
            || !is_about_loss
            || outline.changes_in(function).any(|change| change.name() == name && is_replaced(change))
        {
            return Belief::Unknown;
        }
        // `loss = outputs["loss"]` makes `outputs` a holder of the loss too.
        let aliases = |loss: &'a Expr| {
            let changes = outline.changes_in(function).filter(move |change| change.name() == syntax::last_name(loss));
            changes.filter_map(Change::bound).filter(|value| !value.is_call_expr()).chain([loss])
        };
        if losses.iter().flat_map(|loss| aliases(loss)).any(|loss| syntax::last_name(root(loss)) == name) {
            if matches!(part, Part::Position(_)) { Belief::Likely } else { Belief::Certain }
        } else if has_word(name, &["loss", "logit"]) && outline.ingredients(function, &losses).contains(name)
            || !has_word(name, FACTORS)
                && losses.iter().flat_map(|loss| aliases(loss)).flat_map(terms).any(|term| syntax::same(term, variable))
        {
            Belief::Likely
        } else {
            Belief::Unknown
        }
    }
}

impl<'a> Outline<'a> {
    /// `parts[key] = ...`, directly in `for key, part in parts.items():`.
    fn replaces_each_item(&self, change: &Change<'a>) -> bool {
        let Edit::Insert { key, .. } = change.edit else { return false };
        self.around(change.line).next().and_then(|outer| outer.stmt.as_for_stmt()).is_some_and(|each| {
            let is_over_keys = syntax::elements(&each.target).first().is_some_and(|first| syntax::same(first, key));
            is_over_keys && mentions(&each.iter, change.name())
        })
    }

    /// If a variable is the target of a loop or a comprehension around it, what its values are taken from. That is
    /// `None` for an index or a key.
    #[expect(clippy::option_option, reason = "the two say different things")]
    fn iterated_for(&self, variable: &'a Expr, line: Line<'a>) -> Option<Option<&'a Expr>> {
        let name = variable.as_name_expr()?.id.as_str();
        let mut clauses: Vec<&Comprehension> = Vec::new();
        each_own_expression(line.stmt, |expr| {
            if expr.range().contains_range(variable.range()) {
                clauses.extend(match expr {
                    Expr::ListComp(each) => &each.generators[..],
                    Expr::Generator(each) => &each.generators,
                    Expr::DictComp(each) => &each.generators,
                    _ => &[],
                });
            }
        });
        let is_rebound = |header: Line| {
            let mut changes = self.changes_in(self.function_of(line));
            changes.any(|change| (header.id..line.id).contains(&change.line.id) && change.name() == name)
        };
        let loops = self.around(line).filter(|&outer| outer.stmt.is_for_stmt() && !is_rebound(outer));
        let loops = loops.filter_map(|outer| outer.stmt.as_for_stmt()).map(|each| (&*each.target, &*each.iter));
        let (target, source) = (clauses.iter().map(|clause| (&clause.target, &clause.iter)).chain(loops))
            .find(|(target, source)| mentions(target, name) && !source.range().contains_range(variable.range()))?;
        let position = syntax::elements(target).iter().position(|part| mentions(part, name))?;
        Some(match (syntax::last_name(source), source.as_call_expr()) {
            ("items" | "enumerate" | "named_parameters", Some(_)) if position == 0 => None,
            ("zip", Some(zip)) => zip.arguments.args.get(position),
            _ => Some(source),
        })
    }
}

/// Where a parameter stands among the arguments of a call, which do not include `self`.
pub(super) fn position_of(function: &Function, name: &str) -> Option<usize> {
    let mut names = function.def?.parameters.iter_non_variadic_params().map(|parameter| parameter.name().as_str());
    let position = names.position(|parameter| parameter == name)?;
    position.checked_sub(usize::from(function.has_parameter("self") || function.has_parameter("cls")))
}

/// `out` for `out["loss"].mean() / n`.
fn root(expr: &Expr) -> &Expr {
    match expr {
        Expr::Subscript(item) => root(&item.value),
        Expr::Attribute(attribute) if !syntax::is_self(&attribute.value) => root(&attribute.value),
        Expr::Call(call) if call.arguments.is_empty() => root(&call.func),
        Expr::BinOp(operation) if !attached_names(&operation.left).is_empty() => root(&operation.left),
        _ => expr,
    }
}

fn mentions_keyword(parameter: &Expr) -> bool {
    parameter.as_call_expr().is_some_and(|call| call.arguments.find_argument_value("requires_grad", 1).is_some())
}
