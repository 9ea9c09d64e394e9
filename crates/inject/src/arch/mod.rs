//! The detour's code and its frame, for each processor. `x86_64.rs` says what the items are for.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use self::aarch64::{State, obstacle};
#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86_64::{State, obstacle};

/// A system call that was woken by the stop.
#[derive(Clone, Copy)]
pub(crate) struct Asleep {
    pub(crate) call: i64,
    pub(crate) second_argument: u64,
}

/// What sends a thread on the detour: a frame below its stack, and new registers.
pub(crate) struct Departure {
    pub(crate) frame_address: u64,
    pub(crate) frame: Vec<u64>,
    registers: libc::user_regs_struct,
}

pub(crate) fn code() -> Vec<u64> {
    unsafe extern "C" {
        static leakline_detour_start: u64;
        static leakline_detour_end: u64;
    }
    let (start, end) = (&raw const leakline_detour_start, &raw const leakline_detour_end);
    // SAFETY: the two labels are aligned, and enclose constant bytes of one section.
    unsafe { std::slice::from_raw_parts(start, (end.addr() - start.addr()) / size_of::<u64>()) }.to_vec()
}
