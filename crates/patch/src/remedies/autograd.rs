//! Faults in the use of autograd's own interfaces.

use leakline_check::syntax;
use leakline_report::Kind;
use ruff_python_ast::{Expr, ExprContext, Stmt};

use super::Remedy;
use crate::edit::Edit;
use crate::place::{Place, assignment};

/// `ctx.y = y` becomes `ctx.save_for_backward(y)`, and its readers follow.
pub(super) fn save_for_backward(place: &Place) -> Option<Remedy> {
    let (target, value) = assignment(place.stmt)?;
    let field = target.as_attribute_expr()?;
    let forward = place.function().filter(|function| function.name.as_str() == "forward")?;
    let class = place.ancestors.iter().rev().find_map(|stmt| stmt.as_class_def_stmt())?;
    let ctx = place.text(&*field.value);
    if forward.parameters.index(ctx) != Some(0)
        || !class.bases().iter().any(|base| syntax::last_name(base) == "Function")
        || !value.is_name_expr()
    {
        return None;
    }
    let is_read = |expr: &&Expr| {
        expr.as_attribute_expr().is_some_and(|read| {
            read.attr.id == field.attr.id && read.ctx == ExprContext::Load && read.value.is_name_expr()
        })
    };
    // A second `save_for_backward` would replace the first. A detached alias has no `grad_fn`, so it makes no cycle.
    if syntax::calls(&class.body, &["save_for_backward"])
        || syntax::expressions(&forward.body).iter().any(is_read)
        || saves_several(place, ctx)
    {
        let description = "keep a detached alias of the output; gradients of gradients no longer flow through it";
        return Some(Remedy::risky(description, [Edit::suffix(place.source, value, ".detach()")]));
    }
    let reads = syntax::expressions(&class.body).into_iter().filter(is_read).filter_map(Expr::as_attribute_expr);
    let save = Edit::replace(place.stmt, format!("{ctx}.save_for_backward({})", place.text(value)));
    Some(Remedy::safe(
        "save the output with `save_for_backward`",
        reads.map(|read| Edit::replace(&read.attr, "saved_tensors[0]")).chain([save]),
    ))
}

fn saves_several(place: &Place, ctx: &str) -> bool {
    let returned: Vec<_> = place
        .scope()
        .iter()
        .filter_map(|stmt| stmt.as_return_stmt()?.value.as_deref())
        .flat_map(syntax::elements)
        .collect();
    let saves_output = |&(target, value): &(&Expr, &Expr)| {
        place.text(target).starts_with(ctx)
            && target.is_attribute_expr()
            && returned.iter().any(|output| syntax::same(output, value))
    };
    place.scope().iter().filter_map(assignment).filter(saves_output).count() > 1
}

/// `p.grad.data.zero_()` becomes `p.grad = None`.
pub(super) fn drop_gradients(place: &Place) -> Option<Remedy> {
    if !place.holder_names().skip(1).any(|name| name == "grad") {
        return None;
    }
    let reset = |stmt: &Stmt| {
        let (zeroed, "zero_", _) = syntax::method_call(&stmt.as_expr_stmt()?.value)? else { return None };
        let gradient =
            zeroed.as_attribute_expr().filter(|data| data.attr.as_str() == "data").map_or(zeroed, |data| &data.value);
        (syntax::last_name(gradient) == "grad").then(|| Edit::replace(stmt, format!("{} = None", place.text(gradient))))
    };
    let edits: Vec<_> = place.all_statements().into_iter().filter_map(reset).collect();
    (!edits.is_empty())
        .then(|| Remedy::risky("drop each gradient instead of zeroing it; an unused parameter's is then `None`", edits))
}

/// A pack hook returns `tensor.detach()` instead of `tensor`.
pub(super) fn detach_packed(place: &Place) -> Option<Remedy> {
    if !matches!(place.finding.kind, Kind::Cycle | Kind::Graph) {
        return None;
    }
    let mut calls = syntax::expressions(&place.source.body)
        .into_iter()
        .filter(|expr| syntax::last_name(expr) == "saved_tensors_hooks");
    let pack = calls.find_map(|call| call.as_call_expr()?.arguments.find_argument_value("pack_hook", 0))?;
    let hook = place
        .all_statements()
        .into_iter()
        .filter_map(Stmt::as_function_def_stmt)
        .find(|function| function.name.as_str() == syntax::last_name(pack))?;
    // What is saved through the hook has no Python holder, so such a finding may point anywhere in the forward pass.
    if place.finding.kind != Kind::Cycle && place.function() != Some(hook) && place.addition().is_some() {
        return None;
    }
    let input = hook.parameters.iter().last()?.name().as_str();
    let returned =
        syntax::statements(&hook.body).into_iter().filter_map(|stmt| stmt.as_return_stmt()?.value.as_deref());
    let bare = returned.flat_map(syntax::elements).filter(|value| place.text(*value) == input);
    let edits: Vec<_> = bare.map(|value| Edit::suffix(place.source, value, ".detach()")).collect();
    (!edits.is_empty()).then(|| Remedy::safe("return a detached tensor from the pack hook", edits))
}
