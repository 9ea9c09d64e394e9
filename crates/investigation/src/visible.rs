//! What a running function can see: its variables, and what lies a few links below them.

use leakline_runtime::python::{FrameSnapshot, Obj};
use rustc_hash::FxHashMap;

const DEEPEST: usize = 3;
const MOST_REFERENTS: usize = 64;
const MOST_OBJECTS: usize = 1024;

pub(crate) struct Visible<'s> {
    pub(crate) object: Obj<'s>,
    /// How many references to it were met.
    pub(crate) references: u32,
}

/// By their addresses.
pub(crate) fn from<'s>(frame: &FrameSnapshot<'s>) -> FxHashMap<usize, Visible<'s>> {
    let is_script = frame.code.name() == "<module>";
    let globals = frame.globals.filter(|_| is_script).into_iter().flat_map(Obj::entries).map(|(_, value)| value);
    let mut level: Vec<Obj<'s>> = frame.variables.iter().flatten().copied().chain(globals).collect();
    let mut met = FxHashMap::default();
    for depth in 0..=DEEPEST {
        let mut next = Vec::new();
        for object in level {
            let visible = met.entry(object.address()).or_insert(Visible { object, references: 0 });
            visible.references += 1;
            if visible.references == 1 && depth < DEEPEST && met.len() + next.len() < MOST_OBJECTS && holds_data(object)
            {
                next.extend(object.referents(0..MOST_REFERENTS));
            }
        }
        level = next;
    }
    met
}

/// Classes, functions and modules lead everywhere.
fn holds_data(object: Obj<'_>) -> bool {
    object.is_collectable()
        && (object.is_sequence()
            || object.is_dict()
            || (object.class_name().is_none() && !["function", "module"].contains(&object.type_name().as_str())))
}
