//! Everything that differs between CPython versions: byte offsets in its private structures, on 64-bit targets.

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) minor: u8,
    /// `PyThreadState`: the current frame, or the C frame that has it at `c_frame`.
    pub(super) thread_frame: usize,
    pub(super) c_frame: Option<usize>,
    pub(super) trace_function: usize,
    pub(super) trace_object: usize,
    /// The interpreter's frame. In 3.10 that is the frame object itself, and `position` is an index, not a pointer.
    pub(super) previous: usize,
    pub(super) code: usize,
    pub(super) globals: usize,
    pub(super) position: usize,
    pub(super) owner: Option<usize>,
    pub(super) locals: usize,
    /// Low bits of a slot that are not part of an address.
    pub(super) tag_bits: usize,
    /// How many slots of the stack a `for` loop takes.
    pub(super) slots_in_loop: usize,
    /// `PyFrameObject`: its interpreter frame.
    pub(super) frame_data: Option<usize>,
    /// `PyCodeObject`. In 3.10 `instructions` is a pointer to a bytes object; later they lie inline.
    pub(super) instructions: usize,
    pub(super) file: usize,
    pub(super) name: usize,
    pub(super) qualified_name: usize,
    pub(super) first_line: usize,
    pub(super) stack_size: usize,
    /// Tuples of names that together name a frame's slots.
    pub(super) local_names: &'static [usize],
    /// Where the characters of a compact string start, if it is ASCII and if it is not.
    pub(super) ascii_text: usize,
    pub(super) other_text: usize,
    pub(super) tuple_items: usize,
}

const PYTHON_3_10: Layout = Layout {
    minor: 10,
    thread_frame: 24,
    c_frame: None,
    trace_function: 64,
    trace_object: 80,
    previous: 24,
    code: 32,
    globals: 48,
    position: 96,
    owner: None,
    locals: 352,
    tag_bits: 0,
    slots_in_loop: 1,
    frame_data: None,
    instructions: 48,
    file: 104,
    name: 112,
    qualified_name: 112,
    first_line: 40,
    stack_size: 32,
    local_names: &[72, 88, 80],
    ascii_text: 48,
    other_text: 72,
    tuple_items: 24,
};

const PYTHON_3_11: Layout = Layout {
    minor: 11,
    thread_frame: 56,
    c_frame: Some(8),
    trace_function: 72,
    trace_object: 88,
    previous: 48,
    globals: 8,
    position: 56,
    locals: 72,
    frame_data: Some(24),
    instructions: 184,
    file: 112,
    name: 120,
    qualified_name: 128,
    first_line: 72,
    stack_size: 68,
    local_names: &[96],
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    minor: 12,
    c_frame: Some(0),
    previous: 8,
    code: 0,
    globals: 24,
    owner: Some(70),
    instructions: 192,
    first_line: 68,
    stack_size: 64,
    ascii_text: 40,
    other_text: 56,
    ..PYTHON_3_11
};

const PYTHON_3_13: Layout = Layout {
    minor: 13,
    thread_frame: 72,
    c_frame: None,
    trace_function: 88,
    trace_object: 104,
    instructions: 200,
    ..PYTHON_3_12
};

const PYTHON_3_14: Layout =
    Layout { minor: 14, owner: Some(74), locals: 80, tag_bits: 3, instructions: 208, tuple_items: 32, ..PYTHON_3_13 };

const PYTHON_3_15: Layout =
    Layout { minor: 15, trace_function: 112, trace_object: 128, slots_in_loop: 2, ..PYTHON_3_14 };

pub(super) const KNOWN: [Layout; 6] = [PYTHON_3_10, PYTHON_3_11, PYTHON_3_12, PYTHON_3_13, PYTHON_3_14, PYTHON_3_15];

/// Owners from this value up mark the interpreter's own entry frames, which run no Python code.
pub(super) const FIRST_INTERNAL_OWNER: u8 = 3;

/// The collector's header lies before each object, and starts with the address of the next one's.
pub(super) const GC_HEADER: usize = 16;
/// The heads of the collector's three lists lie this far apart, the youngest first.
pub(super) const GC_GENERATION: usize = 24;

/// `PyTypeObject`, which is the same in all of these versions.
pub(super) mod type_object {
    pub(crate) const NAME: usize = 24;
    pub(crate) const BASIC_SIZE: usize = 32;
    pub(crate) const FLAGS: usize = 168;
    pub(crate) const TRAVERSE: usize = 184;
    pub(crate) const CLEAR: usize = 192;
    pub(crate) const MEMBERS: usize = 240;
    pub(crate) const BASE: usize = 256;
    pub(crate) const DICT: usize = 264;
    pub(crate) const DESCRIPTOR_GET: usize = 272;
    pub(crate) const RESOLUTION_ORDER: usize = 344;
}

/// Whether a jump of this name goes back by its argument, or to its argument.
pub(super) fn is_backward_jump(name: &str) -> bool {
    name == "JUMP_BACKWARD" || name.starts_with("POP_JUMP_BACKWARD_IF")
}

pub(super) fn is_absolute_jump(name: &str, minor: u8) -> bool {
    minor == 10 && (name == "JUMP_ABSOLUTE" || name.starts_with("POP_JUMP_IF"))
}

/// The instruction that opens an exception handler, in versions that move handlers to the end.
pub(super) fn moved_handler(minor: u8) -> Option<&'static str> {
    (minor >= 12).then_some("PUSH_EXC_INFO")
}
