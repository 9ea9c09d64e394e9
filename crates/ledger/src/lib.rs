//! The books of one process: which blocks are alive, where they came from, and which step it is.
//!
//! The ledger is used inside allocations, under a lock, so nothing here may run Python code or wait for the GIL.

mod blocks;
mod books;
mod closeups;
mod codes;
mod deep;
mod devices;
mod failures;
mod gauges;
mod lease;
mod lines;
mod looks;
mod meters;
mod natives;
mod pace;
mod pinned;
mod sites;
mod stack;
mod starts;
mod tensor_heap;
mod ticks;
mod traces;
mod youth;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use leakline_recording::{Blind, DeviceGauge, End, Live, Memory, Record, Site, Writer};
use leakline_runtime::hooks::pymalloc;
use leakline_runtime::mode::{self, Mode};
use leakline_runtime::python::Code;
use leakline_runtime::{counters, fault};
use leakline_steps::classify::{Installed, Origins};
use leakline_steps::loops::Loops;
use leakline_system::{installed, micros, source};
use rustc_hash::FxHashMap;

pub use crate::blocks::Block;
use crate::blocks::Peak;
pub use crate::books::Books;
use crate::closeups::Closeups;
pub use crate::closeups::{Roll, RolledModule, RolledTensor};
use crate::codes::Codes;
use crate::devices::DriverBlocks;
use crate::failures::Failures;
use crate::gauges::Gauges;
pub use crate::gauges::Sharing;
use crate::lease::Lease;
use crate::looks::Stacks;
use crate::meters::Meters;
pub use crate::meters::Peeked;
pub use crate::pace::{Dispatching, Pace, Wants};
use crate::pinned::Pinned;
pub use crate::sites::SiteId;
use crate::sites::{Sites, Tally};
pub use crate::starts::Started;
use crate::starts::Starts;
use crate::tensor_heap::TensorHeap;
use crate::traces::Traces;
use crate::youth::Youth;
pub use crate::youth::{Birth, Siblings};

/// Ticks are batched for this long, or on a slow file system for this many times as long as a write took.
const FLUSH_MICROS: u64 = 50_000;
const FLUSH_SHARE: u64 = 200;

/// How many investigations had begun when something happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u32);

pub struct Setup {
    pub origins: Origins,
    pub birth: Birth,
    /// When the launch began, in microseconds.
    pub launched: u64,
    /// The time that investigations may take before they are held to their share of the run, in microseconds.
    pub allowance: u64,
    pub stop_after: Option<u64>,
    /// The recording's folder, if it is that of `leakline attach`.
    pub attached_in: Option<PathBuf>,
}

pub struct Ledger {
    pub pace: Pace,
    pub devices: Vec<DeviceGauge>,
    /// The block that has just been entered, if its native stack is wanted. That cannot be read under the lock.
    pub awaits_native_stack: Option<usize>,
    /// Whether the thread that has just allocated is to follow its operators. That cannot be arranged under the lock either.
    pub awaits_observer: bool,
    sites: Sites,
    starts: Starts,
    traces: Traces,
    /// The packages whose release has been looked for.
    noted_packages: BTreeSet<String>,
    noted_blind: BTreeSet<Blind>,
    codes: Codes,
    loops: Loops,
    stacks: Stacks,
    blocks: FxHashMap<usize, Block>,
    /// The size of each private mapping that a library has made, by its start.
    mappings: BTreeMap<usize, usize>,
    tensor_heap: TensorHeap,
    epoch: Epoch,
    /// Bytes in CPU tensors, and in shared ones.
    tensors: i64,
    shared: i64,
    /// The bytes of every block so far, by the same samples as the sites.
    allocated: u64,
    meters: Meters,
    peak: Peak,
    closeups: Closeups,
    /// The size of a huge tensor that is being allocated, and so is not resident yet.
    untouched: u64,
    pinned: Pinned,
    driver_blocks: DriverBlocks,
    failures: Failures,
    gauges: Gauges,
    birth: Birth,
    youth: Option<Youth>,
    lease: Option<Lease>,
    random: fastrand::Rng,
    writer: Writer,
    next_flush: u64,
}

impl Ledger {
    pub fn new(setup: Setup, writer: Writer) -> Self {
        let now = micros();
        Self {
            pace: Pace::new(&setup),
            devices: Vec::new(),
            awaits_native_stack: None,
            awaits_observer: false,
            sites: Sites::default(),
            starts: Starts::default(),
            traces: Traces::default(),
            noted_packages: BTreeSet::new(),
            noted_blind: BTreeSet::new(),
            codes: Codes::new(setup.origins),
            loops: Loops::default(),
            stacks: Stacks::new(),
            blocks: FxHashMap::default(),
            mappings: BTreeMap::new(),
            tensor_heap: TensorHeap::default(),
            epoch: Epoch::default(),
            tensors: 0,
            shared: 0,
            allocated: 0,
            meters: Meters::default(),
            peak: Peak::default(),
            closeups: Closeups::default(),
            untouched: 0,
            pinned: Pinned::default(),
            driver_blocks: DriverBlocks::default(),
            failures: Failures::default(),
            gauges: Gauges::new(matches!(setup.birth, Birth::Forked(_)), setup.allowance),
            birth: setup.birth,
            youth: Youth::of(setup.birth, now),
            lease: setup.attached_in.map(Lease::new),
            random: fastrand::Rng::with_seed(now),
            writer,
            next_flush: 0,
        }
    }

    pub fn live(&self) -> Live {
        Live {
            tensors: self.tensors,
            heap: counters::live_heap() - self.pinned.taken_from_heap,
            python: pymalloc::live(),
            shared: self.shared,
            pinned: self.pinned.live,
            devices: self.devices.iter().map(|device| (device.index, device.allocated as i64)).collect(),
            outside: self.devices.iter().filter(|it| it.outside > 0).map(|it| (it.index, it.outside as i64)).collect(),
        }
    }

    fn is_forked(&self) -> bool {
        matches!(self.birth, Birth::Forked(_))
    }

    pub fn site(&self, id: SiteId) -> Site {
        self.sites.describe(id, &self.codes, &self.starts)
    }

    pub fn live_by_site(&self) -> Vec<i64> {
        self.sites.tallies.iter().map(|tally| tally.live).collect()
    }

    /// The sites for which `measure` is furthest from zero, with that as their `bytes`.
    fn largest_sites(&self, count: usize, measure: impl Fn(usize, &Tally) -> i64) -> Vec<Site> {
        let mut measured: Vec<_> = self
            .sites
            .tallies
            .iter()
            .enumerate()
            .map(|(id, tally)| measure(id, tally))
            .zip(0..)
            .filter(|(bytes, _)| *bytes != 0)
            .collect();
        measured.sort_by_key(|(bytes, _)| -bytes.abs());
        let mut sites: Vec<_> =
            measured.iter().take(count).map(|&(bytes, id)| Site { bytes, ..self.site(id) }).collect();
        source::fill(sites.iter_mut().flat_map(|site| site.stack.first_mut().into_iter().chain(&mut site.started)));
        sites
    }

    /// The sites whose live bytes differ most from `earlier`, which `live_by_site` gave, with that as their `bytes`.
    pub fn changed_sites(&self, earlier: &[i64]) -> Vec<Site> {
        self.largest_sites(32, |id, tally| tally.live - earlier.get(id).unwrap_or(&0))
    }

    /// The site that has asked `malloc` for the most since this was last called.
    pub fn take_busiest_site(&mut self) -> Option<Site> {
        let from_malloc = |tally: &Tally| matches!(tally.memory(), Memory::Heap | Memory::Tensor);
        let busiest =
            self.largest_sites(1, |_, tally| if from_malloc(tally) { tally.turnover as i64 } else { 0 }).pop();
        self.sites.tallies.iter_mut().for_each(|tally| tally.turnover = 0);
        busiest
    }

    /// Notes that an investigation begins. Every block that is alive now is older than the epoch that is returned.
    pub fn begin_investigation(&mut self) -> Epoch {
        self.pace.investigates();
        self.renew_stretches();
        self.epoch.0 += 1;
        self.epoch
    }

    pub fn origins(&self) -> Origins {
        self.codes.origins.clone()
    }

    pub fn is_users(&mut self, code: Code<'_>) -> bool {
        let id = self.codes.id(code);
        self.codes[id].user
    }

    /// Looks for installed distributions in a folder that the program imports from.
    pub fn learn_folder(&mut self, folder: &str) {
        self.codes.learn_folder(folder);
    }

    /// Records the release of the native library that a site allocates in.
    pub fn note_native_release(&mut self, site: SiteId) {
        if let Some(file) = self.sites.native_file(site).map(str::to_owned) {
            self.note_release(&file);
        }
    }

    /// Records the release of the package that a file belongs to, once for each package.
    pub fn note_release(&mut self, file: &str) {
        if let Some(Installed { folder, package }) = self.codes.origins.installed_in(file)
            && self.noted_packages.insert(package.to_owned())
            && let Some(release) = installed::release(folder, package, file)
        {
            self.writer.record(&Record::Release(release));
        }
    }

    pub fn stream_path(&self) -> PathBuf {
        self.writer.path().to_owned()
    }

    /// Records it, once.
    pub fn note_blind(&mut self, blind: Blind) {
        if self.noted_blind.insert(blind) {
            self.write(&Record::Blind(blind));
        }
    }

    pub fn write(&mut self, record: &Record) {
        self.writer.record(record);
        self.flush();
    }

    pub fn flush(&mut self) {
        let now = micros();
        if mode::is(Mode::On)
            && !self.is_silent()
            && let Err(error) = self.writer.flush()
        {
            match &mut self.lease {
                // Whoever attached is not reading the job's stderr, and may have taken the folder away.
                Some(lease) => lease.is_over = true,
                None => fault::give_up(&format!("cannot write {}: {error}", self.writer.path().display())),
            }
        }
        self.next_flush = now + (FLUSH_SHARE * (micros() - now)).clamp(FLUSH_MICROS, 100 * FLUSH_MICROS);
    }

    /// Records all that is held back, and starts the peak afresh, at the edge of a window of the Python API.
    pub fn draw_line(&mut self) {
        self.renew_stretches();
        self.conclude_closeups();
        if !self.is_silent() {
            self.gauge(micros(), true);
        }
        self.peak = Peak::default();
        self.flush();
    }

    pub fn end(&mut self, end: End) {
        self.tell_siblings();
        self.check_age(micros());
        if end.out_of_memory {
            self.come_of_age();
        }
        if self.is_silent() {
            return;
        }
        self.renew_stretches();
        self.conclude_closeups();
        self.record_last_failure();
        self.gauge(micros(), true);
        self.write(&Record::End(End { micros: micros(), stopped: self.pace.stopping, ..end }));
    }
}
