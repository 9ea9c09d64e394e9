//! `leakline._native`: the command and the reports, for the Python package to call.

#[cfg(target_os = "linux")]
mod window;

use std::ffi::OsString;
use std::path::PathBuf;

use leakline_cli::budget::{self, Budget};
use leakline_render::Style;
use leakline_report::{Report, units};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

fn failed(error: impl std::fmt::Display) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 passes owned arguments")]
fn main(words: Vec<OsString>, python: PathBuf, boot: PathBuf) -> i32 {
    leakline_cli::main(&words, &leakline_cli::Installation { python, boot })
}

#[pyfunction]
fn render(report: &str, form: &str) -> PyResult<String> {
    let report: Report = serde_json::from_str(report).map_err(failed)?;
    Ok(match form {
        "text" => leakline_render::terminal(&report, Style::default()),
        "peak" => leakline_render::terminal_with_peak(&report, Style::default()),
        "markdown" => leakline_render::markdown(&report, std::env::home_dir().as_deref()),
        "page" => leakline_render::html(&report),
        "fragment" => leakline_render::html_fragment(&report),
        _ => return Err(PyValueError::new_err(format!("no such form: {form}"))),
    })
}

/// A size as a budget has it: a number of bytes, or text such as `2GiB`.
#[pyfunction]
fn size(text: &str) -> PyResult<u64> {
    budget::size(text).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// A sentence for each budget that the report exceeds.
#[pyfunction]
fn excesses(report: &str, max_peak: Option<u64>, max_growth: Option<u64>) -> PyResult<Vec<String>> {
    Ok(Budget { max_peak, max_growth }.excesses(&serde_json::from_str(report).map_err(failed)?))
}

/// One line of text for a holder.
#[pyfunction]
fn holder_line(path: &str, detail: &str, bytes: u64) -> String {
    leakline_render::visible(&format!(
        "{:>9}  {path}{}",
        units::bytes(bytes),
        if detail.is_empty() { String::new() } else { format!(" ({detail})") }
    ))
}

#[pymodule]
mod _native {
    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use super::window::diagnose;
    #[pymodule_export]
    use super::{excesses, holder_line, main, render, size};
}
