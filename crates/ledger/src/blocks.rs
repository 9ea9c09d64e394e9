//! Enters each block under its site, and takes it out again.

use std::ops::Range;

use leakline_recording::{Memory, SAMPLE_INTERVAL};
use leakline_runtime::counters::{self, Counter};
use leakline_runtime::hooks;
use leakline_runtime::listener::{Allocation, Callers};
use leakline_runtime::loader::Library;
use leakline_runtime::page::PageSize;
use leakline_runtime::sandbox::KnowsTensors;
use leakline_system::micros;

use crate::deep::DEEP_SAMPLE_INTERVAL;
use crate::natives::NativeId;
use crate::sites::{SiteId, Source};
use crate::stack::DEEP;
use crate::{Epoch, Ledger};

/// glibc always maps a block of this size afresh.
const HUGE: u64 = 32 << 20;
/// Leaving a smaller tensor out of a copy costs more than the page faults that it saves.
const LEAST_LEFT_OUT: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Block {
    /// For a sampled block, the bytes that it stands for.
    pub bytes: u64,
    pub site: SiteId,
    pub epoch: Epoch,
}

/// The most bytes in tensors that the sites were noted at.
#[derive(Default)]
pub(crate) struct Peak {
    bytes: i64,
    pub(crate) is_unwritten: bool,
}

/// Samples form a Poisson process over bytes, so a block's weight is its size over its chance to be picked.
fn weight(bytes: u64, mean_gap: f64) -> u64 {
    (bytes as f64 / -(-(bytes as f64) / mean_gap).exp_m1()) as u64
}

impl Ledger {
    pub fn set_libraries(&mut self, libraries: &[Library]) {
        self.sites.natives.set(libraries);
    }

    pub fn tensor(&mut self, Allocation { address, bytes: size }: Allocation, memory: Memory) {
        if memory == Memory::Tensor && hooks::has_built_in_allocator() {
            self.tensor_heap.add(address..address + size as usize);
        }
        let is_huge = size >= HUGE && memory == Memory::Tensor;
        self.untouched = if is_huge { size } else { 0 };
        let block = self.track(address, size, Source { memory, native: None }, true);
        // The peak cannot be explained without the tensors from before.
        if self.is_attached() {
            self.untouched = 0;
            return;
        }
        self.show_birth(address, block);
        self.untouched = 0;
        let all =
            self.tensors + self.pinned.live + self.devices.iter().map(|device| device.allocated as i64).sum::<i64>();
        // Each note is a pass over the sites, so a new peak must be a twentieth higher to get one.
        if all > self.peak.bytes + self.peak.bytes / 20 + (1 << 20) {
            self.peak = Peak { bytes: all, is_unwritten: true };
            self.sites.tallies.iter_mut().for_each(|tally| tally.at_peak = tally.live);
            // Filling it may be what the kernel kills the program for.
            if is_huge {
                self.record_peak();
                self.flush();
            }
        }
    }

    pub fn large_block(&mut self, block: Allocation, callers: Callers<'_>, counter: &Counter) {
        let native = self.sites.natives.caller(callers.words());
        let bytes = if counter.take_was_picked() { weight(block.bytes, DEEP_SAMPLE_INTERVAL) } else { block.bytes };
        self.track(block.address, bytes, Source { memory: Memory::Heap, native }, true);
        if self.stacks.current.depth > DEEP {
            counter.pass_large_blocks(self.gap(DEEP_SAMPLE_INTERVAL));
        }
    }

    pub fn mapped(&mut self, pages: Allocation, callers: Callers<'_>) {
        self.add_mapping(pages.address, pages.bytes as usize, self.sites.natives.caller(callers.words()));
        // What a library's own allocator takes from such a stretch reaches no hook, and so would show no loop.
        if pages.bytes >= HUGE && self.pace.ticks == 0 && !self.stacks.current.context().importing {
            self.pace.looks.search();
            self.ask_for_look();
        }
    }

    fn add_mapping(&mut self, start: usize, size: usize, native: Option<NativeId>) {
        self.mappings.insert(start, size);
        self.track(start, size as u64, Source { memory: Memory::Heap, native }, false);
        if let Some(block) = self.blocks.get(&start) {
            self.sites.tallies[block.site as usize].has_mapped = true;
        }
    }

    /// An allocator trims its mappings to align them, so what is left at either end is kept.
    pub fn unmapped(&mut self, range: Range<usize>) {
        self.tensor_heap.unmapped(&range);
        let touched = self.mappings.range(..range.end).rev().map(|(&start, &size)| start..start + size);
        for mapping in touched.take_while(|mapping| mapping.end > range.start).collect::<Vec<_>>() {
            self.mappings.remove(&mapping.start);
            let native =
                self.blocks.get(&mapping.start).and_then(|block| self.sites.tallies[block.site as usize].native());
            self.forget(mapping.start);
            for rest in [mapping.start..range.start, PageSize::here().round_up(range.end)..mapping.end] {
                if !rest.is_empty() {
                    self.add_mapping(rest.start, rest.len(), native);
                }
            }
        }
    }

    pub fn small_block(&mut self, block: Allocation, callers: Callers<'_>, counter: &Counter) {
        let native = self.sites.natives.caller(callers.words());
        self.sample(block, Source { memory: Memory::Heap, native }, counter);
    }

    pub fn python_block(&mut self, block: Allocation) {
        if counters::PYTHON.is_sample_due() {
            self.sample(block, Source { memory: Memory::Python, native: None }, &counters::PYTHON);
        }
    }

    fn sample(&mut self, block: Allocation, source: Source, counter: &Counter) {
        counter.sample_after(self.gap(SAMPLE_INTERVAL));
        if block.bytes > 0 {
            self.track(block.address, weight(block.bytes, SAMPLE_INTERVAL), source, false);
        }
    }

    /// The bytes until the next sample.
    fn gap(&mut self, mean: f64) -> u64 {
        (-(1.0 - self.random.f64()).ln() * mean) as u64
    }

    pub(crate) fn track(&mut self, address: usize, bytes: u64, source: Source, in_operator: bool) -> Block {
        let site = self.site_of_caller(source, in_operator);
        self.tally(site, bytes as i64);
        self.allocated += bytes;
        let tally = &mut self.sites.tallies[site as usize];
        tally.turnover += bytes;
        if tally.is_traced && self.trace(site) {
            self.awaits_native_stack = Some(address);
        }
        let block = Block { bytes, site, epoch: self.epoch };
        match self.blocks.insert(address, block) {
            // It was freed where no hook could see.
            Some(stale) => drop(self.tally(stale.site, -(stale.bytes as i64))),
            None => counters::track(address),
        }
        if self.is_young() {
            self.check_age(micros());
        }
        if self.is_attached() {
            self.check_lease();
        }
        block
    }

    pub fn forget(&mut self, address: usize) -> Option<Memory> {
        let block = self.blocks.remove(&address)?;
        counters::untrack(address);
        if self.closeups.is_on() {
            self.show_death(address);
        }
        if self.sites.tallies[block.site as usize].is_traced {
            self.forget_native_stack(block.site, address);
        }
        Some(self.tally(block.site, -(block.bytes as i64)))
    }

    fn tally(&mut self, site: SiteId, change: i64) -> Memory {
        let tally = &mut self.sites.tallies[site as usize];
        tally.live += change;
        match tally.memory() {
            Memory::Tensor => self.tensors += change,
            Memory::Shared => self.shared += change,
            Memory::Pinned => self.pinned.live += change,
            // Counted by the hooks, or with their device.
            Memory::Heap | Memory::Python | Memory::Device(_) | Memory::Outside(_) => {}
        }
        tally.memory()
    }

    /// The addresses of a site's blocks.
    pub fn blocks_of(&self, site: SiteId) -> Vec<usize> {
        self.blocks.iter().filter(|(_, block)| block.site == site).map(|(&address, _)| address).collect()
    }

    pub fn block(&self, address: usize) -> Option<(Block, Memory)> {
        let &block = self.blocks.get(&address)?;
        Some((block, self.sites.tallies[block.site as usize].memory()))
    }
}

impl KnowsTensors for Ledger {
    fn tensor_data(&self) -> Vec<Range<usize>> {
        let is_tensor = |block: &Block| self.sites.tallies[block.site as usize].memory() == Memory::Tensor;
        let large = self.blocks.iter().filter(|(_, block)| block.bytes >= LEAST_LEFT_OUT && is_tensor(block));
        large.map(|(&address, block)| address..address + block.bytes as usize).collect()
    }
}
