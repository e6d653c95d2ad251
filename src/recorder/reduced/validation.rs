//! Holds the parts of a reduced record to the limits that the recorder applies to any log.

use std::{mem, ops::RangeInclusive};

use foldhash::HashMap;

use crate::{
    domain::{
        Block, Call, CallStatus, CompactionRequest, ContentBlock, Digest, LabelPriority, LogFormat, Micros, Prompt,
        Segment, Tokens, TranscriptInput, Warnings,
        limits::{MAX_BLOCKS, MAX_DURATION_MS, MAX_ITERATIONS, MAX_TOKEN_COUNT},
        sanitize_labels, time,
    },
    formats::anthropic::sanitize_tool_name,
    recorder::{
        fingerprint::{MAX_MARKERS, MAX_RECENT_TURNS, SEGMENT_BLOCKS, compute_segment_id},
        sanitize::{sanitize_code, sanitize_id},
    },
};

const PRIORITIES: RangeInclusive<LabelPriority> = LabelPriority::DEFAULT..=LabelPriority(200);

/// The number of blocks up to the end of each segment of a record.
pub type ChainLengths = HashMap<Digest, usize>;

fn require(is_valid: bool, error: &str) -> Result<(), String> {
    if is_valid { Ok(()) } else { Err(error.into()) }
}

fn require_time(at: Micros) -> Result<(), String> {
    require((time::EARLIEST..time::LATEST).contains(&at), "a time is not in the years 2020 to 2099")
}

/// Returns the segment with its id.
pub fn validate_segment(mut segment: Segment, lengths: &mut ChainLengths) -> Result<(Digest, Segment), String> {
    require((1..=SEGMENT_BLOCKS).contains(&segment.blocks.len()), "a segment has no block or too many")?;
    let length = find_chain_length(segment.previous, lengths)? + segment.blocks.len();
    let id = compute_segment_id(segment.previous, &Vec::from_iter(&segment.blocks));
    require(lengths.insert(id, length).is_none(), "a segment occurs twice")?;
    sanitize_blocks(&mut segment.blocks);
    Ok((id, segment))
}

fn find_chain_length(head: Option<Digest>, lengths: &ChainLengths) -> Result<usize, String> {
    let Some(id) = head else { return Ok(0) };
    lengths.get(&id).copied().ok_or_else(|| "a segment is referred to before it occurs".into())
}

pub fn validate_input(mut input: TranscriptInput) -> Result<TranscriptInput, String> {
    require_time(input.at)?;
    validate_content_blocks(&mut input.blocks)?;
    Ok(input)
}

pub fn validate_call(mut call: Call, lengths: &ChainLengths) -> Result<Call, String> {
    require_time(call.at)?;
    let mut durations = call.duration_ms.iter().chain(&call.first_byte_ms);
    require(durations.all(|duration| *duration <= MAX_DURATION_MS), "a duration is too long")?;
    let mut priorities = call.label_priorities.values().chain(&call.time_priority);
    require(priorities.all(|priority| PRIORITIES.contains(priority)), "a label's priority is out of range")?;
    validate_status(&call)?;
    if list_counts(&call).into_iter().any(|count| count > MAX_TOKEN_COUNT) {
        return Err(format!("a count exceeds {MAX_TOKEN_COUNT}"));
    }
    if let Some(prompt) = &mut call.prompt {
        validate_prompt(prompt, lengths)?;
    }
    validate_content_blocks(&mut call.response.blocks)?;
    require(
        call.response.summaries.len() <= call.response.blocks.len(),
        "a summary is not among the response's blocks",
    )?;
    sanitize_call(&mut call);
    require(call.logged_model.is_some() != call.is_boundary(), "`logged_model` must be set, except on a boundary")?;
    Ok(call)
}

fn validate_status(call: &Call) -> Result<(), String> {
    let iteration_counts = match call.status {
        CallStatus::Finished | CallStatus::Truncated => 1..=MAX_ITERATIONS,
        _ => 0..=0,
    };
    require(iteration_counts.contains(&call.iterations.len()), "the number of iterations does not fit the status")?;
    let has_usage = call.web_searches > 0 || call.top_level_tokens.is_some();
    require(!has_usage || !call.iterations.is_empty(), "a record without iterations has usage")?;
    require(call.get_total().is_some() == (call.format == LogFormat::Total), "the format does not fit the status")
}

fn list_counts(call: &Call) -> Vec<u64> {
    let iteration_tokens = call.iterations.iter().map(|iteration| iteration.tokens);
    let tokens = iteration_tokens.chain(call.top_level_tokens).chain(call.response.first_run_tokens);
    let mut counts: Vec<_> = tokens.flat_map(Tokens::to_array).collect();
    counts.push(call.web_searches);
    if let Some(CompactionRequest::Threshold { trigger }) = call.prompt.as_ref().and_then(|prompt| prompt.compaction) {
        counts.push(trigger);
    }
    match &call.status {
        CallStatus::Boundary { before, after } => counts.extend(before.iter().chain(after)),
        CallStatus::Total(total) => {
            let summed = total.counts;
            counts.extend([summed.input, summed.read, summed.written, summed.write_5m, summed.write_1h]);
            counts.extend([summed.output, summed.web_searches, total.turn_prompt_tokens.unwrap_or(0)]);
        }
        _ => {}
    }
    counts
}

fn validate_prompt(prompt: &mut Prompt, lengths: &ChainLengths) -> Result<(), String> {
    let mut block_count = 0;
    for chain in [&mut prompt.tools, &mut prompt.system, &mut prompt.messages] {
        block_count = find_chain_length(chain.head, lengths)? + chain.tail.len();
        require(chain.tail.len() <= SEGMENT_BLOCKS && block_count <= MAX_BLOCKS, "a prompt has too many blocks")?;
        sanitize_blocks(&mut chain.tail);
    }
    require(prompt.markers.len() <= MAX_MARKERS, "a prompt has too many markers")?;
    let are_turns_valid = prompt.recent_turns.iter().all(|turn| turn.block_index as usize <= block_count);
    require(
        are_turns_valid && prompt.recent_turns.len() <= MAX_RECENT_TURNS,
        "a prompt's turns do not fit its messages",
    )?;
    prompt.settings.sort();
    prompt.settings.dedup_by_key(|(setting, _)| *setting);
    Ok(())
}

fn validate_content_blocks(blocks: &mut [ContentBlock]) -> Result<(), String> {
    for block in blocks.iter_mut() {
        block.tool_name = block.tool_name.as_deref().map(sanitize_tool_name);
    }
    require(blocks.len() <= MAX_BLOCKS, "a message has too many blocks")
}

fn sanitize_blocks<'a>(blocks: impl IntoIterator<Item = &'a mut Block>) {
    for block in blocks {
        block.tool_name = block.tool_name.as_deref().map(sanitize_tool_name);
    }
}

/// The client has reported any warning.
fn sanitize_call(call: &mut Call) {
    let warnings = &mut Warnings::new();
    call.labels = sanitize_labels(mem::take(&mut call.labels), warnings);
    call.label_priorities.retain(|key, _| !call.labels.get(key).is_empty());
    let mut ids = vec![&mut call.message_id, &mut call.request_id, &mut call.logged_model, &mut call.deployment];
    for iteration in &mut call.iterations {
        ids.push(&mut iteration.logged_model);
        iteration.refusal_category = iteration.refusal_category.as_deref().map(sanitize_code);
    }
    match &mut call.status {
        CallStatus::Failed(error) => error.kind = sanitize_code(&error.kind),
        CallStatus::Total(total) => ids.push(&mut total.last_message_id),
        _ => {}
    }
    for id in ids {
        *id = sanitize_id(id.take(), warnings);
    }
    let response = &mut call.response;
    response.diagnosis = response.diagnosis.as_deref().map(sanitize_code);
    response.cleared_tokens = response.cleared_tokens.min(MAX_TOKEN_COUNT);
    sanitize_blocks(response.summaries.iter_mut().flatten());
    call.assumptions.sort();
    call.assumptions.dedup();
    call.add_join_keys([]);
}
