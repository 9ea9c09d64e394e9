//! What a device or the host had at its peak besides tensors, so that the parts add up to the headline.

use std::cmp::Reverse;

use leakline_peak::{Explanation, Room};
use leakline_recording::Memory;
use leakline_report::{Location, Part, Share};

use super::Subject;
use crate::{cards, ledger, shortage, timelines};

const SLACK: &str = "allocator's slack";
const ANOTHER_MOMENT: &str = "more at another moment";

/// A memory at its peak.
pub(super) struct Whole {
    bytes: u64,
    limit: Option<u64>,
    /// Of `limit`: what others have, and so is not in `bytes`.
    taken_by_others: u64,
    /// What has nothing to do with the step's size.
    fixed: Vec<Other>,
    /// The most that was in tensors, where that is counted apart.
    allocated: Option<u64>,
    most_slack: u64,
    is_host: bool,
}

struct Other {
    what: String,
    bytes: u64,
    location: Option<Location>,
}

fn other(what: &str, bytes: u64) -> Other {
    Other { what: what.to_owned(), bytes, location: None }
}

impl Whole {
    pub(super) fn of(subject: &Subject<'_>) -> Option<Self> {
        match subject.device {
            Some(index) => Self::device(subject, index),
            None => Self::host(subject),
        }
    }

    fn device(&Subject { job, process, failure, .. }: &Subject<'_>, index: u8) -> Option<Self> {
        let readings =
            process.stream.gauges.iter().filter_map(|it| Some((it, it.devices.iter().find(|it| it.index == index)?)));
        let last = readings.clone().next_back().map(|(_, device)| device).or(failure.map(|it| &it.device))?;
        let (allocated, reserved, fixed) = if let Some(failure) = failure {
            let outside = failure.sites.iter().filter(|site| site.memory == Memory::Outside(index));
            let by_site = outside.map(|site| Other {
                what: format!("outside PyTorch, by {}", shortage::allocator_of(site)),
                bytes: site.bytes.max(0) as u64,
                location: site.stack.first().map(|frame| process.locate(frame)),
            });
            (failure.device.allocated, failure.device.reserved, by_site.collect())
        } else {
            let reserved = readings.clone().map(|(_, it)| it.reserved).fold(last.most_reserved, u64::max);
            let outside = readings.clone().map(|(_, it)| it.outside).max().unwrap_or(0);
            (last.peak, reserved, vec![other("outside PyTorch", outside)])
        };
        let hooked = fixed.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
        let outside = readings.filter_map(|(gauge, _)| cards::outside_pytorch(job, process, gauge, last)).next_back();
        let left = last.size.map(|size| size.saturating_sub(outside.unwrap_or(0).saturating_sub(hooked)));
        Some(Self {
            bytes: reserved.max(allocated).saturating_add(hooked),
            limit: last.capacity,
            taken_by_others: last.capacity.zip(left).map_or(0, |(limit, left)| limit.saturating_sub(left)),
            fixed,
            allocated: Some(allocated),
            most_slack: u64::MAX,
            is_host: false,
        })
    }

    fn host(&Subject { job, process, .. }: &Subject<'_>) -> Option<Self> {
        let gauges = &process.stream.gauges;
        let (own, bytes) = (process.most_resident()?, job.most_resident()?);
        let taken =
            process.stream.closeups.last().map_or(u64::MAX, |it| it.turns.last().map_or(it.micros, |turn| turn.micros));
        let gauge = gauges.iter().find(|gauge| gauge.micros >= taken).or(gauges.last())?;
        let parts = ledger::resident_parts(gauge);
        let unsigned = |bytes: i64| bytes.max(0) as u64;
        // Weights may lie in a mapped file, and batches in shared memory.
        let files = parts.file_cache + parts.shared_memory - gauge.live.shared.clamp(0, 1 << 56);
        let heap = parts.python_objects + parts.other_heap + parts.unexplained;
        Some(Self {
            bytes,
            limit: timelines::host_limit(process, gauge),
            taken_by_others: 0,
            fixed: vec![
                other("libraries and mapped files", unsigned(files)),
                other("Python objects, arrays and other heap", unsigned(heap)),
                other("more in another process", bytes - own),
            ],
            allocated: None,
            most_slack: gauges.iter().map(|gauge| unsigned(ledger::resident_parts(gauge).freed_not_returned)).max()?,
            is_host: true,
        })
    }

    fn fixed_bytes(&self) -> u64 {
        self.fixed.iter().map(|it| it.bytes).fold(0, u64::saturating_add)
    }

    pub(super) fn room(&self) -> Option<Room> {
        let bytes = self.limit?.saturating_sub(self.taken_by_others).saturating_sub(self.fixed_bytes());
        Some(Room { bytes, taken: self.bytes.saturating_sub(self.fixed_bytes()) })
    }

    /// Pages of the host's count only once they are written to.
    pub(super) fn most_in_tensors(&self) -> Option<u64> {
        self.is_host.then(|| self.bytes.saturating_sub(self.fixed_bytes()))
    }

    /// The figures were read at different moments, so each takes no more than those before it have left.
    pub(super) fn complete(self, Explanation { peak, shares, workspace, .. }: &mut Explanation) {
        let missed = self.allocated.map_or(0, |allocated| allocated.saturating_sub(peak.tensor_bytes));
        // A program that is killed has no reading of its last moments.
        let least = peak.tensor_bytes.saturating_add(if peak.ran_out { self.fixed_bytes() } else { 0 });
        (peak.bytes, peak.limit_bytes) = (self.bytes.max(least), self.limit);
        let remainders = [
            other("more tensors, unseen or at another moment", missed),
            other("operators' workspace", *workspace),
            other(SLACK, self.most_slack),
            other(ANOTHER_MOMENT, u64::MAX),
        ];
        let mut left = peak.bytes - peak.tensor_bytes;
        for Other { what, bytes, location } in self.fixed.into_iter().chain(remainders) {
            let bytes = bytes.min(left);
            left -= bytes;
            match peak.parts.iter_mut().find(|part| part.what == what) {
                Some(part) => part.bytes += bytes,
                None => peak.parts.push(Part { what: what.clone(), bytes, is_tensors: false }),
            }
            shares.push(Share { memory: peak.memory.clone(), what, module: None, location, bytes });
        }
        shares.retain(|share| share.bytes > 0);
        shares.sort_by_key(|share| Reverse(share.bytes));
        peak.parts.retain(|part| part.bytes > 0);
        peak.parts.sort_by_key(|part| Reverse((part.is_tensors, part.bytes)));
    }
}
