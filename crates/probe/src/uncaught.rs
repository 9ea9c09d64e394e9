//! The exception that ends the program, and what it says of memory.

use leakline_ledger::Books;
use leakline_pytorch::errors;
use leakline_recording::{Asker, End, Frame};
use leakline_runtime::hooks;
use leakline_runtime::listener::Refusal;
use leakline_runtime::python::Scope;
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::devices::Backend;

/// Causes can form a circle.
const MOST_CAUSES: usize = 8;

pub(crate) struct Uncaught {
    pub(crate) name: String,
    /// The exception, and then each that it was raised from.
    chain: Vec<Raised>,
}

struct Raised {
    /// Its class and that one's bases, each with its module.
    classes: Vec<String>,
    /// It may hold data, so it is not recorded.
    message: String,
    /// Outermost first.
    traceback: Vec<Frame>,
}

fn attribute<'py>(object: &Bound<'py, PyAny>, name: &str) -> Option<Bound<'py, PyAny>> {
    object.getattr(name).ok().filter(|value| !value.is_none())
}

/// Empty unless it is a string, which may have characters that are not Unicode.
fn text(object: Option<Bound<'_, PyAny>>) -> String {
    let string = object.and_then(|it| it.cast_into::<PyString>().ok());
    string.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default()
}

impl Raised {
    fn of(error: &Bound<'_, PyAny>) -> Self {
        let class = |kind| format!("{}.{}", text(attribute(&kind, "__module__")), text(attribute(&kind, "__name__")));
        let frame = |entry: Bound<'_, PyAny>| {
            let code = attribute(&attribute(&entry, "tb_frame")?, "f_code")?;
            let line = attribute(&entry, "tb_lineno").and_then(|it| it.extract().ok()).unwrap_or(0);
            let (file, function) = (text(attribute(&code, "co_filename")), text(attribute(&code, "co_name")));
            Some(Frame { file, line, function, ..Frame::default() })
        };
        let entries = std::iter::successors(attribute(error, "__traceback__"), |entry| attribute(entry, "tb_next"));
        Self {
            classes: error.get_type().mro().iter().map(class).collect(),
            // `str(error)` would run the program's code.
            message: text(attribute(error, "args").and_then(|it| it.cast_into::<PyTuple>().ok()?.get_item(0).ok())),
            traceback: entries.filter_map(frame).collect(),
        }
    }
}

impl Uncaught {
    /// The one that Python has printed last.
    pub(crate) fn last(py: Python<'_>) -> Option<Self> {
        let error = attribute(py.import("sys").ok()?.as_any(), "last_value")?;
        let name = text(attribute(error.get_type().as_any(), "__name__"));
        let causes = std::iter::successors(Some(error), |error| attribute(error, "__cause__"));
        let causes = causes.take_while(PyAnyMethods::is_instance_of::<PyBaseException>).take(MOST_CAUSES);
        Some(Self { name, chain: causes.map(|error| Raised::of(&error)).collect() })
    }

    pub(crate) fn end(self, scope: &Scope, books: &Books) -> End {
        let end = End { exception: Some(self.name), ..End::default() };
        let mut causes = self.chain.into_iter().rev();
        let Some((error, raised)) = causes.find_map(|it| Some((errors::ran_out(&it.classes, &it.message)?, it))) else {
            return end;
        };
        let current = Backend::started(scope).and_then(|backend| backend.current_device());
        let Some((devices, origins)) = books.with(|ledger| (ledger.devices.clone(), ledger.origins())) else {
            return end;
        };
        let index = current.or(devices.first().map(|device| device.index)).unwrap_or(0);
        // Asking makes a context on a device that has none.
        let has_context = current.is_some() && devices.iter().any(|it| it.index == index && it.reserved > 0);
        let room = (has_context && error != errors::RanOut::Host).then(hooks::pytorchs_room).flatten();
        let mut frames = raised.traceback;
        for frame in &mut frames {
            frame.library = origins.library_of(&frame.file, &frame.function).map(str::to_owned);
        }
        let mut stack: Vec<Frame> =
            frames.iter().rfind(|frame| frame.library.is_none()).into_iter().chain(frames.last()).cloned().collect();
        stack.dedup();
        let unseen = Refusal { asker: Asker::Other, index, requested: 0, room };
        let on_host = books.with(|ledger| ledger.explain_error(error, stack, unseen)) == Some(true);
        End { out_of_memory: true, on_host, ..end }
    }
}
