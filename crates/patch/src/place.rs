//! The statement that a finding points at, with what surrounds it.

use anyhow::{Context, Result, ensure};
use leakline_check::source::Source;
use leakline_check::{Kept, Knowledge, syntax};
use leakline_report::{Finding, Kind, Location};
use ruff_python_ast::{ExceptHandler, Expr, Stmt, StmtFunctionDef};
use ruff_text_size::{Ranged, TextRange};

#[derive(Clone)]
pub(crate) struct Place<'a> {
    pub source: &'a Source,
    pub finding: &'a Finding,
    pub stmt: &'a Stmt,
    /// The statements around it, outermost first.
    pub ancestors: Vec<&'a Stmt>,
    kept: &'a Knowledge,
}

/// `holder.append(value)`, `holder[key] = value` or the like.
pub(crate) struct Addition<'a> {
    pub holder: &'a Expr,
    pub key: Option<&'a Expr>,
    pub value: &'a Expr,
}

impl<'a> Addition<'a> {
    pub(crate) fn of(stmt: &'a Stmt) -> Option<Self> {
        match stmt {
            Stmt::Expr(stmt) => match syntax::method_call(&stmt.value)? {
                (holder, "append" | "appendleft" | "add" | "insert" | "put", call) => {
                    Some(Self { holder, key: None, value: call.arguments.args.last()? })
                }
                _ => None,
            },
            Stmt::Assign(assign) => match assign.targets.as_slice() {
                [Expr::Subscript(item)] => {
                    Some(Self { holder: &item.value, key: Some(&item.slice), value: &assign.value })
                }
                _ => None,
            },
            Stmt::AugAssign(assign) => match assign.value.as_list_expr()?.elts.as_slice() {
                [value] => Some(Self { holder: &assign.target, key: None, value }),
                _ => None,
            },
            _ => None,
        }
    }
}

impl<'a> Place<'a> {
    pub(crate) fn find(
        source: &'a Source,
        kept: &'a Knowledge,
        finding: &'a Finding,
        location: &Location,
    ) -> Result<Self> {
        let stale = || format!("{location} has changed since the finding was made");
        let is_on_line =
            |stmt: &&Stmt| (source.line_number(stmt.start())..=source.line_number(stmt.end())).contains(&location.line);
        let stmt = syntax::statements(&source.body).into_iter().rfind(is_on_line).with_context(stale)?;
        if let Some(expected) = &location.source {
            let lines = source.line_around(stmt.start()).start..source.line_around(stmt.end()).end;
            let offset = (location.line - source.line_number(stmt.start())) as usize;
            let text = source.text[lines].replace("\r\n", "\n");
            ensure!(text.split(['\n', '\r']).nth(offset).is_some_and(|line| line.trim() == expected.trim()), stale());
        }
        Ok(Self { source, finding, stmt, ancestors: Vec::new(), kept }.moved_to(stmt))
    }

    pub(crate) fn moved_to(&self, stmt: &'a Stmt) -> Self {
        let encloses = |outer: &&Stmt| outer.range() != stmt.range() && outer.range().contains_range(stmt.range());
        Self { stmt, ancestors: self.all_statements().into_iter().filter(encloses).collect(), ..self.clone() }
    }

    pub(crate) fn all_statements(&self) -> Vec<&'a Stmt> {
        syntax::statements(&self.source.body)
    }

    /// The expressions of this statement.
    pub(crate) fn expressions(&self) -> Vec<&'a Expr> {
        syntax::expressions(std::slice::from_ref(self.stmt))
    }

    pub(crate) fn text(&self, node: impl Ranged) -> &'a str {
        self.source.text_of(node)
    }

    pub(crate) fn function(&self) -> Option<&'a StmtFunctionDef> {
        self.ancestors.iter().rev().find_map(|stmt| stmt.as_function_def_stmt())
    }

    /// The body of the enclosing function, or of the file.
    pub(crate) fn scope(&self) -> &'a [Stmt] {
        self.function().map_or(&self.source.body, |function| &function.body)
    }

    /// The block that this statement is directly in.
    pub(crate) fn block(&self) -> &'a [Stmt] {
        let blocks: Vec<&[Stmt]> = match self.ancestors.last() {
            Some(Stmt::FunctionDef(def)) => vec![&def.body],
            Some(Stmt::ClassDef(def)) => vec![&def.body],
            Some(Stmt::For(stmt)) => vec![&stmt.body, &stmt.orelse],
            Some(Stmt::While(stmt)) => vec![&stmt.body, &stmt.orelse],
            Some(Stmt::With(stmt)) => vec![&stmt.body],
            Some(Stmt::If(stmt)) => {
                stmt.elif_else_clauses.iter().map(|clause| &*clause.body).chain([&*stmt.body]).collect()
            }
            Some(Stmt::Try(stmt)) => {
                let handlers = stmt.handlers.iter().map(|ExceptHandler::ExceptHandler(handler)| &*handler.body);
                handlers.chain([&*stmt.body, &*stmt.orelse, &*stmt.finalbody]).collect()
            }
            _ => vec![&self.source.body],
        };
        let holds = |block: &&[Stmt]| block.iter().any(|stmt| std::ptr::eq(stmt, self.stmt));
        blocks.into_iter().find(holds).unwrap_or(std::slice::from_ref(self.stmt))
    }

    /// This statement and the rest of its block.
    pub(crate) fn onwards(&self) -> &'a [Stmt] {
        let block = self.block();
        &block[block.partition_point(|stmt| stmt.start() < self.stmt.start())..]
    }

    pub(crate) fn kept(&self) -> Option<Kept> {
        self.kept_in(self.stmt.range())
    }

    /// What the data flow knows of the value that is stored here, on the path where it has a graph if there is one.
    pub(crate) fn kept_in(&self, range: TextRange) -> Option<Kept> {
        self.kept
            .stores
            .iter()
            .filter(|kept| range.contains(kept.at))
            .max_by_key(|kept| (kept.has_graph, kept.is_backpropagated, kept.is_view))
            .copied()
    }

    /// Whether the data flow saw this element of a tuple, list or dict with a graph.
    pub(crate) fn has_graph(&self, element: &Expr) -> bool {
        self.kept.graph_elements.contains(&element.range())
    }

    pub(crate) fn keeps_graph(&self) -> bool {
        self.finding.kind == Kind::Graph || self.kept().is_some_and(|kept| kept.has_graph)
    }

    pub(crate) fn holder_names(&self) -> impl Iterator<Item = &'a str> {
        self.finding.holder_names.iter().map(String::as_str)
    }

    pub(crate) fn holder_mentions(&self, name: &str) -> bool {
        self.holder_names().any(|known| known == name)
    }

    /// Whether `torch.<something>` can be written in this file.
    pub(crate) fn imports(&self, module: &str) -> bool {
        let mut aliases = self.source.body.iter().filter_map(Stmt::as_import_stmt).flat_map(|import| &import.names);
        aliases.any(|alias| alias.asname.is_none() && alias.name.split('.').next() == Some(module))
    }

    pub(crate) fn addition(&self) -> Option<Addition<'a>> {
        Addition::of(self.stmt)
    }

    /// The last statement of this block that uses a variable, which is this one if none after it does.
    pub(crate) fn last_use_of(&self, name: &str) -> &'a Stmt {
        self.onwards().iter().rfind(|stmt| !stmt.is_delete_stmt() && mentions(stmt, name)).unwrap_or(self.stmt)
    }
}

pub(crate) fn mentions(stmt: &Stmt, variable: &str) -> bool {
    syntax::expressions(std::slice::from_ref(stmt))
        .iter()
        .any(|expr| expr.as_name_expr().is_some_and(|name| name.id == variable))
}

/// The target and value of `target = value`.
pub(crate) fn assignment(stmt: &Stmt) -> Option<(&Expr, &Expr)> {
    match stmt {
        Stmt::Assign(assign) if assign.targets.len() == 1 => Some((&assign.targets[0], &assign.value)),
        Stmt::AnnAssign(assign) => Some((&assign.target, assign.value.as_deref()?)),
        _ => None,
    }
}
