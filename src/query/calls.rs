//! Lists calls, as the API, the pages and the exports show them.

use std::{collections::BTreeMap, num::NonZero};

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    error::InvalidParameter,
    filter::Filter,
    finding_totals::open_kind_cursor,
    params::Params,
    reader::LedgerReader,
    serialization::{UtcTime, serialize_name, serialize_optional_name, to_optional_label},
};
use crate::{
    domain::{
        Analysis, CacheOutcome, CallPosition, CallRecord, CallStatus, Confidence, Iteration, MissCause, PromptChange,
        Usd,
    },
    store::{CallKind, Result},
};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 10_000;

#[derive(Clone, Copy, Debug)]
pub struct CallQuery {
    pub kind: Option<CallKind>,
    /// The page starts after this position.
    pub cursor: Option<CallPosition>,
    pub is_newest_first: bool,
    /// At least 1.
    pub page_size: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CallList {
    pub calls: Vec<CallView>,
    /// The `cursor` parameter for the next page; null on the last.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CallView {
    /// The `{id}` of `/api/v1/calls/{id}` and of the page `/calls/{id}`.
    pub id: String,
    pub timestamp: UtcTime,
    /// False when the timestamp is only the time of receipt.
    pub timed: bool,
    pub message_id: Option<String>,
    pub request_id: Option<String>,
    /// Null until analyzed, unless the log gives one.
    pub conversation_id: Option<String>,
    pub app: Option<String>,
    pub user: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// The canonical id of the model that answered.
    pub model: String,
    /// The model name as logged, before aliases are resolved.
    pub logged_model: Option<String>,
    /// The log format.
    pub source: &'static str,
    /// The kind of error, for a request that failed.
    pub error: Option<String>,
    /// Null when unpriced.
    pub cost_usd: Option<Usd>,
    pub hidden_usd: Option<Usd>,
    /// The sum over the call's findings.
    pub avoidable_usd: Usd,
    /// `exact`, `assumed`, `incomplete` (a lower bound) or `unpriced`.
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub confidence: Confidence,
    pub assumptions: Vec<&'static str>,
    /// The prompt size of the last answering iteration; null where the usage does not give it.
    pub context_tokens: Option<u64>,
    pub web_searches: u64,
    pub compactions: usize,
    pub iterations: Vec<IterationView>,
    pub breakpoints: Vec<BreakpointView>,
    /// Null until analyzed.
    pub cache: Option<CacheView>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct IterationView {
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub model: String,
    pub input_tokens: u64,
    pub cache_write_5m_tokens: u64,
    pub cache_write_1h_tokens: u64,
    pub cache_read_tokens: u64,
    pub output_tokens: u64,
    /// False for a refusal that is free.
    pub billed: bool,
    pub cost_usd: Option<Usd>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct BreakpointView {
    pub placement: &'static str,
    pub ttl: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CacheView {
    /// `hit`, `partial`, `miss` or `off`.
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub outcome: CacheOutcome,
    #[serde(serialize_with = "serialize_optional_name")]
    #[schema(value_type = Option<String>)]
    pub cause: Option<MissCause>,
    /// The first block that differs.
    pub path: Option<String>,
    /// A description of the difference.
    pub change: Option<String>,
    pub missed_tokens: u64,
    /// What `missed_tokens` cost above the read rate.
    pub miss_cost_usd: Usd,
    pub avoidable_usd: Usd,
    /// The API's own `cache_miss_reason`, where the response has one.
    pub api_diagnosis: Option<String>,
    /// The codes of the findings that this call is part of.
    pub findings: Vec<&'static str>,
}

impl CallQuery {
    pub fn parse(params: &Params) -> std::result::Result<CallQuery, InvalidParameter> {
        let limit = params.parse_value::<NonZero<usize>>("limit", "a number from 1")?;
        let is_newest_first = match params.get("order") {
            None | Some("oldest") => false,
            Some("newest") => true,
            Some(order) => return Err(InvalidParameter(format!("`order` is `{order}`, but must be oldest or newest"))),
        };
        Ok(CallQuery {
            kind: params.parse_value("only", CallKind::EXPECTED_VALUES)?,
            cursor: parse_cursor(params.get("cursor").or(params.get("next")))?,
            is_newest_first,
            page_size: limit.map_or(DEFAULT_PAGE_SIZE, usize::from).min(MAX_PAGE_SIZE),
        })
    }
}

pub(super) fn parse_cursor(text: Option<&str>) -> std::result::Result<Option<CallPosition>, InvalidParameter> {
    let Some(text) = text else { return Ok(None) };
    text.parse().map(Some).map_err(|_| InvalidParameter(format!("`cursor` is `{text}`, but must be the id of a call")))
}

pub async fn list_calls(reader: &mut LedgerReader, filter: &Filter, query: CallQuery) -> Result<CallList> {
    let mut cursor = open_kind_cursor(reader, filter, query.kind)
        .with_newest_first(query.is_newest_first)
        .with_start_after(query.cursor);
    let records = cursor.fetch_calls(reader, query.page_size + 1).await?;
    let has_next_page = records.len() > query.page_size;
    Ok(CallList {
        calls: records.iter().take(query.page_size).map(CallView::from_record).collect(),
        next: has_next_page.then(|| records[query.page_size - 1].position.to_string()),
    })
}

impl CallView {
    pub fn from_record(record: &CallRecord) -> CallView {
        let call = &record.call;
        let is_priced = call.get_confidence() != Confidence::Unpriced;
        let breakpoints = call.prompt.iter().flat_map(|prompt| prompt.iter_breakpoints());
        CallView {
            id: record.position.to_string(),
            timestamp: UtcTime(call.at),
            timed: call.has_logged_time(),
            message_id: call.message_id.clone(),
            request_id: call.request_id.clone(),
            conversation_id: record.get_conversation_name(),
            app: to_optional_label(&call.labels.app),
            user: to_optional_label(&call.labels.user),
            tags: call.labels.tags.clone(),
            model: call.rate.model.clone(),
            logged_model: call.logged_model.clone(),
            source: call.format.into(),
            error: if let CallStatus::Failed(failure) = &call.status { Some(failure.kind.clone()) } else { None },
            cost_usd: is_priced.then(|| call.compute_cost()),
            hidden_usd: is_priced.then(|| call.compute_hidden_cost()),
            avoidable_usd: record.sum_avoidable(),
            confidence: call.get_confidence(),
            assumptions: call.assumptions.iter().map(Into::into).collect(),
            context_tokens: call.get_context_tokens(),
            web_searches: call.web_searches,
            compactions: call.iter_compactions().count(),
            iterations: call.iterations.iter().map(IterationView::from_iteration).collect(),
            breakpoints: breakpoints
                .map(|(placement, ttl)| BreakpointView { placement: placement.into(), ttl: ttl.to_string() })
                .collect(),
            cache: record.analysis.as_ref().map(|analysis| CacheView::new(analysis, record)),
        }
    }
}

impl IterationView {
    fn from_iteration(iteration: &Iteration) -> IterationView {
        let tokens = iteration.tokens;
        IterationView {
            kind: iteration.kind.into(),
            model: iteration.rate.model.clone(),
            input_tokens: tokens.input,
            cache_write_5m_tokens: tokens.write_5m,
            cache_write_1h_tokens: tokens.write_1h,
            cache_read_tokens: tokens.read,
            output_tokens: tokens.output,
            billed: iteration.is_billed,
            cost_usd: (!iteration.is_unpriced()).then(|| iteration.compute_cost()),
        }
    }
}

impl CacheView {
    fn new(analysis: &Analysis, record: &CallRecord) -> CacheView {
        let verdict = &analysis.verdict;
        CacheView {
            outcome: verdict.outcome,
            cause: verdict.cause,
            path: verdict.path.map(|path| path.to_string()),
            change: verdict.change.as_ref().map(PromptChange::to_string),
            missed_tokens: verdict.missed_tokens,
            miss_cost_usd: verdict.miss_cost,
            avoidable_usd: verdict.avoidable_cost,
            api_diagnosis: record.call.response.diagnosis.clone(),
            findings: analysis.findings.iter().map(|finding| finding.category.code.as_str()).collect(),
        }
    }
}
