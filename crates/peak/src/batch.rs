//! The size of the batch, and the tensors that grow with it.

use std::collections::{BTreeMap, BTreeSet};

use leakline_pytorch::operators;
use leakline_recording::Phase;
use leakline_recording::closeup::{Form, Input, Operator, Tensor};

use crate::scene::Scene;

#[derive(Default)]
pub(crate) struct Batch {
    /// The first size of the first input that a model reads.
    pub(crate) size: Option<u64>,
    /// The stack that made that input, or else the one that called the model.
    pub(crate) stack: Option<u32>,
    /// For each tensor.
    pub(crate) scales: Vec<bool>,
    /// Those with an element for each pair of samples, as a contrastive loss has.
    pub(crate) pairs: BTreeSet<usize>,
}

fn is_state(tensor: &Tensor) -> bool {
    tensor.role.is_some() || tensor.phase == Phase::Parameters
}

impl Batch {
    pub(crate) fn of(scene: &Scene<'_>) -> Self {
        let mut batch = first_input(scene).unwrap_or_default();
        let tensors = &scene.closeup.tensors;
        for tensor in tensors {
            let is_batch = |size| batch.size == Some(size);
            let starts_with_batch = tensor.form.shape().and_then(<[u64]>::first).copied().is_some_and(is_batch);
            let is_fed = |operator: &Operator| {
                operator.inputs.iter().any(|input| match input.tensor.map(|id| id as usize) {
                    Some(id) if batch.scales.get(id) == Some(&true) => true,
                    // A slice of a data set, or an array of NumPy's.
                    Some(id) => is_batch(input.first_size) && is_data(&tensors[id]),
                    None => is_batch(input.first_size),
                })
            };
            let scales = match (tensor.phase, scene.origin(tensor).map(|id| scene.operator(id))) {
                _ if is_state(tensor) => false,
                (Phase::Optimizer | Phase::Parameters, _) => false,
                (Phase::Loader, _) => starts_with_batch || batch.size.is_none(),
                (Phase::Backward, Some(origin)) => is_fed(origin) && !is_like_a_weight(scene, tensor, origin),
                (Phase::Forward | Phase::Other, Some(origin)) if batch.size.is_some() => {
                    (starts_with_batch && (origin.inputs.is_empty() || tensor.phase == Phase::Other))
                        || (is_fed(origin) && !(tensor.form == Form::Raw && is_like_a_weight(scene, tensor, origin)))
                }
                // With no operator to go by, it is all that a pass makes and does not keep.
                (Phase::Backward, None) => tensor.operator.is_none() && scene.pass_at(tensor.died).is_some(),
                (Phase::Forward, _) => true,
                (Phase::Other, _) => starts_with_batch,
            };
            batch.scales.push(scales);
        }
        // A library's workspace may be given for good or have one size, and an operator may have room for one sample.
        let fixed = fixed_workspaces(scene);
        for (id, tensor) in scene.tensors().filter(|(_, it)| it.form.is_workspace()) {
            let is_brief = tensor.operator.is_some_and(|it| tensor.died < scene.operator(it).end);
            batch.scales[id] &= !fixed.contains(&tensor.bytes);
            batch.scales[id] &=
                is_brief && tensor.form.shape().is_none_or(|shape| shape.first().copied() == batch.size);
        }
        batch.pairs = batch.find_pairs(scene);
        batch
    }

    /// The power of the batch size that a tensor grows with.
    pub(crate) fn power(&self, id: usize) -> i32 {
        if self.pairs.contains(&id) { 2 } else { self.scales[id].into() }
    }

    /// A layer may be as wide as the batch is long, so the shape alone does not tell.
    fn find_pairs(&self, scene: &Scene<'_>) -> BTreeSet<usize> {
        let mut pairs = BTreeSet::new();
        let Some(size) = self.size else { return pairs };
        for (id, tensor) in scene.tensors().filter(|&(id, it)| self.scales[id] && it.form.shape() == Some(&[size; 2])) {
            let Some(origin) = scene.origin(tensor).map(|it| scene.operator(it)) else { continue };
            let mut inputs = origin.inputs.iter().filter_map(|input| Some(input.tensor? as usize));
            let multiplies_batches = operators::multiplies(scene.name(origin.name))
                && tensor.phase != Phase::Backward
                && inputs.clone().filter(|&it| self.scales[it]).count() > 1;
            if multiplies_batches || inputs.any(|it| pairs.contains(&it)) {
                pairs.insert(id);
            }
        }
        pairs
    }
}

/// The sizes that operators ask for whatever they are given, as they do for cuBLAS.
fn fixed_workspaces(scene: &Scene<'_>) -> BTreeSet<u64> {
    const LEAST_DIFFERENT_INPUTS: usize = 3;
    let mut inputs = BTreeMap::<u64, BTreeSet<u64>>::new();
    for (_, tensor) in scene.tensors().filter(|(_, it)| it.form == Form::Raw) {
        let first = tensor.operator.and_then(|it| scene.operator(it).inputs.first());
        inputs.entry(tensor.bytes).or_default().extend(first.map(|input| input.elements));
    }
    inputs.into_iter().filter(|(_, sizes)| sizes.len() >= LEAST_DIFFERENT_INPUTS).map(|(bytes, _)| bytes).collect()
}

fn is_data(tensor: &Tensor) -> bool {
    !is_state(tensor) && matches!(tensor.phase, Phase::Loader | Phase::Other)
}

/// In the worst step if that runs a model, or else in the first that does.
fn first_input(scene: &Scene<'_>) -> Option<Batch> {
    let (tensors, step) = (&scene.closeup.tensors, scene.step());
    let is_input =
        |input: &&Input| input.first_size > 0 && input.tensor.is_none_or(|id| is_data(&tensors[id as usize]));
    let in_model = scene.closeup.operators.iter().filter(|it| it.phase == Phase::Forward && it.node.is_none());
    let mut in_order = in_model.clone().filter(|it| step.contains(&it.start)).chain(in_model);
    let (operator, input) = in_order.find_map(|operator| Some((operator, operator.inputs.iter().find(is_input)?)))?;
    let call = scene.outermost_call(operator).and_then(|call| scene.closeup.calls[call as usize].stack);
    let made = input
        .tensor
        .map(|id| &tensors[id as usize])
        .filter(|it| it.form.shape().is_some_and(|it| it.first() == Some(&input.first_size)));
    Some(Batch { size: Some(input.first_size), stack: made.and_then(|it| it.stack).or(call), ..Batch::default() })
}

/// Whether it has the shape of a weight that the operator read, as that one's gradient does, or a copy in another layout.
fn is_like_a_weight(scene: &Scene<'_>, tensor: &Tensor, operator: &Operator) -> bool {
    let sorted = |shape: &[u64]| {
        let mut sizes = shape.to_vec();
        sizes.sort_unstable();
        sizes
    };
    let read = operator.inputs.iter().filter_map(|input| Some((input, &scene.closeup.tensors[input.tensor? as usize])));
    read.filter(|(_, it)| it.is_weight()).any(|(input, weight)| {
        let is_whole =
            |it: &&[u64]| it.iter().try_fold(1u64, |all, &size| all.checked_mul(size)) == Some(input.elements);
        match (tensor.form.shape(), weight.form.shape().filter(is_whole)) {
            (Some(own), Some(weights)) => sorted(own) == sorted(weights),
            (Some(own), None) => is_whole(&own),
            (None, _) => tensor.bytes == weight.bytes,
        }
    })
}
