//! Asks PyTorch what the hooks cannot tell. Nothing is asked before the program itself has started the device.
//!
//! Only C functions are called. In `torch.cuda`'s Python wrappers a signal's handler could run, and its exception
//! would be lost.

use leakline_ledger::Books;
use leakline_pytorch::devices::{self, CUDA, PLUGGED_IN};
use leakline_recording::Blind;
use leakline_runtime::python::{Obj, Scope};

/// PyTorch's support for one type of device, once the program has started it.
pub(crate) struct Backend<'s> {
    scope: &'s Scope,
    name: String,
}

impl<'s> Backend<'s> {
    pub(crate) fn started(scope: &'s Scope) -> Option<Self> {
        let names = [CUDA, "xpu", "mtia", "hpu"].map(str::to_owned).into_iter().chain(plugged_in_name(scope));
        names.map(|name| Self { scope, name }).find(|backend| {
            let is_set = |flag: Option<Obj<'_>>| flag.and_then(Obj::integer) == Some(1);
            // A forked child has its parent's flag and figures, and none of its memory.
            is_set(backend.item("_initialized")) && !is_set(backend.call("isInBadFork", None))
        })
    }

    fn item(&self, name: &str) -> Option<Obj<'s>> {
        self.scope.module(&format!("torch.{}", self.name))?.item(name)
    }

    fn call(&self, function: &str, index: Option<u8>) -> Option<Obj<'s>> {
        let function = self.scope.module("torch._C")?.item(&format!("_{}_{function}", self.name))?;
        match index {
            Some(index) => function.call([self.scope.integer(index.into())?]),
            None => function.call([]),
        }
    }

    pub(crate) fn current_device(&self) -> Option<u8> {
        u8::try_from(self.call("getDevice", None)?.integer()?).ok()
    }

    /// Memory on a device that no hook has spoken of means that this build, or this allocator, does not report.
    fn poll(&self, books: &Books) -> Option<()> {
        let count = self.call("getDeviceCount", None)?.integer()?;
        for index in 0..u8::try_from(count).unwrap_or(u8::MAX) {
            let statistics = self.call("memoryStats", Some(index))?;
            let figure = |kind, which| Some(statistics.item(kind)?.item("all")?.item(which)?.integer()? as u64);
            let (allocated, reserved) = (figure("allocated_bytes", "current")?, figure("reserved_bytes", "current")?);
            let peak = figure("allocated_bytes", "peak").unwrap_or(0).max(allocated);
            books.with(|ledger| {
                // Another thread may have made the first tensor meanwhile.
                if reserved.max(allocated) > 0 && !ledger.sees_device_tensors() {
                    ledger.pace.polls_devices = true;
                    ledger.note_blind(Blind::DeviceBlocks);
                    let device = ledger.device(index);
                    (device.allocated, device.reserved, device.peak) = (allocated, reserved, peak);
                    device.device_type = (self.name != CUDA).then(|| self.name.clone());
                }
            });
        }
        Some(())
    }

    fn describe(&self, books: &Books, index: u8) -> Option<()> {
        let properties = self.item("_get_device_properties")?.call([self.scope.integer(index.into())?])?;
        let size = properties.attribute(c"total_memory")?.integer()? as u64;
        let (uuid, fraction) = (properties.attribute(c"uuid").and_then(Obj::describe), self.fraction(index));
        books.with(|ledger| {
            let device = ledger.device(index);
            let limit = fraction.map(|fraction| (size as f64 * fraction) as u64);
            (device.capacity, device.size, device.uuid) = (limit.or(device.capacity).or(Some(size)), Some(size), uuid);
        })
    }

    /// The part of the device that the program has limited itself to. In some releases asking makes the device the
    /// current one, so no other is asked about.
    fn fraction(&self, index: u8) -> Option<f64> {
        self.current_device().filter(|&current| current == index)?;
        let fraction: f64 = self.call("getMemoryFraction", Some(index))?.describe()?.parse().ok()?;
        // With no limit, `cudaMallocAsync` gives the largest number of bytes over the device's size.
        (fraction > 0.0).then_some(fraction.min(1.0))
    }
}

fn plugged_in_name(scope: &Scope) -> Option<String> {
    let name = scope.module("torch._C")?.item("_get_privateuse1_backend_name")?.call([])?.text();
    name.filter(|name| name != PLUGGED_IN)
}

pub(crate) fn ask(scope: &Scope, books: &Books) -> Option<()> {
    let backend = Backend::started(scope);
    if !books.with(|ledger| ledger.sees_device_tensors())? {
        // XLA has no allocator of PyTorch's, and no flag.
        let is_unseen = backend.as_ref().map_or(scope.module("torch_xla").is_some(), |it| it.poll(books).is_none());
        if is_unseen {
            books.with(|ledger| ledger.note_blind(Blind::Device));
        }
    }
    let (known, plugged_in) = (books.with(|ledger| ledger.devices.clone())?, plugged_in_name(scope));
    for device in known {
        let mut name = device.device_type.as_deref().unwrap_or(CUDA);
        if let Some(own) = plugged_in.as_deref().filter(|_| name == PLUGGED_IN) {
            name = own;
            books.with(|ledger| ledger.device(device.index).device_type = Some(own.to_owned()));
        }
        backend
            .as_ref()
            .filter(|it| it.name == devices::module_name(name))
            .and_then(|it| it.describe(books, device.index));
    }
    Some(())
}
