//! Converts frames to calls, and counts the records that have none.

use std::mem;

use super::{
    ingest_options::IngestOptions,
    summary::{Rejection, Summary, Warning},
};
use crate::{
    domain::{Call, ConversationLabelKind},
    formats::{Exchange, InputContext, RecordParser, Splitter, Unrecorded, framing::Frame},
    recorder::{
        Batch, Recorder,
        reduced::{ReducedRecord, is_reduced_record},
    },
};

// The numbers of each item that take about as much memory as an ordinary call.
const BLOCKS_PER_WEIGHT: usize = 64;
const SEGMENTS_PER_WEIGHT: usize = 4;
const ITERATIONS_PER_WEIGHT: usize = 4;
/// A chunk of ordinary records stays below this weight. One record, such as a HAR, can exceed it many times.
const MAX_CHUNK_WEIGHT: usize = 2000;

#[derive(Clone)]
pub struct Parser {
    splitter: Splitter,
    recorder: Recorder,
    keep_text: bool,
}

#[derive(Default)]
pub struct WeightedBatch {
    pub batch: Batch,
    /// The batch's memory, as a number of ordinary calls.
    pub weight: usize,
}

#[derive(Default)]
pub struct ParsedChunk {
    pub output: WeightedBatch,
    pub summary: Summary,
}

impl Parser {
    pub fn new(recorder: Recorder, keep_text: bool) -> Parser {
        Parser { splitter: Splitter::default(), recorder, keep_text }
    }

    /// Calls `flush_output` whenever the output exceeds `MAX_CHUNK_WEIGHT`, even in the middle of a frame.
    pub fn parse_frames(
        &mut self,
        frames: Vec<Frame>,
        context: &mut InputContext,
        options: &IngestOptions,
        flush_output: &mut dyn FnMut(&mut WeightedBatch),
    ) -> ParsedChunk {
        let mut chunk = ParsedChunk::default();
        for frame in frames {
            if let Ok(json) = &frame.bytes
                && is_reduced_record(json)
            {
                let result = self.add_reduced_record(json, frame.line, options, &mut chunk);
                chunk.count_result(result.map_err(Unrecorded::from), frame.line);
                continue;
            }
            let mut exchange_count = 0;
            let mut sink = |exchange: Result<Exchange, Unrecorded>| {
                if chunk.output.weight > MAX_CHUNK_WEIGHT {
                    flush_output(&mut chunk.output);
                }
                let result = exchange.and_then(|exchange| {
                    chunk.add_exchange(exchange, &mut self.recorder, options, frame.line, exchange_count)
                });
                chunk.count_result(result, frame.line);
                exchange_count += 1;
            };
            let mut parser = RecordParser { splitter: &mut self.splitter, context, hints: &options.hints };
            if let Some(input) = parser.parse_frame(&frame, &mut sink) {
                chunk.output.weight += (input.blocks.len() / BLOCKS_PER_WEIGHT).max(1);
                chunk.output.batch.add_transcript_input(input);
            }
            if exchange_count == 0 {
                chunk.summary.other_records += 1;
            }
        }
        for label in context.sessions.take_conversation_labels() {
            if self.keep_text || label.kind != ConversationLabelKind::Title {
                chunk.output.weight += 1;
                chunk.output.batch.add_conversation_label(label);
            }
        }
        chunk
    }

    fn add_reduced_record(
        &mut self,
        json: &[u8],
        line: u64,
        options: &IngestOptions,
        chunk: &mut ParsedChunk,
    ) -> Result<(), String> {
        let mut record = ReducedRecord::parse(json, self.keep_text)?;
        let mut batch = mem::take(&mut record.batch);
        for (index, call) in record.decode_calls().enumerate() {
            let call = call.map_err(Unrecorded::from).and_then(|call| {
                self.recorder.record_reduced_call(call, &record.chain_lengths).map_err(|reason| match reason {
                    Unrecorded::Rejected(error) => format!("in `calls[{index}]`, {error}").into(),
                    skipped => skipped,
                })
            });
            let result = call.map(|mut call| {
                options.apply_defaults(&mut call, &mut Vec::new());
                chunk.output.weight += compute_weight(&call, 0);
                batch.calls.push(call);
                batch.lines.push(line);
            });
            chunk.count_result(result, line);
        }
        batch.remove_unreferenced_prompt_data();
        if !batch.is_empty() {
            chunk.output.weight += 1 + batch.transcript_inputs.len() + batch.segments.len() / SEGMENTS_PER_WEIGHT;
            chunk.output.batch.append(batch);
        }
        Ok(())
    }
}

impl ParsedChunk {
    fn count_result(&mut self, result: Result<(), Unrecorded>, line: u64) {
        match result {
            Ok(()) => {}
            Err(Unrecorded::Skipped(reason)) => self.summary.add_skipped_record(reason),
            Err(Unrecorded::Rejected(error)) => self.summary.add_rejection(Rejection { line, error }),
        }
    }

    /// `exchange_index` is the exchange's index within the record on `line`.
    fn add_exchange(
        &mut self,
        exchange: Exchange,
        recorder: &mut Recorder,
        options: &IngestOptions,
        line: u64,
        exchange_index: u64,
    ) -> Result<(), Unrecorded> {
        let batch = &mut self.output.batch;
        let previous_segment_count = batch.segments.len();
        let mut warnings =
            recorder.record_exchange(exchange, options.get_fallback_time(line + exchange_index), batch)?;
        batch.lines.push(line);
        let call = batch.calls.last_mut().expect("the recorder added a call");
        options.apply_defaults(call, &mut warnings);
        self.output.weight += compute_weight(call, batch.segments.len() - previous_segment_count);
        warnings.sort();
        warnings.dedup();
        for message in warnings {
            self.summary.add_warning(Warning { line, message, count: 1 });
        }
        Ok(())
    }
}

fn compute_weight(call: &Call, new_segment_count: usize) -> usize {
    let weight = call.iterations.len() / ITERATIONS_PER_WEIGHT
        + call.response.blocks.len() / BLOCKS_PER_WEIGHT
        + new_segment_count / SEGMENTS_PER_WEIGHT;
    weight.max(1)
}
