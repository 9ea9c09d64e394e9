//! Which ticks are a process's steps, and which step it was at any time.

use std::collections::BTreeMap;

use leakline_recording::{Dispatch, Stream, Tick};

use crate::step_loop::Window;

/// Fewer steps than this in the main thread may be only a warm-up for other threads, or the loop that starts them.
const MAIN_STEPS: u64 = 12;
/// Each takes a pass over the ticks.
const MOST_LEADERS: usize = 16;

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
    if let Some(dispatch) = stream.dispatch {
        count_handlers(&mut ticks, dispatch);
    }
    let mut extents: BTreeMap<u32, Extent> = BTreeMap::new();
    for &Tick { loop_id, micros, turns, .. } in &ticks {
        let extent = extents.entry(loop_id).or_insert(Extent { window: Window { from: micros, to: micros }, turns: 0 });
        (extent.window.to, extent.turns) = (micros, extent.turns + u64::from(turns));
    }
    let mut leaders: Vec<u32> = extents.keys().copied().collect();
    leaders.sort_by_cached_key(|id| {
        let (entry, turns) = (&stream.loops[id], extents[id].turns);
        let kept = if entry.computes { 0 } else { kept_in(stream, *id) };
        std::cmp::Reverse((entry.computes, kept, !entry.side_thread && turns > MAIN_STEPS, turns))
    });
    if !stream.loops.values().any(|entry| entry.side_thread) {
        return ticks;
    }
    for lead in leaders.into_iter().take(MOST_LEADERS) {
        let (lead, window) = (&stream.loops[&lead], extents[&lead].window);
        if ticks.iter().all(|tick| tick.loop_id != lead.id) {
            continue;
        }
        ticks.retain(|tick| {
            let (entry, own) = (&stream.loops[&tick.loop_id], extents[&tick.loop_id].window);
            let is_one_thread = entry.side_thread == lead.side_thread && (!entry.side_thread || entry.computes);
            let overlaps = own.from <= window.to && window.from <= own.to;
            entry.id == lead.id || is_one_thread || !overlaps
        });
    }
    ticks
}

/// With no model to go by, the steps are those of the loop that feeds the largest holder that lets nothing go.
fn kept_in(stream: &Stream, loop_id: u32) -> i64 {
    let kept = |key: &str| {
        let holders = || stream.investigations.iter().flat_map(|it| &it.holders).filter(|holder| holder.key == key);
        let again = || stream.investigations.iter().flat_map(|it| &it.remeasured).filter(|it| it.key == key);
        // A queue between two threads is caught with an item in it now and then.
        let passes_on = holders().count() < 2 && again().any(|it| it.growth == Some(0))
            || holders().zip(holders().skip(1)).any(|(was, is)| is.items_gone_since(was) > 0);
        let is_buffer = holders().any(|it| it.capacity.is_some() || it.turned_over || it.young / 2 > it.growth)
            || again().any(|it| it.growth.is_some_and(|growth| growth < it.young))
            || passes_on;
        let growth = holders().fold(0i64, |sum, holder| sum.saturating_add(holder.growth));
        if is_buffer { 0 } else { growth }
    };
    stream
        .caught
        .iter()
        .filter(|caught| caught.loops.contains(&loop_id))
        .map(|caught| kept(&caught.key))
        .max()
        .unwrap_or(0)
}

/// Makes one step of as many of an event loop's turns as it takes to start the user's handler once.
fn count_handlers(ticks: &mut Vec<Tick>, Dispatch { loop_id, turns, calls }: Dispatch) {
    let (each, mut owed) = ((calls as f64 / turns as f64).min(1.0), 0.0);
    ticks.retain_mut(|tick| {
        if tick.loop_id == loop_id {
            owed += each * f64::from(tick.turns);
            tick.turns = owed as u32;
            owed = owed.fract();
        }
        tick.loop_id != loop_id || tick.turns > 0
    });
}
