//! Authorization, and the data that must never be stored or logged.

use reqwest::Method;
use serde_json::json;

use crate::harness::{
    samples::{CREDENTIAL, PROMPT_TEXT, build_exchange, build_samples},
    *,
};

fn is_denied(response: &HttpResponse) -> bool {
    [401, 403].contains(&response.status) || response.get_header("location").starts_with("/login?next=")
}

/// Independent of the product's route table, so that a mistake there fails the test.
fn list_allowed_roles(method: &str, path: &str) -> &'static [&'static str] {
    match (method, path) {
        (_, "/healthz" | "/static/{name}" | "/login" | "/logout") => &["none", "invalid", "ingest", "read", "admin"],
        ("POST", "/api/v1/ingest" | "/v1/traces" | "/v1/logs" | "/v1/metrics") => &["ingest", "admin"],
        ("GET", _) | ("POST", "/reconcile" | "/api/v1/reconcile") => &["read", "admin"],
        _ => &["admin"],
    }
}

#[test]
fn each_route_allows_only_its_roles() {
    let ledger = Ledger::new();
    let keys = [
        ("ingest", Some(ledger.create_key("ingest"))),
        ("read", Some(ledger.create_key("read"))),
        ("admin", Some(ledger.create_key("admin"))),
        ("none", None),
        ("invalid", Some("tb_invalid".into())),
    ];
    let server = ledger.start_server();
    for route in list_routes() {
        let allowed_roles = list_allowed_roles(route.method.as_str(), &route.path);
        for (role, key) in &keys {
            let mut request = server.build_request(route.method.clone(), &route.path.replace(['{', '*', '}'], ""));
            if let Some(key) = key {
                request = request.bearer_auth(key);
            }
            let is_allowed = !is_denied(&send_request(request));
            assert_eq!(is_allowed, allowed_roles.contains(role), "{role}: {} {}", route.method, route.path);
        }
    }
}

#[test]
fn without_keys_only_same_origin_loopback_requests_are_allowed() {
    let ledger = Ledger::new();
    assert_contains(&ledger.run_command("serve --listen 0.0.0.0:0").expect_exit_code(3).stderr, "tollbook keys create");

    let server = ledger.start_server();
    send_request(server.build_request(Method::GET, "/").header("host", "example.com")).expect_status(403);
    for (name, value) in [("origin", "https://example.com"), ("sec-fetch-site", "cross-site")] {
        let request = server.build_request(Method::POST, "/api/v1/ingest").header(name, value);
        send_request(request.body(build_call(1).to_string())).expect_status(403);
    }
    assert_eq!(server.get_total("")["calls"], 0);
    assert_starts_with(server.send_get("/").get_header("content-security-policy"), "default-src 'none'");
}

#[test]
fn a_browser_session_lasts_until_its_key_is_revoked() {
    let ledger = Ledger::new();
    let key = ledger.create_key("read");
    let server = ledger.start_server();
    let submit_login = |form: String| {
        let request = server.build_request(Method::POST, "/login");
        send_request(request.header("content-type", "application/x-www-form-urlencoded").body(form))
    };
    submit_login("key=tb_invalid".into()).expect_status(401);
    let response = submit_login(format!("key={key}&next=//example.com"));
    let set_cookie = response.get_header("set-cookie");
    assert_eq!(response.get_header("location"), "/");
    assert_contains(set_cookie, "HttpOnly");
    assert!(!set_cookie.contains(&key));

    let cookie = set_cookie.split(';').next().unwrap();
    let get_page = || send_request(server.build_request(Method::GET, "/cache").header("cookie", cookie));
    get_page().expect_status(200);
    assert_contains(&ledger.run_checked("keys list"), "read");
    ledger.run_checked("keys revoke read");
    assert!(is_denied(&get_page()));
}

#[test]
fn prompt_text_and_credentials_are_neither_stored_nor_logged() {
    let ledger = Ledger::with_sqlite();
    let key = ledger.create_key("admin");
    let server = ledger.start_server_with_flags("--log-level debug --log-format json").with_key(&key);
    let mut records: Vec<_> = build_samples().into_iter().map(|sample| sample.record).collect();
    let error = json!({"type": "error", "error": {"type": "bad", "message": PROMPT_TEXT}});
    records.push(json!({"status": 400, "response": error}));
    for (index, record) in records.iter().enumerate() {
        server.ingest_log(record.to_string().replace("_one", &index.to_string()));
    }
    server.wait_for_analysis();

    let stored_bytes = ledger.database.read_file_bytes();
    let log = server.read_log();
    assert!(contains_text(&stored_bytes, "msg0"));
    assert!(parse_json_lines(&log).iter().any(|line| line["route"] == "/api/v1/ingest"));
    for secret in [PROMPT_TEXT, CREDENTIAL, &key] {
        assert!(!contains_text(&stored_bytes, secret), "the database contains `{secret}`");
        assert!(!log.contains(secret), "the log contains `{secret}`");
    }
}

#[test]
fn kept_text_has_no_credential_and_is_deleted_with_its_call() {
    let ledger = Ledger::with_sqlite();
    ledger.write_file("log.jsonl", merge_json(build_exchange(), json!({"user": "u7"})).to_string());
    ledger.run_checked("import log.jsonl --keep-text");
    assert!(contains_text(&ledger.database.read_file_bytes(), PROMPT_TEXT));
    assert!(!contains_text(&ledger.database.read_file_bytes(), CREDENTIAL));
    ledger.run_checked("delete --user u7 --apply");
    assert!(!contains_text(&ledger.database.read_file_bytes(), PROMPT_TEXT));
}
