//! Method calls, by the type of the receiver.

use ruff_python_ast::{Expr, ExprAttribute};

use super::call::Arguments;
use super::heap::{Class, Key, Layer, ObjectId};
use super::value::{Code, Function, Size, Tensor, Type, Value};
use super::{Action, Machine};
use crate::syntax;

/// Methods that some rule asks about whatever they are called on.
const NOTED: &[&str] = &["zero_grad", "detach_", "eval", "join", "zero_", "clear_frames"];

impl<'a> Machine<'a> {
    pub(super) fn call_method(
        &mut self,
        expr: &'a Expr,
        receiver: Value<'a>,
        method: &'a ExprAttribute,
        arguments: &Arguments<'a>,
    ) -> Value<'a> {
        let (name, place) = (method.attr.as_str(), &*method.value);
        let class = self.class_of(receiver);
        match (receiver.ty, class) {
            (Type::Library(_), _) | (_, Some(Class::Package(_))) => {
                let callee = self.attribute(receiver, name);
                return self.call(callee, arguments, expr);
            }
            (Type::Super { instance, class }, _) => {
                if let Some(callee) = self.inherited(instance, class, name) {
                    return self.call(callee, arguments, expr);
                }
            }
            (Type::Object(object), Some(Class::Instance(_) | Class::Definition(_) | Class::Layer(_))) => {
                if name == "forward" && !matches!(class, Some(Class::Definition(_))) {
                    return self.call_object(object, arguments, expr);
                }
                if let Some(callee) = self.member(object, name) {
                    return self.call(callee, arguments, expr);
                }
            }
            _ => {}
        }
        self.note_method(expr, name, arguments);
        match (receiver.ty, class, name) {
            (_, _, "backward" | "manual_backward") => self.backward(expr, place, receiver, arguments),
            (Type::Tensor(tensor), _, _) => self.tensor_method(expr, receiver, tensor, name, arguments),
            (_, Some(Class::Container(_)), _)
            | (_, Some(Class::Layer(Layer::Group)), "append" | "extend" | "add_module" | "items" | "values") => {
                self.container_method(receiver, place, name, arguments)
            }
            (Type::Object(object), Some(Class::Instance(_) | Class::Layer(_)), _) => {
                self.module_method(expr, object, method, arguments)
            }
            (Type::Object(object), Some(class), _) => {
                self.library_object_method(expr, object, class, method, arguments)
            }
            (Type::Exception, _, "with_traceback") => {
                if let Some(slot) = self.slot_of(place) {
                    self.refine(slot, Value::default());
                }
                Value::default()
            }
            (Type::Unknown, _, _) => self.unknown_method(expr, receiver, method, arguments),
            _ => self.inputs(arguments).cut(Type::Unknown),
        }
    }

    fn note_method(&mut self, expr: &'a Expr, name: &'a str, arguments: &Arguments<'a>) {
        let has_no_arguments = arguments.positional.is_empty();
        let removes_hook = name == "remove" && has_no_arguments;
        if removes_hook {
            // Handles are not told apart, so no hook is known to be left.
            self.forward_hooks.clear();
            self.backward_hooks.clear();
        }
        if NOTED.contains(&name) && (name != "join" || has_no_arguments) || removes_hook {
            self.record(expr, Action::Call(name));
        } else if name == "add_figure" {
            // TensorBoard closes the figure that it is given.
            self.record(expr, Action::Call("close_figure"));
        } else if name == "enter_context" && matches!(arguments.at(0).ty, Type::GradMode(false)) {
            self.grad_enabled = false;
        }
    }

    /// `loss.backward()`, `scaler.scale(loss).backward()` or `accelerator.backward(loss)`.
    fn backward(
        &mut self,
        expr: &'a Expr,
        place: &'a Expr,
        receiver: Value<'a>,
        arguments: &Arguments<'a>,
    ) -> Value<'a> {
        let inputs = self.inputs(arguments);
        let lineage = self.trace.lineages.both(receiver.lineage, inputs.lineage);
        self.compute_gradients(expr, lineage, arguments, true);

        let first_argument = |call: &'a Expr| call.as_call_expr().and_then(|call| call.arguments.args.first());
        let loss = match syntax::method_call(place) {
            Some((_, "scale", _)) => first_argument(place),
            _ if receiver.tensor().is_none() => first_argument(expr).or(Some(place)),
            _ => Some(place),
        };
        // Whatever made it, a value that can be backpropagated has a graph.
        if let Some(slot) = loss.and_then(|loss| self.slot_of(loss)) {
            let value = self.trace.heap.value(slot);
            if value.object().is_none() {
                let loss = Tensor { has_graph: true, size: Size::Scalar, born: self.time, ..Tensor::default() };
                self.refine(slot, value.with_type(Type::Tensor(loss)));
            }
        }
        Type::None.into()
    }

    pub(super) fn compute_gradients(
        &mut self,
        expr: &'a Expr,
        lineage: super::lineage::Lineage,
        arguments: &Arguments<'a>,
        fills_grad: bool,
    ) {
        let creates_graph = arguments.is_true("create_graph");
        let retains_graph = creates_graph || arguments.is_true("retain_graph");
        self.record(expr, Action::Backward { lineage, retains_graph, creates_graph, fills_grad });
        // A differentiable gradient is part of a loss, as in a penalty or an inner loop, and takes no step.
        if fills_grad || !creates_graph {
            self.mark_loops(|turn| turn.trains = true);
        }
        self.run_hooks(true);
    }

    fn unknown_method(
        &mut self,
        expr: &'a Expr,
        receiver: Value<'a>,
        method: &'a ExprAttribute,
        arguments: &Arguments<'a>,
    ) -> Value<'a> {
        let name = method.attr.as_str();
        match name {
            "item" | "tolist" => receiver.cut(Type::Plain),
            "detach" => receiver.cut(Type::Tensor(Tensor { born: self.time, ..Tensor::default() })),
            "prepare" | "setup" if arguments.positional.len() == 1 => arguments.at(0),
            "prepare" | "setup" => self.sequence(super::heap::Container::Fixed, &arguments.positional),
            "scale" => arguments.at(0),
            _ if name.starts_with("register_") && name.ends_with("_hook") && name != "register_hook"
                || matches!(name, "eval" | "train" | "parameters" | "named_parameters")
                    && arguments.positional.is_empty() =>
            {
                // Only a module has these. It is as old as the variable that names it.
                let slot = self.slot_of(&method.value);
                let created =
                    slot.and_then(|slot| self.trace.heap[slot].content).map_or(self.time, |content| content.written);
                let model = self.trace.heap.allocate(Class::Layer(Layer::Opaque), created);
                if let Some(slot) = slot.filter(|_| !method.value.is_subscript_expr()) {
                    self.refine(slot, Type::Object(model).into());
                }
                self.module_method(expr, model, method, arguments)
            }
            _ => {
                let result = self.call_unknown(arguments, expr);
                let receiver = self.doubted(receiver);
                self.together(result, receiver)
            }
        }
    }

    fn library_object_method(
        &mut self,
        expr: &'a Expr,
        object: ObjectId,
        class: Class<'a>,
        method: &'a ExprAttribute,
        arguments: &Arguments<'a>,
    ) -> Value<'a> {
        match (class, method.attr.as_str()) {
            (Class::Metric { .. }, "to" | "cuda" | "cpu") => return Type::Object(object).into(),
            (Class::Metric { .. }, "clone") => return self.new_object(class),
            (Class::Metric { .. }, "update") => {
                self.record(expr, Action::UpdateMetric { metric: object, holder: &method.value });
            }
            (Class::Metric { .. }, "reset") => self.record(expr, Action::Release(object)),
            (Class::NativeLibrary, "malloc" | "calloc" | "aligned_alloc" | "strdup") => {
                self.record(expr, Action::Allocate(expr));
            }
            (Class::RandomGenerator, _) if arguments.positional.len() + arguments.keywords.len() > 0 => {
                return Type::Tensor(Tensor { is_numpy: true, born: self.tick(), ..Tensor::default() }).into();
            }
            (Class::Thread, "start") => {
                if let Some(Value { ty: Type::Function(Function { code: Code::Def(target), receiver, .. }), .. }) =
                    self.get(object, Key::Name("target"))
                {
                    let owner = receiver.or(self.frame.method_of.map(|(instance, _)| instance));
                    self.record(expr, Action::StartThread { owner, target });
                }
            }
            _ => {}
        }
        Value::default()
    }
}
