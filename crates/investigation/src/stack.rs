//! The stack at the moment of keeping.

use leakline_ledger::Books;
use leakline_recording::{Caught, Frame, Trace};
use leakline_runtime::python::{Place, Thread};
use leakline_steps::classify::{self, Landmark, Origins, STANDARD_LIBRARY};
use leakline_system::source;

/// Of a deeper stack, the innermost frames are kept.
const MOST_FRAMES: usize = 256;

/// The calling thread's frames as they were at `ran`, innermost first. `entered` frames have begun since.
pub(crate) fn frames(thread: Thread<'_>, entered: usize, ran: Place, origins: &Origins) -> Vec<Frame> {
    let frames = thread.frames().skip(entered).enumerate().map_while(|(depth, frame)| {
        let (code, place) = (frame.code(), frame.place());
        let line = code.line(if depth == 0 && place.code == ran.code { ran.offset } else { place.offset });
        let (file, name) = (code.file(), code.name());
        let library = origins.library_of(&file, &name).map(str::to_owned);
        let is_the_programs = classify::landmark(&file, &name) != Landmark::Start;
        is_the_programs.then(|| Frame { line, function: code.qualified_name(), library, file, source: None })
    });
    frames.take(MOST_FRAMES).collect()
}

/// `frames` are those of the calling thread, innermost first.
pub(crate) fn caught(mut frames: Vec<Frame>, books: &Books) -> Caught {
    let in_libraries = frames.iter().take_while(|frame| frame.library.is_some());
    // Python and PyTorch keep what they are told to, so a library that tells them is the one to name.
    let decides = |frame: &&Frame| !matches!(frame.library.as_deref(), Some(STANDARD_LIBRARY | "torch"));
    let keeper = in_libraries.clone().find(decides).or(in_libraries.clone().next());
    let user = frames.iter().find(|frame| frame.library.is_none());
    let mut stack: Vec<Frame> = user.into_iter().chain(keeper).cloned().collect();
    source::fill(&mut stack);
    frames.reverse();
    let mut trace = Trace { frames, started: books.with(|ledger| ledger.start_of_this_thread()).unwrap_or_default() };
    add_sources_to(&mut trace, books);
    Caught { stack, trace, ..Caught::default() }
}

pub(crate) fn add_sources_to(trace: &mut Trace, books: &Books) {
    add_sources(&mut trace.frames, books);
    add_sources(&mut trace.started, books);
}

/// Adds the text of the user's lines and of the innermost one, and records the releases of the libraries below the user.
pub(crate) fn add_sources(frames: &mut [Frame], books: &Books) {
    let below_user = frames.iter().rev().take_while(|frame| frame.library.is_some());
    books.with(|ledger| below_user.for_each(|frame| ledger.note_release(&frame.file)));
    let third_party = frames.iter().rposition(|it| it.library.as_deref().is_some_and(|it| it != STANDARD_LIBRARY));
    let last = frames.len().wrapping_sub(1);
    let is_shown = |at: usize, frame: &Frame| frame.library.is_none() || at == last || Some(at) == third_party;
    source::fill(frames.iter_mut().enumerate().filter(|(at, frame)| is_shown(*at, frame)).map(|(_, frame)| frame));
}
