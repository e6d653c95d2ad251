//! Filler text.

/// The mock API's tokenizer.
pub const BYTES_PER_TOKEN: u64 = 4;

/// A sentence has one phrase from each row.
const PHRASES: [[&str; 8]; 4] = [
    [
        "The customer ",
        "Our team ",
        "The parser ",
        "A reviewer ",
        "The supplier ",
        "Each worker ",
        "The test ",
        "Legal ",
    ],
    ["returns ", "checks ", "rejects ", "updates ", "needs ", "archives ", "retries ", "approves "],
    ["the order", "an invoice", "the refund", "a record", "the batch", "its report", "the draft", "a contract"],
    [" today. ", " twice. ", " by hand. ", " on Monday. ", " at once. ", " in full. ", " first. ", " later. "],
];

/// Generates whole sentences until the text has at least `token_count` tokens.
pub fn generate_text(rng: &mut fastrand::Rng, token_count: u64) -> String {
    let min_length = (token_count * BYTES_PER_TOKEN) as usize;
    let mut text = String::with_capacity(min_length);
    while text.len() < min_length {
        for row in &PHRASES {
            text.push_str(row[rng.usize(..row.len())]);
        }
    }
    text
}
