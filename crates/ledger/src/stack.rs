//! Follows one thread's Python stack from one allocation to the next, and tells from the change which loop turned.

use leakline_pytorch::frames;
use leakline_recording::Phase;
use leakline_runtime::os;
use leakline_runtime::python::{Frame, Place, Thread};
use leakline_steps::bytecode::Span;
use leakline_steps::classify::Landmark;
use leakline_steps::countdown::Countdown;
use leakline_steps::loops::{CALLS, LoopId, Loops, OUTSIDE, THREADS};

use super::codes::{CodeId, Codes, Function, NO_CODE};

/// Of a deep stack, only this many of the outermost frames and of the innermost are followed.
const KEPT_AT_EACH_END: usize = 128;
/// A stack with more frames than this is deep.
pub(crate) const DEEP: usize = 2 * KEPT_AT_EACH_END;

/// Of the loops that are nested in one frame, this many of the outer ones are asked whether they have turned.
const OUTER_LOOPS: usize = 2;

/// What holds at one depth of the stack, given every frame above it.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    pub(super) phase: Phase,
    /// The depth of the innermost frame of the user's code, and the innermost library function below it.
    pub(super) user: Option<usize>,
    pub(super) library: CodeId,
    pub(super) worker: bool,
    pub(super) importing: bool,
    /// Inside a fetch, a backward pass or an optimizer, whose loops are never the batch loop.
    pub(super) sealed: bool,
    in_forward: bool,
    /// Whether it is inside a loop of the program's, or may be: a function above has loops that are still unknown.
    in_loop: bool,
    /// The part of `Stack::chain` that encloses this depth.
    chain: (usize, usize),
}

#[derive(Clone, Copy)]
pub(super) struct Level {
    pub(super) place: Place,
    pub(super) code: CodeId,
    pub(super) context: Context,
    /// How many of this frame's own loops it is in, among those that are followed.
    loops: usize,
    progress: Progress,
    /// Where the iterators of its `for` loops stood, from the outermost and without the innermost loop.
    outer_positions: [usize; OUTER_LOOPS],
    /// Whether the function's loops were still unknown.
    provisional: bool,
}

impl Level {
    /// Its frame, if `thread` is still running it.
    pub(super) fn frame_in<'a>(&self, thread: Thread<'a>) -> Option<Frame<'a>> {
        thread.frames().find(|frame| self.is_call(frame.place()))
    }

    fn is_call(&self, place: Place) -> bool {
        (place.frame, place.code) == (self.place.frame, self.place.code)
    }
}

/// A loop that the thread is in.
#[derive(Clone, Copy)]
pub(super) struct Active {
    pub(super) id: LoopId,
    pub(super) span: Span,
    /// The depth of its frame; None for the thread itself.
    pub(super) depth: Option<usize>,
    /// For the calls of a function, the address of this call's frame.
    call: Option<usize>,
}

#[derive(Default)]
pub(super) struct Stack {
    /// Outermost first.
    pub(super) levels: Vec<Level>,
    chain: Vec<Active>,
    /// A step loop that has turned, and whose tick waits for the turn's first operator.
    pub(super) pending: Option<LoopId>,
    /// The loop that has been seen to turn since the last operator.
    just_turned: Option<LoopId>,
    /// How many of the loops of `chain`, from the outermost, have run a model since they last turned.
    worked: usize,
    /// Whether a model has run since the last step began.
    pub(super) worked_lately: bool,
    /// How many frames the thread had at the last look, which may be more than there are levels.
    pub(super) depth: usize,
    /// Empty between looks. Its room is used for each look's frames.
    spare: Vec<Place>,
    earlier_chain: Vec<Active>,
    /// The script's own stack, while a greenlet has put another in its place.
    parked: Option<Parked>,
    /// Whether the thread runs the backward passes that other threads start. On a CPU they run their own.
    pub(super) is_autograds: bool,
}

struct Parked {
    levels: Vec<Level>,
    chain: Vec<Active>,
    pending: Option<LoopId>,
}

/// What one look at the stack showed.
pub(super) struct Change {
    /// The loops of `Stack::chain` from this position on have begun a turn.
    pub(super) begun: usize,
    /// Whether that may only be a coroutine that goes on, since no turn was seen and no model has run.
    pub(super) resumed: bool,
    /// Whether a function's loops are yet to be learnt.
    pub(super) unlearnt: bool,
    /// Whether the thread is just where it was, though it may have come round unseen.
    pub(super) is_still: bool,
}

impl Stack {
    pub(super) fn new(main_thread: bool) -> Self {
        if !main_thread && os::is_thread_named(frames::AUTOGRAD_THREAD) {
            return Self { is_autograds: true, ..Self::default() };
        }
        let thread = Active { id: THREADS, span: Span { start: 0, end: 0, fetch_end: None }, depth: None, call: None };
        Self { chain: if main_thread { Vec::new() } else { vec![thread] }, ..Self::default() }
    }

    pub(super) fn context(&self) -> Context {
        let outside = || Context {
            phase: if self.is_autograds { Phase::Backward } else { Phase::Other },
            sealed: self.is_autograds,
            chain: (0, self.chain.iter().take_while(|it| it.depth.is_none()).count()),
            ..Context::default()
        };
        self.levels.last().map_or_else(outside, |level| level.context)
    }

    /// The loops that the thread is in, outermost first.
    pub(super) fn chain(&self) -> &[Active] {
        let (start, end) = self.context().chain;
        &self.chain[start..end]
    }

    /// The turns that the thread's outermost loop has still to begin.
    pub(super) fn turns_left(&self, thread: Thread<'_>) -> Option<u64> {
        let outermost = self.chain().iter().find(|active| active.depth.is_some() && active.call.is_none())?;
        (outermost.span.fetch_end.is_some() && !self.is_fetching(outermost)).then_some(())?;
        self.levels[outermost.depth?].frame_in(thread)?.turns_left()
    }

    /// How far one of the thread's `for` loops has still to go.
    pub(super) fn countdown(&self, id: LoopId, thread: Thread<'_>) -> Option<Countdown> {
        let is_for_loop = |it: &&Active| it.span.fetch_end.is_some();
        let depth = self.chain().iter().filter(is_for_loop).find(|it| it.id == id)?.depth?;
        let place = self.own_loops(depth).iter().filter(is_for_loop).position(|it| it.id == id)?;
        self.levels[depth].frame_in(thread)?.countdown(place)
    }

    /// Whether the loop is fetching its next item, which it may turn out not to have.
    pub(super) fn is_fetching(&self, active: &Active) -> bool {
        active.depth.is_some_and(|depth| active.span.is_fetching(self.levels[depth].place.offset))
    }

    /// Whether the thread is in the same function of the same backward pass or optimizer step as at the last look.
    /// No loop can have turned then, since each turn allocates elsewhere first. Most allocations are of this sort.
    #[inline]
    pub(super) fn is_still_updating(&self, thread: Thread<'_>) -> bool {
        self.levels.last().is_some_and(|leaf| {
            let is_leaf = |frame: Frame<'_>| leaf.is_call(frame.place());
            let in_library = leaf.context.user != Some(self.levels.len() - 1);
            matches!(leaf.context.phase, Phase::Backward | Phase::Optimizer)
                && in_library
                && thread.frames().next().is_some_and(is_leaf)
        })
    }

    /// `in_operator` says that the thread is deep in one call, so that its frames' slots are at rest.
    pub(super) fn observe(
        &mut self,
        thread: Thread<'_>,
        in_operator: bool,
        codes: &mut Codes,
        loops: &mut Loops,
    ) -> Change {
        let mut frames = recycled(std::mem::take(&mut self.spare));
        let was_deep = self.depth > DEEP;
        self.depth = read_frames(thread, &mut frames);
        let (now, before) = (frames.first().map(|frame| frame.place()), self.levels.first());
        if now.map(|place| place.code) != before.map(|level| level.place.code) {
            self.switch_to(now, before.is_some_and(|level| codes[level.code].is_script));
        }
        // Below the gap in a deep stack, a level is not the same frame from one look to the next.
        let comparable = if was_deep || self.depth > DEEP { frames.len().min(KEPT_AT_EACH_END) } else { frames.len() };
        let first_look = self.levels.is_empty() && self.earlier_chain.is_empty();
        let blind = self.blind_loop(&frames, codes, loops).filter(|&id| in_operator && self.just_turned != Some(id));
        let (same, turned) = match self.compare(&frames[..comparable], in_operator, codes, loops) {
            (same, None) if same == frames.len() && blind.is_some() => (same - 1, blind),
            seen => seen,
        };
        self.just_turned = turned.or(self.just_turned).filter(|_| !in_operator);
        if let Some(id) = turned {
            loops.turned(id);
            self.worked = self.worked.min(self.position(id));
            // Values from before this turn would show it a second time.
            self.levels.iter_mut().filter(|_| !in_operator).for_each(|level| level.progress.values = None);
        }
        let kept = self.levels[..same].iter().position(|level| level.provisional).unwrap_or(same);
        let is_still = turned.is_none() && same == frames.len() && same == self.levels.len();
        let mut change = Change { begun: usize::MAX, resumed: !self.worked_lately, unlearnt: false, is_still };
        if kept < self.levels.len() || kept < frames.len() {
            let Context { chain: (start, end), user: earlier_user, .. } = self.context();
            self.earlier_chain.clear();
            self.earlier_chain.extend(self.chain[start..end].iter().filter(|_| !first_look));
            self.levels.truncate(kept);
            self.chain.truncate(self.context().chain.1);
            for &frame in &frames[kept..] {
                change.unlearnt |= self.push(frame, in_operator, codes, loops);
            }
            // A function has been called anew if a frame above it has moved.
            let is_same_call = |now: &Active| comparable < frames.len() || now.depth <= Some(same);
            let goes_on = |(now, before): &(&Active, &Active)| {
                (now.id, now.call) == (before.id, before.call) && (now.call.is_none() || is_same_call(now))
            };
            let still = self.chain().iter().zip(&self.earlier_chain).take_while(goes_on);
            change.begun = still.take_while(|(now, _)| Some(now.id) != turned).count();
            change.begun = self.calling_back(earlier_user, loops).map_or(change.begun, |at| at.min(change.begun));
            for active in self.chain()[change.begun..].iter().filter(|it| it.call.is_some() && Some(it.id) != turned) {
                loops.called(active.id);
            }
        }
        change.resumed &= turned.is_none_or(|id| !loops[id].user);
        if matches!(self.context().phase, Phase::Forward | Phase::Backward) {
            (self.worked, self.worked_lately) = (self.chain.len(), true);
        }
        self.spare = recycled(frames);
        change
    }

    /// The outermost frame is another now. When the script's comes back, its functions have not been called anew.
    #[cold]
    fn switch_to(&mut self, outermost: Option<Place>, was_script: bool) {
        if let Some(Parked { levels, chain, pending }) =
            self.parked.take_if(|it| outermost.is_some_and(|place| it.levels[0].is_call(place)))
        {
            (self.levels, self.chain, self.pending) = (levels, chain, pending);
        } else if was_script {
            self.parked =
                Some(Parked { levels: self.levels.clone(), chain: self.chain.clone(), pending: self.pending.take() });
        }
    }

    /// Whether it runs beside the script, as a greenlet does.
    pub(super) fn is_beside_script(&self) -> bool {
        self.parked.is_some()
    }

    /// How many frames are as they were, and the loop that must have turned for the next one not to be.
    fn compare(
        &mut self,
        frames: &[Frame<'_>],
        in_operator: bool,
        codes: &Codes,
        loops: &Loops,
    ) -> (usize, Option<LoopId>) {
        for (depth, &frame) in frames.iter().enumerate() {
            let place = frame.place();
            let Some(level) = self.levels.get(depth).filter(|level| level.place.code == place.code) else {
                return (depth, None);
            };
            let before = level.place.offset;
            if place.offset < before {
                let spans = codes[level.code].spans.as_ref();
                let left_handler = spans.and_then(|spans| spans.handlers).is_some_and(|start| before >= start);
                let encloses = |span: &Span| span.contains(place.offset) && span.contains(before);
                if left_handler || spans.is_none_or(|spans| spans.loops.iter().any(encloses)) {
                    let turned = self.own_loops(depth).iter().rfind(|it| it.call.is_none() && encloses(&it.span));
                    return (depth, turned.map(|it| self.outermost_turned(it, frame)));
                }
                // Native code calls a library's helper twice from one place, as `zip` does the `__iter__` of two lists of layers.
                let Function { third_party, runs_module, landmark, .. } = codes[level.code];
                if level.context.in_forward && third_party && !runs_module && landmark == Landmark::None && !in_operator
                {
                    return (depth, None);
                }
                let own_calls = || self.own_loops(depth).first().filter(|it| it.call.is_some()).map(|it| it.id);
                return (
                    depth,
                    self.caller_loop(depth, codes).or_else(own_calls).filter(|&id| self.may_infer_turn(id, loops)),
                );
            }
            if place.offset > before {
                return (depth, None);
            }
            if level.loops == 0 {
                continue;
            }
            // Unpacking a generator fills the stack of values with no turn. A `for` loop's variables show its own.
            let (code, calls_a_loop) = (level.code, self.levels.get(depth + 1).is_some_and(|next| next.loops > 0));
            let is_for_loop = self.own_loops(depth).last().is_some_and(|it| it.span.fetch_end.is_some());
            let progress = Progress::of(frame, &codes[code], in_operator && !(calls_a_loop && is_for_loop));
            if self.levels[depth].progress.advance(progress) {
                let turned = self.own_loops(depth).last().map(|innermost| self.outermost_turned(innermost, frame));
                return (depth, turned.filter(|&id| self.may_infer_turn(id, loops)));
            }
        }
        (frames.len(), None)
    }

    /// A frame has come round in the loop `inner`. If a loop around that has moved on too, the turn is that one's: no
    /// look need fall between the end of a short inner loop and its next start.
    fn outermost_turned(&self, inner: &Active, frame: Frame<'_>) -> LoopId {
        let Some(depth) = inner.depth else { return inner.id };
        let around = self.own_loops(depth).iter().take_while(|it| it.id != inner.id);
        let for_loops = around.filter(|it| it.span.fetch_end.is_some());
        let positions = self.levels[depth].outer_positions.into_iter().zip(frame.iterator_positions(OUTER_LOOPS));
        for_loops.zip(positions).find(|(_, (before, now))| before != now).map_or(inner.id, |(outer, _)| outer.id)
    }

    /// The position of a library's loop that has called the user's code anew, as a parser calls a handler many times in
    /// one turn of its own. `earlier_user` is the depth of the user's innermost frame at the look before.
    fn calling_back(&self, earlier_user: Option<usize>, loops: &Loops) -> Option<usize> {
        let user = self.context().user;
        let at = self.chain().iter().rposition(|it| !loops[it.id].user && it.depth.is_some() && it.depth < user)?;
        let active = &self.chain()[at];
        (earlier_user < active.depth && !loops.computes(active.id)).then_some(at)
    }

    /// `while True: kept.append(read())` shows no turn: it allocates at one instruction, and no variable changes. In such a
    /// loop, each large block is taken for a turn.
    fn blind_loop(&self, frames: &[Frame<'_>], codes: &Codes, loops: &mut Loops) -> Option<LoopId> {
        let active = self.chain().last().filter(|it| it.span.fetch_end.is_none() && it.call.is_none())?;
        let (depth, entry) = (active.depth?, &loops[active.id]);
        let (level, frame) = (&self.levels[depth], *frames.get(depth)?);
        let function = &codes[level.code];
        (entry.user
            && !entry.computes()
            && !entry.shows_progress
            && !function.is_script
            && level.is_call(frame.place()))
        .then_some(())?;
        if Progress::of(frame, function, false).variables != level.progress.variables {
            loops.progressed(active.id);
            return None;
        }
        (depth + 1 == frames.len()).then_some(active.id)
    }

    /// A turn that is only inferred might be a callback that native code calls twice, so it needs some work.
    fn may_infer_turn(&self, id: LoopId, loops: &Loops) -> bool {
        self.position(id) < self.worked || !loops.computes(id)
    }

    fn position(&self, id: LoopId) -> usize {
        self.chain.iter().rposition(|active| active.id == id).unwrap_or(0)
    }

    fn own_loops(&self, depth: usize) -> &[Active] {
        let level = &self.levels[depth];
        &self.chain[level.context.chain.1 - level.loops..level.context.chain.1]
    }

    /// The function at `depth` was called anew from the same place: by the nearest loop above it.
    fn caller_loop(&self, depth: usize, codes: &Codes) -> Option<LoopId> {
        for (above, level) in self.levels[..depth].iter().enumerate().rev() {
            let spans = codes[level.code].spans.as_ref()?;
            if spans.loops.iter().any(|span| span.contains(level.place.offset)) {
                return self.own_loops(above).last().map(|active| active.id);
            }
            // Deeper in a fetch, it is unpickling that calls a function twice.
            if level.context.sealed && (level.context.phase != Phase::Loader || depth - above > 2) {
                return None;
            }
        }
        None
    }

    /// Says whether the function's loops are yet to be learnt.
    fn push(&mut self, frame: Frame<'_>, in_operator: bool, codes: &mut Codes, loops: &mut Loops) -> bool {
        let (depth, code, place) = (self.levels.len(), codes.id(frame.code()), frame.place());
        let function = &codes[code];
        let mut context = self.context();
        let innermost =
            |chain: &[Active], context: &Context| chain[context.chain.0..].last().map_or(OUTSIDE, |it| it.id);
        match function.landmark {
            Landmark::Start => context = Context { chain: (self.chain.len(), self.chain.len()), ..Context::default() },
            Landmark::WorkerLoop => context.worker = true,
            Landmark::Import => context.importing = true,
            // A transform may be a Module too, and is still only loading.
            Landmark::Enters(_) if context.phase == Phase::Loader => {}
            Landmark::Enters(Phase::Forward) if context.in_forward => {}
            Landmark::Enters(phase) => {
                loops.saw(innermost(&self.chain, &context), phase);
                context.phase = phase;
                context.in_forward |= phase == Phase::Forward;
                context.sealed |= phase != Phase::Forward;
            }
            Landmark::None => {}
        }
        if function.user {
            loops.saw_user_code(innermost(&self.chain, &context));
            (context.user, context.library) = (Some(depth), NO_CODE);
            context.importing = false;
        } else if function.third_party {
            context.library = code;
        }
        let followed = function.may_step && !context.sealed && !context.importing;
        let is_outermost_call = || self.chain[context.chain.0..].iter().all(|it| loops[it.id].place.0 != code);
        if followed && function.user && !function.is_script && !context.in_loop && is_outermost_call() {
            let id = loops.inside(innermost(&self.chain, &context), (code, CALLS), true);
            let span = Span { start: 0, end: u32::MAX, fetch_end: None };
            self.chain.push(Active { id, span, depth: Some(depth), call: Some(place.frame) });
        }
        let spans = function.spans.iter().filter(|_| followed).flat_map(|spans| spans.loops.iter().enumerate());
        for (index, &span) in spans.filter(|(_, span)| span.contains(place.offset)) {
            let id = loops.inside(innermost(&self.chain, &context), (code, index as u32), function.user);
            if context.in_forward {
                loops.found_in_model(id);
            }
            self.chain.push(Active { id, span, depth: Some(depth), call: None });
            context.in_loop = true;
        }
        let loops = self.chain.len() - std::mem::replace(&mut context.chain.1, self.chain.len());
        let progress = if loops > 0 { Progress::of(frame, function, in_operator) } else { Progress::default() };
        let provisional = function.spans.is_none() && !context.importing;
        context.in_loop |= provisional || context.in_forward;
        let mut outer_positions = [0; OUTER_LOOPS];
        if let [outer @ .., _] = &self.chain[self.chain.len() - loops..] {
            let count = outer.iter().filter(|it| it.span.fetch_end.is_some()).count();
            outer_positions.iter_mut().zip(frame.iterator_positions(count)).for_each(|(kept, now)| *kept = now);
        }
        self.levels.push(Level { place, code, context, loops, progress, outer_positions, provisional });
        provisional
    }
}

/// Puts the thread's frames in `frames`, outermost first and without the middle of a deep stack, and counts them all.
fn read_frames<'a>(thread: Thread<'a>, frames: &mut Vec<Frame<'a>>) -> usize {
    let mut left_out = 0;
    for frame in thread.frames() {
        if frames.len() < DEEP {
            frames.push(frame);
        } else {
            frames[KEPT_AT_EACH_END + left_out % KEPT_AT_EACH_END] = frame;
            left_out += 1;
        }
    }
    if left_out > 0 {
        frames[KEPT_AT_EACH_END..].rotate_left(left_out % KEPT_AT_EACH_END);
    }
    frames.reverse();
    frames.len() + left_out
}

/// An empty vector. `collect` gives it the room of `used`, since the items have one size.
fn recycled<A, B>(used: Vec<A>) -> Vec<B> {
    used.into_iter().filter_map(|_| None).collect()
}

/// Digests that change when a frame has moved on and come back to the same instruction.
#[derive(Clone, Copy, Default)]
struct Progress {
    variables: u64,
    /// Of its stack of values, which is at rest only while the thread is in an operator.
    values: Option<u64>,
}

impl Progress {
    fn of(frame: Frame<'_>, function: &Function, in_operator: bool) -> Self {
        let offset = frame.place().offset;
        let mix = |digest: u64, word: usize| digest.rotate_left(7) ^ word as u64;
        // A module's variables are not in its frame, so its loops' iterators are asked how far they are.
        let spans = function.spans.iter().filter(|_| function.is_script).flat_map(|spans| &spans.loops);
        let in_body = |span: &&Span| span.fetch_end.is_some() && span.contains(offset) && !span.is_fetching(offset);
        Self {
            variables: frame
                .variable_words()
                .chain(frame.iterator_positions(spans.filter(in_body).count()))
                .fold(0, mix),
            values: in_operator.then(|| frame.stack_words().fold(0, mix)),
        }
    }

    /// Takes a later reading, and says whether the frame has moved on.
    fn advance(&mut self, later: Self) -> bool {
        let moved = self.variables != later.variables || self.values.zip(later.values).is_some_and(|(a, b)| a != b);
        *self = Self { values: later.values.or(self.values), ..later };
        moved
    }
}
