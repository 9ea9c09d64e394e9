//! Decides at each step what the next safe point is to do.

use leakline_recording::{Live, Loop};
use leakline_runtime::hooks;
use leakline_runtime::os::{self, ThreadHandle};
use leakline_steps::climbs::Climbs;
use leakline_steps::countdown::Turns;
use leakline_steps::gauging::{Gauging, Reading};
use leakline_steps::looks::Looks;
use leakline_steps::loops::{LoopId, MANUAL, THREADS};
use leakline_steps::schedule::{Budget, Schedule};
use leakline_steps::stretch::Stretch;
use leakline_system::micros;
use rustc_hash::FxHashMap;

use crate::{Ledger, Setup};

/// A loop's first investigations are needed for any comparison. After a few, one more at the end seldom changes much.
const NEEDED_INVESTIGATIONS: u32 = 2;
const FEW_INVESTIGATIONS: u32 = 4;
/// New growth gets its first few whatever they cost, so that a busy machine is given the same evidence as an idle one.
/// That holds for this many in a process.
const MOST_ASSURED: u32 = 24;

/// What the next safe point is asked to do.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Wants {
    pub devices: bool,
    /// For a close-up: what the tensors are, and what holds those from the step before.
    pub roll: bool,
    pub leftovers: bool,
    /// The thread to stop, for `--steps`.
    pub stop: Option<ThreadHandle>,
}

#[derive(Clone, Copy)]
pub struct Dispatching {
    pub id: LoopId,
    pub ticks: u64,
}

/// A loop's growth is worth an investigation. The wish stands until one begins.
#[derive(Clone, Copy)]
struct Wish {
    by: LoopId,
    claim: Claim,
    /// Whether no investigation has seen this growth.
    is_new: bool,
}

/// How much of the budget a loop may use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    /// A loop with no model is most often loading data, and most of the allowance is kept for what comes after.
    Modest,
    Full,
    /// One of the first few for new growth.
    Assured,
    /// Memory is about to run out.
    Urgent,
}

#[derive(Default)]
pub(crate) struct Followed {
    schedule: Schedule,
    investigations: u32,
    /// What the recording says of the loop's role.
    pub(crate) recorded: Option<Loop>,
    pub(crate) turns: Turns,
    gauging: Gauging,
}

/// When the main thread took its last step, and how long that took, in microseconds.
#[derive(Clone, Copy)]
struct MainStep {
    at: u64,
    length: u64,
}

pub struct Pace {
    pub(crate) wants: Wants,
    wish: Option<Wish>,
    /// The loop that took the last step.
    stepping: Option<LoopId>,
    /// When that step began, and how long the one before it took, in microseconds.
    step_began: u64,
    pub last_step_length: u64,
    /// Whether any step has run a model.
    pub has_run_a_model: bool,
    pub budget: Budget,
    /// Whether an investigation is under way, and so needs a safe point at each step.
    pub(crate) is_investigating: bool,
    /// The same for a search for leftovers.
    pub is_searching: bool,
    pub(crate) stopping: Option<u64>,
    /// Whether device totals must be asked for, since no hook reports them.
    pub polls_devices: bool,
    stop_after: Option<u64>,
    pub(crate) launched: u64,
    pub(crate) followed: FxHashMap<LoopId, Followed>,
    pub(crate) stretches: FxHashMap<LoopId, Stretch>,
    /// The steps of the loops that count now.
    pub(crate) steps: u64,
    /// Every step that was ever taken, which unlike `steps` never falls.
    pub(crate) ticks: u64,
    pub(crate) worker: bool,
    pub(crate) looks: Looks,
    climbs: Climbs,
    investigations: u32,
    /// While lines are traced, the newest thread that has the tracer.
    pub traced_thread: Option<u64>,
    main_step: Option<MainStep>,
    /// Whether the last look met a function whose loops are unknown.
    pub(crate) unlearnt: bool,
    /// Host bytes at which to read the limits again, and whether memory has been found short.
    limits_at: i64,
    short: bool,
    /// Whether the floor has risen since the last investigation by enough to be worth one more.
    news: bool,
}

impl Pace {
    pub(super) fn new(setup: &Setup) -> Self {
        Self {
            wants: Wants::default(),
            wish: None,
            stepping: None,
            step_began: micros(),
            last_step_length: 0,
            has_run_a_model: false,
            budget: Budget { start: micros(), allowance: setup.allowance, share: 400, spent: 0 },
            is_investigating: false,
            is_searching: false,
            stopping: None,
            polls_devices: false,
            stop_after: setup.stop_after,
            launched: setup.launched,
            followed: FxHashMap::default(),
            stretches: FxHashMap::default(),
            steps: 0,
            ticks: 0,
            worker: false,
            looks: Looks::default(),
            climbs: Climbs::default(),
            investigations: 0,
            traced_thread: None,
            main_step: None,
            unlearnt: false,
            limits_at: 0,
            short: false,
            news: false,
        }
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    fn allows(&self, claim: Claim, now: u64) -> bool {
        let keeps_rest = claim == Claim::Modest && self.budget.spent > self.budget.allowance / 3;
        let allowance = if keeps_rest { 0 } else { self.budget.allowance };
        matches!(claim, Claim::Urgent | Claim::Assured) || Budget { allowance, ..self.budget }.allows(now)
    }

    /// The budget is asked anew, since the wish may have waited for an investigation that has used it up.
    pub fn wants_investigation(&self) -> bool {
        self.wish.is_some_and(|wish| self.allows(wish.claim, micros()))
    }

    /// Whether the one that is wanted is for new growth, or for memory that is about to run out.
    pub fn wants_investigation_soon(&self) -> bool {
        self.wish.is_some_and(|wish| wish.is_new) && self.wants_investigation()
    }

    /// Whether one more, as the program ends, could still change the diagnosis of the loop that it was in.
    pub fn wants_last_investigation(&self) -> bool {
        let had = self.stepping.and_then(|id| self.followed.get(&id)).map_or(0, |followed| followed.investigations);
        self.news && had <= FEW_INVESTIGATIONS && (had <= NEEDED_INVESTIGATIONS || self.budget.allows(micros()))
    }

    /// Whether an investigation was due, and has had to wait for the one before.
    pub fn is_owed_investigation(&self) -> bool {
        self.wish.is_some() && self.wants_last_investigation()
    }

    pub fn take_wants(&mut self) -> Wants {
        std::mem::take(&mut self.wants)
    }

    pub(crate) fn wants_safe_point(&self) -> bool {
        self.wants != Wants::default() || self.wants_investigation() || hooks::is_scan_wanted()
    }

    /// Notes that an investigation begins, which meets the wish for one.
    pub(crate) fn investigates(&mut self) {
        if let Some(followed) = self.wish.take().and_then(|wish| self.followed.get_mut(&wish.by)) {
            followed.schedule.investigated();
            followed.investigations += 1;
        }
        self.climbs.investigated();
        (self.news, self.investigations) = (false, self.investigations + 1);
    }

    pub(crate) fn has_untraced_thread(&self, newest: u64) -> bool {
        self.traced_thread.is_some_and(|traced| newest > traced)
    }

    /// Whether a turn is another thread's, while the main thread is taking steps of a model.
    pub(crate) fn only_serves(&mut self, now: u64, runs_model: bool, id: LoopId) -> bool {
        if !os::in_main_thread() {
            return id != MANUAL && self.main_step.is_some_and(|last| now - last.at < 4 * last.length);
        }
        if runs_model {
            let length = self.main_step.map_or(0, |last| (now - last.at).clamp(10_000, 5_000_000));
            self.main_step = Some(MainStep { at: now, length });
        }
        false
    }
}

impl Ledger {
    pub(crate) fn plan(&mut self, id: LoopId, now: u64, floor: &Live) {
        let (ticks, computes) = (self.loops[id].ticks, self.loops.computes(id));
        self.pace.looks.turn(ticks, computes, now);
        self.ask_for_look();
        let mut followed = self.pace.followed.remove(&id).unwrap_or_default();
        if !self.is_silent() && self.gauges.are_due(now, ticks, &followed.gauging) {
            let reading = self.gauge(now, false).map(|resident| {
                let private = (resident.anonymous - resident.inherited.unwrap_or(0)) as i64;
                let resources = (resident.threads + resident.descriptors) as i64;
                followed.schedule.gauge(private, resources);
                Reading { beyond_live: private - floor.host(), resources }
            });
            followed.gauging.took(ticks, reading, self.gauges.gap_parts());
        }
        // A device may be started, or have its limit set, at any time.
        let may_have_device =
            computes || (os::in_main_thread() && ticks.is_power_of_two() && self.sites.natives.has_torch());
        self.pace.wants.devices |=
            self.pace.polls_devices || (ticks.is_power_of_two() && may_have_device && !self.is_silent());
        followed.schedule.step(floor.total());
        followed.schedule.read_if_due(|steps| {
            self.read_meters(now);
            self.pace.climbs.observe(self.sites.tallies.iter().map(|tally| tally.live), steps)
        });
        let due = followed.schedule.is_due();
        self.pace.news = followed.schedule.has_news();
        let is_assured = self.pace.budget.allowance > 0
            && self.pace.investigations < MOST_ASSURED
            && followed.schedule.in_a_row() < FEW_INVESTIGATIONS;
        let claim = match () {
            () if is_assured => Claim::Assured,
            () if computes || self.pace.worker => Claim::Full,
            () => Claim::Modest,
        };
        if !self.is_young() && self.pace.wish.is_none_or(|wish| wish.claim != Claim::Urgent) {
            if due && self.pace.allows(claim, now) {
                self.pace.wish = Some(Wish { by: id, claim, is_new: followed.schedule.in_a_row() == 0 });
            } else if self.pace.news && self.is_running_out(now, floor.in_ram()) {
                self.pace.wish = Some(Wish { by: id, claim: Claim::Urgent, is_new: true });
            }
        }
        let was_stepping = self.pace.stepping.replace(id) == Some(id);
        let length = now.saturating_sub(std::mem::replace(&mut self.pace.step_began, now));
        self.pace.last_step_length = if was_stepping { length } else { 0 };
        self.pace.has_run_a_model |= computes;
        self.pace.followed.insert(id, followed);
        let countable = if computes { self.loops.is_settled(id) } else { !self.sites.natives.has_torch() };
        // A step that was marked by hand has ended at its tick; any other has only begun.
        let done = self.pace.steps - u64::from(id != MANUAL);
        if self.pace.stop_after.is_some_and(|steps| done >= steps) && countable && !self.pace.worker {
            self.pace.stopping = Some(done);
            self.pace.wants.stop = Some(ThreadHandle::current());
        }
    }

    /// True as host memory becomes short: when what has been added since the limits were last read would not
    /// fit twice more.
    fn is_running_out(&mut self, now: u64, bytes: i64) -> bool {
        if bytes < self.pace.limits_at {
            return false;
        }
        let headroom = self.read_limits(now).unwrap_or(u64::MAX >> 2) as i64;
        let overshoot = if self.pace.limits_at == 0 { 0 } else { bytes - self.pace.limits_at };
        self.pace.limits_at = bytes + (headroom / 4).max(bytes / 64);
        let is_short = headroom < (bytes / 5).max(4 * overshoot);
        !std::mem::replace(&mut self.pace.short, is_short) && is_short
    }

    /// The loop that takes the steps, if it is a library's and runs no model, as an event loop is.
    pub fn dispatching_loop(&self) -> Option<Dispatching> {
        let is_librarys = |&id: &LoopId| id > THREADS && !self.loops[id].user && !self.loops.computes(id);
        self.pace.stepping.filter(is_librarys).map(|id| Dispatching { id, ticks: self.loops[id].ticks })
    }

    /// Asks for the next investigation as soon as there is more growth.
    pub fn hurry(&mut self) {
        self.pace.followed.values_mut().for_each(|followed| followed.schedule.hurry());
    }

    /// Begins afresh to look for growth, for a new window of the Python API.
    pub fn renew_schedules(&mut self, allowance: u64) {
        for followed in self.pace.followed.values_mut() {
            *followed = Followed { recorded: followed.recorded.take(), ..Followed::default() };
        }
        (self.pace.wish, self.pace.news, self.pace.investigations) = (None, false, 0);
        self.pace.climbs = Climbs::default();
        self.stop_meters();
        self.pace.budget.allowance = self.pace.budget.spent + allowance;
        self.renew_stretches();
    }
}
