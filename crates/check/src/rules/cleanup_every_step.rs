use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace};

pub(super) const RULE: Rule = Rule {
    name: "cleanup-every-step",
    kind: None,
    summary: "`empty_cache()` or `gc.collect()` runs at every step",
    why: "Neither frees a tensor that something still refers to, so neither cures a leak, and both slow every \
          step.",
    help: "Remove the call; `leakline run` finds what holds the memory.",
    bad: r"
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    torch.cuda.empty_cache()
",
    good: r"
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |event: &Event<'a>| {
        let Action::Call(name @ ("empty_cache" | "collect")) = event.action else { return None };
        let steps = trace.loops_around(event).next().filter(|steps| steps.takes_steps())?;
        let is_unconditional = event.setting.guards.iter().all(|&tested| tested < steps.start);
        is_unconditional.then(|| {
            Match::note(event.site, format!("`{name}()` slows every step and frees nothing that is still referred to"))
        })
    };
    trace.events.iter().filter_map(found).collect()
}
