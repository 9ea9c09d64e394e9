//! The judge, on stored recordings whose answers are known. corpus/README.md says how they are made.

mod invariance;
mod scoreboard;
mod stored;
mod tuning;
