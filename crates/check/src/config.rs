//! Which rules and files to check: `[tool.leakline]` in pyproject.toml, overridden by the command line.

use std::path::Path;

use anyhow::{Context, Result};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Deserialize;

use crate::rules::{self, Rule};
use crate::source::display_path;
use crate::{Options, encoding};

const FILE: &str = "pyproject.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Table {
    select: Option<Vec<String>>,
    ignore: Vec<String>,
    exclude: Vec<String>,
    max_peak: Option<toml::Value>,
    max_growth: Option<toml::Value>,
}

/// The sizes in the same table, as they are written. They are for the commands that measure.
#[derive(Default)]
pub struct Budgets {
    pub max_peak: Option<String>,
    pub max_growth: Option<String>,
}

pub fn budgets(folder: &Path) -> Result<Budgets> {
    let text = |size: toml::Value| match size {
        toml::Value::String(text) => text,
        toml::Value::Integer(bytes) => bytes.to_string(),
        other => other.type_str().to_owned(),
    };
    let table = nearest_table(folder)?.map(|(_, table)| table).unwrap_or_default();
    Ok(Budgets { max_peak: table.max_peak.map(text), max_growth: table.max_growth.map(text) })
}

/// What becomes of a leak that is only likely.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Likely {
    Hidden,
    Shown,
    /// It counts as a finding.
    Selected,
}

/// It stands among the rules' names in `select` and `ignore`.
fn is_likely(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case("likely")
}

pub(crate) struct Config {
    pub(crate) likely: Likely,
    pub(crate) rules: Vec<&'static Rule>,
    exclude: Gitignore,
}

impl Config {
    pub(crate) fn for_path(path: &Path, options: &Options) -> Result<Self> {
        let (folder, table) = nearest_table(path)?.unwrap_or((path, Table::default()));
        for name in table.select.iter().flatten().chain(&table.ignore).filter(|name| !is_likely(name)) {
            rules::matching(name).with_context(|| unusable(folder))?;
        }
        Self::new(folder, &table, options)
    }

    fn new(folder: &Path, table: &Table, options: &Options) -> Result<Self> {
        let expand = |names: &[String]| -> Result<Vec<&str>> {
            let groups = names
                .iter()
                .filter(|name| !is_likely(name))
                .map(|name| rules::matching(name))
                .collect::<Result<Vec<_>>>()?;
            Ok(groups.into_iter().flatten().map(|rule| rule.name).collect())
        };
        // As in ruff, `--select` starts afresh, so it also overrides the file's `ignore`.
        let all = ["ALL".to_owned()];
        let (select, ignore) = if options.select.is_empty() {
            (table.select.as_deref().unwrap_or(&all), [table.ignore.as_slice(), &options.ignore].concat())
        } else {
            (options.select.as_slice(), options.ignore.clone())
        };
        let has_likely = |names: &[String]| names.iter().any(|name| is_likely(name));
        let likely = match (has_likely(select), has_likely(&ignore)) {
            (_, true) => Likely::Hidden,
            (true, false) => Likely::Selected,
            (false, false) => Likely::Shown,
        };
        let names_no_rule = has_likely(select) && select.iter().all(|name| is_likely(name));
        let (selected, ignored) = (expand(if names_no_rule { &all } else { select })?, expand(&ignore)?);
        let mut exclude = GitignoreBuilder::new(folder);
        for pattern in &table.exclude {
            exclude.add_line(None, pattern).with_context(|| format!("bad `exclude` pattern `{pattern}`"))?;
        }
        let is_on = |rule: &&Rule| selected.contains(&rule.name) && !ignored.contains(&rule.name);
        Ok(Self { likely, rules: rules::ALL.iter().copied().filter(is_on).collect(), exclude: exclude.build()? })
    }

    pub(crate) fn excludes(&self, file: &Path) -> bool {
        file.starts_with(self.exclude.path()) && self.exclude.matched_path_or_any_parents(file, false).is_ignore()
    }
}

/// From the nearest pyproject.toml at or above `path` that has a `[tool.leakline]` table, with that file's folder.
fn nearest_table(path: &Path) -> Result<Option<(&Path, Table)>> {
    for folder in path.ancestors().filter(|folder| folder.join(FILE).is_file()) {
        if let Some(table) = read_table(&folder.join(FILE)).with_context(|| unusable(folder))? {
            return Ok(Some((folder, table)));
        }
    }
    Ok(None)
}

fn unusable(folder: &Path) -> String {
    format!("cannot use {}", display_path(&folder.join(FILE)))
}

fn read_table(file: &Path) -> Result<Option<Table>> {
    let (text, _) = encoding::decode(&std::fs::read(file)?)?;
    let document: toml::Table = toml::from_str(&text)?;
    let table = document.get("tool").and_then(|tools| tools.get("leakline"));
    table.map(|table| table.clone().try_into().context("bad `[tool.leakline]`")).transpose()
}
