//! Merges two copies of a call. The more complete copy supplies the usage and the prompt. Ids, the
//! time and labels are merged field by field.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    identity::has_id,
    usage_merge::{adopt_billing_facts, has_api_usage, lacks_only_output},
};
use crate::{
    domain::{
        Call, CallStatus, Digest, Iteration, JoinKey, LabelKey, LabelPriority, Labels, LogFormat, Micros, PricingTerms,
        Region, SUBAGENT_TAG, TimeSource, hash_session, is_api_message_id, limits, time,
    },
    pricing::Pricer,
};

/// Each line of an input adds a microsecond to `--at`, so a smaller difference is the same flag value.
const MIN_FLAG_TIME_CHANGE: Micros = time::SECOND / 2;
/// Bounds the work for a transcript that repeats one message id on very many lines.
const MAX_RESPONSE_BLOCKS: usize = 1024;

/// Orders copies of one call by their fields in turn. The greatest is the most complete.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Completeness<'a> {
    is_finished: bool,
    iteration_count: usize,
    has_api_usage: bool,
    token_count: u64,
    has_request: bool,
    format: LogFormat,
    assumption_count: Reverse<usize>,
    is_main_agent: bool,
    has_duration: bool,
    has_response_fingerprint: bool,
    is_batch: bool,
    has_last_message_id: bool,
    // The remaining fields only make the order total.
    logged_time: Option<Reverse<Micros>>,
    has_logged_model: bool,
    region: Region,
    web_searches: u64,
    content: Digest,
    duration_ms: Option<u64>,
    first_byte_ms: Option<u64>,
    logged_model: Option<&'a str>,
}

pub(super) fn rank_completeness(call: &Call) -> Completeness<'_> {
    Completeness {
        is_finished: call.status != CallStatus::Truncated,
        iteration_count: call.iterations.len(),
        has_api_usage: has_api_usage(call),
        token_count: call
            .iterations
            .iter()
            .map(|iteration| iteration.tokens.sum_prompt() + iteration.tokens.output)
            .sum(),
        has_request: call.prompt.is_some(),
        format: call.format,
        assumption_count: Reverse(call.assumptions.len()),
        is_main_agent: call.labels.agent.is_empty(),
        has_duration: call.duration_ms.is_some(),
        has_response_fingerprint: call.response.fingerprint.is_some(),
        is_batch: call.rate.terms.batch,
        has_last_message_id: call.get_total().is_some_and(|total| total.last_message_id.is_some()),
        logged_time: call.has_logged_time().then_some(Reverse(call.at)),
        has_logged_model: call.logged_model.is_some(),
        region: call.logged_region,
        web_searches: call.web_searches,
        content: call.hash_content(),
        duration_ms: call.duration_ms,
        first_byte_ms: call.first_byte_ms,
        logged_model: call.logged_model.as_deref(),
    }
}

/// The order of the arguments matters only for flags, where `incoming` wins, and for the time of receipt.
pub(super) fn merge_copies(known: &Call, incoming: &Call, pricer: &mut Pricer) -> Call {
    let is_incoming_better = lacks_only_output(incoming, known)
        || (!lacks_only_output(known, incoming) && rank_completeness(incoming) > rank_completeness(known));
    let (base, other) = if is_incoming_better { (incoming, known) } else { (known, incoming) };
    let mut merged = base.clone();
    merged.message_id =
        [&other.message_id, &base.message_id].into_iter().flatten().max_by_key(|id| is_api_message_id(id)).cloned();
    merged.request_id = merged.request_id.or_else(|| other.request_id.clone());
    let has_new_facts = adopt_billing_facts(&mut merged, other);
    merged.response.effort = merged.response.effort.or(other.response.effort);
    merge_join_keys(&mut merged, other);
    merge_response_blocks(&mut merged, other);
    merge_time(&mut merged, known, incoming);
    merge_labels(&mut merged, known, incoming);

    if is_same_day(&merged, known) && have_same_billing_facts(known, &merged) {
        keep_rates(&mut merged, known);
    } else if has_new_facts || !is_same_day(&merged, base) {
        pricer.price_call(&mut merged);
    }
    // The digest is part of URLs, so it changes only with the facts that it covers.
    let min_priority = LabelPriority::UNKNOWN_SOURCE;
    let is_unchanged = merged.hash_with_labels(min_priority) == known.hash_with_labels(min_priority);
    // A call from format 1 keeps its URL when a new import adds tags to it.
    let is_migrated = known.logged_model.is_none() && has_id(known) && merged.hash_content() == known.hash_content();
    merged.digest = if is_unchanged || is_migrated { known.digest } else { merged.compute_digest() };
    merged
}

/// Gives `known` the labels and the time that `incoming` has from flags, and nothing else.
pub(super) fn merge_flags(known: &Call, incoming: &Call, pricer: &mut Pricer) -> Call {
    let mut flagged_copy = known.clone();
    for (key, value) in incoming.labels.iter() {
        let is_replaceable = known.labels.get(&key).is_empty() || known.get_label_priority(&key) <= LabelPriority::FLAG;
        if is_replaceable && incoming.get_label_priority(&key) == LabelPriority::FLAG {
            flagged_copy.labels.set(&key, value);
            flagged_copy.label_priorities.insert(key, LabelPriority::FLAG);
        }
    }
    if incoming.time_source == TimeSource::Flag && !known.has_logged_time() {
        flagged_copy.at = incoming.at;
        flagged_copy.time_source = TimeSource::Flag;
    }
    merge_copies(known, &flagged_copy, pricer)
}

/// The more reliable source wins. Between two logged times the higher priority wins, and then the earlier time.
fn merge_time(merged: &mut Call, known: &Call, incoming: &Call) {
    let rank_logged_time = |call: &Call| (call.get_time_priority(), Reverse(call.at));
    let is_incoming_better = match (incoming.time_source, known.time_source) {
        (TimeSource::Log, TimeSource::Log) => rank_logged_time(incoming) > rank_logged_time(known),
        (TimeSource::Flag, TimeSource::Flag) => (incoming.at - known.at).abs() >= MIN_FLAG_TIME_CHANGE,
        (incoming_source, known_source) => incoming_source > known_source,
    };
    let source = if is_incoming_better { incoming } else { known };
    let priority = source.get_time_priority();
    merged.at = source.at;
    merged.time_source = source.time_source;
    merged.time_priority = (source.has_logged_time() && priority != merged.get_record_priority()).then_some(priority);
}

/// A transcript repeats a call in forks and subagents. The main agent's copy is the one that made it.
fn rank_conversation(call: &Call) -> impl Ord {
    let Labels { conversation, agent, .. } = &call.labels;
    let priority = call.get_label_priority(&LabelKey::Conversation);
    (!conversation.is_empty()).then_some((priority, agent.is_empty(), Reverse((conversation, agent))))
}

/// For each label, the higher priority wins. Between two flags the newer wins, and between two logged
/// values the alphabetically first, so that the order of arrival makes no difference.
fn merge_labels(merged: &mut Call, known: &Call, incoming: &Call) {
    let mut sources = BTreeMap::<LabelKey, &Call>::new();
    sources.extend(known.labels.iter().map(|(key, _)| (key, known)));
    for (key, value) in incoming.labels.iter() {
        let priority = incoming.get_label_priority(&key);
        let known_priority = known.get_label_priority(&key);
        let known_value = known.labels.get(&key);
        let wins_tie = priority == LabelPriority::FLAG || value < known_value;
        if known_value.is_empty() || priority > known_priority || (priority == known_priority && wins_tie) {
            sources.insert(key, incoming);
        }
    }
    if sources.contains_key(&LabelKey::Conversation) {
        let source = if rank_conversation(incoming) > rank_conversation(known) { incoming } else { known };
        sources.insert(LabelKey::Conversation, source);
        // In a format that has agent ids, an absent one means the main agent.
        if known.format == incoming.format {
            sources.insert(LabelKey::Agent, source);
        }
        if known.format == incoming.format && known.labels.agent != incoming.labels.agent {
            sources.insert(LabelKey::Tag(SUBAGENT_TAG.into()), source);
        }
    }

    merged.labels = Labels::default();
    merged.label_priorities.clear();
    for (key, source) in sources {
        let value = source.labels.get(&key);
        if value.is_empty() || merged.labels.tags.len() == limits::MAX_TAGS {
            continue;
        }
        merged.labels.set(&key, value);
        let priority = source.get_label_priority(&key);
        if priority != merged.get_record_priority() {
            merged.label_priorities.insert(key, priority);
        }
    }
}

fn merge_join_keys(merged: &mut Call, other: &Call) {
    merged.add_join_keys(other.join_keys.iter().copied());
    let conversations = [&merged.labels.conversation, &other.labels.conversation];
    let has_transcript = merged.format == LogFormat::Transcript || other.format == LogFormat::Transcript;
    if has_transcript && conversations[0] != conversations[1] && conversations.iter().all(|name| !name.is_empty()) {
        let keys = conversations.map(|name| JoinKey::Session(hash_session(name)));
        merged.add_join_keys(keys);
    }
}

/// A transcript has a line for each block of a response, and each line is a copy of the call.
fn merge_response_blocks(merged: &mut Call, other: &Call) {
    let blocks = &mut merged.response.blocks;
    let are_transcript_lines = merged.format == LogFormat::Transcript && other.format == LogFormat::Transcript;
    if blocks.is_empty() {
        blocks.clone_from(&other.response.blocks);
    } else if are_transcript_lines && other.response.blocks.iter().any(|block| !blocks.contains(block)) {
        blocks.extend_from_slice(&other.response.blocks);
        blocks.sort_unstable();
        blocks.dedup();
        blocks.truncate(MAX_RESPONSE_BLOCKS);
    }
}

fn is_same_day(first: &Call, second: &Call) -> bool {
    time::round_down(first.at, time::DAY) == time::round_down(second.at, time::DAY)
}

/// Whether `base` shows nothing that would give `known` other rates under the same price catalog.
pub(in crate::recorder) fn have_same_billing_facts(known: &Call, base: &Call) -> bool {
    let get_logged_terms = |call: &Call| PricingTerms { region: Region::Global, ..call.rate.terms };
    let has_same_names = match &known.logged_model {
        Some(_) => {
            known.logged_model == base.logged_model
                && known.deployment == base.deployment
                && known.logged_region == base.logged_region
                && known.is_region_assumed == base.is_region_assumed
        }
        None => known.format == base.format,
    };
    let is_same_iteration = |(first, second): (&Iteration, &Iteration)| {
        first.kind == second.kind
            && first.tokens == second.tokens
            && first.refusal_category == second.refusal_category
            && (known.logged_model.is_none() || first.logged_model == second.logged_model)
    };
    has_same_names
        && known.iter_rates().all(|rate| rate.is_priced())
        && get_logged_terms(known) == get_logged_terms(base)
        && known.iterations.len() == base.iterations.len()
        && known.iterations.iter().zip(&base.iterations).all(is_same_iteration)
}

/// A stored call keeps its rates until it is repriced.
pub(in crate::recorder) fn keep_rates(merged: &mut Call, known: &Call) {
    merged.rate = known.rate.clone();
    for (iteration, known_iteration) in merged.iterations.iter_mut().zip(&known.iterations) {
        iteration.rate = known_iteration.rate.clone();
        iteration.is_billed = known_iteration.is_billed;
    }
}
