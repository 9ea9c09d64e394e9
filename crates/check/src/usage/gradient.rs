//! Where gradients are enabled, where they are computed, and what they are computed through.

use ruff_python_ast::{Expr, Operator, Stmt};
use ruff_text_size::Ranged;
use rustc_hash::FxHashSet;

use super::{Call, Function, Line, Outline, has_word, mentions, mentions_word};
use crate::syntax;

/// Frameworks call these without gradients.
const EVALUATION: &[&str] = &["validation", "val", "test", "predict", "prediction", "eval", "evaluate"];
/// Frameworks backpropagate what these return.
const TRAINING_STEPS: &[&str] = &["training_step", "compute_loss", "train_step", "forward_train"];
const MAX_CALLS: u32 = 3;

impl<'a> Outline<'a> {
    pub(crate) fn are_gradients_off(&self, line: Line) -> bool {
        self.off_within(line, MAX_CALLS)
    }

    /// The same, by its own function alone.
    pub(super) fn are_gradients_off_here(&self, line: Line) -> bool {
        let function = self.function_of(line);
        let name = function.name();
        let is_framework_evaluation = function.is_method
            && has_word(name, EVALUATION)
            && (name.ends_with("_step") || name.ends_with("_end") || name.starts_with("on_"));
        let mut managers = self.around(line).filter_map(|outer| outer.stmt.as_with_stmt()).flat_map(|with| &with.items);
        let mut decorators = function.def.into_iter().flat_map(|def| &def.decorator_list);
        // torchmetrics turns them off around the `update` of a metric.
        let is_metric_update = name == "update" && !self.calls_named("add_state").is_empty();
        is_framework_evaluation
            || is_metric_update
            || managers.any(|item| turns_gradients_off(&item.context_expr))
            || decorators.any(|decorator| turns_gradients_off(&decorator.expression))
    }

    fn off_within(&self, line: Line, calls: u32) -> bool {
        let function = self.function_of(line);
        let mut callers = self.callers(function).chain(self.calls_of_instances(function)).peekable();
        let is_switched_off = |call: &Call| call.line.stmt.is_expr_stmt() && turns_gradients_off(call.expr);
        self.are_gradients_off_here(line)
            || self.calls_named("set_grad_enabled").iter().any(is_switched_off)
            || calls > 0 && callers.peek().is_some() && callers.all(|call| self.off_within(call.line, calls - 1))
    }

    /// For `forward`, the calls of the instances that this file makes of its class.
    fn calls_of_instances(&self, method: &Function<'a>) -> impl Iterator<Item = &Call<'a>> + use<'_, 'a> {
        let class = Some(method.class_name()).filter(|_| method.name() == "forward");
        let made = self
            .changes()
            .iter()
            .filter(move |change| class.is_some() && change.bound().map(syntax::last_name) == class);
        made.flat_map(|instance| self.calls_named(instance.name()))
    }

    /// Whether a statement or a function computes gradients, itself or through this file's functions.
    pub(crate) fn trains_within(&self, node: impl Ranged) -> bool {
        self.trains_to_depth(node, MAX_CALLS)
    }

    fn trains_to_depth(&self, node: impl Ranged, calls: u32) -> bool {
        let calls_back = |call: &Call| {
            let def = self.callee(call).and_then(|callee| callee.def);
            calls > 0 && def.is_some_and(|def| self.trains_to_depth(def, calls - 1))
        };
        let steps_optimizer = |call: &Call| {
            call.name() == "step" && call.receiver().is_some_and(|it| mentions_word(it, &["optimizer", "optim", "opt"]))
        };
        self.calls_within(node.range()).any(|call| backpropagated(call).is_some() || steps_optimizer(call))
            || !self.calls_named("backward").is_empty() && self.calls_within(node.range()).any(calls_back)
    }

    /// Whether a function is part of a training step, and not of the model's own forward pass.
    pub(super) fn is_in_training_step(&self, function: &Function<'a>, calls: u32) -> bool {
        TRAINING_STEPS.contains(&function.name())
            || !self.losses(function).is_empty()
            || function.name() != "forward"
                && calls > 0
                && self.callers(function).any(|call| self.is_in_training_step(self.function_of(call.line), calls - 1))
    }

    /// What a function backpropagates, or returns to a framework that will.
    pub(super) fn losses(&self, function: &Function) -> Vec<&'a Expr> {
        let backward = ["backward", "manual_backward", "scale_loss"].iter().flat_map(|name| self.calls_named(name));
        let mut losses: Vec<_> =
            backward.filter(|call| call.line.function == function.id).filter_map(backpropagated).collect();
        if matches!(function.name(), "training_step" | "compute_loss") && losses.is_empty() {
            for value in self.returned(function).map(|(_, value)| value) {
                let is_loss = |key: &Expr| key.as_string_literal_expr().is_some_and(|key| key.value == *"loss");
                losses.extend(match value {
                    Expr::Dict(dict) => {
                        dict.iter().find(|item| item.key.as_ref().is_some_and(is_loss)).map(|it| &it.value)
                    }
                    _ => syntax::elements(value).first(),
                });
            }
        }
        losses
    }

    pub(crate) fn returned(&self, function: &Function) -> impl Iterator<Item = (Line<'a>, &'a Expr)> + use<'_, 'a> {
        self.lines_of(function).filter_map(|line| match line.stmt {
            Stmt::Return(stmt) => Some((line, stmt.value.as_deref()?)),
            Stmt::Expr(stmt) => Some((line, stmt.value.as_yield_expr()?.value.as_deref()?)),
            _ => None,
        })
    }

    /// The variables and attributes of a function that these expressions are computed from, with their graphs.
    pub(super) fn ingredients(&self, function: &Function, results: &[&'a Expr]) -> FxHashSet<&'a str> {
        let (mut names, mut pending) = (FxHashSet::default(), results.to_vec());
        while let Some(expr) = pending.pop() {
            for name in attached_names(expr) {
                if !names.insert(name) {
                    continue;
                }
                let changes = self.changes_in(function).filter(|change| change.name() == name);
                pending.extend(changes.filter_map(super::Change::value));
                let loops = self.lines_of(function).filter_map(|line| line.stmt.as_for_stmt());
                pending.extend(loops.filter(|each| mentions(&each.target, name)).map(|each| &*each.iter));
            }
        }
        names
    }
}

/// The variables that an expression adds up, as `a` and `b` in `(a.sum() + 0.1 * b) / n`.
pub(super) fn terms(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::BinOp(operation) if operation.op == Operator::Div => terms(&operation.left),
        Expr::BinOp(operation) => [terms(&operation.left), terms(&operation.right)].concat(),
        Expr::UnaryOp(operation) => terms(&operation.operand),
        Expr::Name(_) => vec![expr],
        _ => syntax::method_call(expr)
            .filter(|(_, name, _)| matches!(*name, "sum" | "mean"))
            .map_or_else(Vec::new, |(summed, _, _)| terms(summed)),
    }
}

/// The names in an expression, except those whose graph it cuts off.
pub(super) fn attached_names(expr: &Expr) -> Vec<&str> {
    use ruff_python_ast::visitor::{Visitor, walk_expr};
    struct Names<'a>(Vec<&'a str>);
    impl<'a> Visitor<'a> for Names<'a> {
        fn visit_expr(&mut self, expr: &'a Expr) {
            if super::graph::cuts_graph(expr) {
                return;
            }
            if matches!(expr, Expr::Name(_) | Expr::Attribute(_)) {
                self.0.push(syntax::last_name(expr));
            }
            walk_expr(self, expr);
        }
    }
    let mut names = Names(Vec::new());
    names.visit_expr(expr);
    names.0
}

/// `loss` in `loss.backward()`, `scaler.scale(loss).backward()` and `accelerator.backward(loss)`.
fn backpropagated<'a>(call: &Call<'a>) -> Option<&'a Expr> {
    if !matches!(call.name(), "backward" | "manual_backward" | "scale_loss") {
        return None;
    }
    let argument = call.node.arguments.args.first();
    let receiver = call.receiver()?;
    let takes_loss = syntax::is_self(receiver)
        || mentions_word(receiver, &["accelerator", "fabric", "engine", "model", "autograd", "optimizer", "amp"])
        || argument.is_some_and(|argument| mentions_word(argument, &["loss"]));
    Some(match (syntax::method_call(receiver), argument) {
        (Some((_, "scale", scale)), _) => scale.arguments.args.first()?,
        (_, Some(loss)) if takes_loss => loss,
        _ => receiver,
    })
}

fn turns_gradients_off(manager: &Expr) -> bool {
    let is_false = |flag: &Expr| flag.as_boolean_literal_expr().is_some_and(|flag| !flag.value);
    match (syntax::last_name(manager), manager) {
        ("set_grad_enabled", Expr::Call(call)) => call.arguments.args.first().is_some_and(is_false),
        (name, _) => name.contains("no_grad") || name.contains("inference"),
    }
}
