//! The API's token counts, each of which a log can omit.

use crate::formats::json::RawObject;

/// Token counts as reported. `None` differs from zero: in a stream event it means "unchanged".
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenCounts {
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub read: Option<u64>,
    pub written: Option<u64>,
    pub writes_by_ttl: Option<WritesByTtl>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WritesByTtl {
    pub five_minutes: u64,
    pub one_hour: u64,
}

impl TokenCounts {
    pub fn parse(usage: &RawObject) -> Result<TokenCounts, String> {
        Ok(TokenCounts {
            input: usage.get_count("input_tokens")?,
            output: usage.get_count("output_tokens")?,
            read: usage.get_count("cache_read_input_tokens")?,
            written: usage.get_count("cache_creation_input_tokens")?,
            writes_by_ttl: WritesByTtl::parse(&usage.get_object("cache_creation"))?,
        })
    }

    /// Takes each count that is absent from `other`.
    pub fn or(self, other: TokenCounts) -> TokenCounts {
        TokenCounts {
            input: self.input.or(other.input),
            output: self.output.or(other.output),
            read: self.read.or(other.read),
            written: self.written.or(other.written),
            writes_by_ttl: self.writes_by_ttl.or(other.writes_by_ttl),
        }
    }

    pub fn sum_prompt(&self) -> u64 {
        [self.input, self.read, self.written].into_iter().flatten().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.input.or(self.output).or(self.read).or(self.written).is_none()
    }
}

impl WritesByTtl {
    /// `None` when neither count is reported.
    pub fn from_counts(five_minutes: Option<u64>, one_hour: Option<u64>) -> Option<WritesByTtl> {
        if five_minutes.is_none() && one_hour.is_none() {
            return None;
        }
        Some(WritesByTtl { five_minutes: five_minutes.unwrap_or(0), one_hour: one_hour.unwrap_or(0) })
    }

    fn parse(cache_creation: &RawObject) -> Result<Option<WritesByTtl>, String> {
        Ok(WritesByTtl::from_counts(
            cache_creation.get_count("ephemeral_5m_input_tokens")?,
            cache_creation.get_count("ephemeral_1h_input_tokens")?,
        ))
    }
}
