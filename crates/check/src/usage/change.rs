//! The statements that bind, add to, update or shrink a variable or an attribute.

use ruff_python_ast::{Expr, Operator, Stmt};
use ruff_text_size::Ranged;

use super::outline::{name_order, named};
use super::{Call, Function, Line, Outline, has_word, mentions};
use crate::flow::{SHRINKING_METHODS, keeps_graph};
use crate::syntax;

#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub line: Line<'a>,
    /// `self.seen` in `self.seen[key].append(x)`.
    pub holder: &'a Expr,
    /// `self.seen[key]` in the same.
    pub target: &'a Expr,
    pub edit: Edit<'a>,
    name: &'a str,
}

#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    /// `x = value`, or with a position `x, y = value`.
    Bind { value: &'a Expr, position: Option<usize> },
    /// `x.append(value)`, and the like.
    Append { value: &'a Expr },
    /// `x.update({...})`.
    Merge { value: &'a Expr },
    /// `x[key] = value` or `x.setdefault(key, value)`.
    Insert { key: &'a Expr, value: &'a Expr },
    /// `x += value`, `x = f(x, ...)` or `x.add_(value)`. The value may mention `x`.
    Update { value: &'a Expr, is_sum: bool },
    /// `del x[key]`, `x.pop()`, and the like.
    Shrink,
}

/// Where a holder lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Local,
    Parameter,
    /// A variable of an enclosing function.
    Enclosing,
    Global,
    /// An attribute of `self` or of a class.
    Own,
    /// An attribute of something else.
    Foreign,
}

impl<'a> Change<'a> {
    fn new(line: Line<'a>, target: &'a Expr, edit: Edit<'a>) -> Self {
        let mut holder = syntax::without_subscripts(target);
        while let Some((dict, "setdefault" | "get", _)) = syntax::method_call(holder) {
            holder = syntax::without_subscripts(dict);
        }
        Self { line, holder, target, edit, name: syntax::last_name(holder) }
    }

    pub(crate) fn name(&self) -> &'a str {
        self.name
    }

    pub(crate) fn bound(&self) -> Option<&'a Expr> {
        if let Edit::Bind { value, .. } = self.edit { Some(value) } else { None }
    }

    pub(crate) fn value(&self) -> Option<&'a Expr> {
        match self.edit {
            Edit::Bind { value, .. }
            | Edit::Append { value }
            | Edit::Merge { value }
            | Edit::Insert { value, .. }
            | Edit::Update { value, .. } => Some(value),
            Edit::Shrink => None,
        }
    }

    /// Whether it may leave the holder with less than it had.
    pub(crate) fn may_remove(&self) -> bool {
        match self.edit {
            Edit::Bind { .. } | Edit::Shrink => true,
            Edit::Insert { key, value } => {
                key.is_slice_expr() || is_empty_container(value) && self.is_item_assignment(key)
            }
            Edit::Update { value, is_sum } => {
                !is_sum
                    && syntax::concatenated_onto(self.target, value).is_none()
                    && matches!(self.line.stmt, Stmt::Assign(_) | Stmt::AugAssign(_))
            }
            Edit::Append { .. } | Edit::Merge { .. } => false,
        }
    }

    /// `x[key] = ...`, unlike `x.setdefault(key, ...)`, replaces what was there.
    fn is_item_assignment(&self, key: &Expr) -> bool {
        self.target.as_subscript_expr().is_some_and(|item| item.slice.range() == key.range())
    }
}

/// `[]`, `{}`, `defaultdict(list)`, a `deque` with no bound, and the like.
pub(crate) fn is_empty_container(value: &Expr) -> bool {
    match value {
        Expr::List(list) => list.elts.is_empty(),
        Expr::Dict(dict) => dict.iter_values().all(is_empty_container),
        Expr::ListComp(each) => is_empty_container(&each.elt),
        Expr::DictComp(each) => is_empty_container(&each.value),
        Expr::Call(call) => match syntax::last_name(value) {
            "list" | "dict" | "set" | "OrderedDict" | "deque" => call.arguments.is_empty(),
            "defaultdict" => !mentions(value, "deque") || !call.arguments.args.iter().any(Expr::is_lambda_expr),
            "field" => ["list", "dict", "set", "defaultdict"].iter().any(|factory| mentions(value, factory)),
            _ => false,
        },
        _ => false,
    }
}

fn assignment<'a>(line: Line<'a>, target: &'a Expr, value: &'a Expr, position: Option<usize>) -> Change<'a> {
    let reads_target = |part: &Expr| syntax::same(part, target);
    let edit = if ruff_python_ast::helpers::any_over_expr(value, reads_target) {
        Edit::Update { value, is_sum: value.as_bin_op_expr().is_some_and(|sum| is_sum_with(sum, target)) }
    } else if let Expr::Subscript(item) = target {
        Edit::Insert { key: &item.slice, value }
    } else {
        Edit::Bind { value, position }
    };
    Change::new(line, target, edit)
}

fn is_sum_with(sum: &ruff_python_ast::ExprBinOp, target: &Expr) -> bool {
    sum.op == Operator::Add && (syntax::same(&sum.left, target) || syntax::same(&sum.right, target))
}

fn add_assignments<'a>(line: Line<'a>, target: &'a Expr, value: &'a Expr, changes: &mut Vec<Change<'a>>) {
    if !matches!(target, Expr::Tuple(_) | Expr::List(_)) {
        return changes.push(assignment(line, target, value, None));
    }
    let (targets, values) = (syntax::elements(target), syntax::elements(value));
    for (position, target) in targets.iter().enumerate() {
        if targets.len() == values.len() {
            add_assignments(line, target, &values[position], changes);
        } else {
            changes.extend(syntax::elements(target).iter().map(|part| assignment(line, part, value, Some(position))));
        }
    }
}

fn updates_tensor(method: &str) -> bool {
    method.strip_suffix('_').is_some_and(|operation| {
        keeps_graph(operation) || has_word(operation, &["index", "scatter", "masked", "zero", "fill", "put"])
    })
}

fn of_call<'a>(call: &Call<'a>) -> Option<Change<'a>> {
    let (receiver, arguments) = (call.receiver()?, &call.node.arguments);
    let edit = match (call.name(), &*arguments.args) {
        ("append" | "appendleft" | "add" | "extend", [value]) | ("insert", [_, value]) => Edit::Append { value },
        ("setdefault", [key, value]) => Edit::Insert { key, value },
        ("update", [value]) if matches!(value, Expr::Dict(_) | Expr::DictComp(_)) => Edit::Merge { value },
        (name, _) if SHRINKING_METHODS.contains(&name) || name == "difference_update" => Edit::Shrink,
        (name, _) if updates_tensor(name) => {
            let edit = Edit::Update { value: call.expr, is_sum: false };
            return Some(Change::new(call.line, syntax::in_place_target(receiver), edit));
        }
        _ => return None,
    };
    Some(Change::new(call.line, receiver, edit))
}

impl<'a> Outline<'a> {
    /// In the order of the source.
    pub(crate) fn changes(&self) -> &[Change<'a>] {
        self.effort.reading(self.changes_for_search())
    }

    fn changes_for_search(&self) -> &[Change<'a>] {
        self.changes.get_or_init(|| {
            let mut changes: Vec<_> = self.calls().iter().filter_map(of_call).collect();
            // `init.uniform_(weight)` does not change `init`.
            changes.retain(|change| self.imported_name(change.holder).is_none());
            for &line in &self.lines {
                match line.stmt {
                    Stmt::Assign(assign) => {
                        for target in &assign.targets {
                            for _ in syntax::elements(target) {
                                self.effort.walk(self.source.text_of(&*assign.value));
                            }
                            add_assignments(line, target, &assign.value, &mut changes);
                        }
                    }
                    Stmt::AnnAssign(assign) => {
                        changes.extend(assign.value.iter().map(|value| assignment(line, &assign.target, value, None)));
                    }
                    Stmt::AugAssign(assign) => {
                        let edit = Edit::Update { value: &assign.value, is_sum: assign.op == Operator::Add };
                        changes.push(Change::new(line, &assign.target, edit));
                    }
                    Stmt::Delete(delete) => {
                        changes.extend(delete.targets.iter().map(|target| Change::new(line, target, Edit::Shrink)));
                    }
                    _ => {}
                }
            }
            changes.sort_by_key(|change| change.line.id);
            changes
        })
    }

    /// The changes to every variable and attribute of this name.
    pub(crate) fn changes_to(&self, name: &str) -> impl DoubleEndedIterator<Item = &Change<'a>> {
        let by_name = self.changes_by_name.get_or_init(|| {
            let mut changes = self.changes().to_vec();
            changes.sort_by_key(|change| name_order(change.name()));
            changes
        });
        named(by_name, name, Change::name).iter().inspect(|_| self.effort.spend(1))
    }

    pub(crate) fn changes_in(&self, function: &Function) -> impl DoubleEndedIterator<Item = &Change<'a>> + use<'_, 'a> {
        let (changes, id) = (self.changes_for_search(), function.id);
        let (first, last) = (self.lines_of(function).next(), self.lines_of(function).next_back());
        let from = changes.partition_point(|change| first.is_some_and(|first| change.line.id < first.id));
        let to = changes.partition_point(|change| last.is_some_and(|last| change.line.id <= last.id));
        changes[from..to].iter().inspect(|_| self.effort.spend(1)).filter(move |change| change.line.function == id)
    }

    /// The changes that may be to the same object as this one, itself included.
    pub(crate) fn changes_like(&self, change: &Change<'a>) -> Vec<&Change<'a>> {
        let (place, function) = (self.place(change.holder, change.line), self.function_of(change.line));
        let is_same = |other: &&Change<'a>| match (place, self.place(other.holder, other.line)) {
            (Place::Own, Place::Own) => self.are_related(function, self.function_of(other.line), other.line),
            (Place::Own | Place::Foreign, Place::Own | Place::Foreign)
            | (Place::Global, Place::Global | Place::Foreign)
            | (Place::Enclosing, Place::Enclosing) => true,
            (Place::Enclosing, Place::Local | Place::Parameter) => function.outer == Some(other.line.function),
            (Place::Local | Place::Parameter, Place::Local | Place::Parameter) => other.line.function == function.id,
            _ => false,
        };
        self.changes_to(change.name()).filter(is_same).collect()
    }

    /// Whether two functions may see the same `self`.
    fn are_related(&self, function: &Function, other: &Function, other_line: Line) -> bool {
        let body_of = self.around(other_line).find_map(|outer| outer.stmt.as_class_def_stmt());
        let (Some(own), Some(others)) = (function.class, body_of.or(other.class)) else { return true };
        let derives = |child: &ruff_python_ast::StmtClassDef, base: &str| {
            child.bases().iter().any(|known| syntax::last_name(syntax::without_subscripts(known)) == base)
        };
        std::ptr::eq(own, others) || derives(own, &others.name) || derives(others, &own.name)
    }

    pub(crate) fn place(&self, holder: &Expr, line: Line) -> Place {
        let name = match holder {
            Expr::Name(name) => name.id.as_str(),
            Expr::Attribute(attribute) => {
                let owner = syntax::without_subscripts(&attribute.value);
                let is_own = syntax::is_self(owner) || syntax::last_name(owner) == self.function_of(line).class_name();
                return if is_own { Place::Own } else { Place::Foreign };
            }
            _ => return Place::Foreign,
        };
        if line.parent.is_some_and(|parent| self.lines[parent].stmt.is_class_def_stmt()) {
            return Place::Own;
        }
        let mut scopes =
            std::iter::successors(Some(self.function_of(line)), |inner| Some(&self.functions[inner.outer?]));
        match scopes.find(|function| function.def.is_some() && self.has_variable(function, name)) {
            None => Place::Global,
            Some(function) if function.id != line.function => Place::Enclosing,
            Some(function) if function.has_parameter(name) => Place::Parameter,
            Some(_) => Place::Local,
        }
    }

    fn has_variable(&self, function: &Function, name: &str) -> bool {
        let is_name = |target: &Expr| target.as_name_expr().is_some_and(|variable| variable.id == name);
        let deciding = self.lines_of(function).find_map(|line| match line.stmt {
            Stmt::Global(outer) => outer.names.iter().any(|declared| declared == name).then_some(false),
            Stmt::Nonlocal(outer) => outer.names.iter().any(|declared| declared == name).then_some(false),
            Stmt::For(each) => mentions(&each.target, name).then_some(true),
            Stmt::With(with) => {
                with.items.iter().filter_map(|item| item.optional_vars.as_deref()).any(is_name).then_some(true)
            }
            stmt => syntax::targets(stmt).into_iter().any(is_name).then_some(true),
        });
        function.has_parameter(name) || deciding == Some(true)
    }
}
