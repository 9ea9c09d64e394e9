use leakline_report::Kind;
use ruff_python_ast::Expr;
use ruff_python_ast::helpers::any_over_expr;
use ruff_text_size::Ranged;

use super::{Finder, Match, Rule};
use crate::syntax;
use crate::usage::{Belief, Change, Edit, Outline, Place, ends_in_word, has_word, mentions, mentions_word};

pub(super) const RULE: Rule = Rule {
    name: "state-never-removed",
    kind: Some(Kind::Object),
    summary: "an entry for each request, track or input is never removed",
    why: "Each new key adds an entry, and the container lasts as long as the server or the stream does. Nothing in \
          this file takes an entry out when its request or track has ended.",
    help: "Remove the entry when its work ends, in a `finally` block, or bound the container.",
    bad: r"
class Server:
    def __init__(self):
        self.audio, self.states = {}, {}

    def synthesize(self, request_id, text):
        self.states[request_id] = self.encoder(text)
        self.audio[request_id] = self.decoder(self.states[request_id])
        return self.audio.pop(request_id)
",
    good: r"
class Server:
    def __init__(self):
        self.audio, self.states = {}, {}

    def synthesize(self, request_id, text):
        self.states[request_id] = self.encoder(text)
        self.audio[request_id] = self.decoder(self.states.pop(request_id))
        return self.audio.pop(request_id)
",
    finders: &[Finder::Usage(find)],
};

/// Things that come and go for as long as a process runs.
#[rustfmt::skip]
const PASSING: &[&str] = &[
    "request", "req", "session", "track", "tracker", "stream", "client", "connection", "conn", "conversation", "job",
    "trace", "prompt", "message", "frame", "video", "episode",
];
/// Names and calls that give a key which is never seen again.
const UNIQUE: &[&str] = &["uuid", "rid", "sid", "secrets"];
/// What a cache's key is made of, when there is no end to the keys.
const OPEN_ENDED: &[&str] = &["path", "url", "text", "prompt", "sentence", "query", "hash"];

fn find<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let mut matches: Vec<Match> = Vec::new();
    for change in outline.changes() {
        let Some(belief) = has_endless_entries(outline, change) else { continue };
        let Some(removers) = outline.removers_of_lasting(change) else { continue };
        // A `reset` that only a user calls does nothing for a stream that goes on.
        let is_kept = |remover: &&Change<'a>| !removes_entries(remover) || outline.is_reset_by_hand(remover);
        let repeats = outline.repeats(change.line) != Belief::No || registers_self(outline, change);
        let found = Match::of_change(outline, change, "adds an entry each time, and nothing removes it");
        if repeats
            && removers.iter().all(is_kept)
            && !outline.is_limited(change)
            && !matches.iter().any(|earlier| earlier.holder == found.holder)
        {
            matches.push(found.believed(belief));
        }
    }
    matches
}

/// Whether a change adds something new each time, for as long as the process runs.
fn has_endless_entries<'a>(outline: &Outline<'a>, change: &Change<'a>) -> Option<Belief> {
    // A container that is a parameter lasts only if it is that parameter's default.
    let is_appended_to_parameter = matches!(change.edit, Edit::Append { .. })
        && change.holder.is_name_expr()
        && outline.function_of(change.line).has_parameter(change.name());
    if is_appended_to_parameter || registers_self(outline, change) {
        return Some(Belief::Likely);
    }
    let key = key_of(change).filter(|_| outline.place(change.holder, change.line) != Place::Local)?;
    if names_passing_thing(outline, change, key) {
        let is_forgotten = change.holder.is_attribute_expr() && has_tidy_sibling(outline, change, key);
        return Some(if is_forgotten { Belief::Certain } else { Belief::Likely });
    }
    // A data set has as many keys as samples.
    let function = outline.function_of(change.line);
    let is_for_each_sample =
        function.name() == "__getitem__" && function.class_is(&["dataset"]) && has_word(change.name(), &["cache"]);
    (is_for_each_sample
        || counts_frames(outline, change, key)
        || is_cache(outline, change) && is_open_ended(outline, change, key))
    .then_some(Belief::Likely)
}

/// Trimming the list of one request, as `del seen[key][0]` does, leaves that request's entry in place.
fn removes_entries(change: &Change) -> bool {
    let is_whole = std::ptr::eq(change.target, change.holder);
    let is_entry = change.target.as_subscript_expr().is_some_and(|item| item.value.range() == change.holder.range());
    is_whole || is_entry && change.line.stmt.is_delete_stmt()
}

/// `Volume.instances.append(self)` in a constructor.
fn registers_self<'a>(outline: &Outline<'a>, change: &Change<'a>) -> bool {
    let function = outline.function_of(change.line);
    function.name() == "__init__"
        && change.bound().is_none()
        && change.value().is_some_and(|value| value.is_name_expr() && syntax::last_name(value) == "self")
        && (outline.has_text("import torch") || outline.has_heavy_instances(function))
}

/// Whether a function looks a key up before it computes and stores the value. A process loads only a few models.
fn is_cache<'a>(outline: &Outline<'a>, change: &Change<'a>) -> bool {
    const MODELS: &[&str] = &["model", "pretrained", "tokenizer", "module", "client", "logger", "config"];
    let is_guarded = outline.conditions(change.line).iter().any(|(test, _)| mentions(test, change.name()))
        || outline.around(change.line).any(|outer| outer.stmt.is_try_stmt())
        || outline
            .calls_in(outline.function_of(change.line))
            .any(|call| call.name() == "get" && call.receiver().is_some_and(|dict| syntax::same(dict, change.holder)));
    let is_for_model = has_word(change.name(), MODELS)
        || change.value().is_some_and(|value| {
            mentions_word(value, &["load", "pretrained"])
                || ends_in_word(syntax::last_name(value), MODELS) && !value.is_subscript_expr()
        });
    let holds_tensors =
        is_guarded && outline.has_text("import torch") && outline.repeats(change.line) >= Belief::Likely;
    (has_word(change.name(), &["cache", "cached", "memo"]) || holds_tensors) && !is_for_model
}

/// `self.observations[self.age] = box`.
fn counts_frames<'a>(outline: &Outline<'a>, change: &Change<'a>, key: &'a Expr) -> bool {
    let counts = |other: &Change| other.line.stmt.as_aug_assign_stmt().is_some_and(|step| step.value.is_literal_expr());
    key.is_attribute_expr()
        && has_word(syntax::last_name(key), &["age", "frame", "time", "step", "count", "counter"])
        && outline.changes_to(syntax::last_name(key)).any(counts)
        && outline.is_done_at_each_call(change.line)
}

fn key_of<'a>(change: &Change<'a>) -> Option<&'a Expr> {
    let key = match (change.edit, change.target) {
        (Edit::Insert { key, .. }, _) => key,
        (Edit::Append { .. }, Expr::Subscript(item)) => &item.slice,
        (Edit::Append { .. }, Expr::Call(default)) => default.arguments.args.first()?,
        (Edit::Append { value }, _) if syntax::last_name(value).ends_with("id") => value,
        _ => return None,
    };
    (!key.is_literal_expr()).then_some(key)
}

/// The key, and what its function assigns to it.
fn spellings<'a>(outline: &Outline<'a>, change: &Change<'a>, key: &'a Expr) -> Vec<&'a Expr> {
    let mut spellings = vec![key];
    for earlier in outline.changes_in(outline.function_of(change.line)).rev() {
        if earlier.target.is_name_expr() && spellings.iter().any(|spelling| mentions(spelling, earlier.name())) {
            spellings.extend(earlier.bound());
        }
    }
    spellings
}

fn names_passing_thing<'a>(outline: &Outline<'a>, change: &Change<'a>, key: &'a Expr) -> bool {
    let is_id = |part: &Expr| match (part, syntax::last_name(part)) {
        (Expr::Attribute(field), "id" | "uid") => has_word(syntax::last_name(&field.value), PASSING),
        (_, name) => has_word(name, &["id", "identifier", "uid"]) && has_word(name, PASSING),
    };
    any_over_expr(key, is_id)
        || key.is_name_expr()
            && ends_in_word(syntax::last_name(key), &["request", "req", "session", "job", "websocket"])
        || spellings(outline, change, key).into_iter().any(|spelling| mentions_word(spelling, UNIQUE))
}

fn is_open_ended<'a>(outline: &Outline<'a>, change: &Change<'a>, key: &'a Expr) -> bool {
    let is_identity = |part: &Expr| {
        let of = part.as_call_expr().and_then(|call| call.arguments.args.first());
        // There are only so many functions and classes.
        matches!(syntax::last_name(part), "id" | "hash")
            && of.is_some_and(|it| !mentions_word(it, &["fn", "func", "function", "kernel", "cls", "module"]))
    };
    let is_digest = |part: &Expr| is_identity(part) || matches!(syntax::last_name(part), "hexdigest" | "data_ptr");
    // A tensor hashes by identity.
    let parameter = outline.function_of(change.line).def.and_then(|def| def.parameters.find(syntax::last_name(key)));
    let is_tensor = parameter.and_then(|it| it.annotation()).is_some_and(|it| syntax::last_name(it) == "Tensor");
    is_tensor && key.is_name_expr()
        || mentions_word(key, OPEN_ENDED)
        || spellings(outline, change, key).into_iter().any(|it| any_over_expr(it, is_digest))
}

/// Whether the same function fills another container under the same key, and that one does lose its entries.
fn has_tidy_sibling<'a>(outline: &Outline<'a>, change: &Change<'a>, key: &'a Expr) -> bool {
    outline.changes_in(outline.function_of(change.line)).any(|sibling| {
        key_of(sibling).is_some_and(|other| syntax::same(other, key))
            && outline.removers_of_lasting(sibling).is_some_and(|removers| {
                removers.iter().any(|remover| {
                    matches!(remover.edit, Edit::Shrink)
                        && removes_entries(remover)
                        && !outline.is_reset_by_hand(remover)
                })
            })
    })
}
