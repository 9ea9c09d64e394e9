//! A finding's stacks.

use leakline_recording::{self as recording, SiteTrace, Trace};
use leakline_report::{Finding, Frame, Location, NativeFrame};

use crate::process::Probed;

pub(super) fn frames(process: &Probed, frames: &[recording::Frame]) -> Vec<Frame> {
    frames.iter().map(|frame| Frame { location: process.locate(frame), library: frame.library.clone() }).collect()
}

pub(super) fn fill(process: &Probed, trace: &Trace, finding: &mut Finding) {
    (finding.stack, finding.thread_started_by) = (frames(process, &trace.frames), frames(process, &trace.started));
}

pub(super) fn fill_native(site: &SiteTrace, finding: &mut Finding) {
    let frame = |it: &recording::NativeFrame| NativeFrame {
        binary: it.file.clone(),
        binary_bytes: it.file_bytes,
        offset: it.offset,
        ..NativeFrame::default()
    };
    finding.native_stack = site.native.iter().rev().map(frame).collect();
}

/// The user's frame that the server called last. Those before it are middleware, or start the server.
pub(super) fn handler(stack: &[Frame]) -> Option<Location> {
    let is_servers = |frame: &Frame| frame.library.as_deref().is_some_and(|it| it != "torch");
    let innermost = stack.iter().rposition(|frame| frame.library.is_none())?;
    let called = stack[..innermost].iter().rposition(is_servers)?;
    Some(stack[called..].iter().find(|frame| frame.library.is_none())?.location.clone())
}
