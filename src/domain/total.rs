//! A client's sum of the usage of many calls. It is not billed itself: the part that no call shows is.

use derive_more::{Add, AddAssign, Sum};
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::{Digest, Micros, Tokens};

/// The sum for one model, or for all if the record names none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageTotal {
    /// Equal for the sums of all models in one record.
    pub record_id: Digest,
    pub kind: TotalKind,
    /// The session or trace whose calls it sums.
    pub scope: Digest,
    pub counts: SummedCounts,
    /// Whether the TTLs in `counts` are of the last turn only, even if the other counts are cumulative.
    pub has_turn_ttls: bool,
    /// The prompt tokens of the last turn, over all models, as far as the log shows them.
    pub turn_prompt_tokens: Option<u64>,
    /// The main agent's last response before the record.
    pub last_message_id: Option<String>,
    /// When the counts were zero.
    pub started_at: Option<Micros>,
}

impl UsageTotal {
    /// The id by which its copies are found.
    pub fn format_id(&self, model: Option<&str>) -> String {
        format!("total-{:016x}", self.record_id.chain_bytes(model.unwrap_or_default()).0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TotalKind {
    /// Claude Code's `result` or `cost-state`. It can include an earlier total of its session.
    Session,
    /// An agent's span, which covers its own duration.
    Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Add, AddAssign, Sum)]
pub struct SummedCounts {
    pub input: u64,
    pub read: u64,
    pub written: u64,
    /// The parts of `written` whose TTL is known.
    pub write_5m: u64,
    pub write_1h: u64,
    pub output: u64,
    pub web_searches: u64,
}

impl From<Tokens> for SummedCounts {
    fn from(tokens: Tokens) -> SummedCounts {
        let Tokens { input, write_5m, write_1h, read, output } = tokens;
        SummedCounts { input, read, written: tokens.sum_written(), write_5m, write_1h, output, web_searches: 0 }
    }
}

impl SummedCounts {
    pub fn sum_prompt(self) -> u64 {
        self.input + self.read + self.written
    }

    pub fn has_usage(self) -> bool {
        self.sum_prompt() + self.output + self.web_searches > 0
    }

    /// Each count stops at zero.
    pub fn subtract_saturating(self, other: SummedCounts) -> SummedCounts {
        self.combine_with(other, u64::saturating_sub)
    }

    pub fn combine_with(self, other: SummedCounts, combine: impl Fn(u64, u64) -> u64) -> SummedCounts {
        SummedCounts {
            input: combine(self.input, other.input),
            read: combine(self.read, other.read),
            written: combine(self.written, other.written),
            write_5m: combine(self.write_5m, other.write_5m),
            write_1h: combine(self.write_1h, other.write_1h),
            output: combine(self.output, other.output),
            web_searches: combine(self.web_searches, other.web_searches),
        }
    }
}
