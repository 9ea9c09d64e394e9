use std::path::Path;

use insta::assert_snapshot;
use leakline_render::markdown;
use leakline_report::{Report, Verdict};
use pulldown_cmark::{Event, Options, Parser};

use crate::samples;

#[test]
fn each_sample_in_full() {
    for (name, report) in samples::all() {
        assert_snapshot!(name, markdown(&report, None));
    }
}

#[test]
fn hundreds_of_findings_stay_short() {
    let mut report = samples::check();
    report.findings = vec![report.findings[0].clone(); 300];
    let text = markdown(&report, None);
    assert!(text.lines().count() < 80 && text.contains("and 295 more findings"), "{text}");
}

#[test]
fn only_whole_home_folders_are_shortened() {
    let subject = "/data/ada/a.py /data/adam/b.py --out=/home/bob/c '/Users/eve' /mnt/home/d /data/ada".into();
    let report = Report { subject, ..Report::default() };
    assert_snapshot!(markdown(&report, Some(Path::new("/data/ada/"))), @r"
    ### inconclusive

    **Run:** `~/a.py /data/adam/b.py --out=~/c '~' /mnt/home/d ~`
    ");
}

#[test]
fn a_home_folder_on_windows_is_shortened_with_either_slash() {
    let report = Report { subject: r"C:\Users\ada\a.py C:/Users/ada/b.py".into(), ..Report::default() };
    assert!(markdown(&report, None).contains(r"`~\a.py ~/b.py`"));
}

#[test]
fn no_field_gives_a_home_folder_away() {
    let text = markdown(&samples::filled_with("/data/ada_l/x.py"), Some(Path::new("/data/ada_l")));
    assert!(text.contains("~/x.py") && !text.contains("ada"), "{text}");
}

#[test]
fn the_root_folder_is_no_home() {
    let report = Report { subject: "/srv/a.py".into(), ..Report::new(Verdict::Healthy, "") };
    assert!(markdown(&report, Some(Path::new("/"))).contains("`/srv/a.py`"));
}

/// What a reader's forum would make of the text, apart from words and code spans.
fn structure(text: &str) -> Vec<Event<'_>> {
    let events = Parser::new_ext(text, Options::all());
    events.filter(|event| !matches!(event, Event::Text(_) | Event::Code(_))).collect()
}

#[test]
fn names_cannot_change_the_structure() {
    let ordinary = markdown(&samples::filled_with("x"), None);
    let texts = ["`", "```", "`a``<b>`", "\\`<b>`", "a\\", "**", "![a](b)", "<!--", "~~a~~ $b$ _c_", "a\n\n- b"];
    for text in texts.into_iter().chain([samples::AWKWARD]) {
        assert_eq!(structure(&markdown(&samples::filled_with(text), None)), structure(&ordinary), "{text}");
    }
}
