//! Finds the call that takes references and never gives them back.
//!
//! Before and after a line, each object of the leaking type that its function can see has its count compared with
//! the references that are in sight. A line after which more are missing has handed the object to native code.

use leakline_heap::package_of;
use leakline_ledger::Books;
use leakline_runtime::listener::TraceEvent;
use leakline_runtime::peek;
use leakline_runtime::python::{FrameSnapshot, Place, Scope};
use leakline_steps::classify::{Origins, STANDARD_LIBRARY};
use rustc_hash::FxHashMap;

use crate::object::Live;
use crate::program::Paused;
use crate::visible;

/// A line is examined this many times, and must take references at each.
const VISITS: u8 = 3;
/// An object with more references than this is a constant of the program's, and no item of a step's.
const POPULAR: u32 = 32;
const MOST_RESULTS: usize = 2048;

/// A line that is running, and the references that were missing as it began, by the object's address.
struct Open {
    thread: u64,
    place: Place,
    missing: FxHashMap<usize, i64>,
}

pub(crate) struct Takers {
    /// The key that the line is recorded under.
    pub(crate) key: String,
    /// The address of the leaking objects' type.
    kind: usize,
    /// How often each line has taken references, by its code's address and its offset. None once it has not.
    takings: FxHashMap<(usize, u32), Option<u8>>,
    /// Whether each function is worth examining, by its code's address.
    functions: FxHashMap<usize, bool>,
    open: Vec<Open>,
}

impl Takers {
    pub(crate) fn new(key: String, kind: usize) -> Self {
        Self { key, kind, takings: FxHashMap::default(), functions: FxHashMap::default(), open: Vec::new() }
    }

    /// Takes an event of the innermost frame, which is at `now`. Returns the line that has just proved to be the one.
    pub(crate) fn follow(
        &mut self,
        scope: &Scope,
        origins: &Origins,
        event: TraceEvent,
        thread: u64,
        now: Place,
    ) -> Option<Place> {
        let is_here = |open: &Open| (open.thread, open.place.frame) == (thread, now.frame);
        let ended = self.open.iter().rposition(is_here).map(|at| self.open.remove(at));
        // What a callback returns to native code is never in the sight of the function that called that.
        if let (TraceEvent::Return(result), Some(caller)) =
            (event, self.open.iter_mut().rfind(|it| it.thread == thread))
            && caller.missing.len() < MOST_RESULTS
            && references(result, self.kind).is_some()
        {
            caller.missing.entry(result).or_insert(0);
        }
        let begins = event == TraceEvent::Other
            && self.takings.get(&(now.code, now.offset)) != Some(&None)
            && self.functions.get(&now.code) != Some(&false);
        (event != TraceEvent::Call && (begins || ended.is_some())).then_some(())?;
        let frame = scope.own_frame(0)?;
        let is_worth_it = || !origins.library(&frame.code.file()).is_some_and(is_trusted);
        self.functions.entry(now.code).or_insert_with(is_worth_it).then_some(())?;
        let missing = self.missing(&frame);
        let found = ended.filter(|ended| ended.place.code == now.code && self.has_proved(ended, &missing));
        if begins {
            self.open.push(Open { thread, place: now, missing });
        }
        found.map(|it| it.place)
    }

    fn missing(&self, frame: &FrameSnapshot<'_>) -> FxHashMap<usize, i64> {
        let objects = visible::from(frame).into_iter();
        let of_kind = objects.filter(|(object, _)| object.kind_address() == self.kind && object.references() < POPULAR);
        of_kind.map(|(object, met)| (object.address(), i64::from(object.references()) - i64::from(met))).collect()
    }

    fn has_proved(&mut self, ended: &Open, missing: &FxHashMap<usize, i64>) -> bool {
        let now = |object: usize| missing.get(&object).copied().or_else(|| references(object, self.kind));
        let has_taken = ended.missing.iter().any(|(&object, &before)| now(object) > Some(before));
        let takings = self.takings.entry((ended.place.code, ended.place.offset)).or_insert(Some(0));
        *takings = takings.filter(|_| has_taken).map(|count| count.saturating_add(1));
        *takings == Some(VISITS)
    }
}

/// The count of the object at `address`, unless that has been freed or has another type than `kind`.
fn references(address: usize, kind: usize) -> Option<i64> {
    let count = peek::word(address).filter(|&count| (1..POPULAR as usize).contains(&count))?;
    (peek::word(address + size_of::<usize>())? == kind).then_some(count as i64)
}

/// The first third-party package that a line of the calling thread's innermost function names.
pub(crate) fn package_on_line(scope: &Scope, books: &Books, origins: &Origins, line: &str) -> Option<String> {
    let (frame, program) = (scope.own_frame(0)?, Paused::without_torch(scope, books));
    let variable = |name: &str| {
        let slot = (0..frame.variables.len()).find(|&index| frame.code.variable_name(index).as_deref() == Some(name));
        slot.map_or_else(|| frame.globals?.item(name), |index| frame.variables[index])
    };
    let package = |object| package_of(&program, origins, Live(object)).filter(|it| !is_trusted(it));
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
