//! Converts format 1's values to the current types.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use serde::de::DeserializeOwned;

use super::types as old;
use crate::{
    domain::{
        AssistantTurn, Assumption, Block, BlockChain, BlockKind, CLAUDE_CODE_APP, CacheMarker, Call, CallError,
        CallStatus, CompactionRequest, Component, Digest, Iteration, LabelKey, LabelPriority, Labels, LogFormat,
        ModelTraits, PROJECT_TAG, PricingTerms, Prompt, Rate, RequestPath, ResponseFingerprint, ResponseMetadata,
        Segment, Thread, TimeSource, Tokens, UnitPrices, Usd,
    },
    store::{
        bookmarks::Bookmark,
        error::{Error, Result},
    },
};

/// The current rates, by their format-1 id.
pub type RatesByOldId = HashMap<old::Digest, Arc<Rate>>;

/// Decodes the `body` of the row with the key `id` in `table`.
pub fn decode_body<T: DeserializeOwned>(table: &str, id: i64, body: &[u8]) -> Result<T> {
    postcard::from_bytes(body)
        .map_err(|error| Error::Corrupt(format!("row {id} of the format-1 table `{table}`: {error}")))
}

pub fn find_rate(rates: &RatesByOldId, id: old::Digest) -> Result<Arc<Rate>> {
    rates
        .get(&id)
        .cloned()
        .ok_or_else(|| Error::Corrupt(format!("the format-1 rate {} is missing", id.0.cast_signed())))
}

pub fn convert_rate(rate: old::Rate) -> Arc<Rate> {
    let convert_prices =
        |prices: old::Prices| UnitPrices { tokens: prices.tokens.map(Usd), web_search: Usd(prices.web_search) };
    let converted = Rate {
        id: Digest::default(),
        model: rate.model,
        terms: PricingTerms {
            batch: rate.is_batch,
            fast: rate.is_fast,
            priority: rate.is_priority,
            region: rate.region.into(),
            platform: rate.platform.into(),
        },
        is_long_context: rate.is_long_context,
        effective_from: rate.effective_from,
        list: rate.list.map(convert_prices),
        contract: rate.contract.map(convert_prices),
        traits: ModelTraits {
            min_cacheable_tokens: rate.min_cacheable_tokens,
            strips_thinking: rate.strips_thinking,
            default_effort: rate.default_effort,
        },
    };
    converted.with_computed_id()
}

pub fn convert_call(body: old::CallBody, rates: &RatesByOldId) -> Result<Call> {
    let old::CallBody { rate_ids, call } = body;
    let get_rate =
        |index: usize| find_rate(rates, rate_ids.get(index).or(rate_ids.last()).copied().unwrap_or_default());
    let rate = get_rate(0)?;
    let digest = compute_digest(&call).chain_bytes(&rate.model);
    let mut iterations = Vec::with_capacity(call.iterations.len());
    for (index, iteration) in call.iterations.into_iter().enumerate() {
        iterations.push(Iteration {
            kind: iteration.kind.into(),
            logged_model: None,
            tokens: iteration.tokens.into(),
            refusal_category: iteration.refusal_category,
            is_billed: iteration.is_billed,
            rate: get_rate(index + 1)?,
        });
    }
    // `--app` was part of the identity of a call without ids. It no longer is, so the app's source matters.
    let mut label_priorities = BTreeMap::new();
    if call.message_id.is_none() && call.request_id.is_none() && !call.labels.app.is_empty() {
        label_priorities.insert(LabelKey::App, LabelPriority::UNKNOWN_SOURCE);
    }
    let format = LogFormat::from(call.format);
    // Format 1 derived these labels itself, so a flag or a new import replaces them.
    if matches!(format, LogFormat::Transcript | LogFormat::ClaudeCodeEvent)
        && call.labels.app == CLAUDE_CODE_APP
        && label_priorities.is_empty()
    {
        label_priorities.insert(LabelKey::App, LabelPriority::DEFAULT);
    }
    if format == LogFormat::Transcript && call.labels.tags.contains_key(PROJECT_TAG) {
        label_priorities.insert(LabelKey::Tag(PROJECT_TAG.into()), LabelPriority::DEFAULT);
    }
    let assumptions: Vec<Assumption> = call.assumptions.into_iter().map(Into::into).collect();
    let old::Labels { app, user, conversation, agent, tags } = call.labels;
    Ok(Call {
        at: call.at,
        time_source: if call.has_logged_time { TimeSource::Log } else { TimeSource::Receipt },
        time_priority: None,
        duration_ms: call.duration_ms,
        first_byte_ms: call.first_byte_ms,
        format,
        message_id: call.message_id,
        request_id: call.request_id,
        digest,
        join_keys: Vec::new(),
        labels: Labels { app, user, conversation, agent, tags },
        label_priorities,
        status: call.status.into(),
        logged_model: None,
        deployment: call.deployment,
        logged_region: rate.terms.region,
        is_region_assumed: assumptions.contains(&Assumption::BedrockRegion),
        rate,
        iterations,
        top_level_tokens: call.top_level_tokens.map(Into::into),
        web_searches: call.web_searches,
        assumptions,
        prompt: call.prompt.map(Into::into),
        response: call.response.into(),
    })
}

/// Format 1's hash of a call. Derived conversation ids contain it.
fn compute_digest(call: &old::Call) -> Digest {
    let hash_chain = |chain: &old::Chain| {
        let head = Digest::from(chain.head.unwrap_or_default());
        chain.tail.iter().fold(head, |digest, block| digest.chain_digest(block.digest.into()))
    };
    let prompt = call.prompt.as_ref().map(|prompt| {
        let blocks = hash_chain(&prompt.tools)
            .chain_digest(hash_chain(&prompt.system))
            .chain_digest(hash_chain(&prompt.messages));
        (
            old::Digest(blocks.0),
            &prompt.settings,
            &prompt.markers,
            prompt.automatic_ttl,
            prompt.response_limits,
            prompt.is_streamed,
        )
    });
    let id = call.message_id.as_ref().or(call.request_id.as_ref());
    let logged_time = call.has_logged_time.then_some(call.at);
    let tokens: Vec<_> = call.iterations.iter().map(|iteration| iteration.tokens).collect();
    // The tuple's layout is the input of the hash.
    let hashed = (id, logged_time, &call.labels, &call.status, tokens, prompt, call.response.fingerprint);
    Digest::from_bytes(postcard::to_vec(&hashed).expect("a Vec accepts every stored type"))
}

pub fn convert_bookmark(path_digest: i64, bookmark: old::Bookmark) -> Bookmark {
    let resume = bookmark.resume.as_ref();
    Bookmark {
        path_digest,
        size: bookmark.size.cast_signed(),
        modified_at: bookmark.modified_at,
        is_clean: bookmark.is_clean,
        was_settled: bookmark.was_settled,
        resume_offset: resume.map(|resume| resume.offset.cast_signed()),
        resume_line_count: resume.map_or(0, |resume| resume.line_count.cast_signed()),
        resume_sample_digest: resume.map_or(0, |resume| resume.sample_digest.0.cast_signed()),
        ..Bookmark::default()
    }
}

fn convert_all<Old, New: From<Old>>(items: Vec<Old>) -> Vec<New> {
    items.into_iter().map(New::from).collect()
}

impl From<old::Digest> for Digest {
    fn from(digest: old::Digest) -> Digest {
        Digest(digest.0)
    }
}

impl From<old::Tokens> for Tokens {
    fn from(old::Tokens { input, write_5m, write_1h, read, output }: old::Tokens) -> Tokens {
        Tokens { input, write_5m, write_1h, read, output }
    }
}

impl From<old::Status> for CallStatus {
    fn from(status: old::Status) -> CallStatus {
        match status {
            old::Status::Finished => CallStatus::Finished,
            old::Status::Truncated => CallStatus::Truncated,
            old::Status::Failed { http_status, kind, fault, path } => CallStatus::Failed(CallError {
                http_status,
                kind,
                fault: fault.map(Into::into),
                path: path.map(Into::into),
            }),
            old::Status::Boundary { before, after } => CallStatus::Boundary { before, after },
        }
    }
}

impl From<old::Path> for RequestPath {
    fn from(path: old::Path) -> RequestPath {
        match path {
            old::Path::Model => RequestPath::Model,
            old::Path::Setting(setting) => RequestPath::Setting(setting.into()),
            old::Path::Tool(index) => RequestPath::Tool(index),
            old::Path::System(index) => RequestPath::System(index),
            old::Path::Message(message, block) => RequestPath::Message(message, block),
            old::Path::Messages => RequestPath::Messages,
        }
    }
}

impl From<old::Block> for Block {
    fn from(block: old::Block) -> Block {
        let kind = block.kind.into();
        let component = match kind {
            _ if block.tool_name.is_some() => Component::ToolDefinition,
            BlockKind::ToolUse => Component::ToolUse,
            BlockKind::ToolResult => Component::ToolResult,
            BlockKind::Thinking => Component::Thinking,
            BlockKind::Summary => Component::Compaction,
            BlockKind::Content | BlockKind::Ignored => Component::Unattributed,
        };
        Block {
            digest: block.digest.into(),
            word_hash: block.word_hash,
            digitless_word_hash: block.digitless_word_hash,
            sketch: None,
            size: block.size,
            is_opaque: block.is_opaque,
            kind,
            component,
            is_message_start: block.is_message_start,
            tool_name: block.tool_name.map(Into::into),
            tool_use_id: None,
        }
    }
}

impl From<old::Segment> for Segment {
    fn from(segment: old::Segment) -> Segment {
        Segment { previous: segment.previous.map(Into::into), blocks: convert_all(segment.blocks) }
    }
}

impl From<old::Chain> for BlockChain {
    fn from(chain: old::Chain) -> BlockChain {
        BlockChain { head: chain.head.map(Into::into), tail: convert_all(chain.tail) }
    }
}

impl From<old::ResponseFingerprint> for ResponseFingerprint {
    fn from(fingerprint: old::ResponseFingerprint) -> ResponseFingerprint {
        ResponseFingerprint { digest: fingerprint.digest.into(), is_distinctive: fingerprint.is_distinctive }
    }
}

impl From<old::Prompt> for Prompt {
    fn from(prompt: old::Prompt) -> Prompt {
        let convert_marker = |marker: old::Marker| CacheMarker {
            section: marker.section.into(),
            block_index: marker.block_index,
            ttl: marker.ttl.into(),
            placement: marker.placement.into(),
        };
        let convert_turn =
            |turn: old::Turn| AssistantTurn { fingerprint: turn.fingerprint.into(), block_index: turn.block_index };
        let mut system = BlockChain::from(prompt.system);
        for block in &mut system.tail {
            block.component = Component::System;
        }
        Prompt {
            tools: prompt.tools.into(),
            system,
            messages: prompt.messages.into(),
            markers: prompt.markers.into_iter().map(convert_marker).collect(),
            automatic_ttl: prompt.automatic_ttl.map(Into::into),
            settings: prompt.settings.into_iter().map(|(setting, value)| (setting.into(), value.into())).collect(),
            recent_turns: prompt.recent_turns.into_iter().map(convert_turn).collect(),
            thread: prompt.thread.map(|thread| match thread {
                old::Thread::Create => Thread::Create,
                old::Thread::Continue(previous_id) => Thread::Continue(previous_id.into()),
            }),
            compaction: prompt.compaction.map(|request| match request {
                old::CompactionRequest::Threshold { trigger } => CompactionRequest::Threshold { trigger },
                old::CompactionRequest::OnDemand => CompactionRequest::OnDemand,
            }),
            response_limits: prompt.response_limits,
            is_streamed: prompt.is_streamed,
            rejects_refresh: false,
        }
    }
}

impl From<old::Response> for ResponseMetadata {
    fn from(response: old::Response) -> ResponseMetadata {
        ResponseMetadata {
            fingerprint: response.fingerprint.map(Into::into),
            blocks: Vec::new(),
            summaries: response.summaries.into_iter().map(|summary| summary.map(Into::into)).collect(),
            has_content: response.has_content,
            is_usage_summed: response.is_usage_summed,
            is_aggregate: false,
            first_run_tokens: response.first_run_tokens.map(Into::into),
            cleared_tokens: response.cleared_tokens,
            has_dropped_thinking: response.has_dropped_thinking,
            diagnosis: response.diagnosis,
            effort: None,
        }
    }
}
