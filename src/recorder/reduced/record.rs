//! The JSON of a reduced record. It is one line, and has every segment that its calls refer to.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Serialize, de::DeserializeOwned};

use super::validation::{ChainLengths, validate_input, validate_segment};
use crate::{
    domain::{Call, ConversationLabel, ConversationLabelKind, Digest, Segment, Segments, TranscriptInput, limits::MIB},
    formats::json::RawObject,
    recorder::Batch,
};

/// Changes with the serialized form of a call, and with any fingerprint.
const VERSION: u64 = 1;
const PREFIX: &[u8] = b"{\"tollbook_reduced\":";
/// A client's batch has less than a third as many.
const MAX_CALLS: usize = 10_000;
/// Twice the JSON of a call with the most blocks that are fingerprinted.
const MAX_ELEMENT_BYTES: usize = 24 * MIB;

#[derive(Serialize)]
struct EncodedRecord<'a> {
    tollbook_reduced: u64,
    /// Each follows the one that it continues. The receiver derives their ids.
    segments: Vec<&'a Segment>,
    calls: &'a [Call],
    inputs: &'a [TranscriptInput],
    conversation_labels: &'a [ConversationLabel],
    texts: Vec<(&'a Digest, &'a Arc<str>)>,
}

/// A record whose calls are not yet decoded.
pub struct ReducedRecord<'a> {
    fields: RawObject<'a>,
    /// Everything except the calls.
    pub batch: Batch,
    pub chain_lengths: ChainLengths,
}

pub fn is_reduced_record(json: &[u8]) -> bool {
    json.starts_with(PREFIX)
}

pub fn encode_batch(batch: &Batch) -> Vec<u8> {
    let record = EncodedRecord {
        tollbook_reduced: VERSION,
        segments: list_segments_in_order(&batch.calls, &batch.segments),
        calls: &batch.calls,
        inputs: &batch.transcript_inputs,
        conversation_labels: &batch.conversation_labels,
        texts: batch.texts.iter().collect(),
    };
    let mut line = serde_json::to_vec(&record).expect("every map key is a string");
    line.push(b'\n');
    line
}

fn list_segments_in_order<'a>(calls: &[Call], segments: &'a Segments) -> Vec<&'a Segment> {
    let mut listed_ids = HashSet::default();
    let mut ordered = Vec::new();
    for head in calls.iter().filter_map(|call| call.prompt.as_ref()).flat_map(|prompt| prompt.iter_heads()) {
        let start_index = ordered.len();
        let mut next_id = Some(head);
        while let Some(id) = next_id
            && listed_ids.insert(id)
        {
            ordered.push(&*segments[&id]);
            next_id = segments[&id].previous;
        }
        ordered[start_index..].reverse();
    }
    ordered
}

impl<'a> ReducedRecord<'a> {
    /// Without `keep_text`, titles and texts are discarded.
    pub fn parse(json: &'a [u8], keep_text: bool) -> Result<ReducedRecord<'a>, String> {
        let fields = str::from_utf8(json).ok().and_then(|json| RawObject::parse(json).ok());
        let fields = fields.ok_or("the reduced record is not valid JSON")?;
        if fields.get_count("tollbook_reduced")? != Some(VERSION) {
            return Err(format!(
                "`tollbook_reduced` must be {VERSION}; use the same release of Tollbook as the server"
            ));
        }
        if fields.iter_elements("calls").nth(MAX_CALLS).is_some() {
            return Err(format!("`calls` has more than {MAX_CALLS} elements"));
        }
        let mut batch = Batch::default();
        let mut chain_lengths = ChainLengths::default();
        for segment in decode_elements(&fields, "segments") {
            let (id, segment) = validate_segment(segment?, &mut chain_lengths)?;
            batch.segments.insert(id, Arc::new(segment));
        }
        for input in decode_elements(&fields, "inputs") {
            batch.add_transcript_input(validate_input(input?)?);
        }
        for label in decode_elements::<ConversationLabel>(&fields, "conversation_labels") {
            let label = label?;
            if keep_text || label.kind != ConversationLabelKind::Title {
                batch.add_conversation_label(label);
            }
        }
        if keep_text {
            for text in fields.iter_elements("texts") {
                let (digest, text) =
                    serde_json::from_str(text).map_err(|_| "`texts` must hold pairs of a digest and a text")?;
                batch.texts.insert(digest, text);
            }
        }
        Ok(ReducedRecord { fields, batch, chain_lengths })
    }

    pub fn decode_calls(&self) -> impl Iterator<Item = Result<Call, String>> {
        decode_elements(&self.fields, "calls")
    }
}

/// An error does not quote the JSON, which can be prompt text.
fn decode_elements<T: DeserializeOwned>(fields: &RawObject, name: &str) -> impl Iterator<Item = Result<T, String>> {
    fields.iter_elements(name).enumerate().map(move |(index, json)| {
        if json.len() > MAX_ELEMENT_BYTES {
            return Err(format!("`{name}[{index}]` exceeds the limit of {} MiB", MAX_ELEMENT_BYTES / MIB));
        }
        serde_json::from_str(json)
            .map_err(|error| format!("`{name}[{index}]` has a missing or invalid field at its byte {}", error.column()))
    })
}
