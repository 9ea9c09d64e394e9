//! Whether the source shows that a holder is started afresh now and then, as a list is for each epoch.

use std::path::Path;

use leakline_check::source::Source;
use leakline_check::{Knowledge, encoding, syntax};
use leakline_recording::names;
use leakline_report::{Finding, Location};
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use crate::place::{self, Place};

/// The number of the line, in the finding's file, that gives its holder a fresh start in each turn of an outer loop.
pub(crate) fn line(finding: &Finding, root: &Path) -> Option<u32> {
    let is_called_in_a_loop = || {
        let callers = finding.stack.iter().take_while(|frame| Some(&frame.location) != finding.location.as_ref());
        let mut users = callers.filter(|frame| frame.library.is_none());
        users.any(|frame| at(finding, &frame.location, root, |place| loop_bodies(place).next().map(drop)).is_some())
    };
    at(finding, finding.location.as_ref()?, root, |place| {
        let holder = place.addition()?.holder;
        (place.holder_names().last() == Some(syntax::last_name(holder))).then_some(())?;
        let in_loop = loop_bodies(place).flatten().find(|stmt| renews(stmt, holder));
        let in_call = || place.function()?.body.iter().find(|stmt| renews(stmt, holder) && is_called_in_a_loop());
        in_loop.or_else(in_call).map(|stmt| place.source.line_number(stmt.start()))
    })
}

fn at<T>(finding: &Finding, location: &Location, root: &Path, ask: impl FnOnce(&Place<'_>) -> Option<T>) -> Option<T> {
    let path = names::restore(&root.join(&location.file));
    let bytes = path.is_file().then(|| std::fs::read(&path))?.ok()?;
    let source = Source::parse(&path, encoding::decode(&bytes).ok()?.0).ok()?;
    ask(&Place::find(&source, &Knowledge::of(&source), finding, location).ok()?)
}

/// Those of the loops around a statement, within its function.
fn loop_bodies<'a>(place: &Place<'a>) -> impl Iterator<Item = &'a [Stmt]> {
    place.ancestors.iter().rev().take_while(|stmt| !stmt.is_function_def_stmt()).filter_map(|stmt| match stmt {
        Stmt::For(stmt) => Some(&stmt.body[..]),
        Stmt::While(stmt) => Some(&stmt.body[..]),
        _ => None,
    })
}

fn renews(stmt: &Stmt, holder: &Expr) -> bool {
    let is_holder = |expr: &Expr| syntax::same(expr, holder);
    match stmt {
        Stmt::Expr(call) => syntax::method_call(&call.value).is_some_and(|it| is_holder(it.0) && it.1 == "clear"),
        _ => place::assignment(stmt).is_some_and(|(targets, values)| {
            let mut pairs = syntax::elements(targets).iter().zip(syntax::elements(values));
            (is_holder(targets) && is_empty(values))
                || pairs.any(|(target, value)| is_holder(target) && is_empty(value))
        }),
    }
}

fn is_empty(value: &Expr) -> bool {
    match value {
        Expr::List(list) => list.elts.is_empty(),
        Expr::Dict(dict) => dict.items.is_empty(),
        Expr::Call(call) => {
            matches!(syntax::last_name(value), "list" | "dict" | "set" | "deque") && call.arguments.is_empty()
        }
        _ => false,
    }
}
