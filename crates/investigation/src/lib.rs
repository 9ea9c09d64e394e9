//! One investigation from start to end: a census, then proofs, then a catch of the keeping line.
//!
//! Everything here runs with the GIL held, at a safe point or in a copy of the process.

mod call;
mod catch;
mod describe;
mod flight;
mod history;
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

pub use catch::Catcher;
pub use investigator::Investigator;
pub use questions::ask;
pub use roll::call_roll;

const BETWEEN_POLLS: Duration = Duration::from_micros(250);
