use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::syntax;
use crate::usage::{Belief, Function, Outline};

pub(super) const RULE: Rule = Rule {
    name: "cache-on-method",
    kind: Some(Kind::Object),
    summary: "a cache on a method keeps its instances alive",
    why: "The cache belongs to the class, and `self` is part of each key. An instance that has called the method \
          cannot be freed, and neither can its tensors, until its entry is pushed out.",
    help: "Use `functools.cached_property`, keep the cache in an attribute, or cache a function of plain values.",
    bad: r"
import functools

class Posterior(nn.Module):
    @functools.cache
    def mean(self):
        return self.samples.mean(0)
",
    good: r"
import functools

class Posterior(nn.Module):
    @functools.cached_property
    def mean(self):
        return self.samples.mean(0)
",
    finders: &[Finder::Usage(find)],
};

fn find<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let found = |method: &Function<'a>| {
        let def = method.def.filter(|_| method.is_method && method.has_parameter("self"))?;
        let cache = outline.standard_cache(def)?;
        // Equal instances share one entry, and the members of an enumeration live for good anyway.
        let compares_by_value = syntax::functions(&method.class?.body).any(|other| other.name.as_str() == "__hash__");
        if compares_by_value || method.class_is(&["enum", "tuple", "singleton"]) || outline.has_text("cache_clear") {
            return None;
        }
        let is_unbounded = syntax::unbounded_cache(def).is_some();
        let belief = match (is_unbounded, outline.has_heavy_instances(method)) {
            (true, true) => Belief::Certain,
            // A program makes few data sets, and their bounded caches are meant to hold samples.
            (false, true) if !method.class_is(&["dataset"]) => Belief::Likely,
            (true, false) if outline.has_text("import torch") || outline.has_text("import numpy") => Belief::Likely,
            _ => return None,
        };
        let site = outline.site_in(method, cache);
        let label = if is_unbounded {
            "keeps every instance that calls it"
        } else {
            "keeps the latest instances that called it"
        };
        Some(Match::new(site, format!("{}.{}", method.class_name(), def.name), label).believed(belief))
    };
    outline.functions().iter().filter_map(found).collect()
}
