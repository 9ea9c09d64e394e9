use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Form, Guard, Over, Role, Size, Trace, Write};
use crate::syntax;
use crate::usage::{Belief, Change, Outline, Place};

const LABEL: &str = "adds rows at every step, and nothing removes them";

pub(super) const RULE: Rule = Rule {
    name: "unbounded-cat",
    kind: Some(Kind::Tensor),
    summary: "a tensor is concatenated onto at every step",
    why: "The tensor gains rows at every step and never loses any. Each `cat` also copies all of it, so the peak \
          is twice its size and the steps get slower.",
    help: "Keep only the rows that are used, as in `torch.cat([seen[-window:], new])`, or a running statistic.",
    bad: r"
seen = torch.empty(0, 10)
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    seen = torch.cat([seen, model(x).detach()])
",
    good: r"
seen = torch.empty(0, 10)
for x, y in loader:
    loss = criterion(model(x), y)
    loss.backward()
    seen = torch.cat([seen[-512:], model(x).detach()])
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let grows = |(event, write): &(&Event, Write)| {
        let created = trace.heap[trace.heap[write.slot].owner].created;
        let Some(steps) = trace.steps_around(event, created) else { return false };
        let is_restarted = trace.alongside(event).iter().any(|other| {
            let Action::Write(reset) = other.action else { return false };
            reset.slot == write.slot
                && reset.form != Form::Concatenation
                && !other.setting.is_guarded(Guard::Missing, steps)
        });
        // Gathering the results of one evaluation pass is bounded and meant.
        let is_endless = steps.trains || steps.over == Over::Assumed || event.setting.role == Role::Forward;
        let is_remade = trace.loops_around(event).any(|outer| outer.start < created);
        is_endless
            && !is_restarted
            && !is_remade
            && !event.setting.is_guarded(Guard::Periodic, steps)
            && !trace.may_be_reset_unseen(write.target)
    };
    let is_bulky = |write: &Write| write.value.tensor().is_some_and(|tensor| tensor.size >= Size::Unknown);
    trace
        .writes()
        .filter(|(_, write)| write.form == Form::Concatenation && is_bulky(write))
        .filter(grows)
        .map(|(event, write)| Match::of_write(event, &write, LABEL))
        .collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let grows = |change: &&Change<'a>| {
        let function = outline.function_of(change.line);
        let may_cut = |other: &&Change<'a>| {
            other.may_remove()
                && outline.function_of(other.line).name() != "__init__"
                && !outline.initialises(other, change)
        };
        change.value().is_some_and(|value| syntax::concatenated_onto(change.target, value).is_some())
            && outline.place(change.holder, change.line) == Place::Own
            && !change.target.is_subscript_expr()
            && !function.class_is(&["cache", "evaluator", "builder", "layer"])
            // torchmetrics resets what was declared to it.
            && outline.calls_named("add_state").is_empty()
            && outline.is_done_at_each_call(change.line)
            && !outline.is_limited(change)
            && !outline.changes_like(change).iter().any(may_cut)
    };
    let growing = outline.changes().iter().filter(grows);
    growing.map(|change| Match::of_change(outline, change, LABEL).believed(Belief::Likely)).collect()
}
