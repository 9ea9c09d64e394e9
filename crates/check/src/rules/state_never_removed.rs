use leakline_report::Kind;
use ruff_python_ast::Expr;
use ruff_python_ast::helpers::any_over_expr;

use super::{Finder, Match, Rule};
use crate::syntax;
use crate::usage::{Belief, Change, Edit, Outline, Place, has_word, mentions, mentions_word};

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
    "trace", "prompt", "message", "frame", "video",
];
/// Names and calls that give a key which is never seen again.
const UNIQUE: &[&str] = &["uuid", "rid", "sid"];
/// What a cache's key is made of, when there is no end to the keys.
const OPEN_ENDED: &[&str] = &["path", "url", "text", "prompt", "sentence", "query", "hash"];

fn find<'a>(outline: &Outline<'a>) -> Vec<Match<'a>> {
    let mut matches: Vec<Match> = Vec::new();
    for change in outline.changes() {
        let added = change
            .value()
            .filter(|_| matches!(change.edit, Edit::Append { .. }) && is_default_argument(outline, change));
        let Some(key) = key_of(change).or(added) else { continue };
        let Some(removers) = outline.removers_of_lasting(change) else { continue };
        // A `reset` that only a user calls does nothing for a stream that goes on.
        let only_resets = removers.iter().all(|remover| outline.is_reset_by_hand(remover));
        let repeats = outline.repeats(change.line);
        if repeats == Belief::No || !only_resets || outline.is_limited(change) {
            continue;
        }
        let is_cache = has_word(change.name(), &["cache", "cached", "memo"])
            // A process loads only a few models.
            && !change.value().is_some_and(|value| mentions_word(value, &["load", "pretrained", "model"]));
        let belief = if names_passing_thing(outline, change, key) {
            if change.holder.is_attribute_expr() && has_tidy_sibling(outline, change, key) {
                Belief::Certain
            } else {
                Belief::Likely
            }
        } else if is_default_argument(outline, change) || counts_frames(outline, change, key) {
            Belief::Likely
        } else if is_cache && is_open_ended(outline, change, key) {
            Belief::Likely
        } else {
            continue;
        };
        let found = Match::of_change(outline, change, "adds an entry for each new key, and nothing removes it");
        if !matches.iter().any(|earlier| earlier.holder == found.holder) {
            matches.push(found.believed(belief));
        }
    }
    matches
}

fn is_default_argument<'a>(outline: &Outline<'a>, change: &Change<'a>) -> bool {
    outline.place(change.holder, change.line) == Place::Parameter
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
        || spellings(outline, change, key).into_iter().any(|spelling| mentions_word(spelling, UNIQUE))
}

fn is_open_ended<'a>(outline: &Outline<'a>, change: &Change<'a>, key: &'a Expr) -> bool {
    let is_identity = |part: &Expr| part.is_call_expr() && matches!(syntax::last_name(part), "id" | "hash");
    let is_digest = |part: &Expr| is_identity(part) || matches!(syntax::last_name(part), "hexdigest" | "data_ptr");
    mentions_word(key, OPEN_ENDED) || spellings(outline, change, key).into_iter().any(|it| any_over_expr(it, is_digest))
}

/// Whether the same function fills another container under the same key, and that one does lose its entries.
fn has_tidy_sibling<'a>(outline: &Outline<'a>, change: &Change<'a>, key: &'a Expr) -> bool {
    outline.changes_in(outline.function_of(change.line)).any(|sibling| {
        key_of(sibling).is_some_and(|other| syntax::same(other, key))
            && outline.removers_of_lasting(sibling).is_some_and(|removers| {
                removers
                    .iter()
                    .any(|remover| matches!(remover.edit, Edit::Shrink) && !outline.is_reset_by_hand(remover))
            })
    })
}
