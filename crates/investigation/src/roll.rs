//! Finds the program's models and optimizers at a safe point, and lists their modules and tensors.
//!
//! It looks only near the running frames, so it takes a few milliseconds whatever the size of the heap.

use std::collections::VecDeque;

use leakline_heap::Torch as _;
use leakline_ledger::{Books, Roll, RolledModule, RolledTensor};
use leakline_recording::closeup::Role;
use leakline_runtime::python::{Obj, Scope};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::object::Live;
use crate::torch::{Reach, Torch};

/// The search goes this many references away from a variable, through objects that have up to this many.
const MOST_HOPS: u8 = 4;
const MOST_REFERENTS: usize = 200;
const MOST_OBJECTS: usize = 6000;
const MOST_FRAMES: usize = 64;
/// A tensor that wraps others, or an optimizer's entry, has them this near.
const HOPS_TO_TENSORS: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sort {
    Module,
    Optimizer,
    Tensor,
    /// What leads to everything: a class, a function, one of Python's modules.
    Code,
    Other,
}

struct Near<'s> {
    object: Obj<'s>,
    hops: u8,
    /// A variable's name, or else the object that refers to it.
    name: Option<String>,
    owner: Option<Obj<'s>>,
}

struct Caller<'s> {
    torch: Torch<'s>,
    /// By the address of a type: the bases that tell, and then each type that has been met.
    sorts: FxHashMap<usize, Sort>,
    /// Each module's position in the roll.
    modules: FxHashMap<usize, usize>,
    tensors: FxHashSet<usize>,
    roll: Roll,
}

pub fn call_roll(scope: &Scope, books: &Books) -> Option<()> {
    let _off = scope.collector_off();
    let bases = [
        ("torch.nn.modules.module", "Module", Sort::Module),
        ("torch.optim.optimizer", "Optimizer", Sort::Optimizer),
        ("torch._C", "TensorBase", Sort::Tensor),
        ("builtins", "type", Sort::Code),
        ("types", "ModuleType", Sort::Code),
        ("types", "FunctionType", Sort::Code),
    ];
    let base = |(module, name, sort)| Some((scope.module(module)?.item(name)?.address(), sort));
    let (torch, sorts) = (Torch::find(scope, Reach::Storages)?, bases.into_iter().filter_map(base).collect());
    let (modules, tensors, roll) = Default::default();
    let mut caller = Caller { torch, sorts, modules, tensors, roll };
    caller.search(variables(scope, books));
    books.with(|ledger| ledger.enter_roll(caller.roll))
}

/// The user's come first, since they give the names.
fn variables<'s>(scope: &'s Scope, books: &Books) -> VecDeque<Near<'s>> {
    let (mut users, mut others, mut namespaces) = (VecDeque::new(), VecDeque::new(), FxHashSet::default());
    let near = |object, name| Near { object, hops: 0, name, owner: None };
    for frame in scope.threads(MOST_FRAMES).into_iter().flat_map(|thread| thread.frames) {
        let is_users = books.with(|ledger| ledger.is_users(frame.code)) == Some(true);
        let globals = frame.globals.filter(|it| is_users && namespaces.insert(it.address()));
        let globals = globals.into_iter().flat_map(Obj::entries).map(|(key, value)| near(value, key.text()));
        users.extend(globals.filter(|it| it.name.as_ref().is_some_and(|name| !name.starts_with('_'))));
        let name = |index| frame.code.variable_name(index).filter(|name| is_users && name != "self");
        let variables =
            frame.variables.iter().enumerate().filter_map(|(index, &value)| Some(near(value?, name(index))));
        if is_users { &mut users } else { &mut others }.extend(variables);
    }
    users.append(&mut others);
    users
}

impl<'s> Caller<'s> {
    fn sort(&mut self, object: Obj<'s>) -> Sort {
        self.sorts.get(&object.kind_address()).copied().unwrap_or_else(|| {
            let mut bases = object.classes().into_iter().filter_map(|base| self.sorts.get(&base.address()).copied());
            let sort = bases.find(|&sort| sort != Sort::Other).unwrap_or(Sort::Other);
            self.sorts.insert(object.kind_address(), sort);
            sort
        })
    }

    fn search(&mut self, mut waiting: VecDeque<Near<'s>>) {
        let (mut seen, mut optimizers) = (FxHashSet::default(), Vec::new());
        while let Some(Near { object, hops, name, owner }) = waiting.pop_front() {
            if !object.is_collectable() || !seen.insert(object.address()) {
                continue;
            }
            match self.sort(object) {
                Sort::Module => {
                    let attribute = || {
                        let table = owner.filter(|it| it.is_dict()).or_else(|| owner?.attributes())?;
                        table.key_of(object)?.text()
                    };
                    self.add_model(object, name.or_else(attribute));
                }
                Sort::Optimizer => optimizers.push(object),
                Sort::Other if hops < MOST_HOPS && seen.len() + waiting.len() < MOST_OBJECTS => {
                    let referents = Some(object.referents(0..MOST_REFERENTS)).filter(|all| all.len() < MOST_REFERENTS);
                    let near = |next| Near { object: next, hops: hops + 1, name: None, owner: Some(object) };
                    waiting.extend(referents.into_iter().flatten().filter(|it| it.is_collectable()).map(near));
                }
                Sort::Tensor | Sort::Code | Sort::Other => {}
            }
        }
        for optimizer in optimizers {
            self.add_optimizer(optimizer);
        }
    }

    fn add_model(&mut self, model: Obj<'s>, name: Option<String>) {
        let mut waiting = VecDeque::from([(model, None, name)]);
        while let Some((module, parent, name)) = waiting.pop_front() {
            if let Some(&known) = self.modules.get(&module.address()) {
                // A variable has named a part of this model.
                let known = &mut self.roll.modules[known];
                if known.parent.is_none() && parent.is_some() && module != model {
                    (known.parent, known.name) = (parent, name);
                }
                continue;
            }
            let (address, table) = (module.address(), |name| module.attributes().and_then(|all| all.item(name)));
            let (class, is_training) = (module.type_name(), table("training").and_then(Obj::integer) != Some(0));
            self.modules.insert(address, self.roll.modules.len());
            self.roll.modules.push(RolledModule { address, parent, name, class, is_training });
            for (name, role) in [("_parameters", Role::Parameter), ("_buffers", Role::Buffer)] {
                for (_, tensor) in table(name).into_iter().flat_map(Obj::entries) {
                    self.add_tensors(tensor, role, Some(address), HOPS_TO_TENSORS);
                }
            }
            for (name, child) in table("_modules").into_iter().flat_map(Obj::entries) {
                waiting.extend((self.sort(child) == Sort::Module).then(|| (child, Some(address), name.text())));
            }
        }
    }

    /// A sharded model shows its whole parameters while it runs, and only the optimizer has the shards then.
    fn add_optimizer(&mut self, optimizer: Obj<'s>) -> Option<()> {
        let attributes = optimizer.attributes()?;
        // A wrapper has neither groups nor state of its own.
        let inner = attributes.item("optimizer").filter(|&inner| self.sort(inner) == Sort::Optimizer);
        let attributes = inner.and_then(Obj::attributes).unwrap_or(attributes);
        let groups = attributes.item("param_groups")?.sequence_items().filter_map(|group| group.item("params"));
        for parameter in groups.flat_map(Obj::sequence_items) {
            self.add_tensors(parameter, Role::Parameter, None, HOPS_TO_TENSORS);
        }
        for (_, state) in attributes.item("state")?.entries() {
            self.add_tensors(state, Role::OptimizerState, None, HOPS_TO_TENSORS);
        }
        Some(())
    }

    fn add_tensors(&mut self, object: Obj<'s>, role: Role, module: Option<usize>, hops_left: u8) {
        let is_tensor = self.sort(object) == Sort::Tensor;
        if is_tensor && !self.tensors.insert(object.address()) {
            return;
        }
        if let Some(storage) = is_tensor.then(|| self.torch.own_storage(object)).flatten() {
            self.roll.tensors.push(RolledTensor { storage, device: self.torch.cuda_index(Live(object)), role, module });
        }
        if hops_left > 0 && (is_tensor || object.is_dict() || object.is_sequence()) {
            // FSDP notes a parameter's gradients on it too.
            let is_gradient =
                |it: &Obj<'s>| object.key_of(*it).and_then(Obj::text).is_some_and(|key| key.contains("grad"));
            for inner in object.referents(0..MOST_REFERENTS).into_iter().filter(|it| it.is_collectable()) {
                if role == Role::OptimizerState || !is_gradient(&inner) {
                    self.add_tensors(inner, role, module, hops_left - 1);
                }
            }
        }
    }
}
