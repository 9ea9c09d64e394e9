//! What a finding says of threads that pile up.

use leakline_recording::{Caught, Threads};

use super::stacks;
use crate::judge::Cause;
use crate::{blame, facts};

pub(crate) fn describe(threads: &Threads, cause: &mut Cause<'_>) {
    let process = cause.process;
    let starter = threads.started.iter().rev().map_while(|frame| frame.library.as_deref()).find(|&it| it != "python");
    cause.set_keeper(starter);
    let finding = &mut cause.finding;
    finding.thread_started_by = stacks::frames(process, &threads.started);
    if let Some(line) = blame::users_frame(&threads.started) {
        (finding.location, finding.called_from) = (Some(process.locate(line)), None);
        finding.label = Some("starts threads that never end".to_owned());
    }
    if cause.holders.is_empty() || finding.holder.is_none() {
        let running = threads.target.as_ref().map(|target| format!(" that run {target}()")).unwrap_or_default();
        (finding.holder, finding.library_location, finding.proof) = (Some(format!("threads{running}")), None, None);
        (finding.stack, finding.native_stack) = Default::default();
    }
    let named = threads.name.iter().map(|name| format!("is named `{name}`"));
    let facts: Vec<String> = named.chain(threads.target.iter().map(|target| format!("runs `{target}`"))).collect();
    if !facts.is_empty() {
        finding.why = format!("{} One of them {}.", finding.why, facts.join(" and "));
    }
    let start = finding.thread_started_by.iter().rposition(|frame| frame.library.is_none());
    let is_at_start = |caught: &&Caught| {
        blame::users_frame(&caught.stack).map(|it| it.line) == start.map(|at| threads.started[at].line)
    };
    let undo =
        process.stream.caught.iter().filter(is_at_start).find_map(|caught| facts::undoing(caught.call.as_ref()?));
    if let Some((library, undo)) = finding.library.as_ref().zip(undo) {
        finding.help =
            format!("{library} starts a thread at each such call. Call `{undo}()` when you are done with it.");
    } else if let Some(library) = &finding.library {
        finding.help = format!(
            "{library} starts a thread for each object that this line makes. Make the object once and reuse it, or close each one when you are done with it."
        );
    }
}
