//! Operations on tensors and arrays: which keep a graph, which share a storage, and which shrink.

use ruff_python_ast::{Expr, UnaryOp};

use super::Machine;
use super::call::Arguments;
use super::heap::Container;
use super::value::{Sharing, Size, Tensor, Type, Value};
use crate::syntax;
use crate::usage::is_output_name;

#[rustfmt::skip]
const VIEWS: &[&str] = &[
    "view", "view_as", "reshape", "flatten", "squeeze", "unsqueeze", "transpose", "permute", "t", "expand",
    "expand_as", "ravel", "chunk", "split", "unbind",
];
#[rustfmt::skip]
const REDUCTIONS: &[&str] = &[
    "mean", "sum", "std", "var", "norm", "max", "min", "amax", "amin", "median", "prod", "logsumexp", "dot",
    "trace", "topk", "cosine_similarity", "quantile", "percentile", "average", "vector_norm",
];
/// Their results are integers or booleans.
#[rustfmt::skip]
pub(crate) const DISCRETE: &[&str] = &[
    "argmax", "argmin", "argsort", "long", "int", "bool", "byte", "eq", "ne", "gt", "ge", "lt", "le", "isnan",
    "isinf", "isfinite", "any", "all", "nonzero", "multinomial", "one_hot", "bincount", "count_nonzero", "unique",
    "searchsorted", "bucketize", "allclose", "equal", "bernoulli", "histc",
];
/// Differentiable, with a result about as large as the input. Anything not listed gives an unknown value.
#[rustfmt::skip]
const ELEMENTWISE: &[&str] = &[
    "abs", "add", "sub", "mul", "div", "neg", "pow", "square", "sqrt", "rsqrt", "exp", "log", "log1p", "log2",
    "log10", "sin", "cos", "tanh", "sigmoid", "relu", "leaky_relu", "gelu", "silu", "elu", "softplus", "clamp",
    "clip", "clamp_min", "clamp_max", "lerp", "where", "maximum", "minimum", "masked_fill", "clone", "copy",
    "contiguous", "float", "double", "half", "bfloat16", "astype", "type_as", "cuda", "matmul", "mm", "bmm",
    "addmm", "einsum", "linear", "conv1d", "conv2d", "conv3d", "dropout", "normalize", "layer_norm", "batch_norm",
    "interpolate", "pad", "flip", "roll", "repeat", "cumsum", "cat", "concat", "concatenate", "stack", "vstack",
    "hstack", "append", "addcmul", "addcdiv", "max_pool2d", "avg_pool2d", "scaled_dot_product_attention",
    "embedding", "outer", "nan_to_num", "reciprocal",
];

/// Whether an operation of this name is known to be differentiable.
pub(crate) fn keeps_graph(operation: &str) -> bool {
    [VIEWS, REDUCTIONS, ELEMENTWISE].iter().any(|known| known.contains(&operation))
}

impl<'a> Machine<'a> {
    /// The new tensor that a differentiable operation gives. `None` keeps the inputs' size.
    pub(super) fn computed(&mut self, inputs: Value<'a>, size: Option<Size>) -> Value<'a> {
        let input = inputs.tensor().unwrap_or_default();
        let tensor = Tensor {
            has_graph: input.has_graph && self.grad_enabled,
            is_numpy: input.is_numpy,
            size: size.unwrap_or(input.size),
            born: self.tick(),
            ..Tensor::default()
        };
        if self.grad_enabled { inputs.with_type(Type::Tensor(tensor)) } else { inputs.cut(Type::Tensor(tensor)) }
    }

    pub(super) fn mask_like(&mut self, input: Value<'a>) -> Value<'a> {
        let size = input.tensor().map_or(Size::Unknown, |tensor| tensor.size.min(Size::Unknown));
        input.cut(Type::Tensor(Tensor { size, born: self.tick(), ..Tensor::default() }))
    }

    /// An operation that is both a method and a function of `torch` or `numpy`.
    pub(super) fn operation(&mut self, name: &str, inputs: Value<'a>, has_dimension: bool) -> Option<Value<'a>> {
        let size = inputs.tensor().unwrap_or_default().size;
        let reduced = if has_dimension { size.min(Size::Small) } else { Size::Scalar };
        Some(match name {
            "max" | "min" | "topk" | "median" if has_dimension => {
                let values = self.computed(inputs, Some(reduced));
                let indices = self.mask_like(values);
                self.sequence(Container::Fixed, &[values, indices])
            }
            "softmax" | "log_softmax" => self.computed(inputs, Some(size.min(Size::Unknown))),
            "gather" | "index_select" | "adaptive_avg_pool2d" => self.computed(inputs, Some(size.min(Size::Small))),
            _ if REDUCTIONS.contains(&name) => self.computed(inputs, Some(reduced)),
            _ if DISCRETE.contains(&name) => {
                let result = self.computed(inputs, Some(size.min(Size::Small)));
                self.mask_like(result)
            }
            _ if ELEMENTWISE.contains(&name) || VIEWS.contains(&name) => self.computed(inputs, None),
            _ => return None,
        })
    }

    pub(super) fn tensor_attribute(value: Value<'a>, tensor: Tensor, name: &str) -> Value<'a> {
        let resized = |size| value.with_type(Type::Tensor(Tensor { size, may_be_tuple: false, ..tensor }));
        match name {
            "T" | "mT" => value,
            "data" => value.cut(Type::Tensor(Tensor { has_graph: false, home: None, ..tensor })),
            "grad" => value.cut(Type::Tensor(Tensor { size: tensor.size, ..Tensor::default() })),
            "shape" | "dtype" | "device" | "ndim" | "size" | "nbytes" | "requires_grad" => Type::Plain.into(),
            // The fields of a Hugging Face model's output.
            "loss" => resized(Size::Scalar),
            "logits" | "pooler_output" => resized(Size::Unknown),
            "last_hidden_state" => resized(Size::Large),
            _ => value.with_type(Type::Unknown),
        }
    }

    pub(super) fn tensor_method(
        &mut self,
        expr: &'a Expr,
        value: Value<'a>,
        tensor: Tensor,
        name: &'a str,
        arguments: &Arguments<'a>,
    ) -> Value<'a> {
        let place = syntax::method_call(expr).map_or(expr, |(receiver, _, _)| receiver);
        let same_storage = |tensor| Type::Tensor(Tensor { may_be_tuple: false, is_unpacked: false, ..tensor });
        match name {
            "detach" | "detach_" => value.cut(same_storage(Tensor { has_graph: false, home: None, ..tensor })),
            "numpy" => value.cut(same_storage(Tensor { has_graph: false, is_numpy: true, ..tensor })),
            "size" | "dim" | "numel" => Type::Plain.into(),
            // As many Python numbers cost more than the tensor did.
            "tolist" if tensor.size == Size::Large => {
                let numbers =
                    self.computed(value.cut(same_storage(Tensor { has_graph: false, is_numpy: true, ..tensor })), None);
                self.collection(Container::List, numbers)
            }
            "item" | "tolist" => value.cut(Type::Plain),
            // A worker's batch is on the CPU already; any other tensor may be copied.
            "cpu" if tensor.sharing == Sharing::Worker => value.with_type(same_storage(tensor)),
            "cpu" | "to" => {
                let is_cast = |argument: Value| {
                    let Type::Library(dtype) = argument.ty else { return false };
                    ["int", "long", "bool"].iter().any(|kind| self.names[dtype].contains(kind))
                };
                if arguments.values().any(is_cast) {
                    return self.mask_like(value);
                }
                let moved = Tensor { sharing: Sharing::Own, home: None, may_be_tuple: false, ..tensor };
                value.with_type(Type::Tensor(moved))
            }
            "requires_grad_" => {
                let has_graph =
                    arguments.find("requires_grad", 0).is_none_or(|flag| matches!(flag.ty, Type::Bool(true)));
                self.set_requires_grad(place, value, has_graph);
                value.with_type(Type::Tensor(Tensor { has_graph, ..tensor }))
            }
            "register_hook" | "register_post_accumulate_grad_hook" => {
                if let Some(module) = tensor.owner {
                    self.register_hook(expr, module, place, "register_hook", arguments.at(0));
                }
                Value::default()
            }
            _ if syntax::is_in_place(name) => {
                let operands = self.inputs(arguments);
                self.update_in_place(place, value, operands);
                let has_graph = tensor.has_graph || operands.has_graph() && self.grad_enabled;
                self.together(value, operands).with_type(Type::Tensor(Tensor { has_graph, ..tensor }))
            }
            _ if VIEWS.contains(&name) => {
                value.with_type(same_storage(Tensor { has_graph: tensor.has_graph && self.grad_enabled, ..tensor }))
            }
            _ if name.starts_with("new_") => Type::Tensor(Tensor { born: self.tick(), ..Tensor::default() }).into(),
            _ => {
                let operands = if name == "type_as" { Value::default() } else { self.inputs(arguments) };
                let inputs = self.together(value, operands);
                let has_dimension = !arguments.positional.is_empty()
                    || arguments.keyword("dim").or(arguments.keyword("axis")).is_some();
                self.operation(name, inputs, has_dimension).unwrap_or_else(|| self.doubted(inputs))
            }
        }
    }

    pub(super) fn index_tensor(
        &mut self,
        value: Value<'a>,
        tensor: Tensor,
        index: &'a Expr,
        key: Value<'a>,
    ) -> Value<'a> {
        match key.ty {
            // Not a tensor after all, but a model's or loader's tuple or dict.
            Type::Str(name) if name.contains("loss") => return Self::tensor_attribute(value, tensor, "loss"),
            Type::Str("last_hidden_state") => return Self::tensor_attribute(value, tensor, "last_hidden_state"),
            // Such a dict also has counts and scores, which have no graph.
            Type::Str(name) if tensor.has_graph && !is_output_name(name) => return self.doubted(value),
            Type::Str(_) | Type::Int(_) if tensor.may_be_tuple || key.int().is_none() => return value,
            _ if self.contents(key).tensor().is_some() => {
                return self.computed(value, Some(tensor.size.min(Size::Unknown)));
            }
            _ => {}
        }
        let parts = syntax::elements(index);
        let is_small_part = match parts {
            [first, second, ..] if first.is_slice_expr() && is_first_or_last(second) => tensor.size == Size::Large,
            _ => {
                tensor.size >= Size::Unknown
                    && (parts.iter().any(is_window) || parts.len() > 1 && parts.iter().all(is_fixed_range))
            }
        };
        let sharing = if is_small_part && tensor.sharing == Sharing::Own { Sharing::Slice } else { tensor.sharing };
        let size = if parts.iter().all(Expr::is_slice_expr) { Size::Unknown } else { Size::Small };
        let has_graph = tensor.has_graph && self.grad_enabled;
        value.with_type(Type::Tensor(Tensor {
            has_graph,
            sharing,
            size: tensor.size.min(size),
            may_be_tuple: false,
            is_unpacked: false,
            ..tensor
        }))
    }
}

fn is_first_or_last(index: &Expr) -> bool {
    let is = |expr: &Expr, wanted: u8| {
        expr.as_number_literal_expr().and_then(|number| number.value.as_int()).is_some_and(|int| *int == wanted)
    };
    is(index, 0)
        || index.as_unary_op_expr().is_some_and(|negated| negated.op == UnaryOp::USub && is(&negated.operand, 1))
}

/// `start : start + width`.
fn is_window(index: &Expr) -> bool {
    let Some(slice) = index.as_slice_expr() else { return false };
    let (Some(lower), Some(upper)) = (&slice.lower, &slice.upper) else { return false };
    upper.as_bin_op_expr().is_some_and(|end| syntax::same(&end.left, lower))
}

/// `:32` or `8:40`.
fn is_fixed_range(index: &Expr) -> bool {
    index.as_slice_expr().and_then(|slice| slice.upper.as_deref()).is_some_and(Expr::is_number_literal_expr)
}
