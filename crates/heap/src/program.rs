//! What a census needs to know of the program.

use std::hash::Hash;
use std::ops::Range;

use leakline_recording::{Callback, Frame as Line, Hop, Memory};

/// A place that allocates, by the ledger's number for it.
pub type SiteId = u32;

/// A handle on a Python object. A method gives nothing for an object that is not of the sort that it asks about.
pub trait Object: Copy + Eq + Hash {
    fn address(self) -> usize;
    fn references(self) -> u32;
    /// The same for all objects of one type.
    fn kind_address(self) -> usize;
    /// The names of its type and of that one's bases, as C has them: `collections.deque`, `object`.
    fn type_names(self) -> Vec<String>;
    fn is_collectable(self) -> bool;
    /// Its size without its items.
    fn fixed_bytes(self) -> usize;
    /// Meaningful only for strings and collections.
    fn length(self) -> usize;
    /// Where it has that length.
    fn length_offset(self) -> usize;
    /// What it refers to at those positions, as the cycle collector sees it.
    fn referents(self, positions: Range<usize>) -> Vec<Self>;
    /// The referents that `wanted` picks by their address and their count of references, with their positions.
    fn referents_where(self, wanted: impl FnMut(usize, u32) -> bool + Send) -> Vec<(usize, Self)>;
    /// A dict's keys and values.
    fn entries(self) -> impl Iterator<Item = (Self, Self)>;
    /// Of a list's or a tuple's items.
    fn item_addresses(self) -> impl Iterator<Item = usize>;
    /// The dict of a module's, a class's or an instance's own attributes.
    fn attributes(self) -> Option<Self>;
    fn text(self) -> Option<String>;

    /// The name of its type, without the module.
    fn kind_name(self) -> String {
        self.type_names().first().and_then(|name| name.rsplit('.').next()).unwrap_or_default().to_owned()
    }

    /// A dict's value for a string key.
    fn item(self, name: &str) -> Option<Self> {
        self.entries().find(|(key, _)| key.text().as_deref() == Some(name)).map(|(_, value)| value)
    }

    /// A dict's first key for `value`.
    fn key_of(self, value: Self) -> Option<Self> {
        self.entries().find(|&(_, it)| it == value).map(|(key, _)| key)
    }

    /// Says that the object will be read soon.
    fn prefetch(self) {}

    fn integer(self) -> Option<i64> {
        None
    }

    /// The words of its fixed part, some of which may be addresses.
    fn words(self) -> Vec<usize> {
        Vec::new()
    }

    /// The name of an object that is itself a class.
    fn class_name(self) -> Option<String> {
        None
    }

    /// The name of the module that a class or a function was defined in.
    fn module_name(self) -> Option<String> {
        None
    }

    /// The name of the module that its class was defined in.
    fn kind_module(self) -> Option<String> {
        None
    }

    /// The name of the slot, the C member or the kept frame's variable that holds `value`.
    fn member_name(self, _value: Self) -> Option<String> {
        None
    }

    /// The function whose frame a generator or a frame object keeps.
    fn kept_function(self) -> Option<String> {
        None
    }

    /// For a traceback: the line that its exception passed through.
    fn raised_at(self) -> Option<Line> {
        None
    }

    fn is_iterator(self) -> bool {
        false
    }

    /// For a generator or a coroutine: its `for` loop over `iterator`.
    fn loop_over(self, _iterator: Self) -> Option<Line> {
        None
    }

    /// A function's name, and where it was defined.
    fn function(self) -> Option<Callback> {
        None
    }

    /// For a function: the closure variable or the parameter whose `value` is in `part`, its closure or its defaults.
    fn variable_in(self, _part: Self, _value: Self) -> Option<Hop> {
        None
    }

    /// A `deque`'s `maxlen`.
    fn most_items(self) -> Option<u64> {
        None
    }

    fn array(self) -> Option<Array<Self>> {
        None
    }

    fn array_shape(self) -> Option<Vec<i64>> {
        None
    }
}

/// A NumPy array.
pub struct Array<O> {
    /// What owns its data, unless it does itself.
    pub base: Option<O>,
    pub data: Extent,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub address: usize,
    pub bytes: u64,
}

pub struct Variable<O> {
    pub name: Option<String>,
    pub value: Option<O>,
}

/// A frame that is running.
pub struct Frame<O> {
    pub address: usize,
    /// The address of its code.
    pub code: usize,
    pub file: String,
    pub function: String,
    pub line: u32,
    pub globals: Option<O>,
    pub variables: Vec<Variable<O>>,
    /// The addresses in its stack of values. They may be left over from objects that are gone.
    pub stack: Vec<usize>,
    /// The `for` loops that it is in.
    pub loops: Vec<ForLoop>,
}

pub struct ForLoop {
    /// An address, which is only for comparing.
    pub iterator: usize,
    pub line: u32,
}

pub struct Thread<O> {
    pub id: u64,
    /// Outermost first.
    pub frames: Vec<Frame<O>>,
}

/// A block of memory that the ledger tracks.
#[derive(Clone, Copy)]
pub struct Block {
    pub bytes: u64,
    pub memory: Memory,
    pub site: SiteId,
    /// Whether it was there at the census before.
    pub is_old: bool,
}

pub trait Program<O> {
    /// The values of `sys.modules`.
    fn modules(&self) -> Vec<O>;
    /// The variables of the module of that name.
    fn module(&self, name: &str) -> Option<O>;
    /// The main thread comes first.
    fn threads(&self) -> Vec<Thread<O>>;
    /// Up to `most` of the objects that the cycle collector tracks, picked by their address.
    fn tracked(&self, wanted: &(dyn Fn(usize) -> bool + Sync), most: usize) -> Vec<O>;

    fn block(&self, _address: usize) -> Option<Block> {
        None
    }

    /// The addresses of the blocks of the sites that have grown the most.
    fn growing_blocks(&self) -> Vec<usize> {
        Vec::new()
    }

    /// A quick test, which is true of every block that the ledger tracks and of few others.
    fn may_be_tracked(&self, _address: usize) -> bool {
        false
    }

    /// The object at `address`, if there is one there whose type `is_kind` knows.
    fn object_at(&self, _address: usize, _is_kind: &dyn Fn(usize) -> bool) -> Option<O> {
        None
    }

    /// Every generator and coroutine.
    fn generators(&self) -> Vec<O> {
        Vec::new()
    }

    /// Every NumPy array, whether or not anything refers to it.
    fn arrays(&self) -> Vec<O> {
        Vec::new()
    }

    /// The word at `address`, if that lies in the heap and can be read safely.
    fn heap_word(&self, _address: usize) -> Option<usize> {
        None
    }

    /// Whether a forked process has written to the page, and so no longer shares it.
    fn is_unshared(&self, _address: usize) -> bool {
        false
    }

    /// An `lru_cache`'s `maxsize`.
    fn cache_bound(&self, _cache: O) -> Option<u64> {
        None
    }

    /// None until the program has imported it.
    fn torch(&self) -> Option<&dyn Torch<O>> {
        None
    }
}

/// What an autograd node keeps for the backward pass.
pub struct Saved<O> {
    /// A tensor, or whatever a pack hook put in its place.
    pub data: O,
    /// Whether it is the very object that is kept, and not one that was unpacked from it.
    pub is_raw: bool,
}

/// Each method gives nothing where asking could disturb the program.
pub trait Torch<O> {
    /// A sparse tensor has two.
    fn storages(&self, tensor: O) -> Vec<Extent>;
    /// Of a storage object.
    fn extent(&self, storage: O) -> Option<Extent>;
    fn cuda_index(&self, tensor: O) -> Option<u8>;
    /// The bytes of the tensor's own elements, which for a view may be far fewer than its storage's.
    fn own_bytes(&self, tensor: O) -> Option<u64>;
    fn shape(&self, tensor: O) -> Option<Vec<i64>>;
    fn gradient(&self, tensor: O) -> Option<O>;
    fn grad_fn(&self, tensor: O) -> Option<O>;
    /// None for a node that accumulates a leaf's gradient.
    fn sequence(&self, node: O) -> Option<u64>;
    /// The nodes that made its inputs.
    fn inputs(&self, node: O) -> Vec<O>;
    fn saved(&self, node: O) -> Vec<Saved<O>>;
}
