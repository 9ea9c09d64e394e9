//! Which objects a walk has met.

use rustc_hash::FxHashMap;

/// No two objects start within this many bytes of each other.
const GRAIN: usize = 16;
/// The addresses that one table covers.
const SPAN: usize = 1 << 13;

type Table = [u64; SPAN / GRAIN / 64];

/// A bit for each address. Objects that were made together are met together, and so share a table.
#[derive(Default)]
pub(crate) struct Seen(FxHashMap<usize, Table>);

impl Seen {
    #[inline]
    pub(crate) fn has(&self, address: usize) -> bool {
        let bit = address % SPAN / GRAIN;
        self.0.get(&(address / SPAN)).is_some_and(|table| table[bit / 64] >> (bit % 64) & 1 == 1)
    }

    /// Says whether the address is new.
    #[inline]
    pub(crate) fn insert(&mut self, address: usize) -> bool {
        let bit = address % SPAN / GRAIN;
        let (word, mask) = (&mut self.0.entry(address / SPAN).or_default()[bit / 64], 1 << (bit % 64));
        std::mem::replace(word, *word | mask) & mask == 0
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<(usize, Table)>()
    }
}
