//! One investigation from start to end: a census, then proofs, then a catch of the keeping line.
//!
//! Everything here runs with the GIL held, at a safe point or in a copy of the process.

mod catch;
mod describe;
mod flight;
mod history;
mod investigator;
mod message;
mod object;
mod program;
mod proof;
mod questions;
mod room;
mod stores;
mod torch;
mod tripwire;
mod versions;

use std::time::Duration;

pub use catch::Catcher;
pub use investigator::Investigator;
pub use questions::ask;

const BETWEEN_POLLS: Duration = Duration::from_micros(250);
