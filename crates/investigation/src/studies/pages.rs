//! Finds the user's line during which a library's own allocator brings pages into memory. Such an allocator maps a
//! large stretch at once, so the line that maps says little.

use leakline_ledger::Books;
use leakline_recording::{Caught, Record};
use leakline_runtime::os::{self, Activity};
use leakline_system::{micros, process, thread_micros};
use rustc_hash::FxHashMap;

use super::study::{Event, Study};

const MOST_FRAMES: usize = 64;
const ENOUGH_STEPS: u64 = 12;
const ENOUGH_BYTES: i64 = 4 << 20;
/// On a busy machine, any line may seem to wait once.
const LEAST_RISES: u32 = 3;

#[derive(Default)]
struct Gained {
    /// What has come in, less what was given back.
    bytes: i64,
    rises: u32,
}

impl Gained {
    fn add(&mut self, bytes: i64) {
        self.bytes += bytes;
        self.rises += u32::from(bytes > 0);
    }
}

struct Line {
    gained: Gained,
    /// What other threads brought in while it ran.
    beside: i64,
    stack: Caught,
}

/// A code's address, and a line's number.
type LineKey = (usize, u32);

/// The user's line that began last.
struct Running {
    line: LineKey,
    began: Reading,
}

#[derive(Clone, Copy)]
struct Reading {
    /// In memory, in the whole process.
    bytes: i64,
    thread: u64,
    micros: u64,
    thread_micros: u64,
    activity: Activity,
}

impl Reading {
    /// Whether other threads brought in pages since `before`, while this one did not wait for them. A library that reads
    /// ahead does so during whichever line takes the longest.
    fn has_stood_by_since(&self, before: &Self) -> bool {
        let is_mostly_idle = || (self.thread_micros - before.thread_micros) * 2 < self.micros - before.micros;
        let (now, then) = (self.activity, before.activity);
        let has_waited = || now.waits > then.waits && now.preemptions == then.preemptions && is_mostly_idle();
        self.thread == before.thread && now.faults_elsewhere > then.faults_elsewhere && !has_waited()
    }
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
    /// Whether by a line or not.
    gained: Gained,
}

impl Pages {
    pub(super) fn new(among: Among) -> Self {
        Self { among, first_step: None, running: None, lines: FxHashMap::default(), gained: Gained::default() }
    }

    fn leader(&self) -> Option<&Line> {
        let leader = self.lines.values().max_by_key(|line| line.gained.bytes)?;
        // If pages also come in beside other lines, a thread works ahead, and the leader has only waited for a lock.
        let beside_others = self.lines.values().map(|line| line.beside).sum::<i64>() - leader.beside;
        (leader.gained.rises >= LEAST_RISES
            && beside_others * 16 < leader.gained.bytes
            && leader.gained.bytes * 2 > self.gained.bytes.max(0))
        .then_some(leader)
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
        let bytes = match self.among {
            Among::Mappings => event.books.with(|ledger| ledger.resident_in_mappings()),
            Among::All => process::resident(std::process::id(), false).map(|resident| resident.anonymous),
        };
        let Some(bytes) = bytes else { return false };
        let now = Reading {
            bytes: bytes as i64,
            thread: event.thread.id(),
            micros: micros(),
            thread_micros: thread_micros(),
            activity: os::activity(),
        };
        if let Some(Running { line, began }) = self.running.take() {
            let gained = now.bytes - began.bytes;
            self.gained.add(gained);
            match self.lines.get_mut(&line) {
                Some(line) if now.has_stood_by_since(&began) => line.beside += gained,
                Some(line) => line.gained.add(gained),
                None => {}
            }
        }
        // After a return, the line that goes on is the nearest caller's.
        let height = (usize::from(event.kind.is_return())..).take(MOST_FRAMES).find(|&it| event.is_users(it));
        if let Some((height, frame)) = height.and_then(|height| Some((height, event.thread.frames().nth(height)?))) {
            let line = (frame.place().code, frame.line());
            self.lines.entry(line).or_insert_with(|| Line {
                gained: Gained::default(),
                beside: 0,
                stack: event.stack_at(height, frame.place()),
            });
            self.running = Some(Running { line, began: now });
        }
        let steps = event.steps() - *self.first_step.get_or_insert_with(|| event.steps());
        steps < ENOUGH_STEPS || self.gained.bytes < ENOUGH_BYTES || self.gained.rises < LEAST_RISES
    }

    fn interrupt(&mut self) {
        self.running = None;
    }

    fn answer(&mut self, _: &Books) -> Option<Record> {
        Some(Record::Caught(Caught { key: self.name(), ..self.leader()?.stack.clone() }))
    }
}
