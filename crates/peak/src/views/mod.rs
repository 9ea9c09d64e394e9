//! The tensors at the peak, summed up in each of the ways that a report has.

mod course;
mod flames;
mod modules;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use leakline_pytorch::operators;
use leakline_recording::closeup::{Form, Tensor};
use leakline_report::{LargeTensor, Part, Peak, Share};

use crate::holdings::{Claims, Hold};
use crate::scene::Scene;

const MOST_TENSORS: usize = 12;
/// A row with less than one part in this many of the peak goes into one for all such of its part.
const LEAST_ROW_SHARE: u64 = 5000;

/// A tensor that is alive at the peak.
struct Item<'a> {
    tensor: &'a Tensor,
    bytes: u64,
    what: &'a str,
    is_state: bool,
    module: Option<u32>,
}

pub(crate) fn of(scene: &Scene<'_>, claims: &Claims) -> (Peak, Vec<Share>) {
    let (at, setting) = (scene.peak.at, scene.setting);
    let item = |(id, tensor): (usize, _)| {
        let leak = claims[id].and_then(|it| {
            if let Hold::Leak { what, .. } = &setting.holdings[it].hold { Some(what.as_str()) } else { None }
        });
        let part = scene.parts[id];
        Item {
            tensor,
            bytes: scene.lives[id].bytes,
            what: leak.unwrap_or(part.name(at)),
            is_state: part.is_state(at),
            module: scene.module_of(tensor),
        }
    };
    let items: Vec<Item<'_>> = scene.at_peak().map(item).collect();
    let newest = scene.tensors().map(|(_, it)| it).find(|it| it.born == at && at > 0);
    let timeline = course::Timeline::of(scene);
    let peak = Peak {
        memory: setting.memory.clone(),
        bytes: scene.peak.bytes,
        tensor_bytes: scene.peak.bytes,
        ran_out: setting.ran_out,
        step: scene.step_at(at).map(|step| step.number),
        phase: timeline.phase_at(at).map(str::to_owned),
        location: scene.line(setting.refusal.map_or(newest.and_then(|it| it.stack), |refusal| refusal.stack)),
        parts: (largest_first(&items, |it| it.what).into_iter())
            .map(|(what, sum)| Part { what: what.to_owned(), bytes: sum.bytes, is_tensors: true })
            .collect(),
        modules: modules::of(scene, &items),
        tensors: largest_tensors(scene, &items),
        course: timeline.course(),
        by_module: flames::by_module(scene, &items),
        by_stack: flames::by_stack(scene, &items),
        ..Peak::default()
    };
    (peak, shares(scene, &items))
}

#[derive(Clone, Copy, Default)]
struct Sum {
    bytes: u64,
    count: u64,
    /// Of the last that was added.
    module: Option<u32>,
}

fn largest_first<'a, K: Ord>(items: &[Item<'a>], key: impl Fn(&Item<'a>) -> K) -> Vec<(K, Sum)> {
    let mut sums = BTreeMap::<K, Sum>::new();
    for item in items {
        let sum = sums.entry(key(item)).or_default();
        *sum = Sum { bytes: sum.bytes + item.bytes, count: sum.count + 1, module: item.module };
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, sum)| Reverse(sum.bytes));
    sums
}

fn shares(scene: &Scene<'_>, items: &[Item<'_>]) -> Vec<Share> {
    let mut rows = BTreeMap::<_, u64>::new();
    for ((what, module, stack), sum) in
        largest_first(items, |it| (it.what, it.module, it.tensor.stack.filter(|_| !it.is_state)))
    {
        *rows.entry((what, module.and_then(|it| scene.modules.path(it)), scene.line(stack))).or_default() += sum.bytes;
    }
    for ((what, ..), bytes) in
        rows.extract_if(.., |_, bytes| *bytes < scene.peak.bytes / LEAST_ROW_SHARE).collect::<Vec<_>>()
    {
        *rows.entry((what, None, None)).or_default() += bytes;
    }
    let share = |((what, module, location), bytes): ((&str, Option<&str>, _), u64)| Share {
        memory: scene.setting.memory.clone(),
        what: what.to_owned(),
        module: module.map(str::to_owned),
        location,
        bytes,
    };
    let mut shares: Vec<Share> = rows.into_iter().map(share).collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares
}

/// Tensors that differ only in which of the repeated layers made them count as one.
fn largest_tensors(scene: &Scene<'_>, items: &[Item<'_>]) -> Vec<LargeTensor> {
    let alike = largest_first(items, |item| {
        let tensor = item.tensor;
        let (shape, dtype) = match &tensor.form {
            form if form.is_workspace() && tensor.operator.is_none_or(|it| scene.operator(it).end <= scene.end) => {
                (None, Some("workspace"))
            }
            Form::Array { element_type, .. } => (tensor.form.shape(), element_type.name()),
            Form::Raw | Form::Unknown => (None, None),
        };
        let node = tensor.node.filter(|_| tensor.phase != leakline_recording::Phase::Forward);
        let name =
            node.map(|it| scene.closeup.nodes[it as usize].name).or(tensor.operator.map(|it| scene.operator(it).name));
        let made = (!item.is_state).then(|| (name.map(|it| operators::bare(scene.name(it))), scene.line(tensor.stack)));
        (item.what, item.bytes, shape, dtype, made.unwrap_or_default(), item.module.map(|it| scene.modules.folded(it)))
    });
    let is_one_tensor = scene.closeup.end > 0;
    let large =
        alike.into_iter().take(MOST_TENSORS).filter(|(_, sum)| is_one_tensor && sum.bytes > scene.peak.bytes / 100);
    large
        .map(|((what, bytes, shape, dtype, (operator, location), module), sum)| LargeTensor {
            what: what.to_owned(),
            bytes,
            count: sum.count,
            shape: shape.map(<[u64]>::to_vec),
            dtype: dtype.map(str::to_owned),
            operator: operator.map(str::to_owned),
            module: (sum.module.filter(|_| sum.count == 1).and_then(|it| scene.modules.spell_one(it)))
                .or_else(|| module.map(|folded| scene.modules.spell(folded))),
            location,
        })
        .collect()
}
