use leakline_report::Kind;
use ruff_python_ast::{Stmt, StmtFunctionDef};

use super::{Finder, Match, Rule};
use crate::flow::{Action, Class, Event, ObjectId, Trace, calls};
use crate::syntax;

pub(super) const RULE: Rule = Rule {
    name: "abandoned-thread",
    kind: Some(Kind::Resource),
    summary: "threads are started in a loop and never end",
    why: "A thread that waits on a full queue, or loops for ever, is never collected. It keeps its stack and \
          everything that it refers to, such as the batches in the queue.",
    help: "Start one thread and reuse it, or tell each to stop and `join()` it.",
    bad: r"
import queue, threading

class Prefetcher:
    def __init__(self, loader):
        self.ready = queue.Queue(4)
        threading.Thread(target=self.fill, args=(loader,)).start()

    def fill(self, loader):
        for batch in loader:
            self.ready.put(batch)

for x in train_loader:
    sample = next(iter(Prefetcher(val_loader)))
",
    good: r"
import queue, threading

class Prefetcher:
    def __init__(self, loader):
        self.ready = queue.Queue(4)
        threading.Thread(target=self.fill, args=(loader,)).start()

    def fill(self, loader):
        for batch in loader:
            self.ready.put(batch)

for x in train_loader:
    sample = next(iter(val_loader))
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |event: &Event<'a>| {
        let Action::StartThread { owner, target } = event.action else { return None };
        let turn = trace.loops_around(event).find(|turn| turn.is_long() && Trace::recurs(event, turn))?;
        let is_blocked = owner.is_some_and(|owner| is_left_waiting(trace, owner, target));
        let is_stuck = (is_blocked || never_returns(target))
            && !calls(trace.during(turn), &["join"])
            && !trace.may_call_unseen("join");
        is_stuck.then(|| {
            Match::new(
                event.site,
                format!("the thread that runs {}()", target.name),
                "starts one more thread that cannot finish",
            )
        })
    };
    trace.events.iter().filter_map(found).collect()
}

/// Whether the thread fills a bounded queue whose reader stops early.
fn is_left_waiting(trace: &Trace, owner: ObjectId, target: &StmtFunctionDef) -> bool {
    let heap = &trace.heap;
    let mut attributes = heap[owner].parts.iter().filter_map(|&slot| heap.value(slot).object());
    let has_bounded_queue = attributes.any(|queue| matches!(heap[queue].class, Class::Queue { is_bounded: true }));
    let waits = syntax::expressions(&target.body)
        .into_iter()
        .filter_map(syntax::method_call)
        .any(|(_, method, call)| method == "put" && call.arguments.len() == 1);
    has_bounded_queue
        && waits
        && !has_exit(&target.body)
        && trace.events.iter().any(|event| matches!(event.action, Action::Abandon(left) if left == owner))
}

fn never_returns(target: &StmtFunctionDef) -> bool {
    let mut loops = target.body.iter().filter_map(Stmt::as_while_stmt);
    loops.any(|endless| {
        endless.test.as_boolean_literal_expr().is_some_and(|test| test.value)
            && !has_exit(&endless.body)
            && !syntax::calls(&endless.body, &["next"])
    })
}

fn has_exit(body: &[Stmt]) -> bool {
    syntax::statements(body).iter().any(|stmt| matches!(stmt, Stmt::Break(_) | Stmt::Return(_) | Stmt::Raise(_)))
}
