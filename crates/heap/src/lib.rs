//! The census: who holds what, and whose share has grown since the last one.
//!
//! It knows the program only through [`Program`] and [`Object`], so its tests run on heaps that they build themselves.

mod census;
mod classes;
mod compare;
mod garbage;
mod graphs;
mod groups;
mod hidden;
mod leftovers;
mod names;
mod native;
mod orphans;
mod owners;
mod program;
mod questions;
mod releases;
mod roots;
mod seen;
mod setting;
mod spots;
mod summary;
mod suspects;
mod tree;
mod unnamed;
mod walk;
mod weight;

pub use census::{Findings, answer, growth, leftovers};
pub use garbage::{CycleKinds, FoundGarbage};
pub use leftovers::Leftovers;
pub use orphans::FoundOrphans;
pub use owners::file_of;
pub use program::{Array, Block, Extent, ForLoop, Frame, Object, Program, Saved, SiteId, Thread, Torch, Variable};
pub use questions::{Held, Question};
pub use releases::{Plan, Release, Slot};
pub use setting::Setting;
pub use spots::{Collection, Leg, Spot, Start, Trail};
pub use summary::Summary;
pub use suspects::Suspect;
