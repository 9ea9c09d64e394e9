//! Draws fast steps out while copies are at work. The program would otherwise be far along, or dead, before the keeping
//! line could be looked for.

use leakline_ledger::Pace;
use leakline_system::micros;

/// A shorter step is drawn out to this length.
const HELD_STEP_MICROS: u64 = 100_000;
/// After this much of that, steps are left as they are. The count starts again at a model's first step, since loading
/// data may have used it up.
pub(crate) const MOST_HELD_MICROS: u64 = 3_000_000;

/// When the program was last let go on, and its count of steps then.
#[derive(Clone, Copy)]
struct Released {
    micros: u64,
    ticks: u64,
}

#[derive(Default)]
pub(crate) struct Hold {
    released: Option<Released>,
    held_micros: u64,
    has_seen_a_model: bool,
    /// Whether all growth has its holder and its line, so that a census only measures them again.
    is_answered: bool,
}

impl Hold {
    /// Takes the news of a safe point.
    pub(crate) fn note(&mut self, pace: &Pace) {
        if pace.has_run_a_model && !std::mem::replace(&mut self.has_seen_a_model, true) {
            self.held_micros = 0;
        }
        self.is_answered &= !pace.wants_investigation_soon();
    }

    /// Takes the outcome of a census.
    pub(crate) fn has_seen(&mut self, is_answered: bool) {
        self.is_answered = is_answered;
    }

    /// The time until which to keep the program, if it is to be kept. It came to its safe point at `arrival`.
    pub(crate) fn begin(&mut self, pace: &Pace, is_catching: bool, arrival: u64) -> Option<u64> {
        let (now, ticks) = (micros(), pace.ticks());
        ((is_catching || !self.is_answered) && self.released.is_none_or(|it| it.ticks != ticks)).then_some(())?;
        let before = self.released.replace(Released { micros: now, ticks });
        let step_began = before.map_or(arrival.saturating_sub(pace.last_step_length), |it| it.micros);
        Some((step_began + HELD_STEP_MICROS).min(now + MOST_HELD_MICROS.saturating_sub(self.held_micros)))
    }

    pub(crate) fn release(&mut self) {
        if let Some(released) = &mut self.released {
            let now = micros();
            self.held_micros += now - std::mem::replace(&mut released.micros, now);
        }
    }

    /// The copies are gone.
    pub(crate) fn end(&mut self) {
        self.released = None;
    }
}
