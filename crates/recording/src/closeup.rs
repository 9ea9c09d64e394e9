//! A few steps, recorded tensor by tensor. The layout of these types is fixed by the format version.
//!
//! Time is a count of events. A number that names another item is its position in the close-up's list of those.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use crate::{Frame, Memory, Phase};

/// The time of what was there before the close-up began, and of what has not happened when it ends.
pub const BEFORE: u32 = 0;
pub const NEVER: u32 = u32::MAX;
/// As many as PyTorch keeps inside a tensor.
pub const MOST_DIMENSIONS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Closeup {
    /// When it began.
    pub micros: u64,
    /// The time of its last event.
    pub end: u32,
    /// Whether it ends between two steps.
    pub is_whole: bool,
    /// In the order of their birth, as the operators, nodes and calls are in that of their start.
    pub tensors: Vec<Tensor>,
    pub operators: Vec<Operator>,
    pub nodes: Vec<Node>,
    pub calls: Vec<ModuleCall>,
    pub modules: Vec<Module>,
    pub stacks: Vec<StackLink>,
    pub frames: Vec<Frame>,
    /// Of operators and nodes.
    pub names: Vec<String>,
    pub turns: Vec<Turn>,
    /// The last.
    pub refusal: Option<Refused>,
}

/// One block of a tensor allocator's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub bytes: u64,
    pub memory: Memory,
    pub born: u32,
    pub died: u32,
    pub site: Option<u32>,
    pub phase: Phase,
    pub stack: Option<u32>,
    /// The module that made it, or whose parameter or buffer it is.
    pub module: Option<u32>,
    pub operator: Option<u32>,
    /// The name of the operator that this one had handed the work to.
    pub delegate: Option<u32>,
    pub node: Option<u32>,
    pub form: Form,
    /// What it was found to be at a safe point.
    pub role: Option<Role>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    #[default]
    Unknown,
    /// An operator allocated it, and it never was a tensor.
    Raw,
    Array {
        /// None if it has too many dimensions.
        shape: Option<ArrayVec<u64, MOST_DIMENSIONS>>,
        element_type: ElementType,
        /// Whether an operator has computed it, and not only made room for it.
        is_result: bool,
    },
}

impl Tensor {
    pub fn is_weight(&self) -> bool {
        self.role.map_or(self.phase == Phase::Parameters, |role| role == Role::Parameter)
    }
}

impl Form {
    /// Whether an operator took it for its own use, and never handed it on.
    pub fn is_workspace(&self) -> bool {
        matches!(self, Self::Raw | Self::Array { is_result: false, .. })
    }

    pub fn shape(&self) -> Option<&[u64]> {
        if let Self::Array { shape, .. } = self { shape.as_deref() } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Parameter,
    Buffer,
    OptimizerState,
}

/// A value of `c10::ScalarType`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ElementType(pub u8);

impl ElementType {
    pub const FLOAT16: Self = Self(5);
    pub const FLOAT32: Self = Self(6);
    pub const BFLOAT16: Self = Self(15);

    fn facts(self) -> Option<(&'static str, u64)> {
        Some(match self.0 {
            0 => ("uint8", 1),
            1 => ("int8", 1),
            2 => ("int16", 2),
            3 => ("int32", 4),
            4 => ("int64", 8),
            5 => ("float16", 2),
            6 => ("float32", 4),
            7 => ("float64", 8),
            9 => ("complex64", 8),
            10 => ("complex128", 16),
            11 => ("bool", 1),
            15 => ("bfloat16", 2),
            23 => ("float8_e5m2", 1),
            24 => ("float8_e4m3fn", 1),
            _ => return None,
        })
    }

    pub fn name(self) -> Option<&'static str> {
        self.facts().map(|(name, _)| name)
    }

    pub fn bytes(self) -> Option<u64> {
        self.facts().map(|(_, bytes)| bytes)
    }
}

/// An operator that Python or one of autograd's nodes called. Those that it calls in turn are a part of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    pub name: u32,
    pub start: u32,
    pub end: u32,
    pub phase: Phase,
    pub stack: Option<u32>,
    pub call: Option<u32>,
    /// The node that it ran in.
    pub node: Option<u32>,
    pub inputs: Vec<Input>,
    /// The sequence numbers of the nodes that it added to a graph.
    pub made_nodes: std::ops::Range<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// None for memory that is not PyTorch's, such as a NumPy array's.
    pub tensor: Option<u32>,
    /// Of the view that was passed.
    pub elements: u64,
    pub first_size: u64,
    pub element_type: ElementType,
}

/// One of autograd's nodes, as a backward pass ran it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: u32,
    pub start: u32,
    pub end: u32,
    pub number: Option<u64>,
    pub stack: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleCall {
    pub module: u32,
    pub parent: Option<u32>,
    /// The stack as far as the line that made the call.
    pub stack: Option<u32>,
}

/// An object whose `forward` was seen, or that lies in such a one. It has no class unless it was found to be a module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub parent: Option<u32>,
    /// In its parent. Without one, that of a variable of the user's, if any refers to it.
    pub name: Option<String>,
    pub class: Option<String>,
    pub is_training: bool,
}

/// A stack, as its innermost frame and the stack around that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackLink {
    pub outer: Option<u32>,
    pub frame: u32,
}

/// The start of a loop's turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub at: u32,
    pub loop_id: u32,
    pub micros: u64,
}

/// A request that a device could not meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refused {
    pub at: u32,
    pub micros: u64,
    pub phase: Phase,
    pub stack: Option<u32>,
}

/// A close-up as it is written.
pub struct Packed(pub(crate) Vec<u8>);

impl Closeup {
    pub fn pack(&self) -> Packed {
        Packed(postcard::to_stdvec(self).unwrap_or_default())
    }

    /// Whether every number names an item that there is, and every parent comes before its child.
    pub fn is_sound(&self) -> bool {
        let within = |id: Option<u32>, length: usize| id.is_none_or(|id| (id as usize) < length);
        let (has_stack, has_name) = (|id| within(id, self.stacks.len()), |id| within(id, self.names.len()));
        let has_node = |id| within(id, self.nodes.len());
        let tensor = |it: &Tensor| {
            has_stack(it.stack)
                && has_name(it.delegate)
                && has_node(it.node)
                && within(it.module, self.modules.len())
                && within(it.operator, self.operators.len())
                && it.born < it.died
                && it.born <= self.end
                && it.bytes < 1 << 44
        };
        let operator = |it: &Operator| {
            has_name(Some(it.name))
                && has_stack(it.stack)
                && has_node(it.node)
                && within(it.call, self.calls.len())
                && it.inputs.iter().all(|input| within(input.tensor, self.tensors.len()) && input.elements < 1 << 44)
        };
        let call = |(at, it): (usize, &ModuleCall)| {
            within(it.parent, at) && has_stack(it.stack) && within(Some(it.module), self.modules.len())
        };
        let link = |(at, it): (usize, &StackLink)| within(it.outer, at) && within(Some(it.frame), self.frames.len());
        self.end < NEVER
            && self.tensors.len() <= 1 << 19
            && self.tensors.iter().all(tensor)
            && self.operators.iter().all(operator)
            && self.nodes.iter().all(|it| has_name(Some(it.name)) && has_stack(it.stack))
            && self.calls.iter().enumerate().all(call)
            && self.modules.iter().all(|it| within(it.parent, self.modules.len()))
            && self.stacks.iter().enumerate().all(link)
            && self.refusal.iter().all(|it| has_stack(it.stack) && it.at <= self.end)
            && self.turns.iter().all(|it| it.at <= self.end)
    }
}
