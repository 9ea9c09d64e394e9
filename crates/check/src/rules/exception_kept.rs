use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Trace, Type, calls};

pub(super) const RULE: Rule = Rule {
    name: "exception-kept",
    kind: Some(Kind::Graph),
    summary: "caught exceptions are kept, with their frames",
    why: "An exception holds its traceback, and the traceback holds every local variable of the failed call: the \
          batch, the outputs and their graph.",
    help: "Keep `str(error)`, or `error.with_traceback(None)`.",
    bad: r"
failures = []
for batch in loader:
    try:
        step(batch)
    except ValueError as error:
        failures.append(error)
",
    good: r"
failures = []
for batch in loader:
    try:
        step(batch)
    except ValueError as error:
        failures.append(str(error))
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let growths = trace.growths(|_, store| matches!(store.value.ty, Type::Exception));
    growths
        .iter()
        .filter(|growth| !calls(trace.during(growth.steps), &["clear_frames"]))
        .map(|growth| Match::of_growth(growth, "keeps the failed step's local variables alive"))
        .collect()
}
