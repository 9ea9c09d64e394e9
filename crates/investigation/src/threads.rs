//! Says which threads pile up: where they are started, what they are called and what they run.

use leakline_heap::Object;
use leakline_ledger::{Books, Started};
use leakline_recording::Threads;
use leakline_runtime::python::{self, Gil, Obj};

use crate::object::Live;
use crate::stack;

/// Those of the line that has started the most since the last census.
pub(crate) fn busiest(gil: Gil<'_>, books: &Books) -> Option<Threads> {
    let Started { mut frames, threads } = books.with(leakline_ledger::Ledger::busiest_start)??;
    (threads.len() > 2).then_some(())?;
    stack::add_sources(&mut frames, books);
    python::scope(gil, |scope| {
        let is_one = |number: Obj<'_>| threads.iter().any(|it| number.integer() == Some(it.number() as i64));
        let running = scope.module("threading").and_then(|module| module.item("_active"));
        let newest = running.into_iter().flat_map(Obj::entries).filter(|&(number, _)| is_one(number)).last();
        let thread = newest.map(|(_, thread)| thread);
        let name = thread.and_then(|it| it.attributes()?.item("_name")?.text());
        Some(Threads { started: frames, name, target: thread.and_then(|it| target(it)) })
    })
}

/// The function that a `threading.Thread` runs.
fn target(thread: Obj<'_>) -> Option<String> {
    let Some(given) = thread.attributes()?.item("_target").filter(|it| !it.is_none()) else {
        return Some(format!("{}.run", Live(thread).kind_name()));
    };
    // A method or a partial has its function among its first parts.
    let mut parts = std::iter::once(given).chain(given.referents(0..4));
    parts.find_map(|part| Some(Live(part).function()?.defined.function))
}
