//! Budgets for CI: the most that the peak and the growth may be.

use anyhow::{Context, Result, anyhow};
use leakline_report::units::bytes;
use leakline_report::{Report, Verdict};

use crate::output::say;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Budget {
    /// Exit with 1 instead of 0 if the peak is higher than this, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_peak: Option<u64>,
    /// Exit with 1 instead of 0 if leaks keep more than this at each step
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_growth: Option<u64>,
}

pub fn size(text: &str) -> Result<u64> {
    parse_size::parse_size(text).map_err(|_| anyhow!("`{text}` is not a size, such as 500MB or 1.5GiB"))
}

impl Budget {
    /// Takes what the command line has not set from the nearest pyproject.toml.
    pub(crate) fn or_configured(self) -> Result<Self> {
        let configured = std::env::current_dir().map_err(Into::into).and_then(|here| leakline_check::budgets(&here));
        // A file that other tools would refuse too is no reason to keep a program from running.
        let configured =
            configured.inspect_err(|error| say(&format!("{error:#}; no budget is taken from it"))).unwrap_or_default();
        let read = |key: &str, text: Option<String>| {
            text.map(|it| size(&it).with_context(|| format!("bad `{key}` in pyproject.toml"))).transpose()
        };
        Ok(Self {
            max_peak: self.max_peak.or(read("max-peak", configured.max_peak)?),
            max_growth: self.max_growth.or(read("max-growth", configured.max_growth)?),
        })
    }

    pub(crate) fn is_set(self) -> bool {
        self.max_peak.or(self.max_growth).is_some()
    }

    /// A sentence for each budget that is exceeded.
    pub fn excesses(self, report: &Report) -> Vec<String> {
        let over = |what: &str, figure: Option<u64>, most: Option<u64>| {
            let (figure, most) = figure.zip(most).filter(|(figure, most)| figure > most)?;
            Some(format!(
                "{what} is {}, which is {} over the budget of {}.",
                bytes(figure),
                bytes(figure - most),
                bytes(most)
            ))
        };
        let peak = over("The peak", report.headline_bytes(), self.max_peak);
        peak.into_iter().chain(over("The growth at each step", report.bytes_per_step(), self.max_growth)).collect()
    }

    /// A sentence for each budget that the report has no figure for.
    pub(crate) fn unchecked(self, report: &Report) -> Vec<String> {
        let is_unknown = [
            ("peak", self.max_peak.is_some() && report.headline_bytes().is_none()),
            (
                "growth",
                self.max_growth.is_some() && report.bytes_per_step().is_none() && report.verdict != Verdict::Healthy,
            ),
        ];
        is_unknown
            .iter()
            .filter(|it| it.1)
            .map(|(what, _)| format!("The {what} is not known, so its budget was not checked."))
            .collect()
    }
}
