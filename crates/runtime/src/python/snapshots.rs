//! Frames as plain data, which stays valid however their threads go on.

use leakline_steps::bytecode;

use super::frames::{Code, Frame, Place, address_in};
use super::interpreter::{Gil, layout, opcodes};
use super::object::Obj;
use super::raw::{Raw, read};
use super::scope::Scope;
use super::threads::{Thread, ThreadState};

pub struct FrameSnapshot<'s> {
    pub place: Place,
    pub code: Code<'s>,
    pub globals: Option<Obj<'s>>,
    pub variables: Vec<Option<Obj<'s>>>,
    /// The addresses in its stack of values. They may be left over from objects that are gone.
    pub stack: Vec<usize>,
    /// Of those, the first are the iterators of the `for` loops that it is in, from the outermost.
    pub iterators: Vec<usize>,
}

pub struct ThreadSnapshot<'s> {
    pub id: u64,
    /// Outermost first.
    pub frames: Vec<FrameSnapshot<'s>>,
}

impl Scope {
    /// The result must be used before any code runs.
    #[expect(clippy::unused_self, reason = "the scope stands for the GIL")]
    pub(super) fn threads_at_rest(&self) -> impl Iterator<Item = Thread<'_>> {
        // SAFETY: the scope has the GIL, so no thread ends or moves until code is run.
        unsafe { ThreadState::all(Gil::assume_attached()).into_iter().map(|state| state.at_rest(true)) }
    }

    fn snapshot(&self, frame: Frame<'_>) -> Option<FrameSnapshot<'_>> {
        // SAFETY: the frame keeps its code alive until the scope has pinned it.
        let code = unsafe { Code::of(self.borrowed(frame.place().code as *mut _)?.raw) }?;
        let variables = (0..code.variable_count()).map(|index| frame.variable(index).map(|raw| self.adopt(raw)));
        Some(FrameSnapshot {
            place: frame.place(),
            code,
            globals: frame.globals().map(|raw| self.adopt(raw)),
            variables: variables.collect(),
            stack: frame.stack_words().filter_map(address_in).collect(),
            iterators: frame.iterators().collect(),
        })
    }

    /// Oldest first. Of each stack, at most `most_frames` are taken from either end.
    pub fn threads(&self, most_frames: usize) -> Vec<ThreadSnapshot<'_>> {
        let snapshot = |thread: Thread<'_>| {
            let middle = most_frames..thread.frames().count().saturating_sub(most_frames);
            let ends = thread.frames().enumerate().filter(|(height, _)| !middle.contains(height));
            let mut frames: Vec<_> = ends.filter_map(|(_, frame)| self.snapshot(frame)).collect();
            frames.reverse();
            ThreadSnapshot { id: thread.id(), frames }
        };
        self.threads_at_rest().map(snapshot).collect()
    }

    /// The calling thread's frame at that height above its innermost one.
    pub fn own_frame(&self, height: usize) -> Option<FrameSnapshot<'_>> {
        Thread::with_current(|thread| self.snapshot(thread?.frames().nth(height)?))
    }

    /// Whether the calling thread's innermost frame has an object of one of the types at those addresses, or any cell.
    pub fn may_have_variable_of(&self, kinds: &[usize]) -> bool {
        unsafe extern "C" {
            static PyCell_Type: u8;
        }
        let is_wanted = |kind: usize| kinds.contains(&kind) || kind == &raw const PyCell_Type as usize;
        Thread::with_current(|thread| {
            thread.and_then(|thread| thread.frames().next()).is_some_and(|frame| {
                let mut values = (0..frame.code().variable_count()).filter_map(|index| frame.variable(index));
                values.any(|value| is_wanted(value.kind().object().address()))
            })
        })
    }

    /// The frame at address `frame`, if that thread is still running `code` there.
    pub(super) fn running(&self, thread: u64, frame: usize, code: usize) -> Option<Frame<'_>> {
        let is_it = |it: &Frame<'_>| (it.place().frame, it.place().code) == (frame, code);
        self.threads_at_rest().find(|it| it.id() == thread)?.frames().find(is_it)
    }

    /// The value of a variable of a frame that is still running.
    pub fn variable(&self, thread: u64, frame: usize, code: usize, index: usize) -> Option<Obj<'_>> {
        Some(self.adopt(self.running(thread, frame, code)?.variable(index)?))
    }

    pub fn code_object(&self, code: Code<'_>) -> Obj<'_> {
        // SAFETY: a `Code` is a live object.
        unsafe { self.borrowed(code.address() as *mut _) }.expect("no code lies at address zero")
    }

    /// The line of the `for` loop at that depth, among those that enclose `offset`.
    pub fn line_of_loop(&self, code: Code<'_>, offset: u32, depth: usize) -> Option<u32> {
        // SAFETY: the scope has the GIL.
        let spans = bytecode::spans(&unsafe { code.bytecode() }?, opcodes());
        let mut around = spans.loops.iter().filter(|span| span.fetch_end.is_some() && span.contains(offset));
        Some(code.line(around.nth(depth)?.start))
    }

    /// The dict at `address`, if a running frame has it as its globals.
    pub fn running_globals(&self, address: usize) -> Option<Obj<'_>> {
        let mut globals = self.threads_at_rest().flat_map(Thread::frames).filter_map(Frame::globals);
        Some(self.adopt(globals.find(|raw| raw.address() == address)?))
    }

    /// The file of the function that each other thread is in.
    pub fn files_of_other_threads(&self) -> Vec<String> {
        let own = Thread::with_current(|thread| thread.map(Thread::id));
        let others = self.threads_at_rest().filter(|thread| Some(thread.id()) != own);
        others.filter_map(|thread| Some(thread.frames().next()?.code().file())).collect()
    }
}

impl<'s> Obj<'s> {
    /// None unless it is a code object.
    pub fn as_code(self) -> Option<Code<'s>> {
        // SAFETY: the scope keeps it alive.
        unsafe { Code::of(self.raw) }
    }

    /// For a frame object: its code, and the address in each of its variables, which may be that of a dead object.
    pub fn as_frame(self) -> Option<KeptFrame<'s>> {
        unsafe extern "C" {
            static PyFrame_Type: u8;
        }
        (self.kind_address() == &raw const PyFrame_Type as usize).then_some(())?;
        // SAFETY: a frame object owns or points to a live interpreter frame, whose code is pinned before any code runs.
        unsafe {
            let frame = Frame::at(layout().frame_data.map_or(self.address(), |offset| read(self.address(), offset)))?;
            Some(KeptFrame {
                code: self.scope.adopt(Raw::new(frame.place().code as *mut _)?).as_code()?,
                offset: frame.place().offset,
                variables: frame.variable_words().map(|word| address_in(word).unwrap_or(0)).collect(),
                iterators: frame.iterators().collect(),
            })
        }
    }
}

/// The frame of a frame object. Its addresses are only for comparing.
pub struct KeptFrame<'s> {
    pub code: Code<'s>,
    pub offset: u32,
    pub variables: Vec<usize>,
    /// As [`FrameSnapshot::iterators`].
    pub iterators: Vec<usize>,
}
