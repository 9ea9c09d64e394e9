//! Paths through the heap. They stay typed until they are shown, so that no decision hangs on how one is spelt.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a path starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// The variables of a module or a class, whose name is the first hop unless it is `__main__`.
    #[default]
    Module,
    /// The variables of a running function.
    Frame {
        function: String,
        side_thread: bool,
    },
    Native,
    Garbage,
}

/// One move along a path. Where it has no name in the source, it carries the name of a type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hop {
    /// A variable or an attribute.
    Name(String),
    Key(String),
    Index(i64),
    KeyOfType(String),
    /// Any item of a collection.
    Any,
    /// Any of many attributes that grow alike.
    AnyName,
    /// A variable that a function has closed over.
    Captured(String),
    /// A parameter's default value.
    Default(String),
    Gradient,
    Base,
    Graph,
    /// Values on a frame's stack.
    Building(String),
    Temporary(String),
    Iterated(String),
    /// What only native code holds: a list, a function of the user's, and any other object.
    ListOf(String),
    Callback(String),
    Instance(String),
}

impl Hop {
    /// The name that the source has for it.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) | Self::Captured(name) | Self::Default(name) | Self::Callback(name) => Some(name),
            Self::Gradient => Some("grad"),
            _ => None,
        }
    }

    pub fn is_item(&self) -> bool {
        matches!(self, Self::Key(_) | Self::Index(_) | Self::KeyOfType(_) | Self::Any)
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, ".{name}"),
            Self::Key(key) => write!(f, "['{key}']"),
            Self::Index(index) => write!(f, "[{index}]"),
            Self::KeyOfType(kind) => write!(f, "[<{kind}>]"),
            Self::Any => f.write_str("[*]"),
            Self::Captured(name) | Self::Default(name) => write!(f, "() -> {name}"),
            Self::AnyName => f.write_str(".*"),
            Self::Gradient => f.write_str(".grad"),
            Self::Base => f.write_str(".base"),
            Self::Graph => f.write_str(".grad_fn"),
            Self::Building(kind) => write!(f, ".<the {kind} being built>"),
            Self::Temporary(kind) => write!(f, ".<a temporary {kind}>"),
            Self::Iterated(kind) => write!(f, ".<the {kind} being looped over>"),
            Self::ListOf(kind) => write!(f, ".<a list of {kind}>"),
            Self::Callback(name) => write!(f, ".{name}()"),
            Self::Instance(kind) => write!(f, " -> {kind}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Path {
    pub root: Root,
    pub hops: Vec<Hop>,
}

impl Path {
    /// Without its root: `model.encoder.outputs`.
    pub fn name(&self) -> String {
        let spelt: String = self.hops.iter().map(Hop::to_string).collect();
        spelt.trim_start_matches(" -> ").trim_start_matches('.').to_owned()
    }

    /// `main()`. A module needs no mention.
    pub fn root_name(&self) -> Option<String> {
        match &self.root {
            Root::Module => None,
            Root::Frame { function, side_thread: false } => Some(format!("{function}()")),
            Root::Frame { function, side_thread: true } => Some(format!("a thread in {function}()")),
            Root::Native => Some("native code".to_owned()),
            Root::Garbage => Some("garbage".to_owned()),
        }
    }

    /// Puts [`Hop::Any`] for each item in which the two differ.
    pub fn generalise(&mut self, other: &Self) {
        for (hop, _) in self.hops.iter_mut().zip(&other.hops).filter(|(hop, other)| **hop != **other && hop.is_item()) {
            *hop = Hop::Any;
        }
    }

    /// Lets it stand for any attribute of its owner.
    pub fn blank_last_name(&mut self) {
        if let Some(last @ Hop::Name(_)) = self.hops.last_mut() {
            *last = Hop::AnyName;
        }
    }

    /// Whether `inner` is this path or goes on from it, with any item in the place of each of its own.
    pub fn leads_to(&self, inner: &Self) -> bool {
        let alike = |(one, other): (&Hop, &Hop)| one == other || (one.is_item() && other.is_item());
        self.root == inner.root && self.hops.len() <= inner.hops.len() && self.hops.iter().zip(&inner.hops).all(alike)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.root_name() {
            Some(root) if self.hops.is_empty() => f.write_str(&root),
            Some(root) => write!(f, "{root} -> {}", self.name()),
            None => f.write_str(&self.name()),
        }
    }
}

/// What an object is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Value {
    /// Without its module.
    pub type_name: String,
    pub items: Option<u64>,
    pub shape: Option<Vec<i64>>,
    /// The function whose frame a generator or a frame object keeps.
    pub function: Option<String>,
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { type_name, items: Some(items), .. } => write!(f, "{type_name} of {items}"),
            Self { type_name, shape: Some(shape), .. } => write!(f, "{type_name}{shape:?}"),
            Self { type_name, function: Some(function), .. } => write!(f, "{type_name} of {function}()"),
            Self { type_name, .. } => f.write_str(type_name),
        }
    }
}

/// One link of what a holder holds, or of a cycle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// `hop` is None for an item.
    Object {
        hop: Option<Hop>,
        value: Value,
    },
    /// The middle of a long chain.
    Omitted,
    /// `tip` is the type of a tensor's `grad_fn`.
    Graph {
        tip: String,
        nodes: u64,
        /// Whether it has more nodes than were counted.
        #[serde(default)]
        is_cut: bool,
    },
    SavedTensors,
    WholeStorage,
}

impl Link {
    pub fn value(&self) -> Option<&Value> {
        if let Self::Object { value, .. } = self { Some(value) } else { None }
    }
}
