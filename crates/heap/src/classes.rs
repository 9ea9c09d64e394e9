//! The sorts of object that the census tells apart.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::program::Object;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Class {
    /// Refers to nothing: a number, a string.
    Leaf,
    List,
    Tuple,
    Dict,
    Set,
    Deque,
    /// The wrapper that `functools.lru_cache` makes.
    Cache,
    Cell,
    Function,
    Module,
    Type,
    Tensor,
    Storage,
    Array,
    /// A `torch.nn.Module`.
    Network,
    Instance,
    /// An extension's object that does not say what it refers to.
    Opaque,
    /// A module's globals.
    Namespace,
    /// No object: a running frame, or one of the census's own headings.
    Heading,
}

impl Class {
    pub(crate) fn is_collection(self) -> bool {
        matches!(self, Self::List | Self::Tuple | Self::Dict | Self::Set | Self::Deque | Self::Cache)
    }

    /// Whether a position among its referents means the same from one census to the next.
    pub(crate) fn has_fixed_slots(self) -> bool {
        !matches!(self, Self::List | Self::Set | Self::Deque | Self::Cache)
    }

    /// The class that a type gives to itself and its subclasses, and the bytes that each item adds.
    fn named(name: &str) -> Option<(Self, u8)> {
        Some(match name {
            "float" | "complex" | "NoneType" | "int" | "code" | "range" => (Self::Leaf, 0),
            "str" | "bytes" | "bytearray" => (Self::Leaf, 1),
            "array.array" => (Self::Leaf, 4),
            "list" => (Self::List, 8),
            "tuple" => (Self::Tuple, 8),
            "dict" => (Self::Dict, 40),
            "set" | "frozenset" => (Self::Set, 32),
            "collections.deque" => (Self::Deque, 8),
            "functools._lru_cache_wrapper" => (Self::Cache, 0),
            "cell" => (Self::Cell, 0),
            "function" => (Self::Function, 0),
            "module" => (Self::Module, 0),
            "type" => (Self::Type, 0),
            "torch._C.TensorBase" => (Self::Tensor, 0),
            "torch._C.StorageBase" => (Self::Storage, 0),
            "numpy.ndarray" => (Self::Array, 0),
            "Module" => (Self::Network, 0),
            _ => return None,
        })
    }
}

/// What the objects of one type have in common.
#[derive(Clone, Copy)]
pub(crate) struct Sort {
    pub(crate) class: Class,
    /// Whether it is a bound method. Its object is better known by any other path.
    pub(crate) is_method: bool,
    fixed_bytes: u32,
    item_bytes: u8,
}

impl Sort {
    /// An estimate, which is good enough to rank holders by.
    pub(crate) fn bytes(self, object: impl Object) -> u64 {
        let items = if self.item_bytes == 0 { 0 } else { object.length() as u64 };
        (u64::from(self.fixed_bytes) + items * u64::from(self.item_bytes)).next_multiple_of(16)
    }
}

#[derive(Default)]
pub(crate) struct Sorts(FxHashMap<usize, Sort>);

impl Sorts {
    #[inline]
    pub(crate) fn of(&mut self, object: impl Object) -> Sort {
        self.0.get(&object.kind_address()).copied().unwrap_or_else(|| self.learn(object))
    }

    pub(crate) fn is_leaf(&self, kind: usize) -> bool {
        self.0.get(&kind).is_some_and(|sort| sort.class == Class::Leaf)
    }

    /// Whether an object of the type at that address has been met.
    pub(crate) fn knows(&self, kind: usize) -> bool {
        self.0.contains_key(&kind)
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, object: impl Object) -> Sort {
        let collectable = object.is_collectable();
        let known = object.type_names().iter().find_map(|name| Class::named(name));
        // A subclass of a number or a string may have attributes.
        let known = known.filter(|&(class, _)| class != Class::Leaf || !collectable);
        let (class, item_bytes) = known.unwrap_or((if collectable { Class::Instance } else { Class::Opaque }, 0));
        // The collector's header, and for a tensor its C++ parts.
        let extra = if class == Class::Tensor { 400 } else { 16 * u32::from(collectable) };
        let sort = Sort {
            class,
            is_method: object.kind_name() == "method",
            fixed_bytes: object.fixed_bytes() as u32 + extra,
            item_bytes,
        };
        self.0.insert(object.kind_address(), sort);
        sort
    }
}
