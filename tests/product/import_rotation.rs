//! `tollbook import --watch` while its files are rotated.
#![cfg(unix)]

use std::{
    fs::{self, File},
    io::Write,
    process::{Child, Command},
};

use serde_json::json;

use crate::harness::*;

/// A running `import --watch`, which is killed on drop.
struct Watch<'a> {
    ledger: &'a Ledger,
    process: Child,
}

impl Watch<'_> {
    fn start<'a>(ledger: &'a Ledger, arguments: &str) -> Watch<'a> {
        let mut command = ledger.build_command(&format!("import --watch {arguments}"));
        let output = File::create(ledger.get_path("output.txt")).unwrap();
        let process = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        Watch { ledger, process }
    }

    fn read_output(&self) -> String {
        self.ledger.read_file("output.txt")
    }

    #[track_caller]
    fn wait_for_output(&self, expected: &str) {
        wait_until(&format!("the output has `{expected}`"), || self.read_output().contains(expected));
    }

    #[track_caller]
    fn wait_for_calls(&self, expected: u64) {
        self.wait_for_output("accepted");
        wait_until(&format!("{expected} calls are stored"), || self.ledger.get_total()["calls"] == expected);
    }

    /// No pass sees the state in the middle of `change_files`.
    fn run_while_paused(&self, change_files: impl FnOnce()) {
        self.send_signal("STOP");
        change_files();
        self.send_signal("CONT");
    }

    fn send_signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("bash").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

const LOG: &str = "logs/calls.jsonl";

fn check_rotation(rotate: impl Fn(&Ledger)) {
    for watched_path in [LOG, "logs"] {
        let ledger = Ledger::new();
        ledger.write_file(LOG, to_json_lines([build_call(1)]));
        let watch = Watch::start(&ledger, watched_path);
        watch.wait_for_calls(1);
        watch.run_while_paused(|| {
            ledger.append_to_file(LOG, &to_json_lines([build_call(2)]));
            rotate(&ledger);
            ledger.write_file(LOG, to_json_lines([build_call(3)]));
        });
        watch.wait_for_calls(3);
        assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(3));
    }
}

#[test]
fn the_last_lines_before_a_rename_are_read() {
    check_rotation(|ledger| ledger.rename_file(LOG, "logs/calls.jsonl.1"));
}

#[test]
fn the_last_lines_before_a_move_to_another_directory_are_read() {
    check_rotation(|ledger| ledger.rename_file(LOG, "archived"));
}

#[test]
fn the_last_lines_before_a_removal_are_read() {
    check_rotation(|ledger| fs::remove_file(ledger.get_path(LOG)).unwrap());
}

#[test]
fn the_last_lines_before_a_truncation_are_read_from_the_copy() {
    check_rotation(|ledger| _ = ledger.write_file("logs/calls.jsonl.1", ledger.read_file(LOG)));
    check_rotation(|ledger| {
        _ = ledger.write_file("logs/calls.jsonl-20261201.gz", compress_gzip(ledger.read_file(LOG)))
    });
}

#[test]
fn an_absent_file_is_awaited_and_its_writer_is_followed() {
    let ledger = Ledger::new();
    ledger.write_file("logs/calls.jsonl.1", to_json_lines([build_call("not watched")]));
    let mut writer = File::create(ledger.get_path(LOG)).unwrap();
    writeln!(writer, "{}", build_call(1)).unwrap();
    let watch = Watch::start(&ledger, LOG);
    watch.wait_for_calls(1);
    ledger.rename_file(LOG, "archived");
    watch.wait_for_output("the path does not exist");
    writeln!(writer, "{}", build_call(2)).unwrap();
    watch.wait_for_calls(2);
    ledger.write_file(LOG, to_json_lines([build_call(3)]));
    watch.wait_for_calls(3);
    assert_eq!(watch.read_output().matches("does not exist").count(), 1);
}

#[test]
fn rejected_lines_are_read_once_the_time_zone_is_given() {
    let ledger = Ledger::new();
    ledger.write_file(LOG, to_json_lines([build_call_with(1, json!({"timestamp": "2026-12-01T10:00:00"}))]));
    Watch::start(&ledger, LOG).wait_for_output("1 rejected");
    Watch::start(&ledger, &format!("{LOG} --tz Europe/Berlin")).wait_for_calls(1);
}

#[test]
fn skipped_files_and_rejections_are_reported_once() {
    let ledger = Ledger::new();
    ledger.write_file(LOG, format!("{}\ninvalid\n", build_call(1)));
    ledger.write_file("logs/notes.txt", "not a log");
    ledger.write_file("logs/later.log", "");
    let watch = Watch::start(&ledger, "logs");
    watch.wait_for_calls(1);
    ledger.append_to_file(LOG, &to_json_lines([build_call(2)]));
    watch.wait_for_calls(2);
    ledger.append_to_file("logs/later.log", &to_json_lines([build_call(3)]));
    watch.wait_for_calls(3);
    for message in ["notes.txt: skipped", "calls.jsonl: line 2"] {
        assert_eq!(watch.read_output().matches(message).count(), 1, "{}", watch.read_output());
    }
}

#[test]
fn a_copy_that_keeps_the_extension_is_read() {
    for name in ["logs/calls.1.jsonl", "logs/calls-2027-01-07.jsonl"] {
        check_rotation(|ledger| _ = ledger.write_file(name, ledger.read_file(LOG)));
    }
    check_rotation(|ledger| _ = ledger.write_file("logs/calls.1.jsonl.gz", compress_gzip(ledger.read_file(LOG))));
}

#[test]
fn a_copy_from_before_a_restart_is_read_and_a_similarly_named_log_is_not() {
    let ledger = Ledger::new();
    ledger.write_file("logs/calls-2.jsonl", "");
    std::thread::sleep(std::time::Duration::from_millis(50));
    ledger.write_file(LOG, to_json_lines([build_call(1)]));
    ledger.run_checked(&format!("import {LOG}"));
    ledger.append_to_file(LOG, &to_json_lines([build_call(2)]));
    ledger.append_to_file("logs/calls-2.jsonl", &to_json_lines([build_call("not watched")]));
    ledger.write_file("logs/calls.1.jsonl", ledger.read_file(LOG));
    ledger.write_file(LOG, "");
    let mut watch = Watch::start(&ledger, LOG);
    watch.wait_for_calls(2);
    ledger.append_to_file(LOG, &to_json_lines([build_call(3)]));
    watch.wait_for_calls(3);
    watch.send_signal("HUP");
    assert!(watch.process.wait().unwrap().success());
    assert_eq!(ledger.get_total()["calls"], 3);
    assert!(!watch.read_output().contains("truncated"), "{}", watch.read_output());
}

#[test]
fn a_truncation_without_a_copy_is_reported() {
    for watched_path in [LOG, "logs"] {
        let ledger = Ledger::new();
        ledger.write_file(LOG, to_json_lines([build_call(1)]));
        let watch = Watch::start(&ledger, watched_path);
        watch.wait_for_calls(1);
        watch.run_while_paused(|| _ = ledger.write_file(LOG, to_json_lines([build_call(2), build_call(3)])));
        watch.wait_for_calls(3);
        assert_eq!(watch.read_output().matches("no copy of it was found").count(), 1);
    }
}
