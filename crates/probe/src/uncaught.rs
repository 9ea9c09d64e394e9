//! The exception that ends the program, and what it says of memory.

use leakline_ledger::Books;
use leakline_pytorch::errors;
use leakline_recording::{Asker, End, Frame};
use leakline_runtime::hooks;
use leakline_runtime::listener::Refusal;
use leakline_runtime::python::Scope;

use crate::devices::Backend;

pub struct Uncaught {
    pub name: String,
    /// The exception, and then each that it was raised from.
    pub chain: Vec<Raised>,
}

pub struct Raised {
    /// Its class and that one's bases, each with its module.
    pub classes: Vec<String>,
    /// It may hold data, so it is not recorded.
    pub message: String,
    /// Outermost first.
    pub traceback: Vec<Frame>,
}

impl Uncaught {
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
