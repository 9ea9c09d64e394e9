//! The moment at which the most memory was in use, and what would make that less.

use serde::{Deserialize, Serialize};

use crate::{Finding, Location, Series};

/// The values of [`Share::what`] that are tensors, in the order in which a chart stacks them.
pub const TENSOR_PARTS: [&str; 7] =
    ["parameters", "buffers", "optimizer state", "other tensors", "gradients", "activations", "temporaries"];

/// A part of what fills one memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub memory: String,
    /// One of [`TENSOR_PARTS`], what a leak's holder keeps, or something that is no tensor.
    pub what: String,
    /// Its path in the model: `transformer.h.0.mlp`.
    pub module: Option<String>,
    pub location: Option<Location>,
    pub bytes: u64,
}

/// The peak of the memory that matters most: the fullest device's, or else the host's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peak {
    /// `host`, or a device.
    pub memory: String,
    pub rank: Option<u32>,
    /// The headline figure, which `parts` add up to.
    pub bytes: u64,
    /// Of `bytes`, in tensors.
    pub tensor_bytes: u64,
    /// What `bytes` may reach.
    pub limit_bytes: Option<u64>,
    /// Whether memory ran out here, so that the step needs more than is shown.
    pub ran_out: bool,
    /// Counted from 1.
    pub step: Option<u64>,
    /// `set-up`, `loading`, `forward`, `backward`, `optimizer` or `other`.
    pub phase: Option<String>,
    /// The user's line that was running.
    pub location: Option<Location>,
    /// Largest first, with the tensors before what is no tensor.
    pub parts: Vec<Part>,
    /// Activations, largest first. No module in the list lies inside another.
    pub modules: Vec<ModuleShare>,
    /// The largest, largest first.
    pub tensors: Vec<LargeTensor>,
    /// Memory that the step does not need, largest first. None of it is a leak.
    pub held_for_nothing: Vec<Finding>,
    pub course: Option<Course>,
    /// The tensors at the peak, each tree with `tensor_bytes` at its root.
    pub by_module: Vec<Branch>,
    pub by_stack: Vec<Branch>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// As [`Share::what`].
    pub what: String,
    pub bytes: u64,
    pub is_tensors: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModuleShare {
    /// With repeated layers folded: `model.layers[*].mlp`. Unknown for what no module made, such as the loss.
    pub module: Option<String>,
    /// Its class, if all that are folded have the same.
    pub class: Option<String>,
    /// How many modules are folded into it.
    pub count: u64,
    /// Whether this is only what the module makes itself, apart from its children, which have rows of their own.
    pub is_own_part: bool,
    pub bytes: u64,
}

/// One tensor, or several that are alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LargeTensor {
    pub what: String,
    /// Of each.
    pub bytes: u64,
    pub count: u64,
    pub shape: Option<Vec<u64>>,
    /// `float32`.
    pub dtype: Option<String>,
    /// The operator that made it: `linear`, `LogSoftmaxBackward0`.
    pub operator: Option<String>,
    /// Folded as in [`ModuleShare::module`].
    pub module: Option<String>,
    pub location: Option<Location>,
}

/// Tensors' memory within the worst step. Time is counted in events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    /// Rising, from zero.
    pub x: Vec<u64>,
    /// Stacked, lowest first; each is as long as `x`.
    pub parts: Vec<Series>,
    /// In order. Each lasts until the next begins.
    pub phases: Vec<PhaseStart>,
    /// The `x` of the peak.
    pub peak_at: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PhaseStart {
    /// As [`Peak::phase`].
    pub phase: String,
    pub x: u64,
}

/// A node of a flame graph. A tree is a list of them, with the root first and each parent before its children.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Branch {
    pub name: String,
    /// Its position in the list. The root has none.
    pub parent: Option<usize>,
    /// With its children's.
    pub bytes: u64,
    /// Whether it is a leaf that is named for its part of the peak, such as `activations`.
    pub is_part: bool,
}

/// A change that would lower the peak.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remedy {
    /// `half-batch`, `checkpointing`, `mixed-precision`, `no-grad`, `release` or `optimizer`.
    pub name: String,
    /// An estimate of how far the peak of tensors would fall, with this change alone.
    pub saves_bytes: u64,
    pub location: Option<Location>,
    /// What to do, as a sentence.
    pub change: String,
    /// For `checkpointing`: which modules, folded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// For `half-batch`: the batch's size now, and an estimate of the largest that fits the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_batch: Option<u64>,
}
