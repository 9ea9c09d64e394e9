//! A parsed Python file or notebook, and positions in it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use leakline_report::Location;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Pattern, PySourceType, Stmt, Suite};
use ruff_text_size::{Ranged, TextSize};

use crate::{encoding, notebook};

const MAX_CODE_BYTES: usize = 2 << 20;
/// Notebooks are mostly outputs, so the file may be far larger than its code.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_NESTING: usize = 500;
/// The stack that every walk of a tree within [`MAX_NESTING`] fits in. Only the pages in use cost memory.
pub const STACK_BYTES: usize = 256 << 20;

pub struct Source {
    pub path: PathBuf,
    pub text: String,
    pub body: Suite,
    /// For a notebook, where each cell starts in `text`, and its number.
    cells: Vec<(usize, u32)>,
    /// Notebook cells that were left out.
    pub(crate) warnings: Vec<String>,
    line_starts: OnceLock<Vec<usize>>,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
        let (text, _) = encoding::decode(&std::fs::read(path)?)?;
        if is_notebook(path) { Self::from_notebook(path, text) } else { Self::parse(path, text) }
    }

    /// Needs a stack of [`STACK_BYTES`].
    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let body = parse(&text, if is_notebook(path) { PySourceType::Ipynb } else { PySourceType::Python })?;
        Ok(Self {
            path: path.into(),
            text,
            body,
            cells: Vec::new(),
            warnings: Vec::new(),
            line_starts: OnceLock::new(),
        })
    }

    fn from_notebook(path: &Path, json: String) -> Result<Self> {
        let (mut text, mut cells, mut warnings) = (String::new(), Vec::new(), Vec::new());
        for (number, code) in notebook::code_cells(json)? {
            if let Err(error) = parse(&code, PySourceType::Ipynb) {
                warnings.push(format!("cell {number} was not checked: {error:#}"));
            } else {
                cells.push((text.len(), number));
                text.push_str(&code);
            }
        }
        Ok(Self { cells, warnings, ..Self::parse(path, text)? })
    }

    pub fn text_of(&self, node: impl Ranged) -> &str {
        &self.text[node.range()]
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| line_starts(&self.text))
    }

    /// Counted from 1, over the whole text.
    pub fn line_number(&self, offset: TextSize) -> u32 {
        self.line_starts().partition_point(|&start| start <= offset.to_usize()) as u32
    }

    /// The bounds of the line that holds `offset`, without its line end.
    pub fn line_around(&self, offset: TextSize) -> std::ops::Range<usize> {
        let start = self.line_starts()[self.line_number(offset) as usize - 1];
        start..self.text[start..].find(['\r', '\n']).map_or(self.text.len(), |length| start + length)
    }

    pub(crate) fn locate(&self, offset: TextSize, function: Option<String>) -> Location {
        let line = self.line_around(offset);
        let cell = self.cells.iter().rfind(|(start, _)| *start <= offset.to_usize());
        let lines_above_cell = cell.map_or(0, |&(start, _)| self.line_number(TextSize::new(start as u32)) - 1);
        Location {
            file: display_path(&self.path),
            line: self.line_number(offset) - lines_above_cell,
            column: Some(self.text[line.start..offset.to_usize()].chars().count() as u32 + 1),
            cell: cell.map(|&(_, number)| number),
            function,
            source: Some(self.text[line].to_owned()),
        }
    }
}

pub fn is_notebook(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ipynb"))
}

/// Relative to the working directory where the file lies below it.
pub(crate) fn display_path(path: &Path) -> String {
    leakline_portable::shown(path)
}

fn line_starts(text: &str) -> Vec<usize> {
    let bytes = text.as_bytes();
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|&at| !bytes[at..].starts_with(b"\r\n"));
    std::iter::once(0).chain(ends.map(|at| at + 1)).collect()
}

fn parse(text: &str, kind: PySourceType) -> Result<Suite> {
    ensure!(text.len() <= MAX_CODE_BYTES, "it has more than {} MiB of code", MAX_CODE_BYTES >> 20);
    ensure!(!nests_absurdly(text), "it nests more than {MAX_NESTING} levels deep");
    let parsed = ruff_python_parser::parse_unchecked_source(text, kind);
    let mut nesting = Nesting::default();
    nesting.visit_body(parsed.suite());
    if nesting.too_deep {
        // Dropping a tree recurses once for each level.
        std::mem::forget(parsed);
        bail!("it nests more than {MAX_NESTING} levels deep");
    }
    if let Some(error) = parsed.errors().first() {
        let line = line_starts(text).partition_point(|&start| start <= error.location.start().to_usize());
        return Err(error.error.clone()).with_context(|| format!("syntax error on line {line}"));
    }
    Ok(parsed.into_suite())
}

/// The parser grows its stack by kilobytes for each open bracket or sign, so a large file is looked over first.
/// Strings are not told from code, hence the generous bound.
fn nests_absurdly(text: &str) -> bool {
    const BOUND: usize = 20_000;
    let bytes = text.as_bytes();
    let is_sign = |byte: &u8| matches!(byte, b'-' | b'+' | b'~' | b' ');
    let mut brackets = 0usize;
    let opens_too_many = |byte: &u8| {
        match byte {
            b'(' | b'[' | b'{' => brackets += 1,
            b')' | b']' | b'}' => brackets = brackets.saturating_sub(1),
            _ => {}
        }
        brackets > BOUND
    };
    // A run of signs that is longer than the bound covers a whole chunk of half that length.
    bytes.chunks_exact(BOUND / 2).any(|chunk| chunk.iter().all(is_sign))
        || [b'(', b'[', b'{'].iter().map(|&bracket| memchr::memchr_iter(bracket, bytes).count()).sum::<usize>() > BOUND
            && bytes.iter().any(opens_too_many)
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    too_deep: bool,
}

impl Nesting {
    fn descend(&mut self, node: impl Ranged, walk: impl FnOnce(&mut Self)) {
        // Each level takes a character, except that a statement may be just its expression.
        if self.depth + node.range().len().to_usize() + 1 < MAX_NESTING {
            return;
        }
        if self.depth == MAX_NESTING {
            self.too_deep = true;
            return;
        }
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }
}

impl Visitor<'_> for Nesting {
    fn visit_stmt(&mut self, stmt: &Stmt) {
        self.descend(stmt, |this| visitor::walk_stmt(this, stmt));
    }

    fn visit_expr(&mut self, expr: &Expr) {
        self.descend(expr, |this| visitor::walk_expr(this, expr));
    }

    fn visit_pattern(&mut self, pattern: &Pattern) {
        self.descend(pattern, |this| visitor::walk_pattern(this, pattern));
    }
}
