//! Computes the [`TextSketch`] of a text: a one-permutation MinHash of its runs of consecutive words.

use foldhash::HashMap;

use crate::domain::{Digest, SKETCH_BINS, TextSketch};

const WORDS_PER_SHINGLE: u32 = 8;
/// A shorter text leaves bins empty, and is too short for its changes to matter.
const MIN_SHINGLE_COUNT: usize = 8 * SKETCH_BINS;

/// Words that contain a digit are skipped, so a timestamp does not change the result.
pub fn compute_sketch(text: &str) -> Option<TextSketch> {
    let mut minimums = [u64::MAX; SKETCH_BINS];
    let mut shingle = 0u64;
    let mut repeat_counts = HashMap::<u64, u64>::default();
    let mut shingle_count = 0;
    for word in text.split(is_separator).filter(|word| !word.is_empty() && !word.bytes().any(|b| b.is_ascii_digit())) {
        // Each shift drops the oldest word.
        shingle = (shingle << (u64::BITS / WORDS_PER_SHINGLE)).wrapping_add(Digest::from_bytes(word).0);
        // Each repeat is an element of its own, so that a repetitive text keeps its weight.
        let repeat_count = repeat_counts.entry(shingle).or_default();
        *repeat_count += 1;
        let hash = Digest(shingle).chain_digest(Digest(*repeat_count)).0;
        let minimum = &mut minimums[hash as usize % SKETCH_BINS];
        *minimum = hash.min(*minimum);
        shingle_count += 1;
    }
    (shingle_count >= MIN_SHINGLE_COUNT).then(|| TextSketch(minimums.map(|minimum| minimum.to_le_bytes()[1])))
}

/// The last two separate the phrases of scripts without spaces.
fn is_separator(character: char) -> bool {
    character.is_whitespace() || matches!(character, ',' | '，' | '、' | '。')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_words(seed: u64, count: usize) -> String {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..count).map(|_| format!("{}{} ", rng.lowercase(), rng.char('a'..'c'))).collect()
    }

    #[test]
    fn texts_that_differ_in_a_few_words_are_similar_and_unrelated_texts_are_not() {
        for seed in 0..50 {
            let body = generate_words(seed, 2000);
            let sketch = compute_sketch(&format!("For Ada at 10:00. {body}")).unwrap();
            let edited = compute_sketch(&format!("For Grace Hopper at 11:30. {body}")).unwrap();
            let unrelated = compute_sketch(&generate_words(seed + 100, 2000)).unwrap();
            assert_eq!(sketch.estimate_shared_percent(&edited), 100, "seed {seed}");
            assert!(sketch.estimate_shared_percent(&unrelated) < 25, "seed {seed}");
        }
    }
}
