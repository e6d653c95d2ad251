//! Results depend only on the set of calls, not on the order or batching of their arrival.

use std::fmt::Display;

use reqwest::Method;

use crate::harness::{snapshot::*, *};

fn snapshot_single_ingest(records: impl IntoIterator<Item = impl Display>) -> Snapshot {
    let (server, _ledger) = serve_log(to_json_lines(records));
    take_snapshot(&server)
}

#[test]
fn any_arrival_order_yields_the_same_conversations_and_verdicts() {
    for seed in 0..2 {
        let mut records = generate_mixed_records(seed);
        let expected = snapshot_single_ingest(&records);

        let mut rng = fastrand::Rng::with_seed(seed);
        rng.shuffle(&mut records);
        let ledger = Ledger::new();
        let server = ledger.start_server();
        for batch in records.chunks(rng.usize(15..40)) {
            server.ingest_log(to_json_lines(batch));
            if rng.bool() {
                server.wait_for_analysis();
            }
        }
        assert_snapshot_eq(&take_snapshot(&server), &expected);
        ledger.run_checked("verify");
    }
}

#[test]
fn calls_days_apart_are_threaded_when_they_arrive_in_reverse_order() {
    let mut records = parse_json_lines(&load_cache_cases());
    records.retain(|record| record["app"] == "healthy-1");
    for (index, record) in records.iter_mut().enumerate() {
        record["timestamp"] = (START_SECOND + index as i64 * 3 * SECONDS_PER_DAY).into();
    }
    let expected = snapshot_single_ingest(&records);
    assert_eq!(expected.calls.len(), records.len());
    assert_eq!(count_conversations(&expected.calls), 1);

    let (server, _ledger) = serve_log(records.pop().unwrap().to_string());
    for record in records.iter().rev() {
        server.ingest_log(record.to_string());
        server.wait_for_analysis();
    }
    assert_snapshot_eq(&take_snapshot(&server), &expected);
}

#[test]
fn ingest_and_rebuild_are_idempotent() {
    let log = to_json_lines(generate_mixed_records(5));
    let (server, ledger) = serve_log(&log);
    let expected = take_snapshot(&server);
    assert_eq!(server.ingest_log(&log)["accepted"], 0);
    assert_snapshot_eq(&take_snapshot(&server), &expected);
    ledger.run_checked("rebuild");
    assert_snapshot_eq(&take_snapshot(&server), &expected);
}

#[test]
fn deleting_calls_equals_never_ingesting_them() {
    let records = parse_json_lines(&generate_demo_day(3));
    let expected = snapshot_single_ingest(records.iter().filter(|record| record["user"] != "u-1041"));
    let (server, ledger) = serve_log(to_json_lines(&records));
    assert_contains(&ledger.run_checked("delete --user u-1041"), "Nothing was changed");
    assert_eq!(server.get_total("")["calls"], records.len());
    let empty_filter_request = server.build_request(Method::DELETE, "/api/v1/calls?user=&to=2099-01-01");
    send_request(empty_filter_request).expect_status(400);
    ledger.run_checked("delete --user u-1041 --apply");
    assert_snapshot_eq(&take_snapshot(&server), &expected);

    ledger.run_command("delete --apply").expect_exit_code(2);
    ledger.run_checked("delete --older-than 1 --apply");
    assert_eq!(server.get_total("")["calls"], 0);
    assert_contains(&server.get_text("/"), "No calls yet");
}
