//! Reads the archives that `corpus/score.py` makes, and judges a report as that script does.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use leakline_diagnose::{Job, Settings, diagnose};
use leakline_recording::Stream;
use leakline_report::{Report, Verdict};
use rayon::prelude::*;
use serde::Deserialize;

const RATE_TOLERANCE: f64 = 1.5;
const CLOSE_TOLERANCE: f64 = 1.1;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Answer {
    pub(crate) verdict: Verdict,
    lines: Vec<String>,
    pub(crate) holder: String,
    bytes_per_step: Option<u64>,
    findings: Option<usize>,
    rates: Vec<u64>,
    never_says: Vec<String>,
    says: Vec<String>,
}

pub(crate) struct Stored {
    pub(crate) archive: String,
    pub(crate) name: String,
    pub(crate) answer: Answer,
    pub(crate) streams: Vec<Stream>,
    pub(crate) job: Job,
}

/// `CORPUS` names another folder of archives.
pub(crate) static ALL: LazyLock<Vec<Stored>> = LazyLock::new(|| {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../corpus/recordings");
    let folder = std::env::var_os("CORPUS").map_or_else(own, PathBuf::from);
    let mut archives: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    archives.sort();
    archives.par_iter().flat_map_iter(|archive| read(archive)).collect()
});

fn read(path: &Path) -> Vec<Stored> {
    let mut runs: BTreeMap<String, (Answer, Vec<Stream>)> = BTreeMap::new();
    for entry in tar::Archive::new(liblzma::read::XzDecoder::new(File::open(path).unwrap())).entries().unwrap() {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        let file = entry.path().unwrap();
        let (answer, streams) = runs.entry(file.parent().unwrap().display().to_string()).or_default();
        if file.ends_with("answer.json") {
            *answer = serde_json::from_slice(&bytes).unwrap();
        } else {
            streams.push(Stream::parse(&bytes, &file).unwrap());
        }
    }
    let archive = path.file_prefix().unwrap().display().to_string();
    let stored = |(name, (answer, streams)): (String, (Answer, Vec<Stream>))| Stored {
        archive: archive.clone(),
        name,
        answer,
        job: Job::of(streams.clone()),
        streams,
    };
    runs.into_iter().map(stored).collect()
}

pub(crate) fn report(job: &Job, settings: &Settings) -> Report {
    diagnose(job, settings, &|_, _| false)
}

pub(crate) fn is_near(rate: Option<u64>, expected: u64, tolerance: f64) -> bool {
    (1.0 / tolerance..=tolerance).contains(&(rate.unwrap_or(0) as f64 / expected as f64))
}

impl Answer {
    /// What the report gets wrong.
    pub(crate) fn faults(&self, report: &Report) -> Vec<&'static str> {
        if report.verdict != self.verdict {
            return vec!["verdict"];
        }
        let text = serde_json::to_string(&(&report.findings, &report.notes, &report.summary)).unwrap();
        let is_said = |words: &String| text.contains(words);
        let mut checks = vec![("words", self.says.iter().all(is_said) && !self.never_says.iter().any(is_said))];
        if let Some(top) = report.findings.first() {
            let place = top.location.as_ref().map(|it| format!("/{it}")).unwrap_or_default();
            let holder = regex_lite::Regex::new(&self.holder).unwrap();
            let mut rates = report.findings.iter().zip(&self.rates);
            checks.extend([
                ("line", self.lines.is_empty() || self.lines.iter().any(|line| place.ends_with(&format!("/{line}")))),
                ("holder", holder.is_match(top.holder.as_deref().unwrap_or_default())),
                ("count", self.findings.is_none_or(|count| count == report.findings.len())),
                ("rate", self.bytes_per_step.is_none_or(|rate| is_near(top.bytes_per_step, rate, RATE_TOLERANCE))),
                ("rates", rates.all(|(finding, &rate)| is_near(finding.bytes_per_step, rate, CLOSE_TOLERANCE))),
            ]);
        }
        checks.into_iter().filter(|(_, holds)| !holds).map(|(name, _)| name).collect()
    }
}
