//! The tree of loops that a program has been seen in, and the choice of those whose turns are steps.
//!
//! A step is one turn of the batch loop. Among nested loops, the outer one is the batch loop when it does a part of
//! the work (fetching, backward, the optimizer) that the inner one leaves to it; otherwise it only counts epochs.
//! Outside any loop, the calls of one of the user's functions count as the turns of one, as under `map` or in a recursion.

use leakline_recording::Phase;
use rustc_hash::FxHashMap;

use crate::countdown::{Countdown, Lasting};

pub type LoopId = u32;

/// Stands for code outside any loop.
pub const OUTSIDE: LoopId = 0;
/// Turns once for each step that the user marks by hand.
pub const MANUAL: LoopId = 1;
/// Is entered once by each new thread, for servers that start a thread for each request.
pub const THREADS: LoopId = 2;

/// In the place of a loop's number within its function: the calls of that function.
pub const CALLS: u32 = u32::MAX;

/// Loops past this many are not told apart from the loop around them. The user's, and outermost ones, get more room.
const MOST_LOOPS: usize = 4096;
/// An inner loop of at most this many turns can be a part of one step, such as a critic's updates.
const SHORT: u64 = 16;

const FETCH: u8 = 1;
const FORWARD: u8 = 2;
const BACKWARD: u8 = 4;
const OPTIMIZER: u8 = 8;
const USER_CODE: u8 = 16;
const COMPUTE: u8 = FORWARD | BACKWARD;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Ignored,
    /// Encloses a step loop. Its turns are recorded too, in case it proves to be the batch loop itself.
    Outer,
    Step,
}

#[derive(Clone, Debug, Default)]
pub struct Loop {
    /// The caller's numbers for the function, and for the loop within it.
    pub place: (u32, u32),
    pub role: Role,
    /// How many of its turns were recorded, and how many those stand for.
    pub ticks: u64,
    counted: u64,
    /// Whether it is in the user's code.
    pub user: bool,
    parent: LoopId,
    children: Vec<LoopId>,
    turns: u64,
    /// The work seen in its own body, and at any depth.
    own: u8,
    within: u8,
    /// The large blocks that the user's code had allocated in it at any depth, and in how many of its turns. Counted without a model.
    blocks: u64,
    busy_turns: u64,
    /// Its turns, with the first of each time that it is entered.
    begun: u64,
    is_busy: bool,
    was_called: bool,
    /// Whether it lies inside a forward pass, and so goes over layers or positions.
    is_in_model: bool,
    /// For a loop of the user's in a coroutine: how far one iterator has come while an event loop ran it.
    lasting: Lasting,
    /// Whether its frame's variables have been seen to change.
    pub shows_progress: bool,
}

impl Loop {
    pub fn is_calls(&self) -> bool {
        self.place.1 == CALLS
    }

    pub fn has_been_busy(&self) -> bool {
        self.busy_turns > 0
    }

    /// Whether a fair part of its turns allocate a large block.
    pub fn is_often_busy(&self) -> bool {
        self.busy_turns * SHORT > self.begun
    }

    pub fn trains(&self) -> bool {
        self.within & BACKWARD != 0
    }

    pub fn computes(&self) -> bool {
        self.within & COMPUTE != 0
    }
}

pub struct Loops {
    all: Vec<Loop>,
    by_place: FxHashMap<(LoopId, u32, u32), LoopId>,
    stale: bool,
}

impl Default for Loops {
    fn default() -> Self {
        Self { all: vec![Loop::default(); 3], by_place: FxHashMap::default(), stale: false }
    }
}

impl std::ops::Index<LoopId> for Loops {
    type Output = Loop;

    fn index(&self, id: LoopId) -> &Loop {
        &self.all[id as usize]
    }
}

impl Loops {
    /// The loop at `place`, as reached from inside `parent`.
    pub fn inside(&mut self, parent: LoopId, place: (u32, u32), user: bool) -> LoopId {
        let key = (parent, place.0, place.1);
        if let Some(&id) = self.by_place.get(&key) {
            return id;
        }
        if self.all.len() >= MOST_LOOPS * (1 + usize::from(user) + usize::from(parent == OUTSIDE)) {
            return parent;
        }
        let id = self.all.len() as LoopId;
        // A loop in a thread stands by itself: the thread is no loop around it.
        let parent = if parent == THREADS { OUTSIDE } else { parent };
        self.all.push(Loop { place, user, parent, ..Loop::default() });
        self.all[parent as usize].children.push(id);
        self.by_place.insert(key, id);
        self.stale |= user;
        id
    }

    /// Notes work in the body of `id`.
    pub fn saw(&mut self, id: LoopId, phase: Phase) {
        let work = match phase {
            Phase::Loader => FETCH,
            Phase::Forward => FORWARD,
            Phase::Backward => BACKWARD,
            Phase::Optimizer => OPTIMIZER,
            Phase::Parameters | Phase::Other => 0,
        };
        self.add_work(id, work);
    }

    /// Notes that the body of `id` calls the user's code.
    pub fn saw_user_code(&mut self, id: LoopId) {
        self.add_work(id, if self[id].user { 0 } else { USER_CODE });
    }

    fn add_work(&mut self, id: LoopId, work: u8) {
        if self[id].own & work != work {
            self.all[id as usize].own |= work;
            self.stale = true;
            let mut at = id;
            while at != OUTSIDE {
                self.all[at as usize].within |= work;
                at = self[at].parent;
            }
        }
    }

    pub fn turned(&mut self, id: LoopId) {
        let entry = &mut self.all[id as usize];
        entry.turns += 1;
        self.stale |= entry.turns.is_power_of_two() && (entry.user || entry.within != 0 || id == MANUAL);
    }

    /// A function whose calls count as turns has been entered.
    pub fn called(&mut self, id: LoopId) {
        if std::mem::replace(&mut self.all[id as usize].was_called, true) {
            self.turned(id);
        }
    }

    /// Notes a look from inside the loop: whether a turn has begun since the last, and whether it is for a large block.
    pub fn looked(&mut self, id: LoopId, has_begun: bool, is_large: bool) {
        let entry = &mut self.all[id as usize];
        entry.begun += u64::from(has_begun);
        self.stale |= has_begun && entry.begun.is_power_of_two() && entry.own & USER_CODE != 0;
        entry.is_busy &= !has_begun;
        entry.blocks += u64::from(is_large);
        entry.busy_turns += u64::from(is_large && !entry.is_busy);
        entry.is_busy |= is_large;
    }

    /// Whether it is a loop of the user's with no model, directly inside a library's.
    pub fn is_dispatched(&self, id: LoopId) -> bool {
        let (entry, parent) = (&self[id], self[id].parent);
        entry.user && !entry.computes() && parent > THREADS && !self[parent].user && !entry.lasting.has_restarted()
    }

    /// Such a loop has been entered again.
    pub fn resumed(&mut self, id: LoopId, countdown: Countdown) {
        let lasting = &mut self.all[id as usize].lasting;
        let was_long = lasting.moves() >= SHORT;
        lasting.note(countdown);
        self.stale |= was_long != (lasting.moves() >= SHORT);
    }

    pub fn found_in_model(&mut self, id: LoopId) {
        self.all[id as usize].is_in_model = true;
    }

    pub fn progressed(&mut self, id: LoopId) {
        self.all[id as usize].shows_progress = true;
    }

    pub fn ticked(&mut self, id: LoopId, turns: u32) {
        self.all[id as usize].ticks += 1;
        self.all[id as usize].counted += u64::from(turns);
    }

    /// Whether the loop's turns are steps of a model, rather than of something that may only prepare data.
    pub fn computes(&self, id: LoopId) -> bool {
        id == MANUAL || self[id].computes()
    }

    /// False while the loop may still prove to be a part of the first step of the loop around it.
    pub fn is_settled(&self, id: LoopId) -> bool {
        let (entry, parent) = (&self[id], &self[self[id].parent]);
        entry.within & (FETCH | BACKWARD) != 0
            || !parent.user
            || parent.is_calls()
            || parent.turns > 0
            || entry.turns > 64 * SHORT
    }

    pub fn steps(&self) -> u64 {
        self.all.iter().filter(|entry| entry.role == Role::Step).map(|entry| entry.counted).sum()
    }

    /// Gives each loop its role anew, if anything was learnt, and returns the loops that have or had one.
    pub fn revise(&mut self) -> Option<Vec<LoopId>> {
        if !std::mem::take(&mut self.stale) {
            return None;
        }
        let mut roles = vec![Role::Ignored; self.all.len()];
        let outermost = &self[OUTSIDE].children;
        let with_model = self.outermost_with_model(OUTSIDE);
        if self[MANUAL].turns > 0 {
            roles[MANUAL as usize] = Role::Step;
        } else if !with_model.is_empty() {
            for id in with_model {
                self.choose(id, &mut roles);
            }
        } else if self[THREADS].computes() {
            roles[THREADS as usize] = Role::Step;
        } else {
            let fetch = outermost.iter().fold(0, |work, &id| work | self[id].within) & FETCH;
            for &id in outermost.iter().filter(|&&id| self[id].within & fetch == fetch) {
                self.choose_without_model(id, &mut roles);
            }
        }
        let mut concerned = Vec::new();
        for (id, (entry, role)) in self.all.iter_mut().zip(roles).enumerate() {
            if role != Role::Ignored || entry.role != Role::Ignored {
                concerned.push(id as LoopId);
            }
            entry.role = role;
        }
        Some(concerned)
    }

    /// A function that is called only once is looked through. So is one that has loops which run the model.
    fn outermost_with_model(&self, around: LoopId) -> Vec<LoopId> {
        let found = |&id: &LoopId| {
            let inner = if self[id].is_calls() { self.outermost_with_model(id) } else { return vec![id] };
            let is_step = self[id].turns > 0 && inner.iter().all(|&it| self[it].is_calls() || !self[it].user);
            if is_step && !inner.iter().any(|&it| self[it].trains() && !self[it].is_calls()) { vec![id] } else { inner }
        };
        self[around].children.iter().filter(|&&id| self[id].computes()).flat_map(found).collect()
    }

    fn choose(&self, id: LoopId, roles: &mut [Role]) {
        if self[id].is_calls() {
            roles[id as usize] = Role::Step;
            return;
        }
        let (mut own, mut inner) = (0, Vec::new());
        self.gather(id, self[id].turns > 0, &mut own, &mut inner);
        let trains_inside = inner.iter().any(|&child| self[child].within & BACKWARD != 0);
        let rivals = inner.iter().filter(|&&child| !trains_inside || self[child].within & BACKWARD != 0);
        if rivals.into_iter().all(|&child| self.outranks(id, own, child)) {
            roles[id as usize] = Role::Step;
        } else {
            roles[id as usize] = Role::Outer;
            for child in inner {
                self.choose(child, roles);
            }
        }
    }

    /// Finds the inner loops that run a model, and the work that is done outside them. Once the outer loop has
    /// `turned`, an inner loop that has not is only a wrapper.
    fn gather(&self, id: LoopId, turned: bool, own: &mut u8, inner: &mut Vec<LoopId>) {
        *own |= self[id].own;
        for &child in &self[id].children {
            if !self[child].computes() {
                *own |= self[child].within;
            } else if turned && self[child].turns == 0 {
                self.gather(child, turned, own, inner);
            } else {
                inner.push(child);
            }
        }
    }

    /// Whether `child` is a part of one step of `parent`, which does the work `own` itself.
    fn outranks(&self, parent: LoopId, own: u8, child: LoopId) -> bool {
        let (parent, child) = (&self[parent], &self[child]);
        let short = child.turns <= SHORT * (parent.turns + 1);
        let fetches = child.within & FETCH != 0;
        if child.within & BACKWARD == 0 {
            // Many short bursts of forward passes are requests, each of which generates or searches.
            let least_turns = if parent.place.0 == child.place.0 { 2 * SHORT } else { SHORT };
            let bursts = parent.turns >= least_turns && child.turns <= SHORT * SHORT * parent.turns;
            let within_a_request = parent.user && (!child.user || (bursts && parent.within & BACKWARD == 0));
            return own & BACKWARD != 0 || (!fetches && (own & FETCH != 0 || within_a_request));
        }
        let left_to_parent = own & !child.within;
        if fetches {
            return short && left_to_parent & OPTIMIZER != 0;
        }
        left_to_parent & OPTIMIZER != 0 || (short && own & (FETCH | BACKWARD | OPTIMIZER) != 0)
    }

    /// With no model to go by: the loop that fetches batches, or else the outermost long loop over the user's code.
    fn choose_without_model(&self, id: LoopId, roles: &mut [Role]) -> bool {
        let entry = &self[id];
        if entry.is_in_model {
            return false;
        }
        // One long loop in a coroutine is the program, and the event loop only runs it, unless other tasks do the work.
        let is_the_program =
            |task: &Loop| task.lasting.moves() >= SHORT && (task.is_often_busy() || 2 * task.blocks >= entry.blocks);
        let tasks = entry.children.iter().filter(|&&child| is_the_program(&self[child]));
        if let Some(&task) = tasks.max_by_key(|&&child| self[child].lasting.moves()) {
            roles[task as usize] = Role::Step;
            return true;
        }
        let runs_user_code = entry.user || entry.own & USER_CODE != 0;
        // An event loop enters its loop over what is ready anew for each request.
        let turns = if entry.user { entry.turns } else { entry.turns.max(entry.begun.saturating_sub(1)) };
        // A loop over epochs or over pages leaves all the work to the loop inside it, which does some in each of its turns.
        let does_the_work = |&child: &LoopId| {
            let child = &self[child];
            let rounds = if entry.user { turns } else { entry.busy_turns };
            // Many calls of a function with a loop of its own are batches and their items.
            let is_called = entry.user && child.place.0 != entry.place.0;
            let is_batch = is_called && turns >= 2 * SHORT && child.turns <= SHORT * SHORT * turns;
            !is_batch
                && child.user
                && child.busy_turns >= 2 * rounds
                && 2 * entry.blocks.saturating_sub(child.blocks) < rounds
        };
        let counts_epochs = turns > 0 && !entry.is_calls() && entry.children.iter().any(does_the_work);
        let is_long = runs_user_code && entry.within & FETCH == 0 && turns >= SHORT;
        let settled = entry.own & FETCH != 0 || (is_long && !counts_epochs);
        let is_wrapper = entry.is_calls() && entry.turns == 0;
        let mut deeper = false;
        if !settled {
            for &child in &entry.children {
                let is_longer = self[child].turns > SHORT / 2 * (turns + 1) || (counts_epochs && does_the_work(&child));
                if !runs_user_code
                    || turns == 0 && !entry.user
                    || is_wrapper
                    || is_longer
                    || self[child].within & FETCH != 0
                {
                    deeper |= self.choose_without_model(child, roles);
                }
            }
        }
        roles[id as usize] = match (deeper, settled || entry.user || (runs_user_code && turns > 2)) {
            _ if is_wrapper => Role::Ignored,
            (true, _) => Role::Outer,
            (false, true) => Role::Step,
            (false, false) => Role::Ignored,
        };
        deeper || roles[id as usize] != Role::Ignored
    }
}

#[cfg(test)]
mod tests {
    use Phase::{Backward, Forward, Loader, Optimizer};

    use super::*;

    /// The roles of loops that each lie inside the one before, given the turns and the work of each.
    fn nest(levels: &[(u64, &[Phase])]) -> Vec<Role> {
        let mut loops = Loops::default();
        let mut ids = vec![OUTSIDE];
        for (turns, work) in levels {
            let id = loops.inside(ids[ids.len() - 1], (0, ids.len() as u32), true);
            for &phase in *work {
                loops.saw(id, phase);
            }
            (0..*turns).for_each(|_| loops.turned(id));
            ids.push(id);
        }
        loops.revise();
        ids[1..].iter().map(|&id| loops[id].role).collect()
    }

    #[test]
    fn epochs_are_not_steps_even_with_a_sample_drawn_in_each() {
        let roles = nest(&[(5, &[Loader, Forward]), (50, &[Loader, Forward, Backward, Optimizer])]);
        assert_eq!(roles, [Role::Outer, Role::Step]);
    }

    #[test]
    fn accumulation_unrolling_and_validation_are_parts_of_a_step() {
        let outer_wins = [Role::Step, Role::Ignored];
        assert_eq!(nest(&[(50, &[Optimizer]), (150, &[Loader, Forward, Backward])]), outer_wins);
        assert_eq!(nest(&[(50, &[Backward, Optimizer]), (5000, &[Forward])]), outer_wins);
        assert_eq!(nest(&[(50, &[Loader, Forward, Backward]), (90, &[Loader, Forward])]), outer_wins);
    }

    #[test]
    fn many_bursts_of_inference_are_requests_and_a_few_are_epochs() {
        assert_eq!(nest(&[(60, &[]), (900, &[Forward])]), [Role::Step, Role::Ignored]);
        assert_eq!(nest(&[(5, &[]), (900, &[Forward])]), [Role::Outer, Role::Step]);
    }

    #[test]
    fn an_inner_loop_that_never_turns_is_a_wrapper() {
        assert_eq!(nest(&[(50, &[]), (0, &[Forward, Backward])]), [Role::Step, Role::Ignored]);
    }

    #[test]
    fn without_a_model_the_outermost_long_loop_counts() {
        assert_eq!(nest(&[(3, &[]), (90, &[]), (500, &[])]), [Role::Outer, Role::Step, Role::Ignored]);
    }
}
