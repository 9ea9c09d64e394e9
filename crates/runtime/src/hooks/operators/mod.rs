//! Follows PyTorch's operators and autograd's nodes, through the observers that its profiler uses too.
//!
//! An observer slows every operator down, so it is there only while it is wanted. It belongs to the thread that added it,
//! and autograd lends it to its own threads. A global one would bring a lock, which a fork could leave held.

mod values;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use self::values::Call;
pub use self::values::storage_of;
use super::hook::Real;
use crate::arch::building_result;
use crate::listener::{self, OperatorEvent};
use crate::mode::{self, Mode};

static ADD: Real = Real::named(c"_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE");
static REMOVE: Real = Real::named(c"_ZN2at14removeCallbackEm");
static NAME: Real = Real::named(c"_ZNK2at14RecordFunction4nameEv");
static NEXT_NODE: Real = Real::named(c"_ZN2at15sequence_number4peekEv");

pub(super) static FUNCTIONS: [&Real; 6] =
    [&ADD, &REMOVE, &NAME, &NEXT_NODE, &values::INPUT_COUNT, &values::OUTPUT_COUNT];

/// The engine announces its work on each node as an operator, with this before the name. The node then gives its number.
const NODE_PREFIX: &str = "autograd::engine::evaluate_function: ";

static WANTED: AtomicBool = AtomicBool::new(false);

type End = unsafe extern "C" fn(usize, usize);

/// `at::RecordFunctionCallback`.
#[repr(C)]
struct Observer {
    /// Its result, a `unique_ptr` that stays empty, is built in a place that the caller gives.
    start: usize,
    end: Option<End>,
    sampling: f64,
    scopes: [bool; 10],
    needs_inputs: bool,
    needs_outputs: bool,
    /// For flags that stay off.
    rest: [bool; 4],
}

const OPERATORS: usize = 0;
const NODES: usize = 1;

#[derive(Clone, Copy)]
struct Added {
    operators: u64,
    nodes: u64,
}

thread_local! {
    static ADDED: Cell<Option<Added>> = const { Cell::new(None) };
    /// How many operators and how many nodes the thread is in.
    static OPERATOR_DEPTH: Cell<u32> = const { Cell::new(0) };
    static NODE_DEPTH: Cell<u32> = const { Cell::new(0) };
    static IS_IN_PLACE: Cell<bool> = const { Cell::new(false) };
}

/// Has the listener told of the calling thread's operators from its next one on. It must not be in a backward pass.
pub fn follow() {
    WANTED.store(true, Relaxed);
    if IS_IN_PLACE.get() || FUNCTIONS.iter().any(|function| function.address() == 0) || values::is_unreadable() {
        return;
    }
    let observer = |start, end, scope, needs| {
        let scopes = std::array::from_fn(|at| at == scope);
        Observer { start, end, sampling: 1.0, scopes, needs_inputs: needs, needs_outputs: needs, rest: [false; 4] }
    };
    // SAFETY: this is the signature that the mangled name spells, and the observers' code is never unloaded.
    let add = |observer: Observer| unsafe { ADD.get::<unsafe extern "C" fn(Observer) -> u64>()(observer) };
    ADDED.set(Some(Added {
        operators: add(observer(building_result!(operator_starts), Some(operator_ends as End), OPERATORS, true)),
        // A node keeps the inputs that it shows until it is done, and autograd would then copy each gradient.
        nodes: add(observer(building_result!(node_starts), None, NODES, false)),
    }));
    IS_IN_PLACE.set(true);
}

/// Each thread takes its observers out at its next operator.
pub fn stop_following() {
    WANTED.store(false, Relaxed);
}

fn is_wanted() -> bool {
    WANTED.load(Relaxed) && mode::is(Mode::On)
}

/// PyTorch warns of a removal that finds nothing, and being called proves that they are there. After a node, autograd
/// would put them back.
fn take_out() {
    if let Some(Added { operators, nodes }) = ADDED.get().filter(|_| NODE_DEPTH.get() == 0 && !mode::is(Mode::Copy)) {
        for handle in [operators, nodes] {
            // SAFETY: this is the signature that the mangled name spells. The call in flight has its own list.
            unsafe { REMOVE.get::<unsafe extern "C" fn(u64)>()(handle) };
        }
        IS_IN_PLACE.set(false);
    }
}

/// # Safety
/// `call` must be a `RecordFunction` that has begun, and that lasts for `'a`.
unsafe fn name_of<'a>(call: usize) -> &'a str {
    // SAFETY: the method returns a C string that lasts as long as its object.
    unsafe { CStr::from_ptr(NAME.get::<unsafe extern "C" fn(usize) -> *const c_char>()(call)) }.to_str().unwrap_or("")
}

/// A `Function` that is written in Python is announced too, under its bare name. The operators in it count instead.
fn is_operator(name: &str) -> bool {
    name.contains("::")
}

fn tell(event: OperatorEvent<'_>) {
    if is_wanted() {
        listener::tell(|it| it.operator(event));
    }
}

fn next_node() -> u64 {
    // SAFETY: this only reads the thread's counter.
    unsafe { NEXT_NODE.get::<unsafe extern "C" fn() -> u64>()() }
}

unsafe extern "C" fn operator_starts(context: *mut usize, call: usize) -> *mut usize {
    // SAFETY: PyTorch passes the place for the result, and the call that begins.
    let (name, call) = unsafe {
        context.write(0);
        (name_of(call), Call::at(call))
    };
    IS_IN_PLACE.set(true);
    if let Some(name) = name.strip_prefix(NODE_PREFIX) {
        NODE_DEPTH.set(NODE_DEPTH.get() + 1);
        tell(OperatorEvent::NodeStarts { name });
    } else if is_operator(name) {
        let depth = OPERATOR_DEPTH.replace(OPERATOR_DEPTH.get() + 1);
        match depth {
            0 if !is_wanted() => take_out(),
            0 => tell(OperatorEvent::Starts { name, inputs: &call.inputs(name), next_node: next_node() }),
            1 => tell(OperatorEvent::Delegates { name }),
            _ => {}
        }
    }
    context
}

unsafe extern "C" fn operator_ends(call: usize, _context: usize) {
    // SAFETY: PyTorch passes the call that ends.
    let (name, call) = unsafe { (name_of(call), Call::at(call)) };
    if name.starts_with(NODE_PREFIX) {
        NODE_DEPTH.set(NODE_DEPTH.get().saturating_sub(1));
        tell(OperatorEvent::NodeEnds);
    } else if is_operator(name) {
        OPERATOR_DEPTH.set(OPERATOR_DEPTH.get().saturating_sub(1));
        if is_wanted() {
            let (outputs, depth) = (&call.outputs(), OPERATOR_DEPTH.get());
            tell(OperatorEvent::Ends { name, outputs, depth, next_node: next_node() });
        }
    }
}

unsafe extern "C" fn node_starts(context: *mut usize, call: usize) -> *mut usize {
    // SAFETY: as in `operator_starts`.
    let call = unsafe {
        context.write(0);
        Call::at(call)
    };
    call.node_number().into_iter().for_each(|number| tell(OperatorEvent::NodeRuns { number }));
    context
}
