use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace, calls};

pub(super) const RULE: Rule = Rule {
    name: "peak-used-as-level",
    kind: None,
    summary: "`max_memory_allocated()` is used to follow memory",
    why: "It gives the highest value so far, so it never falls, and it stays flat until a leak outgrows the first \
          step's peak.",
    help: "Use `memory_allocated()`, or call `reset_peak_memory_stats()` at each step.",
    bad: r"
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    print(torch.cuda.max_memory_allocated())
",
    good: r"
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    print(torch.cuda.memory_allocated())
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let is_tracked = |event: &&Event| {
        matches!(event.action, Action::Call("max_memory_allocated"))
            && trace.steps_around(event, 0).is_some()
            && !calls(trace.alongside(event), &["reset_peak_memory_stats"])
    };
    trace
        .events
        .iter()
        .filter(is_tracked)
        .map(|event| {
            Match::note(event.site, "`max_memory_allocated()` is the peak so far, not the memory in use".into())
        })
        .collect()
}
