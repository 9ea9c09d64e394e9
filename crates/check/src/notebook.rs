//! The code cells of a Jupyter notebook, joined into one program.

use anyhow::{Context, Result};
use serde::Deserialize;

/// Cell magics whose body is ordinary Python.
const PYTHON_CELL_MAGICS: &[&str] = &["time", "timeit", "capture", "prun", "debug", "leakline"];

#[derive(Deserialize)]
struct Notebook {
    cells: Vec<RawCell>,
    metadata: Option<Metadata>,
}

/// The rest is skipped unread: a widget's state may hold text that is not Unicode.
#[derive(Deserialize)]
struct Metadata {
    kernelspec: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct RawCell {
    cell_type: CellType,
    source: Option<Lines>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum CellType {
    Code,
    Markdown,
    Raw,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Lines {
    Joined(String),
    Split(Vec<String>),
}

/// Each Python cell's number, counted from 1 over all cells, and its code. Line numbers are preserved.
pub(crate) fn code_cells(json: String) -> Result<Vec<(u32, String)>> {
    // Python writes `NaN` and `Infinity`, which are not JSON, into outputs and widgets' state.
    let mut json = json.into_bytes();
    python_json_read_adapter::translate_slice(&mut json);
    let notebook: Notebook = serde_json::from_slice(&json).context("it is not a Jupyter notebook of format 4")?;
    let kernel = notebook.metadata.and_then(|metadata| metadata.kernelspec).unwrap_or_default();
    let language = kernel["language"].as_str();
    if language.is_some_and(|language| !language.to_lowercase().contains("python")) {
        return Ok(Vec::new());
    }
    let code = |(number, cell): (u32, RawCell)| {
        let text = match cell.source.filter(|_| cell.cell_type == CellType::Code)? {
            Lines::Joined(text) => text,
            Lines::Split(lines) => lines.concat(),
        };
        Some((number, without_wrapping_magics(&text)?))
    };
    Ok((1..).zip(notebook.cells).filter_map(code).collect())
}

/// Unwraps magics that only time their code; the parser skips the others. `None` for a cell in another language.
fn without_wrapping_magics(cell: &str) -> Option<String> {
    let mut code = String::new();
    for line in cell.lines() {
        let statement = line.trim_start();
        if let Some(magic) = statement.strip_prefix("%%").filter(|_| code.trim().is_empty()) {
            PYTHON_CELL_MAGICS.contains(&magic.split_whitespace().next()?).then_some(())?;
        } else if let Some(timed) = statement.strip_prefix("%time ") {
            code.push_str(&line[..line.len() - statement.len()]);
            code.push_str(timed.trim_start());
        } else if !["pip install ", "conda install "].iter().any(|command| line.starts_with(command)) {
            code.push_str(line);
        }
        code.push('\n');
    }
    Some(code)
}
