//! The system calls that have no safe form. All `unsafe` code outside the probe is here.

pub(crate) mod descriptors;
pub(crate) mod handover;
pub(crate) mod signals;
pub(crate) mod witness;
