//! The memories that can run out apart from one another.

use leakline_recording::{Bytes, Live, Memory};

/// In the order in which a holder that grows in several is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Space {
    Device(u8),
    Shared,
    Host,
}

impl Space {
    pub(crate) fn of(memory: Memory) -> Self {
        match memory {
            Memory::Device(index) => Self::Device(index),
            Memory::Shared => Self::Shared,
            Memory::Tensor | Memory::Heap | Memory::Python | Memory::Pinned => Self::Host,
        }
    }

    pub(crate) fn live(self, live: &Live) -> f64 {
        (match self {
            Self::Device(index) => live.devices.iter().find(|device| device.0 == index).map_or(0, |device| device.1),
            Self::Shared => live.shared,
            Self::Host => live.host(),
        }) as f64
    }

    pub(crate) fn part(self, bytes: &Bytes) -> f64 {
        (match self {
            Self::Device(_) => bytes.device,
            Self::Shared => bytes.shared,
            Self::Host => bytes.host,
        }) as f64
    }
}
