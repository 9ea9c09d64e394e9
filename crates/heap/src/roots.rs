//! Where the walk starts, and in what order. The first path to an object names it, so the user's names go first.

use std::collections::BTreeSet;

use leakline_steps::classify::STANDARD_LIBRARY;

use crate::classes::Class;
use crate::owners;
use crate::program::{Object, Thread};
use crate::tree::{NodeId, Origin};
use crate::walk::Walker;

/// Where `sys` keeps the error that a shell showed last.
pub(crate) const LAST_ERROR: [&str; 3] = ["last_value", "last_exc", "last_traceback"];

/// The order in which variables are followed. A list is better known as a model's attribute than by a local alias.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Network,
    Instance,
    Container,
    Tensor,
    /// What an interactive shell keeps on the user's behalf: results, and the last error.
    Remembered,
    Library,
    /// The frames that start each thread lead to all that it has, by the longest way.
    Threading,
}

struct Variable<O> {
    precedence: Precedence,
    owner: NodeId,
    position: u32,
    value: O,
}

/// Walks from every module and every thread.
pub(crate) fn walk<O: Object>(walker: &mut Walker<'_, O>) {
    let (mut variables, mut library_namespaces, mut imports) = (Vec::new(), Vec::new(), BTreeSet::new());
    let program = walker.heap.program;
    let threads = program.threads();
    // Any object can stand in for a module. Asking for its dict could make one, which only the copy would have.
    let modules = program.modules().into_iter().filter(|&it| walker.sorts.of(it).class == Class::Module);
    let globals = threads.iter().flat_map(|thread| thread.frames.iter().rev()).filter_map(|frame| frame.globals);
    let namespaces = program.module("__main__").into_iter().chain(modules.filter_map(O::attributes)).chain(globals);
    let mut own_variables = Vec::new();
    for namespace in namespaces.collect::<Vec<_>>() {
        if walker.seen.has(namespace.address()) {
            continue;
        }
        let text = |name| namespace.item(name).and_then(O::text);
        let name = text("__name__").unwrap_or_default();
        let is_main = ["__main__", "__mp_main__"].contains(&name.as_str());
        let user = is_main || text("__file__").is_some_and(|file| walker.setting.origins.library(&file).is_none());
        let origin = Origin::Named(if is_main { String::new() } else { name.clone() });
        let Some(owner) = walker.add_root(Some(namespace), Class::Namespace, origin, user) else { continue };
        if user {
            walker.heap.user_files.extend(text("__file__"));
        } else {
            library_namespaces.push(owner);
        }
        for ((key, value), position) in namespace.entries().zip(0..).filter(|_| user || name == "sys") {
            let precedence = match (key.text().unwrap_or_default().as_str(), user) {
                (name, false) if LAST_ERROR.contains(&name) => Precedence::Remembered,
                (_, false) => continue,
                (name, true) => precedence_of_global(name, walker.sorts.of(value).class),
            };
            imports.extend(imported_package(walker, value).filter(|_| user && precedence != Precedence::Library));
            // A frame's locals name things better than another module's globals do.
            if is_main { &mut variables } else { &mut own_variables }.push(Variable {
                precedence,
                owner,
                position,
                value,
            });
        }
    }
    for (thread, main_thread) in threads.into_iter().zip(std::iter::once(true).chain(std::iter::repeat(false))) {
        add_frames(walker, thread, main_thread, &mut variables);
    }
    variables.append(&mut own_variables);
    variables.sort_by_key(Variable::round);
    let library = variables.split_off(variables.partition_point(|variable| variable.precedence < Precedence::Library));
    follow(walker, &variables);
    walker.follow_classes();
    walker.follow_deferred();
    walker.follow_classes();
    walker.heap.imports = imports.into_iter().collect();
    if !walker.setting.complete {
        return;
    }
    walker.user = false;
    follow(walker, &library);
    walker.queue.extend(library_namespaces);
    walker.drain();
    walker.follow_classes();
}

fn add_frames<O: Object>(
    walker: &mut Walker<'_, O>,
    thread: Thread<O>,
    main_thread: bool,
    variables: &mut Vec<Variable<O>>,
) {
    for (depth, frame) in thread.frames.into_iter().enumerate() {
        let library = walker.setting.origins.library_of(&frame.file, &frame.function);
        let (user, is_ours) = (library.is_none(), library == Some("leakline"));
        let values: Vec<Option<O>> = frame.variables.iter().filter(|_| !is_ours).map(|it| it.value).collect();
        let of_library =
            if frame.file.ends_with("/threading.py") { Precedence::Threading } else { Precedence::Library };
        let origin = Origin::Frame { frame, thread: thread.id, main_thread };
        let Some(owner) = walker.add_root(None, Class::Heading, origin, user) else { continue };
        walker.heap.nodes[owner as usize].position = depth as u32;
        for (value, position) in values.into_iter().zip(0..).filter_map(|(value, position)| Some((value?, position))) {
            let precedence = if user { precedence_of(walker.sorts.of(value).class) } else { of_library };
            variables.push(Variable { precedence, owner, position, value });
        }
    }
}

impl<O> Variable<O> {
    /// Networks and other instances are named together, so that neither is known by a path through the other.
    fn round(&self) -> Precedence {
        self.precedence.max(Precedence::Instance)
    }
}

/// Each owner's variables of one round are followed to the end before the next owner's.
fn follow<O: Object>(walker: &mut Walker<'_, O>, variables: &[Variable<O>]) {
    for batch in variables.chunk_by(|one, next| (one.round(), one.owner) == (next.round(), next.owner)) {
        for variable in batch {
            walker.reach(variable.owner, variable.position, variable.value);
        }
        // A parameter is better known through its model than through an optimizer.
        let queue = std::mem::take(&mut walker.queue);
        let (networks, others) = queue.into_iter().partition(|&id| walker.heap[id].class == Class::Network);
        for queue in [networks, others] {
            walker.queue = queue;
            walker.drain();
        }
    }
}

fn precedence_of(class: Class) -> Precedence {
    match class {
        Class::Network => Precedence::Network,
        Class::Instance | Class::Cell => Precedence::Instance,
        Class::Tensor | Class::Array | Class::Storage => Precedence::Tensor,
        _ => Precedence::Container,
    }
}

/// Whether IPython gives this name to a cell's result: `_`, `__`, `_7`.
pub(crate) fn is_shell_result(name: &str) -> bool {
    name.starts_with('_') && name.chars().all(|it| it == '_' || it.is_ascii_digit())
}

fn precedence_of_global(name: &str, class: Class) -> Precedence {
    match name {
        "Out" => Precedence::Remembered,
        // These lead to the shell itself, and from there to everything.
        "get_ipython" | "exit" | "quit" | "In" | "_ih" | "_oh" | "_dh" => Precedence::Library,
        _ if is_shell_result(name) || name.starts_with("__") => Precedence::Library,
        _ => precedence_of(class),
    }
}

/// The third-party package that an imported module, class or function comes from.
fn imported_package<O: Object>(walker: &mut Walker<'_, O>, value: O) -> Option<String> {
    matches!(walker.sorts.of(value).class, Class::Module | Class::Type | Class::Function).then_some(())?;
    let package = owners::package_of(walker.heap.program, walker.setting.origins, value)?;
    (![STANDARD_LIBRARY, "leakline"].contains(&package.as_str())).then_some(package)
}
