//! A label that is too long or of the wrong type is truncated or dropped, and its call is stored.

use serde_json::{Map, Value, json};

use crate::harness::{samples::*, *};

const MAX_LABEL_BYTES: usize = 1024;
const MAX_TAGS: usize = 64;

/// Random, so that PostgreSQL cannot compress it in an index.
fn generate_label(rng: &mut fastrand::Rng, length: usize) -> String {
    std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect()
}

fn build_span_with_resource(attributes: Value) -> Value {
    let mut request = build_genai_span();
    request["resourceSpans"][0]["resource"] = json!({"attributes": to_otlp_attributes(&attributes)});
    request
}

#[test]
fn the_call_is_stored_and_the_response_has_a_warning() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let long_text = "é".repeat(MAX_LABEL_BYTES);
    let many_tags: Map<_, _> = (0..=MAX_TAGS).map(|index| (index.to_string(), "x".into())).collect();
    let cases = [
        (json!({"app": long_text}), "`app` exceeds"),
        (json!({"user": long_text}), "`user` exceeds"),
        (json!({"conversation_id": long_text}), "`conversation_id` exceeds"),
        (json!({"request_id": long_text}), "an id or model name exceeds"),
        (json!({"response": {"id": format!("msg_{long_text}")}}), "an id or model name exceeds"),
        (json!({"tags": {"team": long_text}}), "a tag's value exceeds"),
        (json!({"tags": {&long_text: "x"}}), "a tag's name exceeds"),
        (json!({"tags": many_tags}), "more than 64 tags"),
        (json!({"user": {"id": 7}}), "`user` is not a string"),
        (json!({"tags": 7}), "`tags` is not an object"),
        (json!({"tags": {"team": ["care"]}}), "a tag's value is an object or an array"),
    ];
    for (index, (overrides, expected_warning)) in cases.iter().enumerate() {
        let summary = server.ingest_log(build_call_with(index, overrides.clone()).to_string());
        assert_eq!(summary["accepted"], 1);
        assert_contains(as_str(&summary["warnings"][0]["message"]), expected_warning);
    }
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(cases.len() as u64));
}

#[test]
fn long_values_stay_distinct_and_a_filter_finds_each() {
    let ledger = Ledger::new();
    let users = ["a", "b"].map(|suffix| "x".repeat(MAX_LABEL_BYTES) + suffix);
    let calls = users.iter().map(|user| build_call_with(user, json!({"user": user})));
    ledger.write_file("log.jsonl", format!("\n{}", to_json_lines(calls)));
    let server = ledger.start_server();
    for flags in [String::new(), format!("--server {}", server.url)] {
        let output = ledger.run_command(&format!("import log.jsonl {flags}")).expect_exit_code(0);
        assert_contains(&output.stderr, "line 2 and 1 more record: warning: `user` exceeds the limit of 1024 bytes");
    }
    assert_eq!(as_array(&ledger.query_json("report --by user")["rows"]).len(), 2);
    ledger.run_checked(&format!("delete --user {} --apply", users[0]));
    assert_eq!(ledger.query_json(&format!("report --user {}", users[1]))["total"]["calls"], 1);
    assert_eq!(ledger.get_total()["calls"], 1);
}

#[test]
fn labels_of_the_maximum_length_fit_every_index() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut records = parse_json_lines(&generate_demo_day(1));
    let labels = [MAX_LABEL_BYTES, 3 * MAX_LABEL_BYTES].map(|length| generate_label(&mut rng, length));
    // Each control character is replaced by three bytes.
    let control_label = generate_label(&mut rng, MAX_LABEL_BYTES).replace(char::is_lowercase, "\u{1}");
    for (chunk, label) in records.chunks_mut(50).zip(labels.iter().chain([&control_label]).cycle()) {
        for record in chunk {
            record["app"] = json!(label);
            record["user"] = json!(label.chars().rev().collect::<String>());
            record["conversation_id"] = record["user"].clone();
            record["tags"] = json!({label: label});
        }
    }
    let (server, ledger) = serve_log(to_json_lines(records));
    assert!(server.get_calls("").iter().all(|call| as_str(&call["app"]).len() <= MAX_LABEL_BYTES));
    ledger.run_checked("verify");
}

#[test]
fn a_long_resource_attribute_is_truncated_and_per_instance_attributes_are_no_tags() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let request = build_span_with_resource(json!({
        "build.notes": "x".repeat(2 * MAX_LABEL_BYTES),
        "deployment.environment.name": "production",
        "faas.instance": "i1",
        "aws.ecs.task.arn": "i1",
        "aws.log.stream.names": "i1",
        "gcp.cloud_run.job.execution": "i1",
        "app.installation.id": "i1",
        "device.id": "i1",
        "vercel.deployment_id": "i1",
    }));
    let response = server.send_post("/v1/traces", request.to_string()).expect_status(200).to_json();
    assert_contains(as_str(&response["partialSuccess"]["errorMessage"]), "a tag's value exceeds");
    let call = &server.get_calls("")[0];
    assert_eq!(parse_usd(&call["cost_usd"]), compute_sample_cost());
    assert_eq!(
        Vec::from_iter(call["tags"].as_object().unwrap().keys()),
        ["build.notes", "deployment.environment.name"]
    );
}
