//! Whole stacks, Python's and native ones. They cost too much for every block, so only sites that grow get them.

use leakline_recording::{Memory, SiteTrace, Trace};
use leakline_runtime::python::Thread;
use rustc_hash::FxHashMap;

use crate::lines::{self, Line};
use crate::natives::Address;
use crate::starts::StartId;
use crate::{Ledger, SiteId};

/// Each investigation allows this many native stacks, at some tens of microseconds each.
const NATIVE_STACKS: u32 = 2048;
/// A site with this many traced blocks alive has said all that it can.
const ENOUGH_BLOCKS: usize = 256;

struct Traced {
    lines: Vec<Line>,
    start: Option<StartId>,
    /// The native stack of each block that was traced and is still alive.
    blocks: FxHashMap<usize, Vec<Address>>,
}

#[derive(Default)]
pub(crate) struct Traces {
    by_site: FxHashMap<SiteId, Traced>,
    native_stacks_left: u32,
}

impl Ledger {
    /// Has these sites traced from now on, and no others.
    pub fn trace_sites(&mut self, sites: &[SiteId]) {
        self.sites.tallies.iter_mut().zip(0..).for_each(|(tally, id)| tally.is_traced = sites.contains(&id));
        self.traces.by_site.retain(|id, _| sites.contains(id));
        self.traces.native_stacks_left = NATIVE_STACKS;
    }

    /// A traced site has allocated. Says whether the block's native stack is wanted.
    #[cold]
    pub(crate) fn trace(&mut self, site: SiteId) -> bool {
        let traced = self.traces.by_site.entry(site).or_insert_with(|| Traced {
            lines: Thread::with_current(|thread| thread.map(|it| lines::of(it, &mut self.codes))).unwrap_or_default(),
            start: self.starts.of_this_thread(),
            blocks: FxHashMap::default(),
        });
        let tally = &self.sites.tallies[site as usize];
        let is_native = matches!(tally.memory(), Memory::Heap | Memory::Python) || tally.native().is_some();
        let is_wanted = is_native && traced.blocks.len() < ENOUGH_BLOCKS && self.traces.native_stacks_left > 0;
        self.traces.native_stacks_left -= u32::from(is_wanted);
        is_wanted
    }

    pub fn add_native_stack(&mut self, block: usize, addresses: &[usize]) {
        if let Some(traced) = self.blocks.get(&block).and_then(|block| self.traces.by_site.get_mut(&block.site)) {
            traced.blocks.insert(block, addresses.iter().filter_map(|&it| self.sites.natives.address(it)).collect());
        }
    }

    #[cold]
    pub(crate) fn forget_native_stack(&mut self, site: SiteId, block: usize) {
        self.traces.by_site.get_mut(&site).map(|traced| traced.blocks.remove(&block));
    }

    /// None unless the site has allocated since it was first traced.
    pub fn site_trace(&self, site: SiteId) -> Option<SiteTrace> {
        let traced = self.traces.by_site.get(&site)?;
        let mut bytes: FxHashMap<&[Address], u64> = FxHashMap::default();
        for (block, stack) in &traced.blocks {
            *bytes.entry(stack).or_default() += self.blocks.get(block).map_or(0, |block| block.bytes);
        }
        let heaviest = bytes.into_iter().max_by_key(|&(_, bytes)| bytes).map_or(&[][..], |(stack, _)| stack);
        let started = traced.start.map(|id| self.starts.frames(id, &self.codes)).unwrap_or_default();
        Some(SiteTrace {
            site,
            trace: Trace { frames: lines::frames(&traced.lines, &self.codes), started },
            native: heaviest.iter().map(|&it| self.sites.natives.frame(it, &self.codes.origins)).collect(),
        })
    }
}
