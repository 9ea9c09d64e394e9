//! Finds the line that closes a cycle: the one after which an object leads back to itself, and before which it did not.

use leakline_heap::CycleKinds;
use leakline_ledger::Books;
use leakline_recording::{Caught, Record};
use leakline_runtime::listener::TraceEvent;
use leakline_runtime::python::{self, Obj, Place, Scope};
use rustc_hash::{FxHashMap, FxHashSet};

use super::study::{Event, Study};

const MOST_OBJECTS: usize = 2048;
const MOST_REFERENTS: usize = 128;

/// A line that is running, and the addresses of the objects in its function's variables that were on no cycle before.
struct Open {
    place: Place,
    objects: Vec<usize>,
}

pub(super) struct Closers {
    kinds: CycleKinds,
    /// By their frame's address.
    open: FxHashMap<usize, Open>,
    found: Option<Caught>,
}

impl Closers {
    pub(super) fn new(kinds: CycleKinds) -> Self {
        Self { kinds, open: FxHashMap::default(), found: None }
    }

    fn is_on_cycle(&self, start: Obj<'_>) -> bool {
        let (mut level, mut met) = (vec![start], FxHashSet::default());
        // An object's attributes may lie in a dict at one time, and in the object itself at another.
        for _ in 0..2 * self.kinds.all.len() {
            let referents = level.iter().flat_map(|object| object.referents(0..MOST_REFERENTS));
            let is_on_the_way = |it: &Obj<'_>| it.is_dict() || self.kinds.all.contains(&it.kind_address());
            level = referents
                .filter(is_on_the_way)
                .filter(|&it| met.len() < MOST_OBJECTS && met.insert(it.address()))
                .collect();
        }
        met.contains(&start.address())
    }

    fn examine(&mut self, scope: &Scope, event: &Event<'_>) -> Option<()> {
        let ended = self.open.remove(&event.place.frame).filter(|it| it.place.code == event.place.code);
        scope.may_have_variable_of(&self.kinds.classes).then_some(())?;
        let variables = scope.own_frame(0)?.variables.into_iter().flatten();
        let in_cell = |it| if Obj::type_name(it) == "cell" { it.referents(0..1).pop() } else { None };
        let objects =
            variables.map(|it| in_cell(it).unwrap_or(it)).filter(|it| self.kinds.classes.contains(&it.kind_address()));
        let (closed, open): (Vec<Obj<'_>>, Vec<Obj<'_>>) = objects.partition(|&it| self.is_on_cycle(it));
        if let Some(ended) = ended.filter(|ended| closed.iter().any(|it| ended.objects.contains(&it.address()))) {
            self.found = Some(event.stack_at(0, ended.place));
        }
        if !open.is_empty() && !event.kind.is_return() {
            self.open.insert(
                event.place.frame,
                Open { place: event.place, objects: open.into_iter().map(Obj::address).collect() },
            );
        }
        Some(())
    }
}

impl Study for Closers {
    fn name(&self) -> String {
        Caught::CYCLE.to_owned()
    }

    fn follow(&mut self, event: &Event<'_>) -> bool {
        if event.kind != TraceEvent::Call {
            python::scope(event.gil, |scope| self.examine(scope, event));
        }
        self.found.is_none()
    }

    fn answer(&mut self, _: &Books) -> Option<Record> {
        Some(Record::Caught(Caught { key: self.name(), ..self.found.take()? }))
    }
}
