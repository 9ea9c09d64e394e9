use leakline_render::{
    Style, compare, comparison_text, html, html_fragment, markdown, markdown_with_peak, terminal, terminal_with_peak,
    warning_line,
};
use leakline_report::{Finding, Ledger, Report, Series, Timeline};

use crate::samples;

fn assert_renders_cleanly(report: &Report) {
    let mut texts = vec![warning_line(report), markdown(report, None), html(report), html_fragment(report)];
    texts.push(markdown_with_peak(report, None));
    assert!(texts[0].starts_with("leakline: ") && !texts[0].contains('\n'));
    for width in [0, 1, 80, usize::MAX] {
        let style = Style { colour: false, width };
        texts.extend([terminal(report, style), comparison_text(&compare(report, &samples::leaking()), style)]);
        texts.push(terminal_with_peak(report, style));
    }
    for text in texts {
        let steering = text.chars().find(|&c| c != '\n' && c.is_control() || ['\u{202e}', '\u{2066}'].contains(&c));
        assert!(!text.trim().is_empty() && steering.is_none(), "{steering:?} in {text}");
    }
}

#[test]
fn any_string_in_any_field() {
    let long = "漢é ".repeat(400);
    for text in ["", " ", "\n", "#", "é", "\u{301}", "\r\u{7}\u{9b}\u{2066}", &long, samples::AWKWARD] {
        assert_renders_cleanly(&samples::filled_with(text));
        for (_, report) in samples::peaks() {
            assert_renders_cleanly(&samples::with_every_string(report, text));
        }
    }
}

#[test]
fn nothing_known() {
    assert_renders_cleanly(&Report::default());
    assert_renders_cleanly(&Report { findings: vec![Finding::default()], ..Report::default() });
}

#[test]
fn extreme_figures() {
    for column in [0, 1, 46, u32::MAX] {
        let mut report = samples::leaking();
        let finding = &mut report.findings[0];
        let location = finding.location.as_mut().unwrap();
        (location.line, location.column) = (column, Some(column));
        (finding.bytes_per_step, finding.proven_bytes) = (Some(u64::MAX), Some(u64::MAX));
        finding.ranks = vec![u32::MAX, 0, u32::MAX];
        report.findings.push(report.findings[0].clone());
        report.ledger = Some(Ledger { resident: i64::MIN, tensors: i64::MAX, ..Ledger::default() });
        (report.peak_bytes, report.seconds) = (Some(u64::MAX), Some(f64::INFINITY));
        assert_renders_cleanly(&report);
    }
}

#[test]
fn ragged_timelines() {
    let axes = [vec![], vec![1.0], vec![f64::NAN, 3.0, 2.0, 4.0], vec![f64::MIN, 0.0, f64::MAX]];
    for x in axes {
        for bytes in [vec![], vec![0, 0], vec![u64::MAX; 9]] {
            let parts = vec![Series { name: "a".into(), bytes }; 10];
            let odd = Some(f64::NAN);
            let timeline = Timeline { x: x.clone(), parts, warm_up: odd, growth: odd, ..Timeline::default() };
            assert_renders_cleanly(&Report { timelines: vec![timeline], ..Report::default() });
        }
    }
}
