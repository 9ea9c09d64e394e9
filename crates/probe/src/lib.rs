//! The part of leakline that runs inside the user's program. It records, and reasons as little as it can.
//!
//! This crate only joins the layers: the runtime's hooks to the ledger, and its safe points to the investigations.
//! docs/architecture.md explains the mechanisms.

mod devices;
mod events;
mod identity;
mod module;
mod options;
mod probe;
mod ray;
mod session;
mod uncaught;
mod visits;

#[global_allocator]
static ALLOCATOR: leakline_runtime::allocator::Uncounted = leakline_runtime::allocator::Uncounted;
