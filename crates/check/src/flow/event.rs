//! What the interpreter records for the rules.

use ruff_python_ast::{Expr, StmtClassDef, StmtFunctionDef};
use ruff_text_size::TextSize;

use super::heap::{ObjectId, SlotId};
use super::lineage::Lineage;
use super::value::{Time, Value};
use crate::source::Source;

#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub source: &'a Source,
    pub at: TextSize,
    pub class: Option<&'a StmtClassDef>,
    pub function: Option<&'a StmtFunctionDef>,
}

impl Site<'_> {
    pub(crate) fn function_name(&self) -> Option<String> {
        let name = &self.function?.name;
        Some(self.class.map_or_else(|| name.to_string(), |class| format!("{}.{name}", class.name)))
    }

    /// An expression as the user wrote it, on one line, with the class's name for `self`.
    pub(crate) fn spell(&self, expr: &Expr) -> String {
        let text = self.source.text_of(expr).split_whitespace().collect::<Vec<_>>().join(" ");
        match (self.class, text.strip_prefix("self.")) {
            (Some(class), Some(rest)) => format!("{}.{rest}", class.name),
            _ => text,
        }
    }
}

pub(crate) struct Event<'a> {
    pub action: Action<'a>,
    pub site: Site<'a>,
    pub time: Time,
    pub setting: Setting,
}

/// The circumstances in which code runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    /// The innermost open loop: an index into `Trace::loops`.
    pub in_loop: Option<usize>,
    /// When the innermost open condition of each sort was tested; 0 if there is none.
    pub guards: [Time; 4],
    pub role: Role,
}

impl Setting {
    /// Whether such a condition is tested at each turn of the loop.
    pub(crate) fn is_guarded(&self, guard: Guard, turn: &Loop) -> bool {
        self.guards[guard as usize] > turn.start
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guard {
    /// True only at first, or only so often in all: `x is None`, `step == 0`, `len(kept) < limit`.
    Limited,
    /// `step % 100 == 0`.
    Periodic,
    /// `key not in cache`.
    Missing,
    /// Any other condition, such as an option.
    Other,
}

/// The innermost of the calls that a framework makes for each step or sample.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Plain,
    Forward,
    Hook,
    Transform,
    Step,
    DatasetInit,
    DatasetItem,
}

#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    Store(Store<'a>),
    Write(Write<'a>),
    /// A container was emptied, trimmed or replaced, or a metric was reset.
    Release(ObjectId),
    /// All of a container's elements were used at once, as by `torch.cat`.
    Gather(ObjectId),
    /// An object was handed to code that is not followed.
    Escape(ObjectId),
    Backward {
        lineage: Lineage,
        retains_graph: bool,
        creates_graph: bool,
        fills_grad: bool,
    },
    /// A call that is known only by its name, of those that some rule asks about.
    Call(&'a str),
    RegisterHook {
        module: ObjectId,
        target: &'a Expr,
        method: &'a str,
    },
    UpdateMetric {
        metric: ObjectId,
        holder: &'a Expr,
    },
    /// A call of a function with an unbounded cache, with an argument that hashes by identity.
    CacheKey {
        function: &'a StmtFunctionDef,
        key_born: Time,
    },
    /// A Dataset calls a function with an unbounded cache, with an argument that differs for each sample.
    CacheSample(&'a StmtFunctionDef),
    CycleLoader(&'a Expr),
    OpenFigure,
    Allocate(&'a Expr),
    StartThread {
        owner: Option<ObjectId>,
        target: &'a StmtFunctionDef,
    },
    /// Iteration over this object stopped before its end.
    Abandon(ObjectId),
    /// An element of a tuple, list or dict display has a graph.
    GraphElement(&'a Expr),
    /// A module's constructor left sub-modules in the plain list of this name.
    UnregisteredModules(&'a str),
}

/// An element was added to a container.
#[derive(Clone, Copy)]
pub(crate) struct Store<'a> {
    pub container: ObjectId,
    pub slot: SlotId,
    pub holder: &'a Expr,
    /// The element, or the tensors in it taken together.
    pub value: Value<'a>,
    pub is_nested: bool,
    /// `None` for an append.
    pub key: Option<Value<'a>>,
}

/// A slot was overwritten, or the tensor in it was changed in place.
#[derive(Clone, Copy)]
pub(crate) struct Write<'a> {
    pub slot: SlotId,
    pub target: &'a Expr,
    pub value: Value<'a>,
    pub is_nested: bool,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    /// `x += y` or `x = x + y`.
    Sum,
    /// Other arithmetic, or an in-place update.
    Update,
    /// `x = cat([x, y])`.
    Concatenation,
}

/// A loop of the program, or the repetition that is assumed around a method such as `forward`.
#[derive(Clone, Copy)]
pub(crate) struct Loop<'a> {
    pub parent: Option<usize>,
    pub depth: u32,
    pub start: Time,
    pub end: Time,
    pub lineage_at_start: Lineage,
    pub site: Site<'a>,
    pub over: Over,
    pub turns: Option<i64>,
    pub role: Role,
    /// Whether it computes gradients, itself or in a loop inside it.
    pub trains: bool,
    pub runs_model: bool,
    /// Whether a loop inside it is the one that takes the steps.
    pub has_inner_steps: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Over {
    Batches,
    /// Batches, but it always returns in its first turn.
    FirstBatch,
    /// Layers or parameters.
    ModelParts,
    Assumed,
    Other,
}

impl Loop<'_> {
    /// The fewest turns in which growth is worth a finding.
    const MIN_TURNS: i64 = 6;

    /// Whether it may run for long, as a training, evaluation or epoch loop does.
    pub(crate) fn is_long(&self) -> bool {
        match self.over {
            Over::Assumed => true,
            Over::ModelParts | Over::FirstBatch => false,
            _ if matches!(self.role, Role::Forward | Role::Hook) => false,
            Over::Batches => true,
            Over::Other => (self.trains || self.runs_model) && self.turns.is_none_or(|turns| turns >= Self::MIN_TURNS),
        }
    }

    /// Whether each turn is one step, rather than an epoch.
    pub(crate) fn takes_steps(&self) -> bool {
        self.is_long() && (self.over != Over::Other || !self.has_inner_steps)
    }

    pub(crate) fn changes(&self, value: Value) -> bool {
        value.varies & self.bit() != 0
    }

    pub(crate) fn bit(&self) -> u32 {
        1 << self.depth.min(31)
    }
}
