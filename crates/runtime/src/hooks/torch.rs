//! The hooks that count tensors exactly.

use std::ffi::{c_int, c_void};

use leakline_recording::{Asker, Memory};

use super::hook::{Hook, Real};
use super::{cuda, malloc};
use crate::listener::{self, Allocation, DeviceTotals, Refusal};
use crate::mode::{self, Mode};

static REPORT_USAGE: Real = Real::named(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
static REPORT_FAILURE: Real = Real::named(c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

/// `c10::Device`, which is passed in a register.
#[derive(Clone, Copy)]
#[repr(C)]
struct Device {
    kind: u8,
    /// Negative where a type has only one device.
    index: i8,
}

impl Device {
    fn totals(self, allocated: usize, reserved: usize) -> DeviceTotals {
        DeviceTotals {
            kind: self.kind,
            index: self.index.max(0) as u8,
            allocated: allocated as u64,
            reserved: reserved as u64,
        }
    }
}

const CPU: u8 = 0;
const CUDA: u8 = 1;

type ReportUsage = unsafe extern "C-unwind" fn(*mut c_void, i64, usize, usize, Device);
type ReportFailure = unsafe extern "C-unwind" fn(i64, usize, usize, Device);

pub(super) fn hooks() -> [Hook; 3] {
    let is_c10 = |name: &str| name == "libc10.so";
    // libc10 itself reports CPU tensors while a profiler runs, and those are counted already.
    let is_not_c10 = |name: &str| name != "libc10.so";
    [
        // `c10::alloc_cpu` is libc10's one caller of this. Its blocks come back through the ordinary `free` hook.
        Hook::within(&malloc::POSIX_MEMALIGN, allocate_tensor as _, is_c10),
        Hook::within(&REPORT_USAGE, report_usage as _, is_not_c10),
        Hook::within(&REPORT_FAILURE, report_failure as _, is_not_c10),
    ]
}

unsafe extern "C" fn allocate_tensor(out: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    // SAFETY: the caller's arguments are passed on as they are.
    let status = unsafe { malloc::aligned_uncounted(out, alignment, size) };
    if status == 0 && mode::is(Mode::On) {
        // SAFETY: on success `out` was written.
        let address = unsafe { *out } as usize;
        listener::tell(|it| it.tensor(Allocation { address, bytes: size as u64 }, Memory::Tensor));
    }
    status
}

/// A device's caching allocator calls this for each block, and so do CPU tensors in shared memory or in a mapped file.
unsafe extern "C-unwind" fn report_usage(block: *mut c_void, size: i64, total: usize, reserved: usize, device: Device) {
    if mode::is(Mode::On) || (mode::is(Mode::Copy) && size < 0) {
        let tensor = Allocation { address: block as usize, bytes: size.unsigned_abs() };
        listener::tell(|listener| match (device.kind, size < 0) {
            (CPU, false) => listener.tensor(tensor, Memory::Shared),
            (CPU, true) => drop(listener.freed(tensor.address)),
            (_, false) => listener.device_tensor(tensor, device.totals(total, reserved)),
            (_, true) => listener.device_tensor_freed(tensor.address, device.totals(total, reserved)),
        });
    }
    // SAFETY: this is the signature that the mangled name spells.
    unsafe { REPORT_USAGE.get::<ReportUsage>()(block, size, total, reserved, device) }
}

unsafe extern "C-unwind" fn report_failure(size: i64, total: usize, reserved: usize, device: Device) {
    if mode::is(Mode::On) && device.kind != CPU {
        let (totals, room) =
            (device.totals(total, reserved), (device.kind == CUDA).then(cuda::pytorchs_room).flatten());
        let refusal = Refusal { asker: Asker::Allocator, index: totals.index, requested: size.unsigned_abs(), room };
        listener::tell(|it| it.device_failed(totals, refusal));
    }
    // SAFETY: this is the signature that the mangled name spells.
    unsafe { REPORT_FAILURE.get::<ReportFailure>()(size, total, reserved, device) }
}
