//! Letting go of what a step holds for nothing.

use leakline_check::syntax;
use leakline_report::HeldAs;
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::Remedy;
use crate::edit::Edit;
use crate::place::{Place, assignment, mentions};

pub(super) fn release(place: &Place) -> Option<Remedy> {
    match place.finding.held_as.as_ref()? {
        HeldAs::Leftover(variables) => delete_at_end_of_step(place, variables),
        HeldAs::View => copy_slice(place),
    }
}

fn copy_slice(place: &Place) -> Option<Remedy> {
    let (target, value) = assignment(place.stmt)?;
    (place.holder_mentions(syntax::last_name(target)) && value.is_subscript_expr()).then(|| {
        Remedy::safe(
            "keep a `.clone()`, which does not keep the storage behind it",
            [Edit::suffix(place.source, value, ".clone()")],
        )
    })
}

fn loop_body(stmt: &Stmt) -> Option<&[Stmt]> {
    stmt.as_for_stmt().map(|it| &it.body[..]).or_else(|| stmt.as_while_stmt().map(|it| &it.body[..]))
}

fn delete_at_end_of_step(place: &Place, variables: &[String]) -> Option<Remedy> {
    let in_scope = place.ancestors.iter().rev().take_while(|it| !it.is_function_def_stmt() && !it.is_class_def_stmt());
    let body = in_scope.copied().find_map(loop_body)?;
    let is_unneeded = |name: &String| is_set_before_use(body, name) && !is_read_elsewhere(place, body, name);
    variables.iter().all(is_unneeded).then_some(())?;
    let last_use = body.iter().rfind(|stmt| variables.iter().any(|name| mentions(stmt, name)))?;
    let names = variables.join(", ");
    Some(Remedy::safe(
        format!("delete `{names}` after its last use in the step"),
        [Edit::line_after(place.source, last_use, &format!("del {names}"))?],
    ))
}

fn is_named(expr: &Expr, name: &str) -> bool {
    expr.as_name_expr().is_some_and(|it| it.id == name)
}

/// Whether each pass through the block gives the variable a value before anything reads it, and never deletes it.
fn is_set_before_use(block: &[Stmt], name: &str) -> bool {
    let is_deleted = syntax::statements(block).iter().any(|stmt| stmt.is_delete_stmt() && mentions(stmt, name));
    !is_deleted
        && block.iter().find(|stmt| mentions(stmt, name)).is_some_and(|first| match first {
            Stmt::With(with) => {
                let body_starts = with.body.first().map_or(with.end(), Ranged::start);
                let mut uses = syntax::expressions(std::slice::from_ref(first)).into_iter();
                !uses.any(|it| is_named(it, name) && it.start() < body_starts) && is_set_before_use(&with.body, name)
            }
            Stmt::Assign(_) | Stmt::AnnAssign(_) => {
                let mut uses =
                    syntax::expressions(std::slice::from_ref(first)).into_iter().filter_map(Expr::as_name_expr);
                assignment(first).is_some() && uses.all(|it| it.id != name || it.ctx.is_store())
            }
            _ => false,
        })
}

/// A function in the loop may be called later. Any other function or loop that sets the variable first has its own value,
/// unless it is a loop around this one.
fn is_read_elsewhere(place: &Place, body: &[Stmt], name: &str) -> bool {
    let has = |block: &[Stmt], expr: &Expr| block.iter().any(|stmt| stmt.range().contains_range(expr.range()));
    let statements = syntax::statements(place.scope());
    let sets_its_own = |stmt: &&Stmt| match stmt {
        Stmt::FunctionDef(function) => function.parameters.includes(name) || is_set_before_use(&function.body, name),
        _ => loop_body(stmt).is_some_and(|other| is_set_before_use(other, name)),
    };
    let blocks = statements.iter().copied().filter(sets_its_own);
    let is_around = |block: &[Stmt]| block.iter().any(|stmt| stmt.range().contains_range(body[0].range()));
    let mut blocks: Vec<&[Stmt]> =
        blocks.filter_map(|it| loop_body(it).or_else(|| Some(&it.as_function_def_stmt()?.body))).collect();
    blocks.retain(|block| std::ptr::eq(*block, body) || !is_around(block));
    let reads = syntax::expressions(place.scope()).into_iter().filter(|it| is_named(it, name));
    let is_deferred = |expr: &Expr| {
        let functions = syntax::statements(body).into_iter().filter(|it| it.is_function_def_stmt()).map(Ranged::range);
        let lambdas = syntax::expressions(body).into_iter().filter(|it| it.is_lambda_expr() || it.is_generator_expr());
        functions.chain(lambdas.map(Ranged::range)).any(|range| range.contains_range(expr.range()))
    };
    let is_shared = statements.iter().any(|stmt| match stmt {
        Stmt::Global(shared) => shared.names.iter().any(|it| it == name),
        Stmt::Nonlocal(shared) => shared.names.iter().any(|it| it == name),
        _ => false,
    });
    is_shared || reads.into_iter().any(|read| is_deferred(read) || !blocks.iter().any(|block| has(block, read)))
}
