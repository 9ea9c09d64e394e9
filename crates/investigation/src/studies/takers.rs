//! Finds the call that takes references and never gives them back.
//!
//! Before and after a line, each object of the leaking type that its function can see has its count compared with
//! the references that are in sight. If more are missing afterwards, the object is followed. The line is the one if
//! that object is still alive some steps later, with no more references than were missing.

use std::path::Path;

use leakline_heap::{Object, Program, file_of};
use leakline_ledger::Books;
use leakline_recording::{Caught, Record};
use leakline_runtime::listener::TraceEvent;
use leakline_runtime::peek;
use leakline_runtime::python::{self, FrameSnapshot, Place, Scope};
use leakline_steps::classify::{Origins, STANDARD_LIBRARY};
use rustc_hash::FxHashMap;

use super::study::{Event, Study};
use crate::object::Live;
use crate::program::Paused;
use crate::visible;

/// A line must take this many objects, at different visits, and each must outlive this many steps.
const TAKINGS: usize = 3;
const STEPS: u64 = 3;
/// A line that has taken nothing at this many visits is no longer examined.
const VISITS: u8 = 2;
/// An object with more references than this is a constant of the program's, and no item of a step's.
const POPULAR: u32 = 32;
const MOST_RESULTS: usize = 256;

/// A line that is running, and the references that were missing as it began, by the object's address.
struct Open {
    thread: u64,
    place: Place,
    missing: FxHashMap<usize, i64>,
    /// How many takings had been seen by then.
    takings: u64,
}

struct Taken {
    address: usize,
    missing: i64,
    step: u64,
    /// Counts the takings from 1.
    number: u64,
}

/// A line after which references were missing.
struct Suspect {
    place: Place,
    stack: Caught,
    taken: Vec<Taken>,
}

pub(super) struct Takers {
    /// The key that the line is recorded under.
    key: String,
    /// The address of the leaking objects' type.
    kind: usize,
    /// The visits at which each line has taken nothing, by its code's address and its offset.
    idle: FxHashMap<(usize, u32), u8>,
    /// Whether each function is worth examining, by its code's address.
    functions: FxHashMap<usize, bool>,
    /// The packages whose extension modules are loaded.
    extended: Option<Vec<String>>,
    open: Vec<Open>,
    /// In the order in which they ended, so that a line comes before those that call it.
    suspects: Vec<Suspect>,
    takings: u64,
    found: Option<Caught>,
}

impl Takers {
    pub(super) fn new(key: String, kind: usize) -> Self {
        let (idle, functions, open, suspects, found) = Default::default();
        Self { key, kind, idle, functions, extended: None, open, suspects, takings: 0, found }
    }

    fn examine(&mut self, scope: &Scope, event: &Event<'_>) -> Option<()> {
        let (thread, now) = (event.thread.id(), event.place);
        let ended = self.open.iter().rposition(|it| (it.thread, it.place.frame) == (thread, now.frame));
        let ended = ended.map(|at| self.open.remove(at)).filter(|it| it.place.code == now.code);
        // What a callback returns to native code is never in the sight of the function that called that.
        if let (TraceEvent::Return(result), Some(caller)) =
            (event.kind, self.open.iter_mut().rfind(|it| it.thread == thread))
            && caller.missing.len() < MOST_RESULTS
            && references(result, self.kind).is_some()
        {
            caller.missing.entry(result).or_insert(0);
        }
        let begins = event.kind == TraceEvent::Other
            && self.idle.get(&(now.code, now.offset)).is_none_or(|&visits| visits < VISITS)
            && self.functions.get(&now.code) != Some(&false)
            && self.suspects.iter().all(|it| !is_same_line(it.place, now) || it.taken.len() < TAKINGS);
        (event.kind != TraceEvent::Call && (begins || ended.is_some())).then_some(())?;
        let frame = scope.own_frame(0)?;
        let is_worth_it = || !event.origins.library(&frame.code.file()).is_some_and(is_trusted);
        self.functions.entry(now.code).or_insert_with(is_worth_it).then_some(())?;
        let mut missing = self.missing(&frame);
        if let TraceEvent::Return(result) = event.kind {
            missing.entry(result).and_modify(|count| *count -= 1);
        }
        // What was taken during this line is back if no more is missing than when the line began.
        let before =
            |taken: &Taken| ended.as_ref().filter(|it| it.takings < taken.number)?.missing.get(&taken.address).copied();
        self.clear(|taken| missing.get(&taken.address).is_some_and(|&count| count <= before(taken).unwrap_or(0)));
        if let Some(ended) = ended.filter(|ended| self.suspect(scope, event, ended, &missing).is_none()) {
            *self.idle.entry((ended.place.code, ended.place.offset)).or_default() += 1;
        }
        self.open.extend(begins.then_some(Open { thread, place: now, missing, takings: self.takings }));
        Some(())
    }

    fn missing(&self, frame: &FrameSnapshot<'_>) -> FxHashMap<usize, i64> {
        let objects = visible::from(frame).into_values().map(|it| (it.object, it.references));
        let of_kind = objects.filter(|(object, _)| object.kind_address() == self.kind && object.references() < POPULAR);
        of_kind.map(|(object, met)| (object.address(), i64::from(object.references()) - i64::from(met))).collect()
    }

    /// None if the line has taken nothing.
    fn suspect(
        &mut self,
        scope: &Scope,
        event: &Event<'_>,
        ended: &Open,
        missing: &FxHashMap<usize, i64>,
    ) -> Option<()> {
        let taken = ended.missing.iter().find_map(|(&address, &before)| {
            let missing = missing.get(&address).copied().or_else(|| references(address, self.kind))?;
            (missing > before).then(|| Taken { address, missing, step: event.steps(), number: self.takings + 1 })
        })?;
        self.takings += 1;
        if let Some(known) = self.suspects.iter_mut().find(|it| is_same_line(it.place, ended.place)) {
            known.taken.push(taken);
            return Some(());
        }
        let mut stack = event.stack_at(0, ended.place);
        let line = stack.trace.frames.last()?;
        let named = package_on_line(scope, event.books, event.origins, line.source.as_deref()?);
        // A line of the user's that calls no library has only put the object somewhere out of sight.
        stack.extension =
            Some(named.or_else(|| line.library.clone()).filter(|it| self.may_lose_count(it, scope, event))?);
        self.suspects.push(Suspect { place: ended.place, stack, taken: vec![taken] });
        Some(())
    }

    /// Python code cannot, so the package must have an extension module: its own, or one like `pydantic_core`.
    fn may_lose_count(&mut self, package: &str, scope: &Scope, event: &Event<'_>) -> bool {
        let extended = self.extended.get_or_insert_with(|| {
            let modules = Paused::without_torch(scope, event.books).modules();
            let files = modules.into_iter().filter_map(|module| module.attributes()?.item("__file__")?.text());
            let binaries = files.filter(|file| Path::new(file).extension().is_some_and(|it| it == "so"));
            binaries.filter_map(|file| Some(event.origins.library(&file)?.trim_start_matches('_').to_owned())).collect()
        });
        extended.iter().any(|it| it.starts_with(package.trim_start_matches('_')))
    }

    /// Drops each line that has given back what it took.
    fn clear(&mut self, is_back: impl Fn(&Taken) -> bool) {
        for cleared in self.suspects.extract_if(.., |it| it.taken.iter().any(&is_back)) {
            self.idle.insert((cleared.place.code, cleared.place.offset), VISITS);
        }
    }
}

fn is_same_line(one: Place, other: Place) -> bool {
    (one.code, one.offset) == (other.code, other.offset)
}

impl Study for Takers {
    fn name(&self) -> String {
        self.key.clone()
    }

    fn follow(&mut self, event: &Event<'_>) -> bool {
        // Most of a step's lines may be Python's or PyTorch's own, and must cost little.
        if event.kind == TraceEvent::Other && self.functions.get(&event.place.code) == Some(&false) {
            return true;
        }
        // A freed object's address is soon another's, so each is looked at on all the other lines.
        let kind = self.kind;
        self.clear(|taken| references(taken.address, kind).is_none());
        python::scope(event.gil, |scope| self.examine(scope, event));
        let is_lost =
            |it: &Taken| references(it.address, self.kind) <= Some(it.missing) && event.steps() >= it.step + STEPS;
        let guilty = self.suspects.iter().find(|it| it.taken.len() >= TAKINGS && it.taken.iter().all(is_lost));
        self.found = guilty.map(|it| it.stack.clone());
        self.found.is_none()
    }

    fn answer(&mut self, _: &Books) -> Option<Record> {
        Some(Record::Caught(Caught { key: self.name(), ..self.found.take()? }))
    }
}

/// The count of the object at `address`, unless that has been freed or has another type than `kind`.
fn references(address: usize, kind: usize) -> Option<i64> {
    let count = peek::word(address).filter(|&count| (1..POPULAR as usize).contains(&count))?;
    (peek::word(address + size_of::<usize>())? == kind).then_some(count as i64)
}

/// The first third-party package that a line of the calling thread's innermost function names.
fn package_on_line(scope: &Scope, books: &Books, origins: &Origins, line: &str) -> Option<String> {
    let (frame, program) = (scope.own_frame(0)?, Paused::without_torch(scope, books));
    let variable = |name: &str| {
        let slot = (0..frame.variables.len()).find(|&index| frame.code.variable_name(index).as_deref() == Some(name));
        slot.map_or_else(|| frame.globals?.item(name), |index| frame.variables[index])
    };
    let package = |object| {
        let file = file_of(&program, Live(object))?;
        let package = origins.library(&file).filter(|it| !is_trusted(it))?;
        books.with(|ledger| ledger.note_release(&file));
        Some(package.to_owned())
    };
    // What stands before an opening bracket is called.
    let callees = line.split('(').rev().skip(1).collect::<Vec<_>>().into_iter().rev();
    let mut callees =
        callees.filter_map(|text| text.rsplit(|it: char| !it.is_alphanumeric() && !"_.".contains(it)).next());
    callees.find_map(|callee| {
        let mut names = callee.split('.');
        let first = variable(names.next()?);
        std::iter::successors(first, |owner| owner.attributes()?.item(names.next()?)).find_map(package)
    })
}

/// These keep references in native code all the time, in caches and in graphs, and give them back.
fn is_trusted(package: &str) -> bool {
    [STANDARD_LIBRARY, "torch", "leakline"].contains(&package)
}
