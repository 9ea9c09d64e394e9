//! A panic in the probe, in a process of its own, since the log is set up once.

use std::process::Command;

use leakline_runtime::{fault, logging};

const NAME: &str = "a_panic_is_contained_and_logged_with_its_place";

#[test]
fn a_panic_is_contained_and_logged_with_its_place() {
    if std::env::var_os("LEAKLINE_LOG").is_some() {
        logging::start();
        return assert_eq!(fault::guarded(|| panic!("a broken promise")), None::<()>);
    }
    let log = format!("{}/panic-{}.log", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let child = Command::new(std::env::current_exe().unwrap()).arg(NAME).env("LEAKLINE_LOG", &log).output().unwrap();
    let text = std::fs::read_to_string(&log).unwrap();
    std::fs::remove_file(log).unwrap();
    assert!(child.status.success(), "{child:?}");
    assert!(text.contains("tests/panic.rs:13:") && text.contains("a broken promise"), "{text}");
}
