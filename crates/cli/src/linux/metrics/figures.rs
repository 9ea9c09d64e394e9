//! What the metrics file says. Its names and labels are a public contract: add to them, and never change them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};
use std::time::SystemTime;

use leakline_render::visible;
use leakline_report::{Report, Verdict};

use crate::host::interim::Interim;

/// How every such file begins.
pub(super) const FIRST_WORDS: &str = "# HELP leakline_verdict ";
const VERDICTS: [Verdict; 4] = [Verdict::Leak, Verdict::Healthy, Verdict::OutOfMemory, Verdict::Inconclusive];
/// Each is a series of its own in Prometheus.
const MOST_FINDINGS: usize = 5;

#[derive(Default, PartialEq)]
pub(crate) struct Figures {
    verdict: Verdict,
    /// By memory, as the next is.
    bytes_per_second: BTreeMap<String, f64>,
    seconds_left: BTreeMap<String, f64>,
    findings: BTreeSet<Named>,
}

/// What is not known is empty, which Prometheus takes for a label that is not there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Named {
    memory: String,
    kind: &'static str,
    holder: String,
    location: String,
}

impl Figures {
    pub(crate) fn of(report: &Report) -> Self {
        let mut figures = Self { verdict: report.verdict, ..Self::default() };
        for (at, finding) in report.findings.iter().enumerate() {
            let memory = finding.memory.clone().unwrap_or_default();
            if let Some(rate) = finding.bytes_per_second.filter(|rate| rate.is_finite()) {
                *figures.bytes_per_second.entry(memory.clone()).or_default() += rate;
            }
            if let Some(left) = finding.forecast.as_ref().and_then(|it| it.seconds_left).filter(|it| it.is_finite()) {
                let least = figures.seconds_left.entry(memory.clone()).or_insert(left);
                *least = least.min(left);
            }
            figures.findings.extend((at < MOST_FINDINGS).then(|| Named {
                memory,
                kind: finding.kind.name(),
                holder: finding.holder.clone().unwrap_or_default(),
                location: finding.location.as_ref().map(ToString::to_string).unwrap_or_default(),
            }));
        }
        figures
    }

    /// An alert may be on any figure, so a tentative leak has none.
    pub(crate) fn so_far(interim: &Interim) -> Self {
        if interim.is_tentative { Self::default() } else { Self::of(&interim.report) }
    }

    pub(super) fn text(&self, name: &str, is_watching: bool, now: SystemTime) -> String {
        let mut page = Page { name, text: String::new() };
        page.gauge(
            "leakline_verdict",
            "1 for the verdict so far, and 0 for the others.",
            VERDICTS.map(|verdict| sample(&[("verdict", verdict.name())], u8::from(verdict == self.verdict))),
        );
        page.gauge(
            "leakline_growth_bytes_per_second",
            "How fast leaks fill a memory.",
            self.bytes_per_second.iter().map(|(memory, rate)| sample(&[("memory", memory)], rate.ceil())),
        );
        page.gauge(
            "leakline_time_left_seconds",
            "The time until a leak in a memory reaches the nearest limit.",
            self.seconds_left.iter().map(|(memory, left)| sample(&[("memory", memory)], left.round())),
        );
        page.gauge(
            "leakline_finding_info",
            "The holder and the line of each of the largest findings.",
            self.findings.iter().map(|Named { memory, kind, holder, location }| {
                sample(&[("memory", memory), ("kind", kind), ("holder", holder), ("location", location)], 1)
            }),
        );
        page.gauge(
            "leakline_watching",
            "1 while leakline keeps this file current, and 0 once it is final.",
            [sample(&[], u8::from(is_watching))],
        );
        page.gauge(
            "leakline_updated_timestamp_seconds",
            "When this file was written.",
            now.duration_since(SystemTime::UNIX_EPOCH).map(|time| sample(&[], time.as_secs())),
        );
        page.text
    }
}

struct Page<'a> {
    name: &'a str,
    text: String,
}

struct Sample {
    /// Each with a comma before it.
    labels: String,
    value: String,
}

impl Page<'_> {
    fn gauge(&mut self, metric: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        for (at, Sample { labels, value }) in samples.into_iter().enumerate() {
            if at == 0 {
                let _ = writeln!(self.text, "# HELP {metric} {help}\n# TYPE {metric} gauge");
            }
            let _ = writeln!(self.text, "{metric}{{name={}{labels}}} {value}", quoted(self.name));
        }
    }
}

fn sample(labels: &[(&str, &str)], value: impl Display) -> Sample {
    let known = labels.iter().filter(|(_, text)| !text.is_empty());
    let labels: Vec<_> = known.map(|(label, text)| format!(",{label}={}", quoted(text))).collect();
    Sample { labels: labels.concat(), value: value.to_string() }
}

/// Control characters are spelt out first, since a label ends up in messages.
fn quoted(text: &str) -> String {
    format!("\"{}\"", visible(text).replace('\\', "\\\\").replace('"', "\\\""))
}
