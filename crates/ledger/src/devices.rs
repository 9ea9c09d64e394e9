//! What each GPU's allocator holds, and the requests that it could not meet.

use leakline_recording::{DeviceGauge, Memory, OutOfMemory, Record};
use leakline_runtime::listener::DeviceTotals;
use leakline_system::{micros, source};

use crate::Ledger;
use crate::sites::Source;

/// A program may survive a failed allocation at every step. After this many, only the last is recorded, at the end.
const EAGER_FAILURES: u64 = 16;

impl Ledger {
    pub fn device(&mut self, index: u8) -> &mut DeviceGauge {
        let position = self.devices.iter().position(|device| device.index == index).unwrap_or_else(|| {
            self.devices.push(DeviceGauge { index, ..DeviceGauge::default() });
            self.pace.wants.devices = true;
            self.devices.len() - 1
        });
        &mut self.devices[position]
    }

    pub fn device_totals(&mut self, DeviceTotals { index, allocated, reserved }: DeviceTotals) {
        let device = self.device(index);
        (device.allocated, device.reserved, device.peak) = (allocated, reserved, device.peak.max(allocated));
    }

    pub fn device_failed(&mut self, index: u8, requested: u64) {
        self.come_of_age();
        let site = self.site_of_caller(Source { memory: Memory::Device(index), native: None }, false);
        let mut stack = self.site(site).stack;
        source::fill(&mut stack);
        let sites =
            self.largest_sites(64, |_, tally| if tally.memory() == Memory::Device(index) { tally.live } else { 0 });
        let device = self.device(index).clone();
        let failure = Record::OutOfMemory(OutOfMemory { micros: micros(), requested, device, stack, sites });
        self.failures += 1;
        if self.failures <= EAGER_FAILURES {
            self.write(&failure);
        } else {
            self.unwritten_failure = Some(failure);
        }
    }
}
