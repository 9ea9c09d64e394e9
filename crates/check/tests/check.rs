//! `check` from the outside: whole programs, projects, configuration, file forms and output formats.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use leakline_check::{Options, Outcome, check, explain, github, is_suppressed, sarif};
use leakline_report::{Kind, Verdict};
use tempfile::TempDir;

const LEAK: &str =
    "losses = []\nfor x in loader:\n    loss = model(x).sum()\n    loss.backward()\n    losses.append(loss)\n";

fn project(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

fn options(path: &Path) -> Options {
    Options { paths: vec![path.into()], ..Options::default() }
}

fn outcome(files: &[(&str, &[u8])]) -> Outcome {
    check(&options(project(files).path())).unwrap()
}

/// `train.py:5 graph-in-container` for each finding, and `train.py:5 likely graph-in-container` for each likely one.
fn found(outcome: &Outcome) -> Vec<String> {
    let describe = |finding: &leakline_report::Finding| {
        let place = finding.location.as_ref().unwrap().to_string();
        let likely = if finding.is_likely { "likely " } else { "" };
        format!("{} {likely}{}", place.rsplit('/').next().unwrap(), finding.rule.as_ref().unwrap())
    };
    outcome.report.findings.iter().chain(&outcome.report.likely).map(describe).collect()
}

/// For each program in a folder, how its findings differ from those that its `# expect:` comments ask for.
fn mistakes_in(folder: &str) -> BTreeMap<String, Vec<String>> {
    let mut mistakes = BTreeMap::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(folder)).unwrap() {
        let entry = entry.unwrap();
        let (name, text) = (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap());
        let marked = (1..).zip(text.lines()).filter_map(|(line, code)| Some((line, code.split_once("# expect: ")?.1)));
        let expected: BTreeSet<_> = marked.map(|(line, rule)| format!("{name}:{line} {rule}")).collect();
        let actual: BTreeSet<_> = found(&outcome(&[(&name, text.as_bytes())])).into_iter().collect();
        let missed = expected.difference(&actual).map(|finding| format!("missed {finding}"));
        let unexpected = actual.difference(&expected).map(|finding| format!("unexpected {finding}"));
        mistakes.insert(name, missed.chain(unexpected).collect());
    }
    assert!(!mistakes.is_empty());
    mistakes
}

#[test]
fn programs_get_exactly_the_findings_that_their_comments_expect() {
    assert_eq!(mistakes_in("programs").into_values().flatten().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn known_faults_still_fail() {
    for (name, mistakes) in mistakes_in("known_faults") {
        assert!(!mistakes.is_empty(), "{name} is judged rightly now, so move it to tests/programs");
    }
}

#[test]
fn a_finding_names_the_holder_the_column_and_the_function() {
    let code = "import torch\nclass Net(torch.nn.Module):\n    def __init__(self):\n        self.maps = []\n    \
                def forward(self, x):\n        é = 1; self.maps.append(x)\n";
    let report = outcome(&[("net.py", code.as_bytes())]).report;
    let (finding, location) = (&report.findings[0], report.findings[0].location.as_ref().unwrap());
    assert_eq!((report.verdict, finding.holder.as_deref()), (Verdict::Leak, Some("Net.maps")));
    assert_eq!((location.line, location.column, location.function.as_deref()), (6, Some(16), Some("Net.forward")));
}

#[test]
fn values_are_followed_into_the_projects_other_modules() {
    let train = "from pkg import Meter\nmeter = Meter()\n\
         for x in loader:\n    loss = model(x).sum()\n    loss.backward()\n    meter.add(loss)\n";
    let meter = "class Meter:\n    def __init__(self):\n        self.seen = []\n    \
         def add(self, v):\n        self.seen.append(v)\n";
    let files = [
        ("train.py", train.as_bytes()),
        ("src/pkg/__init__.py", b"from .meter import *\n"),
        ("src/pkg/meter.py", meter.as_bytes()),
    ];
    assert_eq!(found(&outcome(&files)), ["meter.py:5 graph-in-container"]);
    assert_eq!(found(&outcome(&files[..1])), ["train.py:6 likely graph-in-container"]);
}

#[test]
fn a_caller_in_another_file_can_clear_a_function() {
    let helper = b"def predict(model, loader):\n    model.eval()\n    return [model(x) for x in loader]\n";
    let caller = b"import torch, helper\nwith torch.no_grad():\n    helper.predict(model, loader)\n";
    assert_eq!(found(&outcome(&[("helper.py", helper)])), ["helper.py:3 output-kept-with-grad"]);
    assert_eq!(found(&outcome(&[("helper.py", helper), ("main.py", caller)])), [""; 0]);
}

#[test]
fn recursion_and_circular_definitions_end() {
    let a = format!(
        "from b import f, B\nclass A(B): pass\ndef g(x): return f(g(x))\ng(A())\nxs = []\nxs.append(xs)\n\
         sum(xs)\n{LEAK}"
    );
    let b = b"from a import *\nfrom b import h\nimport torch\nclass B(A): pass\ndef f(x): return g(h(x))\n\
              s = torch.nn.Sequential()\ns.append(s)\ns(1)\n";
    assert_eq!(found(&outcome(&[("a.py", a.as_bytes()), ("b.py", b)])), ["a.py:12 graph-in-container"]);
}

#[test]
fn line_ends_marks_encodings_and_tabs_change_nothing() {
    let forms = [
        format!("# é\n{LEAK}").replace('\n', "\r\n").into_bytes(),
        format!("# é\n{LEAK}").replace('\n', "\r").into_bytes(),
        format!("\u{feff}#\n{LEAK}").into_bytes(),
        format!("#\n{}", LEAK.replace("    ", "\t")).into_bytes(),
        [b"# \xe9 -*- coding: latin-1 -*-\n", LEAK.as_bytes()].concat(),
    ];
    for form in forms {
        assert_eq!(found(&outcome(&[("train.py", &form)])), ["train.py:6 graph-in-container"]);
    }
}

#[test]
fn a_notebook_is_one_program_and_its_findings_name_the_cell() {
    let cell = |source: &str| serde_json::json!({"cell_type": "code", "source": source});
    let (setup, training) = LEAK.split_once('\n').unwrap();
    let cells = [
        cell(&format!("%matplotlib inline\n!pip install torch\nfiles = !ls\n{setup}")),
        serde_json::json!({"cell_type": "markdown", "source": ["# Training"]}),
        cell("%%bash\nfor x in *; do echo $x; done"),
        cell("def broken(:"),
        cell(&format!("%%time\n{training}")),
    ];
    let outcome = outcome(&[("nb.ipynb", serde_json::json!({"cells": cells}).to_string().as_bytes())]);
    assert_eq!(found(&outcome), ["nb.ipynb:cell 5:5 graph-in-container"]);
    assert!(matches!(&outcome.warnings[..], [warning] if warning.contains("cell 4 was not checked")));
}

#[test]
fn files_that_cannot_be_checked_get_a_warning_and_the_rest_are_checked() {
    let (brackets, chain) =
        (format!("x = {}{}", "[".repeat(20_000), "]".repeat(20_000)), format!("x = 1{}", "+1".repeat(200_000)));
    let huge = "pass\n".repeat(500_000);
    let outcome = outcome(&[
        ("a.py", b"x = 1\ndef f(:\n"),
        ("b.py", b"x = '\xff'\n"),
        ("c.py", brackets.as_bytes()),
        ("d.py", chain.as_bytes()),
        ("e.py", huge.as_bytes()),
        ("f.ipynb", b"[]"),
        ("train.py", LEAK.as_bytes()),
    ]);
    let causes =
        ["syntax error on line 2", "not valid UTF-8", "levels deep", "levels deep", "2 MiB", "not a Jupyter notebook"];
    assert_eq!(outcome.warnings.len(), causes.len());
    for (warning, cause) in outcome.warnings.iter().zip(causes) {
        assert!(warning.contains(cause), "{warning}");
    }
    assert_eq!(found(&outcome), ["train.py:5 graph-in-container"]);
}

#[test]
fn a_file_that_takes_too_long_is_checked_in_part_with_a_warning() {
    let class =
        "class Net(torch.nn.Module):\n    def __init__(self):\n        self.maps = []\n    def forward(self, x):\n";
    let long_function = format!("import torch\n{LEAK}{class}{}", "        self.mean = self.mean + x\n".repeat(8000));
    let outcome = outcome(&[("train.py", long_function.as_bytes())]);
    assert_eq!(outcome.warnings.len(), 1);
    assert!(outcome.warnings[0].contains("checked only in part"), "{}", outcome.warnings[0]);
    assert_eq!(found(&outcome)[0], "train.py:6 graph-in-container");
}

#[test]
fn ignored_and_excluded_files_are_skipped() {
    let leak = LEAK.as_bytes();
    let files = [
        (".gitignore", b"old/\n".as_slice()),
        ("pyproject.toml", b"[tool.leakline]\nexclude = ['vendor']\n"),
        ("old/a.py", leak),
        ("vendor/b.py", leak),
        ("env/pyvenv.cfg", b""),
        ("env/c.py", leak),
        ("d.py", leak),
    ];
    assert_eq!(found(&outcome(&files)), ["d.py:5 graph-in-container"]);
}

#[test]
fn the_command_line_overrides_the_configuration() {
    let folder =
        project(&[("pyproject.toml", b"[tool.leakline]\nignore = ['graph']\n"), ("a/train.py", LEAK.as_bytes())]);
    let count = |select: &[&str], ignore: &[&str]| {
        let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        let options = Options { select: names(select), ignore: names(ignore), ..options(&folder.path().join("a")) };
        check(&options).unwrap().report.findings.len()
    };
    assert_eq!(
        [count(&[], &[]), count(&["graph-in-container"], &[]), count(&["ALL"], &["graph-in-container"])],
        [0, 1, 0]
    );
}

#[test]
fn a_likely_leak_is_shown_and_becomes_a_finding_only_if_selected() {
    let code = b"seen = {}\ndef handle(request_id, image):\n    seen[request_id] = image\n";
    let check_with = |table: &str, select: &[&str], ignore: &[&str]| {
        let folder = project(&[("pyproject.toml", format!("[tool.leakline]\n{table}").as_bytes()), ("app.py", code)]);
        let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        check(&Options { select: names(select), ignore: names(ignore), ..options(folder.path()) }).unwrap().report
    };
    let counts = |report: leakline_report::Report| (report.verdict, report.findings.len(), report.likely.len());
    let (shown, selected, hidden) = ((Verdict::Inconclusive, 0, 1), (Verdict::Leak, 1, 0), (Verdict::Healthy, 0, 0));
    assert_eq!(counts(check_with("", &[], &[])), shown);
    assert_eq!(counts(check_with("select = ['ALL']", &[], &[])), shown);
    assert_eq!(counts(check_with("", &["likely"], &[])), selected);
    assert_eq!(counts(check_with("select = ['object', 'likely']", &[], &[])), selected);
    assert_eq!(counts(check_with("", &["graph", "likely"], &[])), hidden);
    assert_eq!(counts(check_with("ignore = ['likely']", &[], &[])), hidden);
    assert_eq!(counts(check_with("select = ['likely']", &[], &["likely"])), hidden);

    let report = check_with("", &[], &[]);
    assert!(github(&report).starts_with("::warning title=leakline (state-never-removed),"));
    assert!(sarif(&report).contains(r#""level": "warning""#));
}

#[test]
fn a_file_of_tests_is_not_judged_by_its_usage() {
    let code = b"seen = {}\ndef handle(request_id, image):\n    seen[request_id] = image\ndef test_it(): pass\n";
    assert_eq!(found(&outcome(&[("test_app.py", code), ("test.py", code)])), ["test.py:3 likely state-never-removed"]);
}

#[test]
fn mistakes_in_paths_and_configuration_are_errors() {
    let error = |table: &str, path: &str| {
        let folder = project(&[("pyproject.toml", format!("[tool.leakline]\n{table}").as_bytes())]);
        format!("{:#}", check(&options(&folder.path().join(path))).unwrap_err())
    };
    assert!(error("", "missing.py").contains("cannot read"));
    assert!(error("select = ['grpah']", "").contains("there is no rule `grpah`"));
    assert!(error("ingore = []", "").contains("unknown field `ingore`"));
}

#[test]
fn a_comment_silences_its_line() {
    let count =
        |comment: &str| found(&outcome(&[("a.py", format!("{}  {comment}", LEAK.trim_end()).as_bytes())])).len();
    let comments = [
        "# leakline: ignore",
        "# noqa # leakline: ignore[unbounded-cat, graph-in-container]",
        "#leakline:ignore[graph]",
    ];
    assert_eq!(comments.map(count), [0, 0, 0]);
    assert_eq!(
        ["# leakline: ignore[unbounded-cat]", "# leakline: ignored", "; x = '# leakline: ignore '"].map(count),
        [1, 1, 1]
    );
}

#[test]
fn live_findings_are_silenced_by_kind_or_by_a_rule_for_such_faults() {
    assert!(is_suppressed("f()  # leakline: ignore", Kind::Native));
    assert!(is_suppressed("f()  # leakline: ignore[fragmentation]", Kind::Fragmentation));
    assert!(is_suppressed("f()  # leakline: ignore[growing-module-state]", Kind::Graph));
    assert!(!is_suppressed("f()  # leakline: ignore[graph-in-total]", Kind::Native));
    assert!(!is_suppressed("f()  # leakline: ignore[tensor]", Kind::Graph));
}

#[test]
fn sarif_and_github_point_at_the_line() {
    let report = outcome(&[("a b,c.py", LEAK.as_bytes())]).report;
    let log: serde_json::Value = serde_json::from_str(&sarif(&report)).unwrap();
    let place = &log["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    assert!(place["artifactLocation"]["uri"].as_str().unwrap().ends_with("/a%20b%2Cc.py"));
    assert_eq!(place["region"], serde_json::json!({"startLine": 5, "startColumn": 5}));
    let commands = github(&report);
    assert!(commands.starts_with("::error title=leakline (graph-in-container),file="));
    assert!(commands.contains("a b%2Cc.py,line=5,col=5::") && commands.lines().count() == 1);
}

#[test]
fn explain_lists_rules_and_shows_examples() {
    assert!(explain(None).unwrap().lines().any(|line| line.starts_with("unbounded-cat ")));
    assert!(explain(Some("graph-in-total")).unwrap().contains("        total += loss.item()\n"));
    assert!(explain(Some("nonsense")).is_err());
}
