//! What is known of PyTorch itself. A live run and a snapshot both go by it, so that they give the same answers.

pub mod autocast;
pub mod devices;
pub mod errors;
pub mod frames;
pub mod operators;
pub mod shortage;
