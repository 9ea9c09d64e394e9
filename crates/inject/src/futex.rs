//! Tells what a thread that sleeps in `futex` is waiting for.

/// `operation` is that of a `futex` call. Locks are waited for with others.
pub(crate) fn waits_for_condition(operation: u64) -> bool {
    operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
}
