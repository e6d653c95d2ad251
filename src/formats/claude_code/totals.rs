//! The `result` of a run and the `cost-state` line of a transcript. Both sum a session's calls by model.

use super::session::Session;
use crate::{
    domain::{Digest, FieldHasher, JoinKey, LogFormat, SummedCounts, TotalKind, UsageTotal, hash_session},
    formats::{
        anthropic::{Message, Usage},
        exchange::{Exchange, Response},
        json::RawObject,
        provider::parse_platform,
        timestamp::parse_timestamp_field,
        usage::{self, normalize_usage},
    },
};

const MAX_MODELS: usize = 64;

struct ModelUsage {
    model: Option<String>,
    provider: String,
    counts: SummedCounts,
}

/// Returns an exchange without labels for each model that has usage.
pub(super) fn parse_totals(
    line: &RawObject,
    conversation: &str,
    session: &mut Session,
) -> Result<Vec<Exchange<'static>>, String> {
    // A result's `usage` is that of the main agent's last turn. Its `iterations` are of the last call only.
    let turn_usage = Usage { iterations: Vec::new(), ..Usage::parse(&line.get_object("usage"))? };
    let turn_counts = turn_usage.to_summed_counts();
    let mut models = parse_model_usage(line)?;
    let is_cumulative = !models.is_empty();
    if !is_cumulative && turn_counts.has_usage() {
        models.push(ModelUsage { model: None, provider: String::new(), counts: turn_counts });
    }
    if models.is_empty() {
        return Ok(Vec::new());
    }
    let started_at = parse_timestamp_field(line, "startTime", None).unwrap_or_default();
    let record_id = hash_record(line, conversation, &models);
    session.is_unordered |= !session.has_calls;
    // The next result can follow without a call, and then does not have the same position.
    let last_message_id =
        if started_at.is_some() { session.last_message_id.clone() } else { session.last_message_id.take() };
    // The lines of a turn show its subagents too.
    let line_tokens: u64 = session.turn_prompt_tokens.drain().map(|(_, tokens)| tokens).sum();
    let is_result_in_order = started_at.is_none() && !session.is_unordered;
    let turn_prompt_tokens = turn_counts.sum_prompt().max(if is_result_in_order { line_tokens } else { 0 });
    let run_key = started_at.map(|at| JoinKey::Scope(Digest::from(at).chain_bytes("run")));
    let can_hold_turn = |usage: &&ModelUsage| !turn_counts.subtract_saturating(usage.counts).has_usage();
    let main_model =
        models.iter().filter(can_hold_turn).min_by_key(|usage| usage.counts.sum_prompt()).map(|usage| &usage.model);

    let mut exchanges = Vec::new();
    for ModelUsage { model, provider, counts } in &models {
        let is_main_model = main_model == Some(model);
        let has_turn_ttls = counts.write_5m + counts.write_1h == 0 || !is_cumulative;
        let ttls = if has_turn_ttls && is_main_model { turn_counts } else { *counts };
        let total = UsageTotal {
            record_id,
            kind: TotalKind::Session,
            scope: hash_session(conversation),
            counts: SummedCounts { write_5m: ttls.write_5m, write_1h: ttls.write_1h, ..*counts },
            has_turn_ttls,
            turn_prompt_tokens: Some(turn_prompt_tokens).filter(|tokens| *tokens > 0),
            last_message_id: last_message_id.clone().filter(|_| !session.is_unordered),
            started_at,
        };
        let mut message = Message { model: model.clone(), ..Message::default() };
        message.usage.inference_geo.clone_from(&turn_usage.inference_geo);
        message.usage.speed = turn_usage.speed.clone().filter(|_| is_main_model);
        exchanges.push(Exchange {
            format: LogFormat::Total,
            at: started_at,
            join_keys: Vec::from_iter(run_key),
            platform: parse_platform(provider),
            request_id: Some(total.format_id(model.as_deref())),
            response: Response::Total { total, message },
            ..Exchange::default()
        });
    }
    Ok(exchanges)
}

fn parse_model_usage(line: &RawObject) -> Result<Vec<ModelUsage>, String> {
    // The Python SDK's own name is `model_usage`.
    let by_model = line.get_object(if line.has_field("model_usage") { "model_usage" } else { "modelUsage" });
    let mut models = Vec::new();
    for (model, json) in by_model.iter_fields() {
        let entry = RawObject::parse(json).map_err(|_| "each value of `modelUsage` must be an object")?;
        let counts = Usage::from(normalize_usage(&entry, usage::CLAUDE_CODE)?).to_summed_counts();
        if counts.has_usage() {
            let provider = entry.get_string("provider").unwrap_or_default();
            models.push(ModelUsage { model: Some(model.into()), provider, counts });
        }
        if models.len() > MAX_MODELS {
            return Err(format!("`modelUsage` has more than {MAX_MODELS} models"));
        }
    }
    models.sort_by(|first, second| first.model.cmp(&second.model));
    Ok(models)
}

/// Not every record has a `uuid`.
fn hash_record(line: &RawObject, conversation: &str, models: &[ModelUsage]) -> Digest {
    let mut hasher = FieldHasher::default();
    hasher.add_text("conversation", conversation);
    for name in ["uuid", "startTime", "duration_ms"] {
        hasher.add_text(name, &line.get_text(name).unwrap_or_default());
    }
    for ModelUsage { model, counts, .. } in models {
        hasher.add_text("model", model.as_deref().unwrap_or_default());
        hasher.add_number("prompt", Some(counts.sum_prompt()));
        hasher.add_number("output", Some(counts.output));
    }
    hasher.finish()
}
