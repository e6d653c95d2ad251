//! The events that reduce a context, and what they save on later turns.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{CallPosition, Digest, Usd};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum CompactionKind {
    Threshold,
    OnDemand,
    Client,
    ContextEdit,
}

/// An event that reduced the context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub kind: CompactionKind,
    /// `None` unless the request set a threshold.
    pub trigger_tokens: Option<u64>,
    /// An estimate, unless the client reported it.
    pub tokens_before: Option<u64>,
    /// `None` when only a later call shows it.
    pub tokens_after: Option<u64>,
    pub summary: Option<Digest>,
    pub summary_tokens: u64,
    pub has_no_summary: bool,
    pub summary_cost: Usd,
    /// `None` for the conversation's first compaction.
    pub interval: Option<CompactionInterval>,
}

/// The turns and new tokens since a conversation's previous compaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CompactionInterval {
    pub turns: u32,
    pub tokens: u64,
}

/// What one turn saved through all of its conversation's summaries, or through all of its context edits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payback {
    /// Of the latest of them.
    pub kind: CompactionKind,
    /// Before the cost of the summary and of rebuilding the cache.
    pub saved: Usd,
    /// By the reductions before `start`.
    pub earlier_removed_tokens: u64,
    /// Set on the first turn that runs on a shorter context.
    pub start: Option<PaybackStart>,
    /// The reductions that had not broken even before this turn.
    pub balances: Vec<PaybackBalance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PaybackStart {
    /// The call that compacted.
    pub origin: CallPosition,
    pub tokens_after: u64,
    pub removed_tokens: u64,
    /// The user's new input, which the turn sends beside the summary.
    pub input_tokens: u64,
    pub cache_rebuild_cost: Usd,
    /// This reduction's part of [`Payback::saved`].
    pub saved: Usd,
}

/// The progress of one reduction toward its break-even point.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PaybackBalance {
    pub removed_tokens: u64,
    /// Its savings so far less its cost.
    pub net_saving: Usd,
    /// 1 on the first turn that ran on the shorter context.
    pub turn: u32,
}

impl CompactionKind {
    /// Whether the API bills it as a `compaction` iteration. Reports count only these.
    pub fn is_iteration(self) -> bool {
        matches!(self, Self::Threshold | Self::OnDemand)
    }

    /// Whether a summary replaces the history.
    pub fn is_summary(self) -> bool {
        self != Self::ContextEdit
    }
}

impl Compaction {
    pub fn new(kind: CompactionKind) -> Compaction {
        Compaction {
            kind,
            trigger_tokens: None,
            tokens_before: None,
            tokens_after: None,
            summary: None,
            summary_tokens: 0,
            has_no_summary: false,
            summary_cost: Usd::ZERO,
            interval: None,
        }
    }
}

impl Payback {
    /// The part of `saved` that is due to an earlier reduction by `removed_tokens`.
    pub fn compute_share(&self, removed_tokens: u64) -> Usd {
        let earlier_saved = self.saved - self.start.map_or(Usd::ZERO, |start| start.saved);
        let earlier_tokens = self.earlier_removed_tokens.max(removed_tokens).max(1);
        earlier_saved.scale_by(removed_tokens as f64 / earlier_tokens as f64)
    }
}

impl PaybackBalance {
    pub fn has_broken_even(&self) -> bool {
        self.net_saving >= Usd::ZERO
    }
}
