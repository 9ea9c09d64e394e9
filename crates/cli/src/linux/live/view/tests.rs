use leakline_diagnose::usage::{Reading, Room};
use leakline_report::{Finding, Report};
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::*;
use crate::host::interim::Interim;

fn view(name: &str, ranks: u64) -> View {
    let finding = Finding { holder: Some(name.to_owned()), bytes_per_step: Some(1 << 20), ..Finding::default() };
    let report = Report { findings: vec![finding; 4], subject: name.to_owned(), ..Report::new(Verdict::Leak, name) };
    let usage = |rank| Usage {
        process: format!("rank {rank} {name}"),
        memory: name.to_owned(),
        readings: vec![Reading { seconds: 0.0, bytes: u64::MAX }, Reading { seconds: rank as f64, bytes: 0 }],
        room: Some(Room { used: u64::MAX, capacity: rank }),
    };
    let interim = Interim { report, is_tentative: false };
    let status = Status { interim, usage: (0..ranks).map(usage).collect(), is_running: true };
    View { status: Some(status), chosen: None, warning: Some(name.to_owned()) }
}

fn drawn(view: &View, columns: u16, rows: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
    terminal.draw(|frame| view.draw(frame)).unwrap();
    terminal.backend().buffer().content.iter().map(ratatui::buffer::Cell::symbol).collect()
}

#[test]
fn every_size_has_the_verdict_if_it_fits_and_no_control_character() {
    for view in [view("", 0), view(&"模型\x1b[31m\n".repeat(8), 40)] {
        for columns in [1, 2, 3, 7, 23, 24, 25, 40, 80, 300] {
            for rows in 1..=26 {
                let text = drawn(&view, columns, rows);
                assert!(columns < 7 || text.contains("leak:"), "{columns} by {rows}: {text}");
                assert!(!text.contains(char::is_control));
            }
        }
    }
}

#[test]
fn the_table_scrolls_to_the_chosen_row_and_stops_at_the_last() {
    let mut view = view("host", 100);
    (0..200).for_each(|_| view.choose_by(1));
    let text = drawn(&view, 80, 24);
    assert!(text.contains("› rank 99 ") && text.contains(" to 100 of 100 "), "{text}");
}

#[test]
fn a_line_that_is_cut_ends_in_an_ellipsis() {
    assert_eq!(drawn(&view("grows 512 KiB", 0), 15, 1), " leak: grows 5…");
}
