//! A limit on the work for one file. Many questions read a whole function or file, so a huge one could take hours.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// How many statements, calls and changes one analysis may look at.
pub(crate) const MAX_STEPS: usize = 20_000_000;
const BYTES_SEARCHED_IN_A_STEP: usize = 256;
const BYTES_WALKED_IN_A_STEP: usize = 8;

#[derive(Default)]
pub(crate) struct Effort {
    steps: Cell<usize>,
}

pub(crate) struct LimitReached;

impl Effort {
    /// Runs `work`, and abandons it when the limit is reached. An answer from half of the evidence could be false.
    pub(crate) fn within_limit<T>(work: impl FnOnce() -> T) -> Result<T, LimitReached> {
        catch_unwind(AssertUnwindSafe(work))
            .map_err(|payload| *payload.downcast::<LimitReached>().unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Call it only inside [`Self::within_limit`].
    pub(crate) fn spend(&self, steps: usize) {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() > MAX_STEPS {
            resume_unwind(Box::new(LimitReached));
        }
    }

    /// For a list that the caller is about to read through.
    pub(crate) fn reading<'l, T>(&self, items: &'l [T]) -> &'l [T] {
        self.spend(items.len());
        items
    }

    /// For text that the caller is about to search.
    pub(crate) fn search<'t>(&self, text: &'t str) -> &'t str {
        self.spend(text.len() / BYTES_SEARCHED_IN_A_STEP);
        text
    }

    /// For code whose syntax tree the caller is about to walk.
    pub(crate) fn walk(&self, code: &str) {
        self.spend(code.len() / BYTES_WALKED_IN_A_STEP);
    }
}
