//! The record of one entry point, and the questions that rules ask of it.

use ruff_python_ast::{Expr, Stmt, StmtFunctionDef};
use rustc_hash::FxHashSet;

use super::entry::Coverage;
use super::event::{Action, Event, Guard, Loop, Over, Role, Store, Write};
use super::heap::{Heap, ObjectId, SlotId};
use super::lineage::{Lineage, Lineages};
use super::value::Time;
use crate::effort::Effort;
use crate::source::Source;
use crate::syntax;

/// For one rule and one entry point. Each match is confirmed against the whole trace, so their number is bounded.
pub(super) const MAX_MATCHES: usize = 200;
pub(crate) const SHRINKING_METHODS: &[&str] = &["clear", "pop", "popleft", "popitem", "remove", "discard", "reset"];

#[derive(Default)]
pub(crate) struct Trace<'a> {
    pub events: Vec<Event<'a>>,
    pub loops: Vec<Loop<'a>>,
    pub heap: Heap<'a>,
    pub lineages: Lineages,
    /// The call that this trace assumes; `None` for a file's top level.
    pub assumption: Option<Coverage>,
    /// What the entry point returns to a caller that is not known.
    pub returned: Lineage,
    /// Whether some call was not followed for lack of budget.
    pub is_partial: bool,
    pub sources: Vec<&'a Source>,
    pub ran: FxHashSet<*const StmtFunctionDef>,
    pub(super) effort: Effort,
}

/// A store that happens at every step, into a container that those steps do not empty.
pub(crate) struct Growth<'t, 'a> {
    pub event: &'t Event<'a>,
    pub store: Store<'a>,
    pub steps: &'t Loop<'a>,
    /// Whether a loop around the steps empties or replaces the container.
    pub ends_each_epoch: bool,
}

impl<'a> Trace<'a> {
    /// The loops around an event, innermost first.
    pub(crate) fn loops_around(&self, event: &Event) -> impl Iterator<Item = &Loop<'a>> + use<'_, 'a> {
        let get = |index: Option<usize>| index.map(|index| &self.loops[index]);
        std::iter::successors(get(event.setting.in_loop), move |inner| get(inner.parent))
    }

    /// The innermost loop that repeats an event at every step, on something that was made at `created`.
    pub(crate) fn steps_around(&self, event: &Event, created: Time) -> Option<&Loop<'a>> {
        self.loops_around(event).find(|turn| turn.takes_steps() && created < turn.start && Self::recurs(event, turn))
    }

    /// Whether no condition can be expected to stop an event from happening again and again in a loop.
    pub(crate) fn recurs(event: &Event, turn: &Loop) -> bool {
        // With no caller in sight, an option may well be off, or on for one call only.
        let is_optional = (turn.over == Over::Assumed || event.setting.role == Role::DatasetItem)
            && event.setting.is_guarded(Guard::Other, turn);
        !is_optional && !event.setting.is_guarded(Guard::Limited, turn)
    }

    pub(crate) fn during(&self, turn: &Loop) -> &[Event<'a>] {
        let first = self.events.partition_point(|event| event.time < turn.start);
        &self.events[first..self.events.partition_point(|event| event.time <= turn.end)]
    }

    /// The events of the outermost loop around this one.
    pub(crate) fn alongside(&self, event: &Event) -> &[Event<'a>] {
        self.loops_around(event).last().map_or(&[], |outermost| self.during(outermost))
    }

    pub(crate) fn writes(&self) -> impl Iterator<Item = (&Event<'a>, Write<'a>)> {
        self.events
            .iter()
            .filter_map(|event| if let Action::Write(write) = event.action { Some((event, write)) } else { None })
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = (&Event<'a>, Store<'a>)> {
        self.events
            .iter()
            .filter_map(|event| if let Action::Store(store) = event.action { Some((event, store)) } else { None })
    }

    /// The stores that `wanted` accepts and that make their container grow from step to step.
    pub(crate) fn growths(&self, wanted: impl Fn(&Event, &Store) -> bool) -> Vec<Growth<'_, 'a>> {
        let growth = |(event, store): (_, Store<'a>)| {
            let created = self.heap[store.container].created;
            let steps = self.steps_around(event, created)?;
            let has_new_key = |key| steps.changes(key) || is_new_tensor(key, steps);
            let is_released = |events| releases(events, store.container);
            if !store.key.is_none_or(has_new_key)
                || is_released(self.during(steps))
                || self.may_be_reset_unseen(store.holder)
            {
                return None;
            }
            let is_remade = self.loops_around(event).any(|outer| outer.start < created);
            Some(Growth { event, store, steps, ends_each_epoch: is_remade || is_released(self.alongside(event)) })
        };
        self.stores().filter(|(event, store)| wanted(event, store)).filter_map(growth).take(MAX_MATCHES).collect()
    }

    /// Whether gradients are computed after `time` through what this slot held.
    pub(crate) fn is_backpropagated(&self, slot: SlotId, time: Time) -> bool {
        self.events.iter().any(|event| {
            event.time > time
                && matches!(event.action, Action::Backward { lineage, .. } if self.lineages.may_pass(lineage, slot))
        })
    }

    /// Whether the graph that a loop leaves in a slot may be there on purpose, for a `backward()` after the loop.
    pub(crate) fn graph_may_be_needed(&self, slot: SlotId, steps: &Loop) -> bool {
        if self.is_backpropagated(slot, steps.end) {
            return true;
        }
        let evaluates = steps.site.function.is_some_and(|function| syntax::calls(&function.body, &["eval"]));
        if steps.trains || steps.over == Over::Assumed || evaluates && !self.lineages.may_pass(self.returned, slot) {
            return false;
        }
        if steps.over == Over::Batches {
            return self.lineages.may_pass(self.returned, slot) && !calls(&self.events, &["eval"]);
        }
        // A rollout or a loop over time. Only a whole program shows that nothing is learned from it.
        let is_later_backward =
            |event: &Event| event.time > steps.end && matches!(event.action, Action::Backward { .. });
        self.assumption.is_some() || self.is_partial || self.events.iter().any(is_later_backward)
    }

    /// Whether a function that this trace may have missed empties or rebinds the holder, judged by its name alone.
    pub(crate) fn may_be_reset_unseen(&self, holder: &Expr) -> bool {
        let holder = syntax::without_subscripts(holder);
        let functions = self.functions_mentioning(syntax::last_name(holder));
        functions.filter(|function| resets(function, holder)).any(|function| self.may_run_unseen(function))
    }

    /// Whether a function that this trace may have missed calls a method of this name.
    pub(crate) fn may_call_unseen(&self, name: &str) -> bool {
        self.may_call_unseen_on(name, |_| true)
    }

    pub(crate) fn may_call_unseen_on(&self, name: &str, receiver: impl Fn(&Expr) -> bool) -> bool {
        let is_call = |expr: &Expr| {
            syntax::method_call(expr).is_some_and(|(object, method, _)| method == name && receiver(object))
        };
        self.functions_mentioning(name).any(|function| {
            ruff_python_ast::helpers::any_over_body(&function.body, is_call) && self.may_run_unseen(function)
        })
    }

    /// Whether a function that this trace may have missed passes the holder to other code.
    pub(crate) fn may_escape_unseen(&self, holder: &Expr) -> bool {
        let is_holder = |argument: &Expr| syntax::same(argument, holder);
        let passes = |expr: &&Expr| match expr {
            Expr::Call(call) => call.arguments.args.iter().any(is_holder),
            Expr::Dict(dict) => dict.iter_values().any(is_holder),
            _ => false,
        };
        let mut functions = self.functions_mentioning(syntax::last_name(holder));
        functions
            .any(|function| syntax::expressions(&function.body).iter().any(passes) && self.may_run_unseen(function))
    }

    /// Whether a container's elements are used, or may be, once the loop that fills it has ended.
    pub(crate) fn is_used_after(&self, container: ObjectId, steps: &Loop) -> bool {
        let uses = |event: &Event| match event.action {
            Action::Gather(used) | Action::Escape(used) | Action::Release(used) => used == container,
            _ => false,
        };
        self.assumption.is_some() && steps.over != Over::Assumed
            || self.events.iter().any(|event| event.time > steps.end && uses(event))
    }

    fn functions_mentioning(&self, name: &str) -> impl Iterator<Item = &'a StmtFunctionDef> {
        let sources = self.sources.iter().filter(move |source| self.effort.search(&source.text).contains(name));
        let sources = sources.inspect(|source| self.effort.walk(&source.text));
        sources.flat_map(|source| syntax::statements(&source.body)).filter_map(Stmt::as_function_def_stmt)
    }

    fn may_run_unseen(&self, function: &StmtFunctionDef) -> bool {
        let name = function.name.as_str();
        let has_run = self.ran.contains(&std::ptr::from_ref(function));
        if name == "__init__" {
            return false;
        }
        if self.assumption.is_some() || self.is_partial {
            return true;
        }
        let is_callback = name.starts_with("on_") || name.starts_with("__") || name.ends_with("_end");
        let is_mentioned =
            |source: &&Source| syntax::expressions(&source.body).iter().any(|expr| syntax::last_name(expr) == name);
        !has_run && (is_callback || self.sources.iter().any(is_mentioned))
    }
}

pub(crate) fn is_new_tensor(value: super::Value, turn: &Loop) -> bool {
    value.tensor().is_some_and(|tensor| tensor.born > turn.start)
}

pub(crate) fn releases(events: &[Event], object: ObjectId) -> bool {
    events.iter().any(|event| matches!(event.action, Action::Release(released) if released == object))
}

pub(crate) fn calls(events: &[Event], names: &[&str]) -> bool {
    events.iter().any(|event| matches!(event.action, Action::Call(name) if names.contains(&name)))
}

fn resets(function: &StmtFunctionDef, holder: &Expr) -> bool {
    let name = syntax::last_name(holder);
    let is_holder = |expr: &Expr| syntax::last_name(syntax::without_subscripts(expr)) == name;
    let statements = syntax::statements(&function.body);
    let is_shared = holder.is_attribute_expr()
        || statements.iter().any(|stmt| match stmt {
            Stmt::Global(global) => global.names.iter().any(|declared| declared == name),
            Stmt::Nonlocal(nonlocal) => nonlocal.names.iter().any(|declared| declared == name),
            _ => false,
        });
    let rebinds = |stmt: &&Stmt| match stmt {
        Stmt::Delete(delete) => delete.targets.iter().any(is_holder),
        Stmt::Assign(assign) => {
            // An update such as `x = cat([x, y])` is no reset, but `x = x[-n:]` and `x = x.detach()` are.
            let is_update = matches!(&*assign.value, Expr::BinOp(_) | Expr::Call(_))
                && !matches!(syntax::last_name(&assign.value), "detach" | "tuple" | "zeros_like" | "new_zeros")
                && ruff_python_ast::helpers::any_over_expr(&assign.value, is_holder);
            let replaces = |target: &Expr| match target {
                Expr::Subscript(item) => {
                    assign.value.is_list_expr()
                        || item
                            .slice
                            .as_slice_expr()
                            .is_some_and(|slice| slice.lower.is_none() && slice.upper.is_none())
                }
                _ => is_shared && target.is_attribute_expr() == holder.is_attribute_expr(),
            };
            !is_update && syntax::targets(stmt).into_iter().any(|target| is_holder(target) && replaces(target))
        }
        _ => false,
    };
    let shrinks = |expr: &&Expr| {
        syntax::method_call(expr).is_some_and(|(receiver, method, _)| {
            is_holder(receiver) && (SHRINKING_METHODS.contains(&method) || method == "detach_")
        })
    };
    statements.iter().any(rebinds) || syntax::expressions(&function.body).iter().any(shrinks)
}
