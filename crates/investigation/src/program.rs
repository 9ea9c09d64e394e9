//! The program as a census finds it: in a copy, or paused in place.

use leakline_heap::{Block, ForLoop, Frame, Program, SiteId, Thread, Variable};
use leakline_ledger::{Books, Epoch};
use leakline_runtime::counters;
use leakline_runtime::python::{FrameSnapshot, Obj, Scope};
use leakline_runtime::sandbox::{Inside, Pages};
use leakline_steps::classify::{Origins, STANDARD_LIBRARY};

use crate::message::Message;
use crate::object::Live;
use crate::torch::{Reach, Torch};

/// Of a deeper stack, the variables of this many frames at each end are followed.
const MOST_FRAMES: usize = 5000;
/// The loops of this many of the innermost frames are read from their bytecode.
const MOST_WITH_LOOPS: usize = 64;

pub(crate) struct Paused<'s> {
    scope: &'s Scope,
    books: &'s Books,
    copy: Option<&'s Inside<Message>>,
    torch: Option<Torch<'s>>,
    /// The epoch of the census before.
    pub(crate) since: Epoch,
    pub(crate) pages: Option<&'s Pages>,
    pub(crate) growing_sites: &'s [SiteId],
}

impl<'s> Paused<'s> {
    pub(crate) fn in_copy(inside: &'s Inside<Message>, books: &'s Books) -> Self {
        let scope = inside.reading();
        let torch = Torch::find(scope, Reach::Everything(inside));
        Self { scope, books, copy: Some(inside), torch, since: Epoch::default(), pages: None, growing_sites: &[] }
    }

    /// For questions about modules and classes alone.
    pub(crate) fn without_torch(scope: &'s Scope, books: &'s Books) -> Self {
        Self { scope, books, copy: None, torch: None, since: Epoch::default(), pages: None, growing_sites: &[] }
    }

    pub(crate) fn in_place(scope: &'s Scope, books: &'s Books, origins: &Origins) -> Self {
        // `backward` and `tensor.grad = None` replace a gradient without the GIL, and meanwhile the field points to a
        // tensor that is being freed. Neither is called by the standard library.
        let at_rest = scope.files_of_other_threads().iter().all(|file| origins.library(file) == Some(STANDARD_LIBRARY));
        let torch = Torch::find(scope, if at_rest { Reach::Gradients } else { Reach::Storages });
        Self { scope, books, copy: None, torch, since: Epoch::default(), pages: None, growing_sites: &[] }
    }
}

fn frame<'s>(scope: &Scope, snapshot: FrameSnapshot<'s>, has_loops_read: bool) -> Frame<Live<'s>> {
    let FrameSnapshot { place, code, globals, variables, stack, iterators } = snapshot;
    let for_loop = |(depth, iterator)| Some(ForLoop { iterator, line: scope.line_of_loop(code, place.offset, depth)? });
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
        loops: iterators.into_iter().enumerate().filter(|_| has_loops_read).map_while(for_loop).collect(),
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
        let frames = |all: Vec<FrameSnapshot<'s>>| {
            let with_loops = all.len().saturating_sub(MOST_WITH_LOOPS);
            all.into_iter().enumerate().map(|(depth, it)| frame(self.scope, it, depth >= with_loops)).collect()
        };
        threads.map(|thread| Thread { id: thread.id, frames: frames(thread.frames) }).collect()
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

    fn growing_blocks(&self) -> Vec<usize> {
        let of_site = |&site: &SiteId| self.books.with(|ledger| ledger.blocks_of(site)).unwrap_or_default();
        self.growing_sites.iter().flat_map(of_site).collect()
    }

    fn may_be_tracked(&self, address: usize) -> bool {
        counters::may_be_tracked(address)
    }

    fn object_at(&self, address: usize, is_kind: &dyn Fn(usize) -> bool) -> Option<Live<'s>> {
        self.copy?.object_at(address, is_kind).map(Live)
    }

    fn generators(&self) -> Vec<Live<'s>> {
        let kind = |name| Some(self.copy.and(self.scope.module("_collections_abc"))?.item(name)?.address());
        let Some(kinds) = kind("generator").zip(kind("coroutine")).map(<[usize; 2]>::from) else { return Vec::new() };
        self.scope.tracked(move |object| kinds.contains(&object.kind_address)).into_iter().map(Live).collect()
    }

    fn arrays(&self) -> Vec<Live<'s>> {
        let found = || {
            let numpy = self.scope.module("numpy")?;
            let kind = numpy.item("ndarray")?;
            let bytes = kind.attribute(c"__basicsize__")?.integer()? as usize;
            Some(self.copy?.small_objects(kind, bytes).map(Live).collect())
        };
        found().unwrap_or_default()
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
