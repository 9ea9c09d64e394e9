//! The calls that take memory from CUDA's runtime or its driver.
//!
//! A library that uses the shared runtime imports them. One that has the runtime linked in, as CuPy, NCCL and TensorRT
//! do, takes `cuGetProcAddress` from the driver with `dlsym`, and asks that for the rest. A process may have several
//! runtimes, so a name does not tell the function. Each function that is met gets a wrapper of its own.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use leakline_recording::Asker;

use super::left_out;
use crate::arch::entry_with_stack;
use crate::listener::{self, Allocation, Callers, DriverEvent, Refusal, Room};
use crate::mode::{self, Mode};

const SUCCESS: c_int = 0;
/// The runtime and the driver have the same number for it.
const OUT_OF_MEMORY: c_int = 2;
/// The releases of CUDA whose functions are known to take the arguments below.
const KNOWN_VERSIONS: std::ops::Range<c_int> = 3020..14_000;

/// What a function does, and its first arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    /// The place for the address, and the size.
    Allocate,
    /// The places for the address and the pitch, the width and the height.
    AllocateRows,
    /// The address.
    Free,
    /// The address and the size.
    Map,
    Unmap,
    /// The place for the address, and the size.
    AllocatePinned,
    /// The address and the size.
    Register,
    /// The address.
    Unpin,
    Reset,
    /// The name, the place for the function, and the release of CUDA whose function is wanted.
    LookUp,
}

impl Call {
    pub(super) fn named(name: &CStr) -> Option<Self> {
        let name = Some(name.to_bytes()).filter(|name| name.starts_with(b"cu"))?;
        // These mark the variant for a thread's own default stream, and the current form of an old function.
        let name = name.strip_suffix(b"_ptsz").unwrap_or(name);
        Some(match name.strip_suffix(b"_v2").unwrap_or(name) {
            b"cudaMalloc"
            | b"cudaMallocAsync"
            | b"cudaMallocFromPoolAsync"
            | b"cudaMallocManaged"
            | b"cuMemAlloc"
            | b"cuMemAllocAsync"
            | b"cuMemAllocFromPoolAsync"
            | b"cuMemAllocManaged" => Self::Allocate,
            b"cudaMallocPitch" | b"cuMemAllocPitch" => Self::AllocateRows,
            b"cudaFree" | b"cudaFreeAsync" | b"cuMemFree" | b"cuMemFreeAsync" => Self::Free,
            b"cuMemMap" => Self::Map,
            b"cuMemUnmap" => Self::Unmap,
            b"cudaHostAlloc" | b"cudaMallocHost" | b"cuMemHostAlloc" | b"cuMemAllocHost" => Self::AllocatePinned,
            b"cudaHostRegister" | b"cuMemHostRegister" => Self::Register,
            b"cudaFreeHost" | b"cudaHostUnregister" | b"cuMemFreeHost" | b"cuMemHostUnregister" => Self::Unpin,
            b"cudaDeviceReset" | b"cuCtxDestroy" | b"cuDevicePrimaryCtxReset" => Self::Reset,
            b"cuGetProcAddress" | b"cudaGetDriverEntryPointByVersion" => Self::LookUp,
            _ => return None,
        })
    }
}

/// The functions of the same runtime or driver that tell the calling thread's device, and its free memory.
#[derive(Clone, Copy)]
pub(super) struct Queries {
    device: Option<usize>,
    room: Option<usize>,
}

impl Queries {
    /// `find` looks a name up in the library that has `function`.
    pub(super) fn beside(function: &CStr, find: impl Fn(&CStr) -> Option<usize>) -> Self {
        if function.to_bytes().starts_with(b"cuda") {
            Self { device: find(c"cudaGetDevice"), room: find(c"cudaMemGetInfo") }
        } else {
            Self { device: find(c"cuCtxGetDevice"), room: find(c"cuMemGetInfo_v2") }
        }
    }

    /// Only after a request for memory, when the thread has a context. Asking then changes nothing.
    fn device(self) -> u8 {
        let mut index: c_int = 0;
        if let Some(function) = self.device {
            // SAFETY: it was found by one of two names, both with this signature.
            unsafe { std::mem::transmute::<usize, extern "C" fn(*mut c_int) -> c_int>(function)(&raw mut index) };
        }
        u8::try_from(index).unwrap_or(0)
    }

    fn room(self) -> Option<Room> {
        type Query = extern "C" fn(*mut u64, *mut u64) -> c_int;
        let mut room = Room::default();
        // SAFETY: it was found by one of two names, both with this signature.
        let status = unsafe { std::mem::transmute::<usize, Query>(self.room?)(&raw mut room.free, &raw mut room.size) };
        (status == SUCCESS).then_some(room)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Wrapped {
    pub(super) function: usize,
    pub(super) call: Call,
    pub(super) asker: Asker,
    pub(super) queries: Queries,
}

macro_rules! entries {
    ($($place:literal)+) => { [$(entry::<$place> as unsafe extern "C" fn()),+] };
}

/// The driver has under 30 such functions, and a runtime under 20.
static ENTRIES: [unsafe extern "C" fn(); 96] = entries!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
    32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63
    64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95
);
static WRAPPED: [OnceLock<Wrapped>; ENTRIES.len()] = [const { OnceLock::new() }; _];

entry_with_stack!(entry<PLACE>, enter, arguments = 5);

impl Wrapped {
    /// What to call in place of the function. If the wrappers have run out, that is the function itself.
    pub(super) fn address(self) -> usize {
        let is_its = |place: &OnceLock<Self>| {
            let known = place.get_or_init(|| self);
            (known.function, known.call, known.asker) == (self.function, self.call, self.asker)
        };
        let is_wrapper = ENTRIES.iter().any(|&entry| entry as usize == self.function);
        let place = (!is_wrapper).then(|| WRAPPED.iter().position(is_its)).flatten();
        place.map_or(self.function, |place| ENTRIES[place] as usize)
    }

    /// A block is forgotten before it goes back: afterwards another thread may be given its address.
    fn before(&self, [address, size, ..]: Arguments) -> Option<DriverEvent> {
        Some(match self.call {
            Call::Free => DriverEvent::Freeing(address..address.saturating_add(1)),
            Call::Unmap => DriverEvent::Freeing(address..address.saturating_add(size)),
            Call::Unpin => {
                left_out::forget_pinned(address);
                DriverEvent::Unpinning(address)
            }
            Call::Reset => DriverEvent::Resetting,
            _ => return None,
        })
    }

    /// # Safety
    /// The function must have been called with these arguments, and have returned `status`.
    unsafe fn after(&self, [first, second, third, fourth, _]: Arguments, status: c_int) -> Option<DriverEvent> {
        // SAFETY: it is used only for a place that a call which succeeded has written to.
        let written = |place: usize| (place != 0).then(|| unsafe { (place as *const usize).read_unaligned() });
        let block = |address, bytes: usize| (address != 0).then_some(Allocation { address, bytes: bytes as u64 });
        let allocated = |block| DriverEvent::Allocated { block, index: self.queries.device(), asker: self.asker };
        let refused = |bytes: usize| {
            let (index, room) = (self.queries.device(), self.queries.room());
            DriverEvent::Refused(Refusal { asker: self.asker, index, requested: bytes as u64, room })
        };
        Some(match (self.call, status) {
            (Call::Allocate, SUCCESS) => allocated(block(written(first)?, second)?),
            (Call::Allocate, OUT_OF_MEMORY) => refused(second),
            (Call::AllocateRows, SUCCESS) => allocated(block(written(first)?, written(second)?.checked_mul(fourth)?)?),
            (Call::AllocateRows, OUT_OF_MEMORY) => refused(third.saturating_mul(fourth)),
            (Call::Map, SUCCESS) => allocated(block(first, second)?),
            (Call::AllocatePinned, SUCCESS) => {
                DriverEvent::Pinned { pages: block(written(first)?, second)?, were_callers: false }
            }
            (Call::Register, SUCCESS) => {
                left_out::note_pinned(first..first.saturating_add(second));
                DriverEvent::Pinned { pages: block(first, second)?, were_callers: true }
            }
            (Call::AllocatePinned | Call::Register, OUT_OF_MEMORY) => DriverEvent::PinningRefused,
            (Call::LookUp, SUCCESS) if KNOWN_VERSIONS.contains(&(third as c_int)) => {
                // SAFETY: the look-up has read a C string there.
                let call = Call::named(unsafe { CStr::from_ptr(first as *const c_char) })?;
                let function = written(second).filter(|&function| function != 0)?;
                // SAFETY: the look-up has written there, and the wrapper passes all its arguments on.
                unsafe { (second as *mut usize).write_unaligned(Self { function, call, ..*self }.address()) };
                return None;
            }
            _ => return None,
        })
    }
}

/// None of the functions takes more, or any that is not an integer or an address.
type Arguments = [usize; 5];
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> c_int;

unsafe extern "C-unwind" fn enter<const PLACE: usize>(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
    stack: usize,
) -> c_int {
    // SAFETY: an entry is handed out only when its place is filled, and it gives the place of its return address.
    unsafe { forward(WRAPPED[PLACE].wait(), [first, second, third, fourth, fifth], Callers::above(stack)) }
}

/// # Safety
/// `arguments` must be what the function's caller passed.
#[inline(never)]
unsafe fn forward(wrapped: &Wrapped, arguments: Arguments, callers: Callers<'_>) -> c_int {
    let tell = |event: Option<DriverEvent>| event.and_then(|event| listener::tell(|it| it.driver(event, callers)));
    if !mode::is(Mode::Off) {
        tell(wrapped.before(arguments));
    }
    let [first, second, third, fourth, fifth] = arguments;
    // SAFETY: a function that takes fewer arguments ignores the other registers.
    let status =
        unsafe { std::mem::transmute::<usize, Function>(wrapped.function)(first, second, third, fourth, fifth) };
    if mode::is(Mode::On) {
        // SAFETY: it has just been called so.
        tell(unsafe { wrapped.after(arguments, status) });
    }
    status
}

/// The memory of the calling thread's device, by PyTorch's runtime. That makes a context there, if there is none.
pub fn pytorchs_room() -> Option<Room> {
    WRAPPED.iter().map_while(OnceLock::get).find(|it| it.asker == Asker::Allocator)?.queries.room()
}
