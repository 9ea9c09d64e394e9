//! Reading. It takes most of this crate's time to compile, and the probe, which is built apart, only writes.

mod format_1;
mod format_2;
mod frames;
pub(crate) mod search;
pub(crate) mod stream;
