//! Questions about the shape of Python code.

use ruff_python_ast::comparable::ComparableExpr;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprCall, Stmt, StmtFunctionDef};

/// `c` for `a.b.c`, `a.b.c(...)` or `c`; empty for anything else.
pub fn last_name(expr: &Expr) -> &str {
    match expr {
        Expr::Name(name) => &name.id,
        Expr::Attribute(attribute) => &attribute.attr,
        Expr::Call(call) => last_name(&call.func),
        _ => "",
    }
}

pub fn is_self(expr: &Expr) -> bool {
    expr.as_name_expr().is_some_and(|name| matches!(name.id.as_str(), "self" | "cls"))
}

/// The parts of `receiver.method(...)`.
pub fn method_call(expr: &Expr) -> Option<(&Expr, &str, &ExprCall)> {
    let call = expr.as_call_expr()?;
    let method = call.func.as_attribute_expr()?;
    Some((&method.value, &method.attr, call))
}

/// `a.b` for `a.b[i][j]`.
pub fn without_subscripts(mut expr: &Expr) -> &Expr {
    while let Expr::Subscript(subscript) = expr {
        expr = &subscript.value;
    }
    expr
}

/// `a.b` for `a.b.mul_(x).add_(y)`.
pub fn in_place_target(mut expr: &Expr) -> &Expr {
    while let Some((receiver, _, _)) = method_call(expr).filter(|(_, method, _)| is_in_place(method)) {
        expr = receiver;
    }
    expr
}

pub fn is_in_place(method: &str) -> bool {
    method.ends_with('_') && !method.starts_with('_')
}

/// Whether two expressions are spelled alike, whether they are read or assigned.
pub fn same(left: &Expr, right: &Expr) -> bool {
    // The full comparison copies both trees.
    std::mem::discriminant(left) == std::mem::discriminant(right)
        && last_name(left) == last_name(right)
        && ComparableExpr::from(left) == ComparableExpr::from(right)
}

/// The elements of a list or tuple display, or else the expression itself.
pub fn elements(expr: &Expr) -> &[Expr] {
    match expr {
        Expr::Tuple(tuple) => &tuple.elts,
        Expr::List(list) => &list.elts,
        other => std::slice::from_ref(other),
    }
}

/// The same, or the values of a dict display.
pub fn parts(expr: &Expr) -> Vec<&Expr> {
    expr.as_dict_expr().map_or_else(|| elements(expr).iter().collect(), |dict| dict.iter_values().collect())
}

/// What a statement assigns to, with tuples taken apart.
pub fn targets(stmt: &Stmt) -> Vec<&Expr> {
    match stmt {
        Stmt::Assign(assign) => assign.targets.iter().flat_map(elements).collect(),
        Stmt::AnnAssign(assign) => vec![&assign.target],
        Stmt::AugAssign(assign) => vec![&assign.target],
        _ => Vec::new(),
    }
}

/// For `x = cat([x, new])` and its NumPy forms, the `x` inside the call.
pub fn concatenated_onto<'a>(target: &Expr, value: &'a Expr) -> Option<&'a Expr> {
    if let Some((inner, "detach" | "cpu" | "to", _)) = method_call(value) {
        return concatenated_onto(target, inner);
    }
    let call = value.as_call_expr()?;
    let joins = matches!(last_name(&call.func), "cat" | "concat" | "concatenate" | "vstack" | "hstack" | "append");
    elements(call.arguments.args.first().filter(|_| joins)?).iter().find(|part| same(part, target))
}

/// The decorator that gives a function a cache with no bound.
pub fn unbounded_cache(function: &StmtFunctionDef) -> Option<&Expr> {
    function.decorator_list.iter().map(|decorator| &decorator.expression).find(|decorator| match decorator {
        Expr::Call(call) => {
            last_name(decorator) == "lru_cache"
                && call.arguments.find_argument_value("maxsize", 0).is_some_and(Expr::is_none_literal_expr)
        }
        _ => last_name(decorator) == "cache",
    })
}

pub fn is_decorated(function: &StmtFunctionDef, names: &[&str]) -> bool {
    function.decorator_list.iter().any(|decorator| names.contains(&last_name(&decorator.expression)))
}

/// The functions defined directly in a block.
pub fn functions(body: &[Stmt]) -> impl DoubleEndedIterator<Item = &StmtFunctionDef> {
    body.iter().filter_map(Stmt::as_function_def_stmt)
}

/// Every statement in a block, at any depth, outer ones first.
pub fn statements(body: &[Stmt]) -> Vec<&Stmt> {
    struct Collector<'a>(Vec<&'a Stmt>);
    impl<'a> Visitor<'a> for Collector<'a> {
        fn visit_stmt(&mut self, stmt: &'a Stmt) {
            self.0.push(stmt);
            visitor::walk_stmt(self, stmt);
        }
        fn visit_expr(&mut self, _: &'a Expr) {}
    }
    let mut collector = Collector(Vec::new());
    collector.visit_body(body);
    collector.0
}

/// Every expression in a block, at any depth, outer ones first.
pub fn expressions(body: &[Stmt]) -> Vec<&Expr> {
    struct Collector<'a>(Vec<&'a Expr>);
    impl<'a> Visitor<'a> for Collector<'a> {
        fn visit_expr(&mut self, expr: &'a Expr) {
            self.0.push(expr);
            visitor::walk_expr(self, expr);
        }
    }
    let mut collector = Collector(Vec::new());
    collector.visit_body(body);
    collector.0
}

/// Whether a block calls a function or method with one of these names.
pub fn calls(body: &[Stmt], names: &[&str]) -> bool {
    ruff_python_ast::helpers::any_over_body(body, |expr| expr.is_call_expr() && names.contains(&last_name(expr)))
}
