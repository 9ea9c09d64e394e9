use leakline_report::Kind;
use ruff_python_ast::Expr;

use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace, calls};
use crate::syntax;
use crate::usage::{Belief, Call, Outline, Place, has_word, mentions};

pub(super) const RULE: Rule = Rule {
    name: "repeated-hook",
    kind: Some(Kind::Tensor),
    summary: "a hook is registered again and again",
    why: "The module keeps every hook until its handle is removed; dropping the handle does not do that. Each hook \
          keeps what it refers to, and all of them run at every step.",
    help: "Register the hook once, or call `handle.remove()` when done with it.",
    bad: r"
model = nn.Linear(8, 8)
for x in loader:
    model.register_forward_hook(capture)
    model(x)
",
    good: r"
model = nn.Linear(8, 8)
for x in loader:
    handle = model.register_forward_hook(capture)
    model(x)
    handle.remove()
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |event: &Event<'a>| {
        let Action::RegisterHook { module, target, method } = event.action else { return None };
        trace.steps_around(event, trace.heap[module].created)?;
        if calls(trace.alongside(event), &["remove"]) || trace.may_call_unseen("remove") {
            return None;
        }
        Some(Match::new(event.site, hooks_of(&event.site.spell(target), method), "adds one more hook at every step"))
    };
    trace.events.iter().filter_map(found).collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    if !outline.has_text("_hook") {
        return Vec::new();
    }
    let found = |call: &Call<'a>| {
        let target = call.receiver()?;
        let function = outline.function_of(call.line);
        let is_handed_on = outline.returned(function).any(|(line, value)| {
            line.id == call.line.id
                || outline.changes_in(function).any(|it| it.line.id == call.line.id && mentions(value, it.name()))
        });
        if is_handed_on
            || outline.may_remove_hook(call)
            || call.line.stmt.is_with_stmt()
            || !outlasts_call(outline, call, target)
        {
            return None;
        }
        let belief = match outline.repeats(call.line) {
            // A function that hooks a model and then runs it means the hook for that one run.
            Belief::Unknown if runs_model(outline, call) => Belief::Likely,
            // A name such as `add_forward_hook` says what it sets up, not how often it is called.
            Belief::Likely if has_word(function.name(), &["hook"]) => Belief::Unknown,
            _ if is_guarded_by_record(outline, call) => Belief::No,
            Belief::Certain if !outline.conditions(call.line).is_empty() => Belief::Likely,
            belief => belief,
        };
        let site = outline.site(call.line, call.expr);
        let holder = hooks_of(&site.spell(target), call.name());
        (belief >= Belief::Likely)
            .then(|| Match::new(site, holder, "adds one more hook at every call").believed(belief))
    };
    outline.hook_registrations().filter_map(found).collect()
}

/// Whether what gets the hook is older than the call. A tensor's hook goes with the tensor, unless that is a parameter.
fn outlasts_call<'a>(outline: &Outline<'a>, call: &Call<'a>, target: &'a Expr) -> bool {
    let loops = outline.around(call.line).filter_map(|outer| outer.stmt.as_for_stmt());
    let source = loops.filter(|each| mentions(&each.target, syntax::last_name(target))).map(|each| &*each.iter).next();
    if call.name() == "register_hook" {
        return matches!(
            syntax::last_name(source.unwrap_or(target)),
            "weight" | "bias" | "parameters" | "named_parameters"
        );
    }
    let is_made_here = |name: &Expr| {
        let mut changes = outline.changes_in(outline.function_of(call.line));
        name.is_name_expr()
            && outline.place(name, call.line) == Place::Local
            && changes.any(|change| {
                let maker = change.bound().filter(|value| value.is_call_expr()).map_or("get", syntax::last_name);
                change.name() == syntax::last_name(name) && !has_word(maker, &["get", "getattr", "find", "dict"])
            })
    };
    !ruff_python_ast::helpers::any_over_expr(source.unwrap_or(target), is_made_here)
}

/// Whether a test reads something that the function also writes, as it does to remember what has a hook already.
fn is_guarded_by_record<'a>(outline: &Outline<'a>, call: &Call<'a>) -> bool {
    let conditions = outline.conditions(call.line);
    let mut changes =
        outline.changes_in(outline.function_of(call.line)).filter(|change| change.line.id >= call.line.id);
    changes.any(|change| conditions.iter().any(|(test, _)| mentions(test, change.name())))
}

fn runs_model(outline: &Outline, registration: &Call) -> bool {
    let function = outline.function_of(registration.line);
    !outline.lines_of(function).any(|line| outline.is_long_loop(line))
        && outline.calls().iter().any(|call| {
            call.line.function == registration.line.function
                && call.line.id > registration.line.id
                && matches!(call.name(), "model" | "net" | "module" | "forward" | "self" | "backward")
        })
}

/// `model._forward_hooks` for `model.register_forward_hook`.
fn hooks_of(target: &str, method: &str) -> String {
    let hooks = method.replace("register_hook", "_backward_hook").replace("register", "").replace("_full", "");
    format!("{target}.{hooks}s")
}
