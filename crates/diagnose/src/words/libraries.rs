//! What to say of a container that is a library's. The user can change only their own call.

use leakline_recording::{Call, Hop, Root};
use leakline_report::Library;

use super::advice::Words;
use crate::tracks::HolderTrack;
use crate::{blame, facts};

/// `is_at_fault` says that nothing in the user's call asks the library to keep this.
pub(super) fn words(track: &HolderTrack<'_>, name: &str, library: &Library, is_at_fault: bool, lets_go: bool) -> Words {
    let call = track.caught.and_then(|caught| caught.call.as_ref());
    let called = call
        .filter(|call| !call.name.starts_with('_'))
        .map_or_else(|| "call".to_owned(), |call| format!("`{}()`", call.name));
    let undo = call.and_then(facts::undoing).map(|method| format!("`{method}()`"));
    let keeper = track.caught.and_then(|caught| Some((caught, caught.stack.last()?.library.as_deref()?)));
    let is_hook = keeper.is_some_and(|(caught, package)| blame::under_hook(track, caught, package).is_some());
    match (call, undo) {
        _ if lets_go => Words::new(
            format!("{name} is a backlog in {library}: items are added faster than they are taken out."),
            "Hand over work only as fast as it is done: wait for earlier results before you add more.",
        ),
        _ if is_hook => Words::new(
            format!("{library} has put a hook on your model, which adds to {name} at every pass."),
            "Make the object that sets the hook only when you need it, and remove its hooks when you are done.",
        ),
        _ if is_at_fault => Words::new(
            format!(
                "{library} adds to {name} by itself. Nothing in your call asks for that, so it is most likely the library's fault."
            ),
            format!("Try a newer release, or report it with this stack. Until then, {}.", stopgap(track)),
        ),
        (Some(Call { kept_parameter: Some(parameter), .. }), undo) => Words::new(
            format!("{library} keeps an entry in {name} for each new `{parameter}` that you pass to {called}."),
            match undo {
                Some(undo) => format!("Call {undo} when you are done with each, or pass the same few values again."),
                None => format!(
                    "Pass the same few values again, or look in the documentation of {} for a limit or a way to drop them.",
                    library.name
                ),
            },
        ),
        (_, Some(undo)) => Words::new(
            format!("{library} adds to {name} at each {called}, and keeps that until it is told to let go."),
            format!("Call {undo} when you are done with it."),
        ),
        (Some(call), None) if facts::asks_to_keep(call) => Words::new(
            format!("{library} keeps what each {called} gives it, in {name}."),
            format!("Make this call once, or look in the documentation of {} for a way to undo it.", library.name),
        ),
        _ => Words::new(
            format!(
                "{name} belongs to {library}, and gains more each time that this line runs. That may be a cache or a leak."
            ),
            format!(
                "Look in the documentation of {} for a way to limit or release it, or try a newer release. Until then, {}.",
                library.name,
                stopgap(track)
            ),
        ),
    }
}

fn stopgap(track: &HolderTrack<'_>) -> String {
    let holder = track.holder;
    let is_local = matches!(holder.path.root, Root::Frame { .. }) && holder.is_in_users_reach;
    match holder.path.hops.first().and_then(Hop::name).filter(|_| is_local) {
        Some(variable) => format!("make a new `{variable}` now and then"),
        None => "do this work in a process that is restarted now and then".to_owned(),
    }
}
