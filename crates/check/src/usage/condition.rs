//! The tests that a statement lies under, and what they say about how often it runs.

use ruff_python_ast::helpers::any_over_expr;
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

use super::recurrence::is_loop;
use super::{Call, Change, Line, Outline, mentions, mentions_word};
use crate::flow::{Guard, classify};
use crate::syntax;

impl<'a> Outline<'a> {
    /// The conditions that hold at a line, each with its outcome. An early exit counts for what follows it.
    pub(crate) fn conditions(&self, line: Line) -> Vec<(&'a Expr, bool)> {
        let mut conditions = Vec::new();
        for stmt in self.around(line).filter_map(|outer| outer.stmt.as_if_stmt()) {
            let clause = stmt.elif_else_clauses.iter().find(|clause| clause.range.contains(line.stmt.start()));
            conditions.push((&*stmt.test, clause.is_none()));
            conditions.extend(clause.and_then(|clause| clause.test.as_ref()).map(|test| (test, true)));
        }
        for earlier in self.lines_of(self.function_of(line)).take_while(|earlier| earlier.id < line.id) {
            if let Stmt::If(stmt) = earlier.stmt
                && matches!(stmt.body.last(), Some(Stmt::Return(_) | Stmt::Continue(_)))
                && stmt.end() <= line.stmt.start()
                && earlier.parent.is_none_or(|parent| self.around(line).any(|outer| outer.id == parent))
            {
                conditions.push((&*stmt.test, false));
            }
        }
        conditions
    }

    /// Whether a line lies under a test such as `self.table is None` or `not self.ready`, and the function changes what
    /// is tested.
    pub(crate) fn is_first_time_only(&self, line: Line) -> bool {
        let function = self.function_of(line);
        self.conditions(line).into_iter().any(|(test, outcome)| {
            // `not self.table`, or the other arm of `self.table`.
            let is_negated = if outcome { test.is_unary_op_expr() } else { test.is_attribute_expr() };
            let is_missing = classify(test, outcome) == Some(Guard::Missing);
            let settles = |change: &Change| {
                let is_flag = change.bound().is_some_and(Expr::is_boolean_literal_expr);
                change.holder.is_attribute_expr()
                    && (is_flag || (is_missing || is_negated) && change.bound().is_some())
                    && mentions(test, change.name())
            };
            is_missing && mentions(test, "hasattr") || self.changes_in(function).any(settles)
        })
    }

    /// `if i % 100 == 0`, in a loop.
    pub(super) fn is_periodic(&self, line: Line) -> bool {
        self.around(line).any(is_loop)
            && self.conditions(line).iter().any(|&(test, outcome)| classify(test, outcome) == Some(Guard::Periodic))
    }

    /// Whether a line depends on an option of its object, such as `self.debug`, which is off unless someone wants it.
    pub(crate) fn is_optional(&self, line: Line) -> bool {
        let is_option = |test: &Expr| {
            test.as_attribute_expr()
                .is_some_and(|flag| syntax::is_self(&flag.value) && flag.attr.as_str() != "training")
        };
        self.conditions(line).into_iter().filter(|&(_, outcome)| outcome).any(|(test, _)| match test {
            Expr::BoolOp(parts) => parts.values.iter().any(is_option),
            _ => is_option(test),
        })
    }

    /// Whether `other` runs only in the first process of a job, and so cannot undo what `change` does in all of them.
    pub(super) fn misses_other_ranks(&self, other: &Change, change: &Change) -> bool {
        self.is_for_one_rank(other.line) && !self.is_for_one_rank(change.line)
    }

    fn is_for_one_rank(&self, line: Line) -> bool {
        self.conditions(line)
            .iter()
            .any(|(test, _)| mentions_word(test, &["rank", "master"]) || mentions(test, "is_main_process"))
    }

    /// Whether `other` gives the holder of `change` its first value, under a test such as `self.total is None`.
    pub(crate) fn initialises(&self, other: &Change<'a>, change: &Change<'a>) -> bool {
        let tests_holder = |(test, _): &(&Expr, bool)| mentions(test, change.name()) && !mentions(test, "len");
        let is_other_arm = other.line.parent.is_some() && other.line.parent == change.line.parent;
        self.conditions(other.line).iter().any(tests_holder)
            || is_other_arm && self.are_exclusive(other.line, change.line)
    }

    /// Whether a test of the holder's size, or of a counter, lets a change happen only so often.
    pub(crate) fn is_limited(&self, change: &Change<'a>) -> bool {
        let limits = |(test, outcome): &(&Expr, bool)| {
            classify(test, *outcome) == Some(Guard::Limited)
                && any_over_expr(test, Expr::is_compare_expr)
                && (mentions(test, "len") && mentions(test, change.name())
                    || mentions_word(
                        test,
                        &["idx", "i", "step", "epoch", "count", "iter", "size", "max", "limit", "capacity"],
                    ))
        };
        let is_detached_in_place = |call: &Call| call.receiver().is_some_and(|it| mentions(it, change.name()));
        self.conditions(change.line).iter().any(limits) || self.calls_named("detach_").iter().any(is_detached_in_place)
    }

    /// Whether every path to `later` runs `earlier`.
    pub(super) fn always_precedes(&self, earlier: Line, later: Line) -> bool {
        let is_conditional = |outer: &Line| !matches!(outer.stmt, Stmt::With(_) | Stmt::Try(_));
        let innermost = self.around(earlier).find(is_conditional);
        innermost.is_none_or(|outer| outer.stmt.range().contains_range(later.stmt.range()))
    }

    /// Whether two lines are in different arms of one `if`.
    pub(super) fn are_exclusive(&self, first: Line, second: Line) -> bool {
        self.around(first).filter_map(|outer| outer.stmt.as_if_stmt()).any(|stmt| {
            let arm = |line: Line| stmt.elif_else_clauses.iter().position(|arm| arm.range.contains(line.stmt.start()));
            stmt.range.contains(second.stmt.start()) && arm(first) != arm(second)
        })
    }
}
