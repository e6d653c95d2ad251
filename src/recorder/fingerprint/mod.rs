//! Digests and sizes of prompts and responses.
//!
//! Digests are stored and their text is not, so any change to them makes older calls incomparable with newer ones.

mod block;
mod chain;
mod fragment;
mod prompt;
mod settings;
mod sketch;
mod turn;
mod words;

pub use chain::{SEGMENT_BLOCKS, compute_segment_id};
pub use prompt::{Fingerprinter, MAX_MARKERS, MAX_RECENT_TURNS};
pub use settings::hash_settings;
pub use turn::fingerprint_response;
