//! A fingerprint that shows how much two texts have in common, without their words.

use serde::{Deserialize, Serialize};

pub const SKETCH_BINS: usize = 32;
/// A change of a few words can alter this many bins by chance.
const MAX_NEGLIGIBLE_BINS: usize = 3;
/// The leading bins that form a key for finding similar texts.
const KEY_BINS: usize = 3;

/// Each bin is equal for two texts with a probability of their Jaccard similarity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextSketch(pub [u8; SKETCH_BINS]);

impl TextSketch {
    /// The share of each text that the other also has.
    pub fn estimate_shared_percent(&self, other: &TextSketch) -> u64 {
        let equal_count = self.0.iter().zip(other.0).filter(|(own, other)| **own == *other).count();
        if equal_count + MAX_NEGLIGIBLE_BINS >= SKETCH_BINS {
            return 100;
        }
        (200 * equal_count / (SKETCH_BINS + equal_count)) as u64
    }

    /// Almost always equal for texts that differ in a few words.
    pub fn get_key(&self) -> &[u8] {
        &self.0[..KEY_BINS]
    }
}
