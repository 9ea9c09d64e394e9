//! How a census is to be taken.

use leakline_steps::classify::Origins;

use crate::summary::Summary;

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub origins: &'a Origins,
    pub previous: Option<&'a Summary>,
    /// Whether to go on from what the user's variables lead to, through the libraries' far larger heaps.
    pub complete: bool,
    /// Whether it is taken in the program itself, where autograd graphs cannot be walked.
    pub in_place: bool,
    /// Whether the program had turned the cycle collector off.
    pub collector_off: bool,
    /// The memory that the census may take for itself.
    pub most_bytes: u64,
}
