//! Conditions: every arm is run, and what they assign is merged.

use ruff_python_ast::helpers::any_over_expr;
use ruff_python_ast::{BoolOp, CmpOp, Expr, Operator, Stmt, StmtIf, UnaryOp};

use super::Machine;
use super::event::Guard;
use super::heap::{Content, SlotId};
use super::value::{Sharing, Tensor, Type, Value};
use crate::syntax;

pub(super) struct Arm<'a> {
    pub body: &'a [Stmt],
    pub guard: Option<Guard>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Truth {
    Always(bool),
    ForNow(bool),
    Unknown,
}

pub(super) fn is_exit(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Return(_) | Stmt::Raise(_) | Stmt::Break(_) | Stmt::Continue(_))
}

impl<'a> Machine<'a> {
    pub(super) fn if_statement(&mut self, stmt: &'a StmtIf) -> bool {
        let clauses = stmt.elif_else_clauses.iter().map(|clause| (clause.test.as_ref(), clause.body.as_slice()));
        let (mut arms, mut otherwise) = (Vec::new(), None);
        for (test, body) in
            [(Some(&*stmt.test), stmt.body.as_slice())].into_iter().chain(clauses).chain([(None, [].as_slice())])
        {
            match test.map(|test| (test, self.decide(test))) {
                Some((_, Truth::Always(false))) => {}
                None | Some((_, Truth::Always(true))) => {
                    arms.push(Arm { body, guard: otherwise });
                    break;
                }
                Some((test, truth)) => {
                    // A flag that is off may be turned on later, but nothing says that it stays on.
                    let guard = |outcome: bool| match classify(test, outcome) {
                        Some(Guard::Missing) => Some(Guard::Missing),
                        _ if truth == Truth::ForNow(!outcome) && !is_latch(test, body)
                            || outcome && is_latch(test, body) =>
                        {
                            Some(Guard::Limited)
                        }
                        other => other,
                    };
                    arms.push(Arm { body, guard: guard(true) });
                    otherwise = guard(false);
                }
            }
        }
        let falls_through = self.branches(&arms);
        let skips_rest = match stmt.body.last() {
            Some(Stmt::Return(_) | Stmt::Continue(_)) => true,
            // Leaving after so many steps only ends the run; leaving when a container is full bounds it.
            Some(Stmt::Break(_)) => any_over_expr(&stmt.test, |expr| syntax::last_name(expr) == "len"),
            _ => false,
        };
        if skips_rest {
            self.guard(otherwise);
        }
        falls_through
    }

    pub(super) fn decide(&mut self, test: &'a Expr) -> Truth {
        match test {
            Expr::UnaryOp(negation) if negation.op == UnaryOp::Not => match self.decide(&negation.operand) {
                Truth::Always(truth) => Truth::Always(!truth),
                Truth::ForNow(truth) => Truth::ForNow(!truth),
                Truth::Unknown => Truth::Unknown,
            },
            Expr::BoolOp(parts) => {
                let decisive = parts.op == BoolOp::Or;
                let truths: Vec<_> = parts.values.iter().map(|part| self.decide(part)).collect();
                [Truth::Always(decisive), Truth::ForNow(decisive)]
                    .into_iter()
                    .find(|truth| truths.contains(truth))
                    .unwrap_or(Truth::Unknown)
            }
            Expr::Compare(compare) if *compare.ops == [CmpOp::Eq] => {
                match (self.eval(&compare.left).ty, self.eval(&compare.comparators[0]).ty) {
                    (Type::Str(left), Type::Str(right)) => self.truth_of(&compare.left, left == right),
                    _ => Truth::Unknown,
                }
            }
            _ => match self.eval(test).ty {
                Type::Bool(truth) => self.truth_of(test, truth),
                _ => Truth::Unknown,
            },
        }
    }

    /// Only an argument, a constant and `__name__` are the same at every turn.
    fn truth_of(&self, tested: &Expr, truth: bool) -> Truth {
        let is_fixed = tested.as_name_expr().is_some_and(|name| {
            let is_parameter = self.frame.function.is_some_and(|def| def.parameters.includes(&name.id));
            is_parameter || name.id == "__name__" || !name.id.chars().any(char::is_lowercase)
        });
        if is_fixed { Truth::Always(truth) } else { Truth::ForNow(truth) }
    }

    pub(super) fn guard(&mut self, guard: Option<Guard>) {
        if let Some(guard) = guard {
            self.setting.guards[guard as usize] = self.tick();
        }
    }

    /// Returns whether control can get past them.
    pub(super) fn branches(&mut self, arms: &[Arm<'a>]) -> bool {
        let (outer_start, guards) = (self.branch_start, self.setting.guards);
        let mut outcomes = Vec::new();
        for arm in arms {
            let mark = self.journal.len();
            self.branch_start = self.tick();
            self.guard(arm.guard);
            let falls_through = self.block(arm.body);
            self.setting.guards = guards;
            let mut changes: Vec<(SlotId, Content<'a>)> = Vec::new();
            for (slot, old) in self.journal.drain(mark..).rev() {
                changes.extend(std::mem::replace(&mut self.trace.heap[slot].content, old).map(|new| (slot, new)));
            }
            // The sort is stable, so each slot keeps its latest value.
            changes.sort_by_key(|&(slot, _)| slot);
            changes.dedup_by_key(|&mut (slot, _)| slot);
            if falls_through {
                outcomes.push((arm.guard == Some(Guard::Missing), changes));
            }
        }
        self.branch_start = outer_start;

        let mut slots: Vec<SlotId> = outcomes.iter().flat_map(|(_, changes)| changes).map(|&(slot, _)| slot).collect();
        slots.sort_unstable();
        slots.dedup();
        // Arms that only initialise come last, so that they can give way to the steady state.
        outcomes.sort_by_key(|&(initialises, _)| initialises);
        for slot in slots {
            let mut merged: Option<Content<'a>> = None;
            for (initialises, changes) in &outcomes {
                let changed = changes.binary_search_by_key(&slot, |&(slot, _)| slot).ok().map(|at| changes[at].1);
                let Some(next) = changed.or(self.trace.heap[slot].content) else { continue };
                merged = Some(merged.map_or(next, |so_far| Content {
                    value: self.merge(so_far.value, next.value, *initialises),
                    written: so_far.written.min(next.written),
                }));
            }
            if let Some(content) = merged {
                self.replace(slot, content);
            }
        }
        !outcomes.is_empty()
    }

    /// Like [`Self::either`], but a value that only initialises does not hide what is carried from turn to turn.
    pub(super) fn merge(&mut self, steady: Value<'a>, other: Value<'a>, initialises: bool) -> Value<'a> {
        if !initialises {
            return self.either(steady, other);
        }
        let ty = if matches!(steady.ty, Type::None) { other.ty } else { steady.ty };
        Value { ty, lineage: self.trace.lineages.both(steady.lineage, other.lineage), varies: steady.varies }
    }

    /// What is certain of a value that is one of two.
    pub(super) fn either(&mut self, left: Value<'a>, right: Value<'a>) -> Value<'a> {
        let heap = &self.trace.heap;
        let ty = match (left.ty, right.ty) {
            (Type::None, _) => return right,
            (_, Type::None) => return left,
            (Type::GradMode(false), _) | (_, Type::GradMode(false)) => Type::GradMode(false),
            (Type::Tensor(a), Type::Tensor(b)) => Type::Tensor(Tensor {
                has_graph: a.has_graph && b.has_graph,
                may_be_tuple: a.may_be_tuple || b.may_be_tuple,
                size: a.size.min(b.size),
                sharing: if a.sharing == b.sharing { a.sharing } else { Sharing::Own },
                born: a.born.min(b.born),
                ..a
            }),
            (Type::Object(a), Type::Object(b))
                if std::mem::discriminant(&heap[a].class) == std::mem::discriminant(&heap[b].class) =>
            {
                // The older one is the one that may be growing.
                Type::Object(if heap[a].created <= heap[b].created { a } else { b })
            }
            (Type::Int(a), Type::Int(b)) if a == b => left.ty,
            (Type::Bool(a), Type::Bool(b)) if a == b => left.ty,
            (Type::Int(_) | Type::Plain | Type::Str(_), Type::Int(_) | Type::Plain | Type::Str(_)) => Type::Plain,
            (Type::Library(a), Type::Library(b)) if a == b => left.ty,
            (Type::Library(name), _) | (_, Type::Library(name)) if self.names[name].ends_with("no_grad") => {
                Type::Library(name)
            }
            (Type::Import(_), Type::Import(_)) => left.ty,
            _ => Type::Unknown,
        };
        Value {
            ty,
            lineage: self.trace.lineages.either(left.lineage, right.lineage),
            varies: left.varies & right.varies,
        }
    }
}

/// `if not self.ready: ...; self.ready = True`: the body changes what the test reads.
fn is_latch(test: &Expr, body: &[Stmt]) -> bool {
    let is_tested = |target: &Expr| {
        let name = syntax::last_name(target);
        !name.is_empty() && any_over_expr(test, |expr| syntax::last_name(expr) == name)
    };
    let sets_constant = |stmt: &&Stmt| stmt.as_assign_stmt().is_some_and(|assign| assign.value.is_literal_expr());
    body.iter().filter(sets_constant).flat_map(syntax::targets).any(is_tested)
}

/// How often a test can be expected to come out as `outcome`. `None` is "as good as always".
pub(crate) fn classify(test: &Expr, outcome: bool) -> Option<Guard> {
    let when = |holds: bool, guard| holds.then_some(guard);
    match test {
        Expr::UnaryOp(negation) if negation.op == UnaryOp::Not => classify(&negation.operand, !outcome),
        Expr::BoolOp(parts) => {
            let guards = parts.values.iter().filter_map(|part| classify(part, outcome));
            let strictest = guards.min_by_key(|&guard| guard as usize);
            // `x is None or stale` does more than initialise.
            let all_must_hold = (parts.op == BoolOp::And) == outcome;
            if all_must_hold {
                strictest
            } else {
                strictest.map(|guard| if guard == Guard::Periodic { guard } else { Guard::Limited })
            }
        }
        Expr::Compare(compare) => {
            let is_modulo = compare.left.as_bin_op_expr().is_some_and(|left| left.op == Operator::Mod);
            let right = compare.comparators.first()?;
            match compare.ops.first()? {
                _ if is_modulo => Some(Guard::Periodic),
                CmpOp::Is | CmpOp::NotIn => when(outcome, Guard::Missing),
                CmpOp::IsNot | CmpOp::In => when(!outcome, Guard::Missing),
                CmpOp::Eq | CmpOp::NotEq if right.is_string_literal_expr() => Some(Guard::Other),
                CmpOp::Eq => when(outcome, Guard::Limited),
                CmpOp::NotEq => when(!outcome, Guard::Limited),
                // Past a warm-up, such a test holds for good.
                CmpOp::Gt | CmpOp::GtE if outcome && only_rises(&compare.left) => None,
                CmpOp::Lt | CmpOp::LtE if !outcome && only_rises(&compare.left) => None,
                CmpOp::Lt | CmpOp::LtE | CmpOp::Gt | CmpOp::GtE => Some(Guard::Limited),
            }
        }
        _ => match syntax::last_name(test) {
            "training" | "is_grad_enabled" => when(!outcome, Guard::Other),
            "hasattr" => when(!outcome, Guard::Missing),
            _ => Some(Guard::Other),
        },
    }
}

fn only_rises(expr: &Expr) -> bool {
    let name = syntax::last_name(expr);
    matches!(name, "len" | "i" | "it" | "t")
        || ["step", "steps", "epoch", "iteration"].iter().any(|counter| name.ends_with(counter))
}
