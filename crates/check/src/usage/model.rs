//! What makes graphs and what passes them in, where the definitions are out of sight.

use ruff_python_ast::{Expr, Stmt};

use super::graph::Inquiry;
use super::{Belief, Call, Change, Function, ends_in_word, has_word, mentions};
use crate::syntax;

/// What people call the things that have weights, and the functions that compute a loss.
#[rustfmt::skip]
const MODELS: &[&str] = &[
    "model", "net", "network", "module", "encoder", "decoder", "generator", "discriminator", "policy", "actor",
    "critic", "backbone", "forward", "criterion", "crit", "loss", "rnn", "lstm", "gru",
];
/// A model's methods that run it.
const RUNS: &[&str] = &["encode", "decode", "embed", "feature", "rsample"];
/// What is done to a model, other than running it.
#[rustfmt::skip]
const CHORES: &[&str] = &[
    "backward", "train", "update", "save", "load", "register", "hook", "insert", "is", "build", "create", "copy", "log",
    "path", "name", "dict",
];

impl<'a> Inquiry<'_, 'a> {
    pub(super) fn is_model(&self, call: &Call) -> bool {
        let is_layer = |change: &Change| {
            let made_by = change.bound().and_then(Expr::as_call_expr).map(|made| &*made.func);
            made_by.and_then(|class| self.outline.imported_name(class)).is_some_and(|it| it.starts_with("torch.nn."))
        };
        let name = call.name();
        let is_inherited_step = call.receiver().is_some_and(|it| mentions(it, "super")) && name == "training_step";
        name == "self"
            || is_inherited_step
            || has_word(name, MODELS)
                && !name.starts_with(char::is_uppercase)
                && !has_word(name, CHORES)
                && (has_word(name, &["loss"]) || !name.starts_with("get_"))
            || self.outline.changes_to(name).any(is_layer)
            || self.is_treated_as_model(&call.node.func)
            || has_word(name, RUNS) && call.receiver().is_some_and(|model| self.is_treated_as_model(model))
            || matches!(name, "step" | "shared_step" | "_step" | "common_step")
                && call.receiver().is_some_and(syntax::is_self)
                && self.outline.function_of(call.line).name() == "training_step"
    }

    /// Only a model is asked for its parameters, or put into a mode.
    fn is_treated_as_model(&self, object: &Expr) -> bool {
        let name = syntax::last_name(object);
        let is_about_it = |call: &Call| {
            let is_assigned =
                syntax::targets(call.line.stmt).into_iter().any(|target| syntax::last_name(target) == name);
            call.node.arguments.is_empty()
                && (call.receiver().is_some_and(|it| syntax::last_name(it) == name)
                    || call.name() == "eval" && is_assigned)
        };
        !name.is_empty()
            && name != "self"
            && ["parameters", "eval", "train"]
                .iter()
                .any(|method| self.outline.calls_named(method).iter().any(is_about_it))
    }

    /// Whether a class is a dataclass or a named tuple, which only holds what it is given.
    pub(super) fn is_record(&self, class: &str) -> bool {
        let classes = || self.outline.lines().iter().filter_map(|line| line.stmt.as_class_def_stmt());
        class.starts_with(char::is_uppercase)
            && (ends_in_word(class, &["output", "result", "transition", "experience"])
                || classes().any(|def| def.name.as_str() == class && def.body.iter().any(Stmt::is_ann_assign_stmt)))
    }

    /// What a framework passes to a function that it calls.
    pub(super) fn framework_argument(&self, function: &Function<'a>, name: &str, position: usize) -> Belief {
        const NOT_DIFFERENTIABLE: &[&str] =
            &["mask", "id", "idx", "index", "indices", "label", "target", "length", "len", "size", "step", "y", "t"];
        let registration = self.outline.hook_registration(function).map(Call::name);
        let is_annotated_otherwise = function.def.and_then(|def| def.parameters.find(name)).is_some_and(|parameter| {
            parameter.default().is_some_and(|default| !default.is_none_literal_expr())
                || parameter.annotation().is_some_and(|annotation| !super::mentions_word(annotation, &["tensor"]))
        });
        if is_annotated_otherwise || has_word(name, NOT_DIFFERENTIABLE) {
            Belief::Unknown
        } else if function.name() == "forward" && function.is_method && !function.has_parameter("ctx") {
            if position == 0 { Belief::Certain } else { Belief::Likely }
        } else if registration.is_some_and(|method| method.contains("forward")) && position > 0 {
            Belief::Certain
        } else if function.name() == "__call__" && function.class_is(&["loss", "criterion"])
            || function.is_method
                && has_word(name, &["loss", "logit", "output", "pred"])
                && self.is_tensor(function, name)
        {
            Belief::Likely
        } else {
            Belief::Unknown
        }
    }

    /// Whether a parameter is declared as a tensor, or treated as one.
    fn is_tensor(&self, function: &Function<'a>, name: &str) -> bool {
        let Some(def) = function.def else { return false };
        let uses_tensor_method = |call: &Call| {
            matches!(call.name(), "cpu" | "clone" | "to") && call.receiver().is_some_and(|it| mentions(it, name))
        };
        def.parameters.find(name).is_some_and(|parameter| parameter.annotation().is_some())
            || self.outline.calls_within(def).any(uses_tensor_method)
    }
}
