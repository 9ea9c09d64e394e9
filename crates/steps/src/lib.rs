//! The probe's decisions, free of Python and of unsafe code: which loop's turns are steps, and when to investigate.

pub mod bytecode;
pub mod classify;
pub mod climbs;
pub mod closeups;
pub mod countdown;
pub mod gauging;
pub mod looks;
pub mod loops;
pub mod schedule;
pub mod stretch;
