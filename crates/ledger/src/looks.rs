//! Looks at the calling thread's stack, to tell where a block comes from and whether a loop has turned.

use leakline_recording::{Phase, Record};
use leakline_runtime::hooks::pymalloc;
use leakline_runtime::python::{Frame, Thread};
use leakline_runtime::{os, safe_point};
use leakline_steps::loops::LoopId;
use rustc_hash::FxHashMap;

use crate::Ledger;
use crate::deep::Deep;
use crate::sites::{SiteId, Source};
use crate::stack::{DEEP, Stack};

/// Workers are started anew for each epoch, so those that come after this long get only their share of the time.
const YOUNG_LAUNCH_MICROS: u64 = 300_000_000;
/// The stacks of ended threads are not noticed, so all are dropped when there are this many.
const MOST_STACKS: usize = 256;

/// Each thread's stack, as the last look found it.
pub(crate) struct Stacks {
    /// That of the thread which allocated last.
    pub(crate) current: Stack,
    thread: u64,
    /// Threads' ids rise, so this is that of the last to start, among those that have allocated.
    pub(crate) newest: u64,
    others: FxHashMap<u64, Stack>,
    deep: FxHashMap<u64, Deep>,
    /// The site of the last block, if there has been no look since.
    last: Option<(Source, SiteId)>,
}

impl Stacks {
    /// The calling thread counts as the main one.
    pub(crate) fn new() -> Self {
        let thread = Thread::with_current(|thread| thread.map_or(0, Thread::id));
        Self {
            current: Stack::new(true),
            thread,
            newest: thread,
            others: FxHashMap::default(),
            deep: FxHashMap::default(),
            last: None,
        }
    }

    fn switch_to(&mut self, thread: u64) {
        if self.thread != thread {
            let stack = self.others.remove(&thread).unwrap_or_else(|| Stack::new(os::in_main_thread()));
            if self.others.len() == MOST_STACKS {
                self.others.clear();
                self.deep.clear();
            }
            let earlier = std::mem::replace(&mut self.thread, thread);
            self.others.insert(earlier, std::mem::replace(&mut self.current, stack));
            (self.last, self.newest) = (None, self.newest.max(thread));
        }
    }

    fn deep(&mut self) -> Option<&mut Deep> {
        (self.current.depth > DEEP).then(|| self.deep.entry(self.thread).or_default())
    }

    /// The site of a block, where it can be told without a look.
    fn known_site(&mut self, thread: Thread<'_>, source: Source) -> Option<SiteId> {
        let repeat = self.last.filter(|(last, _)| *last == source && self.current.is_still_updating(thread));
        repeat.map(|(_, site)| site).or_else(|| self.deep()?.pass(thread, Some(source)))
    }
}

impl Ledger {
    pub(crate) fn site_of_caller(&mut self, source: Source, in_operator: bool) -> SiteId {
        Thread::with_current(|thread| {
            let Some(thread) = thread else { return self.sites.of(None, source, &self.starts) };
            self.stacks.switch_to(thread.id());
            if let Some(site) = self.stacks.known_site(thread, source) {
                return site;
            }
            self.look(thread, in_operator);
            let site = self.sites.of(Some((thread, &self.stacks.current)), source, &self.starts);
            self.stacks.last = source.native.is_none().then_some((source, site));
            if let Some(deep) = self.stacks.deep() {
                deep.remember(thread, Some(source), site);
            }
            site
        })
    }

    fn look(&mut self, thread: Thread<'_>, in_operator: bool) {
        let stacks = &mut self.stacks;
        stacks.last = None;
        let change = stacks.current.observe(thread, in_operator, &mut self.codes, &mut self.loops);
        if stacks.current.depth > DEEP {
            stacks.deep.entry(stacks.thread).or_default().looked(stacks.current.depth);
        }
        let context = stacks.current.context();
        if in_operator && context.phase != Phase::Forward && self.pace.looks.past_forward() {
            self.ask_for_look();
        }
        let is_in_users_line = context.user.is_some_and(|depth| depth + 1 == self.stacks.current.levels.len());
        if in_operator && change.is_still && is_in_users_line && self.pace.looks.look_again() {
            self.ask_for_look();
        }
        if change.unlearnt {
            pymalloc::call_back_after(0);
        }
        // A loop that makes no Python object never calls back.
        if std::mem::replace(&mut self.pace.unlearnt, change.unlearnt) && change.unlearnt && self.pace.steps == 0 {
            safe_point::request();
        }
        if context.worker && !self.pace.worker {
            self.become_worker();
        }
        if context.phase == Phase::Other {
            for (position, active) in self.stacks.current.chain().iter().enumerate() {
                if position >= change.begun
                    && self.loops.is_dispatched(active.id)
                    && let Some(countdown) = self.stacks.current.countdown(active.id, thread)
                {
                    self.loops.resumed(active.id, countdown);
                }
                self.loops.looked(active.id, position >= change.begun, in_operator && context.user >= active.depth);
            }
        }
        let revised = self.revise_roles();
        if revised || change.begun < self.stacks.current.chain().len() || self.stacks.current.pending.is_some() {
            self.note_turns(&change, in_operator);
        }
    }

    pub fn newest_thread(&self) -> u64 {
        self.stacks.newest
    }

    /// The loops that a thread was in at its last look, outermost first, without those whose turns show only by chance.
    pub fn loops_of(&self, thread: u64) -> Vec<LoopId> {
        let stack =
            if self.stacks.thread == thread { Some(&self.stacks.current) } else { self.stacks.others.get(&thread) };
        stack
            .into_iter()
            .flat_map(Stack::chain)
            .map(|active| active.id)
            .filter(|&id| self.loops[id].has_been_busy())
            .collect()
    }

    fn become_worker(&mut self) {
        self.pace.worker = true;
        self.writer.record(&Record::Worker);
        self.come_of_age();
        if self.pace.budget.start > self.pace.launched + YOUNG_LAUNCH_MICROS {
            self.pace.budget.allowance = 0;
            self.gauges.withdraw_allowance();
        }
    }

    /// Learns the loops of the functions that the calling thread is in. `thread` must hold the GIL.
    pub fn learn_stack(&mut self, thread: Thread<'_>) {
        let mut last = 0;
        for code in thread.frames().map(Frame::code) {
            // A recursion is one function many times over.
            if std::mem::replace(&mut last, code.address()) != code.address() {
                self.codes.learn_loops(thread, code);
            }
        }
    }

    /// Takes a look that was asked for, in the middle of one of Python's own allocations. `thread` holds the GIL.
    pub fn look_with_gil(&mut self, thread: Thread<'_>) {
        self.stacks.switch_to(thread.id());
        if self.stacks.current.context().importing && self.pace.looks.next().is_none() {
            return;
        }
        self.pace.looks.took_one();
        if self.stacks.deep().and_then(|deep| deep.pass(thread, None)).is_none() {
            if self.stacks.current.depth <= DEEP || self.pace.unlearnt {
                self.learn_stack(thread);
            }
            self.look(thread, false);
            if let Some(deep) = self.stacks.deep() {
                deep.remember(thread, None, SiteId::default());
            }
        }
        self.ask_for_look();
    }

    pub fn ask_for_look(&self) {
        let for_devices = self.pace.polls_devices.then_some(1 << 10);
        self.pace.looks.next().into_iter().chain(for_devices).for_each(pymalloc::call_back_after);
    }
}
