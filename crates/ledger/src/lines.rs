//! A whole Python stack in a few bytes a frame.

use leakline_recording::Frame;
use leakline_runtime::python::Thread;
use leakline_steps::classify::Landmark;

use crate::codes::{CodeId, Codes};

/// Of a deeper stack, the innermost frames are kept.
const MOST_FRAMES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub(crate) code: CodeId,
    pub(crate) number: u32,
}

/// Outermost first, from where the program begins.
pub(crate) fn of(thread: Thread<'_>, codes: &mut Codes) -> Vec<Line> {
    let line = |frame: leakline_runtime::python::Frame<'_>| Line { code: codes.id(frame.code()), number: frame.line() };
    let mut lines: Vec<Line> = thread.frames().take(MOST_FRAMES).map(line).collect();
    lines.truncate(lines.iter().position(|line| codes[line.code].landmark == Landmark::Start).unwrap_or(MOST_FRAMES));
    lines.reverse();
    lines
}

pub(crate) fn frames(lines: &[Line], codes: &Codes) -> Vec<Frame> {
    lines.iter().filter_map(|line| codes.frame(line.code, line.number)).collect()
}
