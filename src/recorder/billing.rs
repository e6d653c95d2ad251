//! Derives a call's iterations and pricing terms from the response's usage.
//! It does not use the price catalog: the pricer assigns the rates afterwards.

use super::{
    endpoint::Endpoint,
    sanitize::{sanitize_code, sanitize_id},
};
use crate::{
    domain::{Assumption, Call, Iteration, IterationKind, PricingTerms, Rate, Tokens, Ttl, Warnings},
    formats::{
        anthropic::{BlockPayload, Message, Request, UsageEntry},
        usage::TokenCounts,
    },
    pricing::is_same_model,
};

/// The service tiers that have no list price.
const CONTRACT_TIERS: [&str; 3] = ["priority", "flex", "reserved"];

/// Requires the call's status, logged model, prompt and response metadata.
pub fn itemize_usage(
    call: &mut Call,
    request: &Request,
    message: &Message,
    endpoint: &Endpoint,
    warnings: &mut Warnings,
) {
    let usage = &message.usage;
    let tier = usage.service_tier.as_deref().unwrap_or("standard");
    let terms = PricingTerms {
        batch: tier == "batch",
        priority: tier.starts_with("priority"),
        fast: usage.speed.as_deref().map_or(endpoint.has_fast_suffix, |speed| speed == "fast"),
        region: endpoint.region,
        platform: endpoint.platform,
    };
    call.rate = Rate::from_terms(terms);
    if call.is_failed() || !call.is_api_call() {
        return;
    }
    call.web_searches = usage.web_searches.unwrap_or(0);
    if CONTRACT_TIERS.iter().any(|name| tier.starts_with(name)) {
        call.assumptions.push(Assumption::PriorityTier);
    }

    let marker_ttl = match &call.prompt {
        Some(prompt) => prompt.get_uniform_ttl().unwrap_or_default(),
        // A request without its messages can still have a top-level marker.
        None if request.fields.get_object("cache_control").has_value("ttl", "1h") => Ttl::OneHour,
        None => Ttl::default(),
    };
    let mut default_ttl = marker_ttl;
    if call.response.is_usage_summed {
        call.response.first_run_tokens = message.initial_counts.map(|counts| resolve_counts(counts, marker_ttl).tokens);
        // The breakpoints that the API adds after server-tool results always have the five-minute TTL.
        if usage.counts.writes_by_ttl.is_some() {
            default_ttl = Ttl::FiveMinutes;
        }
    }
    let top_level = resolve_counts(usage.counts, default_ttl);

    let single_entry = [UsageEntry::new(IterationKind::Message, usage.counts)];
    let entries = if usage.iterations.is_empty() { &single_entry[..] } else { &usage.iterations };
    let has_fallback = entries.iter().any(|entry| entry.kind == IterationKind::FallbackMessage);
    for (entry, logged_model) in entries.iter().zip(list_entry_models(entries, has_fallback, warnings)) {
        if has_fallback && entry.kind == IterationKind::Compaction {
            call.assumptions.push(Assumption::CompactionModel);
        }
        let resolved = resolve_entry_counts(entry.counts, top_level, default_ttl);
        if !resolved.is_ttl_known {
            call.assumptions.push(Assumption::WriteTtl);
        }
        if entry.kind == IterationKind::Unknown {
            call.assumptions.push(Assumption::UnknownIteration);
        }
        let rate = match entry.kind {
            IterationKind::AdvisorMessage => Rate::from_terms(PricingTerms { fast: false, ..terms }),
            _ => call.rate.clone(),
        };
        call.iterations.push(Iteration {
            kind: entry.kind,
            logged_model,
            tokens: resolved.tokens,
            refusal_category: None,
            is_billed: true,
            rate,
        });
    }
    mark_refusals(call, message, has_fallback);
    if !matches!(&call.iterations[..], [only] if only.tokens == top_level.tokens) {
        call.top_level_tokens = Some(top_level.tokens);
    }
}

/// In a call with a fallback, a compaction that names no model ran on the model of the next answer.
fn list_entry_models(entries: &[UsageEntry], has_fallback: bool, warnings: &mut Warnings) -> Vec<Option<String>> {
    let mut models = Vec::with_capacity(entries.len());
    let mut next_answer_model = None;
    for entry in entries.iter().rev() {
        let mut model = sanitize_id(entry.model.clone(), warnings);
        if has_fallback && entry.is_answer() {
            next_answer_model = model.clone();
        } else if entry.kind == IterationKind::Compaction && model.is_none() {
            model = next_answer_model.clone();
        }
        models.push(model);
    }
    models.reverse();
    models
}

#[derive(Clone, Copy)]
struct ResolvedCounts {
    tokens: Tokens,
    /// Whether the log has the TTL of every written token.
    is_ttl_known: bool,
}

/// Assigns `default_ttl` to the written tokens whose TTL is not reported.
fn resolve_counts(counts: TokenCounts, default_ttl: Ttl) -> ResolvedCounts {
    let writes = counts.writes_by_ttl.unwrap_or_default();
    let written_with_ttl = writes.five_minutes + writes.one_hour;
    let written = counts.written.unwrap_or(written_with_ttl);
    let mut write_1h = writes.one_hour.min(written);
    if default_ttl == Ttl::OneHour {
        write_1h += written.saturating_sub(written_with_ttl);
    }
    let tokens = Tokens {
        input: counts.input.unwrap_or(0),
        write_5m: written - write_1h,
        write_1h,
        read: counts.read.unwrap_or(0),
        output: counts.output.unwrap_or(0),
    };
    ResolvedCounts { tokens, is_ttl_known: written == 0 || written == written_with_ttl }
}

/// Where an entry does not report its TTLs, they are inferred from the top-level usage.
fn resolve_entry_counts(counts: TokenCounts, top_level: ResolvedCounts, default_ttl: Ttl) -> ResolvedCounts {
    let resolved = resolve_counts(counts, default_ttl);
    let Tokens { write_5m, write_1h, .. } = top_level.tokens;
    if resolved.is_ttl_known {
        resolved
    } else if top_level.is_ttl_known && resolved.tokens.sum_written() == write_5m + write_1h {
        ResolvedCounts { tokens: Tokens { write_5m, write_1h, ..resolved.tokens }, is_ttl_known: true }
    } else if write_1h > 0 && write_5m == 0 {
        resolve_counts(counts, Ttl::OneHour)
    } else {
        resolved
    }
}

/// Sets the refusal category of each attempt that was refused before any output, which can make it free.
/// An attempt is a sequence of answering iterations with the same logged model.
fn mark_refusals(call: &mut Call, message: &Message, has_fallback: bool) {
    let is_refused = message.stop_reason.as_deref() == Some("refusal");
    if !is_refused && !has_fallback {
        return;
    }
    let mut fallback_categories = message.get_complete_content().iter().filter_map(|block| match &block.payload {
        BlockPayload::Fallback { category, .. } => Some(category.as_deref()),
        _ => None,
    });
    let call_model = call.logged_model.as_deref().unwrap_or_default();
    let mut answers: Vec<_> = call.iterations.iter_mut().filter(|iteration| iteration.is_answer()).collect();
    let mut attempts = answers
        .chunk_by_mut(|previous, next| {
            let previous_model = previous.logged_model.as_deref().unwrap_or(call_model);
            is_same_model(previous_model, next.logged_model.as_deref().unwrap_or(call_model))
        })
        .peekable();
    while let Some(attempt) = attempts.next() {
        let category = match attempts.peek() {
            Some(_) => fallback_categories.next().flatten(),
            None if is_refused => message.refusal_category.as_deref(),
            None => return,
        };
        if attempt.iter().all(|iteration| iteration.tokens.output == 0) {
            if message.is_refusal_category_unknown {
                call.assumptions.push(Assumption::RefusalCategory);
            }
            for iteration in attempt {
                iteration.refusal_category = Some(sanitize_code(category.unwrap_or_default()));
            }
        }
    }
}
