//! Reads a tensor's version at each traced line, without keeping any of PyTorch's objects in between.

use leakline_runtime::python::{Obj, Scope};

use crate::torch::{PlainTypes, Quiet};

/// Where an entry of a dict was found, so that it can be found again without a search.
struct Bookmark {
    key: usize,
    hint: isize,
}

impl Bookmark {
    fn new(dict: Obj<'_>, name: &str) -> Option<Self> {
        Some(Self { key: dict.key_of(dict.item(name)?)?.address(), hint: 0 })
    }

    fn open<'s>(&mut self, dict: Obj<'s>) -> Option<Obj<'s>> {
        dict.item_near(self.key, &mut self.hint)
    }
}

pub(crate) struct Versions {
    plain_types: PlainTypes,
    /// The address of the variables of `torch._C`, and its place among the modules.
    native: usize,
    native_hint: isize,
    disable: Bookmark,
    base: Bookmark,
    version: Bookmark,
}

impl Versions {
    /// None until the program has imported torch.
    pub(crate) fn find(scope: &Scope) -> Option<Self> {
        let native = scope.module("torch._C")?;
        Some(Self {
            plain_types: PlainTypes::find(scope)?,
            native: native.address(),
            native_hint: 0,
            disable: Bookmark::new(native, "DisableTorchFunction")?,
            base: Bookmark::new(native, "TensorBase")?,
            version: Bookmark::new(native.item("TensorBase")?.attributes()?, "_version")?,
        })
    }

    /// None for anything but a plain tensor.
    pub(crate) fn of(&mut self, object: Obj<'_>) -> Option<i64> {
        self.plain_types.has(object.kind_address()).then_some(())?;
        let native = object.scope().module_near(self.native, &mut self.native_hint)?;
        let _quiet = Quiet::new(self.disable.open(native)?)?;
        self.version.open(self.base.open(native)?.attributes()?)?.get_for(object)?.integer()
    }
}
