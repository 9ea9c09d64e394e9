//! Which functions are hooks, where they are registered, and whether they are taken off again.

use ruff_python_ast::Expr;
use ruff_text_size::Ranged;

use super::{Call, Function, Outline, mentions};
use crate::syntax;

impl<'a> Outline<'a> {
    /// The calls that register a hook on a module or a tensor.
    pub(crate) fn hook_registrations(&self) -> impl Iterator<Item = &Call<'a>> {
        #[rustfmt::skip]
        const METHODS: &[&str] = &[
            "register_hook", "register_forward_hook", "register_forward_pre_hook", "register_backward_hook",
            "register_full_backward_hook", "register_full_backward_pre_hook", "register_post_accumulate_grad_hook",
        ];
        METHODS.iter().flat_map(|method| self.calls_named(method)).filter(|call| call.receiver().is_some())
    }

    /// The call that makes a function a hook, directly or through the function that returns it.
    pub(crate) fn hook_registration(&self, function: &Function) -> Option<&Call<'a>> {
        self.hook_registrations().find(|call| self.is_registered_by(function, call))
    }

    pub(crate) fn is_registered_by(&self, function: &Function, registration: &Call) -> bool {
        let Some(hook) = registration.node.arguments.args.first().filter(|_| function.def.is_some()) else {
            return false;
        };
        match (hook, syntax::last_name(hook)) {
            (Expr::Call(_), "partial") | (Expr::Lambda(_), _) => mentions(hook, function.name()),
            (Expr::Call(_), maker) => function.outer.is_some_and(|outer| self.functions[outer].name() == maker),
            (_, name) if function.name() == "__call__" => self
                .changes_to(name)
                .filter_map(super::Change::bound)
                .any(|made| syntax::last_name(made) == function.class_name()),
            (_, name) => name == function.name(),
        }
    }

    /// Whether anything in the file may take a hook off again.
    pub(crate) fn may_remove_hook(&self, registration: &Call) -> bool {
        let drops_handle =
            registration.line.stmt.as_expr_stmt().is_some_and(|stmt| stmt.value.range() == registration.expr.range());
        let is_handle = |item: &ruff_python_ast::WithItem| {
            syntax::targets(registration.line.stmt).into_iter().any(|handle| syntax::same(handle, &item.context_expr))
        };
        let mut managers =
            self.lines_of(self.function_of(registration.line)).filter_map(|line| line.stmt.as_with_stmt());
        managers.any(|with| with.items.iter().any(is_handle))
            || !drops_handle && self.calls_named("remove").iter().any(|call| call.node.arguments.is_empty())
            || ["_hooks.clear", "_hooks = OrderedDict", "_hooks.pop"].iter().any(|it| self.has_text(it))
    }
}
