//! Report rows sum to the total, for every query and output format.

use std::{collections::BTreeMap, ops::Range, process::Command};

use fastrand::Rng;
use itertools::{Itertools, izip};
use jiff::{Timestamp, tz::TimeZone};
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::*;

/// 2026-10-23, two days before daylight saving time ends in Europe.
const FIRST_SECOND: i64 = 1_792_713_600;
const DAY_COUNT: i64 = 12;
const TIME_ZONES: [&str; 5] = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/New_York", "Pacific/Chatham"];
const GROUPS: [&str; 10] =
    ["hour", "day", "week", "month", "model", "app", "user", "conversation", "tag.team", "tag.env"];
/// Each with its input and output price. The last is unpriced.
const MODELS: [(&str, &str, &str); 3] =
    [("claude-opus-5", "5", "25"), ("claude-haiku-4-5", "1", "5"), ("claude-next", "0", "0")];

/// A call with the values that the test computes independently of the product.
struct GeneratedCall {
    second: i64,
    /// By group name.
    labels: BTreeMap<&'static str, Option<String>>,
    cost: Decimal,
    record: Value,
}

struct ReportQuery {
    groups: Vec<&'static str>,
    zone_name: &'static str,
    seconds: Range<i64>,
    filters: Vec<(&'static str, Option<String>)>,
}

/// Picks one of `value_count` values, or none.
fn generate_label(rng: &mut Rng, prefix: &str, value_count: u8) -> Option<String> {
    match rng.u8(..=value_count) {
        0 => None,
        number => Some(format!("{prefix}{number}")),
    }
}

fn generate_call(rng: &mut Rng, id: usize) -> GeneratedCall {
    let (model, input_price, output_price) = MODELS[rng.usize(..MODELS.len())];
    let labels = BTreeMap::from([
        ("model", Some(model.into())),
        ("app", generate_label(rng, "a", 3)),
        ("user", generate_label(rng, "u", 4)),
        ("conversation", Some(format!("c{}", id % 17))),
        ("tag.team", generate_label(rng, "t", 2)),
        ("tag.env", generate_label(rng, "e", 2)),
    ]);
    let second = FIRST_SECOND + rng.i64(0..DAY_COUNT * SECONDS_PER_DAY);
    let input_tokens = rng.u64(..90_000);
    let output_tokens = rng.u64(..4000);
    let overrides = json!({
        "timestamp": second,
        "app": labels["app"],
        "user": labels["user"],
        "conversation_id": labels["conversation"],
        "tags": {"team": labels["tag.team"], "env": labels["tag.env"]},
        "response": {"model": model, "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens}},
    });
    let cost = compute_cost(&[(input_tokens, input_price), (output_tokens, output_price)]);
    GeneratedCall { second, labels, cost, record: build_call_with(id, overrides) }
}

fn generate_query(rng: &mut Rng, calls: &[GeneratedCall]) -> ReportQuery {
    let mut groups = GROUPS.to_vec();
    rng.shuffle(&mut groups);
    groups.truncate(rng.usize(1..4));

    let alignment = rng.choice([1, 900, SECONDS_PER_DAY]).unwrap();
    let middle_offset = DAY_COUNT / 2 * SECONDS_PER_DAY;
    let from = FIRST_SECOND + rng.i64(0..middle_offset) / alignment * alignment;
    let to = FIRST_SECOND + rng.i64(middle_offset..(DAY_COUNT + 1) * SECONDS_PER_DAY) / alignment * alignment;

    // Filters come from one call's labels, so that their combination exists.
    let mut filters = Vec::new();
    for (name, value) in &calls[rng.usize(..calls.len())].labels {
        if rng.u8(..5) == 0 {
            filters.push((*name, value.clone()));
        }
    }
    ReportQuery { groups, zone_name: rng.choice(TIME_ZONES).unwrap(), seconds: from..to, filters }
}

impl GeneratedCall {
    fn compute_group_key(&self, group: &str, zone: &TimeZone) -> Value {
        let local_time = Timestamp::from_second(self.second).unwrap().to_zoned_datetime(zone.clone());
        let monday = local_time.date() - jiff::Span::new().days(local_time.weekday().to_monday_zero_offset());
        match group {
            "hour" => local_time.strftime("%Y-%m-%dT%H:00:00%:z").to_string().replace("+00:00", "Z").into(),
            "day" => local_time.date().to_string().into(),
            "week" => monday.to_string().into(),
            "month" => local_time.strftime("%Y-%m").to_string().into(),
            _ => self.labels[group].clone().into(),
        }
    }
}

impl ReportQuery {
    /// Each row's concatenated group keys and its cost, sorted.
    fn compute_expected_rows(&self, calls: &[GeneratedCall]) -> Vec<(String, Decimal)> {
        let zone = TimeZone::get(self.zone_name).unwrap();
        let mut costs = BTreeMap::new();
        for call in calls {
            let matches_filters = self.filters.iter().all(|(name, value)| call.labels[name] == *value);
            if self.seconds.contains(&call.second) && matches_filters {
                let row_key = self.groups.iter().map(|group| call.compute_group_key(group, &zone)).join("");
                // Apps that use the same conversation id have a row each.
                let conversation_app = self.groups.contains(&"conversation").then(|| &call.labels["app"]);
                *costs.entry((row_key, conversation_app)).or_default() += call.cost;
            }
        }
        costs.into_iter().map(|((row_key, _), cost)| (row_key, cost)).sorted().collect()
    }

    fn to_parameters(&self) -> Vec<(&'static str, String)> {
        let mut parameters = vec![
            ("by", self.groups.join(",")),
            ("tz", self.zone_name.into()),
            ("from", self.seconds.start.to_string()),
            ("to", self.seconds.end.to_string()),
        ];
        for (name, value) in &self.filters {
            parameters.push((name, value.as_deref().unwrap_or("(none)").into()));
        }
        parameters
    }

    fn to_api_path(&self) -> String {
        let query = self.to_parameters().iter().map(|(name, value)| format!("{name}={value}")).join("&");
        format!("/api/v1/report?{query}")
    }

    fn to_command(&self) -> String {
        let format_flag = |(name, value): &(&str, String)| match name.strip_prefix("tag.") {
            Some(tag_name) => format!("--tag {tag_name}={value}"),
            None => format!("--{name} {value}"),
        };
        format!("report {}", self.to_parameters().iter().map(format_flag).join(" "))
    }
}

#[test]
fn rows_are_correct_and_all_outputs_agree_for_any_grouping_filter_and_zone() {
    let mut rng = Rng::with_seed(7);
    let calls: Vec<_> = (0..600).map(|id| generate_call(&mut rng, id)).collect();
    let (server, ledger) = serve_log(to_json_lines(calls.iter().map(|call| &call.record)));
    for _ in 0..60 {
        let query = generate_query(&mut rng, &calls);
        let path = query.to_api_path();
        let report = server.get_json(&path);
        let mut actual_rows = Vec::new();
        for row in as_array(&report["rows"]) {
            let row_key = query.groups.iter().map(|group| &row[group]).join("");
            actual_rows.push((row_key, parse_usd(&row["cost_usd"])));
        }
        actual_rows.sort();
        let expected_rows = query.compute_expected_rows(&calls);
        assert_eq!(actual_rows, expected_rows, "{path}");

        let expected_total: Decimal = expected_rows.iter().map(|(_, cost)| cost).sum();
        assert_eq!(parse_usd(&report["total"]["cost_usd"]), expected_total, "{path}");
        let unpriced_count = Decimal::from(report["total"]["unpriced_calls"].as_u64().unwrap());
        for detail in ["group", "rate", "call"] {
            let csv_path = format!("{path}&format=csv&detail={detail}");
            let csv = server.get_text(&csv_path);
            assert_eq!(sum_csv_column(&csv, "cost_usd"), expected_total, "{csv_path}");
            assert_eq!(sum_csv_column(&csv, "unpriced_calls"), unpriced_count, "{csv_path}");
        }
        let focus_csv = server.get_text(&format!("{path}&format=focus"));
        assert_eq!(sum_csv_column(&focus_csv, "BilledCost"), expected_total, "{path}");
        assert_eq!(ledger.query_json(&query.to_command()), report);
    }
}

#[test]
fn a_report_that_is_streamed_in_chunks_has_each_row_once() {
    const CALL_COUNT: usize = 13_000;
    // Every tenth call belongs to one of 50 conversations that span the whole period. The others have one call.
    let build_record = |id: usize| {
        let conversation_id = if id.is_multiple_of(10) { format!("long-{}", id % 500) } else { format!("short-{id}") };
        let timestamp = FIRST_SECOND + id as i64 * 20;
        let user = format!("u{}", id % 3);
        build_call_with(id, json!({"timestamp": timestamp, "conversation_id": conversation_id, "user": user}))
    };
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines((0..CALL_COUNT).map(build_record)));
    let conversation_count = CALL_COUNT / 10 * 9 + 50;
    // Each hour has 180 calls and all three users.
    let hour_user_count = CALL_COUNT.div_ceil(180) * 3;
    for (groups, expected_row_count) in [("conversation", conversation_count), ("hour,user", hour_user_count)] {
        let csv = ledger.run_checked(&format!("report --by {groups} --format csv"));
        assert_eq!(read_csv_column(&csv, "calls").len(), expected_row_count, "{groups}");
        assert_eq!(sum_csv_column(&csv, "cost_usd"), compute_call_cost(CALL_COUNT as u64), "{groups}");
    }
}

#[test]
fn quantity_times_unit_price_equals_the_cost() {
    let (server, _ledger) = serve_log(BILLING_CASES);
    let parse_decimal = |cell: String| cell.parse::<Decimal>().unwrap();
    for (query, [quantity_column, price_column, cost_column]) in [
        ("format=csv&detail=rate", ["quantity", "unit_price_usd", "cost_usd"]),
        ("format=focus", ["PricingQuantity", "ContractedUnitPrice", "BilledCost"]),
    ] {
        let csv = server.get_text(&format!("/api/v1/report?{query}"));
        let quantities = read_csv_column(&csv, quantity_column);
        let prices = read_csv_column(&csv, price_column);
        let costs = read_csv_column(&csv, cost_column);
        assert!(costs.len() > 20);
        for (quantity, price, cost) in izip!(quantities, prices, costs) {
            if !price.is_empty() {
                assert_eq!(parse_decimal(quantity) * parse_decimal(price), parse_decimal(cost));
            }
        }
    }
}

#[test]
fn advisor_tokens_are_reported_under_the_advisor_model() {
    let iterations = json!([
        {"type": "message", "input_tokens": 1000, "output_tokens": 100},
        {"type": "advisor_message", "model": "claude-fable-5", "input_tokens": 300, "output_tokens": 20},
    ]);
    let record = build_call_with(1, json!({"response": {"usage": {"iterations": iterations}}}));
    let (server, _ledger) = serve_log(record.to_string());
    let report = server.get_json("/api/v1/report?by=model");
    let costs: Vec<_> = as_array(&report["rows"]).iter().map(|row| parse_usd(&row["cost_usd"])).collect();
    assert_eq!(costs, [compute_cost(&[(300, "10"), (20, "50")]), compute_call_cost(1)]);
    assert_eq!(report["total"]["calls"], 1);
}

fn create_ledger_with_formula_label() -> Ledger {
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines([build_call_with(1, json!({"app": "=1+1"})), build_call(2), build_call(3)]));
    ledger
}

#[test]
fn a_formula_is_escaped_in_csv() {
    let csv = create_ledger_with_formula_label().run_checked("report --by app --format csv");
    assert_eq!(read_csv_column(&csv, "app"), ["'=1+1", "shop"]);
}

#[test]
fn the_output_extension_sets_the_format_and_the_database_cannot_be_the_output() {
    let ledger = Ledger::with_sqlite();
    ledger.import_log(build_call(1).to_string());
    ledger.run_checked("report --output costs.CSV");
    assert_eq!(sum_csv_column(&ledger.read_file("costs.CSV"), "cost_usd"), compute_call_cost(1));
    ledger.run_command(&format!("report --output {}", ledger.database.location)).expect_exit_code(2);
    assert_eq!(ledger.get_total()["calls"], 1);
}

#[test]
#[ignore = "needs LibreOffice"]
fn the_workbook_opens_in_libreoffice_with_the_correct_sums() {
    const ALL_SHEETS_TO_CSV: &str = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,false,false,false,-1";
    let ledger = create_ledger_with_formula_label();
    ledger.run_checked("report --by app --format xlsx --output report.xlsx");
    let profile_option = format!("-env:UserInstallation=file://{}/profile", ledger.directory.path().display());
    let conversion = Command::new("soffice")
        .args([&profile_option, "--headless", "--convert-to", ALL_SHEETS_TO_CSV, "report.xlsx"])
        .current_dir(&ledger.directory)
        .output();
    assert!(conversion.expect("soffice must be on the PATH").status.success());

    let summary = ledger.read_file("report-Summary.csv");
    assert_eq!(read_csv_column(&summary, "app"), ["=1+1", "shop", "Total"]);
    let costs: Vec<Decimal> = read_csv_column(&summary, "cost_usd").iter().map(|cost| cost.parse().unwrap()).collect();
    assert_eq!(costs, [1, 2, 3].map(compute_call_cost));
    assert_eq!(sum_csv_column(&ledger.read_file("report-Detail.csv"), "cost_usd"), compute_call_cost(3));
}
