//! What each tensor is: by what a safe point found it to be, or else by when it was made and how long it lived.

use std::collections::BTreeSet;

use leakline_pytorch::{frames, operators};
use leakline_recording::Phase;
use leakline_recording::closeup::{BEFORE, Form, NEVER, Role, Tensor};
use leakline_report::TENSOR_PARTS;

use crate::scene::Scene;

/// In the order of [`TENSOR_PARTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Parameters,
    Buffers,
    OptimizerState,
    Other,
    /// It is a temporary until a parameter is given it.
    Gradients {
        since: u32,
    },
    Activations,
    Temporaries,
}

impl Part {
    /// Its place in [`TENSOR_PARTS`] at a time.
    pub(crate) fn rank(self, time: u32) -> usize {
        match self {
            Self::Parameters => 0,
            Self::Buffers => 1,
            Self::OptimizerState => 2,
            Self::Other => 3,
            Self::Gradients { since } if since <= time => 4,
            Self::Activations => 5,
            Self::Gradients { .. } | Self::Temporaries => 6,
        }
    }

    pub(crate) fn name(self, time: u32) -> &'static str {
        TENSOR_PARTS[self.rank(time)]
    }

    /// Whether it is a part of the model or of its optimizer, which no one line makes.
    pub(crate) fn is_state(self, time: u32) -> bool {
        matches!(self, Self::Parameters | Self::Buffers | Self::OptimizerState)
            || matches!(self, Self::Gradients { since } if since <= time)
    }
}

pub(crate) fn of(scene: &Scene<'_>) -> Vec<Part> {
    let forward = scene.tensors().filter(|(_, it)| it.phase == Phase::Forward && it.born != BEFORE);
    let forward: Vec<u32> = forward.map(|(_, it)| it.born).collect();
    let weights = scene.tensors().filter(|(_, it)| it.is_weight()).map(|(_, it)| it.bytes).collect();
    let part = |(id, tensor): (usize, &Tensor)| {
        let (died, operator) = (scene.lives[id].died, tensor.operator.map(|it| scene.operator(it)));
        let is_cut_short = operator.is_some_and(|it| it.end > scene.end);
        let is_brief = operator.is_some_and(|it| died < it.end || (is_cut_short && tensor.form == Form::Raw));
        let next_forward =
            forward.get(forward.partition_point(|&born| born <= tensor.born)).filter(|&&at| at <= scene.end);
        let innermost = scene.frames(tensor.stack).next();
        match (tensor.role, tensor.phase) {
            (Some(Role::Parameter), _) => Part::Parameters,
            (Some(Role::Buffer), _) => Part::Buffers,
            (Some(Role::OptimizerState), _) => Part::OptimizerState,
            _ if innermost.is_some_and(|it| frames::gathers_parameter(&it.file, &it.function)) => Part::Parameters,
            _ if is_brief => Part::Temporaries,
            // The workspace that cuBLAS is given for good.
            _ if tensor.form.is_workspace() && died == NEVER && !is_cut_short => Part::Other,
            (_, Phase::Parameters) => Part::Parameters,
            _ if scene.setting.is_building => Part::Parameters,
            (_, Phase::Optimizer) => match next_forward {
                Some(&next) if died > next => Part::OptimizerState,
                None if died == NEVER && may_be_state(scene, tensor) => Part::OptimizerState,
                _ => Part::Temporaries,
            },
            (_, Phase::Backward) => of_backward(scene, id, tensor, &weights),
            (_, Phase::Forward) => Part::Activations,
            (_, Phase::Other) if operator.is_some_and(|it| !it.made_nodes.is_empty()) => Part::Activations,
            (_, Phase::Other | Phase::Loader) => Part::Other,
        }
    };
    scene.tensors().map(part).collect()
}

/// An update that was cut short has not freed its temporaries.
fn may_be_state(scene: &Scene<'_>, tensor: &Tensor) -> bool {
    let name = tensor.operator.map(|it| scene.name(scene.operator(it).name));
    !scene.setting.ran_out || name.is_none_or(operators::makes_state)
}

/// `weights` are the sizes of the parameters.
fn of_backward(scene: &Scene<'_>, id: usize, tensor: &Tensor, weights: &BTreeSet<u64>) -> Part {
    let node = |node: Option<u32>| node.map(|it| &scene.closeup.nodes[it as usize]);
    let touched = std::iter::once(tensor.node).chain(scene.readers[id].iter().map(|&it| scene.operator(it).node));
    let given = touched.filter_map(node).find(|node| scene.name(node.name) == operators::ACCUMULATES);
    let is_unfinished =
        scene.pass_at(tensor.born).is_some_and(|pass| pass.end.saturating_add(1) >= scene.end) && scene.setting.ran_out;
    match given {
        _ if scene.pass_at(scene.lives[id].died).is_some() => Part::Temporaries,
        // The gradient that `backward()` begins with.
        None if tensor.operator.is_some() && tensor.node.is_none() => Part::Temporaries,
        None if is_unfinished && (tensor.operator.is_some() || !weights.contains(&tensor.bytes)) => Part::Temporaries,
        // The gradient of an input.
        _ if scene.batch.scales[id] => Part::Other,
        given => Part::Gradients { since: given.map_or(tensor.born, |node| node.start) },
    }
}
