//! The words in names. People name things for what they are, which is evidence where a type is out of sight.

use ruff_python_ast::Expr;
use ruff_python_ast::helpers::any_over_expr;

use crate::syntax;

/// `BYTE`, `Tracker` and `id` for `_BYTETracker_id2`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let mut rest = name;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|letter: char| !letter.is_ascii_alphabetic());
        let capitals = rest.bytes().take_while(u8::is_ascii_uppercase).count();
        let small = rest[capitals..].bytes().take_while(u8::is_ascii_lowercase).count();
        let length = if capitals > 1 && small > 0 { capitals - 1 } else { capitals + small };
        let word;
        (word, rest) = rest.split_at(length);
        (length > 0).then_some(word)
    })
}

/// Whether a name has one of these words, in any case, or its plural.
pub(crate) fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).any(|word| {
        let forms = [
            Some(word),
            word.strip_suffix('s'),
            word.strip_suffix("es").filter(|stem| stem.ends_with(['s', 'x', 'h'])),
        ];
        forms.into_iter().flatten().any(|form| wanted.iter().any(|known| known.eq_ignore_ascii_case(form)))
    })
}

/// The same for its last word, which says what the thing is: `loss_fig` is a figure, and `fig_size` is not.
pub(crate) fn ends_in_word(name: &str, wanted: &[&str]) -> bool {
    words(name).last().is_some_and(|last| has_word(last, wanted))
}

/// Whether any name in an expression has one of these words.
pub(crate) fn mentions_word(expr: &Expr, wanted: &[&str]) -> bool {
    any_over_expr(expr, |part| !part.is_call_expr() && has_word(syntax::last_name(part), wanted))
}

/// Whether an expression has a variable or an attribute of this name.
pub(crate) fn mentions(expr: &Expr, name: &str) -> bool {
    any_over_expr(expr, |part| syntax::last_name(part) == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_split_at_underscores_digits_and_capitals() {
        assert_eq!(
            words("_BYTETracker_id2é_trainStepID").collect::<Vec<_>>(),
            ["BYTE", "Tracker", "id", "train", "Step", "ID"]
        );
        assert!(has_word("allLosses", &["loss"]) && !has_word("glossary", &["loss"]) && !has_word("states", &["stat"]));
    }
}
