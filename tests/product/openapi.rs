//! Real responses conform to the OpenAPI document.

use std::collections::BTreeSet;

use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

struct ResponseValidator<'a> {
    server: &'a Server,
    document: Value,
    /// The method and the path template of each operation that has been validated.
    validated_operations: BTreeSet<(String, String)>,
}

impl ResponseValidator<'_> {
    /// `template` is the path in the document. Returns the body if it is JSON.
    #[track_caller]
    fn validate_response(&mut self, method: Method, template: &str, path: &str, body: &str, status: u16) -> Value {
        let request = self.server.build_request(method.clone(), path).header("content-type", "application/json");
        let response = send_request(request.body(body.to_owned())).expect_status(status);
        let method_name = method.as_str().to_lowercase();
        let media_type = response.get_header("content-type").split(';').next().unwrap();
        let responses = &self.document["paths"][template][&method_name]["responses"];
        let content = &responses[status.to_string()]["content"][media_type];
        assert!(content.is_object(), "{method} {path}: status {status} with {media_type} is not documented");
        self.validated_operations.insert((method_name, template.into()));
        if media_type != "application/json" {
            return Value::Null;
        }
        let mut schema = json!({"allOf": [content["schema"]], "components": self.document["components"]});
        // Also finds the fields that a named schema omits.
        if content["schema"]["$ref"].is_string() {
            schema["unevaluatedProperties"] = false.into();
        }
        let body = response.to_json();
        let validator = jsonschema::draft202012::new(&schema).unwrap();
        let errors =
            validator.iter_errors(&body).map(|error| format!("{}: {error}", error.instance_path())).collect_vec();
        assert!(errors.is_empty(), "{method} {path}: {errors:#?}");
        body
    }

    #[track_caller]
    fn validate_get(&mut self, path: &str) -> Value {
        self.validate_response(Method::GET, path.split('?').next().unwrap(), path, "", 200)
    }
}

fn list_operations(document: &Value) -> BTreeSet<(String, String)> {
    let mut operations = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        operations.extend(item.as_object().unwrap().keys().map(|method| (method.clone(), path.clone())));
    }
    operations
}

#[test]
fn the_responses_of_every_operation_match_the_document() {
    let ledger = Ledger::new();
    ledger.write_file("tollbook.toml", "[[budget]]\nname = 'all'\nmonthly_usd = 100");
    let server = ledger.start_server_with_flags("--keep-text");
    let document = server.get_json("/api/v1/openapi.json");
    let mut validator = ResponseValidator { server: &server, document, validated_operations: BTreeSet::new() };

    let unpriced_call = build_call_on_model("unpriced", "claude-unknown-1");
    let log = format!("{}{BILLING_CASES}{unpriced_call}\n{{bad\n", generate_demo_day(1));
    validator.validate_response(Method::POST, "/api/v1/ingest", "/api/v1/ingest", &log, 200);
    validator.validate_response(Method::POST, "/api/v1/ingest", "/api/v1/ingest", "{bad", 400);
    for path in ["/v1/traces", "/v1/logs", "/v1/metrics"] {
        validator.validate_response(Method::POST, path, path, r#"{"resourceSpans": []}"#, 200);
    }
    server.wait_for_analysis();

    for detail in ["group", "rate", "call"] {
        for format in ["json", "csv", "xlsx", "focus", "table"] {
            validator.validate_get(&format!("/api/v1/report?by=day,model,tag.team&detail={detail}&format={format}"));
        }
    }
    let routes = ["overview", "statement", "prices", "budgets", "findings", "cache", "compaction", "whatif/apps"];
    for route in routes.into_iter().chain(["whatif?policy=ttl_1h", "whatif?policy=trigger", "openapi.json"]) {
        validator.validate_get(&format!("/api/v1/{route}"));
    }
    validator.validate_get("/healthz");
    validator.validate_get("/metrics");
    for only in ["", "only=compacted", "only=unpriced", "only=failed", "only=system_changed"] {
        for call in as_array(&validator.validate_get(&format!("/api/v1/calls?limit=3&{only}"))["calls"]) {
            let path = format!("/api/v1/calls/{}", as_str(&call["id"]));
            validator.validate_response(Method::GET, "/api/v1/calls/{id}", &path, "", 200);
        }
    }
    let list = validator.validate_get("/api/v1/conversations?sort=compactions&limit=3");
    for conversation in as_array(&list["conversations"]) {
        let path =
            format!("/api/v1/conversations/{}?app={}", as_str(&conversation["id"]), as_str(&conversation["app"]));
        validator.validate_response(Method::GET, "/api/v1/conversations/{id}", &path, "", 200);
    }
    let result = json!({"amount": "5", "cost_type": "tokens", "model": "claude-opus-5", "token_type": "output_tokens"});
    let cost_report =
        json!({"data": [{"starting_at": "2026-12-01T00:00:00Z", "results": [result]}], "has_more": false});
    validator.validate_response(
        Method::POST,
        "/api/v1/reconcile",
        "/api/v1/reconcile",
        &format!("[{cost_report}]"),
        200,
    );
    validator.validate_response(Method::DELETE, "/api/v1/calls", "/api/v1/calls?user=nobody", "", 200);
    assert_eq!(validator.validated_operations, list_operations(&validator.document));

    validator.validate_response(Method::GET, "/api/v1/calls/{id}", "/api/v1/calls/missing", "", 404);
    let operations = list_operations(&validator.document);
    let mut validate_all_errors = |query: &str, status: u16| {
        for (method, template) in operations.iter().filter(|(_, template)| template != "/healthz") {
            let path = template.replace("{id}", "1") + query;
            validator.validate_response(method.to_uppercase().parse().unwrap(), template, &path, "{}", status);
        }
    };
    validate_all_errors("?misspelled=1", 400);
    ledger.create_key("read");
    wait_until("the key is required", || server.send_get("/api/v1/report").status == 401);
    validate_all_errors("", 401);
}

#[test]
fn the_document_names_the_base_path_as_its_server() {
    let ledger = Ledger::new();
    let server = ledger.start_server_with_flags("--base-path /tollbook");
    assert_eq!(server.get_json("/api/v1/openapi.json")["servers"], json!([{"url": "/tollbook"}]));
}

#[test]
fn the_openapi_document_defines_every_schema_that_it_references() {
    let document = serde_json::to_value(tollbook::web::build_openapi("")).unwrap();
    let text = document.to_string();
    let names = text.split("#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()).collect_vec();
    assert!(names.contains(&"CacheReport"));
    for name in names {
        assert!(document["components"]["schemas"][name].is_object(), "`{name}` is not defined");
    }
}
