//! The rules, one a file. Each example is checked by a test, after `import torch` and `from torch import nn`.

mod abandoned_thread;
mod cache_keyed_on_tensor;
mod cache_on_method;
mod cleanup_every_step;
mod create_graph_into_grad;
mod cycle_over_loader;
mod dataset_caches_all;
mod dataset_opens_all;
mod exception_kept;
mod file_kept_open;
mod finalizer_keeps_object;
mod graph_in_container;
mod graph_in_state;
mod graph_in_statistic;
mod graph_in_total;
mod growing_module_state;
mod hook_keeps_owner;
mod loop_returns_at_once;
mod metric_never_reset;
mod modules_in_plain_list;
mod output_kept_with_grad;
mod output_on_ctx;
mod outputs_never_released;
mod peak_used_as_level;
mod repeated_hook;
mod slice_pins_storage;
mod state_never_removed;
mod unbounded_cat;
mod unclosed_figure;
mod unfreed_buffer;
mod worker_batch_kept;

use anyhow::{Result, ensure};
use leakline_report::Kind;

use crate::flow::{Event, Growth, Site, Trace, Write};
use crate::usage::{Belief, Change, KeptAs, Outline};

/// Where two rules match one line, the earlier one is reported.
pub(crate) const ALL: &[&Rule] = &[
    &exception_kept::RULE,
    &dataset_opens_all::RULE,
    &file_kept_open::RULE,
    &dataset_caches_all::RULE,
    &growing_module_state::RULE,
    &output_kept_with_grad::RULE,
    &graph_in_container::RULE,
    &unbounded_cat::RULE,
    &graph_in_total::RULE,
    &graph_in_statistic::RULE,
    &graph_in_state::RULE,
    &worker_batch_kept::RULE,
    &slice_pins_storage::RULE,
    &outputs_never_released::RULE,
    &repeated_hook::RULE,
    &hook_keeps_owner::RULE,
    &finalizer_keeps_object::RULE,
    &metric_never_reset::RULE,
    &output_on_ctx::RULE,
    &create_graph_into_grad::RULE,
    &cache_keyed_on_tensor::RULE,
    &cache_on_method::RULE,
    &state_never_removed::RULE,
    &cycle_over_loader::RULE,
    &unclosed_figure::RULE,
    &abandoned_thread::RULE,
    &unfreed_buffer::RULE,
    &modules_in_plain_list::RULE,
    &loop_returns_at_once::RULE,
    &cleanup_every_step::RULE,
    &peak_used_as_level::RULE,
];

pub(crate) struct Rule {
    pub name: &'static str,
    /// `None` for a rule that makes notes, not findings.
    pub kind: Option<Kind>,
    pub summary: &'static str,
    pub why: &'static str,
    pub help: &'static str,
    pub bad: &'static str,
    pub good: &'static str,
    pub finders: &'static [Finder],
}

pub(crate) enum Finder {
    /// Looks at what happened from one entry point.
    Flow(for<'a> fn(&Trace<'a>) -> Vec<Match<'a>>),
    /// Looks at one file, with no caller in sight.
    Usage(for<'a> fn(&Outline<'a>) -> Vec<Match<'a>>),
}

impl Rule {
    pub(crate) fn kind_name(&self) -> &'static str {
        self.kind.map_or("note", Kind::name)
    }

    pub(crate) fn answers_to(&self, name: &str) -> bool {
        [self.name, self.kind_name(), "ALL"].iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// The rules that a rule's name, a kind's name, `note` or `ALL` stands for.
pub(crate) fn matching(name: &str) -> Result<Vec<&'static Rule>> {
    let rules: Vec<_> = ALL.iter().copied().filter(|rule| rule.answers_to(name.trim())).collect();
    ensure!(!rules.is_empty(), "there is no rule `{name}`; `leakline explain` lists the rules");
    Ok(rules)
}

pub(crate) struct Match<'a> {
    pub site: Site<'a>,
    pub holder: String,
    pub label: String,
    /// Whether it rests on a guess about code that is out of sight.
    pub is_likely: bool,
}

impl<'a> Match<'a> {
    fn new(site: Site<'a>, holder: String, label: &str) -> Self {
        Self { site, holder, label: label.to_owned(), is_likely: false }
    }

    fn note(site: Site<'a>, label: String) -> Self {
        Self { site, holder: String::new(), label, is_likely: false }
    }

    fn believed(self, belief: Belief) -> Self {
        Self { is_likely: belief < Belief::Certain, ..self }
    }

    fn of_change(outline: &Outline<'a>, change: &Change<'a>, label: &str) -> Self {
        let site = outline.site(change.line, change.target);
        Self::new(site, site.spell(change.holder), label)
    }

    fn of_kept_graphs(outline: &Outline<'a>, kept_as: KeptAs, label: &str) -> Vec<Self> {
        let kept = outline.kept_graphs().iter().filter(|kept| kept.kept_as == kept_as);
        kept.map(|kept| Self::new(kept.site, kept.site.spell(kept.holder), label).believed(kept.belief)).collect()
    }

    fn of_growth(growth: &Growth<'_, 'a>, label: &str) -> Self {
        Self::new(growth.event.site, growth.event.site.spell(growth.store.holder), label)
    }

    fn of_write(event: &Event<'a>, write: &Write, label: &str) -> Self {
        Self::new(event.site, event.site.spell(write.target), label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Options, check};

    fn rules_matched(example: &str) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("example.py"), format!("import torch\nfrom torch import nn\n{example}"))
            .unwrap();
        let outcome = check(&Options { paths: vec![folder.path().into()], ..Options::default() }).unwrap();
        assert_eq!(outcome.warnings, [""; 0]);
        let notes = outcome.report.notes.into_iter().filter_map(|note| note.rule);
        outcome
            .report
            .findings
            .into_iter()
            .chain(outcome.report.likely)
            .filter_map(|finding| finding.rule)
            .chain(notes)
            .collect()
    }

    #[test]
    fn each_bad_example_breaks_only_its_own_rule_and_each_good_one_none() {
        let results = ALL.iter().map(|rule| (rule.name, rules_matched(rule.bad), rules_matched(rule.good)));
        let wrong: Vec<_> = results.filter(|(name, bad, good)| bad != &[*name] || !good.is_empty()).collect();
        assert_eq!(wrong, []);
    }

    #[test]
    fn the_manual_lists_every_rule() {
        let manual = include_str!("../../../../docs/check.md");
        for rule in ALL {
            assert!(
                manual.contains(&format!("| `{}` | {} | {} |", rule.name, rule.kind_name(), rule.summary)),
                "{}",
                rule.name
            );
        }
    }
}
