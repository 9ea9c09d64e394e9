//! A short report to paste into a forum or an issue.

use std::path::Path;

use leakline_report::units::{bytes, plural};
use leakline_report::{Finding, Location, Report, Verdict};
use unicode_width::UnicodeWidthStr;

use crate::excerpt::Excerpt;
use crate::stacks;
use crate::text::{Span, spans, visible};
use crate::{chart, peak_phrases, phrases, terminal};

const MOST_OF_EACH: usize = 5;
const CODE_COLUMNS: usize = 110;

/// CommonMark, ending in a newline. `home`, and any folder in `/home` or `/Users`, is shown as `~`.
pub fn markdown(report: &Report, home: Option<&Path>) -> String {
    let writer = Writer::new(home);
    let verdict = phrases::verdict_word(report.verdict);
    let mut blocks = Vec::new();
    if report.findings.is_empty() || phrases::is_lint(report) {
        blocks.push(writer.heading(verdict, &report.summary));
    }
    for finding in report.findings.iter().chain(&report.likely).take(MOST_OF_EACH) {
        blocks.extend(writer.finding(finding, report.verdict));
    }
    blocks.extend(
        phrases::left_out(report.findings.len() + report.likely.len(), MOST_OF_EACH, "finding")
            .map(|rest| format!("…{rest}.")),
    );
    blocks.push(writer.footing(report));
    blocks.push(writer.measurements(report).join("\n"));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

/// The same, with all that is known of the peak in a block at its end.
pub fn markdown_with_peak(report: &Report, home: Option<&Path>) -> String {
    let peak =
        terminal::peak_text(report).map(|text| fenced("text", shorten_homes(&text, Writer::new(home).home).trim_end()));
    markdown(report, home) + &peak.map(|block| format!("\n{block}\n")).unwrap_or_default()
}

fn fenced(language: &str, body: &str) -> String {
    let fence = "`".repeat((longest_backtick_run(body) + 1).max(3));
    format!("{fence}{language}\n{body}\n{fence}")
}

struct Writer<'a> {
    home: Option<&'a str>,
}

impl<'a> Writer<'a> {
    fn new(home: Option<&'a Path>) -> Self {
        Self {
            home: home.and_then(Path::to_str).map(|home| home.trim_end_matches('/')).filter(|home| !home.is_empty()),
        }
    }

    fn heading(&self, word: &str, text: &str) -> String {
        format!("### {word}: {}", self.prose(text)).trim_end_matches([':', ' ']).to_owned()
    }

    fn finding(&self, finding: &Finding, verdict: Verdict) -> [String; 3] {
        let heading = self.heading(phrases::finding_word(finding, verdict), &phrases::headline(finding));
        let source = finding.location.as_ref().map(|location| self.source(location, finding.label.as_deref()));

        let mut items = Vec::new();
        items.extend(finding.rule.as_ref().map(|rule| item("rule", &self.code(rule))));
        items.extend(phrases::whereabouts(finding).map(|place| item("where", &self.prose(&place))));
        items.extend(self.held_by(finding));
        for (label, location) in phrases::related_lines(finding) {
            let code = location.source.as_deref().map(|source| self.code(source.trim())).unwrap_or_default();
            items.push(item(label, format!("{} {code}", self.code(&location.to_string())).trim_end()));
        }
        items.extend(finding.library.as_ref().map(|library| item("library", &self.prose(&library.to_string()))));
        for (label, rows) in stacks::folded(finding) {
            items.push(item(label, &rows.iter().map(|row| self.code(row)).collect::<Vec<_>>().join(" → ")));
        }
        let reasons = [("why", finding.why.clone()), ("help", finding.help.clone())];
        let said = phrases::proof(finding).into_iter().chain(reasons).filter(|(_, text)| !text.is_empty());
        items.extend(said.map(|(label, text)| item(label, &self.prose(&text))));
        [heading, source.unwrap_or_default(), items.join("\n")]
    }

    fn source(&self, location: &Location, label: Option<&str>) -> String {
        let mut lines = vec![format!("# {}", self.text(&phrases::place(location)))];
        // Shortened first, so that the carets fit and a cut never leaves half of a home folder.
        let source = location.source.as_deref().map(|source| shorten_homes(source, self.home));
        let label = label.map(|label| self.text(label)).unwrap_or_default();
        let column = location.column.filter(|_| source == location.source);
        match Excerpt::of(&Location { source, column, ..location.clone() }) {
            Some(excerpt) => {
                let excerpt = Excerpt { before: excerpt.before.trim_start().to_owned(), ..excerpt };
                let Excerpt { before, marked, .. } = excerpt.fitted(CODE_COLUMNS);
                // The carets are a comment, whose sign takes the first two columns.
                let start = before.width().max(2);
                let carets = "^".repeat((before.width() + marked.width()).saturating_sub(start).max(1));
                lines.push(before + &marked);
                lines.extend((!label.is_empty()).then(|| format!("{:start$}{carets} {label}", "#")));
            }
            None => lines.extend((!label.is_empty()).then(|| format!("# {label}"))),
        }
        fenced("python", &lines.join("\n"))
    }

    fn held_by(&self, finding: &Finding) -> Option<String> {
        let hops = phrases::hops(finding).into_iter().map(|hop| {
            let bold = if hop.suspect && !hop.name.trim().is_empty() { "**" } else { "" };
            let detail = hop.detail.map(|detail| format!(" ({})", self.prose(&detail))).unwrap_or_default();
            format!("{bold}{}{bold}{detail}", self.code(&hop.name))
        });
        let hops: Vec<_> = hops.collect();
        (!hops.is_empty()).then(|| item("held by", &hops.join(" → ")))
    }

    /// What was run, for how long, and with which versions.
    fn footing(&self, report: &Report) -> String {
        let facts = [
            self.code(&report.subject),
            report.steps.map(|steps| plural(steps, "step")).unwrap_or_default(),
            report.headline_bytes().map(|peak| format!("peak {}", bytes(peak))).unwrap_or_default(),
            self.prose(&phrases::versions(report).join(", ")),
        ];
        let facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
        if facts.is_empty() { String::new() } else { format!("**Run:** {}", facts.join("; ")) }
    }

    fn measurements(&self, report: &Report) -> Vec<String> {
        let troubled = report.verdict != Verdict::Healthy;
        let mut rows: Vec<_> = report.cleared.iter().filter(|_| troubled).flat_map(phrases::suspects).collect();
        let sparkline = report.timelines.iter().find_map(chart::sparkline);
        rows.extend(sparkline.map(|sparkline| ("memory", format!("{} {}", sparkline.bars, sparkline.caption))));
        rows.extend(report.ledger.filter(|_| troubled).map(|ledger| ("ledger", phrases::ledger(&ledger))));
        rows.extend(phrases::device_lines(&report.devices, MOST_OF_EACH).into_iter().map(|line| ("device", line)));
        rows.extend(phrases::left_out(report.devices.len(), MOST_OF_EACH, "device").map(|rest| ("device", rest)));
        if let Some(peak) = &report.at_peak {
            let parts: Vec<_> = peak.parts.iter().map(|part| format!("{} {}", bytes(part.bytes), part.what)).collect();
            rows.push(("at peak", if peak.ran_out { parts.join(", ") } else { peak_phrases::gist(peak) }));
            let remedies = report.remedies.iter().take(MOST_OF_EACH).filter(|_| peak.ran_out);
            rows.extend(remedies.map(|it| ("to save", format!("about {}: {}", bytes(it.saves_bytes), it.change))));
        }
        rows.extend(report.ending.clone().map(|ending| ("ending", ending)));
        rows.extend(report.notes.iter().take(MOST_OF_EACH).map(|note| ("note", phrases::note(note))));
        rows.extend(phrases::left_out(report.notes.len(), MOST_OF_EACH, "note").map(|rest| ("note", rest)));
        let largest = report.largest_holders.iter().take(MOST_OF_EACH).map(|holder| {
            let (path, what) = (self.code(&holder.path), self.prose(&phrases::large_holder(holder)));
            item("largest", format!("{} in {path} {what}", bytes(holder.bytes)).trim_end())
        });
        largest.chain(rows.iter().map(|(label, text)| item(label, &self.prose(text)))).collect()
    }

    fn text(&self, text: &str) -> String {
        visible(&shorten_homes(text, self.home))
    }

    /// A code span whose delimiter is longer than any run of backticks inside it.
    fn code(&self, code: &str) -> String {
        let code = self.text(code);
        if code.trim().is_empty() {
            return code;
        }
        let delimiter = "`".repeat(longest_backtick_run(&code) + 1);
        let padding = if delimiter.len() > 1 { " " } else { "" };
        format!("{delimiter}{padding}{code}{padding}{delimiter}")
    }

    /// For the middle of a line, so what has meaning only at the start of one needs no escape.
    fn prose(&self, prose: &str) -> String {
        let mut written = String::new();
        for span in spans(prose) {
            match span {
                Span::Code(code) => {
                    // Delimiters that touched would merge into one run, and the code would spill out.
                    written.extend(written.ends_with('`').then_some(' '));
                    written += &self.code(code);
                }
                Span::Words(words) => written.extend(self.text(words).chars().map(escaped)),
            }
        }
        written
    }
}

fn item(label: &str, text: &str) -> String {
    format!("- **{label}:** {text}")
}

fn escaped(character: char) -> String {
    match character {
        '<' => "&lt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '`' => "&#96;".to_owned(),
        '\\' | '*' | '_' | '[' | ']' | '~' | '$' | '#' => format!("\\{character}"),
        _ => character.to_string(),
    }
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

/// Other people's homes count too: a snapshot or a recording may come from another machine.
fn shorten_homes(text: &str, home: Option<&str>) -> String {
    let in_name = |character: char| character.is_alphanumeric() || "._-@".contains(character);
    let after_home = |path: &str| {
        let own = home.and_then(|home| path.strip_prefix(home)).filter(|rest| !rest.starts_with(in_name));
        let user = ["/home/", "/Users/", "C:/Users/", r"C:\Users\"].iter().find_map(|homes| path.strip_prefix(homes));
        let other = user.filter(|user| user.starts_with(in_name)).map(|user| user.trim_start_matches(in_name));
        own.or(other).map(|rest| path.len() - rest.len())
    };
    let mut short = String::new();
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        let home_length = after_home(rest).filter(|_| !short.ends_with(in_name));
        short.push(if home_length.is_some() { '~' } else { character });
        rest = &rest[home_length.unwrap_or(character.len_utf8())..];
    }
    short
}
