//! Tensors in pinned memory. PyTorch reports none of them, so its allocator's virtual `allocate` is hooked.

use std::sync::OnceLock;

use crate::arch::{building_result, call_building_result};
use crate::listener::{self, Allocation};
use crate::loader::{Code, Library};
use crate::mode::{self, Mode};

/// The libraries that have such an allocator, with c10's number for their type of device. ROCm passes for CUDA.
const OWNERS: [(&str, u8); 3] = [("libtorch_cuda.so", 1), ("libtorch_hip.so", 1), ("libtorch_xpu.so", 12)];
/// In `c10::Allocator`'s table it follows the two destructors.
const ALLOCATE_SLOT: usize = 2;

/// `c10::DataPtr`, as libstdc++ lays out the `unique_ptr` in it.
#[repr(C)]
struct DataPointer {
    data: usize,
    deleter: usize,
    context: usize,
}

type Delete = unsafe extern "C-unwind" fn(usize);

struct Hooked {
    allocate: usize,
    /// That of the allocator's library.
    code: Code,
}

static HOOKED: OnceLock<Hooked> = OnceLock::new();
/// All of the allocator's blocks have the same one.
static DELETER: OnceLock<usize> = OnceLock::new();

/// Does nothing unless `library` has the allocator.
pub(super) fn hook(library: &Library, all: &[Library]) {
    let owner = OWNERS.iter().find(|owner| owner.0 == library.file_name()).filter(|_| HOOKED.get().is_none());
    if owner.is_some_and(|&(_, device_type)| install(library, device_type, all).is_none()) {
        log::warn!("the allocator of pinned memory in {} is not hooked", library.file_name());
    }
}

fn install(library: &Library, device_type: u8, all: &[Library]) -> Option<()> {
    let pinned = library.pin()?;
    let core = all.iter().find(|it| it.file_name() == "libtorch_cpu.so")?.pin()?;
    // The second is from before PyTorch 2.8, and takes no argument.
    let getter = core.defines(c"_ZN2at16getHostAllocatorEN3c1010DeviceTypeE");
    let getter = getter.or_else(|| pinned.defines(c"_ZN2at4cuda23getCachingHostAllocatorEv"))?;
    // SAFETY: either only returns the address of a static object, or null. An object begins with that of its table.
    let table =
        unsafe { *std::mem::transmute::<usize, extern "C" fn(u8) -> *const usize>(getter)(device_type).as_ref()? };
    let slot = pinned.virtual_slot(table + ALLOCATE_SLOT * size_of::<usize>()).filter(|it| it.leads_into(library))?;
    HOOKED.set(Hooked { allocate: slot.target(), code: library.code.clone() }).ok()?;
    let hook = building_result!(allocate);
    // SAFETY: the hook has the signature of `allocate`, and forwards to it.
    unsafe { slot.redirect(hook) }.then_some(())
}

unsafe extern "C-unwind" fn allocate(out: *mut DataPointer, allocator: usize, size: usize) -> *mut DataPointer {
    let hooked = HOOKED.wait();
    // SAFETY: the arguments are passed on as they are, and unless that throws it has built its result in `out`.
    let block = unsafe {
        call_building_result(hooked.allocate, out.cast(), allocator, size);
        &mut *out
    };
    // With any other layout, no function of the library's would be in this place.
    let is_known = || hooked.code.contains(block.deleter) && *DELETER.get_or_init(|| block.deleter) == block.deleter;
    if mode::is(Mode::On) && block.context != 0 && is_known() {
        block.deleter = delete as *const () as usize;
        listener::tell(|it| it.pinned_tensor(Allocation { address: block.data, bytes: size as u64 }, block.context));
    }
    block
}

unsafe extern "C-unwind" fn delete(context: usize) {
    if !mode::is(Mode::Off) {
        listener::tell(|it| it.pinned_tensor_freed(context));
    }
    // A copy has no use for the block, and another thread may have been changing the allocator's lists.
    if !mode::is(Mode::Copy) {
        // SAFETY: this took the place of that deleter, for this context.
        unsafe { std::mem::transmute::<usize, Delete>(*DELETER.wait())(context) };
    }
}
