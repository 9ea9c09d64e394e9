use leakline_report::Kind;
use ruff_python_ast::{Expr, StmtClassDef};

use super::{Finder, Match, Rule};
use crate::syntax;
use crate::usage::{Change, Function, Line, Outline, Place, has_word, mentions};

pub(super) const RULE: Rule = Rule {
    name: "output-on-ctx",
    kind: Some(Kind::Cycle),
    summary: "an autograd function keeps its output on `ctx`",
    why: "The output refers to `ctx` through its `grad_fn`, and `ctx` refers back to it. Reference counting cannot \
          free that cycle, so each step's output outlives the step.",
    help: "Use `ctx.save_for_backward(...)` and read `ctx.saved_tensors`.",
    bad: r"
class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.y = y
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.y
",
    good: r"
class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]
",
    finders: &[Finder::Usage(find)],
};

fn find<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let is_custom = |method: &&Function| {
        let mut bases = method.class.into_iter().flat_map(StmtClassDef::bases);
        (method.name().ends_with("forward") || method.name().ends_with("setup_context"))
            && (method.has_parameter("ctx") && !method.has_parameter("self")
                || bases.any(|base| syntax::last_name(base).ends_with("Function")))
    };
    let mut matches = Vec::new();
    for method in outline.functions().iter().filter(is_custom) {
        let Some(ctx) = method.def.and_then(|def| def.parameters.iter().next()) else { continue };
        let is_on_ctx = |change: &&Change| {
            change
                .holder
                .as_attribute_expr()
                .is_some_and(|field| syntax::last_name(&field.value) == ctx.name().as_str())
        };
        let on_ctx = outline.changes_in(method).filter(is_on_ctx).filter(|change| stores_output(outline, change));
        matches.extend(
            on_ctx.map(|change| Match::of_change(outline, change, "makes a cycle with the output's `grad_fn`")),
        );
    }
    matches
}

fn stores_output<'a>(outline: &Outline<'a>, change: &Change<'a>) -> bool {
    let method = outline.function_of(change.line);
    let also_assigned = change.line.stmt.as_assign_stmt().into_iter().flat_map(|assign| &assign.targets);
    let stored = change.value().into_iter().flat_map(syntax::parts).chain(also_assigned);
    stored.filter(|value| value.is_name_expr() || std::ptr::eq(*value, change.target)).any(|value| {
        let mut marks = outline.calls_in(method).filter(|call| call.name() == "mark_non_differentiable");
        if marks.any(|mark| mentions(mark.expr, syntax::last_name(value))) {
            false
        } else if method.name().ends_with("setup_context") {
            let output = method.def.and_then(|def| def.parameters.iter().nth(2)).map_or("", |it| it.name().as_str());
            let mut sources =
                outline.changes_in(method).filter(|it| syntax::same(it.target, value)).filter_map(Change::bound);
            // An operator's outputs may also be handles, sizes or arrays.
            let is_tensor = !has_word(syntax::last_name(value), &["handle", "size", "shape", "num", "np", "numpy"]);
            syntax::last_name(value) == output || is_tensor && sources.any(|source| syntax::last_name(source) == output)
        } else {
            is_new(outline, value, change.line) && is_returned(outline, value, change.line)
        }
    })
}

/// An input that is returned unchanged comes back as a new view, so it makes no cycle unless it is marked dirty.
fn is_new<'a>(outline: &Outline<'a>, value: &Expr, line: Line<'a>) -> bool {
    let method = outline.function_of(line);
    outline.place(value, line) != Place::Parameter
        || outline
            .changes_in(method)
            .any(|change| change.line.stmt.is_assign_stmt() && syntax::same(change.target, value))
        || method.def.is_some_and(|def| syntax::calls(&def.body, &["mark_dirty"]))
}

/// Whether the same object is returned later, under this name or another.
fn is_returned<'a>(outline: &Outline<'a>, value: &'a Expr, stored_at: Line<'a>) -> bool {
    let (method, mut names) = (outline.function_of(stored_at), vec![value]);
    for change in outline.changes_in(method).filter(|it| it.line.id > stored_at.id && it.line.stmt.is_assign_stmt()) {
        if change.bound().is_some_and(|source| names.iter().any(|name| syntax::same(name, source))) {
            names.push(change.target);
        } else if outline.around(change.line).next().is_none() {
            names.retain(|name| !syntax::same(name, change.target));
        }
    }
    let later = outline.returned(method).filter(|(line, _)| line.id > stored_at.id);
    later
        .flat_map(|(_, result)| syntax::elements(result))
        .any(|output| names.iter().any(|name| syntax::same(name, output)))
}
