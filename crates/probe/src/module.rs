//! `leakline._probe`: the extension module, which is all of leakline that a recorded process loads.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use leakline_heap::Question;
use leakline_runtime::{logging, os, python};
use leakline_steps::classify::Origins;
use leakline_system::attachment::{self, Answer, Visit};
use leakline_system::settings::{self, Settings};
use leakline_system::usage;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::options::Options;
use crate::probe::Probe;
use crate::uncaught::Uncaught;

static PROBE: Probe = Probe::new();

fn failed(error: impl std::fmt::Display) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// Starts the probe: in `folder`, or with none as `leakline run` has asked.
#[pyfunction]
#[pyo3(pass_module)]
fn start(module: &Bound<'_, PyModule>, folder: Option<PathBuf>) -> PyResult<()> {
    let parent = std::os::unix::process::parent_id();
    let is_spawned = folder.is_none() && usage::variable(parent, settings::VARIABLE).is_some();
    let is_late = folder.is_some();
    let settings = match folder {
        Some(folder) => Settings::new(folder, settings::launch_name()),
        None => serde_json::from_str(&std::env::var(settings::VARIABLE).map_err(failed)?).map_err(failed)?,
    };
    // The program's own use comes before a guest's.
    PROBE.dismiss(module.py(), |_| true);
    PROBE.start(module.py(), Options { is_spawned, is_late, ..prepare(module, settings)? }).map_err(failed)
}

/// Does what `leakline attach` asks, given as JSON. An error here is one that the caller is to pass on as the answer.
///
/// The collector is off until the last Python object has been made.
#[pyfunction]
#[pyo3(pass_module)]
fn visit(module: &Bound<'_, PyModule>, request: &str, resume_collecting: &Bound<'_, PyAny>) -> PyResult<()> {
    let (py, Visit { settings, ticket, beginning }) = (module.py(), serde_json::from_str(request).map_err(failed)?);
    let folder = settings.folder.clone();
    let agree = || attachment::answer(&folder, Answer { ticket, refusal: None });
    os::never_unwound(|| {
        // It may have waited for the GIL for longer than leakline did.
        let is_wanted = beginning.is_some() && attachment::is_wanted(&folder);
        let options = is_wanted.then(|| prepare(module, settings)).transpose()?;
        resume_collecting.call0()?;
        match (beginning, options) {
            (Some(_), None) => {}
            (Some(beginning), Some(options)) => {
                PROBE
                    .attach(py, &Options { is_attached: true, is_late: true, ..options }, beginning)
                    .map_err(failed)?;
                agree()?;
                if beginning.holders > 0 {
                    PROBE.record_largest(py, beginning.holders);
                }
            }
            (None, _) => {
                PROBE.wind_up(py, &folder);
                agree()?;
            }
        }
        Ok(())
    })
}

/// Learns what Python knows of itself, and has it tell the probe of forks and of its exit.
fn prepare(module: &Bound<'_, PyModule>, settings: Settings) -> PyResult<Options> {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    logging::start();
    let py = module.py();
    let (sys, opcode) = (py.import("sys")?, py.import("opcode")?);
    // From Python 3.15 on, it is no `dict`.
    let opcodes: BTreeMap<String, u16> = py.get_type::<PyDict>().call1((opcode.getattr("opmap")?,))?.extract()?;
    python::examine(py, &Vec::from_iter(opcodes)).map_err(failed)?;
    if !IS_REGISTERED.swap(true, Relaxed) {
        let handlers = [
            ("before", wrap_pyfunction!(before_fork, module)?),
            ("after_in_child", wrap_pyfunction!(after_fork, module)?),
        ];
        py.import("posix")?.call_method("register_at_fork", (), Some(&handlers.into_py_dict(py)?))?;
        py.import("atexit")?.call_method1("register", (wrap_pyfunction!(at_exit, module)?,))?;
    }
    let words: Vec<PathBuf> = sys.getattr("argv").and_then(|words| words.extract()).unwrap_or_default();
    // multiprocessing starts its children with a text of its own.
    let runs_text =
        words.first().is_some_and(|it| it == "-c") && !words.iter().any(|it| it == "--multiprocessing-fork");
    let Settings { folder, launch, launched, stop_after, stop_dead, main_package } = settings;
    let (standard_library, own_folder) = (folder_of(&opcode)?, folder_of(module)?);
    let origins = Origins { standard_library, own_folder, runs_text, main_package, ..Origins::default() };
    let python_version = Python::version_str().split(' ').next().unwrap_or_default().to_owned();
    Ok(Options { folder, launch, launched, origins, stop_after, stop_dead, python_version, ..Options::default() })
}

/// With its final slash, and U+FFFD for each byte that is not UTF-8, as the probe reads the names of files.
fn folder_of(module: &Bound<'_, PyModule>) -> PyResult<String> {
    let file: PathBuf = module.getattr("__file__")?.extract()?;
    let folder = file.parent().unwrap_or(Path::new("")).join("");
    let chunks = folder.as_os_str().as_encoded_bytes().utf8_chunks();
    Ok(chunks.map(|chunk| chunk.valid().to_owned() + &"\u{fffd}".repeat(chunk.invalid().len())).collect())
}

/// Whether it runs for the program itself, or for `leakline run`.
#[pyfunction]
fn is_running() -> bool {
    PROBE.employer().is_some_and(|employer| !employer.is_attached)
}

#[pyfunction]
fn finish(py: Python<'_>) {
    PROBE.finish(py, None);
}

#[pyfunction]
fn at_exit(py: Python<'_>) {
    PROBE.finish(py, Uncaught::last(py));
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

/// The path of this process's stream.
#[pyfunction]
fn close_window(py: Python<'_>) -> PyResult<OsString> {
    PROBE.close_window(py).map(OsString::from).ok_or_else(|| failed("leakline has stopped"))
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

#[pymodule]
mod _probe {
    #[pymodule_export]
    use super::{close_window, finish, holders, is_running, open_window, start, step, visit, why};
}
