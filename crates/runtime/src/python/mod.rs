//! CPython's threads, frames and objects, read without running any of the program's code.

mod arrays;
mod collector;
mod containers;
mod examine;
mod frames;
mod interpreter;
mod iterators;
mod layout;
mod object;
mod raw;
mod release;
mod scope;
mod snapshots;
mod threads;
pub(crate) mod unbound;

pub use collector::{CollectorOff, Tracked};
pub use containers::Referent;
pub use examine::examine;
pub use frames::{Code, Frame, Place};
pub(crate) use interpreter::interpreter;
pub(crate) use interpreter::with_gil_if_held;
pub use interpreter::{Gil, opcodes, without_gil};
pub use object::Obj;
pub(crate) use release::{clear, empty_variable, object_at, refuse_python_calls, unlink};
pub use scope::{Scope, scope};
pub use snapshots::{FrameSnapshot, KeptFrame, ThreadSnapshot};
pub use threads::{Thread, raise_system_exit};
pub(crate) use threads::{ThreadState, remember_main_thread};
