//! The allocation that ended the program, and why it could not be met.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use leakline_pytorch::shortage::{self, Shortage};

use super::history::{History, NEVER, Refusal};
use crate::snapshot::{BlockState, DeviceRecord, Snapshot};
use crate::stacks::{Role, StackId};

/// A handler may allocate a little before it writes the snapshot.
const MAX_ALLOCATIONS_IN_HANDLER: usize = 8;

pub(crate) struct Failure {
    pub at: usize,
    pub stack: StackId,
    pub shortage: Shortage,
}

impl Failure {
    /// `None` unless the history ends in a refusal. cuDNN survives many, and so does code that catches the error.
    pub(super) fn find(snapshot: &Snapshot, device: &DeviceRecord, history: &History) -> Option<Self> {
        let refusal = history.refusals.last().filter(|refusal| is_fatal(refusal, history))?;
        let &Refusal { at, size, device_free, stack } = refusal;
        // Events give requested sizes, and a block can be larger: the segments show by how much in all.
        let in_use = device.segments.iter().flat_map(|segment| &segment.blocks);
        let in_use: u64 = in_use.filter(|block| block.state != BlockState::Free).map(|block| block.size).sum();
        let allocated = history.allocated[at] + in_use.saturating_sub(*history.allocated.last()?);
        let earlier_refusals = history.refusals.iter().filter(|refusal| !is_capped(refusal));
        let reaches = earlier_refusals.filter_map(|refusal| reach(refusal, history));
        let is_model = |&(stack, _, died): &(StackId, u64, _)| match snapshot.stacks.role(stack) {
            Role::Parameters => true,
            role => role == Role::Optimizer && died == NEVER,
        };
        let model = history.alive_at(at).chain([(stack, size, NEVER)]).filter(is_model).map(|(_, size, _)| size);
        let shortage = Shortage {
            requested: size,
            allocated,
            reserved: history.reserved[at].max(allocated),
            model: model.fold(0, u64::saturating_add),
            private: Holes::of(device).private,
            free: device_free,
            earlier_reach: history.reserved[..=at].iter().copied().chain(reaches).max()?,
            has_expandable_segments: snapshot.expandable_segments,
            ..Shortage::default()
        };
        Some(Self { at, stack, shortage })
    }
}

fn is_fatal(refusal: &Refusal, history: &History) -> bool {
    let after = history.born_between(refusal.at, usize::MAX);
    if after.len() > MAX_ALLOCATIONS_IN_HANDLER {
        return false;
    }
    let earlier: HashSet<_> = history.born_between(0, refusal.at).iter().map(|block| block.stack).collect();
    after.iter().all(|block| !block.charged && block.stack != refusal.stack && !earlier.contains(&block.stack))
}

fn is_capped(refusal: &Refusal) -> bool {
    shortage::is_capped(refusal.size, refusal.device_free)
}

/// The most that PyTorch could have held when a request was refused, or under a cap the least.
pub(crate) fn reach(refusal: &Refusal, history: &History) -> Option<u64> {
    let free = if is_capped(refusal) { 0 } else { refusal.device_free? };
    Some(history.reserved[refusal.at].saturating_add(free))
}

/// The free space within segments, as the snapshot was written.
#[derive(Default)]
pub(crate) struct Holes {
    pub count: u64,
    pub largest: u64,
    /// Free bytes in the pools of CUDA graphs.
    pub private: u64,
    /// The stack whose blocks keep the most free bytes from going back to CUDA.
    pub pinned_by: Option<StackId>,
}

impl Holes {
    pub(crate) fn of(device: &DeviceRecord) -> Self {
        let mut holes = Self::default();
        let mut pinned = BTreeMap::<StackId, u64>::new();
        for segment in &device.segments {
            let free = || segment.blocks.iter().filter(|block| block.state == BlockState::Free).map(|block| block.size);
            holes.count += free().count() as u64;
            holes.largest = free().fold(holes.largest, u64::max);
            holes.private += if segment.private { free().sum() } else { 0 };
            let live = segment.blocks.iter().filter(|block| block.state == BlockState::Live);
            if let Some(pin) = live.max_by_key(|block| block.size) {
                *pinned.entry(pin.stack).or_default() += free().sum::<u64>();
            }
        }
        holes.pinned_by = pinned.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(stack, _)| stack);
        holes
    }
}
