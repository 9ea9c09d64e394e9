//! Containers that outlast the calls that fill them, and what may empty them.

use ruff_python_ast::{Expr, Stmt, StmtFunctionDef};

use super::{Belief, Change, Edit, Function, Outline, Place, ends_in_word, has_word, is_empty_container};
use crate::flow::SHRINKING_METHODS;
use crate::syntax;

const EMPTYING: &[&str] = &["remove", "pop", "evict", "clear", "prune", "trim", "cleanup", "delete", "heappop"];

impl<'a> Outline<'a> {
    /// If a change is to a container that starts empty, has no bound and outlasts the call: the changes that may take
    /// something out of it. `None` also if other code can reach it under another name.
    pub(crate) fn removers_of_lasting(&self, change: &Change<'a>) -> Option<Vec<&Change<'a>>> {
        let is_hook = || self.hook_registration(self.function_of(change.line)).is_some();
        match self.place(change.holder, change.line) {
            Place::Own | Place::Global => {}
            Place::Enclosing if is_hook() && self.outlives_its_function(change) => {}
            Place::Parameter if self.fills_its_default(change) => {
                return Some(self.changes_like(change).into_iter().filter(|other| other.may_remove()).collect());
            }
            _ => return None,
        }
        let changes = self.changes_like(change);
        let creation = changes.iter().find(|other| self.creates(other))?;
        if self.has_alias(change) || self.has_text(&format!("\"{}\"", change.name())) {
            return None;
        }
        let removes = |other: &&&Change<'a>| {
            other.line.id != creation.line.id
                && !self.creates(other)
                && self.removes(other)
                && !self.misses_other_ranks(other, change)
        };
        Some(changes.iter().filter(removes).copied().collect())
    }

    /// A default value is made once, and every call that leaves the argument out adds to the same one.
    fn fills_its_default(&self, change: &Change<'a>) -> bool {
        let parameter = self.function_of(change.line).def.and_then(|def| def.parameters.find(change.name()));
        matches!(change.edit, Edit::Append { .. })
            && parameter.and_then(|it| it.default()).is_some_and(is_empty_container)
    }

    fn creates(&self, change: &Change<'a>) -> bool {
        let is_once = self.repeats(change.line) == Belief::No || self.place(change.holder, change.line) == Place::Local;
        let function = self.function_of(change.line);
        let is_restart = has_word(function.name(), &["on", "before", "after", "end", "del", "teardown"]);
        change.bound().is_some_and(is_empty_container) && is_once && !is_restart
    }

    fn removes(&self, change: &Change<'a>) -> bool {
        let starts_entry = || {
            let conditions = self.conditions(change.line);
            matches!(change.edit, Edit::Insert { .. })
                && conditions.iter().any(|(test, _)| super::mentions(test, change.name()))
        };
        change.may_remove() && !starts_entry()
    }

    /// A list that one call fills through its hooks ends with that call, unless the hooks stay and the list is handed on.
    fn outlives_its_function(&self, change: &Change<'a>) -> bool {
        let outer = self.function_of(change.line).outer.map(|outer| &self.functions[outer]);
        outer.and_then(|outer| outer.def).is_some_and(|def| !syntax::calls(&def.body, &["remove"]))
    }

    /// Whether the container gets a second name, or is passed to a function that may empty it.
    fn has_alias(&self, change: &Change<'a>) -> bool {
        let is_holder = |expr: &Expr| syntax::last_name(expr) == change.name() && syntax::same(expr, change.holder);
        let holds = |value: &Expr| syntax::elements(value).iter().any(is_holder);
        let is_named = |line: &super::Line| match line.stmt {
            Stmt::Assign(assign) => holds(&assign.value),
            Stmt::For(each) => !is_holder(&each.iter) && holds(&each.iter),
            _ => false,
        };
        // `task.add_done_callback(tasks.discard)`.
        let is_remover = |argument: &Expr| {
            (argument.as_attribute_expr())
                .is_some_and(|method| SHRINKING_METHODS.contains(&method.attr.as_str()) && is_holder(&method.value))
        };
        let is_emptied_by = |call: &super::Call<'a>| {
            super::graph::arguments(call.node).any(is_remover)
                || super::graph::arguments(call.node).any(is_holder)
                    && self.callee(call).map_or(has_word(call.name(), EMPTYING), |callee| {
                        self.changes_in(callee)
                            .any(|inner| matches!(inner.edit, Edit::Shrink) && callee.has_parameter(inner.name()))
                    })
        };
        self.lines().iter().any(is_named) || self.calls().iter().any(is_emptied_by)
    }

    /// Whether a change is in a method such as `reset` or `close`, which this file calls at most while setting up.
    pub(crate) fn is_reset_by_hand(&self, change: &Change<'a>) -> bool {
        let function = self.function_of(change.line);
        let mut calls = self.calls_named(function.name()).iter().filter(|call| call.line.function != function.id);
        matches!(
            function.name().trim_matches('_'),
            "reset" | "clear" | "clear_cache" | "close" | "shutdown" | "stop" | "del"
        ) && function.def.is_some_and(|def| def.parameters.len() <= 1)
            && calls.all(|call| {
                self.callee(call).is_none_or(|it| it.id != function.id) || self.repeats(call.line) == Belief::No
            })
    }

    /// Whether the instances of a method's class seem to hold a model, data or tensors.
    pub(crate) fn has_heavy_instances(&self, method: &Function<'a>) -> bool {
        const HEAVY: &[&str] = &["module", "model", "net", "dataset", "embedding", "agent", "trainer", "engine"];
        let is_heavy = |change: &Change<'a>| {
            self.function_of(change.line).shares_class_with(method)
                && change.holder.is_attribute_expr()
                && (ends_in_word(change.name(), HEAVY) || ends_in_word(change.name(), &["data", "tensor", "df"]))
        };
        let is_tensor =
            |def: &StmtFunctionDef| def.returns.as_deref().is_some_and(|it| syntax::last_name(it) == "Tensor");
        method.class_is(HEAVY)
            || method.def.is_some_and(|def| is_tensor(def) && syntax::unbounded_cache(def).is_some())
            || self.changes().iter().any(is_heavy)
    }

    /// A function's `functools.cache` or `functools.lru_cache` decorator.
    pub(crate) fn standard_cache(&self, def: &'a StmtFunctionDef) -> Option<&'a Expr> {
        def.decorator_list.iter().map(|decorator| &decorator.expression).find(|decorator| {
            let named = decorator.as_call_expr().map_or(*decorator, |call| &call.func);
            matches!(self.imported_name(named).as_deref(), Some("functools.cache" | "functools.lru_cache"))
        })
    }
}
