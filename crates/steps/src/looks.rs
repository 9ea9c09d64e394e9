//! When to look at the stack on one of Python's own allocations.
//!
//! Some work allocates no tensor, such as plain SGD's, and some loops allocate none at all, so the hooks on tensors
//! alone would miss it.

/// Looks at every allocation: in each of a model's first turns, and in each turn of a loop with no model.
const IN_FIRST_TURNS: u32 = 4000;
const WITHOUT_MODEL: u32 = 16;
const FIRST_TURNS: u64 = 4;
/// An optimizer may come only after many turns of accumulation, so for longer a few looks follow each backward pass.
const AFTER_BACKWARD: u32 = 64;
const EARLY_TURNS: u64 = 130;
/// A look takes about a microsecond. This many can be saved up, and one more is earned in this many microseconds.
const MOST_SAVED: u64 = 100_000;
const MICROS_FOR_ONE: u64 = 200;
const FIRST_GAP: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub struct Looks {
    /// Those that are still to be taken at every allocation.
    close: u32,
    /// After them, the bytes until the next. It doubles, so that no turn is passed over however long turns are.
    gap: Option<u64>,
    saved: u64,
    earned_until: u64,
    early: bool,
    without_model: bool,
}

impl Default for Looks {
    fn default() -> Self {
        Self { close: 0, gap: None, saved: MOST_SAVED, earned_until: 0, early: false, without_model: false }
    }
}

impl Looks {
    /// A step loop has begun its turn number `turn`.
    pub fn turn(&mut self, turn: u64, computes: bool, now: u64) {
        let earned = now.saturating_sub(self.earned_until) / MICROS_FOR_ONE;
        self.earned_until += earned * MICROS_FOR_ONE;
        self.saved = (self.saved + earned).min(MOST_SAVED);
        (self.early, self.without_model) = (computes && turn <= EARLY_TURNS, !computes);
        (self.close, self.gap) = match (computes, turn <= FIRST_TURNS) {
            (true, true) => (IN_FIRST_TURNS, None),
            (true, false) => (0, None),
            (false, _) => (WITHOUT_MODEL, Some(FIRST_GAP)),
        };
    }

    /// A tensor was allocated outside the forward pass. Says whether that asks for looks.
    pub fn past_forward(&mut self) -> bool {
        if self.early {
            self.close = self.close.max(AFTER_BACKWARD);
        }
        self.early
    }

    /// One instruction has allocated twice, and no look has come between. A long first turn may have used them all up, and
    /// the next turn would then never show. Says whether that asks for looks.
    pub fn look_again(&mut self) -> bool {
        let has_run_out = self.without_model && self.close == 0 && self.gap.is_none_or(|gap| gap > FIRST_GAP);
        if has_run_out {
            (self.close, self.gap) = (WITHOUT_MODEL, Some(FIRST_GAP));
        }
        has_run_out
    }

    /// Asks for a few looks, ever further apart, to find a loop that makes no large block.
    pub fn search(&mut self) {
        self.gap = Some(FIRST_GAP);
    }

    pub fn took_one(&mut self) {
        self.saved = self.saved.saturating_sub(1);
        match self.close.checked_sub(1) {
            Some(close) => self.close = close,
            None => self.gap = self.gap.and_then(|gap| gap.checked_mul(2)).filter(|&gap| gap < 1 << 20),
        }
    }

    /// After how many bytes the next look is due, if any is.
    pub fn next(&self) -> Option<u64> {
        if self.close > 0 { Some(0) } else { self.gap }.filter(|_| self.saved > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(looks: &mut Looks) -> Vec<u64> {
        std::iter::from_fn(|| looks.next().inspect(|_| looks.took_one())).collect()
    }

    #[test]
    fn a_settled_model_costs_no_looks_and_a_plain_loop_few() {
        let mut looks = Looks::default();
        looks.turn(1000, true, 0);
        assert!(!looks.past_forward() && gaps(&mut looks).is_empty());
        looks.turn(1000, false, 0);
        assert_eq!(gaps(&mut looks)[15..19], [0, 128, 256, 512]);
    }

    #[test]
    fn a_tight_loop_gets_no_more_than_it_earns() {
        let mut looks = Looks::default();
        let in_turn = |turn| {
            looks.turn(turn, false, turn);
            gaps(&mut looks).len() as u64
        };
        assert!((1..1_000_000).map(in_turn).sum::<u64>() <= MOST_SAVED + 1_000_000 / MICROS_FOR_ONE);
    }
}
