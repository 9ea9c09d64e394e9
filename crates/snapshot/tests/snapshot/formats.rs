//! The forms that a snapshot may take, and files that are something else.

use std::io::{Read, Write};

use leakline_report::Verdict;
use leakline_snapshot::{Problem, diagnose_bytes};
use serde_json::{Value, json};

use crate::pickler::pickle;
use crate::program::{MIB, Program, assert_no_finding, diagnose, leaks};

fn leaky() -> Value {
    let mut program = Program::new();
    (0..8).for_each(|_| _ = program.train(MIB));
    program.snapshot()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    liblzma::read::XzEncoder::new(bytes, 0).read_to_end(&mut packed).unwrap();
    packed
}

fn error(bytes: &[u8]) -> String {
    diagnose_bytes(bytes).unwrap_err().to_string()
}

#[test]
fn archives_are_unpacked_and_a_cut_one_says_so() {
    let with_mark = format!("\u{feff}\r\n{:#}", leaky()).into_bytes();
    for contents in [pickle(&leaky(), 0), with_mark] {
        for packed in [gzip(&contents), xz(&contents)] {
            assert_eq!(leaks(&diagnose_bytes(&packed).unwrap()), [(22, MIB)]);
            for length in [packed.len() / 2, packed.len() - 1] {
                assert!(matches!(diagnose_bytes(&packed[..length]), Err(Problem::CutOff)));
            }
        }
    }
}

#[test]
fn json_may_hold_the_numbers_that_only_python_writes() {
    let text = leaky().to_string().replacen('{', r#"{"settings": [NaN, Infinity, -Infinity, "NaN"],"#, 1);
    assert_eq!(leaks(&diagnose_bytes(text.as_bytes()).unwrap()), [(22, MIB)]);
}

#[test]
fn a_wrong_checksum_is_noticed() {
    let mut packed = gzip(&pickle(&leaky(), 0));
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert!(matches!(diagnose_bytes(&packed), Err(Problem::Damaged(_))));
}

#[test]
fn a_bare_list_of_segments_gives_the_totals() {
    let report = diagnose(&leaky()["segments"]);
    assert_no_finding(&report, Verdict::Inconclusive);
    assert_eq!(report.devices[0].allocated, 16 * MIB);
    assert_no_finding(&diagnose(&json!([])), Verdict::Inconclusive);
}

#[test]
fn old_and_new_versions_give_the_same_finding() {
    let mut snapshot = leaky();
    snapshot.as_object_mut().unwrap().remove("external_annotations");
    snapshot["host_traces"] = json!([{"action": "alloc", "size": 1}]);
    for segment in snapshot["segments"].as_array_mut().unwrap() {
        segment["blocks"][0].as_object_mut().unwrap().remove("address");
    }
    let events = snapshot["device_traces"][0].as_array_mut().unwrap();
    for event in &mut *events {
        event.as_object_mut().unwrap().remove("time_us");
        event["pool_id"] = json!([0, 0]);
    }
    events.push(json!({"action": "annotate", "addr": 1, "user_metadata": "mine"}));
    let report = diagnose(&snapshot);
    assert_eq!((leaks(&report), report.seconds), (vec![(22, MIB)], None));
    assert_eq!(report.peak_bytes, diagnose(&leaky()).peak_bytes);
}

#[test]
fn other_files_are_called_what_they_seem_to_be() {
    let files: [(&[u8], &str); 13] = [
        (b"", "empty"),
        (b"PK\x03\x04\0\0\x08\x08", "a checkpoint from `torch.save`"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "a model checkpoint"),
        (b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n.", "a model checkpoint"),
        (b"{\0\0\0\0\0\0\0{\"weight\":{}}", "safetensors"),
        (br#"{"schemaVersion": 1, "traceEvents": []}"#, "a profiler trace"),
        (br#"[{"name": "aten::add", "ph": "X"}]"#, "a profiler trace"),
        (br#"{"allocated_bytes.all.peak": 0}"#, "memory_stats"),
        (b"[1, 2, 3]", "no `segments`"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"import torch\n", "a text file"),
        (b"{'segments': []}", "not valid"),
        (br#"{"device_traces": [[{"action": "alloc", "size": -1}]]}"#, "a size is not"),
    ];
    for (contents, words) in files {
        assert!(error(contents).contains(words), "no {words:?} in {:?}", error(contents));
    }
}

#[test]
fn a_missing_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let message = leakline_snapshot::diagnose(&[folder.path().join("gone.pickle")], false).unwrap_err().to_string();
    assert!(message.contains("gone.pickle: cannot be read"), "{message}");
}

#[test]
fn a_pickle_that_would_call_a_function_is_refused_by_name() {
    for contents in [&b"\x80\x02cbuiltins\nprint\n)R."[..], b"\x80\x04\x8c\x08builtins\x8c\x05print\x93)R."] {
        assert!(error(contents).contains("`builtins.print`"));
    }
}

#[test]
fn deep_nesting_is_refused_and_cycles_are_harmless() {
    assert!(matches!(diagnose_bytes(&b"[".repeat(100_000)), Err(Problem::TooDeep(_))));
    assert!(matches!(diagnose_bytes(&[b"\x80\x04", &b"(".repeat(100_000)[..]].concat()), Err(Problem::TooDeep(_))));
    // Tuples nest without marks, but nothing here recurses.
    let tuples = [b"\x80\x04N", &b"\x85".repeat(200_000)[..], b"."].concat();
    assert!(matches!(diagnose_bytes(&tuples), Err(Problem::SomethingElse(_))));
    assert!(matches!(diagnose_bytes(b"\x80\x04]\x94h\0a."), Err(Problem::SomethingElse(_))));
}

#[test]
fn huge_claimed_lengths_and_memo_numbers_reserve_nothing() {
    assert!(error(b"\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\x7f").contains("16 MiB"));
    assert_no_finding(&diagnose_bytes(b"\x80\x04]r\xff\xff\xff\xff.").unwrap(), Verdict::Inconclusive);
}

#[test]
fn shared_references_do_not_multiply() {
    // 20,000 references to a segment with 20,000 references to a block.
    let copies = b"2".repeat(20_000);
    let bomb = [b"\x80\x04(}\x8c\x06blocks(}", &copies[..], b"ls", &copies, b"l."].concat();
    assert!(matches!(diagnose_bytes(&bomb), Err(Problem::Repetitive)));
}

#[test]
fn a_small_archive_of_a_huge_document_stops_at_the_memory_limit() {
    // Each archive in the series appends a different string of 15 MiB.
    let body = xz(&vec![b'a'; 15 << 20]);
    let mut bomb = xz(b"\x80\x04");
    for first in 0..40 {
        bomb.extend(xz(&[&b"X"[..], &((15u32 << 20) + 1).to_le_bytes(), &[first]].concat()));
        bomb.extend(&body);
    }
    assert!(matches!(diagnose_bytes(&bomb), Err(Problem::NeedsTooMuchMemory(_))));
}
