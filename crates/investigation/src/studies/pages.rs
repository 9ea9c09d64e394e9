//! Finds the user's line during which a library's own allocator brings pages into memory. Such an allocator maps a
//! large stretch at once, so the line that maps says little.

use leakline_ledger::Books;
use leakline_recording::{Caught, Record};
use leakline_system::process;
use rustc_hash::FxHashMap;

use super::study::{Event, Study};

const MOST_FRAMES: usize = 64;
const ENOUGH_STEPS: u64 = 12;
const ENOUGH_BYTES: i64 = 4 << 20;

struct Line {
    /// What it has brought in, less what it has given back.
    bytes: i64,
    stack: Caught,
}

/// A code's address, and a line's number.
type LineKey = (usize, u32);

/// The user's line that began last, and the bytes in memory then.
struct Running {
    line: LineKey,
    bytes: u64,
}

/// Which pages are counted.
#[derive(Clone, Copy)]
pub(super) enum Among {
    Mappings,
    /// For an allocator whose mappings no hook has seen.
    All,
}

pub(super) struct Pages {
    among: Among,
    first_step: Option<u64>,
    running: Option<Running>,
    lines: FxHashMap<LineKey, Line>,
}

impl Pages {
    pub(super) fn new(among: Among) -> Self {
        Self { among, first_step: None, running: None, lines: FxHashMap::default() }
    }

    fn leader(&self) -> Option<&Line> {
        self.lines.values().max_by_key(|line| line.bytes).filter(|line| line.bytes > 0)
    }
}

impl Study for Pages {
    fn name(&self) -> String {
        Caught::MAPPED.to_owned()
    }

    fn follow(&mut self, event: &Event<'_>) -> bool {
        if !event.is_users(0) {
            return true;
        }
        let now = match self.among {
            Among::Mappings => event.books.with(|ledger| ledger.resident_in_mappings()),
            Among::All => process::resident(std::process::id(), false).map(|resident| resident.anonymous),
        };
        let Some(now) = now else { return false };
        if let Some(Running { line, bytes }) = self.running.take() {
            self.lines.entry(line).and_modify(|line| line.bytes += now as i64 - bytes as i64);
        }
        // After a return, the line that goes on is the nearest caller's.
        let height = (usize::from(event.kind.is_return())..).take(MOST_FRAMES).find(|&it| event.is_users(it));
        if let Some((height, frame)) = height.and_then(|height| Some((height, event.thread.frames().nth(height)?))) {
            let line = (frame.place().code, frame.line());
            self.lines.entry(line).or_insert_with(|| Line { bytes: 0, stack: event.stack_at(height, frame.place()) });
            self.running = Some(Running { line, bytes: now });
        }
        let steps = event.steps() - *self.first_step.get_or_insert_with(|| event.steps());
        steps < ENOUGH_STEPS || self.leader().is_none_or(|line| line.bytes < ENOUGH_BYTES)
    }

    fn answer(&mut self, _: &Books) -> Option<Record> {
        Some(Record::Caught(Caught { key: self.name(), ..self.leader()?.stack.clone() }))
    }
}
