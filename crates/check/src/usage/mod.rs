//! What one file says about its values through the way it uses them.
//!
//! `flow` needs a whole path from a loop to a store, and a library seldom has one: its loop is in a framework, and its
//! model comes from a configuration. This analysis starts at the store instead. It asks how often the statement runs
//! (`recurrence`), whether anything undoes it (`change`), and whether its value has a graph (`graph`). The answers are
//! degrees of belief, so a rule can say "likely".

mod change;
mod condition;
mod definition;
mod figure;
mod gradient;
mod graph;
mod hook;
mod kept_graph;
mod lasting;
mod lifetime;
mod model;
mod outline;
mod recurrence;
mod words;

pub(crate) use change::{Change, Edit, Place, is_empty_container};
pub(crate) use graph::is_output_name;
pub(crate) use kept_graph::KeptAs;
pub(crate) use outline::{Call, Function, Line, Outline};
pub(crate) use words::{ends_in_word, has_word, mentions, mentions_word};

/// How strongly the source suggests something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Belief {
    No,
    Unknown,
    Likely,
    Certain,
}
