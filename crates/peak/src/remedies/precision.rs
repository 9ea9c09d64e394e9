//! Autocast. Types are followed from operator to operator, with the copies that each cast makes.

use std::collections::BTreeMap;

use leakline_pytorch::autocast::{self, Policy};
use leakline_pytorch::operators;
use leakline_recording::closeup::{Form, Input, NEVER, Operator, Tensor};
use leakline_recording::{ElementType, Phase};
use leakline_report::Remedy;

use super::no_grad::IdleCalls;
use crate::parts::Part;
use crate::replay::Life;
use crate::scene::Scene;

struct Casting<'a> {
    scene: &'a Scene<'a>,
    /// For each tensor, and for each operator, whether it would have 16 bits.
    is_low: Vec<bool>,
    computes_low: Vec<bool>,
    /// For each tensor, the operators that would be given a copy in its place.
    cast_for: BTreeMap<usize, Vec<u32>>,
    copies: Vec<Life>,
}

fn is_float(input: &Input) -> bool {
    input.element_type == ElementType::FLOAT32 && input.elements > 1
}

pub(super) fn remedy(scene: &Scene<'_>, idle: &IdleCalls) -> Option<Remedy> {
    let operators = &scene.closeup.operators;
    let is_forward =
        |it: &Operator| it.phase == Phase::Forward || (it.phase == Phase::Other && !it.made_nodes.is_empty());
    let is_half = |it: &ElementType| [ElementType::FLOAT16, ElementType::BFLOAT16].contains(it);
    let is_lowered = |(_, it): (usize, &Tensor)| {
        it.phase == Phase::Forward && matches!(&it.form, Form::Array { element_type, .. } if is_half(element_type))
    };
    // Only a backward pass shows what a graph has saved.
    let is_idle = idle.contains_key(&super::model_call(scene));
    (!is_idle && !scene.tensors().any(is_lowered)).then_some(())?;
    let mut made = vec![Vec::new(); operators.len()];
    scene.tensors().for_each(|(id, it)| it.operator.into_iter().for_each(|operator| made[operator as usize].push(id)));
    let (is_low, computes_low) = (vec![false; scene.lives.len()], vec![false; operators.len()]);
    let mut casting = Casting { scene, is_low, computes_low, cast_for: BTreeMap::new(), copies: Vec::new() };
    for (operator, id) in operators.iter().zip(0..).filter(|(it, _)| is_forward(it) && it.start <= scene.end) {
        casting.run(id, operator, &made[id as usize]);
    }
    let device = if scene.setting.device.is_some() { scene.setting.memory.split(':').next()? } else { "cpu" };
    let change = format!("Run the model and the loss under `torch.autocast(\"{device}\", dtype=torch.bfloat16)`.");
    Some(super::remedy("mixed-precision", scene, &casting.lives(), super::model_call(scene), change))
}

impl Casting<'_> {
    fn is_low(&self, input: &Input) -> bool {
        input.tensor.is_some_and(|id| self.is_low[id as usize])
    }

    /// A conversion that does nothing now is most often `.float()` where it comes just before a loss.
    fn policy(&self, operator: &Operator) -> Policy {
        let scene = self.scene;
        let readers =
            operator.inputs.first().and_then(|it| it.tensor).map_or(&[][..], |id| &scene.readers[id as usize]);
        let is_converted = || readers.iter().any(|&it| operators::converts(scene.name(scene.operator(it).name)));
        match autocast::policy(scene.name(operator.name), scene.setting.device.is_some()) {
            Policy::WidensLast if is_converted() => Policy::Widens,
            policy => policy,
        }
    }

    fn run(&mut self, id: u32, operator: &Operator, made: &[usize]) {
        let (scene, floats) = (self.scene, operator.inputs.iter().filter(|it| is_float(it)));
        let policy = self.policy(operator);
        let first_is_low = floats.clone().next().is_some_and(|first| self.is_low(first));
        let is_low = match policy {
            Policy::Lowers => floats.clone().next().is_some(),
            Policy::Widens | Policy::WidensResult => false,
            Policy::FollowsFirst | Policy::WidensLast => first_is_low,
            Policy::Promotes => first_is_low && floats.clone().all(|input| self.is_low(input)),
        };
        if matches!(policy, Policy::Lowers | Policy::Widens) {
            for input in floats.filter(|input| self.is_low(input) != is_low).collect::<Vec<_>>() {
                self.cast(id, input, is_low);
            }
        }
        if let Some(first) = operator.inputs.first().filter(|_| policy == Policy::WidensLast && is_low) {
            let died = scene.undone[id as usize].as_ref().map(|undone| undone.end);
            let saved = made.iter().map(|&it| scene.lives[it]).max_by_key(|life| life.bytes);
            self.copies.extend(saved.map(|saved| Life {
                bytes: 4 * first.elements,
                died: died.unwrap_or(saved.died),
                ..saved
            }));
        }
        let is_widened = |&it: &usize| {
            scene.closeup.tensors[it].delegate.is_some_and(|it| autocast::works_in_full_precision(scene.name(it)))
        };
        self.computes_low[id as usize] = is_low && !made.iter().any(is_widened);
        let result = made.iter().rfind(|&&it| scene.lives[it].died > operator.end);
        for tensor in made.iter().filter(|it| !is_widened(it) || Some(*it) == result) {
            self.is_low[*tensor] = is_low && is_single(&scene.closeup.tensors[*tensor]);
        }
    }

    /// A node saves the copy if it saved the original. Autocast keeps a weight's copy until its block ends, too.
    fn cast(&mut self, id: u32, input: &Input, to_low: bool) {
        let (scene, operator) = (self.scene, self.scene.operator(id));
        let Some(tensor) = input.tensor.map(|it| it as usize).filter(|&it| scene.lives[it].bytes > 0) else { return };
        let is_read_back = scene.readers[tensor].iter().any(|&it| scene.undoes(scene.operator(it).node) == Some(id));
        let is_weight = scene.parts[tensor] == Part::Parameters;
        let outermost = scene.outermost_call(operator).filter(|_| is_weight);
        let died = match &scene.undone[id as usize] {
            Some(undone) if is_read_back => undone.end,
            None if scene.setting.ran_out
                && !operator.made_nodes.is_empty()
                && scene.step().contains(&operator.start) =>
            {
                NEVER
            }
            _ => outermost.map_or(operator.end, |call| scene.calls[call as usize].end),
        };
        let earlier = self.cast_for.entry(tensor).or_default();
        let is_cached = is_weight
            && earlier
                .last()
                .is_some_and(|&it| outermost.is_some() && scene.outermost_call(scene.operator(it)) == outermost);
        earlier.push(id);
        let bytes = input.elements * if to_low { 2 } else { 4 };
        self.copies.extend((!is_cached).then_some(Life { bytes, born: operator.start, died }));
    }

    fn lives(mut self) -> Vec<Life> {
        let (scene, mut lives) = (self.scene, self.scene.lives.clone());
        for (&id, given_copies) in self.cast_for.iter().filter(|(id, _)| scene.was_saved(**id)) {
            let needs_original =
                |it: &&Operator| scene.undoes(it.node).is_some_and(|origin| !given_copies.contains(&origin));
            let saved = scene.readers[id].iter().map(|&it| scene.operator(it)).rfind(needs_original);
            lives[id].end_by(saved.map_or(scene.last_needed(id), |_| NEVER));
        }
        for (id, tensor) in scene.tensors() {
            // A gradient has the type of what it is the gradient of.
            let origin = scene.origin(tensor).filter(|_| tensor.phase == Phase::Backward && scene.batch.scales[id]);
            if self.is_low[id] || origin.is_some_and(|it| self.computes_low[it as usize] && is_single(tensor)) {
                lives[id].bytes /= 2;
            }
        }
        lives.append(&mut self.copies);
        lives
    }
}

fn is_single(tensor: &Tensor) -> bool {
    matches!(tensor.form, Form::Array { element_type: ElementType::FLOAT32, .. })
}
