use leakline_report::Kind;
use ruff_python_ast::{AnyParameterRef, Expr};

use super::{Finder, Match, Rule};
use crate::flow::{Action, Event, Trace, is_new_tensor};
use crate::syntax;
use crate::usage::{Belief, Function, Outline};

const LABEL: &str = "adds an entry for each new key, and never hits";

pub(super) const RULE: Rule = Rule {
    name: "cache-keyed-on-tensor",
    kind: Some(Kind::Tensor),
    summary: "a cache with no bound is keyed on tensors",
    why: "Tensors, like most objects, hash by identity. A new tensor never hits the cache, even with equal values, \
          so every call adds an entry and keeps its key and result.",
    help: "Key the cache on plain values such as a shape, or bound it with `lru_cache(maxsize=...)`.",
    bad: r"
import functools

@functools.cache
def mask(lengths):
    return torch.arange(128) < lengths[:, None]

for x in loader:
    model(x, mask(x.ne(0).sum(1)))
",
    good: r"
import functools

@functools.lru_cache(maxsize=1)
def mask(lengths):
    return torch.arange(128) < lengths[:, None]

for x in loader:
    model(x, mask(x.ne(0).sum(1)))
",
    finders: &[Finder::Flow(find), Finder::Usage(find_by_use)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let decorated = |event: &Event<'a>| {
        let Action::CacheKey { function, key_born } = event.action else { return None };
        let is_new = trace
            .loops_around(event)
            .any(|steps| steps.takes_steps() && steps.start < key_born && Trace::recurs(event, steps));
        (is_new && !trace.sources.iter().any(|source| source.text.contains("cache_clear")))
            .then(|| Match::new(event.site, function.name.to_string(), LABEL))
    };
    let dicts = trace.growths(|_, store| {
        store.key.is_some_and(|key| {
            key.tensor().is_some_and(|tensor| !tensor.may_be_tuple && !tensor.is_unpacked && !tensor.is_numpy)
        })
    });
    let dicts = dicts.iter().filter(|growth| {
        !growth.ends_each_epoch && growth.store.key.is_some_and(|key| is_new_tensor(key, growth.steps))
    });
    trace.events.iter().filter_map(decorated).chain(dicts.map(|growth| Match::of_growth(growth, LABEL))).collect()
}

fn find_by_use<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let found = |function: &Function<'a>| {
        let def = function.def?;
        let cache = outline.standard_cache(def).filter(|_| !outline.has_text("cache_clear"))?;
        let takes = |class: &str| {
            def.parameters.iter().filter_map(AnyParameterRef::annotation).any(|it| syntax::last_name(it) == class)
        };
        let is_tensor_field = |expr: &&Expr| {
            expr.as_attribute_expr().is_some_and(|field| {
                let owner = field.value.as_name_expr().filter(|_| !syntax::is_self(&field.value));
                matches!(field.attr.as_str(), "device" | "shape")
                    && owner.is_some_and(|it| def.parameters.includes(&it.id))
            })
        };
        let takes_tensor = takes("Tensor") || syntax::expressions(&def.body).iter().any(is_tensor_field);
        // Even a bounded cache holds too much if its keys are whole models.
        let label = if takes("Module") {
            "keeps every model that it is given, up to its bound"
        } else {
            Some(LABEL).filter(|_| takes_tensor && syntax::unbounded_cache(def).is_some())?
        };
        Some(Match::new(outline.site_in(function, cache), def.name.to_string(), label).believed(Belief::Likely))
    };
    outline.functions().iter().filter_map(found).collect()
}
