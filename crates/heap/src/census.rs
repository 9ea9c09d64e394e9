//! One census from start to end.

use leakline_recording::{Holder, Remeasured};
use serde::{Deserialize, Serialize};

use crate::garbage::{self, FoundGarbage};
use crate::graphs::Graphs;
use crate::leftovers::Leftovers;
use crate::orphans::{self, FoundOrphans};
use crate::program::{Object, Program};
use crate::questions::{self, Held, Question};
use crate::releases::Plan;
use crate::setting::Setting;
use crate::summary::Summary;
use crate::suspects::{self, Suspect};
use crate::tree::UNREPORTED;
use crate::walk::{MOST_ITEMS, Walker};
use crate::weight::Weight;
use crate::{compare, groups, hidden, roots, unnamed};

const MOST_SUSPECTS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub summary: Summary,
    /// Most growth first.
    pub suspects: Vec<Suspect>,
    pub remeasured: Vec<Remeasured>,
    /// Holders whose pages a forked process has unshared.
    pub touched: Vec<Holder>,
    pub garbage: Option<FoundGarbage>,
    pub orphans: Vec<FoundOrphans>,
    /// The most growth that the user's variables can account for.
    pub accounted: i64,
    pub objects: u64,
    pub partial: bool,
    pub imports: Vec<String>,
    pub user_files: Vec<String>,
}

/// What has grown since `setting.previous`, and for each suspect how to release it.
pub fn growth<O: Object>(program: &dyn Program<O>, setting: &Setting<'_>) -> (Findings, Vec<Plan<O>>) {
    let walker = walk(program, setting, MOST_ITEMS);
    let heap = &walker.heap;
    let (mut summary, changes) = compare::with(heap, setting);
    let groups = groups::of(heap, &changes, Weight::total, setting.origins);
    let grown = groups::grown(&groups, Weight::total, MOST_SUSPECTS);
    let (suspects, plans) = suspects::of(heap, &grown, setting).into_iter().unzip();
    let remeasured = groups::remeasure(heap, &groups, &grown, setting, &mut summary);
    let of_user = changes.iter().filter(|it| heap[it.node].user && heap[it.node].position != UNREPORTED);
    let findings = Findings {
        summary,
        suspects,
        remeasured,
        touched: suspects::touched(heap, &changes, setting),
        garbage: garbage::find(heap, setting),
        orphans: if setting.complete && !heap.is_cut { orphans::find(&walker) } else { Vec::new() },
        // The size of a graph's nodes is only a guess, so it is given some room.
        accounted: of_user.map(|it| it.growth.total() + (it.growth.graph - it.growth.saved).max(0) / 2).sum(),
        objects: heap.objects,
        partial: heap.lacks_graphs || heap.is_cut,
        imports: heap.imports.clone(),
        user_files: heap.user_files.clone(),
    };
    (findings, plans)
}

pub fn answer<O: Object>(program: &dyn Program<O>, setting: &Setting<'_>, question: Question) -> Vec<Held> {
    match question {
        Question::Largest(count) => questions::largest(&walk(program, setting, MOST_ITEMS).heap, count),
        // A sample would most likely miss the one object.
        Question::Why(address) => questions::why(&walk(program, setting, usize::MAX).heap, address),
    }
}

/// What holds the storages that `is_old` picks by their address, and for each holder how to release it.
pub fn leftovers<O: Object>(
    program: &dyn Program<O>,
    setting: &Setting<'_>,
    is_old: &dyn Fn(usize) -> bool,
) -> (Leftovers, Vec<Plan<O>>) {
    crate::leftovers::find(&walk(program, setting, MOST_ITEMS).heap, is_old)
}

fn walk<'a, O: Object>(program: &'a dyn Program<O>, setting: &'a Setting<'a>, most_items: usize) -> Walker<'a, O> {
    let (mut walker, mut graphs) = (Walker::new(program, setting, most_items), Graphs::new());
    roots::walk(&mut walker);
    graphs.finish_round(&mut walker);
    // In place, marking all that was left out would keep the program waiting, however large its heap.
    if setting.complete && (!setting.in_place || walker.unfinished.is_empty()) {
        unnamed::walk(&mut walker, &mut graphs);
    }
    hidden::add_native_blocks(&mut walker);
    walker.heap.sum_up();
    walker
}
