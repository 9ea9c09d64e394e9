//! The job's Python processes, and how far the probe is in each.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use leakline_inject as inject;
use leakline_system::attachment::{self, Answer, Beginning, Visit};
use leakline_system::settings::Settings;
use leakline_system::{micros, process};

use super::place::Place;
use crate::host::{PROBE_FILE, launch};

/// A younger process may still share its parent's memory, or be setting its interpreter up after a fork.
const LEAST_AGE: Duration = Duration::from_millis(500);
/// Listing its holders takes a copy of a process, so only the largest few are asked.
const MOST_LISTING: usize = 4;
const LISTED_HOLDERS: usize = 8;
const BETWEEN_POLLS: Duration = Duration::from_millis(10);

#[derive(Clone, PartialEq, Eq)]
enum State {
    /// With the ticket of the visit.
    Asked(u32),
    Agreed,
    /// It has become another program, at about this time, and lost its probe.
    Replaced(Instant),
    Refused(String),
}

pub(super) struct Crew<'a> {
    root: u32,
    place: &'a Place,
    settings: Settings,
    members: BTreeMap<u32, State>,
    /// Where each one's stack began when it was last asked. Another program has it elsewhere.
    stacks: BTreeMap<u32, Option<u64>>,
    tickets: u32,
    /// All that has been answered.
    answers: Vec<u8>,
}

/// Those below `root` that may be visited, parents first. leakline itself may be among the job's children.
pub(super) fn candidates(root: u32) -> Vec<u32> {
    let is_fit = |&pid: &u32| pid != std::process::id() && process::age(pid).is_some_and(|age| age >= LEAST_AGE);
    process::tree(root).into_iter().filter(is_fit).collect()
}

/// Waits until all the processes that are below `root` now may be visited.
pub(super) fn let_come_of_age(root: u32) {
    let others = process::tree(root).into_iter().filter(|&pid| pid != std::process::id());
    std::thread::sleep(LEAST_AGE.saturating_sub(others.filter_map(process::age).min().unwrap_or(LEAST_AGE)));
}

impl<'a> Crew<'a> {
    pub(super) fn new(root: u32, place: &'a Place, launch: String) -> Self {
        let settings = Settings::new(place.jobs_view.clone(), launch);
        Self {
            root,
            place,
            settings,
            members: BTreeMap::new(),
            stacks: BTreeMap::new(),
            tickets: 0,
            answers: Vec::new(),
        }
    }

    /// Starts the probe in each Python process that has not been asked yet.
    pub(super) fn enlist(&mut self) {
        self.note_replaced();
        self.members.retain(|_, state| !matches!(state, State::Replaced(time) if time.elapsed() >= LEAST_AGE));
        let mut fresh = candidates(self.root);
        fresh.retain(|pid| !self.members.contains_key(pid));
        let listing = if self.tickets == 0 { largest(&fresh, self.root) } else { BTreeSet::new() };
        for pid in fresh {
            let holders = if listing.contains(&pid) { LISTED_HOLDERS } else { 0 };
            self.visit(pid, Some(Beginning { micros: micros(), is_forked: is_forked(pid, self.root), holders }));
        }
    }

    fn note_replaced(&mut self) {
        self.stacks.retain(|&pid, known| {
            let Some(now) = process::stack_start(pid) else { return false };
            if let Some(state) = self.members.get_mut(&pid).filter(|_| *known != Some(now)) {
                *state = State::Replaced(Instant::now());
            }
            *known == Some(now)
        });
    }

    fn visit(&mut self, pid: u32, beginning: Option<Beginning>) {
        self.stacks.insert(pid, process::stack_start(pid));
        self.tickets += 1;
        let settings = Settings { main_package: launch::main_package(&process::command(pid)), ..self.settings.clone() };
        let request = serde_json::to_vec(&Visit { settings, ticket: self.tickets, beginning }).unwrap_or_default();
        // There must be one probe in a process, so one that is loaded already serves.
        let loaded = inject::mapped_files(pid).into_iter().find(|file| is_probe(file));
        let answers = self.place.jobs_view.join(attachment::FILE);
        let [library, answers] =
            [loaded.as_ref().unwrap_or(&self.place.probe), &answers].map(|it| it.as_os_str().as_bytes());
        let code = format!(
            "__builtins__ = __import__('builtins')\n{}\nvisit(b'{}', b'{}', b'{}', {}, collected)\n",
            include_str!("visit.py"),
            library.escape_ascii(),
            request.escape_ascii(),
            answers.escape_ascii(),
            self.tickets
        );
        match inject::run_python(pid, &code) {
            Ok(()) => self.members.insert(pid, State::Asked(self.tickets)),
            // It may yet become Python.
            Err(inject::Error::Gone | inject::Error::NotPython) => self.members.remove(&pid),
            Err(error) => self.members.insert(pid, State::Refused(error.to_string())),
        };
    }

    fn read_answers(&mut self) {
        self.answers.extend(self.place.new_answers());
        for Answer { ticket, refusal } in attachment::answers(&String::from_utf8_lossy(&self.answers)) {
            if let Some(state) = self.members.values_mut().find(|state| **state == State::Asked(ticket)) {
                *state = refusal.map_or(State::Agreed, State::Refused);
            }
        }
        self.members.retain(|&pid, state| !matches!(state, State::Asked(_)) || process::age(pid).is_some());
    }

    /// Waits until every process has answered, or `gives_up` says so.
    pub(super) fn await_answers(&mut self, gives_up: impl Fn(&Self, Duration) -> bool) {
        let start = Instant::now();
        self.read_answers();
        while self.members.values().any(|it| matches!(it, State::Asked(_))) && !gives_up(self, start.elapsed()) {
            std::thread::sleep(BETWEEN_POLLS);
            self.read_answers();
        }
    }

    pub(super) fn attached(&self) -> usize {
        self.members.values().filter(|state| **state == State::Agreed).count()
    }

    /// Each process that has no probe, with the reason.
    pub(super) fn left_out(&mut self) -> BTreeMap<u32, String> {
        self.read_answers();
        self.note_replaced();
        let reason = |state: &State| match state {
            State::Agreed => None,
            State::Asked(_) => Some("it did not answer, as when one long call keeps the GIL".to_owned()),
            State::Replaced(_) => Some("it has just become another program".to_owned()),
            State::Refused(reason) => Some(reason.clone()),
        };
        self.members.iter().filter_map(|(&pid, state)| Some((pid, reason(state)?))).collect()
    }

    /// Has each probe finish what it is doing and end. One that is not reached ends when it finds leakline gone.
    pub(super) fn dismiss(&mut self, patience: Duration) {
        let agreed = std::mem::take(&mut self.members).into_iter().filter(|(_, state)| *state == State::Agreed);
        // A pid that has been given to another process since then is not the job's.
        let alive = candidates(self.root);
        for (pid, _) in agreed.filter(|(pid, _)| alive.contains(pid)) {
            self.visit(pid, None);
        }
        self.await_answers(|_, waited| waited > patience);
    }
}

fn is_forked(pid: u32, root: u32) -> bool {
    pid != root && process::is_forked(pid)
}

fn is_probe(file: &Path) -> bool {
    let folder = file.parent().and_then(Path::file_name).unwrap_or_default();
    file.ends_with(PROBE_FILE) && folder.as_bytes().starts_with(b"leakline")
}

/// Those with the most memory of their own, unless that is little beside the largest one's.
fn largest(pids: &[u32], root: u32) -> BTreeSet<u32> {
    let own_bytes = |pid| {
        let resident = process::resident(pid, is_forked(pid, root)).unwrap_or_default();
        resident.anonymous - resident.inherited.unwrap_or(0)
    };
    let mut sizes: Vec<(u64, u32)> = pids.iter().map(|&pid| (own_bytes(pid), pid)).collect();
    sizes.sort_by(|one, other| other.cmp(one));
    let least = sizes.first().map_or(0, |(bytes, _)| bytes / 4);
    sizes.into_iter().take(MOST_LISTING).filter(|&(bytes, _)| bytes >= least).map(|(_, pid)| pid).collect()
}
