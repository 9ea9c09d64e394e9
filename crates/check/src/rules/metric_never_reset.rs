use leakline_report::Kind;
use ruff_python_ast::Expr;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Class, Event, LIST_METRICS, Over, Trace, releases};
use crate::syntax;
use crate::usage::{Belief, Call, Change, Outline};

const LABEL: &str = "stores this batch's predictions and targets";

pub(super) const RULE: Rule = Rule {
    name: "metric-never-reset",
    kind: Some(Kind::Tensor),
    summary: "a metric that stores its inputs is never reset",
    why: "Metrics such as AUROC and average precision keep every prediction and target until `reset()`. Calling \
          the metric for one batch's value adds to that store too.",
    help: "Call `reset()` after `compute()`, or pass `thresholds=` for a state of constant size.",
    bad: r"
from torchmetrics.classification import BinaryAUROC

auroc = BinaryAUROC()
for epoch in range(epochs):
    for x, y in loader:
        auroc.update(model(x).detach(), y)
    print(auroc.compute())
",
    good: r"
from torchmetrics.classification import BinaryAUROC

auroc = BinaryAUROC()
for epoch in range(epochs):
    for x, y in loader:
        auroc.update(model(x).detach(), y)
    print(auroc.compute())
    auroc.reset()
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |event: &Event<'a>| {
        let Action::UpdateMetric { metric, holder } = event.action else { return None };
        let object = &trace.heap[metric];
        let steps = trace.steps_around(event, object.created)?;
        let outermost = trace.loops_around(event).last()?;
        // One evaluation pass needs all of its inputs.
        let outlives_a_pass = object.created < outermost.start
            && (steps.trains || steps.over == Over::Assumed || outermost.start < steps.start);
        let events = trace.alongside(event);
        // Lightning resets a metric that is passed to `self.log`.
        let escapes = events.iter().any(|other| matches!(other.action, Action::Escape(escaped) if escaped == metric));
        let is_reset = releases(events, metric)
            || escapes
            || trace.may_be_reset_unseen(holder)
            || trace.may_call_unseen_on("reset", |alias| !alias.is_attribute_expr());
        (matches!(object.class, Class::Metric { keeps_inputs: true })
            && outlives_a_pass
            && !is_reset
            && !trace.may_escape_unseen(holder))
        .then(|| Match::new(event.site, event.site.spell(holder), LABEL))
    };
    trace.events.iter().filter_map(found).collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let keeps_inputs = |made: &Change| {
        let Some(mut value) = made.bound() else { return false };
        while let Some((metric, "to" | "cuda", _)) = syntax::method_call(value) {
            value = metric;
        }
        let call = value.as_call_expr().filter(|call| call.arguments.find_keyword("thresholds").is_none());
        let class = call.and_then(|call| outline.imported_name(&call.func)).unwrap_or_default();
        class.starts_with("torchmetrics.")
            && LIST_METRICS.iter().any(|part| syntax::last_name(value).contains(part))
            && outline.repeats(made.line) == Belief::No
    };
    let found = |call: &Call<'a>| {
        let metric = if call.name() == "update" { call.receiver()? } else { &call.node.func };
        // Lightning resets a metric that is passed to `self.log`.
        let holds_metric = |argument: &Expr| syntax::parts(argument).into_iter().any(|part| syntax::same(part, metric));
        let is_passed = |other: &Call| other.node.arguments.args.iter().any(holds_metric);
        let site = outline.site(call.line, call.expr);
        (metric.is_attribute_expr()
            && outline.changes_to(syntax::last_name(metric)).any(keeps_inputs)
            && outline.repeats(call.line) >= Belief::Likely
            && !outline.calls().iter().any(is_passed))
        .then(|| Match::new(site, site.spell(metric), LABEL).believed(Belief::Likely))
    };
    let may_forget = outline.has_text("torchmetrics") && !outline.has_text(".reset(");
    if may_forget { outline.calls().iter().filter_map(found).collect() } else { Vec::new() }
}
