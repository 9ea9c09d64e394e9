//! Which line started each thread. In a pool's thread or a library's own, that is the only line of the user's.

use leakline_recording::Frame;
use leakline_runtime::os::{self, ThreadHandle};
use leakline_runtime::python::Thread;
use rustc_hash::FxHashMap;

use crate::Ledger;
use crate::codes::Codes;
use crate::lines::{self, Line};

pub(crate) type StartId = u32;

/// Past this many different stacks, or this many threads, a new one is not noted.
const MOST_STACKS: usize = 1024;
const MOST_THREADS: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Starts {
    /// A thread that has ended stays until another gets its handle, which is most often the next to start.
    by_thread: FxHashMap<ThreadHandle, StartId>,
    /// The starts that are under way, by the thread that makes each.
    pending: FxHashMap<ThreadHandle, StartId>,
    stacks: Vec<Vec<Line>>,
    ids: FxHashMap<Vec<Line>, StartId>,
    /// How many threads each stack had when they were last counted.
    counted: Vec<i64>,
}

impl Starts {
    pub(crate) fn of_this_thread(&self) -> Option<StartId> {
        let current = ThreadHandle::current();
        // An unknown thread is taken for the one that is being started.
        let only_pending = || self.pending.iter().next().filter(|it| self.pending.len() == 1 && *it.0 != current);
        self.by_thread.get(&current).or_else(|| Some(only_pending().filter(|_| !os::in_main_thread())?.1)).copied()
    }

    pub(crate) fn frames(&self, id: StartId, codes: &Codes) -> Vec<Frame> {
        lines::frames(&self.stacks[id as usize], codes)
    }

    pub(crate) fn users_line(&self, id: StartId, codes: &Codes) -> Option<Frame> {
        let line = self.stacks[id as usize].iter().rfind(|line| codes[line.code].user)?;
        codes.frame(line.code, line.number)
    }

    fn id(&mut self, stack: &[Line]) -> Option<StartId> {
        if self.stacks.len() < MOST_STACKS && !self.ids.contains_key(stack) {
            self.ids.insert(stack.to_vec(), self.stacks.len() as StartId);
            self.stacks.push(stack.to_vec());
        }
        self.ids.get(stack).copied()
    }
}

/// The threads that one stack has started.
pub struct Started {
    pub frames: Vec<Frame>,
    pub threads: Vec<ThreadHandle>,
}

impl Ledger {
    pub fn thread_starting(&mut self) {
        let stack = Thread::with_current(|thread| thread.map(|it| lines::of(it, &mut self.codes)));
        let (starts, stack) = (&mut self.starts, stack.unwrap_or_default());
        let inherited = starts.of_this_thread().filter(|_| stack.iter().all(|line| !self.codes[line.code].user));
        let id = inherited.or_else(|| starts.id(&stack));
        starts.pending.extend(id.map(|id| (ThreadHandle::current(), id)));
    }

    /// None if the start has failed.
    pub fn thread_started(&mut self, thread: Option<ThreadHandle>) {
        let starts = &mut self.starts;
        let (id, Some(thread)) = (starts.pending.remove(&ThreadHandle::current()), thread) else { return };
        match id {
            Some(id) if starts.by_thread.len() < MOST_THREADS => drop(starts.by_thread.insert(thread, id)),
            _ => drop(starts.by_thread.remove(&thread)),
        }
    }

    /// The stack that started the calling thread.
    pub fn start_of_this_thread(&self) -> Vec<Frame> {
        self.starts.of_this_thread().map(|id| self.starts.frames(id, &self.codes)).unwrap_or_default()
    }

    /// The stack that has started the most threads since this was last asked, with all of its threads.
    pub fn busiest_start(&mut self) -> Option<Started> {
        let mut counts = vec![0i64; self.starts.stacks.len()];
        self.starts.by_thread.values().for_each(|&id| counts[id as usize] += 1);
        let earlier = std::mem::replace(&mut self.starts.counted, counts.clone());
        let gain = |id: &usize| counts[*id] - earlier.get(*id).unwrap_or(&0);
        let id = (0..counts.len()).filter(|id| gain(id) > 0).max_by_key(gain)? as StartId;
        let threads = self.starts.by_thread.iter().filter(|(_, start)| **start == id).map(|(&thread, _)| thread);
        Some(Started { frames: self.starts.frames(id, &self.codes), threads: threads.collect() })
    }
}
