//! The codes of cache miss causes and faults.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

/// Why a call did not read a prefix from the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum MissCause {
    /// No earlier call could have cached the prefix.
    FirstUse,
    /// A new summary is written for the first time.
    Compaction,
    /// The API cleared or dropped blocks.
    ContextEdited,
    /// The entry's TTL had elapsed.
    Expired,
    /// The call that wrote the entry had not begun to respond.
    Concurrent,
    ModelChanged,
    /// The same model ran on another platform, which has its own cache.
    PlatformChanged,
    ToolsChanged,
    SystemChanged,
    ParametersChanged,
    MessagesChanged,
    /// The entry ends too many blocks before every breakpoint for the API to find it.
    Lookback,
    /// Every breakpoint is after a block that changes.
    BreakpointMisplaced,
    /// A cacheable prefix is repeated without `cache_control`.
    NoBreakpoint,
    /// The marked prefix is shorter than the model's minimum.
    BelowMinimum,
    /// The tools and system prompt were not read from the cache after a summary.
    SystemLostToCompaction,
    Unexplained,
}

/// A defect in a request or conversation that the cache verdict does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// Repeated messages follow the last breakpoint.
    HistoryNotCached,
    /// Almost none of an app's cache writes are read.
    WriteNeverRead,
    /// No breakpoint covers the summary.
    SummaryNotCached,
    /// The summary was not sent back, so the same history is summarized again.
    CompactionDropped,
    /// The API returned no summary.
    CompactionEmpty,
    /// Summarized messages are still sent after an on-demand summary.
    CompactionLeftover,
    /// The conversation compacts again within a few turns.
    CompactionLoop,
    /// The history had expired from the cache when it was summarized.
    CompactionCold,
    /// This and the variants below are reasons for which the API rejected a request.
    ThinkingPrefixChanged,
    ThinkingModified,
    CompactionNullFields,
    BetaHeaderMissing,
    CompactionBlockMisplaced,
    CompactionBlockAltered,
    CompactionRequestInvalid,
    ThreadMisused,
    BreakpointsInvalid,
    PromptTooLong,
    PrefillUnsupported,
}

/// The `code` of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FindingCode {
    Cause(MissCause),
    Fault(Fault),
}

impl FindingCode {
    pub fn as_str(self) -> &'static str {
        match self {
            FindingCode::Cause(cause) => cause.into(),
            FindingCode::Fault(fault) => fault.into(),
        }
    }

    /// Whether it keeps calls from reading entries that their breakpoints and TTLs would give them.
    pub fn is_obstacle(self) -> bool {
        use MissCause::*;
        matches!(
            self,
            FindingCode::Cause(
                Concurrent
                    | ModelChanged
                    | PlatformChanged
                    | ToolsChanged
                    | SystemChanged
                    | ParametersChanged
                    | MessagesChanged
                    | Lookback
            )
        )
    }

    pub fn is_api_error(self) -> bool {
        matches!(self, FindingCode::Fault(fault) if fault >= Fault::ThinkingPrefixChanged)
    }

    pub fn is_compaction_related(self) -> bool {
        const OTHER_FAULTS: [Fault; 4] =
            [Fault::SummaryNotCached, Fault::ThinkingPrefixChanged, Fault::BetaHeaderMissing, Fault::PromptTooLong];
        self.as_str().contains("compaction") || OTHER_FAULTS.map(FindingCode::Fault).contains(&self)
    }
}

impl FromStr for FindingCode {
    type Err = strum::ParseError;

    fn from_str(name: &str) -> Result<FindingCode, strum::ParseError> {
        name.parse().map(FindingCode::Cause).or_else(|_| name.parse().map(FindingCode::Fault))
    }
}
