//! Conversations are ranked by their calls within the period and filters, not by their lifetime totals.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
};

use fastrand::Rng;
use itertools::Itertools;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::*;

/// 70 conversations cost $100 each yesterday and under $3 today. One other costs $10, all of it today.
fn check_top_conversation_of_today(calls_per_conversation: i64) {
    let build_record = |conversation_id: &str, offset_seconds: i64, output_tokens: u64| {
        let overrides = json!({
            "timestamp": START_SECOND + offset_seconds,
            "conversation_id": conversation_id,
            "response": {"usage": {"output_tokens": output_tokens}},
        });
        build_call_with(format!("{conversation_id}_{offset_seconds}"), overrides)
    };
    let mut records = vec![build_record("top-today", 0, 400_000)];
    for index in 0..70 {
        let conversation_id = format!("busy-{index}");
        records.push(build_record(&conversation_id, -SECONDS_PER_DAY, 4_000_000));
        for turn in 0..calls_per_conversation {
            records.push(build_record(&conversation_id, turn * 60, 100));
        }
    }
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines(records));
    let server = ledger.start_server();

    let today = "from=2026-12-01&to=2026-12-02";
    for path in ["/", "/conversations"] {
        let listed = select_text(&server.get_text(&format!("{path}?{today}")), "td a[href^='/conversations/']");
        assert!(listed[0].contains("top-today"), "{path} lists {listed:?}");
    }
    let conversations = server.get_conversations(today);
    assert_eq!(conversations[0]["id"], "top-today");
    assert_eq!(parse_usd(&conversations[0]["cost_usd"]), compute_cost(&[(1000, "5"), (400_000, "25")]));
    assert_eq!(conversations[1]["calls"], calls_per_conversation);
    assert_eq!(parse_usd(&conversations[1]["cost_usd"]), compute_call_cost(calls_per_conversation as u64));
}

#[test]
fn the_top_conversation_of_a_period_is_first_among_few_calls() {
    check_top_conversation_of_today(3);
}

#[test]
fn the_top_conversation_of_a_period_is_first_among_25_000_calls() {
    check_top_conversation_of_today(360);
}

/// 2026-11-26, so that the generated days span two months.
const FIRST_SECOND: i64 = 1_795_651_200;
const TOTAL_SECONDS: i64 = 10 * SECONDS_PER_DAY;
/// Equal in every iteration, so that each uncached call is threaded to the one before it.
const INPUT_TOKENS: u64 = 400;
const SORT_ORDERS: [&str; 5] = ["cost", "recent", "calls", "avoidable", "compactions"];
const APPS: [Option<&str>; 3] = [Some("shop"), Some("mail"), None];
const USERS: [Option<&str>; 4] = [Some("u1"), Some("u2"), Some("u3"), None];
const TEAMS: [Option<&str>; 3] = [Some("care"), Some("growth"), None];

struct Model {
    name: &'static str,
    input_price: &'static str,
    write_price: &'static str,
    output_price: &'static str,
}

static MODELS: [Model; 2] = [
    Model { name: "claude-opus-5", input_price: "5", write_price: "6.25", output_price: "25" },
    Model { name: "claude-haiku-4-5", input_price: "1", write_price: "1.25", output_price: "5" },
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ConversationKey {
    id: String,
    app: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Totals {
    calls: u64,
    cost: Decimal,
    avoidable: Decimal,
    compactions: u64,
    last_second: i64,
}

struct GeneratedCall {
    conversation: ConversationKey,
    /// By filter name.
    labels: BTreeMap<&'static str, Option<&'static str>>,
    totals: Totals,
    record: Value,
}

#[derive(Debug)]
struct RankingQuery {
    seconds: Range<i64>,
    filters: Vec<(&'static str, Option<&'static str>)>,
    search: Option<&'static str>,
    sort: &'static str,
    page: usize,
    limit: usize,
}

impl Totals {
    fn from_json(row: &Value) -> Totals {
        Totals {
            calls: row["calls"].as_u64().unwrap(),
            cost: parse_usd(&row["cost_usd"]),
            avoidable: parse_usd(&row["avoidable_usd"]),
            compactions: row["compactions"].as_u64().unwrap(),
            last_second: as_str(&row["last_call_at"]).parse::<jiff::Timestamp>().unwrap().as_second(),
        }
    }

    fn add(&mut self, other: &Totals) {
        self.calls += other.calls;
        self.cost += other.cost;
        self.avoidable += other.avoidable;
        self.compactions += other.compactions;
        self.last_second = self.last_second.max(other.last_second);
    }

    fn get_sort_value(&self, sort: &str) -> Decimal {
        match sort {
            "cost" => self.cost,
            "recent" => self.last_second.into(),
            "calls" => self.calls.into(),
            "avoidable" => self.avoidable,
            "compactions" => self.compactions.into(),
            _ => panic!("unknown sort order `{sort}`"),
        }
    }
}

/// A conversation lasts from minutes to weeks. Some change their user, team or model between calls.
fn generate_conversation(rng: &mut Rng, index: usize) -> Vec<GeneratedCall> {
    // Every app uses the same conversation ids.
    let app = APPS[index % APPS.len()];
    let conversation = ConversationKey { id: format!("chat-{:03}", index / APPS.len()), app: app.map(String::from) };
    let has_varying_labels = rng.bool();
    let writes_cache = rng.bool();
    let max_pause_seconds = rng.choice([200, 3000, 40_000]).unwrap();
    let mut second = FIRST_SECOND + rng.i64(0..TOTAL_SECONDS);
    let mut labels = BTreeMap::from([("app", app)]);
    let mut model = &MODELS[0];
    let mut calls = Vec::new();
    for turn in 0..rng.u64(1..40) {
        if turn == 0 || has_varying_labels {
            model = rng.choice(&MODELS).unwrap();
            labels.insert("model", Some(model.name));
            labels.insert("user", rng.choice(USERS).unwrap());
            labels.insert("tag.team", rng.choice(TEAMS).unwrap());
        }
        second += rng.i64(1..max_pause_seconds);
        let written_tokens = if writes_cache { rng.u64(5000..50_000) } else { 0 };
        let output_tokens = rng.u64(1..20_000);
        let mut usage = json!({
            "input_tokens": INPUT_TOKENS, "cache_creation_input_tokens": written_tokens, "output_tokens": output_tokens,
        });
        let mut cost = compute_cost(&[
            (INPUT_TOKENS, model.input_price),
            (written_tokens, model.write_price),
            (output_tokens, model.output_price),
        ]);
        // Compactions are uncached and at least five turns apart, so that they cause no finding.
        let has_compaction = !writes_cache && turn % 5 == 4 && rng.bool();
        if has_compaction {
            let compaction = json!({"type": "compaction", "input_tokens": INPUT_TOKENS, "output_tokens": 50});
            usage["iterations"] = json!([compaction, merge_json(usage.clone(), json!({"type": "message"}))]);
            cost += compute_cost(&[(INPUT_TOKENS, model.input_price), (50, model.output_price)]);
        }
        let overrides = json!({
            "timestamp": second,
            "app": app,
            "user": labels["user"],
            "conversation_id": conversation.id,
            "tags": {"team": labels["tag.team"]},
            "response": {"model": model.name, "usage": usage},
        });
        calls.push(GeneratedCall {
            conversation: conversation.clone(),
            labels: labels.clone(),
            totals: Totals {
                calls: 1,
                cost,
                compactions: has_compaction.into(),
                last_second: second,
                ..Totals::default()
            },
            record: build_call_with(format!("{index}_{turn}"), overrides),
        });
    }
    calls
}

/// Takes each call's avoidable cost from its verdict, which `verdicts.rs` tests.
fn load_avoidable_costs(server: &Server, calls: &mut [GeneratedCall]) {
    let mut avoidable_by_message_id = HashMap::new();
    for call in server.get_calls("") {
        let verdict = &call["cache"];
        let has_only_miss_finding =
            as_array(&verdict["findings"]).iter().all(|code| *code == verdict["cause"] || code == "model_changed");
        assert!(has_only_miss_finding, "the verdict does not include the cost of every finding: {verdict}");
        avoidable_by_message_id.insert(call["message_id"].to_string(), parse_usd(&verdict["avoidable_usd"]));
    }
    for call in calls {
        call.totals.avoidable = avoidable_by_message_id[&call.record["response"]["id"].to_string()];
    }
}

fn generate_query(rng: &mut Rng, calls: &[GeneratedCall]) -> RankingQuery {
    let alignment = rng.choice([1, 900, SECONDS_PER_DAY]).unwrap();
    let from = FIRST_SECOND + rng.i64(0..TOTAL_SECONDS) / alignment * alignment;
    let max_length = rng.choice([SECONDS_PER_DAY, 3 * TOTAL_SECONDS]).unwrap();
    let length = (rng.i64(0..max_length) / alignment + 1) * alignment;
    let mut filters = Vec::new();
    for (name, value) in &rng.choice(calls).unwrap().labels {
        if rng.u8(..4) == 0 {
            filters.push((*name, *value));
        }
    }
    RankingQuery {
        seconds: from..from + length,
        filters,
        search: if rng.u8(..5) == 0 { rng.choice(["T-01", "7", "mai", "absent"]) } else { None },
        sort: rng.choice(SORT_ORDERS).unwrap(),
        page: rng.choice([1, 1, 1, 2, 3]).unwrap(),
        limit: rng.choice([1, 7, 50]).unwrap(),
    }
}

impl RankingQuery {
    fn to_api_path(&self) -> String {
        let RankingQuery { seconds: Range { start, end }, sort, page, limit, .. } = self;
        let mut path = format!("/api/v1/conversations?from={start}&to={end}&sort={sort}&page={page}&limit={limit}");
        for (name, value) in &self.filters {
            path += &format!("&{name}={}", value.unwrap_or("(none)"));
        }
        if let Some(search) = self.search {
            path += &format!("&q={search}");
        }
        path
    }

    fn matches_call(&self, call: &GeneratedCall) -> bool {
        let searched_text = format!("{} {}", call.conversation.id, call.labels["app"].unwrap_or_default());
        self.seconds.contains(&call.totals.last_second)
            && self.filters.iter().all(|(name, value)| call.labels[name] == *value)
            && self.search.is_none_or(|search| searched_text.contains(&search.to_lowercase()))
    }

    /// A ranking omits the conversations whose sort value is 0.
    fn compute_expected_totals(&self, calls: &[GeneratedCall]) -> HashMap<ConversationKey, Totals> {
        let mut totals_by_key: HashMap<_, Totals> = HashMap::new();
        for call in calls.iter().filter(|call| self.matches_call(call)) {
            totals_by_key.entry(call.conversation.clone()).or_default().add(&call.totals);
        }
        totals_by_key.retain(|_, totals| !totals.get_sort_value(self.sort).is_zero());
        totals_by_key
    }
}

#[test]
fn the_ranking_matches_the_log_for_any_period_filter_and_sort_order() {
    let mut rng = Rng::with_seed(12);
    let mut calls: Vec<_> = (0..300).flat_map(|index| generate_conversation(&mut rng, index)).collect();
    let (server, _ledger) = serve_log(to_json_lines(calls.iter().map(|call| &call.record)));
    load_avoidable_costs(&server, &mut calls);

    let mut sort_orders_with_rows = HashSet::new();
    for _ in 0..250 {
        let query = generate_query(&mut rng, &calls);
        let path = query.to_api_path();
        let response = server.get_json(&path);
        let expected_totals = query.compute_expected_totals(&calls);

        let mut listed_keys = HashSet::new();
        let mut listed_values = Vec::new();
        for row in as_array(&response["conversations"]) {
            let key = ConversationKey { id: as_str(&row["id"]).into(), app: row["app"].as_str().map(String::from) };
            let totals = Totals::from_json(row);
            assert_eq!(Some(&totals), expected_totals.get(&key), "{path}: {key:?}");
            assert!(listed_keys.insert(key), "{path}: duplicate {row}");
            listed_values.push(totals.get_sort_value(query.sort));
            sort_orders_with_rows.insert(query.sort);
        }
        // The order of ties is unspecified, so the test compares the sort values.
        let all_values = expected_totals.values().map(|totals| totals.get_sort_value(query.sort));
        let ranked_values = all_values.sorted_by_key(|value| Reverse(*value));
        let expected_values = ranked_values.skip((query.page - 1) * query.limit).take(query.limit).collect_vec();
        assert_eq!(listed_values, expected_values, "{path}");
        let has_next_page = expected_totals.len() > query.page * query.limit;
        assert_eq!(response["next_page"], json!(has_next_page.then_some(query.page + 1)), "{path}");
    }
    assert_eq!(sort_orders_with_rows, HashSet::from(SORT_ORDERS));
}
