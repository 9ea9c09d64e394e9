//! Turns what the stacks show into recorded steps.

use std::collections::BTreeSet;

use leakline_recording::{Blind, Frame, Loop, Phase, Record, Tick};
use leakline_runtime::python::Thread;
use leakline_runtime::{os, safe_point};
use leakline_steps::classify::STANDARD_LIBRARY;
use leakline_steps::loops::{LoopId, MANUAL, Role};
use leakline_steps::stretch::Stretch;
use leakline_system::{micros, source};

use crate::Ledger;
use crate::stack::{Change, Stack};

/// Each of a loop's first steps is written at once, and later ones in batches.
const EAGER_TICKS: u64 = 200;

impl Ledger {
    pub(crate) fn revise_roles(&mut self) -> bool {
        let Some(concerned) = self.loops.revise() else { return false };
        for id in concerned {
            self.record_role(id);
        }
        self.pace.steps = self.loops.steps();
        true
    }

    fn record_role(&mut self, id: LoopId) {
        let (counts, computes, trains) =
            (self.loops[id].role == Role::Step, self.loops.computes(id), self.loops[id].trains());
        let role = Loop { id, counts, computes, trains, ..Loop::default() };
        if self.loops[id].ticks == 0
            || self.pace.followed.entry(id).or_default().recorded.replace(role.clone()).as_ref() == Some(&role)
        {
            return;
        }
        let stack = &self.stacks.current;
        let active = stack.chain().iter().find(|active| active.id == id);
        let level = active.and_then(|active| Some((&stack.levels[active.depth?], active.span)));
        let mut head = level.and_then(|(level, span)| {
            let line = Thread::with_current(|thread| Some(level.frame_in(thread?)?.code().line(span.start)))?;
            self.codes.frame(level.code, line)
        });
        source::fill(&mut head);
        let side_thread = active.is_some() && (!os::in_main_thread() || stack.is_beside_script());
        let is_called = id != MANUAL && (!self.loops[id].user || self.loops[id].is_calls());
        let within = if active.is_some() && is_called { self.packages_around() } else { Vec::new() };
        self.writer.record(&Record::Loop(Loop { side_thread, head, within, ..role }));
    }

    /// The packages on the calling thread's stack as far as the user's last frame, and on the stack that started it.
    fn packages_around(&self) -> Vec<String> {
        let Stack { levels, .. } = &self.stacks.current;
        let own = &levels[..self.stacks.current.context().user.unwrap_or(levels.len())];
        let frames = own.iter().filter_map(|level| self.codes.frame(level.code, 0)).chain(self.start_of_this_thread());
        let name = |frame: Frame| match frame.library?.as_str() {
            STANDARD_LIBRARY => Some(self.codes.origins.standard_module(&frame.file)?.to_owned()),
            package => Some(package.to_owned()),
        };
        frames.filter_map(name).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn note_turns(&mut self, &Change { begun, resumed, .. }: &Change, in_operator: bool) {
        let mut waiting = self.stacks.current.pending.take();
        for position in 0..self.stacks.current.chain().len() {
            let active = self.stacks.current.chain()[position];
            let (role, unseen) = (self.loops[active.id].role, self.loops[active.id].ticks == 0);
            let was_waiting = waiting.take_if(|id| *id == active.id).is_some();
            let is_users = self.loops[active.id].user && !self.loops[active.id].is_calls();
            let goes_on = resumed && role == Role::Step && self.loops.computes(active.id) && is_users;
            let begins = (position >= begun && !goes_on) || (unseen && !was_waiting);
            // Each tick is taken at the turn's first operator, so that the same temporaries are alive at all of
            // them. A turn that had no operator gets its tick late.
            let is_work = self.loops.computes(active.id)
                || !self.loops[active.id].is_often_busy()
                || self.stacks.current.context().user >= active.depth;
            let ready = in_operator && is_work && !self.stacks.current.is_fetching(&active);
            match role {
                Role::Outer if begins => self.tick(active.id),
                Role::Step if begins || was_waiting => {
                    // An event loop turns for much else than the work.
                    let shows_work = self.loops.computes(active.id) || self.loops[active.id].is_often_busy();
                    let counts_idle_turns = self.loops[active.id].user || !shows_work;
                    if begins && was_waiting && position == begun && counts_idle_turns {
                        self.tick(active.id);
                    }
                    // A coroutine that only starts other tasks has no operator to wait for, and is soon off the stack.
                    let only_delegates = self.loops.is_dispatched(active.id) && !self.loops[active.id].is_often_busy();
                    if ready || only_delegates || (unseen && !self.loops.computes(active.id)) {
                        self.tick(active.id);
                    } else {
                        self.stacks.current.pending = Some(active.id);
                    }
                }
                _ => {}
            }
        }
    }

    /// The user has marked a step.
    pub fn mark_step(&mut self) {
        self.loops.turned(MANUAL);
        self.revise_roles();
        self.tick(MANUAL);
    }

    fn tick(&mut self, id: LoopId) {
        let now = micros();
        if self.pace.only_serves(now, self.loops[id].role == Role::Step && self.loops.computes(id), id) {
            return;
        }
        // A model's turns always show.
        let is_read = self.loops[id].user && !self.loops.computes(id);
        let countdown = Thread::with_current(|thread| self.stacks.current.countdown(id, thread.filter(|_| is_read)?));
        let turns = self.pace.followed.entry(id).or_default().turns.since_last(countdown);
        if turns == 0 {
            return;
        }
        let floor = self.live();
        self.check_age(now);
        self.loops.ticked(id, turns);
        if self.codes.has_just_filled() {
            self.writer.record(&Record::Blind(Blind::Functions));
        }
        if self.loops[id].ticks == 1 {
            self.record_role(id);
        }
        self.show_turn(id, self.loops[id].role == Role::Step, now);
        if self.loops[id].role == Role::Step {
            self.pace.steps += u64::from(turns);
            self.stacks.current.worked_lately = self.stacks.current.context().phase == Phase::Forward;
            self.pace.ticks += 1;
            self.plan(id, now, &floor);
        }
        if let Some(tick) = self.pace.stretches.entry(id).or_default().add(Tick {
            loop_id: id,
            micros: now,
            floor,
            turns,
            allocated: self.allocated,
        }) {
            self.writer.tick(tick);
        }
        let wanted = self.pace.wants_safe_point();
        if wanted || self.loops[id].ticks <= EAGER_TICKS || now >= self.next_flush {
            self.flush();
        }
        if wanted
            || self.pace.is_investigating
            || self.pace.is_searching
            || self.pace.has_untraced_thread(self.stacks.newest)
        {
            safe_point::request();
        }
    }

    /// Records the ticks that are held back, and every tick for a while from now.
    pub fn renew_stretches(&mut self) {
        self.pace.stretches.values_mut().flat_map(Stretch::renew).for_each(|tick| self.writer.tick(tick));
    }
}
