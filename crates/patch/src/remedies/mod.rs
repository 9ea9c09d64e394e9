//! The edits that leakline knows, each recognised by the shape of the code rather than by a rule's name.

mod autograd;
mod cache;
mod cleanup;
mod container;
mod graph;
mod held;
mod value;

use leakline_check::syntax;
use leakline_report::Kind;
use ruff_python_ast::Stmt;

use crate::edit::Edit;
use crate::place::{Addition, Place};

pub(crate) struct Remedy {
    pub edits: Vec<Edit>,
    pub description: String,
    pub may_change_behaviour: bool,
}

impl Remedy {
    fn safe(description: impl Into<String>, edits: impl IntoIterator<Item = Edit>) -> Self {
        Self { edits: edits.into_iter().collect(), description: description.into(), may_change_behaviour: false }
    }

    fn risky(description: impl Into<String>, edits: impl IntoIterator<Item = Edit>) -> Self {
        Self { may_change_behaviour: true, ..Self::safe(description, edits) }
    }

    fn risky_if(self, may_change_behaviour: bool) -> Self {
        Self { may_change_behaviour: self.may_change_behaviour || may_change_behaviour, ..self }
    }
}

/// Most specific first.
const REMEDIES: &[fn(&Place) -> Option<Remedy>] = &[
    cache::bound_function_cache,
    cache::restart_loader,
    autograd::save_for_backward,
    autograd::drop_gradients,
    autograd::detach_packed,
    cleanup::close_figure,
    cleanup::remove_hook,
    cleanup::reset_metric,
    cleanup::break_closure_cycle,
    value::drop_traceback,
    value::open_images_late,
    container::keep_window,
    container::reset_at_each_call,
    container::push_only_with_grad,
    graph::cut_stored,
    graph::cut_carried,
    value::copy_view,
    value::reduce_before_storing,
    cache::keep_last_entry,
    container::keep_last_elements,
];

pub(crate) fn choose(place: &Place) -> Option<Remedy> {
    match place.finding.kind {
        Kind::Peak => return held::release(place),
        Kind::CopyOnWrite | Kind::Fragmentation => return None,
        _ => {}
    }
    let first = |place: &Place| REMEDIES.iter().find_map(|remedy| remedy(place));
    // A live finding may point at the line that makes or passes the value; the holder's name leads to the store.
    let stores_in_holder = |stmt: &&Stmt| {
        Addition::of(stmt).is_some_and(|addition| {
            place.holder_mentions(syntax::last_name(syntax::without_subscripts(addition.holder)))
        })
    };
    first(place).or_else(|| {
        let simple = place.all_statements().into_iter().filter(|stmt| matches!(stmt, Stmt::Expr(_) | Stmt::Assign(_)));
        let candidates: Vec<_> = simple.filter(stores_in_holder).collect();
        if let [store] = candidates[..] { first(&place.moved_to(store)) } else { None }
    })
}
