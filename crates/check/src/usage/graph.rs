//! Whether a value has an autograd graph, judged by where it comes from and by what else is done with it.

use std::cell::Cell;

use ruff_python_ast::{Expr, ExprCall, Int};

use super::{Belief, Call, Line, Outline, has_word, mentions};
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
/// Functions that judge an output, and mostly give a number.
const MEASURES: &[&str] =
    &["accuracy", "acc", "metric", "score", "count", "error", "eval", "evaluate", "stat", "gather"];
/// Functions that combine a tensor with those of the other ranks.
const COLLECTIVES: &[&str] = &["reduce", "allreduce", "reduced"];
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
        self.outline.effort.spend(1);
        match expr {
            Expr::Name(_) => self.variable(expr, part, context),
            Expr::Attribute(attribute) if syntax::is_self(&attribute.value) => self.variable(expr, part, context),
            Expr::Attribute(attribute)
                if has_word(&attribute.attr, OUTPUTS)
                    || matches!(attribute.attr.as_str(), "T" | "mT" | "real" | "imag") =>
            {
                let part = if has_word(&attribute.attr, OUTPUTS) { Part::Key(&attribute.attr) } else { part };
                self.graph(&attribute.value, part, context)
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
        let library = outline.imported_name(&call.node.func).unwrap_or_default();
        let is_operation = keeps_graph(name) || PASSES.contains(&name) || syntax::is_in_place(name);
        let computes =
            (library.starts_with("torch.") || library.starts_with("einops.")) && name.starts_with(char::is_lowercase);
        let cuts_each = |argument: &Expr| argument.as_lambda_expr().is_some_and(|each| cuts_graph(&each.body));
        if arguments(call.node).any(cuts_each) {
            Belief::No
        } else if matches!(name, "requires_grad_" | "parameters" | "named_parameters") && call.node.arguments.is_empty()
        {
            Belief::Likely
        } else if library.starts_with("numpy.") || library.starts_with("math.") {
            Belief::No
        } else if matches!(name, "to" | "type" | "type_as" | "view_as" | "expand_as" | "values" | "items") {
            self.any(call.receiver(), context)
        } else if let ("get" | "pop", Some(dict), [key, ..]) = (name, call.receiver(), &*call.node.arguments.args) {
            self.graph(dict, part_named(key), context)
        } else if is_operation || computes || self.is_record(name) {
            let receiver = call.receiver().filter(|_| library.is_empty());
            let inputs = self.any(receiver.into_iter().chain(arguments(call.node)), context);
            // People compute a loss in order to backpropagate it.
            let is_loss = has_word(name, &["loss"]) || name.contains("cross_entropy");
            if is_loss && inputs == Belief::Unknown { Belief::Likely } else { inputs }
        } else if self.is_model(&call) {
            match part {
                Part::Key(key) if !has_word(key, OUTPUTS) => Belief::Unknown,
                _ => Belief::Likely,
            }
        } else if self.trusts_helpers && !has_word(name, MEASURES)
            || has_word(name, SMOOTH_MEASURES)
            || has_word(name, COLLECTIVES)
        {
            self.passed_through(call.node, context)
        } else {
            Belief::Unknown
        }
    }

    /// For a call that is out of sight, but that seems to be differentiable.
    pub(super) fn passed_through(&self, call: &'a ExprCall, context: Context<'_, 'a>) -> Belief {
        let receiver = call.func.as_attribute_expr().map(|method| &*method.value);
        self.any(receiver.into_iter().chain(arguments(call)), context).clamp(Belief::Unknown, Belief::Likely)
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
        Expr::NumberLiteral(key) => key.value.as_int().and_then(Int::as_usize).map_or(Part::Whole, Part::Position),
        _ => Part::Whole,
    }
}

pub(super) fn arguments(call: &ExprCall) -> impl Iterator<Item = &Expr> {
    call.arguments.args.iter().chain(call.arguments.keywords.iter().map(|keyword| &keyword.value))
}
