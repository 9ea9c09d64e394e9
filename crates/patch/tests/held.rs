//! Patches for what a step holds for nothing.

use leakline_report::{Finding, HeldAs, Kind, Location};

/// The program after the patch for `out`, which is given its value at the line marked `# here`.
fn patched(program: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("train.py"), program).unwrap();
    let line = program.lines().position(|line| line.ends_with("# here")).unwrap() as u32 + 1;
    let finding = Finding {
        kind: Kind::Peak,
        held_as: Some(HeldAs::Leftover(vec!["out".into()])),
        location: Some(Location { file: "train.py".into(), line, ..Location::default() }),
        ..Finding::default()
    };
    let file = leakline_patch::plan(&[finding], folder.path()).files.pop()?;
    Some(String::from_utf8(file.patched).unwrap())
}

const STEP: &str = "for x in loader:\n    out = model(x)  # here\n    log(out)\n";

#[test]
fn a_leftover_is_deleted_after_its_last_use() {
    let rest = "    step()\nfor x in tests:\n    out = model(x)\n    log(out)\ndef f(out):\n    return out\n";
    assert_eq!(patched(&format!("{STEP}{rest}")), Some(format!("{STEP}    del out\n{rest}")));
}

#[test]
fn nothing_is_deleted_that_may_be_read_later_or_may_not_be_there() {
    for program in [
        format!("{STEP}print(out)\n"),
        format!("{STEP}def report():\n    print(out)\n"),
        format!("{STEP}    later.append(lambda: out)\n"),
        format!("{STEP}    if done:\n        del out\n"),
        format!("{STEP}for x in tests:\n    log(out)\n    out = model(x)\n"),
        "for epoch in epochs:\n    out = None\n    for x in loader:\n        out = model(x)  # here\n    log(out)\n"
            .to_owned(),
        "for x in loader:\n    with open(out) as file:\n        out = model(x)  # here\n".to_owned(),
        "for x in loader:\n    out = model(x, out)  # here\n".to_owned(),
        "for x in loader:\n    if x.any():\n        out = model(x)  # here\n".to_owned(),
        "def f():\n    global out\n    for x in loader:\n        out = model(x)  # here\n".to_owned(),
    ] {
        assert_eq!(patched(&program), None, "{program}");
    }
}
