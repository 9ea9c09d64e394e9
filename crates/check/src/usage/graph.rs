//! Whether a value has an autograd graph, judged by where it comes from and by what else is done with it.

use std::cell::Cell;

use ruff_python_ast::{Expr, ExprCall, Stmt};

use super::{Belief, Call, Change, Function, Line, Outline, ends_in_word, has_word, mentions};
use crate::flow::{DISCRETE, keeps_graph};
use crate::syntax;

/// Expressions that one question may look at.
const BUDGET: u32 = 1500;
/// Methods, attributes and builtins whose results have no graph.
#[rustfmt::skip]
const CUTS: &[&str] = &[
    "item", "detach", "detach_", "tolist", "numpy", "data", "grad", "shape", "size", "numel", "dim", "ndim", "dtype",
    "device", "len", "str", "round", "range", "format", "keys", "isinstance", "tensor", "deepcopy",
];
/// They pass a graph on, besides the operations that `flow` knows.
#[rustfmt::skip]
const PASSES: &[&str] = &[
    "cpu", "to", "type", "softmax", "log_softmax", "rearrange", "reduce", "list", "tuple", "dict", "OrderedDict",
    "values", "items", "get", "zip", "enumerate", "log_prob", "entropy", "rsample", "map",
];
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
/// Functions that judge an output, and mostly give a number.
const MEASURES: &[&str] =
    &["accuracy", "acc", "metric", "score", "count", "error", "eval", "evaluate", "stat", "gather"];
/// Measures that are differentiable, unlike accuracy.
#[rustfmt::skip]
pub(super) const SMOOTH_MEASURES: &[&str] = &[
    "mse", "mae", "rmse", "dice", "psnr", "ssim", "lpips", "kl", "kld", "nll", "elbo", "penalty", "entropy", "bpp",
    "divergence", "likelihood", "distance", "perplexity",
];
/// The fields of a model's output, and the parts of its result, that have a graph.
#[rustfmt::skip]
pub(super) const OUTPUTS: &[&str] = &[
    "loss", "logit", "output", "out", "pred", "prediction", "hidden", "state", "feature", "feat", "embedding", "recon",
    "kl", "kld", "nll", "elbo", "activation", "attention", "attn", "prob", "value",
];

/// The part of a tuple or a dict that a question is about.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Whole,
    Position(usize),
    Key(&'a str),
}

/// A statement, and the call through which the question reached its function.
#[derive(Clone, Copy)]
pub(super) struct Context<'c, 'a> {
    pub line: Line<'a>,
    pub entered_by: Option<(Call<'a>, &'c Context<'c, 'a>)>,
}

impl<'a> Context<'_, 'a> {
    pub(super) fn at(line: Line<'a>) -> Self {
        Self { line, entered_by: None }
    }
}

pub(super) struct Inquiry<'o, 'a> {
    pub outline: &'o Outline<'a>,
    budget: Cell<u32>,
    /// Whether a function that is out of sight is taken to pass a graph on, as those in a model's `forward` do.
    trusts_helpers: bool,
    /// The holder that is being updated. Its own past does not say whether the update adds a graph.
    holder: Option<&'a Expr>,
}

impl<'a> Outline<'a> {
    /// Whether a value, or anything in it, has a graph.
    pub(crate) fn has_graph(&self, value: &'a Expr, line: Line<'a>) -> Belief {
        self.adds_graph(None, value, line, false)
    }

    /// The same for a value that goes into a holder. A statistic of a model is made of that model's tensors.
    pub(super) fn adds_graph(
        &self,
        holder: Option<&'a Expr>,
        value: &'a Expr,
        line: Line<'a>,
        is_statistic: bool,
    ) -> Belief {
        let is_in_model = self.function_of(line).class_is(&["module"]) && !self.has_text("def training_step")
            || !self.calls_named("register_buffer").is_empty();
        let inquiry =
            Inquiry { outline: self, budget: Cell::new(BUDGET), trusts_helpers: is_statistic && is_in_model, holder };
        inquiry.graph(value, Part::Whole, Context::at(line))
    }
}

pub(crate) fn is_output_name(name: &str) -> bool {
    has_word(name, OUTPUTS)
}

pub(super) fn cuts_graph(expr: &Expr) -> bool {
    let name = syntax::last_name(expr);
    match expr {
        Expr::Call(call) => {
            let is_constructor = name.ends_with("_like") || name.starts_with("new_");
            CUTS.contains(&name) && call.arguments.find_keyword("create_graph").is_none()
                || DISCRETE.contains(&name)
                || is_constructor
                || name.contains("grad_norm")
                || name == "float" && call.func.is_name_expr()
                || name != "items" && has_word(name, &["detach", "detached", "numpy", "item", "scalar", "repackage"])
        }
        Expr::Attribute(attribute) => CUTS.contains(&name) && !syntax::is_self(&attribute.value),
        Expr::Compare(_) | Expr::FString(_) | Expr::Lambda(_) => true,
        _ => expr.is_literal_expr(),
    }
}

impl<'a> Inquiry<'_, 'a> {
    pub(super) fn graph(&self, expr: &'a Expr, part: Part<'a>, context: Context<'_, 'a>) -> Belief {
        if cuts_graph(expr) || self.holder.is_some_and(|holder| syntax::same(holder, expr)) {
            return Belief::No;
        }
        let Some(left) = self.budget.get().checked_sub(1) else { return Belief::Unknown };
        self.budget.set(left);
        match expr {
            Expr::Name(_) => self.variable(expr, part, context),
            Expr::Attribute(attribute) if syntax::is_self(&attribute.value) => self.variable(expr, part, context),
            Expr::Attribute(attribute) if has_word(&attribute.attr, OUTPUTS) || attribute.attr.as_str() == "T" => {
                self.graph(&attribute.value, Part::Key(&attribute.attr), context)
            }
            Expr::Subscript(item) => self.graph(&item.value, part_named(&item.slice), context),
            Expr::Call(call) => self.result(Call::new(expr, call, context.line), part, context),
            Expr::BinOp(operation) => self.any([&*operation.left, &*operation.right], context),
            Expr::UnaryOp(operation) => self.graph(&operation.operand, part, context),
            Expr::Starred(starred) => self.graph(&starred.value, part, context),
            Expr::If(choice) => {
                let arms = [&choice.body, &choice.orelse].map(|arm| self.graph(arm, part, context));
                if tests_for_tensor(&choice.test) { arms[0].min(arms[1]) } else { arms[0].max(arms[1]) }
            }
            Expr::Tuple(_) | Expr::List(_) => match (part, syntax::elements(expr)) {
                (Part::Position(position), elements) if position < elements.len() => {
                    self.graph(&elements[position], Part::Whole, context)
                }
                (_, elements) => self.any(elements, context),
            },
            Expr::Dict(dict) => {
                let items = dict.iter().filter(|item| item.key.as_ref().is_none_or(|key| may_select(part, key)));
                self.any(items.map(|item| &item.value), context)
            }
            Expr::ListComp(each) => self.graph(&each.elt, Part::Whole, context),
            Expr::Generator(each) => self.graph(&each.elt, Part::Whole, context),
            Expr::DictComp(each) => self.graph(&each.value, Part::Whole, context),
            _ => Belief::Unknown,
        }
    }

    fn any(&self, values: impl IntoIterator<Item = &'a Expr>, context: Context<'_, 'a>) -> Belief {
        strongest(values.into_iter().map(|value| self.graph(value, Part::Whole, context)))
    }

    fn result(&self, call: Call<'a>, part: Part<'a>, context: Context<'_, 'a>) -> Belief {
        let (outline, name) = (self.outline, call.name());
        if let Some(callee) = outline.callee(&call) {
            let returned = outline.returned(callee).map(|(line, value)| {
                if outline.are_gradients_off_here(line) {
                    return Belief::No;
                }
                self.graph(value, part, Context { line, entered_by: Some((call, &context)) })
            });
            return strongest(returned);
        }
        let library = outline.imported_name(&call.call.func).unwrap_or_default();
        let is_operation = keeps_graph(name) || PASSES.contains(&name) || syntax::is_in_place(name);
        let computes =
            (library.starts_with("torch.") || library.starts_with("einops.")) && name.starts_with(char::is_lowercase);
        let cuts_each = |argument: &Expr| argument.as_lambda_expr().is_some_and(|each| cuts_graph(&each.body));
        if arguments(call.call).any(cuts_each) {
            Belief::No
        } else if matches!(name, "requires_grad_" | "parameters" | "named_parameters") && call.call.arguments.is_empty()
        {
            Belief::Likely
        } else if library.starts_with("numpy.") || library.starts_with("math.") {
            Belief::No
        } else if matches!(name, "to" | "type" | "type_as" | "view_as" | "expand_as" | "values" | "items") {
            self.any(call.receiver(), context)
        } else if let ("get" | "pop", Some(dict), [key, ..]) = (name, call.receiver(), &*call.call.arguments.args) {
            self.graph(dict, part_named(key), context)
        } else if is_operation || computes || self.is_record(name) {
            let receiver = call.receiver().filter(|_| library.is_empty());
            let inputs = self.any(receiver.into_iter().chain(arguments(call.call)), context);
            // People compute a loss in order to backpropagate it.
            let is_loss = has_word(name, &["loss"]) || name.contains("cross_entropy");
            if is_loss && inputs == Belief::Unknown { Belief::Likely } else { inputs }
        } else if self.is_model(&call) {
            match part {
                Part::Key(key) if !has_word(key, OUTPUTS) => Belief::Unknown,
                _ => Belief::Likely,
            }
        } else if self.trusts_helpers && !has_word(name, MEASURES) || has_word(name, SMOOTH_MEASURES) {
            self.passed_through(call.call, context)
        } else {
            Belief::Unknown
        }
    }

    /// For a call that is out of sight, but that seems to be differentiable.
    pub(super) fn passed_through(&self, call: &'a ExprCall, context: Context<'_, 'a>) -> Belief {
        let receiver = call.func.as_attribute_expr().map(|method| &*method.value);
        self.any(receiver.into_iter().chain(arguments(call)), context).clamp(Belief::Unknown, Belief::Likely)
    }

    /// Whether a class is a dataclass or a named tuple, which only holds what it is given.
    fn is_record(&self, class: &str) -> bool {
        let mut classes = self.outline.lines.iter().filter_map(|line| line.stmt.as_class_def_stmt());
        class.starts_with(char::is_uppercase)
            && (ends_in_word(class, &["output", "result", "transition", "experience"])
                || classes.any(|def| def.name.as_str() == class && def.body.iter().any(Stmt::is_ann_assign_stmt)))
    }

    /// Only a model is asked for its parameters, or put into a mode.
    fn is_treated_as_model(&self, object: &Expr) -> bool {
        let name = syntax::last_name(object);
        let is_about_it = |call: &Call| {
            let is_assigned =
                syntax::targets(call.line.stmt).into_iter().any(|target| syntax::last_name(target) == name);
            call.call.arguments.is_empty()
                && (call.receiver().is_some_and(|it| syntax::last_name(it) == name)
                    || call.name() == "eval" && is_assigned)
        };
        !name.is_empty()
            && name != "self"
            && ["parameters", "eval", "train"]
                .iter()
                .any(|method| self.outline.calls_named(method).iter().any(is_about_it))
    }

    fn is_model(&self, call: &Call) -> bool {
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
            || self.is_treated_as_model(&call.call.func)
            || has_word(name, RUNS) && call.receiver().is_some_and(|model| self.is_treated_as_model(model))
            || matches!(name, "step" | "shared_step" | "_step" | "common_step")
                && call.receiver().is_some_and(syntax::is_self)
                && self.outline.function_of(call.line).name() == "training_step"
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
        } else if function.name() == "__call__" && function.class_is(&["loss", "criterion"]) {
            Belief::Likely
        } else if function.is_method
            && has_word(name, &["loss", "logit", "output", "pred"])
            && self.is_tensor(function, name)
        {
            Belief::Likely
        } else {
            Belief::Unknown
        }
    }
}

impl<'a> Inquiry<'_, 'a> {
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

pub(super) fn strongest(beliefs: impl Iterator<Item = Belief>) -> Belief {
    let mut strongest = Belief::No;
    for belief in beliefs {
        strongest = strongest.max(belief);
        if strongest == Belief::Certain {
            break;
        }
    }
    strongest
}

/// Whether an item with this key may be the part that is asked about.
pub(super) fn may_select(part: Part, key: &Expr) -> bool {
    match (part, part_named(key)) {
        (Part::Key(wanted), Part::Key(key)) => wanted == key,
        _ => true,
    }
}

/// `isinstance(x, Tensor)`, and the like.
pub(super) fn tests_for_tensor(test: &Expr) -> bool {
    ["isinstance", "is_tensor", "hasattr", "requires_grad", "type"].iter().any(|name| mentions(test, name))
}

fn part_named(key: &Expr) -> Part<'_> {
    match key {
        Expr::StringLiteral(key) => Part::Key(key.value.to_str()),
        Expr::NumberLiteral(key) => key.value.as_int().and_then(|at| at.as_usize()).map_or(Part::Whole, Part::Position),
        _ => Part::Whole,
    }
}

pub(super) fn arguments(call: &ExprCall) -> impl Iterator<Item = &Expr> {
    call.arguments.args.iter().chain(call.arguments.keywords.iter().map(|keyword| &keyword.value))
}
