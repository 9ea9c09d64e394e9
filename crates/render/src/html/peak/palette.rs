//! One colour for each part of the peak, wherever on the page it is drawn.

use std::collections::HashMap;
use std::ops::Range;

use leakline_report::{Ledger, Peak, TENSOR_PARTS, Timeline};

use super::plain;
use crate::html::hues;

// The style sheet's hues. The first ones are those of the ledger and of memory over steps.
const NO_TENSOR: Range<usize> = 0..8;
const TENSORS: Range<usize> = NO_TENSOR.end..NO_TENSOR.end + TENSOR_PARTS.len();
const SPARE: Range<usize> = TENSORS.end..TENSORS.end + 4;
const GREY: usize = NO_TENSOR.end - 1;

pub(super) struct Palette(HashMap<String, usize>);

impl Palette {
    pub(super) fn new(peak: &Peak, timelines: &[Timeline]) -> Self {
        let mut given: HashMap<String, usize> = TENSOR_PARTS.map(str::to_owned).into_iter().zip(TENSORS).collect();
        let mut give = |what: &str, hue: &mut dyn FnMut() -> usize| {
            given.entry(plain(what)).or_insert_with(hue);
        };

        let elsewhere = hues_elsewhere(peak, timelines);
        let no_tensors = || peak.parts.iter().filter(|part| !part.is_tensors).map(|part| part.what.as_str());
        let known = |what: &str| elsewhere.iter().find(|(name, _)| *name == what).map(|(_, hue)| *hue);
        let taken: Vec<usize> = no_tensors().filter_map(known).collect();
        // The first hue means tensors, so these never get it.
        let mut free = NO_TENSOR.skip(1).rev().filter(|hue| !taken.contains(hue));
        for what in no_tensors() {
            give(what, &mut || known(what).or_else(|| free.next()).unwrap_or(GREY));
        }

        let in_course = peak.course.iter().flat_map(|course| &course.parts).map(|series| &series.name);
        let leaves = peak.by_module.iter().chain(&peak.by_stack).filter(|it| it.is_part).map(|it| &it.name);
        let named = peak.parts.iter().map(|it| &it.what).chain(peak.tensors.iter().map(|it| &it.what));
        let mut spare = SPARE.cycle();
        for what in named.chain(in_course).chain(leaves) {
            give(what, &mut || spare.next().unwrap_or(GREY));
        }
        Self(given)
    }

    pub(super) fn hue(&self, what: &str) -> usize {
        self.0.get(&plain(what)).copied().unwrap_or(GREY)
    }
}

/// The hues in the chart of the same memory over steps, then those in the ledger.
fn hues_elsewhere<'a>(peak: &Peak, timelines: &'a [Timeline]) -> Vec<(&'a str, usize)> {
    let same_memory = timelines.iter().find(|timeline| timeline.memory == peak.memory);
    let charted = same_memory.into_iter().flat_map(|timeline| &timeline.parts).map(|part| part.name.as_str());
    let ledger = Ledger::default().parts().map(|(name, _)| name);
    charted.clone().zip(hues(charted)).chain(ledger.into_iter().zip(NO_TENSOR)).collect()
}
