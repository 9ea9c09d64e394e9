//! `leakline._native`: the command and the probe, for the Python package to call.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use leakline_cli::budget::{self, Budget};
use leakline_cli::settings::{self, Settings};
use leakline_diagnose::Job;
use leakline_probe::{self as probe, Options, Origins, Probe, Question, Raised, Uncaught};
use leakline_recording::{Frame, Stream, folder};
use leakline_render::Style;
use leakline_report::{Report, units};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;

#[global_allocator]
static ALLOCATOR: probe::Uncounted = probe::Uncounted;
static PROBE: Probe = Probe::new();

/// What Python knows of itself.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Interpreter {
    version: String,
    opcodes: Vec<(String, u16)>,
    standard_library: String,
    own_folder: String,
    runs_text: bool,
}

fn failed(error: impl std::fmt::Display) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 passes owned arguments")]
fn main(words: Vec<OsString>, python: PathBuf, boot: PathBuf) -> i32 {
    leakline_cli::main(&words, &leakline_cli::Installation { python, boot })
}

/// Starts the probe: in `folder`, or with none as `leakline run` has asked.
#[pyfunction]
fn start(py: Python<'_>, interpreter: Interpreter, folder: Option<PathBuf>) -> PyResult<()> {
    probe::logging::start();
    let parent = std::os::unix::process::parent_id();
    let is_spawned = folder.is_none() && leakline_system::usage::variable(parent, settings::VARIABLE).is_some();
    let settings = match folder {
        Some(folder) => Settings::new(folder, settings::launch_name()),
        None => serde_json::from_str(&std::env::var(settings::VARIABLE).map_err(failed)?).map_err(failed)?,
    };
    let Interpreter { version, opcodes, standard_library, own_folder, runs_text } = interpreter;
    probe::examine_interpreter(py, &opcodes).map_err(failed)?;
    let Settings { folder, launch, launched, stop_after, stop_dead, main_package } = settings;
    let origins = Origins { standard_library, own_folder, runs_text, main_package, ..Origins::default() };
    PROBE
        .start(
            py,
            Options { folder, launch, launched, origins, stop_after, stop_dead, is_spawned, python_version: version },
        )
        .map_err(failed)
}

#[pyfunction]
fn is_running() -> bool {
    PROBE.is_running()
}

/// It may have characters that are not Unicode.
type Text<'py> = Bound<'py, PyString>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct RaisedInPython<'py> {
    classes: Vec<Text<'py>>,
    message: Text<'py>,
    /// Each frame's file, line and function.
    traceback: Vec<(Text<'py>, u32, Text<'py>)>,
}

#[pyfunction]
fn finish<'py>(py: Python<'py>, exception: Option<String>, chain: Vec<RaisedInPython<'py>>) {
    let text = |string: Text<'_>| string.to_string_lossy().into_owned();
    let frame = |(file, line, function)| Frame { file: text(file), line, function: text(function), ..Frame::default() };
    let raised = |it: RaisedInPython<'py>| Raised {
        classes: it.classes.into_iter().map(text).collect(),
        message: text(it.message),
        traceback: it.traceback.into_iter().map(frame).collect(),
    };
    PROBE.finish(py, exception.map(|name| Uncaught { name, chain: chain.into_iter().map(raised).collect() }));
}

#[pyfunction]
fn before_fork(py: Python<'_>) {
    PROBE.before_fork(py);
}

/// A child that cannot be recorded just runs: the parent meets the same trouble, and says so once.
#[pyfunction]
fn after_fork(py: Python<'_>) {
    let _ = PROBE.after_fork(py);
}

#[pyfunction]
fn step(py: Python<'_>) {
    PROBE.step(py);
}

#[pyfunction]
fn open_window(py: Python<'_>) -> u64 {
    PROBE.open_window(py)
}

/// The report, as JSON, on this process and its children since `start`. `cells` gives each notebook cell's name and
/// lines by the file name that its code was compiled under.
#[pyfunction]
#[expect(clippy::needless_pass_by_value, reason = "PyO3 passes owned arguments")]
fn close_window(py: Python<'_>, start: u64, cells: HashMap<String, (String, Vec<String>)>) -> PyResult<String> {
    let own = PROBE.close_window(py).ok_or_else(|| failed("leakline has stopped"))?;
    let age = Duration::from_micros(probe::micros().saturating_sub(start));
    let paths = folder::recent_family(&own, std::process::id(), age).map_err(failed)?;
    let streams = paths.iter().filter_map(|path| Stream::read(path).ok()).map(|mut stream| {
        stream.keep_since(start);
        stream
    });
    let mut report = leakline_cli::diagnose(&Job::of(streams));
    for location in report.locations_mut() {
        let cell = cells.iter().find(|(file, _)| file.ends_with(&location.file));
        if let Some((_, (name, lines))) = cell {
            location.source =
                lines.get((location.line as usize).wrapping_sub(1)).map(|line| line.trim_end().to_owned());
            location.file.clone_from(name);
        }
    }
    serde_json::to_string(&report).map_err(failed)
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

/// Path, what it is, bytes, and the statement that releases it with the reason for it.
type Holder = (String, String, u64, Option<String>, Option<String>);

fn answer(py: Python<'_>, question: Question) -> PyResult<Vec<Holder>> {
    let held = PROBE.ask(py, question).map_err(failed)?;
    Ok(held.into_iter().map(|it| (it.path, it.detail, it.bytes, it.release, it.trap)).collect())
}

#[pyfunction]
fn holders(py: Python<'_>, count: usize) -> PyResult<Vec<Holder>> {
    answer(py, Question::Largest(count))
}

#[pyfunction]
fn why(py: Python<'_>, address: usize) -> PyResult<Vec<Holder>> {
    answer(py, Question::Why(address))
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
    #[pymodule_export]
    use super::{
        after_fork, before_fork, close_window, excesses, finish, holder_line, holders, is_running, main, open_window,
        render, size, start, step, why,
    };
}
