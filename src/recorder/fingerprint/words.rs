//! Order-independent hashes of the words of a text.
//! They distinguish a reordering or a changed timestamp from an edit, without storing the text.

const WORD_BIT: u64 = 1;
const DIGIT_BIT: u64 = 2;
const CLASS_BIT_COUNT: u32 = 2;

/// A text is numeric data, not prose with a timestamp, if it has more than this many digits...
const MAX_PROSE_DIGITS: u64 = 64;
/// ...and also more than one digit in this many bytes.
const MIN_PROSE_BYTES_PER_DIGIT: u64 = 20;

/// A fixed hash of each byte, with its character class in the lowest bits. Whitespace maps to zero.
const BYTE_HASHES: [u64; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < table.len() {
        let byte = index as u8;
        let class = byte.is_ascii_alphanumeric() as u64 * WORD_BIT + byte.is_ascii_digit() as u64 * DIGIT_BIT;
        if !byte.is_ascii_whitespace() {
            table[index] = (mix_bits(mix_bits(mix_bits(index as u64 + 1))) << CLASS_BIT_COUNT) | class;
        }
        index += 1;
    }
    table
};

const fn mix_bits(value: u64) -> u64 {
    (value ^ (value >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WordHasher {
    /// The sum of the hashes of all words and punctuation.
    sum: u64,
    /// The part of `sum` from words that contain a digit.
    digit_word_sum: u64,
    digit_count: u64,
    /// Approximate bytes of text.
    pub size: u64,
}

impl WordHasher {
    /// Uses masks instead of branches, because word boundaries are unpredictable.
    pub fn add_text(&mut self, text: &str) {
        let WordHasher { mut sum, mut digit_word_sum, mut digit_count, size } = *self;
        let mut word_hash = 0u64;
        let mut word_classes = 0u64;
        for byte in text.as_bytes().iter().chain(b" ") {
            let byte_hash = BYTE_HASHES[usize::from(*byte)];
            let in_word_mask = (byte_hash & WORD_BIT).wrapping_neg();
            let has_digit_mask = ((word_classes & DIGIT_BIT) >> 1).wrapping_neg();
            let completed_word_hash = mix_bits(word_hash) & !in_word_mask;
            sum = sum.wrapping_add(completed_word_hash).wrapping_add(byte_hash & !in_word_mask);
            digit_word_sum = digit_word_sum.wrapping_add(completed_word_hash & has_digit_mask);
            digit_count += (byte_hash & DIGIT_BIT) >> 1;
            word_hash = word_hash.rotate_left(7).wrapping_add(byte_hash) & in_word_mask;
            word_classes = (word_classes | byte_hash) & in_word_mask;
        }
        *self = WordHasher { sum, digit_word_sum, digit_count, size: size + text.len() as u64 };
    }

    /// Adds data that is not text, such as an image, as one word.
    pub fn add_opaque_data(&mut self, hash: u64, size: u64) {
        self.sum = self.sum.wrapping_add(hash);
        self.size += size;
    }

    pub fn get_hash(&self) -> u64 {
        self.sum
    }

    /// Excludes the words that contain a digit, unless the text is numeric data.
    pub fn get_digitless_hash(&self) -> u64 {
        if self.is_numeric_data() { self.sum } else { self.sum.wrapping_sub(self.digit_word_sum) }
    }

    pub fn is_numeric_data(&self) -> bool {
        self.digit_count > MAX_PROSE_DIGITS && self.digit_count * MIN_PROSE_BYTES_PER_DIGIT > self.size
    }
}

impl From<&str> for WordHasher {
    fn from(text: &str) -> WordHasher {
        let mut hasher = WordHasher::default();
        hasher.add_text(text);
        hasher
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash_digitless(text: &str) -> u64 {
        WordHasher::from(text).get_digitless_hash()
    }

    #[test]
    fn ignores_word_order_and_whitespace() {
        assert_eq!(WordHasher::from("red green\nblue").get_hash(), WordHasher::from("blue  red green").get_hash());
        assert_eq!(hash_digitless("red green\nblue"), hash_digitless("blue  red green"));
        assert_ne!(hash_digitless("red green"), hash_digitless("der green"));
    }

    #[test]
    fn timestamp_does_not_change_the_digitless_hash() {
        let before = WordHasher::from("現在 10:59:07, run a1f3.");
        let after = WordHasher::from("現在 11:00:12, run 77c0.");
        assert_ne!(before.get_hash(), after.get_hash());
        assert_eq!(before.get_digitless_hash(), after.get_digitless_hash());
    }

    #[test]
    fn numeric_data_changes_the_digitless_hash() {
        assert_ne!(hash_digitless(&"12,345\n".repeat(40)), hash_digitless(&"67,890\n".repeat(40)));
    }
}
