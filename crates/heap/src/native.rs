//! Names for objects that only native code holds, which no variable can lend them.

use leakline_recording::Callback;
use leakline_steps::classify::Origins;

use crate::classes::Class;
use crate::program::Object;
use crate::tree::{Heap, NodeId};

/// How far below the held object a callback, or the object that it belongs to, is looked for.
const NEARBY: usize = 6;

/// The function of the user's that the typical object under `heading` is, or wraps.
pub(crate) fn callback(heap: &Heap<'_, impl Object>, heading: NodeId, origins: &Origins) -> Option<Callback> {
    let is_users = |function: &Callback| origins.library(&function.defined.file).is_none();
    heap.heavy_line(heading).take(3).filter_map(|node| heap[node].object).find_map(|object| {
        let mut parts = vec![object];
        if ["method", "partial"].contains(&object.kind_name().as_str()) {
            parts.extend(object.referents(0..NEARBY));
        }
        parts.into_iter().filter_map(Object::function).find(is_users)
    })
}

/// The type of the first object under `node` that is no mere wrapper or container.
pub(crate) fn typical_type(heap: &Heap<'_, impl Object>, node: NodeId) -> Option<String> {
    let is_object = |&node: &NodeId| {
        matches!(heap[node].class, Class::Instance | Class::Network | Class::Tensor | Class::Array | Class::Opaque)
    };
    let names = heap.heavy_line(node).take(NEARBY).filter(is_object).filter_map(|node| heap[node].object);
    names.map(Object::kind_name).find(|name| name != "method" && name != "partial")
}
