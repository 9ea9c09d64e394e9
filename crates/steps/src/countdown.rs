//! Counts a loop's turns exactly, where its iterator says how many are left. Looks at the stack miss turns in which
//! little is allocated, and take a callback that comes twice for a turn.

/// An iterator's address, and the items that it has still to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Countdown {
    pub iterator: usize,
    pub left: u64,
}

#[derive(Default)]
pub struct Turns {
    last: Option<Countdown>,
    /// Whether that iterator has been seen to move. A loop that is left in its first turn each time never does.
    has_moved: bool,
}

impl Turns {
    /// The turns that have begun since the last call, when a look has taken one to begin.
    pub fn since_last(&mut self, now: Option<Countdown>) -> u32 {
        let both = std::mem::replace(&mut self.last, now).zip(now).filter(|(last, now)| last.iterator == now.iterator);
        let moved = both.and_then(|(last, now)| u32::try_from(last.left.checked_sub(now.left)?).ok());
        // The next iterator may have the address of one that has ended.
        let stands = self.has_moved && moved == Some(0) && now.is_some_and(|now| now.left > 0);
        self.has_moved = stands || moved > Some(0);
        if stands { 0 } else { moved.unwrap_or(1).max(1) }
    }
}

/// Follows a loop that is left and entered again, as one in a coroutine is at each `await`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lasting {
    last: Option<Countdown>,
    moves: u64,
    has_restarted: bool,
}

impl Lasting {
    pub(crate) fn note(&mut self, now: Countdown) {
        if let Some(last) = self.last.replace(now) {
            self.has_restarted |= last.iterator != now.iterator || last.left < now.left;
            self.moves += u64::from(now.left < last.left);
        }
    }

    /// A loop that each request runs anew has.
    pub(crate) fn has_restarted(self) -> bool {
        self.has_restarted
    }

    /// How often it has been found further on, while it has had only one iterator.
    pub(crate) fn moves(self) -> u64 {
        if self.has_restarted { 0 } else { self.moves }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(left: &[u64]) -> Vec<u32> {
        let mut turns = Turns::default();
        left.iter().map(|&left| turns.since_last(Some(Countdown { iterator: 16, left }))).collect()
    }

    #[test]
    fn missed_turns_are_made_up_and_false_ones_dropped() {
        assert_eq!(turns(&[9, 8, 8, 8, 5, 4]), [1, 1, 0, 0, 3, 1]);
    }

    #[test]
    fn a_loop_that_starts_over_at_the_same_address_still_counts() {
        assert_eq!(turns(&[1, 0, 2, 2, 2]), [1, 1, 1, 1, 1]);
    }
}
