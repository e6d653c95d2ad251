//! The pages as HTML. `tests/browser` tests them in Chromium.

use std::collections::HashSet;

use scraper::{Html, Selector};
use serde_json::{Map, json};

use crate::harness::*;

/// URLs with equal patterns lead to the same kind of page.
#[derive(PartialEq, Eq, Hash)]
struct UrlPattern {
    first_segment: Option<String>,
    segment_count: usize,
    last_parameter: Option<String>,
}

impl UrlPattern {
    fn from_path(path: &str) -> UrlPattern {
        let (route, query) = path.split_once('?').unwrap_or((path, ""));
        UrlPattern {
            first_segment: route.split('/').nth(1).map(String::from),
            segment_count: route.matches('/').count(),
            last_parameter: query.rsplit('&').next().and_then(|pair| pair.split('=').next()).map(String::from),
        }
    }
}

/// Returns the URL that each GET form of `page` requests when it is submitted with its initial values.
fn list_form_urls(page: &str) -> Vec<String> {
    let parse_selector = |text| Selector::parse(text).unwrap();
    let mut urls = Vec::new();
    for form in Html::parse_document(page).select(&parse_selector("form:not([method=post])")) {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for field in form.select(&parse_selector("input[name], select[name]")) {
            let selected_option = field.select(&parse_selector("option[selected]")).next();
            let value = match selected_option {
                Some(option) => option.attr("value").map_or_else(|| option.text().collect(), String::from),
                None => field.attr("value").unwrap_or_default().to_owned(),
            };
            query.append_pair(field.attr("name").unwrap(), &value);
        }
        urls.push(format!("{}?{}", form.attr("action").unwrap(), query.finish()));
    }
    urls
}

/// Follows one link or form of each pattern, asserts status 200, and returns the HTML pages.
fn crawl_pages(server: &Server, base_path: &str) -> Vec<String> {
    let mut pending_links = vec![format!("{base_path}/")];
    let mut visited_patterns = HashSet::new();
    let mut pages = Vec::new();
    while let Some(link) = pending_links.pop() {
        let path = link.strip_prefix(&server.url).or(link.strip_prefix(base_path));
        let path = path.filter(|path| path.starts_with('/')).unwrap_or_else(|| panic!("{link} is an external link"));
        if !visited_patterns.insert(UrlPattern::from_path(path)) {
            continue;
        }
        let response = server.send_get(path);
        assert_eq!(response.status, 200, "{path}");
        if response.get_header("content-type").starts_with("text/html") {
            let page = response.to_text();
            pending_links.extend(select_links(&page, "[href]:not(.skip)"));
            pending_links.extend(list_form_urls(&page));
            pages.push(page);
        }
    }
    pages
}

#[test]
fn every_link_works_under_a_base_path() {
    let ledger = Ledger::new();
    ledger.import_log(load_cache_cases() + BILLING_CASES);
    assert!(crawl_pages(&ledger.start_server_with_flags("--base-path /costs"), "/costs").len() > 40);
}

#[test]
fn labels_are_escaped() {
    let label = "\"><script>alert(1)</script>'&amp;/../?#%00 日本語";
    let labels = json!({"app": label, "user": label, "conversation_id": label, "tags": {"team": label}});
    let mut records = parse_json_lines(&load_cache_cases());
    records.truncate(30);
    records.push(build_call_on_model(label, label));
    let (server, _ledger) =
        serve_log(to_json_lines(records.into_iter().map(|record| merge_json(record, labels.clone()))));
    let pages = crawl_pages(&server, "");
    assert!(pages.iter().all(|page| select_text(page, "script, [style], [onclick]").is_empty()));
    assert!(pages.iter().any(|page| select_text(page, "h1") == [label]));
}

#[test]
fn chips_and_forms_preserve_the_other_values_of_a_repeated_filter() {
    let records = ["a", "b", "c"].map(|app| build_call_with(app, json!({"app": app, "conversation_id": app})));
    let (server, _ledger) = serve_log(to_json_lines(records));
    let overview = server.get_text("/?app=a&app=b");
    assert_eq!(select_links(&overview, ".chips a"), ["/?app=b", "/?app=a"]);
    assert_eq!(
        select_links(&overview, "td.label a[href^='/?app=']"),
        ["/?app=a", "/?app=b", "/?app=a&app=b&model=claude-opus-5"]
    );

    for path in ["/conversations?app=a&app=b", "/reports?app=a&app=b"] {
        let form_urls = list_form_urls(&server.get_text(path));
        assert_eq!(form_urls.len(), 2);
        for url in form_urls {
            assert_eq!(select_text(&server.get_text(&url), ".chips span"), ["app: a", "app: b"], "{url}");
        }
    }
}

#[test]
fn the_example_command_on_the_empty_page_works() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let command = select_text(&server.get_text("/"), "pre").remove(0);
    assert_starts_with(&command, &format!("curl {}/api/v1/ingest", server.url));
    let quoted_body = command.split('\'').nth(1).unwrap();
    server.ingest_log(quoted_body);
    server.wait_for_analysis();
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_cost(&[(203_000, "5"), (4500, "25")]));
    assert!(crawl_pages(&server, "").len() > 20);
}

#[test]
fn the_downloaded_csv_sums_to_the_total_on_the_page() {
    let (server, _ledger) = serve_log(load_cache_cases());
    let page = server.get_text("/reports?by=day&by=app&model=claude-sonnet-5-5");
    let csv = server.get_text(&select_links(&page, ".downloads a")[0]);
    let total = sum_csv_column(&csv, "cost_usd");
    assert!(!total.is_zero());
    assert_contains(&page, &format!("The exact total is ${}.", total.normalize()));
}

#[test]
fn paginating_a_large_filtered_list_shows_each_conversation_once() {
    // One user has 120 conversations, among more expensive ones with many tags.
    let mut records = Vec::new();
    for id in 0..3120 {
        records.push(build_call_with(id, json!({"user": "ann", "conversation_id": format!("own-{}", id % 120)})));
    }
    for id in 0..1000 {
        let tags: Map<_, _> = (0..16).map(|tag_index| (format!("t{tag_index}"), json!(id))).collect();
        let overrides = json!({"tags": tags, "response": {"usage": {"output_tokens": 90_000}}});
        records.push(build_call_with(format!("other-{id}"), overrides));
    }
    let (server, _ledger) = serve_log(to_json_lines(records));

    let mut next_path = Some("/conversations?user=ann".to_owned());
    let mut page_sizes = Vec::new();
    let mut conversation_ids = HashSet::new();
    while let Some(path) = next_path {
        let page = server.get_text(&path);
        let listed_ids = select_text(&page, "td a[href^='/conversations/']");
        page_sizes.push(listed_ids.len());
        conversation_ids.extend(listed_ids);
        next_path = select_links(&page, &format!("a[href$='page={}']", page_sizes.len() + 1)).pop();
    }
    assert_eq!(page_sizes, [50, 50, 20]);
    assert_eq!(conversation_ids, (0..120).map(|id| format!("own-{id}")).collect());
}

#[test]
fn the_demo_has_the_main_findings_and_writes_no_database() {
    let ledger = Ledger::with_sqlite();
    let server = ledger.start_server_with_flags("--demo");
    let findings = server.get_findings("");
    let codes = list_codes(&findings);
    for code in ["system_changed", "expired", "concurrent", "no_breakpoint", "compaction_dropped", "compaction_empty"] {
        assert!(codes.contains(&code), "{code} is not in {codes:?}");
    }
    assert_ne!(server.get_total("period=2d")["calls"], 0);
    assert_contains(&server.get_text("/whatif"), "cost by compaction trigger");
    assert!(ledger.database.read_file_bytes().is_empty());
}

#[test]
fn the_openapi_document_has_every_api_route() {
    let (server, _ledger) = serve_log(build_call(1).to_string());
    let document = server.get_json("/api/v1/openapi.json");
    for route in list_routes() {
        if route.path.starts_with("/api/") && !route.path.ends_with(".json") {
            let method = route.method.as_str().to_lowercase();
            assert!(document["paths"][&route.path][&method].is_object(), "{method} {}", route.path);
        }
    }
    assert_contains(&server.get_text("/metrics"), "tollbook_records_total{result=\"accepted\"} 1");
}
