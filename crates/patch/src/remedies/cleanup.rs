//! Calls that were left out: `close`, `remove`, `reset`.

use leakline_check::syntax;
use leakline_report::Kind;
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::Remedy;
use crate::edit::Edit;
use crate::place::{Addition, Place, assignment, mentions};
use crate::uses;

pub(super) fn close_figure(place: &Place) -> Option<Remedy> {
    let opening = |stmt: &Stmt| {
        let value = assignment(stmt).map(|(_, value)| value).or(stmt.as_expr_stmt().map(|stmt| &*stmt.value))?;
        let (pyplot, "figure" | "subplots" | "subplot_mosaic", _) = syntax::method_call(value)? else { return None };
        Some(place.text(pyplot))
    };
    let is_blamed = |stmt: &&Stmt| {
        stmt.start() == place.stmt.start() || stmt.start() < place.stmt.start() && place.holder_mentions("figs")
    };
    let (stmt, pyplot) = place.block().iter().rev().filter(is_blamed).find_map(|stmt| Some((stmt, opening(stmt)?)))?;
    let place = place.moved_to(stmt);
    let variables: Vec<&str> = syntax::targets(stmt)
        .into_iter()
        .map(syntax::last_name)
        .filter(|name| !name.is_empty() && *name != "_")
        .collect();
    let figure = syntax::targets(stmt)
        .first()
        .filter(|first| first.is_name_expr() && place.text(**first) != "_")
        .map_or("", |first| place.text(*first));
    // Without a name, the figure can be closed only while it is the current one.
    let before_next = place
        .onwards()
        .iter()
        .enumerate()
        .take_while(|(index, next)| *index == 0 || !figure.is_empty() || opening(next).is_none());
    let draws = |next: &&Stmt| {
        mentions(next, pyplot) && opening(next).is_none() || variables.iter().any(|name| mentions(next, name))
    };
    let last = before_next.map(|(_, next)| next).filter(draws).last()?;
    let close = format!("{pyplot}.close({figure})");
    let description = format!("call `{close}` once the figure has been used");
    Some(if last.is_return_stmt() {
        Remedy::risky(description, [Edit::line_before(place.source, last, &close)?])
    } else {
        Remedy::safe(description, [Edit::line_after(place.source, last, &close)?])
    })
}

fn registration(stmt: &Stmt) -> Option<&Expr> {
    let value = assignment(stmt).map(|(_, value)| value).or(stmt.as_expr_stmt().map(|stmt| &*stmt.value))?;
    let (_, method, _) = syntax::method_call(value)?;
    (method.starts_with("register_") && method.ends_with("_hook")).then_some(value)
}

pub(super) fn remove_hook(place: &Place) -> Option<Remedy> {
    const DESCRIPTION: &str = "remove the hook after its use; it no longer runs in later passes";
    let classes = || place.all_statements().into_iter().filter_map(Stmt::as_class_def_stmt);
    let class = match registration(place.stmt) {
        Some(_) if place.function().is_some_and(|function| function.name.as_str() == "__init__") => {
            place.ancestors.iter().rev().find_map(|stmt| stmt.as_class_def_stmt())?
        }
        Some(call) => return remove_in_block(place, call).map(|edits| Remedy::risky(DESCRIPTION, edits)),
        None if place.holder_names().any(|name| name.ends_with("_hooks")) => classes().find(|class| {
            assignment(place.stmt).is_some_and(|(_, value)| syntax::last_name(value) == class.name.as_str())
        })?,
        None => return None,
    };
    // The constructor registers the hooks, so each instance's are removed after that instance's last use.
    let constructor = syntax::functions(&class.body).find(|function| function.name.as_str() == "__init__")?;
    let registrations = syntax::statements(&constructor.body).into_iter().filter(|stmt| registration(stmt).is_some());
    let handles = registrations
        .map(|stmt| assignment(stmt)?.0.as_attribute_expr().map(|handle| handle.attr.as_str()))
        .collect::<Option<Vec<_>>>()?;
    let mut edits = Vec::new();
    for stmt in place.all_statements() {
        let Some((Expr::Name(instance), value)) = assignment(stmt) else { continue };
        if value.is_call_expr() && syntax::last_name(value) == class.name.as_str() {
            let last = Some(place.moved_to(stmt).last_use_of(&instance.id))
                .filter(|last| !last.is_return_stmt() && *last != stmt)?;
            for handle in &handles {
                edits.push(Edit::line_after(place.source, last, &format!("{}.{handle}.remove()", instance.id))?);
            }
        }
    }
    (!edits.is_empty()).then(|| Remedy::risky(DESCRIPTION, edits))
}

/// Removes the hook at the end of the block that registers it, if that block goes on to do something.
fn remove_in_block(place: &Place, call: &Expr) -> Option<Vec<Edit>> {
    let mut edits = Vec::new();
    let handle = if let Some((target, _)) = assignment(place.stmt) {
        place.text(target).to_owned()
    } else {
        let position = place
            .block()
            .iter()
            .filter(|stmt| stmt.start() < place.stmt.start() && registration(stmt).is_some())
            .count();
        let name = if position == 0 { "hook_handle".to_owned() } else { format!("hook_handle_{}", position + 1) };
        edits.push(Edit::replace(call, format!("{name} = {}", place.text(call))));
        Some(name).filter(|name| !place.source.text.contains(name.as_str()))?
    };
    let last = place.onwards()[1..].last().filter(|last| registration(last).is_none())?;
    let remove = format!("{handle}.remove()");
    edits.push(match last {
        // The returned expression may be the very pass that the hook is for.
        Stmt::Return(_)
            if !syntax::expressions(&place.onwards()[1..place.onwards().len() - 1])
                .iter()
                .any(|expr| expr.is_call_expr()) =>
        {
            return None;
        }
        Stmt::Return(_) => Edit::line_before(place.source, last, &remove)?,
        _ => Edit::line_after(place.source, last, &remove)?,
    });
    Some(edits)
}

pub(super) fn reset_metric(place: &Place) -> Option<Remedy> {
    let callees = place.expressions().into_iter().filter_map(Expr::as_call_expr).map(|call| match &*call.func {
        Expr::Attribute(method) if method.attr.as_str() == "update" => &*method.value,
        callee => callee,
    });
    let is_metric = |callee: &&Expr| {
        let name = syntax::last_name(callee);
        let is_from_check = place.finding.rule.as_deref() == Some("metric-never-reset");
        let is_made_by_torchmetrics =
            |(target, value): (&Expr, &Expr)| syntax::last_name(target) == name && is_torchmetrics(place, value);
        place.holder_mentions(name)
            && (is_from_check || place.all_statements().into_iter().filter_map(assignment).any(is_made_by_torchmetrics))
    };
    let metric = callees.into_iter().find(is_metric)?;
    let computations: Vec<_> =
        uses::of(place, metric).into_iter().filter(|found| found.method() == Some("compute")).collect();
    let Some(last) = computations.last() else {
        let edit = Edit::line_after(place.source, place.stmt, &format!("{}.reset()", place.text(metric)))?;
        return Some(Remedy::safe("reset the metric after each batch, since only the batch's value is used", [edit]));
    };
    let stmt = place
        .all_statements()
        .into_iter()
        .rfind(|stmt| stmt.range().contains_range(last.expr.range()))
        .filter(|stmt| !stmt.is_return_stmt())?;
    let reader = place.moved_to(stmt);
    // A single `compute()` at the very end needs everything.
    let repeats = reader.function() != place.function()
        || reader.ancestors.iter().any(|outer| outer.is_for_stmt() || outer.is_while_stmt());
    let edit =
        Edit::line_after(place.source, stmt, &format!("{}.reset()", place.text(last.expr))).filter(|_| repeats)?;
    Some(Remedy::risky("reset the metric after `compute()`; each value then covers only its own period", [edit]))
}

fn is_torchmetrics(place: &Place, mut value: &Expr) -> bool {
    while let Some((inner, "to" | "cuda", _)) = syntax::method_call(value) {
        value = inner;
    }
    let imports = place.source.body.iter().filter_map(Stmt::as_import_from_stmt);
    let mut names = imports
        .filter(|import| import.module.as_ref().is_some_and(|module| module.starts_with("torchmetrics")))
        .flat_map(|import| &import.names);
    place.text(value).starts_with("torchmetrics.")
        || names.any(|alias| alias.asname.as_ref().unwrap_or(&alias.name).as_str() == syntax::last_name(value))
}

/// A nested function that calls itself refers to itself, and so keeps whatever else it closes over.
pub(super) fn break_closure_cycle(place: &Place) -> Option<Remedy> {
    if place.finding.kind != Kind::Cycle {
        return None;
    }
    let outer = place.ancestors.iter().find_map(|stmt| stmt.as_function_def_stmt())?;
    let is_recursive =
        |stmt: &&Stmt| stmt.as_function_def_stmt().is_some_and(|inner| syntax::calls(&inner.body, &[&inner.name]));
    let definition = outer.body.iter().find(is_recursive)?;
    let name = definition.as_function_def_stmt()?.name.as_str();
    let last = Some(place.moved_to(definition).last_use_of(name))
        .filter(|last| !last.is_return_stmt() && *last != definition)?;
    let edit = Edit::line_after(
        place.source,
        last,
        &format!("{name} = None  # it refers to itself, which would keep its variables alive"),
    )?;
    let is_stored = Addition::of(last).is_some_and(|addition| place.text(addition.value) == name);
    (!is_stored).then(|| Remedy::safe(format!("let go of the recursive function `{name}` after its last use"), [edit]))
}
