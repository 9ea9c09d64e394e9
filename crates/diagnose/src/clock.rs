//! Which ticks are a process's steps, and which step it was at any time.

use std::collections::BTreeMap;

use leakline_recording::{Caught, Holder, Stream, Tick};

use crate::step_loop::Window;

/// Fewer steps than this in the main thread may be only a warm-up for other threads, or the loop that starts them.
const MAIN_STEPS: u64 = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) micros: u64,
    pub(crate) step: u64,
}

/// In the order of time.
#[derive(Default)]
pub(crate) struct Clock(Vec<Moment>);

impl Clock {
    /// Of `all` steps, it keeps those that are needed to tell the step at each of `times` exactly.
    pub(crate) fn new(all: &[Moment], times: impl Iterator<Item = u64>) -> Self {
        let around = |micros| {
            let after = all.partition_point(|moment| moment.micros <= micros);
            &all[after.saturating_sub(1)..all.len().min(after + 1)]
        };
        let mut kept: Vec<Moment> = times.flat_map(around).copied().collect();
        kept.sort_unstable();
        kept.dedup();
        kept.shrink_to_fit();
        Self(kept)
    }

    /// The times of the first and the last step.
    pub(crate) fn span(&self) -> Option<Window> {
        Some(Window { from: self.0.first()?.micros, to: self.0.last()?.micros })
    }

    /// The step at a time, with the part of it that had passed.
    pub(crate) fn step_at(&self, micros: u64) -> f64 {
        let after = self.0.partition_point(|moment| moment.micros <= micros);
        match (after.checked_sub(1).map(|at| self.0[at]), self.0.get(after)) {
            (None, _) => 0.0,
            (Some(last), None) => last.step as f64,
            (Some(last), Some(next)) => {
                let share = (micros - last.micros) as f64 / (next.micros - last.micros) as f64;
                last.step as f64 + (next.step as f64 - last.step as f64) * share
            }
        }
    }

    /// When the last known step up to `step` began.
    pub(crate) fn time_of(&self, step: f64) -> u64 {
        let after = self.0.partition_point(|moment| moment.step as f64 <= step);
        self.0.get(after.saturating_sub(1)).map_or(0, |moment| moment.micros)
    }
}

struct Extent {
    window: Window,
    turns: u64,
}

/// The ticks that are steps. Of loops that turn side by side in different threads, one leads and the rest serve it.
pub(crate) fn steps_among(mut ticks: Vec<Tick>, stream: &Stream) -> Vec<Tick> {
    ticks.retain(|tick| stream.loops.get(&tick.loop_id).is_some_and(|entry| entry.counts));
    let mut extents: BTreeMap<u32, Extent> = BTreeMap::new();
    for &Tick { loop_id, micros, turns, .. } in &ticks {
        let extent = extents.entry(loop_id).or_insert(Extent { window: Window { from: micros, to: micros }, turns: 0 });
        (extent.window.to, extent.turns) = (micros, extent.turns + u64::from(turns));
    }
    let keeping = keeping_loop(stream);
    let precedence = |(id, extent): &(&u32, &Extent)| {
        let (entry, is_long) = (&stream.loops[id], extent.turns > MAIN_STEPS);
        (entry.computes, !entry.computes && keeping == Some(**id), !entry.side_thread && is_long, extent.turns)
    };
    let Some((lead, Extent { window, .. })) = extents.iter().max_by_key(precedence) else { return ticks };
    let lead = &stream.loops[lead];
    ticks.retain(|tick| {
        let (entry, own) = (&stream.loops[&tick.loop_id], extents[&tick.loop_id].window);
        let is_one_thread = entry.side_thread == lead.side_thread && (!entry.side_thread || entry.computes);
        let overlaps = own.from <= window.to && window.from <= own.to;
        let serves = if entry.side_thread { overlaps } else { window.contains(tick.micros) };
        entry.id == lead.id || is_one_thread || !serves
    });
    ticks
}

/// With no model to go by, the steps are those of the loop that feeds the largest holder that lets nothing go.
fn keeping_loop(stream: &Stream) -> Option<u32> {
    let holders = || stream.investigations.iter().flat_map(|investigation| &investigation.holders);
    let kept = |key: &str| {
        let own = || holders().filter(move |holder| holder.key == key);
        let is_buffer = own().any(|holder| holder.capacity.is_some() || holder.turned_over);
        let replaced = |it: &Holder| it.young.saturating_sub(it.growth).max(0);
        (!is_buffer, own().fold(0i64, |sum, it| sum.saturating_add(it.growth.saturating_sub(replaced(it)))))
    };
    let counted = |caught: &Caught| caught.loops.iter().copied().find(|id| stream.loops.get(id).is_some_and(|it| it.counts));
    counted(stream.caught.iter().filter(|caught| counted(caught).is_some()).max_by_key(|caught| kept(&caught.key))?)
}
