use std::sync::Arc;

use serde_json::Value;

use crate::{
    domain::{Call, time},
    formats::{Hints, InputContext, RecordParser, Splitter, framing::Frame},
    pricing::PriceCatalog,
    recorder::{Batch, Recorder},
};

pub const TIMESTAMP: &str = "2026-12-01T10:00:00Z";

/// Panics if a record is rejected or skipped.
pub fn record_lines(catalog: Arc<PriceCatalog>, lines: &[Value]) -> Batch {
    let mut recorder = Recorder::new(catalog, false);
    let mut batch = Batch::default();
    let mut context = InputContext::default();
    for line in lines {
        let frame = Frame { line: 1, bytes: Ok(line.to_string().into()) };
        let mut parser =
            RecordParser { splitter: &mut Splitter::default(), context: &mut context, hints: &Hints::default() };
        let input = parser.parse_frame(&frame, &mut |exchange| {
            recorder.record_exchange(exchange.unwrap(), time::EARLIEST, &mut batch).unwrap();
        });
        if let Some(input) = input {
            batch.add_transcript_input(input);
        }
    }
    batch
}

pub fn record_call(catalog: Arc<PriceCatalog>, line: &Value) -> Call {
    record_lines(catalog, std::slice::from_ref(line)).calls.remove(0)
}
