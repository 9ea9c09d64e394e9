//! Chooses where to start: a file's top level, then whatever that did not reach.

use std::hash::BuildHasher;

use ruff_python_ast::{Stmt, StmtFunctionDef};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::call::Arguments;
use super::event::{Over, Role, Setting};
use super::heap::{Class, Heap, Key, ObjectId};
use super::survey::{self, Interest};
use super::value::{Function, Size, Tensor, Type, Value};
use super::{Frame, Machine, Trace};
use crate::project::Project;
use crate::source::Source;
use crate::syntax;

/// Expressions evaluated from a file's top level before calls are no longer followed.
const BUDGET: u32 = 60_000;
/// The same for one assumed call, and for all of a file's assumed calls together.
const ENTRY_BUDGET: u32 = 25_000;
const FILE_BUDGET: u32 = 60_000;

/// That a function is called, or called repeatedly. It means the same in the exploration of every file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Coverage {
    function: u64,
    repeatedly: bool,
}

impl Coverage {
    pub(super) fn of(source: &Source, function: &StmtFunctionDef, repeatedly: bool) -> Self {
        Self { function: FxBuildHasher.hash_one((source.path.as_os_str(), function.range)), repeatedly }
    }
}

/// Shows `inspect` the trace of each entry point of a file, and returns the calls that those made.
pub(crate) fn explore<'a>(
    project: &'a Project,
    source: &'a Source,
    mut inspect: impl FnMut(&Trace<'a>),
) -> FxHashSet<Coverage> {
    let interest = survey::interest(source);
    let keeps_state =
        |stmt: &Stmt| stmt.as_class_def_stmt().is_some_and(|class| survey::may_keep_state(source, &class.body));
    if interest == Interest::None || interest == Interest::Modules && !source.body.iter().any(keeps_state) {
        return FxHashSet::default();
    }
    let mut machine = Machine::new((interest == Interest::Program).then_some(project), source);
    let globals = machine.frame.scope;
    machine.set(globals, Key::Name("__name__"), Type::Str("__main__").into());
    machine.block(&source.body);
    inspect(&machine.trace);

    let mut explorer = Explorer { machine, inspect, budget: FILE_BUDGET, interest };
    // Callers tend to follow what they call, and an entry point that a caller has covered is skipped.
    for stmt in source.body.iter().rev() {
        let name = match stmt {
            Stmt::FunctionDef(function) => &function.name,
            Stmt::ClassDef(class) => &class.name,
            _ => continue,
        };
        match (stmt, explorer.machine.get(globals, Key::Name(name)).unwrap_or_default().ty) {
            (Stmt::FunctionDef(def), Type::Function(function)) if explorer.is_open(def, Role::Plain) => {
                explorer.start();
                explorer.enter(function, def, Role::Plain);
            }
            (Stmt::ClassDef(def), Type::Object(class)) => explorer.class(class, &def.body),
            _ => {}
        }
    }
    explorer.machine.covered
}

struct Explorer<'a, F> {
    machine: Machine<'a>,
    inspect: F,
    budget: u32,
    interest: Interest,
}

impl<'a, F: FnMut(&Trace<'a>)> Explorer<'a, F> {
    fn is_open(&self, def: &StmtFunctionDef, role: Role) -> bool {
        let repeats = repeats(role);
        (repeats || role == Role::DatasetInit || self.interest >= Interest::Loops && survey::may_loop(def))
            && !self.machine.covered.contains(&Coverage::of(self.machine.frame.source, def, repeats))
    }

    fn start(&mut self) {
        let machine = &mut self.machine;
        machine.trace.events.clear();
        machine.trace.loops.clear();
        machine.trace.is_partial = false;
        machine.forward_hooks.clear();
        machine.backward_hooks.clear();
        machine.budget = ENTRY_BUDGET.min(self.budget);
        self.budget -= machine.budget;
    }

    fn class(&mut self, class: ObjectId, body: &'a [Stmt]) {
        // An autograd function's `forward` gets a `ctx`, and no instance.
        if !matches!(self.machine.trace.heap[class].class, Class::Definition(_))
            || self.machine.ancestry(class).has_base(&["Function"])
        {
            return;
        }
        let mut instance = None;
        let keeps_state = survey::may_keep_state(self.machine.frame.source, body);
        for def in syntax::functions(body).rev() {
            let role = self.machine.role_of(class, &def.name);
            if role == Role::Forward && !keeps_state
                || !self.is_open(def, role)
                || def.name.as_str() == "__init__" && role != Role::DatasetInit
            {
                continue;
            }
            self.start();
            if role == Role::DatasetInit {
                self.machine.instantiate(class, &Arguments::unknown());
                self.finish(None);
            } else {
                let receiver = *instance.get_or_insert_with(|| self.machine.instantiate(class, &Arguments::unknown()));
                let function = self
                    .machine
                    .bind(Function { code: super::value::Code::Def(def), scope: class, receiver: None }, receiver);
                self.enter(function, def, role);
            }
        }
    }

    fn enter(&mut self, function: Function<'a>, def: &'a StmtFunctionDef, role: Role) {
        let machine = &mut self.machine;
        let name = def.name.as_str();
        let grad_was_enabled = machine.grad_enabled;
        // Frameworks evaluate without gradients.
        machine.grad_enabled &= role != Role::Step || name == "training_step";
        let mut arguments = Arguments::unknown();
        let turn = repeats(role).then(|| machine.open_loop(&def.name, Over::Assumed, None));
        if let Some(turn) = turn {
            machine.trace.loops[turn].trains = name == "training_step";
            let varies = machine.trace.loops[turn].bit();
            let size = if role == Role::Step { Size::Unknown } else { Size::Large };
            let input = Tensor { has_graph: role == Role::Forward, size, born: machine.tick(), ..Tensor::default() };
            let index = Value { varies, ..Type::Plain.into() };
            match role {
                Role::DatasetItem => arguments.positional.push(index),
                Role::Step => arguments.positional.extend([Type::Tensor(input).into(), index]),
                _ => arguments.positional.push(Type::Tensor(input).into()),
            }
        }
        let result = machine.run(function, &arguments, role);
        if let Some(turn) = turn {
            machine.close_loop(turn);
        }
        machine.trace.returned = machine.contents(result).lineage;
        machine.grad_enabled = grad_was_enabled;
        let assumption = Coverage::of(machine.frame.source, def, turn.is_some());
        self.finish(Some(assumption));
    }

    fn finish(&mut self, assumption: Option<Coverage>) {
        self.machine.trace.assumption = assumption;
        self.budget += self.machine.budget;
        (self.inspect)(&self.machine.trace);
    }
}

/// Whether a framework calls such a method at every step. A callable object may as well be used only once.
fn repeats(role: Role) -> bool {
    matches!(role, Role::Forward | Role::Step | Role::DatasetItem)
}

impl<'a> Machine<'a> {
    fn new(project: Option<&'a Project>, source: &'a Source) -> Self {
        let mut heap = Heap::default();
        let globals = heap.allocate(Class::Scope, 0);
        heap[globals].source = Some(source);
        Self {
            project,
            trace: Trace { heap, sources: vec![source], ..Trace::default() },
            frame: Frame::new(globals, source),
            stack: Vec::new(),
            setting: Setting::default(),
            grad_enabled: true,
            time: 0,
            budget: BUDGET,
            journal: Vec::new(),
            branch_start: 0,
            forward_hooks: Vec::new(),
            backward_hooks: Vec::new(),
            names: Vec::new(),
            name_index: FxHashMap::default(),
            imports: Vec::new(),
            packages: Vec::new(),
            module_scopes: FxHashMap::from_iter([(source.path.as_path(), globals)]),
            ancestries: FxHashMap::default(),
            covered: FxHashSet::default(),
        }
    }
}
