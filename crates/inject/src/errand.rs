//! What the detour is given, whatever the processor: the functions to call, and the Python text to run.

pub(crate) const WORD: u64 = 8;
/// What a system call returns when a signal has cut it short.
pub(crate) const INTERRUPTED: i64 = -(libc::EINTR as i64);
/// Every signal but glibc's own two, which each thread must answer.
pub(crate) const BLOCKED_SIGNALS: u64 = !(0b11 << 31);
/// What the compiler is to expect: the text of a module.
pub(crate) const PY_FILE_INPUT: u32 = 257;

/// The text's first line, but for its last digit. The new thread writes that.
pub(crate) const COLLECTED: &str = "collected = ";

/// The functions that the detour calls, in the order of its table.
const FUNCTIONS: [&str; 17] = [
    "__errno_location",
    "pthread_create",
    "pthread_detach",
    "dl_iterate_phdr",
    "dlopen",
    "Py_IsInitialized",
    "PyGILState_Ensure",
    "Py_CompileString",
    "PyDict_New",
    "PyEval_EvalCode",
    "PyDict_Clear",
    "Py_DecRef",
    "PyErr_Clear",
    "PyGILState_Release",
    "munmap",
    "PyGC_Disable",
    "PyGC_Enable",
];

pub(crate) struct Functions(Vec<u64>);

impl Functions {
    pub(crate) fn find(address_of: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        FUNCTIONS.into_iter().map(address_of).collect::<Option<_>>().map(Self)
    }
}

/// The start of what the new thread is given. The Python text follows it.
#[repr(C)]
pub(crate) struct Errand {
    functions: [u64; FUNCTIONS.len()],
    /// With the text.
    pub(crate) bytes: u64,
    pub(crate) blocked: u64,
    /// What to go back with if a signal's handler runs meanwhile. That must end a sleep, as it would have.
    pub(crate) result_if_signalled: u64,
    pub(crate) instruction_if_signalled: u64,
    pub(crate) no_time: [u64; 2],
    /// These two are for the detour's own use.
    pub(crate) mask_before: u64,
    pub(crate) thread: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct IfSignalled {
    pub(crate) result: u64,
    pub(crate) instruction: u64,
}

impl Errand {
    /// The errand, and then its text.
    pub(crate) fn words(functions: &Functions, if_signalled: IfSignalled, python: &str) -> Vec<u64> {
        let mut text = format!("{COLLECTED}0\n{python}").into_bytes();
        text.resize((text.len() + 1).next_multiple_of(WORD as usize), 0);
        let bytes = (size_of::<Self>() + text.len()) as u64;
        let rest = [bytes, BLOCKED_SIGNALS, if_signalled.result, if_signalled.instruction, 0, 0, 0, 0];
        let text = text.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        functions.0.iter().copied().chain(rest).chain(text).collect()
    }
}
