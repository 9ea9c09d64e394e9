//! An abstract interpreter for Python, with a model of PyTorch.
//!
//! It runs a file's top level, follows calls into the project's functions, takes every branch, and goes once through
//! each loop. Values are descriptions: "a tensor with a graph", "this list". Where paths disagree or code is out of
//! sight the value is unknown, and no rule acts on an unknown value.

mod assign;
mod branch;
mod call;
mod chain;
mod class;
mod container;
mod entry;
mod event;
mod expr;
mod heap;
mod import;
mod layer;
mod library;
mod lineage;
mod method;
mod repeat;
mod stmt;
mod survey;
mod tensor;
mod trace;
mod value;

use std::path::PathBuf;
use std::rc::Rc;

use ruff_python_ast::{StmtClassDef, StmtFunctionDef};
use ruff_text_size::Ranged;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use branch::classify;
pub(crate) use entry::{Coverage, explore};
pub(crate) use event::{Action, Event, Form, Guard, Over, Role, Site, Store, Write};
pub(crate) use heap::{Class, Key, ObjectId};
pub(crate) use library::LIST_METRICS;
pub(crate) use tensor::{DISCRETE, keeps_graph};
pub(crate) use trace::{Growth, SHRINKING_METHODS, Trace, calls, is_new_tensor, releases};
pub(crate) use value::{Resource, Sharing, Size, Type, Value};

use crate::project::Project;
use crate::source::Source;
use event::Setting;
use heap::{Content, SlotId};
use value::{Function, Time};

/// One call in progress, or a file's top level.
struct Frame<'a> {
    scope: ObjectId,
    source: &'a Source,
    class: Option<&'a StmtClassDef>,
    function: Option<&'a StmtFunctionDef>,
    /// The instance and the class of a method.
    method_of: Option<(ObjectId, ObjectId)>,
    /// Names declared `global` or `nonlocal`.
    outer_names: Vec<&'a str>,
    returned: Option<Value<'a>>,
    yielded: Option<Value<'a>>,
}

impl<'a> Frame<'a> {
    fn new(scope: ObjectId, source: &'a Source) -> Self {
        Self {
            scope,
            source,
            class: None,
            function: None,
            method_of: None,
            outer_names: Vec::new(),
            returned: None,
            yielded: None,
        }
    }
}

struct Machine<'a> {
    /// `None` where imports are not followed.
    project: Option<&'a Project>,
    trace: Trace<'a>,
    frame: Frame<'a>,
    /// The functions in progress, to stop recursion.
    stack: Vec<*const ()>,
    setting: Setting,
    grad_enabled: bool,
    time: Time,
    /// Expressions left to evaluate before calls are no longer followed.
    budget: u32,
    /// What the open branches overwrote, and when the innermost one began.
    journal: Vec<(SlotId, Option<Content<'a>>)>,
    branch_start: Time,
    forward_hooks: Vec<Function<'a>>,
    backward_hooks: Vec<Function<'a>>,
    names: Vec<Rc<str>>,
    name_index: FxHashMap<(Option<usize>, &'a str), usize>,
    imports: Vec<import::Import<'a>>,
    packages: Vec<PathBuf>,
    module_scopes: FxHashMap<&'a std::path::Path, ObjectId>,
    ancestries: FxHashMap<ObjectId, Rc<class::Ancestry>>,
    covered: FxHashSet<Coverage>,
}

impl<'a> Machine<'a> {
    fn tick(&mut self) -> Time {
        self.time += 1;
        self.time
    }

    fn site(&self, node: impl Ranged) -> Site<'a> {
        Site { source: self.frame.source, at: node.start(), class: self.frame.class, function: self.frame.function }
    }

    fn record(&mut self, node: impl Ranged, action: Action<'a>) {
        self.record_at(self.site(node), action);
    }

    fn record_at(&mut self, site: Site<'a>, action: Action<'a>) {
        let time = self.tick();
        self.trace.events.push(Event { action, site, time, setting: self.setting });
    }

    fn allocate(&mut self, class: Class<'a>) -> ObjectId {
        let now = self.tick();
        self.trace.heap.allocate(class, now)
    }

    fn new_object(&mut self, class: Class<'a>) -> Value<'a> {
        Type::Object(self.allocate(class)).into()
    }

    fn new_scope(&mut self, class: Class<'a>, parent: Option<ObjectId>, source: &'a Source) -> ObjectId {
        let scope = self.allocate(class);
        self.trace.heap[scope].parent = parent;
        self.trace.heap[scope].source = Some(source);
        scope
    }

    fn class_of(&self, value: Value<'a>) -> Option<Class<'a>> {
        value.object().map(|object| self.trace.heap[object].class)
    }

    /// A slot's value. If it dates from before the current turn of a loop, its lineage says so.
    fn read(&mut self, slot: SlotId) -> Value<'a> {
        let Some(Content { mut value, written }) = self.trace.heap[slot].content else { return Value::default() };
        match value.ty {
            Type::Import(import) => return self.resolve_import(import),
            Type::Function(_) | Type::Library(_) | Type::Str(_) | Type::Bool(_) => return value,
            _ => {}
        }
        if self.setting.in_loop.is_some_and(|index| written < self.trace.loops[index].start) {
            value.lineage = self.trace.lineages.through(value.lineage, slot, written);
        }
        value
    }

    fn get(&mut self, owner: ObjectId, key: Key<'a>) -> Option<Value<'a>> {
        self.trace.heap.find(owner, key).map(|slot| self.read(slot))
    }

    fn set(&mut self, owner: ObjectId, key: Key<'a>, value: Value<'a>) -> SlotId {
        let slot = self.trace.heap.slot(owner, key);
        self.put(slot, value);
        slot
    }

    fn put(&mut self, slot: SlotId, value: Value<'a>) {
        let written = self.tick();
        self.replace(slot, Content { value, written });
    }

    fn replace(&mut self, slot: SlotId, content: Content<'a>) {
        let heap = &mut self.trace.heap;
        let old = heap[slot].content.replace(content);
        if heap[heap[slot].owner].created < self.branch_start {
            self.journal.push((slot, old));
        }
    }

    /// Runs `action` on every open loop.
    fn mark_loops(&mut self, action: impl Fn(&mut event::Loop<'a>)) {
        let mut next = self.setting.in_loop;
        while let Some(index) = next {
            action(&mut self.trace.loops[index]);
            next = self.trace.loops[index].parent;
        }
    }
}
