//! A file as flat lists of its functions, statements and calls.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprCall, Stmt, StmtClassDef, StmtFunctionDef};
use ruff_text_size::Ranged;
use rustc_hash::FxHashMap;

use super::kept_graph::KeptGraph;
use super::{Belief, Change};
use crate::effort::Effort;
use crate::flow::Site;
use crate::source::{Source, display_path};
use crate::syntax;

/// A function, a method, or the file's top level.
pub(crate) struct Function<'a> {
    pub id: usize,
    pub def: Option<&'a StmtFunctionDef>,
    /// For a method, and for the functions inside one.
    pub class: Option<&'a StmtClassDef>,
    pub is_method: bool,
    /// Whether it has a `global` or a `nonlocal` statement.
    pub(super) declares_outer_names: bool,
    pub(super) outer: Option<usize>,
    lines: Vec<usize>,
}

impl<'a> Function<'a> {
    pub(crate) fn name(&self) -> &'a str {
        self.def.map_or("", |def| def.name.as_str())
    }

    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        self.def.is_some_and(|def| def.parameters.includes(name))
    }

    pub(crate) fn class_name(&self) -> &'a str {
        self.class.map_or("", |class| class.name.as_str())
    }

    /// Whether the name of its class, or of one of that class's bases, has one of these words.
    pub(crate) fn class_is(&self, words: &[&str]) -> bool {
        let bases = self.class.into_iter().flat_map(StmtClassDef::bases).map(syntax::last_name);
        bases.chain([self.class_name()]).any(|name| super::has_word(name, words))
    }

    pub(crate) fn shares_class_with(&self, other: &Self) -> bool {
        self.class.zip(other.class).is_some_and(|(own, others)| std::ptr::eq(own, others))
    }
}

/// One statement. For a compound one, that is its header.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// Lines are numbered in the order of the source.
    pub id: usize,
    pub stmt: &'a Stmt,
    pub function: usize,
    /// The compound statement around it, in the same function.
    pub(super) parent: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub expr: &'a Expr,
    pub node: &'a ExprCall,
    pub line: Line<'a>,
    name: &'a str,
}

impl<'a> Call<'a> {
    pub(super) fn new(expr: &'a Expr, call: &'a ExprCall, line: Line<'a>) -> Self {
        Self { expr, node: call, line, name: syntax::last_name(expr) }
    }

    pub(crate) fn name(&self) -> &'a str {
        self.name
    }

    pub(crate) fn receiver(&self) -> Option<&'a Expr> {
        self.node.func.as_attribute_expr().map(|method| &*method.value)
    }
}

pub(crate) struct Outline<'a> {
    pub source: &'a Source,
    pub(super) functions: Vec<Function<'a>>,
    pub(super) lines: Vec<Line<'a>>,
    pub(super) effort: Effort,
    functions_by_name: FxHashMap<&'a str, Vec<usize>>,
    /// The dotted name that each imported name stands for.
    imports: FxHashMap<&'a str, String>,
    // Most files are dismissed before any of these is needed.
    calls: OnceCell<Vec<Call<'a>>>,
    calls_by_name: OnceCell<Vec<Call<'a>>>,
    pub(super) changes: OnceCell<Vec<Change<'a>>>,
    pub(super) changes_by_name: OnceCell<Vec<Change<'a>>>,
    pub(super) recurrences: OnceCell<Vec<Belief>>,
    pub(super) kept_graphs: OnceCell<Vec<KeptGraph<'a>>>,
}

impl<'a> Outline<'a> {
    pub(crate) fn new(source: &'a Source) -> Self {
        let top_level = Function {
            id: 0,
            def: None,
            class: None,
            is_method: false,
            declares_outer_names: false,
            outer: None,
            lines: Vec::new(),
        };
        let mut outline = Self {
            source,
            functions: vec![top_level],
            lines: Vec::new(),
            effort: Effort::default(),
            functions_by_name: FxHashMap::default(),
            imports: FxHashMap::default(),
            calls: OnceCell::new(),
            calls_by_name: OnceCell::new(),
            changes: OnceCell::new(),
            changes_by_name: OnceCell::new(),
            recurrences: OnceCell::new(),
            kept_graphs: OnceCell::new(),
        };
        Builder { outline: &mut outline, function: 0, parent: None }.visit_body(&source.body);
        outline
    }

    /// Whether it is a file of tests, whose objects are short-lived and whose faults are often meant.
    pub(crate) fn is_tests(&self) -> bool {
        let name = self.source.path.file_stem().unwrap_or_default().to_string_lossy();
        let is_test = |function: &Function| function.name().starts_with("test_") && function.name() != "test_step";
        let has_tests = |path: &Path| path.iter().any(|part| part == "tests");
        // A `tests` above the working directory says nothing about the project.
        let is_in_tests = has_tests(&self.source.path) && {
            let shown = PathBuf::from(display_path(&self.source.path));
            shown.is_relative() && has_tests(&shown)
        };
        is_in_tests || (name.starts_with("test_") || name.ends_with("_test")) && self.functions.iter().any(is_test)
    }

    pub(crate) fn has_text(&self, text: &str) -> bool {
        memchr::memmem::find(self.effort.search(&self.source.text).as_bytes(), text.as_bytes()).is_some()
    }

    pub(crate) fn functions(&self) -> &[Function<'a>] {
        self.effort.reading(&self.functions)
    }

    pub(super) fn lines(&self) -> &[Line<'a>] {
        self.effort.reading(&self.lines)
    }

    pub(crate) fn function_of(&self, line: Line) -> &Function<'a> {
        &self.functions[line.function]
    }

    pub(crate) fn lines_of(&self, function: &Function) -> impl DoubleEndedIterator<Item = Line<'a>> + use<'_, 'a> {
        self.functions[function.id].lines.iter().inspect(|_| self.effort.spend(1)).map(|&id| self.lines[id])
    }

    /// The compound statements around a line, innermost first.
    pub(crate) fn around(&self, line: Line) -> impl Iterator<Item = Line<'a>> + use<'_, 'a> {
        let get = |id: Option<usize>| id.map(|id| self.lines[id]);
        std::iter::successors(get(line.parent), move |inner| get(inner.parent)).inspect(|_| self.effort.spend(1))
    }

    pub(crate) fn site(&self, line: Line, node: impl Ranged) -> Site<'a> {
        self.site_in(self.function_of(line), node)
    }

    pub(crate) fn site_in(&self, function: &Function<'a>, node: impl Ranged) -> Site<'a> {
        Site { source: self.source, at: node.start(), class: function.class, function: function.def }
    }

    /// `matplotlib.pyplot.figure` for `plt.figure`, if it starts with an imported name.
    pub(crate) fn imported_name(&self, expr: &Expr) -> Option<String> {
        match expr {
            Expr::Name(name) => self.imports.get(name.id.as_str()).cloned(),
            Expr::Attribute(attribute) => Some(format!("{}.{}", self.imported_name(&attribute.value)?, attribute.attr)),
            _ => None,
        }
    }

    /// In the order of the source.
    pub(crate) fn calls(&self) -> &[Call<'a>] {
        self.effort.reading(self.calls_for_search())
    }

    fn calls_for_search(&self) -> &[Call<'a>] {
        self.calls.get_or_init(|| {
            let mut calls = Vec::new();
            for &line in &self.lines {
                each_own_expression(line.stmt, |expr| {
                    if let Expr::Call(call) = expr {
                        calls.push(Call::new(expr, call, line));
                    }
                });
            }
            calls
        })
    }

    pub(crate) fn calls_named(&self, name: &str) -> &[Call<'a>] {
        let calls = self.calls_by_name.get_or_init(|| {
            let mut calls = self.calls().to_vec();
            calls.sort_by_key(|call| name_order(call.name));
            calls
        });
        self.effort.reading(named(calls, name, Call::name))
    }

    /// The calls in a statement or a function, at any depth.
    pub(crate) fn calls_within(&self, node: impl Ranged) -> impl Iterator<Item = &Call<'a>> {
        let (calls, range) = (self.calls_for_search(), node.range());
        let first = calls.partition_point(|call| call.line.stmt.start() < range.start());
        calls[first..]
            .iter()
            .inspect(|_| self.effort.spend(1))
            .take_while(move |call| call.line.stmt.start() < range.end())
    }

    /// A function's own calls, without those of the functions inside it.
    pub(crate) fn calls_in(&self, function: &Function) -> impl Iterator<Item = &Call<'a>> + use<'_, 'a> {
        let (calls, id) = (self.calls_for_search(), function.id);
        let (first, last) = (function.lines.first().copied(), function.lines.last().copied());
        let from = calls.partition_point(|call| Some(call.line.id) < first);
        calls[from..]
            .iter()
            .inspect(|_| self.effort.spend(1))
            .take_while(move |call| Some(call.line.id) <= last)
            .filter(move |call| call.line.function == id)
    }

    /// The function of this file that a call reaches.
    pub(crate) fn callee(&self, call: &Call) -> Option<&Function<'a>> {
        let (name, caller) = (call.name(), self.function_of(call.line));
        let mut named = self.effort.reading(self.functions_by_name.get(name)?).iter().map(|&id| &self.functions[id]);
        match &*call.node.func {
            Expr::Name(_) => named.rfind(|function| !function.is_method),
            Expr::Attribute(method) if syntax::is_self(&method.value) => {
                let is_base = |class: &str| {
                    caller.class.is_some_and(|own| own.bases().iter().any(|base| syntax::last_name(base) == class))
                };
                let own = named.clone().find(|function| function.is_method && function.shares_class_with(caller));
                own.or_else(|| named.find(|function| function.is_method && is_base(function.class_name())))
            }
            Expr::Attribute(method) => {
                let class = self.class_made_for(&method.value)?;
                named.find(|function| function.is_method && function.class_name() == class)
            }
            _ => None,
        }
    }

    /// `Meter` for `losses`, if the file has `losses = Meter(...)`.
    pub(crate) fn class_made_for(&self, object: &Expr) -> Option<&'a str> {
        let name = syntax::last_name(syntax::without_subscripts(object));
        let mut made = self.changes_to(name).filter_map(Change::bound).map(|value| match value {
            Expr::DictComp(each) => syntax::last_name(&each.value),
            Expr::ListComp(each) => syntax::last_name(&each.elt),
            _ => syntax::last_name(value),
        });
        made.find(|class| class.starts_with(char::is_uppercase))
    }

    pub(crate) fn callers(&self, function: &Function<'a>) -> impl Iterator<Item = &Call<'a>> + use<'_, 'a> {
        let id = function.id;
        let calls = self.calls_named(function.name()).iter();
        calls.filter(move |call| call.line.function != id && self.callee(call).is_some_and(|callee| callee.id == id))
    }
}

/// Lengths tell most names apart without reading them.
pub(super) fn name_order(name: &str) -> (usize, &str) {
    (name.len(), name)
}

/// The items of one name, from a list that is sorted by [`name_order`].
pub(super) fn named<'l, 'a, T>(sorted: &'l [T], name: &str, name_of: impl Fn(&T) -> &'a str) -> &'l [T] {
    let rest = &sorted[sorted.partition_point(|item| name_order(name_of(item)) < name_order(name))..];
    &rest[..rest.partition_point(|item| name_of(item) == name)]
}

/// Visits a statement's expressions at any depth, but not those of the statements inside it.
pub(super) fn each_own_expression<'a>(stmt: &'a Stmt, visit: impl FnMut(&'a Expr)) {
    struct Own<F>(F);
    impl<'a, F: FnMut(&'a Expr)> Visitor<'a> for Own<F> {
        fn visit_stmt(&mut self, _: &'a Stmt) {}
        fn visit_annotation(&mut self, _: &'a Expr) {}
        fn visit_expr(&mut self, expr: &'a Expr) {
            self.0(expr);
            visitor::walk_expr(self, expr);
        }
    }
    visitor::walk_stmt(&mut Own(visit), stmt);
}

struct Builder<'o, 'a> {
    outline: &'o mut Outline<'a>,
    function: usize,
    parent: Option<usize>,
}

impl<'a> Builder<'_, 'a> {
    fn add_function(&mut self, def: &'a StmtFunctionDef) {
        let outline = &mut *self.outline;
        let class = self.parent.and_then(|parent| outline.lines[parent].stmt.as_class_def_stmt());
        let id = outline.functions.len();
        outline.functions_by_name.entry(&def.name).or_default().push(id);
        outline.functions.push(Function {
            id,
            def: Some(def),
            class: class.or(outline.functions[self.function].class),
            is_method: class.is_some(),
            declares_outer_names: false,
            outer: Some(self.function),
            lines: Vec::new(),
        });
        Builder { outline, function: id, parent: None }.visit_body(&def.body);
    }

    fn add_imports(&mut self, module: Option<&str>, aliases: &'a [ruff_python_ast::Alias]) {
        for alias in aliases {
            let top = alias.name.split('.').next().unwrap_or_default();
            let (bound, name) = alias.asname.as_ref().map_or((top, top), |bound| (bound.as_str(), alias.name.as_str()));
            self.outline.imports.insert(bound, module.map_or_else(|| name.into(), |module| format!("{module}.{name}")));
        }
    }
}

impl<'a> Visitor<'a> for Builder<'_, 'a> {
    fn visit_stmt(&mut self, stmt: &'a Stmt) {
        let id = self.outline.lines.len();
        self.outline.lines.push(Line { id, stmt, function: self.function, parent: self.parent });
        self.outline.functions[self.function].lines.push(id);
        match stmt {
            Stmt::FunctionDef(def) => self.add_function(def),
            Stmt::Global(_) | Stmt::Nonlocal(_) => self.outline.functions[self.function].declares_outer_names = true,
            Stmt::Import(import) => self.add_imports(None, &import.names),
            Stmt::ImportFrom(import) => {
                // The dot keeps the project's own `.torch` apart from the library.
                let module = import.module.as_deref().filter(|_| import.level == 0).unwrap_or(".");
                self.add_imports(Some(module), &import.names);
            }
            _ => {
                let outer = self.parent.replace(id);
                visitor::walk_stmt(self, stmt);
                self.parent = outer;
            }
        }
    }

    fn visit_expr(&mut self, _: &'a Expr) {}
}
