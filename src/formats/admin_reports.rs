//! Anthropic's cost and usage reports, as saved from the Admin API. They are compared with calls, not stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Cursor,
    str::FromStr,
};

use foldhash::HashMap;
use itertools::Itertools;
use jiff::tz::TimeZone;
use rust_decimal::Decimal;

use super::{
    framing::{Frame, Framer},
    json::{RawObject, TextPosition, decode_value, describe_error, trim_bom},
    timestamp::parse_timestamp_field,
};
use crate::domain::{BillableItem, Digest, Micros, TokenClass, Usd, limits, time};

/// The reports' names for the token classes, in the order of [`TokenClass::ALL`].
const TOKEN_TYPES: [&str; 5] = [
    "uncached_input_tokens",
    "cache_creation.ephemeral_5m_input_tokens",
    "cache_creation.ephemeral_1h_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
];
const WEB_SEARCH_PATH: &str = "server_tool_use.web_search_requests";
/// [`Usd`] has 18 decimal places of a dollar.
const CENT_DECIMAL_PLACES: u32 = 16;
/// The distinct keys of each total. A key takes far more memory than the result that adds it takes bytes.
const MAX_KEY_COUNT: usize = 50_000;
/// A model name or a cost type, which keys copy.
const MAX_NAME_BYTES: usize = 256;

/// The dimensions of a report row. `None` where the report is not grouped by that dimension.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AdminReportKey {
    pub day: Micros,
    pub model: Option<String>,
    pub item: Option<BillableItem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ReportKind {
    Cost,
    Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PageEnd {
    last_day: Micros,
    has_more: bool,
}

#[derive(Debug, Default)]
pub struct AdminReports {
    pub costs: BTreeMap<AdminReportKey, Usd>,
    /// Charges that no log shows, by day and cost type.
    pub other_charges: BTreeMap<(Micros, String), Usd>,
    pub usage: BTreeMap<AdminReportKey, i128>,
    pub cost_days: BTreeSet<Micros>,
    pub usage_days: BTreeSet<Micros>,
    pub warnings: Vec<String>,
    /// The digest of each bucket's results, by start time, so that overlapping pages are counted once.
    bucket_digests: HashMap<(Micros, ReportKind), Digest>,
    /// The end of each report's latest page.
    page_ends: HashMap<ReportKind, PageEnd>,
}

impl AdminReports {
    /// Takes the name and content of each file. A file has one or more pages of either report.
    pub fn from_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<AdminReports, String> {
        let mut reports = AdminReports::default();
        for (name, bytes) in files {
            reports.add_file(bytes).map_err(|error| format!("{name}, {error}"))?;
        }
        if !reports.page_ends.contains_key(&ReportKind::Cost) {
            return Err("none of the files is a cost report; save one from /v1/organizations/cost_report".into());
        }
        reports.warn_of_missing_pages();
        Ok(reports)
    }

    fn add_file(&mut self, bytes: Vec<u8>) -> Result<(), String> {
        let size = bytes.len();
        let mut framer = Framer::new(Box::new(Cursor::new(bytes)), size, limits::MAX_BODY_BYTES);
        while !framer.is_done() {
            for frame in framer.read_chunk().map_err(|error| error.to_string())? {
                self.add_page(&frame).map_err(|error| format!("line {}: {error}", frame.line))?;
            }
        }
        Ok(())
    }

    fn warn_of_missing_pages(&mut self) {
        for (kind, name) in [(ReportKind::Cost, "cost"), (ReportKind::Usage, "usage")] {
            if self.page_ends.get(&kind).is_some_and(|end| end.has_more) {
                self.warnings
                    .push(format!("The {name} report has more pages than were given, so later days are not compared."));
            }
        }
        for (day, next_day) in self.cost_days.iter().tuple_windows() {
            if next_day - day > time::DAY {
                let date = time::to_utc_date(*day);
                self.warnings.push(format!("The cost report skips the days after {date}; is a page missing?"));
            }
        }
    }

    fn add_page(&mut self, frame: &Frame) -> Result<(), String> {
        let json = String::from_utf8_lossy(frame.bytes.as_ref()?);
        let page = RawObject::parse(trim_bom(&json))
            .map_err(|error| describe_error(&error, TextPosition::from_line(frame.line)))?;
        if !page.has_array("data") {
            return Err("not a cost or usage report: the `data` array is missing".into());
        }
        let mut days = Vec::new();
        let mut page_kind = ReportKind::Cost;
        for (index, json) in page.iter_elements("data").enumerate() {
            let bucket = RawObject::parse(json).map_err(|_| format!("`data[{index}]` must be an object"))?;
            let (day, kind) = self.add_bucket(&bucket).map_err(|error| format!("in `data[{index}]`, {error}"))?;
            days.push(day);
            if kind == ReportKind::Usage {
                page_kind = kind;
            }
        }
        if let Some(&last_day) = days.iter().max() {
            let end = PageEnd { last_day, has_more: page.has_value("has_more", "true") };
            let latest_end = self.page_ends.entry(page_kind).or_insert(end);
            *latest_end = end.max(*latest_end);
        }
        match page_kind {
            ReportKind::Cost => self.cost_days.extend(days),
            ReportKind::Usage => self.usage_days.extend(days),
        }
        Ok(())
    }

    /// Returns the bucket's day and kind. An empty bucket counts as cost.
    fn add_bucket(&mut self, bucket: &RawObject) -> Result<(Micros, ReportKind), String> {
        let start =
            parse_timestamp_field(bucket, "starting_at", Some(&TimeZone::UTC))?.ok_or("`starting_at` is missing")?;
        let day = time::round_down(start, time::DAY);
        bucket
            .get_raw("results")
            .ok_or("`results` is missing; save the report from `cost_report` or `usage_report/messages`")?;
        let Some(first_row) = bucket.iter_objects("results").next() else { return Ok((day, ReportKind::Cost)) };
        let kind = if first_row.has_field("amount") { ReportKind::Cost } else { ReportKind::Usage };
        let digest = hash_results(bucket);
        match self.bucket_digests.insert((start, kind), digest) {
            None => bucket.iter_objects("results").try_for_each(|row| self.add_row(day, kind, &row))?,
            Some(earlier_digest) if earlier_digest == digest => {}
            Some(_) => {
                let date = time::to_utc_date(day);
                return Err(format!("{date} is given twice with different results; pass only one of them"));
            }
        }
        Ok((day, kind))
    }

    fn add_row(&mut self, day: Micros, kind: ReportKind, row: &RawObject) -> Result<(), String> {
        for field in ["model", "cost_type"] {
            if row.get_text(field).is_some_and(|name| name.len() > MAX_NAME_BYTES) {
                return Err(format!("`{field}` exceeds the limit of {MAX_NAME_BYTES} bytes"));
            }
        }
        match kind {
            ReportKind::Cost => self.add_cost_row(day, row)?,
            ReportKind::Usage => self.add_usage_row(day, row)?,
        }
        if self.costs.len() + self.other_charges.len() > MAX_KEY_COUNT || self.usage.len() > MAX_KEY_COUNT {
            return Err(format!(
                "the report exceeds the limit of {MAX_KEY_COUNT} combinations of day, model and token class; \
                 reconcile a shorter period"
            ));
        }
        Ok(())
    }

    fn add_cost_row(&mut self, day: Micros, row: &RawObject) -> Result<(), String> {
        if row.get_raw("currency").is_some() && !row.has_value("currency", "USD") {
            return Err("`currency` is not USD".into());
        }
        let text = row.get_text("amount").unwrap_or_default();
        let amount = parse_cents(text.trim())
            .ok_or_else(|| format!("`amount` is `{text:.40}`, but must be a number of cents"))?;
        let item = match row.get_string("cost_type").map(|cost_type| cost_type.to_ascii_lowercase()).as_deref() {
            None | Some("tokens") => TOKEN_TYPES
                .iter()
                .position(|name| row.has_value("token_type", name))
                .map(|index| BillableItem::Tokens(TokenClass::ALL[index])),
            Some("web_search") => Some(BillableItem::WebSearch),
            Some(cost_type) => {
                *self.other_charges.entry((day, cost_type.into())).or_default() += amount;
                return Ok(());
            }
        };
        *self.costs.entry(AdminReportKey { day, model: row.get_string("model"), item }).or_default() += amount;
        Ok(())
    }

    fn add_usage_row(&mut self, day: Micros, row: &RawObject) -> Result<(), String> {
        if !TOKEN_TYPES.iter().any(|name| row.has_field(name)) {
            return Err("a result has neither an `amount` nor token counts".into());
        }
        for (item, path) in BillableItem::ALL.into_iter().zip(TOKEN_TYPES.into_iter().chain([WEB_SEARCH_PATH])) {
            let count = match path.split_once('.') {
                Some((parent, name)) => row.get_object(parent).get_count(name)?,
                None => row.get_count(path)?,
            };
            let key = AdminReportKey { day, model: row.get_string("model"), item: Some(item) };
            *self.usage.entry(key).or_default() += i128::from(count.unwrap_or(0));
        }
        Ok(())
    }
}

/// Spacing does not affect the digest. One result is decoded at a time, as a bucket can have millions.
fn hash_results(bucket: &RawObject) -> Digest {
    let mut digest = Digest::default();
    for json in bucket.iter_elements("results") {
        let compact_json = decode_value(json).map(|value| value.to_string());
        digest = digest.chain_bytes(compact_json.as_deref().unwrap_or(json));
    }
    digest
}

fn parse_cents(text: &str) -> Option<Usd> {
    let cents = Decimal::from_str(text).or_else(|_| Decimal::from_scientific(text)).ok()?;
    if cents.abs() >= Decimal::from(u64::MAX) {
        return None;
    }
    Usd::from_decimal(cents.round_dp(CENT_DECIMAL_PLACES) / Decimal::ONE_HUNDRED)
}
