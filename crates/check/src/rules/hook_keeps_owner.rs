use leakline_report::Kind;
use ruff_python_ast::Expr;

use super::{Finder, Match, Rule};
use crate::syntax;
use crate::usage::{Belief, Call, Change, Function, Outline, Place, mentions, mentions_word};

pub(super) const RULE: Rule = Rule {
    name: "hook-keeps-owner",
    kind: Some(Kind::Cycle),
    summary: "a hook that is never removed keeps its owner and its tensors",
    why: "A hook lives as long as the module or the graph that it is on, and it keeps what it refers to. An object \
          that hooks a model therefore outlives its last use, and goes on storing tensors at every call of that model.",
    help: "Keep the handle and call `handle.remove()` when done, or let the hook refer to its owner through `weakref`.",
    bad: r"
class Extractor:
    def __init__(self, layer):
        layer.register_forward_hook(self.keep)

    def keep(self, module, inputs, output):
        self.features = output
",
    good: r"
class Extractor:
    def __init__(self, layer):
        self.handle = layer.register_forward_hook(self.keep)

    def keep(self, module, inputs, output):
        self.features = output

    def close(self):
        self.handle.remove()
",
    finders: &[Finder::Usage(find)],
};

fn find<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    if !outline.has_text("_hook") || outline.has_text("weakref") {
        return Vec::new();
    }
    let found = |call: &Call<'a>| {
        let (target, hook) = (call.receiver()?, call.node.arguments.args.first()?);
        let function = outline.functions().iter().find(|function| outline.is_registered_by(function, call));
        let label = if call.name() == "register_hook" {
            Some("makes a cycle through the graph").filter(|_| makes_cycle(outline, call, hook, function))?
        } else {
            let owner = outline.function_of(call.line);
            // A model that hooks its own layers goes when they do.
            let is_outsider =
                owner.class.is_some_and(|class| class.bases().iter().all(|base| syntax::last_name(base) == "object"))
                    && (owner.name() == "__init__"
                        || outline.callers(owner).any(|it| outline.function_of(it.line).name() == "__init__"));
            let mut made = outline.calls_named(owner.class_name()).iter().peekable();
            let is_made_once = made.peek().is_some() && made.all(|it| outline.repeats(it.line) == Belief::No);
            Some("keeps this object for as long as the module lives").filter(|_| {
                is_outsider && !is_made_once && function.is_some_and(|hook| stores_argument(outline, hook))
            })?
        };
        let site = outline.site(call.line, call.expr);
        Some(Match::new(site, site.spell(target), label).believed(Belief::Likely))
    };
    outline.hook_registrations().filter(|call| !outline.may_remove_hook(call)).filter_map(found).collect()
}

fn stores_argument<'a>(outline: &Outline<'a>, hook: &Function<'a>) -> bool {
    let is_tensor =
        |value: &Expr| mentions_word(value, &["output", "out", "input", "activation", "grad", "feature", "o"]);
    outline.changes_in(hook).any(|change| {
        outline.place(change.holder, change.line) == Place::Own && change.value().is_some_and(is_tensor)
            // One detached tensor, replaced at each call, costs little.
            && change.bound().is_none_or(|value| !mentions(value, "detach"))
    })
}

/// Whether a hook on a tensor refers to that tensor, or one on a graph's node to an object that keeps tensors.
fn makes_cycle<'a>(outline: &Outline<'a>, call: &Call<'a>, hook: &'a Expr, function: Option<&Function<'a>>) -> bool {
    let Some(target) = call.receiver() else { return false };
    let inner = function.filter(|function| !function.is_method).and_then(|function| function.def);
    let refers_to = |name: &str| match (hook, inner) {
        (Expr::Lambda(lambda), _) => {
            mentions(&lambda.body, name) && !lambda.parameters.as_ref().is_some_and(|own| own.includes(name))
        }
        (Expr::Name(_), Some(def)) => {
            !def.parameters.includes(name)
                && syntax::expressions(&def.body).iter().any(|it| syntax::last_name(it) == name)
        }
        _ => {
            let made = outline.changes_in(outline.function_of(call.line)).filter(|it| syntax::same(it.target, hook));
            made.filter_map(Change::bound).chain([hook]).any(|value| mentions(value, name))
        }
    };
    if syntax::last_name(target) == "grad_fn" {
        let tensor = target.as_attribute_expr().map_or("", |node| syntax::last_name(&node.value));
        // A bound method is how a sharding wrapper hooks a parameter's node, which lasts as long as the wrapper anyway.
        let is_bound_method = hook.is_attribute_expr();
        refers_to(tensor) || refers_to("self") && !is_bound_method
    } else {
        // A parameter lasts as long as its model anyway.
        target.is_name_expr()
            && refers_to(syntax::last_name(target))
            && outline.has_graph(target, call.line) >= Belief::Likely
    }
}
