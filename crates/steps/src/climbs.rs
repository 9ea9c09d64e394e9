//! Which sites keep reaching new highs. That shows a leak under noise or a saw-tooth, where the floor does not.

use crate::schedule::{LEAST_GROWTH, LEAST_PER_STEP};

/// Noise sets a new high ever more seldom, and a one-off sets one.
const LEAST_HIGHS: u8 = 3;
/// A site that has set no new high in this many steps has stopped climbing.
const LONG_INTERVAL: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Climbing {
    #[default]
    None,
    /// A site that was rising before the last investigation still is.
    Known,
    /// A site has begun to rise, and no investigation has seen that.
    Newcomer,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    high: i64,
    /// `high` at the last investigation, and how often it has been raised since.
    base: i64,
    highs: u8,
    is_known: bool,
}

#[derive(Default)]
pub struct Climbs {
    marks: Vec<Mark>,
    /// Since the last investigation.
    steps: u64,
}

impl Climbs {
    /// Takes the live bytes of every site, `steps` after the last investigation.
    pub fn observe(&mut self, sites: impl ExactSizeIterator<Item = i64>, steps: u64) -> Climbing {
        self.steps = steps;
        let is_first = self.marks.is_empty();
        self.marks.resize(sites.len(), Mark::default());
        let least = LEAST_GROWTH.max(LEAST_PER_STEP.saturating_mul(steps as i64));
        let observe = |(mark, live): (&mut Mark, i64)| {
            if is_first {
                (mark.high, mark.base) = (live, live);
            } else if live > mark.high {
                (mark.high, mark.highs) = (live, mark.highs.saturating_add(1));
            }
            match mark {
                Mark { high, base, .. } if *high - *base < least => Climbing::None,
                Mark { is_known: true, .. } => Climbing::Known,
                Mark { highs: LEAST_HIGHS.., .. } => Climbing::Newcomer,
                Mark { .. } => Climbing::None,
            }
        };
        self.marks.iter_mut().zip(sites).map(observe).max().unwrap_or_default()
    }

    pub fn investigated(&mut self) {
        let steps = std::mem::take(&mut self.steps);
        for mark in &mut self.marks {
            // A leak that comes now and then adds nothing in a short interval, and is still known.
            let is_known = mark.highs >= LEAST_HIGHS || (mark.is_known && (mark.highs > 0 || steps < LONG_INTERVAL));
            // One that has only just begun keeps its count, unless the next interval adds nothing to it.
            let highs = if is_known || mark.high == mark.base { 0 } else { mark.highs };
            *mark = Mark { base: mark.high, highs, is_known, ..*mark };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_news_beside_a_saw_tooth_that_dwarfs_it_and_later_teeth_are_not() {
        let (mut climbs, mut last, mut newcomers) = (Climbs::default(), 0, Vec::new());
        for step in 0..200 {
            let sites = [step % 20 * 9_000_000, (step - 100).max(0) * 50_000];
            if climbs.observe(sites.into_iter(), (step - last) as u64) == Climbing::Newcomer {
                climbs.investigated();
                last = step;
                newcomers.push(step);
            }
        }
        assert_eq!(newcomers, [3, 103]);
    }
}
