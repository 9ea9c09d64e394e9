//! Splits the growth of resident memory into parts that add up to it.

use leakline_recording::Gauge;
use leakline_report::Ledger;

use crate::job::Job;
use crate::step_loop::Window;

/// A reading in the ledger's parts. Only the difference of two means anything, since counting starts with the probe.
pub(crate) fn parts(gauge: &Gauge) -> Ledger {
    let signed = |bytes: u64| bytes.min(1 << 56) as i64;
    let bounded = |bytes: i64| bytes.clamp(-(1 << 56), 1 << 56);
    let (tensors, python_objects) = (bounded(gauge.live.tensors), bounded(gauge.live.python));
    let (other_heap, free) =
        gauge.malloc.map_or((bounded(gauge.live.heap), 0), |(used, free)| (signed(used) - tensors, signed(free)));
    let other_heap = other_heap + signed(gauge.mapped.1);
    let (shared_memory, file_cache) = (signed(gauge.resident.shared), signed(gauge.resident.file));
    let copied_pages = -signed(gauge.resident.inherited.unwrap_or(0));
    let freed_not_returned = free + bounded(gauge.arenas) - python_objects;
    let anonymous = signed(gauge.resident.anonymous);
    Ledger {
        resident: anonymous + copied_pages + shared_memory + file_cache,
        tensors,
        python_objects,
        other_heap,
        freed_not_returned,
        shared_memory,
        copied_pages,
        file_cache,
        unexplained: anonymous - tensors - python_objects - other_heap - freed_not_returned,
    }
}

/// As `parts`, without what allocators have handed out and nothing has written to, which is not resident.
pub(crate) fn resident_parts(gauge: &Gauge) -> Ledger {
    let mut parts = parts(gauge);
    let mut allocated = [&mut parts.other_heap, &mut parts.tensors, &mut parts.freed_not_returned];
    allocated.sort_by_key(|bytes| std::cmp::Reverse(**bytes));
    for bytes in allocated {
        let unwritten = (-parts.unexplained).clamp(0, (*bytes).max(0));
        *bytes -= unwritten;
        parts.unexplained += unwritten;
    }
    parts
}

fn combine(one: &Ledger, other: &Ledger, with: impl Fn(i64, i64) -> i64) -> Ledger {
    Ledger {
        resident: with(one.resident, other.resident),
        tensors: with(one.tensors, other.tensors),
        python_objects: with(one.python_objects, other.python_objects),
        other_heap: with(one.other_heap, other.other_heap),
        freed_not_returned: with(one.freed_not_returned, other.freed_not_returned),
        shared_memory: with(one.shared_memory, other.shared_memory),
        copied_pages: with(one.copied_pages, other.copied_pages),
        file_cache: with(one.file_cache, other.file_cache),
        unexplained: with(one.unexplained, other.unexplained),
    }
}

/// The growth of every process over the steps of the process that it serves. `steps` narrows it to some of those.
pub(crate) fn of(job: &Job, steps: (f64, f64)) -> Option<Ledger> {
    let mut sum: Option<Ledger> = None;
    for process in &job.processes {
        let served = job.served_by(process);
        let main = served.unwrap_or(process);
        let warm = process.loops.iter().filter(|it| it.turns > 1).map(|it| it.window().from).min();
        let mut gauges = process.gauges(Window { from: warm.unwrap_or(u64::MAX), ..process.active() });
        gauges.retain(|gauge| (steps.0..=steps.1).contains(&main.step_at(gauge.micros).floor()));
        // A worker that has ended has given everything back.
        let lasted = served.is_none() || main.step_at(process.active().to) >= 0.75 * steps.1.min(main.steps as f64);
        let (true, [first, .., last]) = (lasted, &gauges[..]) else { continue };
        let mut growth = combine(&parts(last), &parts(first), |last, first| last - first);
        if served.is_some() {
            // A worker maps the same batches and the same files as the process that it serves, and they count once.
            growth.resident -= std::mem::take(&mut growth.shared_memory) + std::mem::take(&mut growth.file_cache);
        }
        sum = Some(combine(&sum.unwrap_or_default(), &growth, i64::saturating_add));
    }
    sum
}
