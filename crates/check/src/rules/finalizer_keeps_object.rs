use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::syntax;
use crate::usage::{Belief, Call, Outline};

pub(super) const RULE: Rule = Rule {
    name: "finalizer-keeps-object",
    kind: Some(Kind::Object),
    summary: "a clean-up callback keeps its object until the process exits",
    why: "`atexit.register` and `weakref.finalize` hold their callback, and a bound method holds `self`. The object \
          and its tensors can then never be freed.",
    help: "Pass a function and only what it needs, as in `weakref.finalize(self, close, self.file)`.",
    bad: r#"
import weakref

class Engine:
    def __init__(self, model):
        self.model, self.log = model, open("log", "w")
        weakref.finalize(self, self.close)
"#,
    good: r#"
import weakref

class Engine:
    def __init__(self, model):
        self.model, self.log = model, open("log", "w")
        weakref.finalize(self, self.log.close)
"#,
    finders: &[Finder::Usage(find)],
};

fn find<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let found = |call: &Call<'a>| {
        let (arguments, function) = (&*call.node.arguments.args, outline.function_of(call.line));
        let (callback, belief) = match outline.imported_name(&call.node.func)?.as_str() {
            "weakref.finalize" if syntax::is_self(arguments.first()?) => (arguments.get(1)?, Belief::Certain),
            // Many programs make only one such object.
            "atexit.register" if !outline.has_text("unregister") && outline.has_heavy_instances(function) => {
                (arguments.first()?, Belief::Likely)
            }
            _ => return None,
        };
        let method = callback.as_attribute_expr().filter(|method| syntax::is_self(&method.value))?;
        let is_unbound = outline
            .functions()
            .iter()
            .any(|other| other.name() == method.attr.as_str() && !other.has_parameter("self"));
        let site = outline.site(call.line, call.expr);
        (!is_unbound).then(|| Match::new(site, site.spell(callback), "keeps `self` alive for good").believed(belief))
    };
    if !outline.has_text("atexit") && !outline.has_text("finalize") {
        return Vec::new();
    }
    ["finalize", "register"].iter().flat_map(|name| outline.calls_named(name)).filter_map(found).collect()
}
