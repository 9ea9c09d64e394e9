//! What happened in a close-up: who read each tensor, which operator each node undoes, and when the peak was.

use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};

use leakline_recording::closeup::{BEFORE, NEVER, Operator, Tensor};
use leakline_recording::{Closeup, Frame, Phase};
use leakline_report::Location;

use crate::batch::Batch;
use crate::modules::Modules;
use crate::parts::{self, Part};
use crate::replay::{self, Life, Moment};
use crate::{Setting, StepStart};

pub(crate) struct Scene<'a> {
    pub(crate) closeup: &'a Closeup,
    pub(crate) setting: &'a Setting<'a>,
    /// The last time that counts.
    pub(crate) end: u32,
    /// These three have an item for each tensor. One in another memory, or one that is only workspace, has no bytes.
    pub(crate) lives: Vec<Life>,
    pub(crate) readers: Vec<Vec<u32>>,
    pub(crate) parts: Vec<Part>,
    /// For each node, the operator that made it.
    makers: Vec<Option<u32>>,
    /// For each operator, when the nodes that it made were run.
    pub(crate) undone: Vec<Option<Range<u32>>>,
    /// For each call of a module, from its first operator to its last.
    pub(crate) calls: Vec<Range<u32>>,
    /// The backward passes, in order.
    passes: Vec<Range<u32>>,
    pub(crate) modules: Modules,
    pub(crate) batch: Batch,
    pub(crate) peak: Moment,
    /// From when on each step was seen from its start. None unless one of those is like the worst.
    pub(crate) whole_from: Option<u32>,
    /// The peak of those steps, which every remedy is compared with.
    pub(crate) unchanged: OnceCell<u64>,
}

fn widen(span: &mut Option<Range<u32>>, other: Range<u32>) {
    *span = Some(span.take().map_or(other.clone(), |span| span.start.min(other.start)..span.end.max(other.end)));
}

impl<'a> Scene<'a> {
    pub(crate) fn new(closeup: &'a Closeup, setting: &'a Setting<'a>) -> Self {
        let end = setting.refusal.map_or(closeup.end, |refusal| refusal.at);
        let life = |tensor: &Tensor| {
            let counts = setting.has(tensor.memory) && !(setting.device.is_none() && is_workspace(closeup, tensor));
            // What an error frees as it unwinds was still needed.
            let died = if tensor.died > end { NEVER } else { tensor.died };
            Life { bytes: if counts { tensor.bytes } else { 0 }, born: tensor.born, died }
        };
        let lives: Vec<Life> = closeup.tensors.iter().map(life).collect();
        let mut readers = vec![Vec::new(); lives.len()];
        for (operator, id) in closeup.operators.iter().zip(0..).filter(|(it, _)| it.start <= end) {
            operator.inputs.iter().filter_map(|input| input.tensor).for_each(|it| readers[it as usize].push(id));
        }
        let (makers, mut undone) = (makers(closeup), vec![None; closeup.operators.len()]);
        for (node, maker) in closeup.nodes.iter().zip(&makers).filter(|(node, _)| node.start <= end) {
            maker.inspect(|&maker| widen(&mut undone[maker as usize], node.start..node.end));
        }
        let mut scene = Self {
            peak: replay::highest(&lives, &(if setting.refusal.is_some() { end } else { BEFORE }..=end)),
            calls: calls(closeup),
            passes: passes(closeup),
            modules: Modules::of(closeup),
            whole_from: None,
            unchanged: OnceCell::new(),
            parts: Vec::new(),
            batch: Batch::default(),
            closeup,
            setting,
            end,
            lives,
            readers,
            makers,
            undone,
        };
        scene.batch = Batch::of(&scene);
        scene.parts = parts::of(&scene);
        scene.whole_from = scene.first_whole_step();
        scene
    }

    /// A close-up may begin in the middle of a step, and then has not seen how the activations so far were made.
    fn first_whole_step(&self) -> Option<u32> {
        let tenth = self.peak.bytes / 10;
        let next = self.step_after(BEFORE);
        let is_in_use =
            |id: usize| self.pass_at(self.lives[id].died).is_some() || (self.setting.ran_out && next.is_none());
        let missed = self
            .tensors()
            .filter(|&(id, it)| it.born == BEFORE && self.parts[id] == Part::Activations && is_in_use(id));
        let first = self.closeup.tensors.iter().find(|it| it.born != BEFORE).map(|it| it.phase);
        if missed.map(|(id, _)| self.lives[id].bytes).sum::<u64>() <= tenth
            && !matches!(first, Some(Phase::Backward | Phase::Optimizer))
        {
            return Some(BEFORE);
        }
        next.filter(|&at| replay::highest(&self.lives, &(at..=self.end)).bytes + tenth >= self.peak.bytes)
    }

    /// Each with its position.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (usize, &'a Tensor)> + Clone + use<'a> {
        self.closeup.tensors.iter().enumerate()
    }

    pub(crate) fn at_peak(&self) -> impl Iterator<Item = (usize, &'a Tensor)> + Clone {
        self.tensors().filter(|&(id, _)| self.lives[id].bytes > 0 && self.lives[id].has(self.peak.at))
    }

    pub(crate) fn operator(&self, id: u32) -> &'a Operator {
        &self.closeup.operators[id as usize]
    }

    pub(crate) fn name(&self, id: u32) -> &'a str {
        &self.closeup.names[id as usize]
    }

    /// The operator that made the node in which this one ran.
    pub(crate) fn undoes(&self, node: Option<u32>) -> Option<u32> {
        self.makers[node? as usize]
    }

    /// For a tensor of a backward pass, the forward operator that it is for. For any other, its own.
    pub(crate) fn origin(&self, tensor: &Tensor) -> Option<u32> {
        if tensor.phase == Phase::Backward { self.undoes(tensor.node) } else { tensor.operator }
    }

    /// The call and those around it, innermost first.
    pub(crate) fn calls_around(&self, call: Option<u32>) -> impl Iterator<Item = u32> + Clone + use<'a> {
        let calls = &self.closeup.calls;
        std::iter::successors(call, move |&call| calls[call as usize].parent)
    }

    /// The call of a whole model that the operator ran in.
    pub(crate) fn outermost_call(&self, operator: &Operator) -> Option<u32> {
        self.calls_around(operator.call).last()
    }

    pub(crate) fn module_of(&self, tensor: &Tensor) -> Option<u32> {
        let calls = self.calls_around(self.origin(tensor).and_then(|id| self.operator(id).call));
        let around = calls.map(|call| self.closeup.calls[call as usize].module);
        tensor.module.into_iter().chain(around).find(|&module| self.modules.is_known(module))
    }

    pub(crate) fn pass_at(&self, time: u32) -> Option<&Range<u32>> {
        let next = self.passes.get(self.passes.partition_point(|pass| pass.end < time));
        next.filter(|pass| pass.start <= time && time != NEVER)
    }

    /// Whether a graph is what kept it: a backward pass freed it, or memory ran out before one could.
    pub(crate) fn was_saved(&self, id: usize) -> bool {
        let (tensor, life) = (&self.closeup.tensors[id], self.lives[id]);
        let awaits_pass = life.died == NEVER && self.setting.ran_out && life.born >= *self.step().start();
        let is_forward = tensor.operator.is_some() && tensor.node.is_none() && self.parts[id] == Part::Activations;
        is_forward && (self.pass_at(life.died).is_some() || awaits_pass)
    }

    /// When Python would let go of it, if no graph kept it: after its last use, or as the call that it was passed to returns.
    pub(crate) fn last_needed(&self, id: usize) -> u32 {
        let Some(maker) = self.closeup.tensors[id].operator.map(|it| self.operator(it)) else {
            return self.lives[id].died;
        };
        let mut readers = self.readers[id].iter().map(|&it| self.operator(it));
        let last = readers.rfind(|it| it.node.is_none() && it.phase != Phase::Backward).unwrap_or(maker);
        let is_inside = |call: &u32| self.calls[*call as usize].contains(&maker.start);
        let passed_to = self.calls_around(last.call).take_while(|call| !is_inside(call)).last();
        passed_to.map_or(last.end, |call| self.calls[call as usize].end).min(self.lives[id].died)
    }

    pub(crate) fn step_at(&self, time: u32) -> Option<StepStart> {
        let steps = &self.setting.steps;
        steps[..steps.partition_point(|step| step.at <= time)].last().copied()
    }

    /// The start of the first step after a time.
    pub(crate) fn step_after(&self, time: u32) -> Option<u32> {
        let steps = &self.setting.steps;
        Some(steps.get(steps.partition_point(|step| step.at <= time))?.at)
    }

    /// The times of the step that has the peak, or of what came before the first.
    pub(crate) fn step(&self) -> RangeInclusive<u32> {
        let next = self.step_after(self.peak.at);
        self.step_at(self.peak.at).map_or(BEFORE, |step| step.at)..=next.map_or(self.end, |at| self.end.min(at - 1))
    }

    /// The state that an optimizer made after the peak, if no later backward pass has shown what a step takes with it.
    pub(crate) fn state_to_come(&self) -> u64 {
        let Some(last) = self.passes.last().filter(|pass| self.step().contains(&pass.start)) else { return 0 };
        let is_late = |life: &Life| life.born > self.peak.at && self.peak.at <= last.end;
        let state = self.lives.iter().zip(&self.parts).filter(|(_, part)| **part == Part::OptimizerState);
        state.map(|(life, _)| life).filter(|life| is_late(life)).map(|life| life.bytes).sum()
    }

    pub(crate) fn workspace(&self) -> u64 {
        let whole = |((_, tensor), life): ((usize, &Tensor), &Life)| Life {
            bytes: if self.setting.has(tensor.memory) { tensor.bytes } else { 0 },
            ..*life
        };
        let lives: Vec<Life> = self.tensors().zip(&self.lives).map(whole).collect();
        let times = if self.setting.refusal.is_some() { self.end } else { BEFORE }..=self.end;
        replay::highest(&lives, &times).bytes.saturating_sub(self.peak.bytes)
    }

    /// Innermost first.
    pub(crate) fn frames(&self, stack: Option<u32>) -> impl Iterator<Item = &'a Frame> + Clone + use<'a> {
        let Closeup { stacks, frames, .. } = self.closeup;
        let links = std::iter::successors(stack, move |&link| stacks[link as usize].outer);
        links.map(move |link| &frames[stacks[link as usize].frame as usize])
    }

    /// The innermost line of the user's, or else of a library's, or else of PyTorch's.
    pub(crate) fn line(&self, stack: Option<u32>) -> Option<Location> {
        let distance = |frame: &&Frame| frame.library.as_deref().map(|name| matches!(name, "torch" | "python"));
        self.frames(stack).min_by_key(distance).map(&self.setting.locate)
    }
}

/// Whether an operator took it for its own use, and gave it back before it returned.
fn is_workspace(closeup: &Closeup, tensor: &Tensor) -> bool {
    tensor.form.is_workspace() && tensor.operator.is_some_and(|id| tensor.died < closeup.operators[id as usize].end)
}

/// Each thread numbers its nodes from zero, so a number's maker is the last to have made it.
fn makers(closeup: &Closeup) -> Vec<Option<u32>> {
    const MOST_NODES_OF_ONE: usize = 1000;
    let (mut made, mut operators) = (std::collections::BTreeMap::new(), closeup.operators.iter().zip(0..).peekable());
    let maker = |node: &leakline_recording::closeup::Node| {
        while let Some((operator, id)) = operators.next_if(|(it, _)| it.start < node.start) {
            made.extend(operator.made_nodes.clone().take(MOST_NODES_OF_ONE).map(|number| (number, id)));
        }
        made.get(&node.number?).copied()
    };
    closeup.nodes.iter().map(maker).collect()
}

fn calls(closeup: &Closeup) -> Vec<Range<u32>> {
    let mut spans = vec![None; closeup.calls.len()];
    for operator in &closeup.operators {
        operator.call.inspect(|&call| widen(&mut spans[call as usize], operator.start..operator.end));
    }
    for (id, call) in closeup.calls.iter().enumerate().rev() {
        if let Some((parent, span)) = call.parent.zip(spans[id].clone()) {
            widen(&mut spans[parent as usize], span);
        }
    }
    spans.into_iter().map(Option::unwrap_or_default).collect()
}

/// Nodes belong to one pass until the program does something else with a model.
fn passes(closeup: &Closeup) -> Vec<Range<u32>> {
    let is_model = |phase| matches!(phase, Phase::Forward | Phase::Backward | Phase::Optimizer);
    let others = closeup.tensors.iter().filter(|it| it.node.is_none() && is_model(it.phase)).map(|it| it.born);
    let mut others: Vec<u32> = others.chain(closeup.turns.iter().map(|turn| turn.at)).collect();
    others.sort_unstable();
    let mut passes: Vec<Range<u32>> = Vec::new();
    for node in &closeup.nodes {
        let other_after = |time: u32| others.get(others.partition_point(|&at| at < time)).copied();
        match passes.last_mut().filter(|pass| other_after(pass.end).is_none_or(|at| at > node.start)) {
            Some(pass) => pass.end = pass.end.max(node.end),
            None => passes.push(node.start..node.end),
        }
    }
    passes
}
