//! Builds a call from an exchange.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{
    api_error::classify_error,
    batch::Batch,
    billing::itemize_usage,
    endpoint::Endpoint,
    fingerprint::{Fingerprinter, fingerprint_response, hash_settings},
    reduced::{ChainLengths, validate_call},
    sanitize::{sanitize_code, sanitize_id},
    session_keys::{find_session_id, list_session_keys},
};
use crate::{
    domain::{
        Assumption, Call, CallStatus, Digest, JoinKey, LabelPriority, Labels, Micros, Rate, Region, ResponseMetadata,
        TimeSource, UNKNOWN_MODEL, UsageTotal, Warnings, sanitize_labels,
    },
    formats::{
        Exchange, Response, Splitter, Unrecorded,
        anthropic::{BlockPayload, Message, Request, RequestBody, describe_response_content},
    },
    pricing::{PriceCatalog, Pricer, is_other_vendor},
};

/// As a fraction of the list cost. A tool can add the regional premium, or round.
const MAX_LOGGED_COST_DEVIATION: f64 = 0.15;

#[derive(Clone)]
pub struct Recorder {
    pricer: Pricer,
    fingerprinter: Fingerprinter,
    splitter: Splitter,
    /// False on a client, whose server prices the calls again.
    has_final_prices: bool,
}

impl Recorder {
    pub fn new(catalog: Arc<PriceCatalog>, keep_text: bool) -> Recorder {
        Recorder {
            pricer: Pricer::new(catalog),
            fingerprinter: Fingerprinter::new(keep_text),
            splitter: Splitter::default(),
            has_final_prices: true,
        }
    }

    /// For calls that are sent to a server.
    pub fn without_prices(keep_text: bool) -> Recorder {
        Recorder { has_final_prices: false, ..Recorder::new(Arc::default(), keep_text) }
    }

    /// On success, adds exactly one call to `batch`. `received_at` is the time for an exchange that has none.
    pub fn record_exchange(
        &mut self,
        mut exchange: Exchange,
        received_at: Micros,
        batch: &mut Batch,
    ) -> Result<Warnings, Unrecorded> {
        let mut warnings = mem::take(&mut exchange.warnings);
        let mut call = Call {
            at: exchange.at.unwrap_or(received_at),
            time_source: if exchange.at.is_some() { TimeSource::Log } else { TimeSource::Receipt },
            time_priority: None,
            duration_ms: exchange.duration_ms,
            first_byte_ms: exchange.first_byte_ms,
            format: exchange.format,
            message_id: None,
            request_id: sanitize_id(exchange.request_id.take(), &mut warnings),
            digest: Digest::default(),
            join_keys: Vec::new(),
            labels: sanitize_labels(mem::take(&mut exchange.labels), &mut warnings),
            label_priorities: BTreeMap::new(),
            status: CallStatus::Finished,
            logged_model: None,
            deployment: None,
            logged_region: Region::default(),
            is_region_assumed: false,
            rate: Arc::default(),
            iterations: Vec::new(),
            top_level_tokens: None,
            web_searches: 0,
            assumptions: Vec::new(),
            prompt: None,
            response: ResponseMetadata::default(),
        };
        add_default_labels(&mut call, sanitize_labels(mem::take(&mut exchange.default_labels), &mut warnings));
        call.add_join_keys(mem::take(&mut exchange.join_keys));
        match &exchange.response {
            Response::Total { total, message } => {
                let endpoint = set_endpoint(&mut call, &exchange, None, message, &mut warnings);
                self.require_claude_model(&call)?;
                let last_message_id = sanitize_id(total.last_message_id.clone(), &mut warnings);
                call.status = CallStatus::Total(Box::new(UsageTotal { last_message_id, ..total.clone() }));
                call.assumptions.clone_from(&message.usage.assumptions);
                call.add_join_keys([JoinKey::Scope(total.scope)]);
                itemize_usage(&mut call, &Request::default(), message, &endpoint, &mut warnings);
                self.pricer.price_call(&mut call);
            }
            Response::Boundary { id, before, after } => {
                call.message_id = sanitize_id(id.clone(), &mut warnings);
                call.status = CallStatus::Boundary { before: *before, after: *after };
                call.rate = Rate::default().with_computed_id();
            }
            Response::Message(message) => {
                let request = match &exchange.request {
                    Some(RequestBody::Split(request)) => request,
                    Some(RequestBody::Json(json)) => &self.splitter.split_request(json),
                    None => &Request::default(),
                };
                self.populate_call(&mut call, &exchange, request, message, batch, &mut warnings)?;
            }
        }
        call.digest = call.compute_digest();
        batch.calls.push(call);
        Ok(warnings)
    }

    fn populate_call(
        &mut self,
        call: &mut Call,
        exchange: &Exchange,
        request: &Request,
        message: &Message,
        batch: &mut Batch,
        warnings: &mut Warnings,
    ) -> Result<(), Unrecorded> {
        let endpoint = set_endpoint(call, exchange, request.fields.get_string("model"), message, warnings);
        self.require_claude_model(call)?;
        call.message_id = sanitize_id(message.id.clone(), warnings);
        call.status = determine_status(exchange, message)?;
        if let Some(error) = &message.error
            && error.request_id.is_some()
        {
            call.request_id = sanitize_id(error.request_id.clone(), warnings);
        }
        call.prompt = self.fingerprinter.fingerprint_prompt(request, batch);
        if let Some(prompt) = &mut call.prompt {
            prompt.settings.extend(hash_settings(&request.fields, exchange));
            prompt.settings.sort();
        } else if request.messages.is_some() {
            warnings.push("the request has too many blocks and was not fingerprinted".into());
        }
        call.response = self.build_response_metadata(message, batch);
        call.response.effort = exchange.effort.as_ref().map(Digest::from_bytes);
        call.assumptions.extend(message.usage.assumptions.iter().copied());
        itemize_usage(call, request, message, &endpoint, warnings);
        if let Some(session_id) = exchange.session_id.clone().or_else(|| find_session_id(request)) {
            call.add_join_keys(list_session_keys(call, &session_id));
        }
        self.pricer.price_call(call);
        if !call.iterations.is_empty() && contradicts_logged_cost(call, message, exchange.logged_cost) {
            call.assumptions.push(Assumption::LoggedCost);
        }
        Ok(())
    }

    /// Validates and prices a call that a client has recorded.
    pub fn record_reduced_call(&mut self, call: Call, segments: &ChainLengths) -> Result<Call, Unrecorded> {
        let mut call = validate_call(call, segments)?;
        self.require_claude_model(&call)?;
        if call.is_boundary() {
            call.rate = Rate::default().with_computed_id();
        } else {
            self.pricer.price_call(&mut call);
        }
        call.digest = call.compute_digest();
        Ok(call)
    }

    /// An own price makes any vendor's model billable.
    fn require_claude_model(&self, call: &Call) -> Result<(), Unrecorded> {
        let model = call.logged_model.as_deref().unwrap_or_default();
        if self.has_final_prices && is_other_vendor(model) && !self.pricer.get_catalog().has_model(model) {
            return Err(Unrecorded::OTHER_VENDOR);
        }
        Ok(())
    }

    fn build_response_metadata(&self, message: &Message, batch: &mut Batch) -> ResponseMetadata {
        let content = message.get_complete_content();
        let mut summaries = Vec::new();
        for block in content {
            if let BlockPayload::Compaction { summary } = &block.payload {
                summaries.push(summary.as_deref().map(|text| self.fingerprinter.fingerprint_summary(text, batch)));
            }
        }
        let usage = &message.usage;
        let has_server_tool_use = content.iter().any(|block| matches!(block.payload, BlockPayload::ServerToolUse))
            || usage.web_searches.unwrap_or(0) + usage.web_fetches.unwrap_or(0) > 0;
        ResponseMetadata {
            fingerprint: fingerprint_response(content),
            blocks: describe_response_content(&message.blocks),
            summaries,
            has_content: message.has_content,
            is_usage_summed: usage.is_aggregate || (has_server_tool_use && usage.iterations.is_empty()),
            is_aggregate: usage.is_aggregate,
            first_run_tokens: None,
            cleared_tokens: message.cleared_tokens,
            has_dropped_thinking: message.has_dropped_thinking,
            diagnosis: message.cache_miss_reason.as_deref().map(sanitize_code),
            effort: None,
        }
    }
}

fn set_endpoint(
    call: &mut Call,
    exchange: &Exchange,
    request_model: Option<String>,
    message: &Message,
    warnings: &mut Warnings,
) -> Endpoint {
    let requested_model = exchange.requested_model.clone().or(request_model);
    let mut endpoint = Endpoint::infer_from(exchange.url.as_deref(), exchange.platform, requested_model, message);
    call.logged_model = Some(sanitize_id(endpoint.model.take(), warnings).unwrap_or_else(|| UNKNOWN_MODEL.into()));
    call.logged_region = endpoint.region;
    call.is_region_assumed = endpoint.is_region_assumed;
    call.deployment = sanitize_id(endpoint.deployment.take(), warnings);
    endpoint
}

fn add_default_labels(call: &mut Call, defaults: Labels) {
    for (key, value) in defaults.iter() {
        if call.labels.get(&key).is_empty() {
            call.labels.set(&key, value);
            call.label_priorities.insert(key, LabelPriority::DEFAULT);
        }
    }
}

/// Without cache counts, a prompt count can have cached tokens in it or leave them out.
fn contradicts_logged_cost(call: &Call, message: &Message, logged_cost: Option<f64>) -> bool {
    let counts = message.usage.counts;
    let Some(logged_cost) = logged_cost.filter(|cost| *cost > 0.0 && counts.read.or(counts.written).is_none()) else {
        return false;
    };
    let list_cost = call.rate.list.unwrap_or_default().compute_cost(call.get_top_level_tokens()).to_f64();
    (logged_cost - list_cost).abs() > list_cost * MAX_LOGGED_COST_DEVIATION
}

fn determine_status(exchange: &Exchange, message: &Message) -> Result<CallStatus, String> {
    let usage = &message.usage;
    if !usage.is_empty() {
        let has_all_counts =
            !usage.iterations.is_empty() || (usage.counts.input.is_some() && usage.counts.output.is_some());
        return Ok(if message.is_finished && has_all_counts { CallStatus::Finished } else { CallStatus::Truncated });
    }
    if message.error.is_some() || matches!(exchange.http_status, Some(400..)) {
        return Ok(CallStatus::Failed(classify_error(exchange.http_status, message.error.as_ref())));
    }
    if message.is_finished || exchange.request.is_none() {
        return Err("the response has neither an error nor a `usage` with `input_tokens` and `output_tokens`".into());
    }
    Ok(CallStatus::Truncated)
}
