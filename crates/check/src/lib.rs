//! Finds memory leaks in Python files and notebooks without running them.
//!
//! `flow` interprets each file abstractly and records what it stores, overwrites and releases in which loops.
//! `usage` judges library code, whose callers are out of sight, by how it uses its values. Each file in `rules` looks
//! for one kind of fault with the help of either or both.

mod config;
mod discover;
mod effort;
pub mod encoding;
mod explain;
mod flow;
mod kept;
mod notebook;
mod output;
mod project;
mod rules;
pub mod source;
mod suppress;
pub mod syntax;
mod usage;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use leakline_report::units::plural;
use leakline_report::{Finding, Location, Note, Report, Verdict};
use rayon::prelude::*;
use ruff_text_size::Ranged;
use rustc_hash::FxHashSet;

pub use config::{Budgets, budgets};
use config::{Config, Likely};
use effort::Effort;
pub use explain::explain;
use flow::Coverage;
pub use kept::{Kept, Knowledge};
pub use output::{github, sarif};
use project::Project;
use rules::{Finder, Rule};
use source::{Source, display_path};
pub use suppress::is_suppressed;
use usage::Outline;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// Python files, notebooks or folders [default: .]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Use only these rules or kinds (`leakline explain` lists them); with `likely`, likely leaks fail too
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    pub select: Vec<String>,
    /// Leave out these rules or kinds, or `likely` leaks
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    pub ignore: Vec<String>,
}

#[derive(Debug)]
pub struct Outcome {
    pub report: Report,
    /// What could not be checked, and why.
    pub warnings: Vec<String>,
    /// Whether no file was checked, for another reason than that the configuration excludes them all.
    pub has_failed: bool,
}

/// A rule's match, detached from the syntax tree so that the tree can be dropped.
struct Diagnostic {
    rule: &'static Rule,
    location: Location,
    holder: String,
    label: String,
    /// For a likely leak, what the configuration does with those.
    likely: Option<Likely>,
    /// The call that was assumed in order to reach it. A real call elsewhere in the project overrules it.
    assumption: Option<Coverage>,
}

#[derive(Default)]
struct FileResult {
    was_checked: bool,
    diagnostics: Vec<Diagnostic>,
    covered: FxHashSet<Coverage>,
    warnings: Vec<String>,
}

/// Fails on a missing path, an unknown rule or a bad configuration. A file that cannot be read is only a warning.
pub fn check(options: &Options) -> Result<Outcome> {
    let roots = if options.paths.is_empty() { &[PathBuf::from(".")] } else { options.paths.as_slice() };
    let (mut configs, mut files, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    let mut found_any = false;
    for root in roots {
        let root = root.canonicalize().with_context(|| format!("cannot read {}", root.display()))?;
        let config = Config::for_path(&root, options)?;
        let found = discover::files(&root, &mut warnings);
        found_any |= !found.is_empty();
        let found = found.into_iter().filter(|file| !config.excludes(file));
        files.extend(found.map(|file| (file, configs.len())));
        configs.push(config);
    }
    files.sort();
    files.dedup_by(|left, right| left.0 == right.0);
    if files.is_empty() {
        warnings.push("found no Python files or notebooks".to_owned());
    }

    let project = Project::default();
    let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(source::STACK_BYTES).build();
    // A limit on processes or on address space may leave room for one thread, if not for one on each core.
    let pool = pool(0).or_else(|_| pool(1)).context("cannot start a thread; see `ulimit -u` and `ulimit -v`")?;
    let results: Vec<FileResult> =
        pool.install(|| files.par_iter().map(|(file, config)| check_file(&project, file, &configs[*config])).collect());

    // The command ends soon, and one thread would have to free all the modules' syntax trees.
    std::mem::forget(project);
    warnings.extend(results.iter().flat_map(|result| result.warnings.iter().cloned()));
    let mut report = merge(&results);
    report.subject = roots.iter().map(|root| root.display().to_string()).collect::<Vec<_>>().join(" ");
    let is_all_excluded = found_any && files.is_empty();
    let has_failed = !is_all_excluded && !results.iter().any(|result| result.was_checked);
    Ok(Outcome { report, warnings, has_failed })
}

fn check_file(project: &Project, path: &Path, config: &Config) -> FileResult {
    let unshared;
    let source = if let Some(source) = project.imported(path) {
        Ok(source)
    } else {
        unshared = Source::read(path);
        unshared.as_ref()
    };
    let source = match source {
        Ok(source) => source,
        Err(error) => {
            let warnings = vec![format!("{} was not checked: {error:#}", display_path(path))];
            return FileResult { warnings, ..FileResult::default() };
        }
    };
    let mut diagnostics = Vec::new();
    let mut add = |rule, matches: Vec<rules::Match>, assumption| {
        for rules::Match { site, holder, label, is_likely } in matches {
            let location = site.source.locate(site.at, site.function_name());
            let is_silenced = location.source.as_deref().is_some_and(|line| suppress::silences(line, rule));
            let likely = is_likely.then_some(config.likely);
            if !is_silenced && likely != Some(Likely::Hidden) && !config.excludes(&site.source.path) {
                diagnostics.push(Diagnostic { rule, location, holder, label, likely, assumption });
            }
        }
    };
    let finders = || config.rules.iter().flat_map(|&rule| rule.finders.iter().map(move |finder| (rule, finder)));
    let mut leaking_elsewhere = FxHashSet::default();
    let by_flow = Effort::within_limit(|| {
        flow::explore(project, source, |trace| {
            for (rule, finder) in finders() {
                if let Finder::Flow(find) = finder {
                    let matches = find(trace);
                    let elsewhere = matches.iter().filter(|found| found.site.source.path != source.path);
                    leaking_elsewhere.extend(elsewhere.filter_map(|found| Some(found.site.function?.name.as_str())));
                    add(rule, matches, trace.assumption);
                }
            }
        })
    });
    let outline = Outline::new(source);
    let is_tests = outline.is_tests();
    let by_usage = Effort::within_limit(|| {
        for (rule, finder) in finders().filter(|_| !is_tests) {
            if let Finder::Usage(find) = finder {
                // `meter.add(loss)` needs no guess if the leak has been found inside `add`.
                let mut matches = find(&outline);
                matches.retain(|found| {
                    let mut calls = leaking_elsewhere.iter().flat_map(|name| outline.calls_named(name));
                    !calls.any(|call| call.node.start() == found.site.at)
                });
                add(rule, matches, None);
            }
        }
    });
    let cut_short = (by_flow.is_err() || by_usage.is_err()).then(|| {
        format!("it was checked only in part: that takes more than {} million steps", effort::MAX_STEPS / 1_000_000)
    });
    let warnings =
        source.warnings.iter().chain(&cut_short).map(|warning| format!("{}: {warning}", display_path(path))).collect();
    FileResult { was_checked: true, diagnostics, covered: by_flow.unwrap_or_default(), warnings }
}

fn merge(results: &[FileResult]) -> Report {
    let is_overruled = |assumption| results.iter().any(|result| result.covered.contains(&assumption));
    let mut diagnostics: Vec<&Diagnostic> = results.iter().flat_map(|result| &result.diagnostics).collect();
    diagnostics.retain(|diagnostic| !diagnostic.assumption.is_some_and(is_overruled));
    // One finding a line: a certain one before a likely one, and then from the rule that is listed first.
    let line = |diagnostic: &Diagnostic| {
        (diagnostic.location.file.clone(), diagnostic.location.cell, diagnostic.location.line)
    };
    let rank = |diagnostic: &Diagnostic| rules::ALL.iter().position(|rule| rule.name == diagnostic.rule.name);
    diagnostics.sort_by_cached_key(|diagnostic| (line(diagnostic), diagnostic.likely.is_some(), rank(diagnostic)));
    diagnostics.dedup_by_key(|diagnostic| line(diagnostic));

    let (mut findings, mut likely_leaks, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for Diagnostic { rule, location, holder, label, likely, .. } in diagnostics {
        let (location, name) = (Some(location.clone()), Some(rule.name.to_owned()));
        let list = if *likely == Some(Likely::Shown) { &mut likely_leaks } else { &mut findings };
        match rule.kind {
            Some(kind) => list.push(Finding {
                kind,
                is_likely: likely.is_some(),
                title: rule.summary.to_owned(),
                label: Some(label.clone()),
                holder: Some(holder.clone()),
                holder_names: names_in(holder),
                why: rule.why.to_owned(),
                help: rule.help.to_owned(),
                location,
                rule: name,
                ..Finding::default()
            }),
            None => notes.push(Note { text: format!("{label}. {}", rule.help), location, rule: name }),
        }
    }
    let checked = results.iter().filter(|result| result.was_checked).count() as u64;
    let files = plural(checked, "file");
    let likely = plural(likely_leaks.len() as u64, "likely leak");
    let report = match findings.len() as u64 {
        0 if checked == 0 => Report::new(Verdict::Inconclusive, "no file was checked"),
        0 if likely_leaks.is_empty() => Report::new(Verdict::Healthy, format!("no findings in {files}")),
        0 => Report::new(Verdict::Inconclusive, format!("no findings, but {likely} in {files}")),
        count if likely_leaks.is_empty() => {
            Report::new(Verdict::Leak, format!("{} in {files}", plural(count, "finding")))
        }
        count => Report::new(Verdict::Leak, format!("{} and {likely} in {files}", plural(count, "finding"))),
    };
    Report { findings, likely: likely_leaks, notes, ..report }
}

/// The names in a piece of source such as `self.outputs[0]`.
pub fn names_in(source: &str) -> Vec<String> {
    source.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty()).map(str::to_owned).collect()
}
