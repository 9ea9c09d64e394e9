//! Why a job in a copy did not finish.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    NotStarted,
    WouldCopyPinned,
    NotConfined,
    Crashed,
    TimedOut,
    OutOfRoom,
}

impl Failure {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotStarted => "the system refused to make a copy of the process",
            Self::WouldCopyPinned => "a copy of the process would have duplicated its pinned pages",
            Self::NotConfined => "this system does not let a copy of the process be confined with seccomp",
            Self::Crashed => "the copy of the process that tried it crashed",
            Self::TimedOut => "the copy of the process that tried it did not finish in time",
            Self::OutOfRoom => "the copy of the process that tried it was ended to save memory",
        }
    }
}
