//! A heap that a test builds by hand, in the shapes that CPython gives its objects.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::ops::Range;

use leakline_heap::{Findings, Frame, Object, Plan, Program, Setting, Thread, Variable};
use leakline_steps::classify::Origins;

pub(crate) struct Body {
    kind: &'static str,
    text: Option<String>,
    bytes: usize,
    references: Cell<u32>,
    /// Each with its key, in a dict.
    items: RefCell<Vec<(Option<Built>, Built)>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Built(&'static Body);

impl PartialEq for Built {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Built {}

impl Hash for Built {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl std::fmt::Debug for Built {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "<{} at {:#x}>", self.0.kind, self.address())
    }
}

fn new(kind: &'static str, text: Option<&str>, bytes: usize) -> Built {
    let body = Body { kind, text: text.map(str::to_owned), bytes, references: Cell::new(0), items: RefCell::default() };
    Built(Box::leak(Box::new(body)))
}

pub(crate) fn string(text: &str) -> Built {
    new("str", Some(text), text.len())
}

pub(crate) fn buffer(bytes: usize) -> Built {
    new("bytearray", None, bytes)
}

pub(crate) fn list(items: impl IntoIterator<Item = Built>) -> Built {
    let list = new("list", None, 0);
    items.into_iter().for_each(|item| list.push(item));
    list
}

pub(crate) fn dict(entries: &[(&str, Built)]) -> Built {
    let dict = new("dict", None, 0);
    for &(key, value) in entries {
        dict.set(key, value);
    }
    dict
}

pub(crate) fn instance(kind: &'static str, attributes: &[(&str, Built)]) -> Built {
    let instance = new(kind, None, 0);
    instance.push(dict(attributes));
    instance
}

impl Built {
    fn counted(self) -> Self {
        self.0.references.update(|count| count + 1);
        self
    }

    pub(crate) fn push(self, item: Self) {
        self.0.items.borrow_mut().push((None, item.counted()));
    }

    pub(crate) fn remove_first(self) {
        self.0.items.borrow_mut().remove(0).1.0.references.update(|count| count - 1);
    }

    pub(crate) fn set(self, name: &str, value: Self) {
        let mut items = self.0.items.borrow_mut();
        match items.iter_mut().find(|(key, _)| key.and_then(Self::text).as_deref() == Some(name)) {
            Some((_, old)) => std::mem::replace(old, value.counted()).0.references.update(|count| count - 1),
            None => items.push((Some(string(name).counted()), value.counted())),
        }
    }

    fn values(self) -> Vec<Self> {
        self.0.items.borrow().iter().map(|&(_, value)| value).collect()
    }

    fn is_leaf(self) -> bool {
        ["str", "bytearray"].contains(&self.0.kind)
    }
}

impl Object for Built {
    fn address(self) -> usize {
        std::ptr::from_ref(self.0) as usize
    }

    fn references(self) -> u32 {
        self.0.references.get()
    }

    fn kind_address(self) -> usize {
        self.0.kind.bytes().fold(0, |sum: usize, byte| sum.wrapping_mul(131).wrapping_add(byte.into()))
    }

    fn type_names(self) -> Vec<String> {
        vec![self.0.kind.to_owned(), "object".to_owned()]
    }

    fn is_collectable(self) -> bool {
        !self.is_leaf()
    }

    fn fixed_bytes(self) -> usize {
        48
    }

    fn length(self) -> usize {
        self.0.bytes + self.0.items.borrow().len()
    }

    fn length_offset(self) -> usize {
        16
    }

    fn referents(self, positions: Range<usize>) -> Vec<Self> {
        self.0.items.borrow().iter().take(positions.end).skip(positions.start).map(|&(_, value)| value).collect()
    }

    fn referents_where(self, mut wanted: impl FnMut(usize, u32) -> bool + Send) -> Vec<(usize, Self)> {
        self.values().into_iter().enumerate().filter(|(_, it)| wanted(it.address(), it.references())).collect()
    }

    fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        self.0.items.borrow().clone().into_iter().filter_map(|(key, value)| Some((key?, value)))
    }

    fn item_addresses(self) -> impl Iterator<Item = usize> {
        self.values().into_iter().filter(move |_| self.0.kind == "list").map(Self::address)
    }

    fn attributes(self) -> Option<Self> {
        let is_instance = !self.is_leaf() && !["list", "dict"].contains(&self.0.kind);
        is_instance.then(|| self.values()[0])
    }

    fn text(self) -> Option<String> {
        self.0.text.clone()
    }
}

/// A script, with one function of its own running.
pub(crate) struct Script {
    pub(crate) globals: Built,
    pub(crate) locals: Vec<(&'static str, Built)>,
    /// The other modules.
    pub(crate) modules: Vec<Built>,
    /// What the collector knows of, besides what has a name.
    pub(crate) unnamed: Vec<Built>,
    pub(crate) complete: bool,
    pub(crate) most_bytes: u64,
}

impl Script {
    pub(crate) fn new(globals: &[(&str, Built)]) -> Self {
        let heading = [("__name__", string("__main__")), ("__file__", string("/project/train.py"))];
        let globals = dict(&[&heading, globals].concat()).counted();
        Self {
            globals,
            locals: Vec::new(),
            modules: Vec::new(),
            unnamed: Vec::new(),
            complete: false,
            most_bytes: 1 << 30,
        }
    }

    pub(crate) fn with_setting<R>(&self, previous: Option<&Findings>, work: impl FnOnce(&Setting<'_>) -> R) -> R {
        let (standard_library, own_folder) = ("/python/".to_owned(), "/python/site-packages/leakline/".to_owned());
        work(&Setting {
            origins: &Origins { standard_library, own_folder, ..Origins::default() },
            previous: previous.map(|findings| &findings.summary),
            complete: self.complete,
            in_place: false,
            collector_off: false,
            most_bytes: self.most_bytes,
        })
    }

    /// What a census finds after `change`, compared with one before it.
    pub(crate) fn growth(&self, change: impl FnOnce()) -> (Findings, Vec<Plan<Built>>) {
        let (before, _) = self.with_setting(None, |setting| leakline_heap::growth(self, setting));
        change();
        self.with_setting(Some(&before), |setting| leakline_heap::growth(self, setting))
    }
}

impl Program<Built> for Script {
    fn modules(&self) -> Vec<Built> {
        self.modules.clone()
    }

    fn module(&self, name: &str) -> Option<Built> {
        (name == "__main__").then_some(self.globals)
    }

    fn threads(&self) -> Vec<Thread<Built>> {
        let variable = |&(name, value): &(&str, Built)| Variable { name: Some(name.to_owned()), value: Some(value) };
        let frame = Frame {
            loops: Vec::new(),
            address: 0x1000,
            code: 0x2000,
            file: "/project/train.py".to_owned(),
            function: "main".to_owned(),
            line: 1,
            globals: Some(self.globals),
            variables: self.locals.iter().map(variable).collect(),
            stack: Vec::new(),
        };
        vec![Thread { id: 1, frames: vec![frame] }]
    }

    fn tracked(&self, wanted: &(dyn Fn(usize) -> bool + Sync), most: usize) -> Vec<Built> {
        self.unnamed.iter().copied().filter(|object| wanted(object.address())).take(most).collect()
    }
}
