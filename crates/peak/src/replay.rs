//! The lives of tensors, as they were or as a change would make them, and the peak that they come to.

use std::ops::RangeInclusive;

/// A replay may blow a tensor up. With this bound, all of a close-up's still add up within range.
const MOST_BYTES: u64 = 1 << 44;

/// Alive from `born` until just before `died`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Life {
    pub(crate) bytes: u64,
    pub(crate) born: u32,
    pub(crate) died: u32,
}

impl Life {
    pub(crate) fn has(&self, time: u32) -> bool {
        (self.born..self.died).contains(&time)
    }

    pub(crate) fn end_by(&mut self, time: u32) {
        self.died = self.died.min(time);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Moment {
    pub(crate) at: u32,
    pub(crate) bytes: u64,
}

/// The total at the start of `times`, and after each change within them.
pub(crate) fn totals(lives: &[Life], times: &RangeInclusive<u32>) -> Vec<Moment> {
    let lives = lives.iter().filter(|life| life.bytes > 0 && life.born < life.died);
    let changes = lives.flat_map(|life| {
        let bytes = life.bytes.min(MOST_BYTES) as i64;
        [(life.born, bytes), (life.died, -bytes)]
    });
    let mut changes: Vec<_> = changes.map(|(at, change)| (at.max(*times.start()), change)).collect();
    changes.retain(|(at, _)| at <= times.end());
    changes.push((*times.start(), 0));
    changes.sort_unstable_by_key(|&(at, _)| at);
    let mut total = 0i64;
    let after = |at_once: &[(u32, i64)]| {
        total = at_once.iter().fold(total, |sum, (_, change)| sum.saturating_add(*change));
        Moment { at: at_once[0].0, bytes: total.max(0) as u64 }
    };
    changes.chunk_by(|one, next| one.0 == next.0).map(after).collect()
}

/// Of equal peaks the last, since later steps are more like the rest of the run.
pub(crate) fn highest(lives: &[Life], times: &RangeInclusive<u32>) -> Moment {
    totals(lives, times).into_iter().max_by_key(|moment| moment.bytes).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_that_takes_anothers_place_does_not_count_with_it() {
        let lives = [
            Life { bytes: 5, born: 0, died: 4 },
            Life { bytes: 7, born: 4, died: 9 },
            Life { bytes: 1, born: 2, died: 6 },
        ];
        assert_eq!(highest(&lives, &(0..=20)), Moment { at: 4, bytes: 8 });
        assert_eq!(highest(&lives, &(0..=3)), Moment { at: 2, bytes: 6 });
        assert_eq!(highest(&lives, &(7..=20)), Moment { at: 7, bytes: 7 });
    }
}
