//! Why a device refused a request.

mod words;

/// The allocator asks CUDA for up to this much more than the request.
const SEGMENT_ROUNDING_BYTES: u64 = 20 << 20;
/// For when the device's size is not known. This is less than a 4 GB card has left after its CUDA context.
const SMALLEST_DEVICE_BYTES: u64 = 5 << 29;
/// What a CUDA context and its libraries commonly take.
const USUAL_OUTSIDE_BYTES: u64 = 1_600_000_000;

/// The causes, leaks aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    StepTooBig,
    ModelTooBig,
    Fragmentation,
    /// The free memory belongs to CUDA graphs.
    PrivatePool,
    /// PyTorch's cache has free blocks, which the library that asked cannot use.
    Cache,
    /// Another process or library has the memory.
    Taken,
    /// It ran out past PyTorch's allocator, which had little of it, and nobody was seen to have the rest.
    Elsewhere,
}

/// A device at the moment that it refused, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shortage {
    /// Zero if it is not known.
    pub requested: u64,
    /// Whether it was not PyTorch's allocator that asked.
    pub is_past_allocator: bool,
    pub allocated: u64,
    pub reserved: u64,
    /// Parameters and optimizer state, with the request if it was for more of those.
    pub model: u64,
    /// Free, in the pools of CUDA graphs.
    pub private: u64,
    /// As the driver gave it.
    pub free: Option<u64>,
    pub size: Option<u64>,
    /// The part of `size` that the program has limited PyTorch to, or all of it.
    pub limit: Option<u64>,
    /// The most that PyTorch is known to have had within reach before.
    pub earlier_reach: u64,
    pub has_expandable_segments: bool,
}

/// Whether the device had room, so that a limit on the process refused the request.
pub fn is_capped(requested: u64, free: Option<u64>) -> bool {
    free.is_some_and(|free| free >= requested.saturating_add(SEGMENT_ROUNDING_BYTES))
}

impl Shortage {
    pub fn is_capped(&self) -> bool {
        let is_over_limit = self.limit < self.size && self.limit < Some(self.reserved.saturating_add(self.requested));
        !self.is_past_allocator && (is_capped(self.requested, self.free) || is_over_limit)
    }

    /// Reserved but in no tensor.
    pub fn stranded(&self) -> u64 {
        self.reserved.saturating_sub(self.allocated)
    }

    /// What PyTorch could have held at most. Under a cap of unknown size, that is no less than it once held.
    pub fn reach(&self) -> u64 {
        match (self.is_capped(), self.free.or(self.most_free())) {
            (true, _) if self.limit < self.size => self.limit.unwrap_or(0),
            (false, Some(free)) => self.reserved.saturating_add(free),
            _ => self.earlier_reach.max(self.reserved),
        }
    }

    /// With more than was asked for, it would not have refused.
    fn most_free(&self) -> Option<u64> {
        let unreserved = self.size?.saturating_sub(self.reserved);
        Some(if self.requested == 0 { unreserved } else { unreserved.min(self.requested) })
    }

    /// What all but PyTorch's allocator had of the device.
    pub fn taken(&self) -> Option<u64> {
        Some(self.size?.saturating_sub(self.reserved).saturating_sub(self.free.or(self.most_free())?))
    }

    /// Whether PyTorch could reach much less than it could before, and the difference would have met the request.
    pub fn lost_reach(&self) -> bool {
        self.reach() < self.earlier_reach - self.earlier_reach / 10
            && self.reserved.saturating_add(self.requested) <= self.earlier_reach
    }

    pub fn cause(&self) -> Cause {
        let (stranded, needed) = (self.stranded(), self.allocated.saturating_add(self.requested));
        // A cap of unknown size lies somewhere between what was reserved and what the request would have made it.
        let likely_fits_cap =
            self.is_capped() && self.limit == self.size && stranded >= (self.requested / 2).max(self.reserved / 4);
        // Every full device has some holes; they are the cause only if they are a real share of it.
        let is_stranded = (likely_fits_cap || needed <= self.reach()) && stranded >= self.reserved / 10 && stranded > 0;
        let is_taken = if let Some((size, taken)) = self.size.zip(self.taken()) {
            let usual = USUAL_OUTSIDE_BYTES.clamp(size / 10, size / 4);
            !self.is_capped() && taken > usual && needed <= size && !(is_stranded && stranded > taken)
        } else {
            let is_squeezed = self.free.is_some() && !self.is_capped() && self.reach() < SMALLEST_DEVICE_BYTES;
            self.lost_reach() || (is_squeezed && !(is_stranded && stranded >= self.reserved / 4))
        };
        let is_unexplained = self.requested == 0 && self.size.is_none_or(|size| self.reserved < size / 2);
        match () {
            () if is_taken => Cause::Taken,
            () if self.is_past_allocator && is_unexplained => Cause::Elsewhere,
            () if is_stranded && self.private > stranded / 2 => Cause::PrivatePool,
            () if is_stranded && self.is_past_allocator => Cause::Cache,
            () if is_stranded => Cause::Fragmentation,
            () if self.model > needed / 2 => Cause::ModelTooBig,
            () => Cause::StepTooBig,
        }
    }

    /// Whether memory would have sufficed without the `leaked` bytes, or they took a real share of it.
    pub fn is_explained_by(&self, leaked: u64) -> bool {
        let is_share = |of: u64| leaked > 0 && leaked >= of / 4;
        let would_have_met_it = self.requested > 0 && leaked >= self.requested;
        match self.cause() {
            Cause::StepTooBig | Cause::ModelTooBig => would_have_met_it || is_share(self.allocated),
            // A few small tensors can pin far more than they hold, and then the holes are the problem.
            Cause::Fragmentation | Cause::PrivatePool | Cause::Cache => {
                leaked >= self.stranded() && (would_have_met_it || is_share(self.allocated))
            }
            Cause::Taken => is_share(self.allocated.saturating_add(self.taken().unwrap_or(0))),
            Cause::Elsewhere => is_share(self.size.unwrap_or(self.allocated)),
        }
    }
}
