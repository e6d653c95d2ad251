//! Reads values from the product's JSON, CSV and HTML.

use std::collections::HashSet;

use rust_decimal::Decimal;
use scraper::{Html, Selector};
use serde_json::Value;

#[track_caller]
pub fn as_array(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("expected an array, found {value}"))
}

#[track_caller]
pub fn as_str(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, found {value}"))
}

/// The cache miss cause of each call, or `hit`.
pub fn list_causes(calls: &[Value]) -> Vec<&str> {
    calls.iter().map(|call| call["cache"]["cause"].as_str().unwrap_or("hit")).collect()
}

pub fn list_codes(findings: &[Value]) -> Vec<&str> {
    findings.iter().map(|finding| as_str(&finding["code"])).collect()
}

pub fn count_conversations(calls: &[Value]) -> usize {
    calls.iter().map(|call| as_str(&call["conversation_id"])).collect::<HashSet<_>>().len()
}

/// A token count of the call's first iteration.
pub fn get_token_count(call: &Value, measure: &str) -> u64 {
    call["iterations"][0][measure].as_u64().unwrap()
}

pub fn contains_text(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected `{expected}` in: {text:.2000}");
}

#[track_caller]
pub fn assert_starts_with(text: &str, expected: &str) {
    assert!(text.starts_with(expected), "expected `{expected}` at the start of: {text:.2000}");
}

pub fn read_csv_column(csv: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let index = reader.headers().unwrap().iter().position(|header| header == name).expect(name);
    reader.records().map(|record| record.unwrap()[index].to_owned()).collect()
}

pub fn sum_csv_column(csv: &str, name: &str) -> Decimal {
    let cells = read_csv_column(csv, name);
    cells.iter().filter(|cell| !cell.is_empty()).map(|cell| cell.parse::<Decimal>().unwrap()).sum()
}

/// The text of each element that matches a CSS selector.
pub fn select_text(html: &str, selector: &str) -> Vec<String> {
    let selector = Selector::parse(selector).unwrap();
    Html::parse_document(html).select(&selector).map(|element| element.text().collect()).collect()
}

/// The `href` of each element that matches a CSS selector.
pub fn select_links(html: &str, selector: &str) -> Vec<String> {
    let selector = Selector::parse(selector).unwrap();
    Html::parse_document(html).select(&selector).map(|element| element.attr("href").unwrap().to_owned()).collect()
}
