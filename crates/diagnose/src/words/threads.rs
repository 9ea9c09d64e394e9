//! What a finding says of threads that pile up.

use leakline_recording::Threads;

use super::stacks;
use crate::blame;
use crate::judge::Cause;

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
    let named = threads.name.iter().map(|name| format!("is named `{name}`"));
    let facts: Vec<String> = named.chain(threads.target.iter().map(|target| format!("runs `{target}`"))).collect();
    if !facts.is_empty() {
        finding.why = format!("{} One of them {}.", finding.why, facts.join(" and "));
    }
    if let Some(library) = &finding.library {
        finding.help = format!(
            "{library} starts a thread for each object that this line makes. Make the object once and reuse it, or close each one when you are done with it."
        );
    }
}
