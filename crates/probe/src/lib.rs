//! The part of leakline that runs inside the user's program. It records, and reasons as little as it can.
//!
//! This crate only joins the layers: the runtime's hooks to the ledger, and its safe points to the investigations.
//! docs/architecture.md explains the mechanisms.

mod devices;
mod events;
mod options;
mod probe;
mod session;
mod uncaught;

pub use leakline_heap::{Held, Question};
pub use leakline_runtime::allocator::Uncounted;
pub use leakline_runtime::logging;
pub use leakline_runtime::python::examine as examine_interpreter;
pub use leakline_steps::classify::Origins;
pub use leakline_system::micros;
pub use options::Options;
pub use probe::Probe;
pub use uncaught::{Raised, Uncaught};
