//! Reports in the formats that code-scanning services read.

use std::fmt::Write;
use std::path::Path;

use leakline_report::{Location, Report};
use serde_json::{Value, json};

use crate::rules;

#[derive(Clone, Copy)]
enum Level {
    Finding,
    Likely,
    Note,
}

struct Annotation<'a> {
    level: Level,
    rule: &'a str,
    message: String,
    location: Option<&'a Location>,
}

fn annotations(report: &Report) -> impl Iterator<Item = Annotation<'_>> {
    let certain = report.findings.iter().map(|finding| (Level::Finding, finding));
    let findings =
        certain.chain(report.likely.iter().map(|finding| (Level::Likely, finding))).map(|(level, finding)| {
            let rule = finding.rule.as_deref().unwrap_or(finding.kind.name());
            (level, rule, format!("{}\n{}\n{}", finding.title, finding.why, finding.help), finding.location.as_ref())
        });
    let notes = report
        .notes
        .iter()
        .map(|note| (Level::Note, note.rule.as_deref().unwrap_or("note"), note.text.clone(), note.location.as_ref()));
    findings.chain(notes).map(|(level, rule, message, location)| {
        // Neither format can point into a notebook's cell.
        let message = match location {
            Some(Location { cell: Some(cell), line, .. }) => format!("cell {cell}, line {line}: {message}"),
            _ => message,
        };
        Annotation { level, rule, message, location }
    })
}

fn position_in_file(location: &Location) -> (u32, u32) {
    if location.cell.is_some() { (1, 1) } else { (location.line, location.column.unwrap_or(1)) }
}

/// SARIF 2.1.0.
pub fn sarif(report: &Report) -> String {
    let describe = |rule: &&rules::Rule| {
        json!({
            "id": rule.name,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.why},
            "help": {"text": rule.help},
        })
    };
    let place = |location: &Location| {
        let (line, column) = position_in_file(location);
        json!({"physicalLocation": {
            "artifactLocation": {"uri": uri(&location.file)},
            "region": {"startLine": line, "startColumn": column},
        }})
    };
    let result = |annotation: Annotation| {
        json!({
            "ruleId": annotation.rule,
            "level": match annotation.level {
                Level::Finding => "error",
                Level::Likely => "warning",
                Level::Note => "note",
            },
            "message": {"text": annotation.message},
            "locations": annotation.location.into_iter().map(place).collect::<Value>(),
        })
    };
    let log = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "leakline",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": rules::ALL.iter().map(describe).collect::<Value>(),
            }},
            "columnKind": "unicodeCodePoints",
            "results": annotations(report).map(result).collect::<Value>(),
        }],
    });
    format!("{log:#}\n")
}

fn uri(path: &str) -> String {
    let (mut uri, path) =
        match path.split_once(":/").filter(|_| !path.starts_with('/') && Path::new(path).is_absolute()) {
            Some((drive, rest)) => (format!("file:///{drive}:/"), rest),
            None => (String::from(if path.starts_with('/') { "file://" } else { "" }), path),
        };
    for byte in path.bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            uri.push(byte.into());
        } else {
            let _ = write!(uri, "%{byte:02X}");
        }
    }
    uri
}

/// GitHub Actions workflow commands, one a line.
pub fn github(report: &Report) -> String {
    let escape = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let mut output = String::new();
    for Annotation { level, rule, message, location } in annotations(report) {
        let place = location.map_or_else(String::new, |location| {
            let (line, column) = position_in_file(location);
            let file = escape(&location.file).replace(':', "%3A").replace(',', "%2C");
            format!(",file={file},line={line},col={column}")
        });
        let level = match level {
            Level::Finding => "error",
            Level::Likely => "warning",
            Level::Note => "notice",
        };
        let _ = writeln!(output, "::{level} title=leakline ({rule}){place}::{}", escape(&message));
    }
    output
}
