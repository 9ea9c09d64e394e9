use leakline_report::Kind;
use ruff_python_ast::Expr;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace};
use crate::syntax;
use crate::usage::{Belief, Call, Change, Outline, has_word, mentions_word};

const LABEL: &str = "saves every batch that it yields";

pub(super) const RULE: Rule = Rule {
    name: "cycle-over-loader",
    kind: Some(Kind::Tensor),
    summary: "`itertools.cycle` keeps every batch",
    why: "`cycle` saves each element so that it can replay them, so it ends up holding the whole data set. Later \
          epochs also repeat the first one's order and augmentations.",
    help: "Start the loader again instead: `while True: yield from loader`.",
    bad: r"
import itertools

batches = itertools.cycle(torch.utils.data.DataLoader(dataset))
",
    good: r"
def endless(loader):
    while True:
        yield from loader

batches = endless(torch.utils.data.DataLoader(dataset))
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |event: &Event<'a>| {
        let Action::CycleLoader(call) = event.action else { return None };
        Some(Match::new(event.site, event.site.spell(call), LABEL))
    };
    trace.events.iter().filter_map(found).collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let is_loader = |expr: &Expr| {
        mentions_word(expr, &["loader", "dataloader", "trainloader", "dl", "generator", "dataset"])
            && !expr.is_list_expr()
    };
    let found = |call: &Call<'a>| {
        let cycled = call.node.arguments.args.first()?;
        let mut made_by = outline.changes_to(syntax::last_name(cycled)).filter_map(Change::bound);
        let is_over_batches = if cycled.is_call_expr() && !matches!(syntax::last_name(cycled), "iter" | "enumerate") {
            names_one_loader(cycled)
        } else {
            is_loader(cycled) && !syntax::last_name(cycled).ends_with('s')
                || made_by
                    .any(|value| value.is_call_expr() && has_word(syntax::last_name(value), &["loader", "dataloader"]))
        };
        let site = outline.site(call.line, call.expr);
        (is_over_batches && outline.imported_name(&call.node.func)? == "itertools.cycle")
            .then(|| Match::new(site, site.spell(call.expr), LABEL).believed(Belief::Likely))
    };
    // `it, copy = tee(it)` in an endless loop is `cycle` by another name.
    let teed = |call: &Call<'a>| {
        let source = call.node.arguments.args.first()?;
        let is_kept = syntax::targets(call.line.stmt).into_iter().any(|target| syntax::same(target, source));
        let site = outline.site(call.line, call.expr);
        (is_kept && outline.around(call.line).any(|outer| outer.stmt.is_while_stmt()))
            .then(|| Match::new(site, site.spell(call.expr), LABEL).believed(Belief::Likely))
    };
    if !outline.has_text("itertools") {
        return Vec::new();
    }
    let cycles = outline.calls_named("cycle").iter().filter_map(found);
    cycles.chain(outline.calls_named("tee").iter().filter_map(teed)).collect()
}

fn names_one_loader(call: &Expr) -> bool {
    syntax::last_name(call).to_ascii_lowercase().ends_with("loader")
}
