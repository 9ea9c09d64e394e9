//! The memories that are counted apart from one another.

use leakline_recording::{Bytes, Live, Memory};

/// In the order in which a holder that grows in several is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Space {
    Device(u8),
    /// On a device, and not from PyTorch's allocator.
    Outside(u8),
    Pinned,
    Shared,
    Host,
}

fn on(devices: &[(u8, i64)], index: u8) -> i64 {
    devices.iter().find(|device| device.0 == index).map_or(0, |device| device.1)
}

impl Space {
    pub(crate) fn of(memory: Memory) -> Self {
        match memory {
            Memory::Device(index) => Self::Device(index),
            Memory::Outside(index) => Self::Outside(index),
            Memory::Pinned => Self::Pinned,
            Memory::Shared => Self::Shared,
            Memory::Tensor | Memory::Heap | Memory::Python => Self::Host,
        }
    }

    pub(crate) fn device(self) -> Option<u8> {
        match self {
            Self::Device(index) | Self::Outside(index) => Some(index),
            Self::Pinned | Self::Shared | Self::Host => None,
        }
    }

    /// The device or the host that it is a part of.
    pub(crate) fn whole(self) -> Self {
        self.device().map_or(Self::Host, Self::Device)
    }

    pub(crate) fn live(self, live: &Live) -> f64 {
        (match self {
            Self::Device(index) => on(&live.devices, index),
            Self::Outside(index) => on(&live.outside, index),
            Self::Pinned => live.pinned,
            Self::Shared => live.shared,
            Self::Host => live.host(),
        }) as f64
    }

    /// What a holder has on a device counts as the device's, whichever allocator it came from.
    pub(crate) fn part(self, bytes: &Bytes) -> f64 {
        (match self {
            Self::Device(_) if bytes.by_device.is_empty() => bytes.device,
            Self::Device(index) => on(&bytes.by_device, index),
            Self::Outside(_) => 0,
            Self::Pinned => bytes.pinned,
            Self::Shared => bytes.shared,
            Self::Host => bytes.host,
        }) as f64
    }
}
