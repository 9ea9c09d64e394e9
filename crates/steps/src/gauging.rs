//! At which of a loop's turns the slower readings are taken.
//!
//! They get rarer as the loop goes on. Some leaks show in nothing else, and a few readings cannot tell a steady rise
//! from a jump or two, so they come more often while they show one.

use crate::schedule::LEAST_RESIDENT_PER_STEP;

/// How many times as often they come during a rise.
const HASTE: u64 = 4;
/// A rise is followed for this many of the usual gaps after its last move.
const CALM_GAPS: u64 = 2;

/// What a gauge shows and the floor does not.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Private resident bytes, less those of live blocks.
    pub beyond_live: i64,
    /// Threads and descriptors.
    pub resources: i64,
}

/// All but `last` are turns.
#[derive(Clone, Debug, Default)]
pub struct Gauging {
    last: Option<Reading>,
    last_at: u64,
    rises_until: u64,
    /// The next reading is due at `soonest` if it can be afforded, and else at `latest`.
    soonest: u64,
    latest: u64,
}

impl Gauging {
    pub fn is_due(&self, turn: u64, may_hurry: impl FnOnce() -> bool) -> bool {
        turn >= self.latest || (turn >= self.soonest && may_hurry())
    }

    /// `reading` is None if it failed. The usual gap is one part in `gap_parts` of the turns so far.
    pub fn took(&mut self, turn: u64, reading: Option<Reading>, gap_parts: u64) {
        let (gap, least) = (turn / gap_parts, LEAST_RESIDENT_PER_STEP * turn.saturating_sub(self.last_at) as i64);
        if let (Some(last), Some(now)) = (self.last, reading)
            && (now.beyond_live - last.beyond_live > least || now.resources > last.resources)
        {
            self.rises_until = turn + CALM_GAPS * (1 + gap);
        }
        (self.last, self.last_at, self.latest) = (reading, turn, turn + 1 + gap);
        self.soonest = if turn < self.rises_until { turn + 1 + gap / HASTE } else { self.latest };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The turns from 90 to 160 at which there is a reading.
    fn late_readings(may_hurry: bool, beyond_live: impl Fn(i64) -> i64, resources: impl Fn(i64) -> i64) -> Vec<u64> {
        let mut gauging = Gauging::default();
        let is_read = |&turn: &u64| {
            let reading = Reading { beyond_live: beyond_live(turn as i64), resources: resources(turn as i64) };
            gauging.is_due(turn, || may_hurry).then(|| gauging.took(turn, Some(reading), 16)).is_some()
        };
        (1..=160).filter(is_read).filter(|&turn| turn >= 90).collect()
    }

    const USUAL: [u64; 9] = [93, 99, 106, 113, 121, 129, 138, 147, 157];

    #[test]
    fn a_late_rise_is_read_more_often_until_it_has_stopped() {
        let followed = [93, 99, 101, 103, 105, 107, 109, 111, 113, 115, 117, 119, 121, 123, 125, 133, 142, 151];
        assert_eq!(late_readings(true, |turn| turn.clamp(95, 110) << 20, |_| 3), followed);
        assert_eq!(late_readings(true, |_| 0, |turn| turn.clamp(95, 110)), followed);
    }

    #[test]
    fn a_slow_drift_or_a_spent_budget_gets_no_more_readings() {
        assert_eq!(late_readings(true, |turn| turn * 50_000, |_| 3), USUAL);
        assert_eq!(late_readings(false, |turn| turn << 20, |turn| turn), USUAL);
    }
}
