use insta::assert_snapshot;
use leakline_render::{Style, terminal, terminal_with_peak, warning_line};
use leakline_report::{Cleared, Finding, Forecast, LibraryGrowth, Report, Verdict};

use crate::samples;

fn plain(report: &Report, width: usize) -> String {
    terminal(report, Style { colour: false, width })
}

fn with_finding(finding: Finding) -> Report {
    Report { findings: vec![finding], ..Report::new(Verdict::Leak, "") }
}

#[test]
fn each_sample_in_full() {
    for (name, report) in samples::all() {
        assert_snapshot!(name, plain(&report, 100));
    }
}

#[test]
fn the_peak_as_it_is_printed_unasked_and_in_full() {
    for (name, report) in samples::peaks() {
        assert_snapshot!(format!("{name}_unasked"), plain(&report, 100));
        assert_snapshot!(format!("{name}_in_full"), terminal_with_peak(&report, Style { colour: false, width: 100 }));
    }
}

#[test]
fn a_narrow_terminal_wraps_under_the_labels() {
    assert_snapshot!(plain(&samples::leaking(), 50) + &plain(&samples::ranks(), 50));
}

#[test]
fn colour_changes_nothing_but_colour() {
    for (_, report) in samples::all() {
        let coloured = terminal(&report, Style { colour: true, width: 100 });
        assert!(coloured.starts_with("\x1b[1;3"));
        let stripped: String = coloured.split('\x1b').skip(1).map(|run| run.split_once('m').unwrap().1).collect();
        assert_eq!(stripped, plain(&report, 100));
    }
}

#[test]
fn carets_follow_wide_characters_and_stop_at_the_comment() {
    let mut location = samples::line("a.py", 3, "<module>", "\t損失['#'] += loss[\"\\\"#\"]  # 合計");
    location.column = Some(13);
    let report = with_finding(Finding { location: Some(location), ..Finding::default() });
    assert_snapshot!(plain(&report, 80), @r##"
    leak: memory is kept
      --> a.py:3:13
     3 |     損失['#'] += loss["\"#"]  # 合計
       |                  ^^^^^^^^^^^
    "##);
}

#[test]
fn a_long_line_gives_up_its_indentation_and_then_its_end() {
    let source = format!("{}self.outputs.append(self.decoder(self.encoder(batch)))", " ".repeat(24));
    let location = Some(samples::line("a.py", 3, "", &source));
    let report = with_finding(Finding { location, label: Some("keeps it".into()), ..Finding::default() });
    assert_snapshot!(plain(&report, 44), @r"
    leak: memory is kept
      --> a.py:3
     3 | self.outputs.append(self.decoder(self.…
       | ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
       | keeps it
    ");
}

#[test]
fn what_would_help_is_kept_apart_from_what_is_cleared() {
    let library = |name: &str, bytes_per_step| LibraryGrowth { name: name.into(), bytes_per_step };
    let cleared = Cleared {
        libraries: vec![library("matplotlib", 2 << 20), library("tqdm", 0)],
        gc_collect_helps: Some(true),
        empty_cache_helps: Some(false),
    };
    let report = Report { cleared: Some(cleared), ..Report::new(Verdict::Leak, "it grows") };
    assert_snapshot!(plain(&report, 100), @r"
    leak: it grows
    not it:    tqdm (no growth). `empty_cache()` cannot free this.
    involved:  matplotlib (2.0 MiB per step) allocated what grows. `gc.collect()` would free memory
               here.
    ");
}

#[test]
fn the_leaking_rank_is_shown_among_a_thousand() {
    let mut report = Report::new(Verdict::Leak, "it grows");
    let device = samples::ranks().devices.remove(0);
    report.devices = (0..1024).map(|rank| leakline_report::Device { rank: Some(rank), ..device.clone() }).collect();
    report.devices[900].allocated += 1 << 30;
    assert_snapshot!(plain(&report, 100));
}

#[test]
fn the_warning_is_one_line_about_the_top_finding() {
    let lines = [samples::leaking(), samples::ranks(), samples::healthy()].map(|report| warning_line(&report));
    assert_snapshot!(lines.join("\n"), @r"
    leakline: host memory grows 3.0 MiB per step; RAM is full in about 7,800 steps (40 min); held by main() -> model.encoder.skip_conn; see model.py:19
    leakline: cuda:2 grows 48 MiB per step; full in about 1,100 steps; in rank 2; held by trainer.history['aux']; see /home/ada/lib/meters.py:41
    leakline: healthy: no growth in 240 steps; peak 579 MiB
    ");
}

#[test]
fn a_forecast_says_what_it_knows() {
    let forecasts = [
        ("the open-file limit", Some(1), None),
        ("/dev/shm", None, Some(600.0)),
        ("RAM", Some(0), Some(0.0)),
        ("RAM", None, Some(f64::NAN)),
    ];
    let lines = forecasts.map(|(limit, steps_left, seconds_left)| {
        let forecast = Some(Forecast { limit: limit.into(), limit_bytes: None, steps_left, seconds_left });
        warning_line(&with_finding(Finding { forecast, bytes_per_step: Some(8192), ..Finding::default() }))
    });
    assert_snapshot!(lines.join("\n"), @r"
    leakline: memory grows 8.0 KiB per step; reaches the open-file limit in about 1 step
    leakline: memory grows 8.0 KiB per step; /dev/shm is full in about 10 min
    leakline: memory grows 8.0 KiB per step; RAM is full now
    leakline: memory grows 8.0 KiB per step
    ");
}
