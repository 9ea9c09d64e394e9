//! What the copies tell the program.

use leakline_heap::{Findings, Held, Leftovers, Plan, SiteId};
use leakline_recording::{Bytes, Store};
use leakline_runtime::sandbox::{Failure, Inside, Ticket};
use serde::{Deserialize, Serialize};

use crate::object::Live;

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Census(Box<Census>),
    /// One for each measurement of the proof, in order.
    Freed(Freed),
    Answer(Vec<Held>),
    /// With a plan for each holder.
    Leftovers(Leftovers, Vec<Plan<Ticket>>),
    Failed(Failure),
    /// How long the copies worked, in microseconds.
    Took(u64),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Census {
    pub(crate) findings: Findings,
    pub(crate) stores: Vec<Store>,
    /// One for each suspect, if the census was taken in a copy.
    pub(crate) plans: Vec<Plan<Ticket>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Freed {
    pub(crate) bytes: Bytes,
    /// The site that lost the most.
    pub(crate) site: Option<SiteId>,
}

/// The plans, in a form that another copy of the same moment can carry out.
pub(crate) fn with_tickets(inside: &Inside<Message>, plans: Vec<Plan<Live<'_>>>) -> Vec<Plan<Ticket>> {
    plans.into_iter().map(|plan| plan.map(|object| inside.ticket(object.0))).collect()
}
