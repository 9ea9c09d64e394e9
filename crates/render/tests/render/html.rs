use insta::assert_snapshot;
use leakline_render::{html, html_fragment};
use leakline_report::{Branch, Course, Finding, Ledger, Part, Peak, PhaseStart, Remedy, Report, Series, Timeline};
use serde_json::{Value, json};

use crate::samples;

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

/// The report with timelines short enough to read.
fn thinned(mut report: Report) -> Report {
    for timeline in &mut report.timelines {
        timeline.x = timeline.x.iter().copied().step_by(40).collect();
        for part in &mut timeline.parts {
            part.bytes = part.bytes.iter().copied().step_by(40).collect();
        }
    }
    report
}

fn data(page: &str, id: &str) -> Value {
    serde_json::from_str(between(page, &format!("id=\"{id}\" type=\"application/json\">"), "</script>")).unwrap()
}

fn tags(page: &str) -> Vec<String> {
    page.split('<').map(|tag| tag.split(['>', ' ']).next().unwrap().to_owned()).collect()
}

fn with_peak(peak: Peak) -> Report {
    Report { at_peak: Some(peak), ..Report::default() }
}

fn branch(name: &str, parent: Option<usize>, bytes: u64) -> Branch {
    Branch { name: name.into(), parent, bytes, is_part: false }
}

fn in_lines(markup: &str) -> String {
    let blocks = ["<section", "<div", "<dt", "<li", "<p ", "<p>", "<tr", "<polygon", "<script", "<footer"];
    blocks.iter().fold(markup.to_owned(), |text, tag| text.replace(tag, &format!("\n{tag}")))
}

#[test]
fn the_body_of_the_page_in_full() {
    assert_snapshot!(in_lines(between(&html(&thinned(samples::leaking())), "<body>", "<script>")));
}

#[test]
fn fragments_in_full() {
    for (name, report) in samples::all().into_iter().filter(|(name, _)| !["awkward", "leaking"].contains(name)) {
        assert_snapshot!(name, in_lines(html_fragment(&thinned(report)).split_once("</style>").unwrap().1));
    }
}

#[test]
fn names_add_no_markup() {
    for render in [html, html_fragment] {
        let filled = |text| {
            let reports = [samples::filled_with(text), samples::with_every_string(samples::transformer(), text)];
            reports.map(|report| tags(&render(&report)))
        };
        for text in ["</script><script>", "</title></style></noscript><!--", "\"><img src=x>"] {
            assert_eq!(filled(text), filled("x"), "{text}");
        }
    }
}

#[test]
fn the_policy_allows_only_the_pages_own_script_and_styles() {
    let page = html(&samples::leaking());
    let policy = between(&page, "Content-Security-Policy\" content=\"", "\"");
    let words: Vec<_> =
        policy.split(' ').map(|word| if word.starts_with("'sha256-") { "HASH;" } else { word }).collect();
    assert_snapshot!(words.join(" "), @"default-src 'none'; script-src HASH; style-src HASH; base-uri 'none'; form-action 'none'");
}

#[test]
fn the_page_carries_the_chart_librarys_licence() {
    assert!(html(&samples::healthy()).contains(include_str!("../../vendor/uplot/LICENSE")));
}

#[test]
fn a_fragment_has_no_script_and_no_id_to_clash_with_another_cells() {
    let fragment = html_fragment(&samples::leaking());
    assert!(fragment.contains("<polygon") && !fragment.contains("<script") && !fragment.contains(" id="));
}

#[test]
fn the_largest_report_makes_a_page_under_3_mb() {
    let series = |(name, _): (&str, i64)| Series { name: name.into(), bytes: vec![500 << 30; Timeline::MAX_POINTS] };
    let timeline = Timeline {
        x: (0..Timeline::MAX_POINTS).map(|point| point as f64 * 2000.0).collect(),
        parts: Ledger::default().parts().map(series).into(),
        ..Timeline::default()
    };
    let size = html(&Report { timelines: vec![timeline; 32], ..samples::ranks() }).len();
    assert!(size < 3_000_000, "{size}");
}

#[test]
fn the_peak_in_full() {
    let page = html(&samples::transformer());
    assert_snapshot!(in_lines(between(&page, "</section>", "<section class=\"sheet\" id=\"chart-sheet\"")));
}

#[test]
fn the_peak_follows_the_findings_and_leads_unless_there_is_a_leak() {
    let order = |markup: String| {
        let mut marks = ["The cause", "The peak: ", "Memory over "];
        marks.sort_by_key(|mark| markup.find(mark).unwrap());
        marks
    };
    let leaking = Report { at_peak: samples::transformer().at_peak, ..samples::leaking() };
    assert_eq!(order(html(&leaking)), ["Memory over ", "The cause", "The peak: "]);
    assert_eq!(order(html_fragment(&leaking)), ["The cause", "Memory over ", "The peak: "]);
    for render in [html, html_fragment] {
        let markup = render(&samples::transformer_out_of_memory());
        assert!(markup.contains("Memory ran out here") && !markup.contains("What fills the peak"));
        assert_eq!(order(markup), ["The cause", "The peak: ", "Memory over "]);
    }
}

#[test]
fn a_fragment_has_the_peak_without_its_charts() {
    for (name, report) in samples::peaks() {
        let fragment = html_fragment(&report);
        for heading in ["The peak: ", "What would lower", "not a leak", "Activations by module", "largest tensors"] {
            assert!(fragment.contains(heading), "{name} lacks {heading}");
        }
        assert!(!fragment.contains("<script") && !fragment.contains("<button"), "{name}");
    }
    assert!(!html_fragment(&samples::transformer()).contains(" id="));
}

#[test]
fn remedies_are_shown_largest_first() {
    let mut reversed = samples::transformer();
    reversed.remedies.reverse();
    assert_eq!(html_fragment(&reversed), html_fragment(&samples::transformer()));
}

#[test]
fn only_a_page_with_a_flame_graph_carries_its_libraries() {
    let licences = [include_str!("../../vendor/d3/LICENSE"), include_str!("../../vendor/d3-flame-graph/LICENSE")];
    let carried = |page: &str| {
        let style_hashes = between(page, "style-src", ";").matches("'sha256-").count();
        (licences.map(|licence| page.contains(licence)), style_hashes)
    };
    let peak = samples::transformer().at_peak.unwrap();
    let one_tree = Peak { by_module: Vec::new(), ..peak };
    let page = html(&with_peak(one_tree.clone()));
    assert_eq!(carried(&page), ([true; 2], 2));
    assert_eq!(data(&page, "flame-data").as_array().unwrap().len(), 1);
    assert_eq!(carried(&html(&with_peak(Peak { by_stack: Vec::new(), ..one_tree }))), ([false; 2], 1));
}

#[test]
fn a_part_has_one_colour_of_its_own() {
    let names = ["`kept`", "activations", "`history`"];
    let part = |what: &str| Part { what: what.into(), bytes: 1, is_tensors: names.contains(&what) };
    let leaf = |name| Branch { is_part: true, ..branch(name, Some(0), 1) };
    let series = |name: &str| Series { name: name.into(), bytes: vec![1, 1] };
    let peak = Peak {
        memory: "cuda:0".into(),
        parts: names.into_iter().rev().chain(["outside PyTorch", "cached"]).map(part).collect(),
        course: Some(Course { x: vec![0, 1], parts: names.map(series).into(), ..Course::default() }),
        by_stack: [branch("all", None, 3)].into_iter().chain(names.map(leaf)).collect(),
        ..Peak::default()
    };
    let page = html(&Report { timelines: samples::transformer().timelines, ..with_peak(peak) });
    let in_bar = |name: &str| -> u64 {
        let after_name = page.split_once(&format!(">{}</", name.trim_matches('`'))).unwrap().1;
        between(after_name, "class=\"hue-", "\"").parse().unwrap()
    };
    for (index, name) in names.into_iter().enumerate() {
        assert_eq!(data(&page, "course-data")["parts"][index]["hue"], in_bar(name));
        assert_eq!(data(&page, "flame-data")[0]["branches"][index + 1]["hue"], in_bar(name));
    }
    assert_eq!(data(&page, "timelines")[0]["parts"][1]["hue"], in_bar("cached"));
    let hues: std::collections::BTreeSet<u64> =
        names.into_iter().chain(["outside PyTorch", "cached"]).map(in_bar).collect();
    assert_eq!(hues.len(), 5);
    assert!(hues.iter().all(|hue| page.contains(&format!(".hue-{hue} {{")) && page.contains(&format!("--hue-{hue}:"))));
}

#[test]
fn a_malformed_tree_keeps_the_branches_that_hang_from_its_root() {
    let by_module = vec![
        branch("root", Some(7), 10),
        branch("its own parent", Some(1), 1),
        branch("before its parent", Some(5), 1),
        branch("out of range", Some(usize::MAX), 1),
        branch("a second root", None, 1),
        branch("sound", Some(0), 6),
        branch("under a lost one", Some(1), 1),
        branch("too large", Some(0), u64::MAX),
        branch("leaf", Some(7), 2),
    ];
    let trees = data(&html(&with_peak(Peak { by_module, ..Peak::default() })), "flame-data");
    let kept = trees[0]["branches"].as_array().unwrap().iter().map(|it| json!([it["name"], it["parent"], it["bytes"]]));
    let expected = json!([["root", null, 10], ["sound", 0, 6], ["too large", 0, 4], ["leaf", 2, 2]]);
    assert_eq!(kept.collect::<Value>(), expected);
}

#[test]
fn a_tree_too_deep_for_the_script_is_cut() {
    let by_stack = (0..10_000usize).map(|level| branch("f", level.checked_sub(1), 1)).collect();
    let trees = data(&html(&with_peak(Peak { by_stack, ..Peak::default() })), "flame-data");
    assert_eq!(trees[0]["branches"].as_array().unwrap().len(), 200);
}

#[test]
fn a_ragged_course_keeps_what_can_be_drawn() {
    let series = |bytes: &[u64]| Series { name: "a".into(), bytes: bytes.into() };
    let course = Course {
        x: vec![0, 5, 5, 3, 9, 12],
        parts: vec![series(&[1, 2, 3, 4, 5]), series(&[1; 9])],
        phases: [0, 7, 2].map(|x| PhaseStart { phase: "forward".into(), x }).into(),
        peak_at: u64::MAX,
    };
    let drawn = data(&html(&with_peak(Peak { course: Some(course), ..Peak::default() })), "course-data");
    assert_eq!([&drawn["x"], &drawn["parts"][0]["bytes"]], [&json!([0.0, 5.0, 9.0]), &json!([1, 2, 5])]);
    assert_eq!((drawn["phases"].as_array().unwrap().len(), drawn["peakIndex"].as_u64()), (2, Some(2)));
}

#[test]
fn an_empty_or_extreme_peak_makes_a_page_without_charts() {
    for figure in [0, u64::MAX] {
        let mut tensors = samples::transformer().at_peak.unwrap().tensors;
        (tensors[0].bytes, tensors[0].count) = (figure, figure);
        let peak = Peak {
            bytes: figure,
            limit_bytes: Some(figure),
            parts: vec![Part { bytes: figure, ..Part::default() }; 30],
            tensors,
            held_for_nothing: vec![Finding::default()],
            course: Some(Course::default()),
            by_module: vec![Branch::default()],
            ..Peak::default()
        };
        let page = html(&Report { remedies: vec![Remedy::default()], ..with_peak(peak) });
        let body = between(&page, "<body>", "<script>");
        assert!(["NaN", "inf%", "course-", "flame-"].iter().all(|text| !body.contains(text)), "{body}");
    }
}
