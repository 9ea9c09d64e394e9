use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace};

pub(super) const RULE: Rule = Rule {
    name: "modules-in-plain-list",
    kind: None,
    summary: "sub-modules are kept in a plain list",
    why: "A module registers only the sub-modules that are its attributes. Those in a plain list are missing from \
          `parameters()`, so they are never trained, zeroed, moved or saved.",
    help: "Use `nn.ModuleList`.",
    bad: r"
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(8, 8) for _ in range(3)]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
",
    good: r"
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |event: &Event<'a>| {
        let Action::UnregisteredModules(name) = event.action else { return None };
        Some(Match::note(event.site, format!("The modules in `self.{name}` are never trained or zeroed")))
    };
    trace.events.iter().filter_map(found).collect()
}
