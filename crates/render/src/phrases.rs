//! The sentences that all formats share. They come back unescaped, with code in backticks.

use leakline_report::units::{about, bytes, count, duration, plural, signed_bytes};
use leakline_report::{
    Cleared, Device, Finding, Forecast, Hop, Kind, LargeHolder, Ledger, Location, Note, Report, Round, Verdict,
};

pub(crate) const DEVICE_FIGURES: &str = "Allocated is in live tensors. Reserved adds PyTorch's cache of free blocks. \
    Peak is the most ever allocated, so it never falls. Only allocated memory that keeps rising is a leak.";

pub(crate) fn change_word(status: crate::Status, later_verdict: Verdict) -> &'static str {
    match status {
        crate::Status::New => "new",
        crate::Status::StillThere => "still there",
        crate::Status::Gone if later_verdict == Verdict::Inconclusive => "not seen",
        crate::Status::Gone => "gone",
    }
}

pub(crate) fn verdict_word(verdict: Verdict) -> &'static str {
    if verdict == Verdict::OutOfMemory { "out of memory" } else { verdict.name() }
}

pub(crate) fn finding_word(finding: &Finding, verdict: Verdict) -> &'static str {
    match (verdict, finding.kind) {
        _ if finding.is_likely => "likely leak",
        (Verdict::OutOfMemory, _) => "out of memory",
        (Verdict::Healthy, _) => "held for nothing",
        (_, Kind::Peak) => "peak",
        _ => "leak",
    }
}

/// Whether the finding was made from source alone, with nothing measured.
pub(crate) fn is_static(finding: &Finding) -> bool {
    finding.rule.is_some() && finding.memory.is_none() && finding.bytes_per_step.is_none()
}

/// Whether the report is one of `leakline check`.
pub(crate) fn is_lint(report: &Report) -> bool {
    if report.findings.is_empty() {
        !report.likely.is_empty() || report.steps.is_none() && report.notes.iter().any(|note| note.rule.is_some())
    } else {
        report.findings.iter().all(is_static)
    }
}

/// "leakline 0.1.0", "torch 2.11".
pub(crate) fn versions(report: &Report) -> Vec<String> {
    report.versions.iter().map(|(name, version)| format!("{name} {version}")).collect()
}

pub(crate) fn title(finding: &Finding) -> String {
    let memory = finding.memory.as_ref().map_or("memory".to_owned(), |memory| format!("{memory} memory"));
    match finding.bytes_per_step {
        _ if !finding.title.is_empty() => finding.title.clone(),
        Some(rate) => format!("{memory} grows {} per step", bytes(rate)),
        None => format!("{memory} is kept"),
    }
}

/// The title, and where the growth will end.
pub(crate) fn headline(finding: &Finding) -> String {
    outlook(finding).map_or_else(|| title(finding), |outlook| format!("{}; {outlook}", title(finding)))
}

/// A forecast wins over a ceiling, since both are given only when the ceiling does not fit.
pub fn outlook(finding: &Finding) -> Option<String> {
    let forecast = finding.forecast.as_ref().and_then(|forecast| {
        let limit = match forecast.limit.as_str() {
            limit if limit.is_empty() || Some(limit) == finding.memory.as_deref() => "full".to_owned(),
            limit if limit.ends_with("limit") => format!("reaches {limit}"),
            limit => format!("{limit} is full"),
        };
        match forecast.steps_left {
            Some(0) => Some(format!("{limit} now")),
            _ => Some(format!("{limit} in about {}", time_left(forecast, finding.per.as_ref())?)),
        }
    });
    forecast.or_else(|| finding.ceiling_bytes.map(|ceiling| format!("levels off at {}", bytes(ceiling))))
}

/// "25,000 steps (41 min)".
fn time_left(forecast: &Forecast, round: Option<&Round>) -> Option<String> {
    let time = forecast.seconds_left.filter(|seconds| seconds.is_finite() && *seconds >= 0.0).map(duration);
    let (unit, each) = round.map_or(("step", 1.0), |round| (&round.unit, round.steps.max(1.0)));
    let rounds = forecast.steps_left.map(|steps| (steps as f64 / each).ceil() as u64);
    let steps = rounds.map(|rounds| format!("{} {unit}{}", about(rounds), if rounds == 1 { "" } else { "s" }));
    match (steps, time) {
        (Some(steps), Some(time)) => Some(format!("{steps} ({time})")),
        (steps, time) => steps.or(time),
    }
}

/// "model.py:19 in Encoder.forward", or with a column "model.py:19:13", which editors open.
pub(crate) fn place(location: &Location) -> String {
    let column = location.column.map(|column| format!(":{column}")).unwrap_or_default();
    let function = location.function.as_ref().filter(|name| !name.is_empty() && *name != "<module>");
    let function = function.map(|name| format!(" in {name}")).unwrap_or_default();
    if location.line == 0 { format!("{}{function}", location.file) } else { format!("{location}{column}{function}") }
}

/// The finding's other lines, each under its label.
pub(crate) fn related_lines(finding: &Finding) -> impl Iterator<Item = (&'static str, &Location)> {
    let inner = if finding.kind == Kind::Cycle { "closed in" } else { "kept in" };
    let lines =
        [("called by", &finding.called_from), (inner, &finding.library_location), ("allocated", &finding.allocated_at)];
    let handler = finding.per.as_ref().map(|round| ("handler", &round.handler));
    lines.into_iter().chain(handler).filter_map(|(label, location)| Some((label, location.as_ref()?)))
}

pub(crate) fn same_line(one: &Location, other: &Location) -> bool {
    (&one.file, one.cell, one.line) == (&other.file, other.cell, other.line)
}

/// The holder hop by hop, from the path if there is one.
pub(crate) fn hops(finding: &Finding) -> Vec<Hop> {
    match &finding.holder {
        Some(holder) if finding.path.is_empty() && !holder.is_empty() => {
            vec![Hop { name: holder.clone(), ..Hop::default() }]
        }
        _ => finding.path.clone(),
    }
}

/// The label "proven" or "unproven", and the sentence that goes with it.
pub(crate) fn proof(finding: &Finding) -> Option<(&'static str, String)> {
    match (finding.proven_bytes, finding.proof.clone()) {
        (Some(freed), proof) => {
            Some(("proven", proof.unwrap_or_else(|| format!("releasing it frees {}", bytes(freed)))))
        }
        (None, reason) => Some(("unproven", reason?)),
    }
}

/// "2 DataLoader workers; ranks 0-3, 7".
pub fn whereabouts(finding: &Finding) -> Option<String> {
    let process = finding.process.clone().filter(|process| !process.is_empty());
    match (process, ranks(&finding.ranks)) {
        (Some(process), Some(ranks)) if !process.contains(&ranks) => Some(format!("{process}; {ranks}")),
        (process, ranks) => process.or(ranks),
    }
}

fn ranks(ranks: &[u32]) -> Option<String> {
    let mut sorted = ranks.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    let runs = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if sorted.len() == 1 { "rank" } else { "ranks" };
    (!sorted.is_empty()).then(|| format!("{noun} {}", listed(&runs.collect::<Vec<_>>(), 8)))
}

/// "a, b, c and 4 more".
fn listed(items: &[String], most: usize) -> String {
    match items.len().checked_sub(most) {
        Some(hidden @ 2..) => format!("{} and {} more", items[..most].join(", "), count(hidden as u64)),
        _ => items.join(", "),
    }
}

/// What is cleared of suspicion under "not it", and what is not under "involved".
pub(crate) fn suspects(cleared: &Cleared) -> Vec<(&'static str, String)> {
    let (growing, flat): (Vec<_>, Vec<_>) = cleared.libraries.iter().partition(|library| library.bytes_per_step > 0);
    let calls = |helps: bool| {
        let calls = [("`gc.collect()`", cleared.gc_collect_helps), ("`empty_cache()`", cleared.empty_cache_helps)];
        calls.iter().filter(|call| call.1 == Some(helps)).map(|call| call.0).collect::<Vec<_>>().join(" and ")
    };
    let flat = listed(&flat.iter().map(|library| library.name.clone()).collect::<Vec<_>>(), 12);
    let growing =
        growing.iter().map(|library| format!("{} ({} per step)", library.name, bytes(library.bytes_per_step)));
    let sentences = |parts: [(String, &str); 2]| {
        let said = parts.iter().filter(|part| !part.0.is_empty()).map(|(subject, rest)| format!("{subject} {rest}"));
        said.collect::<Vec<_>>().join(" ")
    };
    let involved =
        [(listed(&growing.collect::<Vec<_>>(), 4), "allocated what grows."), (calls(true), "would free memory here.")];
    let not_it = [(flat, "(no growth)."), (calls(false), "cannot free this.")];
    [("not it", sentences(not_it)), ("involved", sentences(involved))]
        .into_iter()
        .filter(|row| !row.1.is_empty())
        .collect()
}

/// The parts that make up at least 2% of the largest figure, largest first, and always the unexplained rest, last.
pub(crate) fn ledger_parts(ledger: &Ledger) -> Vec<(&'static str, i64)> {
    let [explained @ .., unexplained] = ledger.parts();
    let largest = explained.iter().map(|part| part.1.unsigned_abs()).fold(ledger.resident.unsigned_abs(), u64::max);
    let mut parts: Vec<_> = explained.into_iter().filter(|part| part.1.unsigned_abs() > largest / 50).collect();
    parts.sort_by_key(|part| std::cmp::Reverse(part.1));
    parts.push(unexplained);
    parts
}

pub(crate) fn ledger(ledger: &Ledger) -> String {
    let parts: Vec<_> =
        ledger_parts(ledger).iter().map(|(name, amount)| format!("{name} {}", signed_bytes(*amount))).collect();
    format!("resident {} = {}", signed_bytes(ledger.resident), parts.join(", "))
}

/// A header row and a row for each of the `most` fullest devices, without the columns that none of them has.
pub(crate) fn device_table(devices: &[Device], most: usize) -> Vec<Vec<String>> {
    const HEADERS: [&str; 5] = ["allocated", "reserved", "peak", "outside PyTorch", "capacity"];
    let figures = |d: &Device| [Some(d.allocated), Some(d.reserved), d.peak, d.outside_pytorch, d.capacity];

    let mut shown: Vec<&Device> = devices.iter().collect();
    if shown.len() > most {
        shown.sort_by_key(|device| std::cmp::Reverse(device.allocated));
        shown.truncate(most);
    }
    let known: Vec<usize> = (0..HEADERS.len()).filter(|&at| shown.iter().any(|d| figures(d)[at].is_some())).collect();
    let header = std::iter::once("").chain(known.iter().map(|&at| HEADERS[at])).map(str::to_owned).collect();
    let rows = shown.iter().map(|device| {
        let name = device.rank.map_or(device.name.clone(), |rank| format!("rank {rank} {}", device.name));
        let cells = known.iter().map(|&at| figures(device)[at].map_or("-".to_owned(), bytes));
        std::iter::once(name).chain(cells).collect()
    });
    std::iter::once(header).chain(rows).collect()
}

/// "cuda:0: allocated 1.2 GiB, reserved 2.0 GiB", for where a table does not fit.
pub(crate) fn device_lines(devices: &[Device], most: usize) -> Vec<String> {
    let table = device_table(devices, most);
    let line = |row: &Vec<String>| {
        let known = table[0].iter().zip(row).skip(1).filter(|(_, figure)| *figure != "-");
        let figures: Vec<_> = known.map(|(name, figure)| format!("{name} {figure}")).collect();
        format!("{}: {}", row[0], figures.join(", "))
    };
    table[1..].iter().map(line).collect()
}

pub(crate) fn note(note: &Note) -> String {
    note.location.as_ref().map_or_else(|| note.text.clone(), |location| format!("{} ({location})", note.text))
}

/// "and 3 more findings", when only `shown` of `total` are listed.
pub(crate) fn left_out(total: usize, shown: usize, noun: &str) -> Option<String> {
    let hidden = total.checked_sub(shown).filter(|hidden| *hidden > 0)?;
    Some(format!("and {}", plural(hidden as u64, &format!("more {noun}"))))
}

/// What a large holder is, and where: "list of 4,000, in rank 1".
pub fn large_holder(holder: &LargeHolder) -> String {
    let what = Some(holder.what.clone()).filter(|what| !what.is_empty());
    what.into_iter()
        .chain(holder.process.as_ref().map(|process| format!("in {process}")))
        .collect::<Vec<_>>()
        .join(", ")
}
