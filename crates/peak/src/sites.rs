//! A stand-in for a close-up, made from the bytes that each site had at the peak.

use std::collections::BTreeMap;

use leakline_recording::closeup::{BEFORE, NEVER, StackLink, Tensor};
use leakline_recording::{Closeup, Phase, Site};

use crate::parts::Part;
use crate::scene::Scene;
use crate::{Measured, Setting};

pub struct StandIn {
    closeup: Closeup,
    /// For each tensor.
    known_parts: Vec<Option<Part>>,
}

impl StandIn {
    /// An `earlier` close-up tells what the sites' lasting tensors are.
    pub fn of(sites: &[Site], earlier: Option<&Closeup>, setting: &Setting<'_>) -> Self {
        let plain = Setting {
            steps: Vec::new(),
            refusal: None,
            ran_out: false,
            memory: String::new(),
            locate: Box::new(&setting.locate),
            ..*setting
        };
        let (mut closeup, mut parts, mut lasting) = (Closeup::default(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        if let Some(scene) = earlier.map(|earlier| Scene::new(earlier, &plain)) {
            let Closeup { modules, stacks, frames, calls, .. } = scene.closeup.clone();
            closeup = Closeup { calls, modules, stacks, frames, ..closeup };
            // Gradients are all there as an update begins, and need not be at the peak.
            let mut passes = scene.closeup.nodes.iter().map(|node| node.end).filter(|&end| end != NEVER);
            let after_pass = passes.next_back().unwrap_or(scene.end);
            for (id, tensor) in scene.tensors() {
                let (part, time) = match scene.parts[id] {
                    Part::Gradients { .. } => (Part::Gradients { since: BEFORE }, after_pass),
                    part => (part, scene.end),
                };
                if scene.lives[id].has(time)
                    && (part.is_state(time) || part == Part::Other && tensor.phase != Phase::Other)
                {
                    let (operator, delegate, node, born, died) = (None, None, None, BEFORE, NEVER);
                    let tensor = Tensor { born, died, operator, delegate, node, ..tensor.clone() };
                    lasting.entry(tensor.site).or_default().push((tensor, part));
                }
            }
        }
        let mut add = |tensor, part, closeup: &mut Closeup| {
            closeup.tensors.push(tensor);
            parts.push(part);
        };
        for site in sites {
            let (mut left, known) =
                (site.bytes.clamp(0, 1 << 44) as u64, lasting.remove(&Some(site.id)).unwrap_or_default());
            let is_passing = !known.is_empty() && matches!(site.phase, Phase::Backward | Phase::Optimizer);
            for (tensor, part) in known {
                let bytes = tensor.bytes.min(left);
                left -= bytes;
                add(Tensor { bytes, ..tensor }, Some(part), &mut closeup);
            }
            let stack = site.stack.iter().fold(None, |outer, frame| {
                closeup.frames.push(frame.clone());
                closeup.stacks.push(StackLink { outer, frame: closeup.frames.len() as u32 - 1 });
                Some(closeup.stacks.len() as u32 - 1)
            });
            let Site { memory, phase, id, .. } = *site;
            let rest = Tensor { bytes: left, memory, phase, stack, site: Some(id), died: NEVER, ..Tensor::default() };
            add(rest, is_passing.then_some(Part::Temporaries), &mut closeup);
        }
        Self { closeup, known_parts: parts }
    }

    pub fn measure<'a>(&'a self, setting: &'a Setting<'a>) -> Measured<'a> {
        let mut scene = Scene::new(&self.closeup, setting);
        scene.parts.iter_mut().zip(&self.known_parts).for_each(|(part, known)| *part = known.unwrap_or(*part));
        Measured::of_scene(scene)
    }
}
