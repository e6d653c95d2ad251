//! Tests of parsing, recording and pricing together.

mod blocks;
mod repricing;
mod support;
mod transcripts;
