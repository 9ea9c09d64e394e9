use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Form, Trace};
use crate::usage::{KeptAs, Outline};

const LABEL: &str = "extends the graph of the previous value";

pub(super) const RULE: Rule = Rule {
    name: "graph-in-statistic",
    kind: Some(Kind::Graph),
    summary: "a value is updated from itself with gradients enabled",
    why: "The new value's graph includes the old value's, so one graph grows for the whole run while the tensor's \
          size stays the same. Updates in place, such as `add_` or `buffer[i] = x`, do this too.",
    help: "Update it under `torch.no_grad()`, or detach what goes into it.",
    bad: r#"
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return x - self.mean
"#,
    good: r#"
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
        return x - self.mean
"#,
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    trace
        .chains(|write| write.form == Form::Update)
        .iter()
        .map(|(event, write)| Match::of_write(event, write, LABEL))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    Match::of_kept_graphs(outline, KeptAs::Statistic, LABEL)
}
