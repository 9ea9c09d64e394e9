//! Stacks, folded for where there is little room.

use leakline_report::units::plural;
use leakline_report::{Finding, Frame, NativeFrame};

use crate::phrases;

/// Of the user's frames, the innermost are shown.
const MOST_USERS: usize = 5;
const MOST_NATIVE: usize = 5;
/// How the names of functions begin that only pass on a request for memory.
const ALLOCATORS: [&str; 7] = ["mi_", "je_", "rjem_", "operator new", "std::", "alloc::", "gnu_cxx::"];

/// The rows to show for a finding, each list under its label, outermost first.
pub(crate) fn folded(finding: &Finding) -> impl Iterator<Item = (&'static str, Vec<String>)> {
    let started = finding.thread_started_by.iter().rfind(|frame| frame.library.is_none());
    let is_shown = |frame: &&Frame| finding.location.as_ref().is_some_and(|it| phrases::same_line(it, &frame.location));
    let started =
        started.filter(|frame| !is_shown(frame)).map(|frame| format!("started at {}", phrases::place(&frame.location)));
    let all = [
        ("stack", python(&finding.stack)),
        ("thread", started.into_iter().collect()),
        ("native", native(&finding.native_stack)),
    ];
    all.into_iter().filter(|(_, rows)| !rows.is_empty())
}

/// The user's frames and the last one, with each run of other frames as a count. Nothing if it adds no line to those
/// that a finding shows anyway.
fn python(frames: &[Frame]) -> Vec<String> {
    let users: Vec<usize> = (0..frames.len()).filter(|&at| frames[at].library.is_none()).collect();
    // A script's top level most often only calls `main`.
    let top_level = users.len() > 1 && frames[users[0]].location.function.is_none();
    let users = &users[users.len().saturating_sub(MOST_USERS).max(usize::from(top_level))..];
    let [first, _, ..] = users else { return Vec::new() };
    let (last, shown) = frames[*first..].split_last().unwrap_or((&frames[*first], &[]));
    let runs = shown.chunk_by(|one, next| one.library.is_some() && next.library.is_some());
    let row = |run: &[Frame]| match run.iter().filter_map(|it| it.library.as_deref()).find(|&it| it != "python") {
        _ if run[0].library.is_none() => phrases::place(&run[0].location),
        library => {
            format!("... {} in {}", plural(run.len() as u64, "frame"), library.unwrap_or("the standard library"))
        }
    };
    runs.map(row).chain([phrases::place(&last.location)]).collect()
}

/// The innermost calls, without the interpreter's and the allocator's. Those with no name are left out if others have one.
fn native(frames: &[NativeFrame]) -> Vec<String> {
    let is_interpreters =
        |frame: &NativeFrame| file_name(&frame.binary).trim_start_matches("lib").starts_with("python");
    let is_allocators = |frame: &NativeFrame| {
        let name = frame.function.as_deref().unwrap_or_default().trim_start_matches('_');
        ALLOCATORS.iter().any(|start| name.starts_with(start))
    };
    let mut own: Vec<&NativeFrame> = frames.iter().filter(|it| !is_interpreters(it) && !is_allocators(it)).collect();
    if own.iter().any(|frame| frame.function.is_some()) {
        own.retain(|frame| frame.function.is_some());
    }
    own[own.len().saturating_sub(MOST_NATIVE)..].iter().map(|frame| native_row(frame, true)).collect()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// "decode (codec.c:40)", or with what is known of that. `is_brief` leaves out a C++ function's parameters.
pub(crate) fn native_row(frame: &NativeFrame, is_brief: bool) -> String {
    let binary = file_name(&frame.binary);
    let Some(function) = &frame.function else { return format!("{binary}+{:#x}", frame.offset) };
    let function = if is_brief { without_brackets(function) } else { function.clone() };
    let place = frame.location.as_ref().map_or(binary.to_owned(), |it| format!("{}:{}", file_name(&it.file), it.line));
    format!("{function} ({place})")
}

fn without_brackets(name: &str) -> String {
    // Rust writes a trait's method as `<Type as Trait>::method`.
    let of_type =
        name.strip_prefix('<').and_then(|rest| Some((rest.split([' ', '<', '>']).next()?, rest.rsplit_once(">::")?.1)));
    let name = of_type.map_or_else(|| name.to_owned(), |(kind, method)| format!("{kind}::{method}"));
    let mut depth = 0usize;
    let is_outside = |character: &char| {
        let before = depth;
        depth = (depth + usize::from("<(".contains(*character))).saturating_sub(usize::from(">)".contains(*character)));
        before == 0 && depth == 0
    };
    name.chars().filter(is_outside).collect::<String>().replace("::::", "::")
}
