//! The program as a census finds it: in a copy, or paused in place.

use leakline_heap::{Block, Frame, Program, Thread, Variable};
use leakline_ledger::{Books, Epoch};
use leakline_runtime::python::{FrameSnapshot, Obj, Scope};
use leakline_runtime::sandbox::{Inside, Pages};
use leakline_steps::classify::{Origins, STANDARD_LIBRARY};

use crate::message::Message;
use crate::object::Live;
use crate::torch::{Reach, Torch};

/// Of a deeper stack, the variables of this many frames at each end are followed.
const MOST_FRAMES: usize = 5000;

pub(crate) struct Paused<'s> {
    scope: &'s Scope,
    books: &'s Books,
    copy: Option<&'s Inside<Message>>,
    torch: Option<Torch<'s>>,
    /// The epoch of the census before.
    pub(crate) since: Epoch,
    pub(crate) pages: Option<&'s Pages>,
}

impl<'s> Paused<'s> {
    pub(crate) fn in_copy(inside: &'s Inside<Message>, books: &'s Books) -> Self {
        let scope = inside.reading();
        let torch = Torch::find(scope, Reach::Everything(inside));
        Self { scope, books, copy: Some(inside), torch, since: Epoch::default(), pages: None }
    }

    pub(crate) fn in_place(scope: &'s Scope, books: &'s Books, origins: &Origins) -> Self {
        // `backward` and `tensor.grad = None` replace a gradient without the GIL, and meanwhile the field points to a
        // tensor that is being freed. Neither is called by the standard library.
        let at_rest = scope.files_of_other_threads().iter().all(|file| origins.library(file) == Some(STANDARD_LIBRARY));
        let torch = Torch::find(scope, if at_rest { Reach::Gradients } else { Reach::Storages });
        Self { scope, books, copy: None, torch, since: Epoch::default(), pages: None }
    }
}

fn frame(snapshot: FrameSnapshot<'_>) -> Frame<Live<'_>> {
    let FrameSnapshot { place, code, globals, variables, stack } = snapshot;
    let variable =
        |(index, value): (usize, Option<_>)| Variable { name: code.variable_name(index), value: value.map(Live) };
    Frame {
        address: place.frame,
        code: place.code,
        file: code.file(),
        function: code.qualified_name(),
        line: code.line(place.offset),
        globals: globals.map(Live),
        variables: variables.into_iter().enumerate().map(variable).collect(),
        stack,
    }
}

impl<'s> Program<Live<'s>> for Paused<'s> {
    fn modules(&self) -> Vec<Live<'s>> {
        self.scope.modules().into_iter().flat_map(Obj::entries).map(|(_, module)| Live(module)).collect()
    }

    fn module(&self, name: &str) -> Option<Live<'s>> {
        self.scope.module(name).map(Live)
    }

    fn threads(&self) -> Vec<Thread<Live<'s>>> {
        let threads = self.scope.threads(MOST_FRAMES).into_iter();
        threads.map(|thread| Thread { id: thread.id, frames: thread.frames.into_iter().map(frame).collect() }).collect()
    }

    fn tracked(&self, wanted: &(dyn Fn(usize) -> bool + Sync), most: usize) -> Vec<Live<'s>> {
        let mut taken = 0;
        let picked = self.scope.tracked(move |object| {
            let is_picked = taken < most && wanted(object.address);
            taken += usize::from(is_picked);
            is_picked
        });
        picked.into_iter().map(Live).collect()
    }

    fn block(&self, address: usize) -> Option<Block> {
        let (block, memory) = self.books.with(|ledger| ledger.block(address))??;
        Some(Block { bytes: block.bytes, memory, site: block.site, is_old: block.epoch < self.since })
    }

    fn heap_word(&self, address: usize) -> Option<usize> {
        self.copy?.heap_word(address)
    }

    fn is_unshared(&self, address: usize) -> bool {
        self.pages.is_some_and(|pages| pages.is_unshared(address))
    }

    /// `cache_info` builds its answer in Python, so the program itself is not asked.
    fn cache_bound(&self, Live(cache): Live<'s>) -> Option<u64> {
        self.copy?;
        let info = cache.lineage().first()?.attributes()?.item("cache_info")?.call([cache])?;
        u64::try_from(info.sequence_item(2)?.integer()?).ok()
    }

    fn torch(&self) -> Option<&dyn leakline_heap::Torch<Live<'s>>> {
        self.torch.as_ref().map(|torch| torch as _)
    }
}
