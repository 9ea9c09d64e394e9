//! Live bytes by the place that allocated them.

use leakline_recording::{Memory, Phase, Site};
use leakline_runtime::python::{Frame, Thread};
use rustc_hash::FxHashMap;

use super::codes::{CodeId, Codes, NO_CODE};
use super::natives::{NativeId, Natives};
use super::stack::{Level, Stack};
use super::starts::{StartId, Starts};

pub type SiteId = u32;

/// Past this many, new places are told apart only by their kind of memory.
const MOST_SITES: usize = 40_000;

/// What kind of memory a block is, and which native library asked for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub(crate) memory: Memory,
    pub(crate) native: Option<NativeId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Key {
    /// A function, and an offset in it.
    user: (CodeId, u32),
    leaf: (CodeId, u32),
    library: CodeId,
    phase: Phase,
    memory: Memory,
    native: Option<NativeId>,
    /// If no frame is the user's, what started the thread.
    start: Option<StartId>,
}

pub(super) struct Tally {
    key: Key,
    /// Whether its whole stacks are wanted.
    pub(super) is_traced: bool,
    pub(super) has_mapped: bool,
    lines: (u32, u32),
    pub(super) live: i64,
    pub(super) at_peak: i64,
    /// Of its tensors that were in a close-up.
    pub(super) largest: u64,
    /// The bytes that it has allocated since the last investigation.
    pub(super) turnover: u64,
}

impl Tally {
    pub(super) fn native(&self) -> Option<NativeId> {
        self.key.native
    }

    pub(super) fn memory(&self) -> Memory {
        self.key.memory
    }

    pub(super) fn phase(&self) -> Phase {
        self.key.phase
    }

    pub(super) fn is_tensor(&self) -> bool {
        !matches!(self.key.memory, Memory::Heap | Memory::Python | Memory::Outside(_))
    }
}

#[derive(Default)]
pub(crate) struct Sites {
    pub(super) tallies: Vec<Tally>,
    ids: FxHashMap<Key, SiteId>,
    /// With lines in the place of offsets. One call has several offsets, as Python specialises it or traces it.
    ids_by_lines: FxHashMap<Key, SiteId>,
    /// The `backward()` call that began last. On a device, another thread does its work.
    backward: Option<SiteId>,
    pub(super) natives: Natives,
}

impl Sites {
    /// `seen` is the calling thread, if it runs Python, with its stack as a look has just found it.
    pub(super) fn of(&mut self, seen: Option<(Thread<'_>, &Stack)>, source: Source, starts: &Starts) -> SiteId {
        let Source { memory, native } = source;
        let is_autograds = seen.is_some_and(|(_, stack)| stack.is_autograds);
        let context = seen.map(|(_, stack)| stack.context()).unwrap_or_default();
        let (thread, stack) = seen.filter(|(_, stack)| !stack.levels.is_empty()).unzip();
        let leaf = stack.and_then(|stack| stack.levels.last());
        let user = stack.zip(context.user).map(|(stack, depth)| &stack.levels[depth]);
        let place = |level: Option<&Level>| level.map_or((NO_CODE, 0), |level| (level.code, level.place.offset));
        let mut key = Key {
            user: place(user),
            leaf: place(leaf),
            library: context.library,
            phase: context.phase,
            memory,
            native,
            start: user.is_none().then(|| starts.of_this_thread()).flatten(),
        };
        let works_for_backward = is_autograds || (stack.is_none() && matches!(memory, Memory::Device(_)));
        let backward = self.backward.filter(|_| user.is_none() && works_for_backward);
        let backward = backward.map(|id| (self.tallies[id as usize].key, self.tallies[id as usize].lines));
        match backward {
            Some((call, _)) if leaf.is_none() => key = Key { memory, native, ..call },
            Some((call, _)) => key = Key { user: call.user, start: call.start, ..key },
            None => {}
        }
        if self.ids.len() >= MOST_SITES && !self.ids.contains_key(&key) {
            key = Key { memory, ..Key::default() };
        }
        let id = *self.ids.entry(key).or_insert_with(|| {
            let line = |level: Option<&Level>| {
                let frame = level.zip(thread).and_then(|(level, thread)| level.frame_in(thread));
                frame.map_or(0, Frame::line)
            };
            let lines = match backward {
                Some((_, of_call)) => (of_call.0, if leaf.is_none() { of_call.1 } else { line(leaf) }),
                None => (line(user), line(leaf)),
            };
            let by_lines = Key { user: (key.user.0, lines.0), leaf: (key.leaf.0, lines.1), ..key };
            *self.ids_by_lines.entry(by_lines).or_insert_with(|| {
                self.tallies.push(Tally {
                    key,
                    is_traced: false,
                    has_mapped: false,
                    lines,
                    live: 0,
                    at_peak: 0,
                    largest: 0,
                    turnover: 0,
                });
                self.tallies.len() as SiteId - 1
            })
        });
        if context.phase == Phase::Backward && !is_autograds {
            self.backward = Some(id);
        }
        id
    }

    pub(super) fn native_file(&self, id: SiteId) -> Option<&str> {
        Some(self.natives.path(self.tallies[id as usize].key.native?))
    }

    pub(super) fn describe(&self, id: SiteId, codes: &Codes, starts: &Starts) -> Site {
        let Tally { key, lines, live, has_mapped, .. } = self.tallies[id as usize];
        let leaf = codes.frame(key.leaf.0, lines.1).filter(|_| key.leaf != key.user);
        let native = key.native.map(|id| self.natives.path(id));
        let library = native
            .and_then(|path| Some(codes.origins.installed_in(path)?.package))
            .or_else(|| codes.library(key.library));
        let is_tensor = !matches!(key.memory, Memory::Heap | Memory::Python) && key.native.is_none();
        Site {
            id,
            started: key.start.and_then(|id| starts.users_line(id, codes)),
            stack: codes.frame(key.user.0, lines.0).into_iter().chain(leaf).collect(),
            memory: key.memory,
            is_mapped: has_mapped,
            phase: key.phase,
            native: native.and_then(|path| path.rsplit('/').next()).map(str::to_owned),
            library: library.or(is_tensor.then_some("torch")).map(str::to_owned),
            bytes: live,
        }
    }
}
