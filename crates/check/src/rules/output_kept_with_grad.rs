use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::Trace;
use crate::usage::{KeptAs, Outline};

const LABEL: &str = "keeps this step's activations alive";

pub(super) const RULE: Rule = Rule {
    name: "output-kept-with-grad",
    kind: Some(Kind::Graph),
    summary: "outputs are stored with gradients enabled",
    why: "`model.eval()` does not turn gradients off. Each stored output keeps all the activations of its forward \
          pass, because no `backward()` frees them; `.cpu()` does not cut that link.",
    help: "Run the loop under `torch.no_grad()`, or store `.detach()`.",
    bad: r"
def predict(model, loader):
    model.eval()
    outputs = []
    for x in loader:
        outputs.append(model(x).cpu())
    return torch.cat(outputs)
",
    good: r"
@torch.no_grad()
def predict(model, loader):
    model.eval()
    outputs = []
    for x in loader:
        outputs.append(model(x).cpu())
    return torch.cat(outputs)
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let growths = trace.growths(|_, store| store.value.has_graph());
    growths
        .iter()
        .filter(|growth| !growth.steps.trains && !trace.graph_may_be_needed(growth.store.slot, growth.steps))
        .map(|growth| Match::of_growth(growth, LABEL))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    Match::of_kept_graphs(outline, KeptAs::Output, LABEL)
}
