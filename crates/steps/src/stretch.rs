//! Which of a loop's ticks are recorded, so that a week's recording stays small.

use leakline_recording::Tick;

/// A stretch is this part of the turns since the detail was last renewed: twice as fine as diagnosis reads.
const SHARE: u64 = 2048;
/// So that little is lost if the process is killed.
const LONGEST_MICROS: u64 = 10_000_000;

/// Passes on each of a loop's first ticks, and later only the lowest of each stretch, which is all that the floor needs.
#[derive(Default)]
pub struct Stretch {
    since_renewal: u64,
    /// The turns of this stretch, and when it began.
    length: u64,
    began: u64,
    /// The turns since the last tick that was passed on.
    owed: u32,
    lowest: Option<Tick>,
    /// The latest tick, if it came after the lowest.
    latest: Option<Tick>,
}

impl Stretch {
    pub fn add(&mut self, tick: Tick) -> Option<Tick> {
        if self.length == 0 {
            self.began = tick.micros;
        }
        (self.since_renewal, self.length, self.owed) =
            (self.since_renewal + 1, self.length + 1, self.owed.saturating_add(tick.turns.max(1)));
        let is_over = self.length >= self.since_renewal / SHARE || tick.micros - self.began >= LONGEST_MICROS;
        let tick = Tick { turns: self.owed, ..tick };
        if self.lowest.as_ref().is_none_or(|lowest| tick.floor.total() <= lowest.floor.total()) {
            (self.lowest, self.latest) = (Some(tick), None);
        } else {
            self.latest = Some(tick);
        }
        is_over.then(|| self.close()).flatten()
    }

    fn close(&mut self) -> Option<Tick> {
        self.length = 0;
        self.lowest.take().inspect(|lowest| self.owed -= lowest.turns)
    }

    /// Gives up what is held back, so that the count of turns is exact, and begins again with every tick.
    pub fn renew(&mut self) -> impl Iterator<Item = Tick> + use<> {
        let lowest = self.close();
        let Self { latest, owed, .. } = std::mem::take(self);
        lowest.into_iter().chain(latest.map(|latest| Tick { turns: owed, ..latest }))
    }
}

#[cfg(test)]
mod tests {
    use leakline_recording::Live;

    use super::*;

    /// Each recorded tick, with its turn's number. A turn takes a millisecond.
    fn recorded(turns: u64, floor: impl Fn(u64) -> i64) -> Vec<(u64, Tick)> {
        let mut stretch = Stretch::default();
        let tick = |turn| Tick {
            micros: turn * 1000,
            floor: Live { heap: floor(turn), ..Live::default() },
            ..Tick::default()
        };
        let mut ticks: Vec<Tick> = (1..=turns).filter_map(|turn| stretch.add(tick(turn))).collect();
        ticks.extend(stretch.renew());
        let mut turn = 0;
        let numbered = |tick: Tick| {
            turn += u64::from(tick.turns);
            (turn, tick)
        };
        ticks.into_iter().map(numbered).collect()
    }

    #[test]
    fn a_short_loop_is_recorded_whole() {
        assert_eq!(recorded(4000, |_| 0).len(), 4000);
    }

    #[test]
    fn a_long_loop_keeps_its_count_and_its_lows_in_few_ticks() {
        let ticks = recorded(3_000_007, |turn| (turn % 100) as i64);
        assert!(ticks.len() < 20_000, "{}", ticks.len());
        assert!(ticks.iter().all(|(turn, tick)| tick.micros == turn * 1000));
        let [late @ .., (last, _)] = &ticks[ticks.len() - 1000..] else { unreachable!() };
        assert!(late.iter().all(|(_, tick)| tick.floor.heap == 0));
        assert_eq!(*last, 3_000_007);
    }
}
