//! The requests that a device could not meet, and which of them ended the program.

use leakline_pytorch::devices;
use leakline_pytorch::errors::RanOut;
use leakline_recording::{Asker, Frame, Memory, OutOfMemory, Record};
use leakline_runtime::listener::Refusal;
use leakline_system::{micros, source};

use crate::Ledger;
use crate::natives::NativeId;
use crate::sites::Source;

/// A program may survive a failed allocation at every step. After this many, only the last is recorded, at the end.
const EAGER_FAILURES: u64 = 16;

#[derive(Default)]
pub(crate) struct Failures {
    count: u64,
    last: Option<OutOfMemory>,
    /// Where pinning last failed, which raises the same error as a full device does.
    pinning: Option<Vec<Frame>>,
}

impl Ledger {
    pub fn device_failed(&mut self, refusal: Refusal, native: Option<NativeId>) {
        self.come_of_age();
        let site = self.site_of_caller(Source { memory: Memory::Device(refusal.index), native }, false);
        let site = self.site(site);
        let failure = OutOfMemory { phase: site.phase, ..self.describe_failure(refusal, site.stack) };
        self.failures.count += 1;
        self.show_refusal(failure.micros);
        if self.failures.count <= EAGER_FAILURES {
            self.write(&Record::OutOfMemory(failure.clone()));
        }
        self.failures.last = Some(failure);
    }

    pub(crate) fn pinning_failed(&mut self) {
        let site = self.site_of_caller(Source { memory: Memory::Pinned, native: None }, false);
        self.failures.pinning = Some(self.site(site).stack);
    }

    fn describe_failure(&mut self, refusal: Refusal, mut stack: Vec<Frame>) -> OutOfMemory {
        let Refusal { asker, index, requested, room } = refusal;
        source::fill(&mut stack);
        let is_on_it = |memory| [Memory::Device(index), Memory::Outside(index)].contains(&memory);
        let sites = self.largest_sites(64, |_, tally| if is_on_it(tally.memory()) { tally.live } else { 0 });
        let device = self.device(index);
        device.size = room.map(|room| room.size).or(device.size);
        let (device, free) = (device.clone(), room.map(|room| room.free));
        OutOfMemory { micros: micros(), asker, requested, device, free, stack, sites, ..OutOfMemory::default() }
    }

    /// Finds the failure behind the error that ends the program, and says whether that is of the host's memory.
    ///
    /// `stack` is the error's, as a site has it. If no hook saw the failure, `unseen` describes the device as it is now.
    pub fn explain_error(&mut self, error: RanOut, stack: Vec<Frame>, unseen: Refusal) -> bool {
        let is_there = |other: &[Frame]| {
            other
                .first()
                .zip(stack.first())
                .is_some_and(|(one, other)| (&one.file, one.line) == (&other.file, other.line))
        };
        let (asker, requested, private) = match error {
            RanOut::Host => return true,
            RanOut::Device if self.failures.pinning.as_deref().is_some_and(is_there) => return true,
            RanOut::Device => (Asker::Other, 0, 0),
            RanOut::Allocator { requested, private } => (Asker::Allocator, requested.unwrap_or(0), private),
        };
        let is_it =
            |last: &OutOfMemory| if asker == Asker::Allocator { last.asker == asker } else { is_there(&last.stack) };
        let seen = self.failures.last.take().filter(is_it);
        let failure = seen.unwrap_or_else(|| self.describe_failure(Refusal { asker, requested, ..unseen }, stack));
        let settings = devices::ALLOCATOR_SETTINGS.iter().filter_map(|name| std::env::var(name).ok());
        let has_expandable_segments = settings.into_iter().any(|text| devices::has_expandable_segments(&text));
        self.failures.last = Some(OutOfMemory { private, has_expandable_segments, ..failure });
        false
    }

    pub(crate) fn record_last_failure(&mut self) {
        if let Some(failure) = self.failures.last.take() {
            self.writer.record(&Record::OutOfMemory(failure));
        }
    }
}
