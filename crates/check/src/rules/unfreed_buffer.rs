use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace};
use crate::syntax;

pub(super) const RULE: Rule = Rule {
    name: "unfreed-buffer",
    kind: Some(Kind::Native),
    summary: "native memory is allocated at every step and never freed",
    why: "Python does not own memory that comes from `malloc` through ctypes. Dropping the pointer, or an array \
          that wraps it, frees nothing.",
    help: "Call the library's `free` after the last use, or use `ctypes.create_string_buffer`.",
    bad: r"
import ctypes

libc = ctypes.CDLL(None)
for x in loader:
    pointer = libc.malloc(1 << 20)
",
    good: r"
import ctypes

libc = ctypes.CDLL(None)
for x in loader:
    pointer = libc.malloc(1 << 20)
    libc.free(pointer)
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    // `free` may be handed to a finalizer rather than called, so any mention of it counts.
    let mentions_free = || {
        trace
            .sources
            .iter()
            .flat_map(|source| syntax::expressions(&source.body))
            .any(|expr| syntax::last_name(expr).contains("free"))
    };
    let found = |event: &Event<'a>| {
        let Action::Allocate(call) = event.action else { return None };
        trace.steps_around(event, 0).filter(|_| !mentions_free())?;
        Some(Match::new(event.site, event.site.spell(call), "nothing frees this"))
    };
    trace.events.iter().filter_map(found).collect()
}
