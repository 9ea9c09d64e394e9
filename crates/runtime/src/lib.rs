//! The probe's lowest layer, and the only one with `unsafe` code: the hooks, CPython's internals and the sandbox.
//!
//! What it exports cannot be used to break the program. Its modules are listed lowest first, and each uses only
//! those before it. Hooks reach the layers above through the [`listener::Listener`] that those register.

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
compile_error!("leakline runs only on Linux, with glibc");

mod arch;

pub mod page;

pub mod os;

pub mod mode;

pub mod lock;

pub mod logging;

pub mod fault;

mod arena;

pub mod loader;

pub mod peek;

pub mod counters;

pub mod python;

pub mod listener;

pub mod safe_point;

pub mod trace;

pub mod hooks;

pub mod allocator;

pub mod sandbox;
