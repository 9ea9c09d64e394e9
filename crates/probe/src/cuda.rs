//! Asks PyTorch what the hooks cannot tell. Nothing is asked before the program itself has started CUDA.
//!
//! Only C functions are called. In `torch.cuda`'s Python wrappers a signal's handler could run, and its exception
//! would be lost.

use leakline_ledger::Books;
use leakline_recording::{Blind, Record};
use leakline_runtime::listener::DeviceTotals;
use leakline_runtime::python::{Obj, Scope};

fn call<'s>(scope: &'s Scope, module: &str, function: &str, index: Option<u8>) -> Option<Obj<'s>> {
    let function = scope.module(module)?.item(function)?;
    match index {
        Some(index) => function.call([scope.integer(index.into())?]),
        None => function.call([]),
    }
}

pub(crate) fn ask_devices(scope: &Scope, books: &Books) -> Option<()> {
    scope.module("torch.cuda")?.item("_initialized")?.integer().filter(|&started| started == 1)?;
    let (known, polling) = books.with(|ledger| (ledger.devices.clone(), ledger.pace.polls_devices))?;
    if known.is_empty() || polling {
        let count = call(scope, "torch._C", "_cuda_getDeviceCount", None)?.integer()?;
        for index in 0..u8::try_from(count).unwrap_or(u8::MAX) {
            if let Some(statistics) = call(scope, "torch._C", "_cuda_memoryStats", Some(index)) {
                take_statistics(books, index, statistics);
            }
        }
    }
    for index in known.iter().filter(|device| device.capacity.is_none()).map(|device| device.index) {
        let properties = call(scope, "torch.cuda", "_get_device_properties", Some(index))?;
        let uuid = properties.attribute(c"uuid").and_then(Obj::describe);
        let capacity = properties.attribute(c"total_memory")?.integer()? as f64 * fraction(scope, index).unwrap_or(1.0);
        books.with(|ledger| {
            let device = ledger.device(index);
            (device.capacity, device.uuid) = (Some(capacity as u64), uuid);
        });
    }
    Some(())
}

/// The part of the device that the program has limited itself to. In some releases asking makes the device the
/// current one, so no other is asked about.
fn fraction(scope: &Scope, index: u8) -> Option<f64> {
    call(scope, "torch._C", "_cuda_getDevice", None)?.integer().filter(|&current| current == i64::from(index))?;
    call(scope, "torch._C", "_cuda_getMemoryFraction", Some(index))?.describe()?.parse().ok()
}

/// Memory on a device that no hook has spoken of means that this build, or this allocator, does not report.
fn take_statistics(books: &Books, index: u8, statistics: Obj<'_>) {
    let figure = |kind, which| Some(statistics.item(kind)?.item("all")?.item(which)?.integer()? as u64);
    let [allocated, reserved, peak] =
        [("allocated_bytes", "current"), ("reserved_bytes", "current"), ("allocated_bytes", "peak")]
            .map(|(kind, which)| figure(kind, which).unwrap_or(0));
    books.with(|ledger| {
        if reserved.max(allocated) == 0 || !(ledger.pace.polls_devices || ledger.devices.is_empty()) {
            return;
        }
        if !std::mem::replace(&mut ledger.pace.polls_devices, true) {
            ledger.write(&Record::Blind(Blind::DeviceBlocks));
        }
        ledger.device_totals(DeviceTotals { index, allocated, reserved });
        ledger.device(index).peak = peak.max(allocated);
    });
}
