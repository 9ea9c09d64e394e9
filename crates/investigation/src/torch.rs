//! PyTorch's own accessors, taken from its C types so that no subclass can put its code in their place.

use std::cell::RefCell;

use leakline_heap::{Extent, Saved};
use leakline_runtime::hooks::operators;
use leakline_runtime::listener::Allocation;
use leakline_runtime::python::{Obj, Scope};
use leakline_runtime::sandbox::Inside;
use rustc_hash::FxHashMap;

use crate::message::Message;
use crate::object::Live;

/// How much can be asked without disturbing the program.
#[derive(Clone, Copy)]
pub(crate) enum Reach<'s> {
    Storages,
    /// No other thread can be replacing one.
    Gradients,
    Everything(&'s Inside<Message>),
}

/// Keeps `__torch_function__` off for as long as it lives.
pub(crate) struct Quiet<'s>(Obj<'s>);

impl<'s> Quiet<'s> {
    /// `disable` is `torch._C.DisableTorchFunction`.
    pub(crate) fn new(disable: Obj<'s>) -> Option<Self> {
        let guard = disable.call([])?;
        guard.attribute(c"__enter__")?.call([]).map(|_| Self(guard))
    }
}

impl Drop for Quiet<'_> {
    fn drop(&mut self) {
        self.0.attribute(c"__exit__").and_then(|exit| exit.call([self.0.scope().none(); 3]));
    }
}

/// The addresses of the types `Tensor` and `Parameter`. A subclass may have Python code behind any accessor.
#[derive(Clone, Copy)]
pub(crate) struct PlainTypes([usize; 2]);

impl PlainTypes {
    pub(crate) fn find(scope: &Scope) -> Option<Self> {
        let (tensor, parameter) =
            (scope.module("torch")?.item("Tensor")?, scope.module("torch.nn.parameter")?.item("Parameter")?);
        Some(Self([tensor.address(), parameter.address()]))
    }

    pub(crate) fn has(self, kind_address: usize) -> bool {
        self.0.contains(&kind_address)
    }
}

pub(crate) struct Torch<'s> {
    reach: Reach<'s>,
    pub(crate) plain_types: PlainTypes,
    base: Obj<'s>,
    accessors: Obj<'s>,
    storage: Obj<'s>,
    pointer: Obj<'s>,
    length: Obj<'s>,
    grad: Obj<'s>,
    grad_fn: Obj<'s>,
    is_leaf: Obj<'s>,
    /// For each type of autograd node, the accessors of what it saves.
    savers: RefCell<FxHashMap<usize, Vec<Obj<'s>>>>,
    _quiet: Quiet<'s>,
}

fn needed<'s>(table: Obj<'s>, name: &str) -> Option<Obj<'s>> {
    let found = table.item(name);
    if found.is_none() {
        log::warn!("this PyTorch has no `{name}`, so tensors cannot be weighed");
    }
    found
}

impl<'s> Torch<'s> {
    /// None until the program has imported torch.
    pub(crate) fn find(scope: &'s Scope, reach: Reach<'s>) -> Option<Self> {
        let (plain_types, native) = (PlainTypes::find(scope)?, scope.module("torch._C")?);
        let base = needed(native, "TensorBase")?;
        let (accessors, storage) = (base.attributes()?, needed(native, "StorageBase")?.attributes()?);
        Some(Self {
            reach,
            plain_types,
            base,
            accessors,
            storage: needed(accessors, "untyped_storage")?,
            pointer: needed(storage, "data_ptr")?,
            length: needed(storage, "nbytes")?,
            grad: needed(accessors, "grad")?,
            grad_fn: needed(accessors, "grad_fn")?,
            is_leaf: needed(accessors, "is_leaf")?,
            savers: RefCell::default(),
            _quiet: Quiet::new(needed(native, "DisableTorchFunction")?)?,
        })
    }

    fn copy(&self) -> Option<&'s Inside<Message>> {
        if let Reach::Everything(inside) = self.reach { Some(inside) } else { None }
    }

    fn may_ask(&self, tensor: Obj<'s>) -> Option<()> {
        (self.copy().is_some() || self.plain_types.has(tensor.kind_address())).then_some(())
    }

    fn get(&self, tensor: Obj<'s>, name: &str) -> Option<Obj<'s>> {
        self.may_ask(tensor)?;
        self.accessors.item(name)?.get_for(tensor)
    }

    fn call(&self, tensor: Obj<'s>, name: &str) -> Option<Obj<'s>> {
        self.accessors.item(name)?.call([tensor])
    }

    /// The storage of a tensor of any class. This leaves no trace on it, and does not work in a copy.
    pub(crate) fn own_storage(&self, tensor: Obj<'s>) -> Option<Allocation> {
        operators::storage_of(self.accessors.item("_cdata")?.get_for(tensor)?.integer()? as usize)
    }

    pub(crate) fn detach(&self, tensor: Obj<'s>) {
        // A view refuses, and is let go of whole. If C++ holds it too, that would free nothing, and PyTorch aborts.
        if let Some(inside) = self.copy()
            && self.call(tensor, "detach_").is_none()
            && self.call(tensor, "_use_count").and_then(Obj::integer).is_none_or(|count| count == 1)
        {
            inside.clear(tensor);
        }
    }

    /// Takes the storage from a view, and from its base. Does nothing to any other tensor.
    pub(crate) fn empty_view(&self, tensor: Obj<'s>) -> Option<()> {
        self.copy()?;
        let base = self.get(tensor, "_base").filter(|base| !base.is_none())?;
        self.call(tensor, "set_").and(self.call(base, "set_")).map(drop)
    }

    pub(crate) fn drop_gradient(&self, tensor: Obj<'s>) -> Option<()> {
        self.copy()?;
        leakline_heap::Torch::gradient(self, Live(tensor)).and_then(|gradient| self.call(gradient.0, "detach_"));
        self.grad.attribute(c"__set__")?.call([tensor, tensor.scope().none()]).map(drop)
    }

    /// `variable` is an accumulator's leaf. Where the raw data cannot be had, reading a saved tensor unpacks it, which
    /// could run the program's hooks.
    fn savers_of(&self, node: Obj<'s>) -> Vec<Obj<'s>> {
        let raw_data = || node.scope().module("torch._C._autograd")?.item("SavedTensor")?.attributes()?.item("data");
        let must_unpack = raw_data().is_none();
        if let Some(inside) = self.copy().filter(|_| must_unpack) {
            inside.refuse_python_calls();
        }
        let saver = |table: Obj<'s>, name: String| match name.strip_prefix("_raw") {
            Some("_saved_tensors") if must_unpack => table.item("saved_tensors"),
            Some(unpacked) if unpacked.starts_with("_saved_") => table.item(if must_unpack { unpacked } else { &name }),
            _ => (name == "variable").then(|| table.item(&name))?,
        };
        let tables = node.lineage().into_iter().filter_map(Obj::attributes);
        tables.flat_map(|table| table.entries().filter_map(move |(name, _)| saver(table, name.text()?))).collect()
    }
}

impl<'s> leakline_heap::Torch<Live<'s>> for Torch<'s> {
    /// It takes operators to find a sparse tensor's two, so that is done only in a copy.
    fn storages(&self, Live(tensor): Live<'s>) -> Vec<Extent> {
        let of = |tensor: Obj<'s>| self.extent(Live(self.storage.call([tensor])?));
        match self.may_ask(tensor).and_then(|()| self.storage.call([tensor])) {
            Some(storage) => self.extent(Live(storage)).into_iter().collect(),
            None if self.copy().is_none() => Vec::new(),
            None => ["_values", "_indices"].iter().filter_map(|part| of(self.call(tensor, part)?)).collect(),
        }
    }

    /// None for a storage with no memory, such as a meta tensor's.
    fn extent(&self, Live(storage): Live<'s>) -> Option<Extent> {
        let bytes = self.length.call([storage])?.integer().filter(|&length| length > 0)? as u64;
        Some(Extent {
            address: self.pointer.call([storage])?.integer().filter(|&address| address != 0)? as usize,
            bytes,
        })
    }

    fn cuda_index(&self, tensor: Live<'s>) -> Option<u8> {
        u8::try_from(self.get(tensor.0, "device")?.attribute(c"index")?.integer()?).ok()
    }

    fn own_bytes(&self, tensor: Live<'s>) -> Option<u64> {
        Some(self.get(tensor.0, "nbytes")?.integer()? as u64)
    }

    fn shape(&self, tensor: Live<'s>) -> Option<Vec<i64>> {
        self.get(tensor.0, "shape")?.sequence_items().map(Obj::integer).collect()
    }

    /// Only a leaf is asked, since asking any other tensor warns.
    fn gradient(&self, Live(tensor): Live<'s>) -> Option<Live<'s>> {
        self.may_ask(tensor).filter(|()| !matches!(self.reach, Reach::Storages))?;
        self.is_leaf.get_for(tensor)?.integer().filter(|&leaf| leaf == 1)?;
        self.grad.get_for(tensor).filter(|gradient| !gradient.is_none()).map(Live)
    }

    /// Asking leaves a Python object on the node, so it is done only in a copy.
    fn grad_fn(&self, tensor: Live<'s>) -> Option<Live<'s>> {
        self.copy()?;
        self.grad_fn.get_for(tensor.0).filter(|node| !node.is_none()).map(Live)
    }

    fn sequence(&self, node: Live<'s>) -> Option<u64> {
        node.0.attribute(c"_sequence_nr")?.call([])?.integer().map(|number| number as u64)
    }

    fn inputs(&self, node: Live<'s>) -> Vec<Live<'s>> {
        let pairs = node.0.attribute(c"next_functions").into_iter().flat_map(Obj::sequence_items);
        pairs.filter_map(|pair| pair.sequence_item(0)).filter(|next| !next.is_none()).map(Live).collect()
    }

    fn saved(&self, Live(node): Live<'s>) -> Vec<Saved<Live<'s>>> {
        let mut savers = self.savers.borrow_mut();
        let savers = savers.entry(node.kind_address()).or_insert_with(|| self.savers_of(node));
        let values = savers.iter().filter_map(|saver| saver.get_for(node));
        let slots =
            values.flat_map(|value| if value.is_sequence() { value.sequence_items().collect() } else { vec![value] });
        let open = |slot: Obj<'s>| {
            let is_raw = !slot.lineage().contains(&self.base);
            let data = if is_raw { slot.attribute(c"data")? } else { slot };
            Some(Saved { data: Live(data), is_raw })
        };
        slots.filter_map(open).collect()
    }
}
