//! Sizes objects that hide their memory, such as a decoded image, by the large blocks that they point to.

use leakline_recording::Memory;
use rustc_hash::FxHashSet;

use crate::classes::Class;
use crate::program::Object;
use crate::tree::Origin;
use crate::walk::{LARGE_LEAF, Walker, scaled};

/// Pointers are followed through this many small structures, of this many bytes at most.
const DEEPEST: u8 = 2;
const LARGEST_STRUCTURE: usize = 1024;
const MOST_WORDS: usize = 512;

/// Only what the user's variables or native code lead to is sized, which is a small part of the heap; the proof sizes the rest.
pub(crate) fn add_native_blocks<O: Object>(walker: &mut Walker<'_, O>) {
    let (program, mut followed) = (walker.heap.program, FxHashSet::default());
    let start_of =
        |wanted: fn(&Origin<O>) -> bool| walker.heap.origins.iter().find(|it| wanted(it.1)).map(|it| *it.0 as usize);
    let [native, garbage] = [start_of(|it| matches!(it, Origin::Native)), start_of(|it| matches!(it, Origin::Garbage))];
    let held_natively = native.zip(garbage).map_or(0..0, |(first, end)| first..end);
    for id in 0..walker.heap.nodes.len() {
        let node = walker.heap.nodes[id];
        let is_sized = node.user || held_natively.contains(&id);
        // An object that does say what it refers to may still have a buffer of its own, as a `StringIO` has.
        let depth = match node.class {
            Class::Opaque if is_sized => 0,
            Class::Instance if is_sized => DEEPEST,
            _ => continue,
        };
        let mut words: Vec<(usize, u8)> = node.object.into_iter().flat_map(O::words).map(|it| (it, depth)).collect();
        let (own_words, mut next) = (words.len(), 0);
        while let Some(&(word, depth)) = words.get(next).filter(|_| next < MOST_WORDS) {
            next += 1;
            // For a block of glibc's the word before it is its size. Anything else is noise, which the checks bound.
            let header = word.checked_sub(8).filter(|_| word.is_multiple_of(16)).and_then(|at| program.heap_word(at));
            let Some(size) = header.map(|header| header & !7) else { continue };
            // A `BytesIO` keeps its data in a string of bytes, which is known by its header even if no sample fell on it.
            let is_unmet = size > LARGEST_STRUCTURE && next <= own_words && !walker.seen.has(word);
            let string = is_unmet.then(|| program.object_at(word, &|kind| walker.sorts.is_leaf(kind))).flatten();
            if let Some(string) = string {
                let bytes = walker.sorts.of(string).bytes(string);
                // A small one may have been counted without a trace, through a variable of a generator.
                if bytes >= LARGE_LEAF && string.references() == 1 && walker.counted.insert(word) {
                    walker.heap.nodes[id].bytes += scaled(bytes.min(size as u64), node.share);
                }
                continue;
            }
            let block = (size > LARGEST_STRUCTURE).then(|| program.block(word)).flatten();
            if let Some(block) = block.filter(|block| block.memory == Memory::Heap) {
                if !walker.seen.has(word) && walker.counted.insert(word) {
                    walker.heap.nodes[id].bytes += scaled(block.bytes.min(size as u64), node.share);
                }
            } else if depth < DEEPEST && (32..=LARGEST_STRUCTURE).contains(&size) && followed.insert(word) {
                let inside = (word..word + size - 8).step_by(8).map_while(|at| program.heap_word(at));
                words.extend(inside.map(|word| (word, depth + 1)));
            }
        }
    }
}
