//! Format 2, whose ticks have no room for device memory outside PyTorch. Its other frames are read as they are.

use serde::Deserialize;

use crate::{Live, Tick};

#[derive(Deserialize)]
struct OldTick {
    loop_id: u32,
    micros: u64,
    tensors: i64,
    heap: i64,
    python: i64,
    shared: i64,
    pinned: i64,
    devices: Vec<(u8, i64)>,
    turns: u32,
    allocated: u64,
}

pub(crate) fn ticks(payload: &[u8]) -> Option<Vec<Tick>> {
    let tick = |OldTick { loop_id, micros, tensors, heap, python, shared, pinned, devices, turns, allocated }| {
        let floor = Live { tensors, heap, python, shared, pinned, devices, outside: Vec::new() };
        Tick { loop_id, micros, floor, turns, allocated }
    };
    Some(postcard::from_bytes::<Vec<OldTick>>(payload).ok()?.into_iter().map(tick).collect())
}
