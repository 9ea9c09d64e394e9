//! Any recording gives a report or an error, with no panic or hang.

#![no_main]

use std::path::Path;

use leakline_diagnose::{Job, diagnose};
use leakline_recording::Stream;

#[path = "../../tests/frames/mod.rs"]
mod frames;

const PROCESS: &[u8] = include_bytes!("../../tests/data/format-1/process.lkl");
const LAUNCH: &[u8] = include_bytes!("../../tests/data/format-1/launch.lkl");

// Random bytes never pass a checksum, so they serve both as a stream and as edits to real ones.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let raw = [&PROCESS[..frames::HEADER], input].concat();
    let streams = [raw, frames::edited(PROCESS, input), frames::edited(LAUNCH, input)];
    let streams = streams.iter().filter_map(|bytes| Stream::parse(bytes, Path::new("fuzz")).ok());
    assert!(!diagnose(&Job::of(streams), &leakline_diagnose::Settings::default(), &|_, _| false).summary.is_empty());
});
