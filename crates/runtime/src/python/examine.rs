//! Picks the layout for this version of Python, and checks it against what the public API says.

use pyo3::prelude::*;
use pyo3::{Borrowed, ffi};

use leakline_steps::bytecode::Opcodes;

use super::interpreter::{Gil, INTERPRETER, Interpreter, TraceSetters};
use super::layout::{self, Layout};
use super::raw::read;
use crate::os::symbol;

/// It must be called from Python code, and succeed, before anything else reads the interpreter.
pub fn examine(gil: Gil<'_>, opcode_names: &[(String, u16)]) -> Result<(), String> {
    let minor = || gil.import("sys")?.getattr("version_info")?.getattr("minor")?.extract::<u8>();
    let minor = minor().map_err(|error| error.to_string())?;
    let Some(&layout) = layout::KNOWN.iter().find(|layout| layout.minor == minor) else {
        return Err(format!("Python 3.{minor} is not supported: leakline knows CPython 3.10 to 3.15"));
    };
    if holds(gil, &layout) != Some(true) {
        return Err(format!("this build of Python 3.{minor} lays out its frames in a way that leakline does not know"));
    }
    let gc = gil.import("gc").map_err(|error| error.to_string())?;
    INTERPRETER.get_or_init(|| Interpreter {
        layout,
        opcodes: opcodes(minor, opcode_names),
        get_bytecode: symbol(c"PyCode_GetCode"),
        gc: gc.into_ptr() as usize,
        trace_setters: TraceSetters {
            all_threads: symbol(c"PyEval_SetTraceAllThreads"),
            one_thread: symbol(c"_PyEval_SetTrace"),
        },
    });
    Ok(())
}

fn opcodes(minor: u8, names: &[(String, u16)]) -> Opcodes {
    let matching = |wanted: &dyn Fn(&str) -> bool| -> Vec<u8> {
        let found = names.iter().filter(|(name, _)| wanted(name));
        found.filter_map(|&(_, number)| u8::try_from(number).ok()).collect()
    };
    let one = |wanted: &str| matching(&|name| name == wanted).first().copied();
    Opcodes {
        extended_arg: one("EXTENDED_ARG").unwrap_or(u8::MAX),
        for_iter: one("FOR_ITER").unwrap_or(u8::MAX),
        backward: matching(&layout::is_backward_jump),
        absolute: matching(&|name| layout::is_absolute_jump(name, minor)),
        handler: layout::moved_handler(minor).and_then(one),
    }
}

/// Compares raw reads of the calling Python frame with its attributes. Each address is compared before it is followed,
/// so a wrong layout gives no wild read.
fn holds(gil: Gil<'_>, layout: &Layout) -> Option<bool> {
    // SAFETY: this returns the calling frame, borrowed, or null.
    let frame = unsafe { Borrowed::from_ptr_or_opt(gil, ffi::PyEval_GetFrame().cast()) }?.to_owned();
    let code_object = frame.getattr("f_code").ok()?;
    let address = |object: &Bound<'_, PyAny>, name: &str| Some(object.getattr(name).ok()?.as_ptr() as usize);
    let number = |object: &Bound<'_, PyAny>, name: &str| object.getattr(name).ok()?.extract::<usize>().ok();
    let (code, frame_object) = (code_object.as_ptr() as usize, frame.as_ptr() as usize);
    let sample = pyo3::types::PyString::new(gil, "a é");
    // SAFETY: every read is inside the thread state, this thread's C stack, the frame object, its frame, its code or
    // the sample.
    unsafe {
        let expected = layout.frame_data.map_or(frame_object, |offset| read(frame_object, offset));
        let mut current: usize = read(ffi::PyThreadState_Get() as usize, layout.thread_frame);
        if let Some(offset) = layout.c_frame {
            let on_this_stack = current.wrapping_sub(&raw const expected as usize) < 1 << 24;
            current = on_this_stack.then(|| read(current, offset))?;
        }
        (current == expected && read::<usize>(current, layout.code) & !layout.tag_bits == code).then_some(())?;
        let byte_offset = match layout.frame_data {
            None => 2 * read::<u32>(current, layout.position) as usize,
            Some(_) => read::<usize>(current, layout.position).wrapping_sub(code + layout.instructions),
        };
        Some(
            address(&code_object, "co_filename")? == read::<usize>(code, layout.file)
                && address(&code_object, "co_name")? == read::<usize>(code, layout.name)
                && number(&code_object, "co_firstlineno")? == read::<u32>(code, layout.first_line) as usize
                && number(&code_object, "co_stacksize")? == read::<u32>(code, layout.stack_size) as usize
                && number(&frame, "f_lasti")? == byte_offset
                && address(&frame, "f_globals")? == read::<usize>(current, layout.globals)
                && read::<[u8; 3]>(sample.as_ptr() as usize, layout.other_text) == *b"a \xe9",
        )
    }
}
