//! The program's own units: requests, trials, folds and episodes. They change how a rate is told, and never a verdict.

use std::collections::BTreeMap;

use leakline_recording::{Frame, Stream};
use ruff_python_ast::{Expr, Stmt};

use crate::process::Probed;
use crate::step_loop::{Sort, Window};
use crate::{facts, ray};

pub(crate) const REQUEST: &str = "request";
/// The parser recurses once for each bracket.
const LONGEST_PARSED: usize = 200;

/// A loop whose turns are recorded, and are not steps.
pub(crate) struct OuterLoop {
    unit: &'static str,
    /// From the start of its first turn to that of its last, and the turns in between.
    pub(crate) window: Window,
    turns: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub(crate) unit: &'static str,
    pub(crate) steps: f64,
}

impl OuterLoop {
    /// Those whose turns have a name.
    pub(crate) fn all(stream: &Stream) -> Vec<Self> {
        let outer = stream.loops.values().filter(|entry| !entry.counts);
        let units: BTreeMap<u32, &str> = outer.filter_map(|it| Some((it.id, unit(it.head.as_ref()?)?))).collect();
        let mut all: BTreeMap<u32, Self> = BTreeMap::new();
        for (tick, &unit) in stream.ticks.iter().filter_map(|tick| Some((tick, units.get(&tick.loop_id)?))) {
            let first = Self { unit, window: Window { from: tick.micros, to: tick.micros }, turns: 0 };
            let further = |it: &mut Self| (it.window.to, it.turns) = (tick.micros, it.turns + u64::from(tick.turns));
            all.entry(tick.loop_id).and_modify(further).or_insert(first);
        }
        all.into_values().filter(|it| it.turns > 0).collect()
    }
}

fn unit(head: &Frame) -> Option<&'static str> {
    if let Some(package) = &head.library {
        return facts::runs_trials(package).then_some("trial");
    }
    let line = head.source.as_deref().filter(|line| line.len() <= LONGEST_PARSED)?;
    let parsed = ruff_python_parser::parse_unchecked_source(line.trim_start(), ruff_python_ast::PySourceType::Python);
    let Stmt::For(statement) = parsed.suite().first()? else { return None };
    let targets = statement.target.as_tuple_expr().map_or(std::slice::from_ref(&*statement.target), |it| &it.elts);
    // `for _ in range(TRIALS)` says as much as `for trial in`.
    let arguments =
        statement.iter.as_call_expr().map_or(std::slice::from_ref(&*statement.iter), |it| &it.arguments.args);
    let counted = arguments.iter().filter_map(Expr::as_name_expr).filter_map(|name| name.id.strip_suffix(['s', 'S']));
    let names = targets.iter().filter_map(Expr::as_name_expr).map(|name| name.id.as_str());
    names.chain(counted).find_map(|name| facts::round_named(&name.to_lowercase()))
}

/// Whether the process's steps are requests.
pub(crate) fn serves(process: &Probed) -> bool {
    process.main_loop().is_some_and(|main| {
        // An event loop turns for much else.
        let is_counted = main.sort != Sort::Plain
            || process.stream.dispatch.is_some()
            || main.head.as_ref().is_none_or(|it| it.library.is_none());
        is_counted && main.within.iter().any(|package| facts::serves_requests(package))
    })
}

/// What one of the process's steps is, if it has a better name than that.
pub(crate) fn of_a_step(process: &Probed) -> Option<Round> {
    let main = process.main_loop()?;
    let called = || ray::takes_calls(process).then_some("call");
    let unit = serves(process).then_some(REQUEST).or_else(called).or_else(|| unit(main.head.as_ref()?))?;
    // With no loop inside it, an epoch is one pass of the model, which everyone calls a step.
    (unit != "epoch").then_some(Round { unit, steps: 1.0 })
}

/// The outer loop in each of whose turns something happens about once, if it happens `per_step` times a step.
/// Where that is unknown, it is the outermost, unless that only counts epochs.
pub(crate) fn once_in_each(process: &Probed, per_step: Option<f64>) -> Option<Round> {
    const TOLERANCE: f64 = 1.5;
    let round = |it: &OuterLoop| {
        let steps = (process.step_at(it.window.to) - process.step_at(it.window.from)) / it.turns as f64;
        Round { unit: it.unit, steps }
    };
    let fits = |round: &Round| match per_step {
        Some(per_step) => (1.0 / TOLERANCE..=TOLERANCE).contains(&(per_step * round.steps)),
        None => round.unit != "epoch",
    };
    process.outer_loops.iter().map(round).filter(|it| it.steps > TOLERANCE).find(fits)
}
