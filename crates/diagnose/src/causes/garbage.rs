//! Objects in reference cycles, which pile up until the collector runs.

use leakline_recording::Memory;
use leakline_report::{Hop, Kind, units};

use super::{Cause, Found, Space, evidence, series};
use crate::process::Probed;
use crate::step_loop::StepLoop;
use crate::trend;

/// Less than this is the ordinary wait for the collector.
const LEAST_PILE: f64 = 20e6;

/// Returns the rate of growth in `space` that garbage explains, finding or not.
pub(super) fn examine<'a>(process: &'a Probed, space: Space, found: &mut Found<'a>) -> f64 {
    let in_space = |memory: Option<Memory>| match memory {
        Some(Memory::Device(index)) => space == Space::Device(index),
        Some(Memory::Shared) => space == Space::Shared,
        _ => space == Space::Host,
    };
    let piles = process.stream.investigations.iter().filter_map(|it| Some((it, it.garbage.as_ref()?)));
    let piles = piles.filter(|(_, garbage)| in_space(garbage.allocated.as_ref().map(|site| site.memory)));
    let size = |garbage: &leakline_recording::Garbage| garbage.collected.unwrap_or(garbage.bytes) as f64;
    let Some((investigation, garbage)) = piles.clone().max_by(|one, other| size(one.1).total_cmp(&size(other.1)))
    else {
        return 0.0;
    };
    let during = |it: &&StepLoop| it.window().0 <= investigation.micros;
    let Some(step_loop) =
        process.loops.iter().filter(during).max_by_key(|it| (it.window().1 >= investigation.micros, it.turns))
    else {
        return 0.0;
    };
    let points = series(step_loop, space);
    let until_then = points.partition_point(|point| point.0 <= process.step_at(investigation.micros));
    let ((height, rate), (height_then, _)) = (trend::climb(&points), trend::climb(&points[..until_then]));
    // Garbage from start-up is there at every census, and explains nothing.
    let others = process.stream.investigations.iter().filter(|it| it.complete && it.micros != investigation.micros);
    let smallest = others.map(|it| it.garbage.as_ref().map_or(0.0, size)).reduce(f64::min).unwrap_or(0.0);
    // Garbage from imports may be as large as a young leak. It cannot explain the growth that a holder was seen to keep.
    let holders = evidence::holders(process, step_loop.window());
    let held: f64 = holders.iter().filter(|it| !it.was_emptied()).map(|it| it.rate(space).max(0.0)).sum();
    let share = (size(garbage) / height_then.max(1.0)).min(1.0 - held / rate.max(1.0));
    // If it is collected later on, it still shows by standing still in the first two.
    let mut early = piles.map(|(it, garbage)| (process.step_at(it.micros), size(garbage)));
    let stood_still = early.next().zip(early.next()).is_some_and(|(first, second)| {
        first.1 > 0.9 * size(garbage) && (second.1 - first.1).abs() < rate * (second.0 - first.0).min(4.0) / 10.0
    });
    if share < 0.4 || smallest > 0.9 * size(garbage) || stood_still {
        return 0.0;
    }
    if height * share >= LEAST_PILE {
        let mut cause = Cause::new(process, Kind::Cycle, space, step_loop.window(), rate * share);
        cause.collectable = true;
        let finding = &mut cause.finding;
        let links = garbage.cycle.iter().flat_map(|cycle| &cycle.links);
        finding.path =
            links.map(|link| Hop { name: link.name.clone(), detail: link.detail.clone(), suspect: false }).collect();
        if !finding.path.is_empty() {
            let names: Vec<&str> = finding.path.iter().map(|hop| hop.name.as_str()).collect();
            finding.holder = Some(format!("a reference cycle: {}", names.join(" -> ")));
            finding.path.insert(0, Hop { name: "a reference cycle".to_owned(), detail: None, suspect: true });
            finding.path.push(Hop { name: "back to the start".to_owned(), detail: None, suspect: false });
        }
        finding.allocated_at =
            garbage.allocated.as_ref().and_then(|site| site.stack.first()).map(|frame| process.locate(frame));
        let line = garbage.cycle.as_ref().and_then(|cycle| cycle.line.as_ref());
        finding.location = line.map(|frame| process.locate(frame)).or_else(|| finding.allocated_at.clone());
        finding.label =
            Some(if line.is_some() { "closes the cycle" } else { "allocates what the cycle keeps" }.to_owned());
        finding.proven_bytes = garbage.collected.map(|bytes| bytes as u64);
        finding.proof = finding.proven_bytes.map(|bytes| {
            format!(
                "`gc.collect()` freed {} at step {}",
                units::bytes(bytes),
                process.step_at(investigation.micros) as u64
            )
        });
        let reason =
            if garbage.collector_off { "`gc.disable()` has turned it off" } else { "It counts objects, not bytes" };
        finding.why = format!(
            "These objects refer to each other, so they outlive the step that made them and wait for Python's cycle \
             collector. {reason}, and let {} pile up.",
            units::bytes((height * share) as u64)
        );
        finding.help = crate::advice::break_cycle(finding.holder.as_deref().unwrap_or_default()).to_owned();
        found.causes.push(cause);
    }
    rate * share
}

#[cfg(test)]
mod tests {
    use leakline_recording::{Garbage, Holder, Investigation, Live, Loop, Process, Stream, Tick};

    use super::*;

    const PER_STEP: i64 = 1 << 20;

    /// The garbage's rate in a loop that grows steadily, with one complete census at step 7, which finds 7 MiB of it.
    fn explained_beside(holders: Vec<Holder>) -> f64 {
        let floor = |step: u64| Live { heap: PER_STEP * step as i64, ..Live::default() };
        let garbage = Some(Garbage { bytes: 7 * PER_STEP, ..Garbage::default() });
        let census = Investigation {
            since: Some(5),
            micros: 7,
            objects: 1,
            complete: true,
            holders,
            garbage,
            ..Default::default()
        };
        let stream = Stream {
            ticks: (0..100).map(|step| Tick { loop_id: 0, micros: step, floor: floor(step), turns: 1 }).collect(),
            loops: [(0, Loop { counts: true, ..Loop::default() })].into(),
            investigations: vec![census],
            ..Stream::default()
        };
        examine(&Probed::new(Process::default(), stream), Space::Host, &mut Found::default())
    }

    #[test]
    fn garbage_explains_only_the_growth_that_no_holder_keeps() {
        let kept = Holder { bytes: 7 * PER_STEP, growth: 2 * PER_STEP, items: 7, items_added: 2, ..Holder::default() };
        assert!(explained_beside(Vec::new()) > 0.9 * PER_STEP as f64);
        assert!(explained_beside(vec![kept]) < 1.0);
    }
}
