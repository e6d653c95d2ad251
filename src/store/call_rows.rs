//! The mapping between a call and its rows in `calls`, `iterations`, `call_errors`, `boundaries` and `usage_totals`.

use std::{borrow::Cow, collections::BTreeMap};

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    encoding::{CallFingerprints, Versioned},
    error::{Error, Result},
    rates::Rates,
    sql::{define_row, get_variant_name, parse_column, parse_list_column},
    tags::{Tags, compute_tag_set_id},
    total_rows::TotalRow,
};
use crate::{
    analysis::Link,
    domain::{
        Analysis, Call, CallError, CallPosition, CallRecord, CallStatus, Iteration, LabelKey, LabelPriority, Labels,
        Rate, Tokens,
    },
};

/// The `kind` of the row in `iterations` that holds the top-level `usage`.
const TOP_LEVEL_KIND: &str = "top_level";

/// A call with the ids of its rows.
#[derive(Clone, Debug)]
pub struct StoredCall {
    pub(super) id: i64,
    pub conversation_id: Option<i64>,
    pub record: CallRecord,
}

define_row! {
    pub struct CallRow in "calls" {
        id: i64,
        at: i64,
        rank: i64,
        app: String,
        end_user: String,
        tag_set_id: i64,
        conversation_id: Option<i64>,
        is_conversation_logged: bool,
        agent: String,
        label_priorities: Option<String>,
        time_source: String,
        time_priority: Option<i64>,
        format: String,
        status: String,
        confidence: String,
        assumptions: String,
        message_id: Option<String>,
        request_id: Option<String>,
        digest: i64,
        link: Option<i64>,
        logged_model: Option<String>,
        deployment: Option<String>,
        logged_region: String,
        is_region_assumed: bool,
        rate_id: i64,
        web_searches: i64,
        duration_ms: Option<i64>,
        first_byte_ms: Option<i64>,
        fingerprints: Vec<u8>,
    }
}

define_row! {
    pub struct IterationRow in "iterations" {
        call_id: i64,
        ordinal: i64,
        kind: String,
        logged_model: Option<String>,
        rate_id: i64,
        input_tokens: i64,
        cache_write_5m_tokens: i64,
        cache_write_1h_tokens: i64,
        cache_read_tokens: i64,
        output_tokens: i64,
        web_searches: i64,
        is_billed: bool,
        refusal_category: Option<String>,
    }
}

/// A row of `calls`, joined to its conversation and its analysis.
#[derive(sqlx::FromRow)]
pub struct JoinedCallRow {
    #[sqlx(flatten)]
    pub call: CallRow,
    conversation_name: Option<String>,
    analysis: Option<Vec<u8>>,
}

define_row! {
    pub struct ErrorRow in "call_errors" {
        call_id: i64,
        http_status: Option<i64>,
        error_type: String,
        fault: Option<String>,
        path: Option<String>,
    }
}

define_row! {
    pub struct BoundaryRow in "boundaries" {
        call_id: i64,
        tokens_before: Option<i64>,
        tokens_after: Option<i64>,
    }
}

/// The rows of some calls in the tables whose key starts with `call_id`.
#[derive(Default)]
pub struct ChildRows {
    /// Each call's rows are in order.
    pub iterations: Vec<IterationRow>,
    pub errors: Vec<ErrorRow>,
    pub boundaries: Vec<BoundaryRow>,
    pub totals: Vec<TotalRow>,
}

/// The parts of one call that come from its [`ChildRows`].
#[derive(Default)]
pub struct CallParts {
    iterations: Vec<Iteration>,
    top_level_tokens: Option<Tokens>,
    /// For a failed call, a boundary or a total.
    status: Option<CallStatus>,
}

impl CallRow {
    pub fn from_record(id: i64, conversation_id: Option<i64>, record: &CallRecord) -> CallRow {
        let call = &record.call;
        let fingerprints = CallFingerprints {
            prompt: Cow::Borrowed(&call.prompt),
            response: Cow::Borrowed(&call.response),
            join_keys: Cow::Borrowed(&call.join_keys),
        };
        CallRow {
            id,
            at: record.position.at,
            rank: record.position.rank,
            app: call.labels.app.clone(),
            end_user: call.labels.user.clone(),
            tag_set_id: compute_tag_set_id(&call.labels.tags),
            conversation_id,
            is_conversation_logged: !call.labels.conversation.is_empty(),
            agent: call.labels.agent.clone(),
            label_priorities: encode_label_priorities(&call.label_priorities),
            time_source: get_variant_name(call.time_source),
            time_priority: call.time_priority.map(|priority| priority.0.into()),
            format: get_variant_name(call.format),
            status: get_variant_name(&call.status),
            confidence: get_variant_name(call.get_confidence()),
            assumptions: call.assumptions.iter().map(<&str>::from).join(","),
            message_id: call.message_id.clone(),
            request_id: call.request_id.clone(),
            digest: call.digest.to_i64(),
            link: match Link::from_call(call) {
                Some(Link::Content(key)) => Some(key.to_i64()),
                Some(Link::Conversation { .. }) | None => None,
            },
            logged_model: call.logged_model.clone(),
            deployment: call.deployment.clone(),
            logged_region: get_variant_name(call.logged_region),
            is_region_assumed: call.is_region_assumed,
            rate_id: call.rate.id.to_i64(),
            web_searches: call.web_searches.cast_signed(),
            duration_ms: call.duration_ms.map(u64::cast_signed),
            first_byte_ms: call.first_byte_ms.map(u64::cast_signed),
            fingerprints: fingerprints.encode(),
        }
    }
}

impl JoinedCallRow {
    pub fn into_stored_call(self, parts: CallParts, tags: Tags, rates: &Rates) -> Result<StoredCall> {
        let row = self.call;
        let fingerprints = CallFingerprints::decode(&row.fingerprints)?;
        let conversation = if row.is_conversation_logged { self.conversation_name } else { None };
        let status = match (row.status.as_str(), parts.status) {
            (_, Some(status)) => status,
            ("finished", None) => CallStatus::Finished,
            ("truncated", None) => CallStatus::Truncated,
            (other, None) => {
                return Err(Error::Corrupt(format!("call {} lacks the details of its status `{other}`", row.id)));
            }
        };
        let call = Call {
            status,
            top_level_tokens: parts.top_level_tokens,
            at: row.at,
            time_source: parse_column(&row.time_source)?,
            time_priority: row.time_priority.map(|priority| LabelPriority(priority as i16)),
            duration_ms: row.duration_ms.map(i64::cast_unsigned),
            first_byte_ms: row.first_byte_ms.map(i64::cast_unsigned),
            format: parse_column(&row.format)?,
            message_id: row.message_id,
            request_id: row.request_id,
            digest: row.digest.into(),
            join_keys: fingerprints.join_keys.into_owned(),
            labels: Labels {
                app: row.app,
                user: row.end_user,
                conversation: conversation.unwrap_or_default(),
                agent: row.agent,
                tags,
            },
            label_priorities: row
                .label_priorities
                .as_deref()
                .map(parse_label_priorities)
                .transpose()?
                .unwrap_or_default(),
            logged_model: row.logged_model,
            deployment: row.deployment,
            logged_region: parse_column(&row.logged_region)?,
            is_region_assumed: row.is_region_assumed,
            rate: rates.get(row.rate_id)?,
            iterations: parts.iterations,
            web_searches: row.web_searches.cast_unsigned(),
            assumptions: parse_list_column(&row.assumptions)?,
            prompt: fingerprints.prompt.into_owned(),
            response: fingerprints.response.into_owned(),
        };
        let position = CallPosition { at: row.at, rank: row.rank };
        let analysis = self.analysis.as_deref().map(Analysis::decode).transpose()?;
        Ok(StoredCall {
            id: row.id,
            conversation_id: row.conversation_id,
            record: CallRecord { position, call, analysis },
        })
    }
}

impl IterationRow {
    fn from_tokens(call_id: i64, ordinal: usize, rate: &Rate, tokens: Tokens) -> IterationRow {
        IterationRow {
            call_id,
            ordinal: ordinal as i64,
            rate_id: rate.id.to_i64(),
            input_tokens: tokens.input.cast_signed(),
            cache_write_5m_tokens: tokens.write_5m.cast_signed(),
            cache_write_1h_tokens: tokens.write_1h.cast_signed(),
            cache_read_tokens: tokens.read.cast_signed(),
            output_tokens: tokens.output.cast_signed(),
            ..IterationRow::default()
        }
    }

    fn get_tokens(&self) -> Tokens {
        Tokens {
            input: self.input_tokens.cast_unsigned(),
            write_5m: self.cache_write_5m_tokens.cast_unsigned(),
            write_1h: self.cache_write_1h_tokens.cast_unsigned(),
            read: self.cache_read_tokens.cast_unsigned(),
            output: self.output_tokens.cast_unsigned(),
        }
    }
}

impl ChildRows {
    pub fn add_call(&mut self, call_id: i64, call: &Call) {
        let can_carry_fees = |iteration: &Iteration| iteration.is_billed && iteration.rate.model == call.rate.model;
        let fee_index = call.iterations.iter().rposition(can_carry_fees);
        for (index, iteration) in call.iterations.iter().enumerate() {
            self.iterations.push(IterationRow {
                kind: get_variant_name(iteration.kind),
                logged_model: iteration.logged_model.clone(),
                web_searches: if fee_index == Some(index) { call.web_searches.cast_signed() } else { 0 },
                is_billed: iteration.is_billed,
                refusal_category: iteration.refusal_category.clone(),
                ..IterationRow::from_tokens(call_id, index, &iteration.rate, iteration.tokens)
            });
        }
        if let Some(tokens) = call.top_level_tokens {
            let row = IterationRow::from_tokens(call_id, call.iterations.len(), &call.rate, tokens);
            self.iterations.push(IterationRow { kind: TOP_LEVEL_KIND.into(), ..row });
        }
        match &call.status {
            CallStatus::Failed(error) => self.errors.push(ErrorRow {
                call_id,
                http_status: error.http_status.map(i64::from),
                error_type: error.kind.clone(),
                fault: error.fault.map(get_variant_name),
                path: error.path.map(|path| path.to_string()),
            }),
            CallStatus::Boundary { before, after } => self.boundaries.push(BoundaryRow {
                call_id,
                tokens_before: before.map(u64::cast_signed),
                tokens_after: after.map(u64::cast_signed),
            }),
            CallStatus::Total(total) => self.totals.push(TotalRow::from_total(call_id, total)),
            CallStatus::Finished | CallStatus::Truncated => {}
        }
    }

    pub fn into_parts_by_call(self, rates: &Rates) -> Result<HashMap<i64, CallParts>> {
        let mut parts_by_call = HashMap::<i64, CallParts>::default();
        for row in self.iterations {
            let parts = parts_by_call.entry(row.call_id).or_default();
            if row.kind == TOP_LEVEL_KIND {
                parts.top_level_tokens = Some(row.get_tokens());
                continue;
            }
            parts.iterations.push(Iteration {
                kind: parse_column(&row.kind)?,
                tokens: row.get_tokens(),
                logged_model: row.logged_model,
                refusal_category: row.refusal_category,
                is_billed: row.is_billed,
                rate: rates.get(row.rate_id)?,
            });
        }
        for row in self.errors {
            parts_by_call.entry(row.call_id).or_default().status = Some(CallStatus::Failed(CallError {
                http_status: row.http_status.and_then(|status| status.try_into().ok()),
                kind: row.error_type,
                fault: row.fault.as_deref().map(parse_column).transpose()?,
                path: row.path.as_deref().map(parse_column).transpose()?,
            }));
        }
        for row in self.boundaries {
            parts_by_call.entry(row.call_id).or_default().status = Some(CallStatus::Boundary {
                before: row.tokens_before.map(i64::cast_unsigned),
                after: row.tokens_after.map(i64::cast_unsigned),
            });
        }
        for row in self.totals {
            let parts = parts_by_call.entry(row.call_id).or_default();
            parts.status = Some(CallStatus::Total(Box::new(row.into_total()?)));
        }
        Ok(parts_by_call)
    }
}

/// A JSON object such as `{"app":0}`, or `None` when there are no entries.
fn encode_label_priorities(priorities: &BTreeMap<LabelKey, LabelPriority>) -> Option<String> {
    if priorities.is_empty() {
        return None;
    }
    serde_json::to_string(priorities).ok()
}

fn parse_label_priorities(json: &str) -> Result<BTreeMap<LabelKey, LabelPriority>> {
    serde_json::from_str(json).map_err(|error| Error::Corrupt(format!("invalid `label_priorities`: {error}")))
}
