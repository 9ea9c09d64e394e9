//! Whose a holder is, and which of the user's loops feeds on it.

use leakline_recording::Frame;
use leakline_steps::classify::{Origins, STANDARD_LIBRARY};

use crate::classes::Class;
use crate::names;
use crate::program::{Object, Program};
use crate::tree::{Heap, NodeId, Origin};

/// How many links above a holder its iterator is looked for.
const NEARBY: usize = 4;

/// The file that defines a module, a class or a function, or else the object's class.
pub fn file_of<O: Object>(program: &dyn Program<O>, object: O) -> Option<String> {
    let defined_in = || program.module(&object.module_name().or_else(|| object.kind_module())?);
    let variables = if object.kind_name() == "module" { object.attributes() } else { defined_in() }?;
    variables.item("__file__")?.text()
}

/// The package of that file. None for the user's own.
pub(crate) fn package_of<O: Object>(program: &dyn Program<O>, origins: &Origins, object: O) -> Option<String> {
    origins.library(&file_of(program, object)?).map(str::to_owned)
}

/// The package of the nearest object, module or function that has the node as a part of itself.
pub(crate) fn library(heap: &Heap<'_, impl Object>, id: NodeId, origins: &Origins) -> Option<String> {
    // A subclass of a container, or a class that only wraps one, is its owner's to manage.
    let is_container = |node: NodeId| {
        const ENDINGS: [&str; 7] = ["Dict", "List", "Set", "Queue", "Dictionary", "Namespace", "Sequential"];
        heap[node].object.is_some_and(|it| ENDINGS.iter().any(|end| it.kind_name().ends_with(end)))
    };
    let owns = |&node: &NodeId| match heap[node].class {
        Class::Instance | Class::Network | Class::Function => !is_container(node) && !names::is_plumbing(heap, node),
        Class::Type | Class::Namespace | Class::Heading => true,
        _ => false,
    };
    let owner = heap.ancestry(id).skip(1).find(owns)?;
    let file = match (heap.frame(owner), heap[owner].class) {
        (Some(frame), _) => frame.file.clone(),
        (None, Class::Namespace) => heap[owner].object?.item("__file__")?.text()?,
        _ => return package_of(heap.program, origins, heap[owner].object?),
    };
    origins.library(&file).map(str::to_owned)
}

/// The `for` loop of the user's over an object that the node is a part of.
pub(crate) fn looped_at(heap: &Heap<'_, impl Object>, id: NodeId, origins: &Origins) -> Option<Frame> {
    let is_users = |frame: &Frame| origins.library(&frame.file).is_none();
    heap.ancestry(id).skip(1).take(NEARBY).filter(|&node| heap[node].class == Class::Instance).find_map(|node| {
        let iterator = heap[node].object.filter(|it| it.is_iterator())?;
        let in_running = |origin: &Origin<_>| {
            let Origin::Frame { frame, .. } = origin else { return None };
            let line = frame.loops.iter().find(|it| it.iterator == iterator.address())?.line;
            Some(Frame { file: frame.file.clone(), line, function: frame.function.clone(), ..Frame::default() })
        };
        let suspended = || heap.program.generators().into_iter().filter_map(|it| it.loop_over(iterator)).find(is_users);
        heap.origins.values().filter_map(in_running).find(is_users).or_else(suspended)
    })
}

/// The third-party package of the first object under the node whose class is one of its own.
pub(crate) fn of_contents(heap: &Heap<'_, impl Object>, id: NodeId, origins: &Origins) -> Option<String> {
    let objects =
        heap.heavy_line(id).take(NEARBY).filter(|&node| matches!(heap[node].class, Class::Instance | Class::Opaque));
    objects.filter_map(|node| package_of(heap.program, origins, heap[node].object?)).find(|it| it != STANDARD_LIBRARY)
}

/// Whether the node hangs from a global that a library's module has too.
pub(crate) fn is_imported(heap: &Heap<'_, impl Object>, id: NodeId, origins: &Origins) -> bool {
    let global = heap.ancestry(id).find(|&node| heap[heap[node].parent].class == Class::Namespace);
    global.and_then(|node| heap[node].object).is_some_and(|global| {
        let modules =
            heap.program.modules().into_iter().filter(|it| it.kind_name() == "module").filter_map(Object::attributes);
        let mut having = modules.filter(|variables| variables.key_of(global).is_some());
        having.any(|it| it.item("__file__").and_then(Object::text).is_some_and(|file| origins.library(&file).is_some()))
    })
}

/// If the node keeps exceptions, the user's line that they passed through.
pub(crate) fn raised_at(heap: &Heap<'_, impl Object>, id: NodeId, origins: &Origins) -> Option<Frame> {
    const DEEPEST: usize = 32;
    let mut lines = heap.heavy_line(id).take(DEEPEST).filter_map(|node| heap[node].object?.raised_at());
    lines.find(|frame| origins.library(&frame.file).is_none())
}
