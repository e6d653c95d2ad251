//! Quotes the passage in which two versions of a block differ.

use std::time::{Duration, Instant};

use serde::Serialize;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};
use utoipa::ToSchema;

use super::reader::LedgerReader;
use crate::{domain::PromptChange, store::Result};

/// The characters shown on each side of a change, and at most of the change itself.
const MAX_CONTEXT_CHARS: usize = 60;
const MAX_CHANGE_CHARS: usize = 240;
/// After this, the diff treats all that is left as one change.
const DIFF_TIMEOUT: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Quote {
    /// The unchanged text before the change.
    pub lead: String,
    pub before: String,
    pub after: String,
    /// The unchanged text after it.
    pub trail: String,
}

/// `None` unless the text of the blocks was kept.
pub async fn quote_change(reader: &mut LedgerReader, change: &PromptChange) -> Result<Option<Quote>> {
    let blocks: Vec<_> = change.block_before.into_iter().chain(change.block_after).collect();
    let texts = reader.load_texts(&blocks).await?;
    if blocks.is_empty() || texts.len() < blocks.len() {
        return Ok(None);
    }
    let get_text = |block: Option<_>| block.and_then(|block| texts.get(&block)).map_or("", String::as_str);
    Ok(Some(Quote::new(get_text(change.block_before), get_text(change.block_after))))
}

impl Quote {
    /// Covers everything from the first changed word to the last.
    fn new(before: &str, after: &str) -> Quote {
        let old_words: Vec<_> = before.split_inclusive([' ', '\n', ',']).collect();
        let new_words: Vec<_> = after.split_inclusive([' ', '\n', ',']).collect();
        let operations =
            capture_diff_slices_deadline(Algorithm::Myers, &old_words, &new_words, Some(Instant::now() + DIFF_TIMEOUT));
        let get_equal_length = |operation: Option<&DiffOp>| match operation {
            Some(DiffOp::Equal { len, .. }) => *len,
            _ => 0,
        };
        let prefix_length = get_equal_length(operations.first());
        let suffix_length = get_equal_length(operations.iter().skip(1).next_back());
        let old_end = old_words.len() - suffix_length;
        let new_end = new_words.len() - suffix_length;
        Quote {
            lead: truncate_start(old_words[..prefix_length].concat(), MAX_CONTEXT_CHARS),
            before: truncate_end(old_words[prefix_length..old_end].concat(), MAX_CHANGE_CHARS),
            after: truncate_end(new_words[prefix_length..new_end].concat(), MAX_CHANGE_CHARS),
            trail: truncate_end(old_words[old_end..].concat(), MAX_CONTEXT_CHARS),
        }
    }
}

fn truncate_start(text: String, max_chars: usize) -> String {
    match text.char_indices().nth_back(max_chars) {
        Some((start, _)) => format!("…{}", &text[start..]),
        None => text,
    }
}

fn truncate_end(text: String, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_whole_words_around_the_change() {
        let quote = Quote::new("It is 10:05 now.", "It is 10:06 now.");
        assert_eq!([quote.lead, quote.before, quote.after, quote.trail], ["It is ", "10:05 ", "10:06 ", "now."]);
    }
}
