//! Turns the history around the peak into a close-up, so that it is explained as a run's is.

use hashbrown::HashMap;
use leakline_peak::{Explanation, Hold, Holding, Measured, Setting, StepStart};
use leakline_recording::closeup::{self, BEFORE, Node, Refused, StackLink, Tensor};
use leakline_recording::{Closeup, Frame, Memory, Phase};
use leakline_report::Location;

use super::Subject;
use crate::analysis::history::NEVER;
use crate::stacks::{Role, StackId, Stacks};

/// The close-up reaches this many steps before the peak and after it, and this many events at the most.
const STEPS_AROUND: usize = 2;
const MOST_EVENTS_AROUND: usize = 200_000;
const MOST_FRAMES: usize = 64;

struct Builder<'a> {
    stacks: &'a Stacks,
    closeup: Closeup,
    links: HashMap<StackId, Option<u32>>,
    /// The events that it has.
    events: std::ops::Range<usize>,
}

pub(super) fn explain(subject: &Subject) -> Explanation {
    let Subject { analysis, stacks, .. } = subject;
    let (history, marks) = (&analysis.history, analysis.main_loop().map_or(&[][..], |found| &found.marks));
    let highest = history.allocated.iter().enumerate().max_by_key(|&(_, bytes)| bytes).map_or(0, |(at, _)| at);
    let at = analysis.failure.as_ref().map_or(highest, |failure| failure.at);
    let step = marks.partition_point(|&mark| mark <= at);
    let first =
        step.checked_sub(STEPS_AROUND + 1).map_or(0, |step| marks[step]).max(at.saturating_sub(MOST_EVENTS_AROUND));
    let end = marks.get(step + STEPS_AROUND).map_or(history.allocated.len(), |&mark| mark).min(at + MOST_EVENTS_AROUND);
    let mut builder = Builder { stacks, closeup: Closeup::default(), links: HashMap::new(), events: first..end };
    let older = history.older.iter().map(|it| (it.stack, it.size, None, it.died));
    let recorded = history.born_between(0, end).iter().map(|it| (it.stack, it.size, Some(it.born), it.died));
    for (stack, bytes, born, died) in older.chain(recorded).filter(|&(.., died)| died >= first) {
        // What a forward pass makes for good is no activation, as cuBLAS's workspace is not.
        let is_lasting = died == NEVER
            && marks.len() >= 2
            && born.is_none_or(|born| born < marks[marks.len() - 2])
            && !analysis.leaks.iter().any(|leak| leak.stacks.contains(&stack));
        let phase =
            if is_lasting && stacks.phase(stack) == Phase::Forward { Phase::Other } else { stacks.phase(stack) };
        let (born, died) = (born.map_or(BEFORE, |born| builder.time(born)), builder.time(died));
        let (site, stack) = (Some(stack.number()), builder.link(stack));
        builder.closeup.tensors.push(Tensor {
            bytes,
            memory: Memory::Device(0),
            born,
            died,
            site,
            phase,
            stack,
            ..Tensor::default()
        });
    }
    builder.add_passes(subject);
    builder.closeup.end = builder.events.len() as u32;
    let refusal = analysis.failure.as_ref().map(|it| Refused {
        at: builder.time(it.at),
        phase: stacks.phase(it.stack),
        stack: builder.link(it.stack),
        ..Refused::default()
    });
    let leaked = |leak: &crate::analysis::causes::Cause| Holding {
        sites: leak.stacks.iter().map(|stack| stack.number()).collect(),
        has_graphs: false,
        hold: Hold::Leak { what: "leaked tensors".to_owned(), most_bytes: u64::MAX },
    };
    let locate = |frame: &Frame| Location {
        file: frame.file.clone(),
        line: frame.line,
        function: Some(frame.function.clone()).filter(|name| !name.is_empty()),
        ..Location::default()
    };
    let setting = Setting {
        device: Some(0),
        memory: subject.name.clone(),
        steps: builder.steps(marks),
        ran_out: refusal.is_some(),
        refusal,
        is_building: false,
        room: None,
        most_bytes: None,
        holdings: &analysis.leaks.iter().map(leaked).collect::<Vec<_>>(),
        locate: Box::new(locate),
    };
    Measured::of(&builder.closeup, &setting).explain(&[])
}

impl Builder<'_> {
    fn time(&self, event: usize) -> u32 {
        match event {
            _ if event == NEVER || event >= self.events.end => closeup::NEVER,
            _ => (event + 1).saturating_sub(self.events.start) as u32,
        }
    }

    fn link(&mut self, stack: StackId) -> Option<u32> {
        let Closeup { stacks, frames, .. } = &mut self.closeup;
        *self.links.entry(stack).or_insert_with(|| {
            self.stacks.recorded_frames(stack, MOST_FRAMES).fold(None, |outer, frame| {
                stacks.push(StackLink { outer, frame: frames.len() as u32 });
                frames.push(frame);
                Some(stacks.len() as u32 - 1)
            })
        })
    }

    /// A snapshot has no nodes. One stands for each pass, which lasts while autograd's thread is at work.
    fn add_passes(&mut self, Subject { device, .. }: &Subject) {
        self.closeup.names.push("backward".to_owned());
        let mut is_open = false;
        for at in self.events.clone() {
            let (stack, time) = (device.events[at].stack, self.time(at));
            let is_backward = self.stacks.role(stack) == Role::Backward;
            match self.closeup.nodes.last_mut().filter(|_| is_open) {
                Some(pass) if is_backward || stack == StackId::UNKNOWN => pass.end = time,
                None if is_backward => self.closeup.nodes.push(Node { start: time, end: time, ..Node::default() }),
                _ => {}
            }
            is_open = is_backward || (is_open && stack == StackId::UNKNOWN);
        }
    }

    /// A mark may lie anywhere in its step. The step begins with the first forward pass after the mark before.
    fn steps(&self, marks: &[usize]) -> Vec<StepStart> {
        let tensors = &self.closeup.tensors;
        let start = |(step, &mark): (usize, &usize)| {
            let (since, mark) = (step.checked_sub(1).map_or(BEFORE, |it| self.time(marks[it])), self.time(mark));
            let is_pass = self.closeup.nodes.iter().any(|pass| (pass.start..=pass.end).contains(&mark));
            let mut after =
                tensors[tensors.partition_point(|it| it.born <= since)..].iter().take_while(|it| it.born < mark);
            let forward = after.find(|it| it.phase == Phase::Forward).filter(|_| is_pass);
            StepStart { at: forward.map_or(mark, |it| it.born), number: step as u64 + 1 }
        };
        marks.iter().enumerate().filter(|(_, mark)| self.events.contains(mark)).map(start).collect()
    }
}
