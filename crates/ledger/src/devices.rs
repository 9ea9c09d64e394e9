//! What each device holds: in PyTorch's allocator, and outside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use leakline_pytorch::devices;
use leakline_recording::{Asker, DeviceGauge, Memory};
use leakline_runtime::listener::{Allocation, Callers, DeviceTotals, DriverEvent};

use crate::Ledger;
use crate::sites::Source;

/// A block that came straight from the driver.
#[derive(Clone, Copy)]
struct Raw {
    bytes: u64,
    index: u8,
}

#[derive(Default)]
pub(crate) struct DriverBlocks {
    /// What PyTorch's allocator has taken and not reported. Its caching allocator reports a block in each new segment at
    /// once. With caching off, or with `cudaMallocAsync`, nothing is reported, and each of these is a tensor.
    unreported: BTreeMap<usize, Raw>,
    /// Their sum, by device.
    unreported_bytes: BTreeMap<u8, u64>,
    outside: BTreeMap<usize, Raw>,
    /// The devices whose allocator has reported a block.
    reporting: BTreeSet<u8>,
}

impl Ledger {
    pub fn device(&mut self, index: u8) -> &mut DeviceGauge {
        let position = self.devices.iter().position(|device| device.index == index).unwrap_or_else(|| {
            self.devices.push(DeviceGauge { index, ..DeviceGauge::default() });
            self.pace.wants.devices = true;
            self.devices.len() - 1
        });
        &mut self.devices[position]
    }

    /// Whether the hooks have seen PyTorch allocate on a device.
    pub fn sees_device_tensors(&self) -> bool {
        !self.driver_blocks.reporting.is_empty() || !self.driver_blocks.unreported_bytes.is_empty()
    }

    pub fn device_totals(&mut self, DeviceTotals { kind, index, allocated, reserved }: DeviceTotals) {
        let unreported = self.driver_blocks.unreported_bytes.get(&index).copied().unwrap_or(0);
        let (device, name) = (self.device(index), devices::type_name(kind));
        (device.allocated, device.reserved) = (allocated + unreported, reserved + unreported);
        device.peak = device.peak.max(device.allocated);
        device.most_reserved = device.most_reserved.max(device.reserved);
        if name != devices::CUDA && device.device_type.is_none() {
            device.device_type = Some(name.to_owned());
        }
    }

    pub fn device_tensor(&mut self, tensor: Allocation, totals: DeviceTotals) {
        let before = self.driver_blocks.unreported.range(..=tensor.address).next_back();
        if let Some((&segment, _)) = before.filter(|&(start, raw)| ((tensor.address - start) as u64) < raw.bytes) {
            self.retract(segment);
            self.forget_unreported(segment);
        }
        self.driver_blocks.reporting.insert(totals.index);
        self.device_totals(totals);
        self.tensor(tensor, Memory::Device(totals.index));
    }

    pub fn device_tensor_freed(&mut self, address: usize, totals: DeviceTotals) {
        self.forget(address);
        // A forked child lets go of its parent's tensors, and has no device of its own.
        if self.devices.iter().any(|device| device.index == totals.index) || !self.is_forked() {
            self.device_totals(totals);
        }
    }

    pub fn driver(&mut self, event: DriverEvent, callers: Callers<'_>) {
        let native = self.sites.natives.caller(callers.words());
        match event {
            DriverEvent::Allocated { block, index, asker: Asker::Allocator } => {
                self.forget_unreported(block.address);
                self.note_unreported_peak(index);
                // Where blocks are reported, this is a segment, and must not pass for a peak.
                if self.driver_blocks.reporting.contains(&index) {
                    self.track(
                        block.address,
                        block.bytes,
                        Source { memory: Memory::Device(index), native: None },
                        true,
                    );
                } else {
                    self.tensor(block, Memory::Device(index));
                }
                self.driver_blocks.unreported.insert(block.address, Raw { bytes: block.bytes, index });
                *self.driver_blocks.unreported_bytes.entry(index).or_default() += block.bytes;
                let device = self.device(index);
                (device.allocated, device.reserved) = (device.allocated + block.bytes, device.reserved + block.bytes);
            }
            DriverEvent::Allocated { block, index, asker: Asker::Other } => {
                self.forget_outside(block.address..block.address + 1);
                self.track(block.address, block.bytes, Source { memory: Memory::Outside(index), native }, true);
                self.driver_blocks.outside.insert(block.address, Raw { bytes: block.bytes, index });
                self.device(index).outside += block.bytes;
            }
            DriverEvent::Freeing(range) => {
                if let Some(&Raw { index, .. }) = self.driver_blocks.unreported.get(&range.start) {
                    self.note_unreported_peak(index);
                    self.forget_unreported(range.start);
                }
                self.forget_outside(range);
            }
            DriverEvent::Resetting => self.forget_outside(0..usize::MAX),
            // The caching allocator empties its cache and tries again, and reports it if that fails too.
            DriverEvent::Refused(refusal)
                if refusal.asker == Asker::Allocator && self.driver_blocks.reporting.contains(&refusal.index) => {}
            DriverEvent::Refused(refusal) => self.device_failed(refusal, native),
            DriverEvent::Pinned { pages, were_callers } => self.pages_pinned(pages, were_callers, native),
            DriverEvent::PinningRefused => self.pinning_failed(),
            DriverEvent::Unpinning(address) => self.pages_unpinned(address),
        }
    }

    /// A block counts for the peak only at the next call, when it has turned out to be no segment.
    fn note_unreported_peak(&mut self, index: u8) {
        let device = self.device(index);
        device.peak = device.peak.max(device.allocated);
    }

    fn forget_unreported(&mut self, address: usize) {
        if let Some(Raw { bytes, index }) = self.driver_blocks.unreported.remove(&address) {
            self.forget(address);
            *self.driver_blocks.unreported_bytes.entry(index).or_default() -= bytes;
            let device = self.device(index);
            device.allocated = device.allocated.saturating_sub(bytes);
            device.reserved = device.reserved.saturating_sub(bytes);
        }
    }

    fn forget_outside(&mut self, range: Range<usize>) {
        let gone: Vec<_> = self.driver_blocks.outside.extract_if(range, |_, _| true).collect();
        for (address, Raw { bytes, index }) in gone {
            self.forget(address);
            self.device(index).outside -= bytes;
        }
    }
}
