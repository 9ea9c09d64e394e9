//! Enters each event in the close-up that is being taken.
//!
//! No event leaves a small block of its own behind. Such blocks settle between the program's tensors, and keep `malloc` from
//! using that room again.

use leakline_pytorch::{frames, operators};
use leakline_recording::closeup::{
    BEFORE, Form, Input, ModuleCall, NEVER, Node, Operator, Packed, Refused, Tensor, Turn,
};
use leakline_recording::{Closeup, Memory, Phase, Site};
use leakline_runtime::listener::{Operand, OperatorEvent};
use leakline_runtime::os::{self, ThreadHandle};
use rustc_hash::FxHashMap;

use super::places::{Entered, Places, push};
use crate::Block;
use crate::codes::Codes;

/// What one thread is in the middle of.
#[derive(Default)]
struct InFlight {
    is_autograds: bool,
    operator: Option<u32>,
    delegate: Option<u32>,
    /// Outermost first, as are the calls.
    nodes: Vec<u32>,
    calls: Vec<(Entered, u32)>,
    /// A backward pass that began with no observer is one node, for as long as the thread is seen to be in it.
    unobserved_pass: Option<u32>,
}

struct InputOf {
    operator: u32,
    input: Input,
}

struct Whereabouts {
    phase: Phase,
    stack: Option<u32>,
    call: Option<u32>,
}

#[derive(Default)]
pub(super) struct Camera {
    /// Its operators lack their inputs.
    pub(super) closeup: Closeup,
    inputs: Vec<InputOf>,
    pub(super) places: Places,
    /// The tensors that are alive, by address. Between two close-ups, those that were at the end of the last.
    pub(super) live: FxHashMap<usize, u32>,
    threads: FxHashMap<ThreadHandle, InFlight>,
}

fn form_of(operand: &Operand, is_result: bool) -> Form {
    let shape = operand.shape().and_then(|sizes| sizes.try_into().ok());
    Form::Array { shape, element_type: operand.element_type, is_result }
}

fn is_whole(operand: &Operand) -> bool {
    operand.element_type.bytes().is_none_or(|each| 2 * each * operand.elements > operand.storage_bytes)
}

impl Camera {
    /// `blocks` are the tensors that are alive. One that has the address, site and size of an earlier one is that one.
    pub(super) fn begin(&mut self, micros: u64, blocks: &[(usize, Block)], describe: impl Fn(u32) -> Site) {
        let Closeup { tensors: earlier, modules, stacks, frames, names, .. } = std::mem::take(&mut self.closeup);
        self.closeup = Closeup { micros, modules, stacks, frames, names, ..Closeup::default() };
        let (were_live, mut by_site) = (std::mem::take(&mut self.live), FxHashMap::default());
        self.threads.clear();
        self.inputs.clear();
        // What a site keeps at each step is like what it kept before, unless that came from several modules.
        let mut kept = FxHashMap::<_, Option<&Tensor>>::default();
        for tensor in were_live.values().map(|&id| &earlier[id as usize]) {
            let like = kept.entry((tensor.site, tensor.bytes)).or_insert(Some(tensor));
            like.take_if(|like| like.module != tensor.module || tensor.role.is_some());
        }
        for &(address, Block { bytes, site, .. }) in blocks {
            let known = were_live.get(&address).map(|&id| &earlier[id as usize]);
            let known = known.filter(|it| (it.site, it.bytes) == (Some(site), bytes));
            let like = known.or_else(|| *kept.get(&(Some(site), bytes))?).unwrap_or_else(|| {
                by_site.entry(site).or_insert_with(|| {
                    let Site { stack, memory, phase, .. } = describe(site);
                    let link = |outer, frame| Some(self.places.link(outer, frame, &mut self.closeup));
                    Tensor {
                        memory,
                        phase,
                        site: Some(site),
                        stack: stack.into_iter().fold(None, link),
                        ..Tensor::default()
                    }
                })
            });
            let (operator, delegate, node) = Default::default();
            let tensor = Tensor { bytes, born: BEFORE, died: NEVER, operator, delegate, node, ..like.clone() };
            self.live.insert(address, push(&mut self.closeup.tensors, tensor));
        }
    }

    pub(super) fn pack(&mut self) -> Packed {
        for InputOf { operator, input } in &self.inputs {
            self.closeup.operators[*operator as usize].inputs.push(*input);
        }
        let packed = self.closeup.pack();
        self.closeup.operators.iter_mut().for_each(|operator| operator.inputs = Vec::new());
        packed
    }

    fn now(&mut self) -> u32 {
        self.closeup.end += 1;
        self.closeup.end
    }

    fn thread(&mut self) -> &mut InFlight {
        self.threads.entry(ThreadHandle::current()).or_insert_with(|| InFlight {
            is_autograds: !os::in_main_thread() && os::is_thread_named(frames::AUTOGRAD_THREAD),
            ..InFlight::default()
        })
    }

    fn whereabouts(&mut self, codes: &mut Codes) -> Whereabouts {
        if let Some(id) = self.thread().operator {
            let Operator { phase, stack, call, .. } = self.closeup.operators[id as usize];
            return Whereabouts { phase, stack, call };
        }
        let (is_autograds, mut calls) = (self.thread().is_autograds, std::mem::take(&mut self.thread().calls));
        let place = self.places.of(is_autograds, &mut self.closeup, codes);
        calls.truncate(calls.iter().zip(&place.modules).take_while(|((before, _), now)| before == *now).count());
        for &entered in &place.modules[calls.len()..] {
            let call = ModuleCall { module: entered.module, parent: calls.last().map(|it| it.1), stack: entered.from };
            calls.push((entered, push(&mut self.closeup.calls, call)));
        }
        let call = calls.last().map(|it| it.1);
        self.thread().calls = calls;
        Whereabouts { phase: place.phase, stack: place.stack, call }
    }

    /// The outermost module that the calling thread was last seen in.
    pub(super) fn model(&mut self) -> Option<u32> {
        self.thread().calls.first().map(|(entered, _)| entered.module)
    }

    pub(super) fn born(&mut self, address: usize, block: Block, memory: Memory, codes: &mut Codes) {
        self.died(address, codes);
        let Whereabouts { phase, stack, call } = self.whereabouts(codes);
        let (born, thread) = (self.now(), self.thread());
        let (operator, delegate, node) = (thread.operator, thread.delegate, thread.nodes.last().copied());
        let node = node.or_else(|| self.unobserved_pass(phase == Phase::Backward && operator.is_none(), stack));
        let tensor = Tensor {
            bytes: block.bytes,
            memory,
            born,
            died: NEVER,
            site: Some(block.site),
            phase,
            stack,
            module: call.map(|call| self.closeup.calls[call as usize].module),
            operator,
            delegate,
            node,
            form: if operator.is_some() { Form::Raw } else { Form::Unknown },
            role: None,
        };
        self.live.insert(address, push(&mut self.closeup.tensors, tensor));
    }

    pub(super) fn died(&mut self, address: usize, codes: &mut Codes) {
        let Some(id) = self.live.remove(&address) else { return };
        self.closeup.tensors[id as usize].died = self.now();
        if self.thread().unobserved_pass.is_some() {
            let Whereabouts { phase, stack, .. } = self.whereabouts(codes);
            self.unobserved_pass(phase == Phase::Backward, stack);
        }
    }

    /// Begins it, draws it out to the present, or ends it.
    fn unobserved_pass(&mut self, is_in_one: bool, stack: Option<u32>) -> Option<u32> {
        let (open, now) = (self.thread().unobserved_pass.take(), self.closeup.end);
        let id = open.filter(|_| is_in_one).or_else(|| {
            let name = is_in_one.then(|| self.places.name("backward", &mut self.closeup))?;
            Some(push(&mut self.closeup.nodes, Node { name, stack, start: now, end: now, number: None }))
        })?;
        (self.closeup.nodes[id as usize].end, self.thread().unobserved_pass) = (now, Some(id));
        Some(id)
    }

    pub(super) fn tensor_at(&mut self, address: usize) -> Option<&mut Tensor> {
        Some(&mut self.closeup.tensors[*self.live.get(&address)? as usize])
    }

    /// A turn is noticed in the middle of its first operator.
    pub(super) fn turn(&mut self, loop_id: u32, micros: u64) {
        let at = self.thread().operator.map(|id| self.closeup.operators[id as usize].start);
        let at = at.unwrap_or_else(|| self.now());
        self.threads.values_mut().for_each(|thread| thread.unobserved_pass = None);
        self.closeup.turns.push(Turn { at, loop_id, micros });
        if self.thread().operator.is_none() {
            self.thread().calls.clear();
        }
    }

    pub(super) fn refused(&mut self, micros: u64, codes: &mut Codes) {
        let (Whereabouts { phase, stack, .. }, at) = (self.whereabouts(codes), self.now());
        self.closeup.refusal = Some(Refused { at, micros, phase, stack });
    }

    pub(super) fn operator(&mut self, event: OperatorEvent<'_>, codes: &mut Codes) {
        match event {
            OperatorEvent::Starts { name, inputs, next_node } => self.operator_starts(name, inputs, next_node, codes),
            OperatorEvent::Delegates { name } => {
                self.thread().delegate = Some(self.places.name(name, &mut self.closeup));
            }
            OperatorEvent::Ends { name, outputs, depth, next_node } => {
                self.note_outputs(outputs, depth == 0 || !operators::only_allocates(name));
                if let Some(id) = self.thread().operator.take_if(|_| depth == 0) {
                    let (end, operator) = (self.now(), &mut self.closeup.operators[id as usize]);
                    (operator.end, operator.made_nodes.end) = (end, next_node);
                }
            }
            OperatorEvent::NodeStarts { name } => {
                let (name, stack) = (self.places.name(name, &mut self.closeup), self.whereabouts(codes).stack);
                let node = Node { name, stack, start: self.now(), end: NEVER, number: None };
                let id = push(&mut self.closeup.nodes, node);
                self.thread().nodes.push(id);
            }
            OperatorEvent::NodeRuns { number } => {
                if let Some(&id) = self.thread().nodes.last() {
                    self.closeup.nodes[id as usize].number.get_or_insert(number);
                }
            }
            OperatorEvent::NodeEnds => {
                if let Some(id) = self.thread().nodes.pop() {
                    self.closeup.nodes[id as usize].end = self.now();
                }
            }
        }
    }

    fn operator_starts(&mut self, name: &str, inputs: &[Operand], next_node: u64, codes: &mut Codes) {
        self.thread().operator = None;
        let Whereabouts { phase, stack, call } = self.whereabouts(codes);
        for input in inputs.iter().filter(|input| is_whole(input)) {
            if let Some(tensor) =
                self.tensor_at(input.address).filter(|it| it.form == Form::Unknown || it.form.is_workspace())
            {
                tensor.form = form_of(input, true);
            }
        }
        let input = |operand: &Operand| Input {
            tensor: self.live.get(&operand.address).copied(),
            elements: operand.elements,
            first_size: operand.shape().and_then(<[u64]>::first).copied().unwrap_or(0),
            element_type: operand.element_type,
        };
        let id = self.closeup.operators.len() as u32;
        self.inputs.extend(inputs.iter().map(|operand| InputOf { operator: id, input: input(operand) }));
        let operator = Operator {
            inputs: Vec::new(),
            name: self.places.name(name, &mut self.closeup),
            start: self.now(),
            end: NEVER,
            phase,
            stack,
            call,
            node: self.thread().nodes.last().copied(),
            made_nodes: next_node..next_node,
        };
        self.closeup.operators.push(operator);
        let thread = self.thread();
        (thread.operator, thread.delegate) = (Some(id), None);
    }

    /// An operator ends after those that it calls, so a tensor is left with the shape that the caller sees.
    fn note_outputs(&mut self, outputs: &[Operand], is_result: bool) {
        let operator = self.thread().operator;
        for output in outputs.iter().filter(|output| is_whole(output)) {
            if let Some(tensor) =
                self.tensor_at(output.address).filter(|it| it.operator == operator && it.born != BEFORE)
            {
                let was_result = matches!(tensor.form, Form::Array { is_result: true, .. });
                tensor.form = form_of(output, is_result || was_result);
            }
        }
    }
}
