//! One investigation from start to end: a census, then proofs, then a catch of the keeping line.
//!
//! Everything here runs with the GIL held, at a safe point or in a copy of the process.

mod call;
mod catch;
mod describe;
mod flight;
mod history;
mod hold;
mod investigator;
mod leftovers;
mod message;
mod object;
mod program;
mod proof;
mod questions;
mod roll;
mod room;
mod stack;
mod stores;
mod studies;
mod threads;
mod torch;
mod tripwire;
mod versions;
mod visible;

use std::time::Duration;

use leakline_runtime::python::{self, Gil};

pub use catch::Catcher;
pub use investigator::Investigator;
pub use questions::{Others, ask};
pub use roll::call_roll;

const BETWEEN_POLLS: Duration = Duration::from_micros(250);

/// Sleeps without the GIL. Taking it back interrupts the program, so this is longer than a wait between polls.
pub fn let_others_run(gil: Gil<'_>) {
    python::without_gil(gil, || std::thread::sleep(Duration::from_millis(20)));
}
