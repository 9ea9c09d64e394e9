//! Runs jobs in confined, throwaway copies of the process, while the program goes on.
//!
//! The program makes one copy, the supervisor, which keeps the moment as it was and runs none of the program's code.
//! For each job the supervisor makes a confined copy of itself, and ends it if it takes too long or too much memory.
//!
//! Copies come from a raw `clone`. `fork` would run the program's fork handlers, some of which stop its thread
//! pools, and would send it a SIGCHLD; a child with no exit signal is invisible to `wait` too. The price is that
//! another thread may hold `malloc`'s lock for good, so the hooks keep a copy away from the real allocator.

mod alone;
mod child;
mod confine;
mod failure;
mod inside;
mod mailbox;
mod maps;
mod pages;
mod start;
mod supervisor;

pub use failure::Failure;
pub use inside::{Inside, Ticket};
pub use pages::Pages;
pub use start::{KnowsTensors, Sandbox, start};
pub use supervisor::{Bounds, Supervisor};
