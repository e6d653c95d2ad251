use std::{assert_matches, sync::Arc};

use serde_json::{Value, json};

use super::support::{TIMESTAMP, record_call};
use crate::{
    domain::{Assumption, Call, CallRecord, Region, Setting},
    pricing::{PriceCatalog, Pricer},
    recorder::deduplicate::Deduplicator,
};

const PROFILE_ARN: &str = "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc";

fn build_catalog(alias_name: &str, model: &str, region: Option<&str>) -> Arc<PriceCatalog> {
    let region = region.map_or_default(|region| format!("region = '{region}'"));
    let alias = toml::from_str(&format!("name = '{alias_name}'\nmodel = '{model}'\n{region}")).unwrap();
    Arc::new(PriceCatalog::from_config(Vec::new(), vec![alias], Vec::new()).unwrap())
}

fn build_iteration(kind: &str, model: Option<&str>, output_tokens: u64) -> Value {
    json!({"type": kind, "model": model, "input_tokens": 1000, "output_tokens": output_tokens})
}

fn build_exchange(model: &str, iterations: &[Value]) -> Value {
    let usage = json!({"input_tokens": 1000, "output_tokens": 10, "iterations": iterations});
    json!({"timestamp": TIMESTAMP, "response": {"id": "msg_1", "model": model, "usage": usage}})
}

fn build_fallback_exchange(model: &str) -> Value {
    let iterations = [
        build_iteration("compaction", None, 50),
        build_iteration("message", Some("claude-opus-5"), 0),
        build_iteration("advisor_message", Some("claude-fable-5"), 20),
        build_iteration("fallback_message", None, 10),
    ];
    build_exchange(model, &iterations)
}

fn reprice_call(mut call: Call, catalog: &Arc<PriceCatalog>) -> Call {
    Pricer::new(catalog.clone()).price_call(&mut call);
    call
}

fn convert_to_format_1(mut call: Call) -> Call {
    call.logged_model = None;
    for iteration in &mut call.iterations {
        iteration.logged_model = None;
    }
    call
}

fn list_rate_models(call: &Call) -> Vec<&str> {
    call.iter_rates().map(|rate| rate.model.as_str()).collect()
}

#[test]
fn stores_model_names_and_region_as_logged() {
    let catalog = build_catalog(PROFILE_ARN, "claude-sonnet-5", Some("global"));
    let call = record_call(catalog, &build_fallback_exchange(PROFILE_ARN));
    assert_eq!(call.logged_model.as_deref(), Some(PROFILE_ARN));
    assert_eq!(call.logged_region, Region::Regional);
    assert!(call.is_region_assumed);
    assert_eq!(call.rate.terms.region, Region::Global);
    let logged_models: Vec<_> = call.iterations.iter().map(|iteration| iteration.logged_model.as_deref()).collect();
    assert_eq!(logged_models, [Some("claude-opus-5"), Some("claude-opus-5"), Some("claude-fable-5"), None]);
}

#[test]
fn repricing_equals_recording_for_every_pair_of_catalogs() {
    for name in ["prod", PROFILE_ARN] {
        let catalogs = [
            Arc::default(),
            build_catalog(name, "claude-opus-5", None),
            build_catalog(name, "claude-opus-5", Some("us")),
            build_catalog(name, "claude-sonnet-4", None),
            build_catalog(name, "claude-haiku-4-5", Some("gov_cloud")),
        ];
        let failure = json!({"request": {"model": name}, "status": 529, "response": "overloaded"});
        for exchange in [build_exchange(name, &[]), build_fallback_exchange(name), failure] {
            for (old_catalog, new_catalog) in itertools::iproduct!(&catalogs, &catalogs) {
                let stored = record_call(old_catalog.clone(), &exchange);
                assert_eq!(reprice_call(stored, new_catalog), record_call(new_catalog.clone(), &exchange));
            }
        }
    }
}

#[test]
fn removing_an_alias_region_restores_the_bedrock_assumption() {
    let catalog = build_catalog(PROFILE_ARN, "claude-opus-5", Some("global"));
    let stored = record_call(catalog, &build_exchange(PROFILE_ARN, &[]));
    assert_eq!(stored.assumptions, []);
    let repriced = reprice_call(stored, &build_catalog(PROFILE_ARN, "claude-opus-5", None));
    assert_eq!(repriced.assumptions, [Assumption::BedrockRegion]);
    assert_eq!(repriced.rate.terms.region, Region::Regional);
}

#[test]
fn repricing_removes_an_effort_that_is_the_default_of_the_corrected_model() {
    let mut exchange = build_exchange("prod", &[]);
    exchange["request"] = json!({"messages": [], "output_config": {"effort": "high"}});
    let stored = record_call(Arc::default(), &exchange);
    assert_matches!(stored.prompt.as_ref().unwrap().settings[..], [(Setting::Effort, _)]);
    let catalog = build_catalog("prod", "claude-opus-5", None);
    let repriced = reprice_call(stored, &catalog);
    assert_eq!(repriced.prompt.as_ref().unwrap().settings, []);
    assert_eq!(repriced, record_call(catalog, &exchange));
}

#[test]
fn format_1_call_without_a_message_id_is_priced_by_its_deployment() {
    let wrong_catalog = build_catalog("prod", "claude-haiku-4-5", None);
    let mut stored = convert_to_format_1(record_call(wrong_catalog, &build_fallback_exchange("prod")));
    stored.message_id = None;
    let repriced = reprice_call(stored, &build_catalog("prod", "claude-sonnet-5", None));
    assert_eq!(
        list_rate_models(&repriced),
        ["claude-sonnet-5", "claude-opus-5", "claude-opus-5", "claude-fable-5", "claude-sonnet-5"]
    );
}

#[test]
fn format_1_call_keeps_its_models_if_the_catalog_lacks_its_deployment() {
    let catalog = build_catalog("prod", "claude-haiku-4-5", None);
    let stored = convert_to_format_1(record_call(catalog, &build_fallback_exchange("prod")));
    assert_eq!(reprice_call(stored.clone(), &Arc::default()), stored);
}

#[test]
fn format_1_call_keeps_a_model_that_its_response_can_have_named() {
    let catalog = build_catalog("prod", "claude-opus-5", None);
    let mut exchange = build_exchange("claude-sonnet-4-6", &[]);
    exchange["request"] = json!({"model": "prod", "messages": []});
    let mut stored = convert_to_format_1(record_call(catalog.clone(), &exchange));
    assert_eq!(stored.deployment.as_deref(), Some("prod"));
    Pricer::new(catalog).price_call(&mut stored);
    assert_eq!(stored.rate.model, "claude-sonnet-4-6");
}

#[test]
fn the_app_of_a_format_1_call_does_not_separate_it_from_a_copy() {
    let catalog = build_catalog("prod", "claude-opus-5", None);
    let record_copy = |app: &str, timestamp: &str| {
        let mut exchange = build_exchange("claude-opus-5", &[]);
        exchange["app"] = app.into();
        exchange["timestamp"] = timestamp.into();
        record_call(catalog.clone(), &exchange)
    };
    let stored = CallRecord::new(convert_to_format_1(record_copy("from-flag", TIMESTAMP)));
    let mut pricer = Pricer::new(catalog.clone());
    let mut deduplicator = Deduplicator::new(vec![stored], &mut pricer);
    assert!(!deduplicator.add_call(record_copy("", TIMESTAMP)));
    assert!(!deduplicator.add_call(record_copy("logged", "2026-12-01T12:00:00Z")));
}
