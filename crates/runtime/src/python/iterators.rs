//! How far a `for` loop has still to go. `break` may just have freed its iterator, so that is only peeked at.

use leakline_steps::countdown::Countdown;

use super::frames::{Frame, address_in};
use super::interpreter::layout;
use crate::peek;

unsafe extern "C" {
    static PyRangeIter_Type: u8;
    static PyListIter_Type: u8;
    static PyEnum_Type: u8;
    static PyMethod_Type: u8;
}

fn word(object: usize, index: usize) -> Option<usize> {
    peek::word(object + index * size_of::<usize>())
}

fn is_a(object: usize, kind: *const u8) -> bool {
    word(object, 1) == Some(kind as usize)
}

fn items_left(iterator: usize) -> Option<usize> {
    let is_enumerate = is_a(iterator, &raw const PyEnum_Type);
    let iterator = if is_enumerate { word(iterator, 3)? } else { iterator };
    if is_a(iterator, &raw const PyListIter_Type) {
        return word(word(iterator, 3)?, 2)?.checked_sub(word(iterator, 2)?);
    }
    is_a(iterator, &raw const PyRangeIter_Type).then_some(())?;
    // From 3.12 it counts down, and has no index.
    if layout().minor >= 12 { word(iterator, 4) } else { word(iterator, 5)?.checked_sub(word(iterator, 2)?) }
}

impl Frame<'_> {
    /// For a frame in the body of a `for` loop: the turns that its outermost one has still to begin.
    pub fn turns_left(self) -> Option<u64> {
        items_left(address_in(self.loop_words().next()?)?).map(|left| left as u64)
    }

    /// How far the frame's `for` loop at that depth has still to go, if it is over a range or a list.
    pub fn countdown(self, depth: usize) -> Option<Countdown> {
        let iterator = self.iterators().nth(depth)?;
        Some(Countdown { iterator, left: items_left(iterator)? as u64 })
    }

    /// For a frame inside that many `for` loops: the word after the header of each one's iterator, where those over
    /// ranges, lists and `enumerate` count.
    #[inline]
    pub fn iterator_positions(self, loops: usize) -> impl Iterator<Item = usize> {
        let position = |slot: usize| address_in(slot).and_then(|iterator| word(iterator, 2)).unwrap_or(slot);
        let mut words = self.loop_words().map(position);
        (0..loops).map_while(move |_| words.by_ref().take(layout().slots_in_loop).reduce(usize::wrapping_add))
    }

    /// What may be the iterators of its outer loops, by their addresses.
    pub(super) fn iterators(self) -> impl Iterator<Item = usize> {
        const MOST: usize = 3;
        self.loop_words().step_by(layout().slots_in_loop).take(MOST).map(|slot| address_in(slot).unwrap_or(0))
    }

    /// Its stack of values, without the `__exit__` that each `with` block leaves among the iterators.
    fn loop_words(self) -> impl Iterator<Item = usize> {
        self.stack_words().filter(|&slot| !address_in(slot).is_some_and(|it| is_a(it, &raw const PyMethod_Type)))
    }
}
