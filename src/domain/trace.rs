//! What the simulator needs to know of a prompt. It does not depend on any policy, and it has all that
//! other calls contribute, so any subset of an app's calls can be simulated.

use serde::{Deserialize, Serialize};

use super::{Fault, FindingCode, Micros, MissCause, RequestPath, Ttl, Usd};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PromptTrace {
    /// The size of the request as it was sent.
    pub request_tokens: u64,
    /// False for a compaction iteration whose usage does not show how the request uses the cache.
    pub has_typical_usage: bool,
    /// The length through the last 1-hour breakpoint.
    pub one_hour_tokens: u64,
    /// Whether a breakpoint follows the messages as they grow.
    pub caches_history: bool,
    /// Whether automatic caching would add nothing.
    pub has_trailing_breakpoint: bool,
    pub prefix: PrefixTrace,
    pub reuses: Vec<Reuse>,
    /// A finding that must be fixed too, before a reuse with an obstacle can be read.
    pub second_obstacle: Option<FindingCategory>,
    /// Set for the first call that continues its parent.
    pub previous_turn: Option<PreviousTurn>,
    /// What compactions had removed from the request.
    pub removed_tokens: u64,
    /// What they had removed from the history entries in `reuses`.
    pub history_removed_tokens: u64,
    /// Set for the first request on a summary that another logged call wrote.
    pub summary_call: Option<SummaryCall>,
    /// What the client has cut from the history since the parent.
    pub truncated_tokens: u64,
}

/// The tools and the system prompt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PrefixTrace {
    Logged(LoggedPrefix),
    /// The log has no request body. `idle_time` is the time since the app's last call of the same family.
    Unlogged {
        idle_time: Option<Micros>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedPrefix {
    pub tokens: u64,
    pub bytes: u64,
    /// The other bytes with which it shares a reported count. At 0, `tokens` is exact.
    pub unmeasured_bytes: u64,
    pub has_breakpoint: bool,
    /// The length through [`Anchor::Stem`], or 0 if the prompt has none.
    pub stem_tokens: u64,
}

/// A prefix of the prompt that an earlier call also sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reuse {
    pub tokens: u64,
    /// The time since that call, or 0 if it is unknown.
    pub idle_time: Micros,
    /// The TTL with which that call stored it. `None` if it did not.
    pub ttl: Option<Ttl>,
    /// Where an added breakpoint would have stored it.
    pub anchor: Option<Anchor>,
    /// Whether it is the conversation's history, whose length depends on compaction.
    pub is_history: bool,
    /// The finding that keeps the call from reading it.
    pub obstacle: Option<FindingCategory>,
}

/// A position at which a policy can add a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Anchor {
    /// The end of the tools and the system prompt.
    System,
    /// The last block that other conversations share, where that is not the end of the system prompt.
    Stem,
    /// The end of the request.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviousTurn {
    pub prompt_tokens: u64,
    pub elapsed_time: Micros,
}

/// What the simulator must correct on the next turn, when it leaves a summary out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SummaryCall {
    /// The API's. It paid `prefix_cost` to write a prefix that the next turn reads, and would otherwise write.
    Compaction { prefix_cost: Usd },
    /// A client's ordinary call, which is simulated as any other. `is_turn` if it continues the conversation.
    Ordinary { cost: Usd, is_turn: bool },
}

/// With an app, it identifies a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FindingCategory {
    pub code: FindingCode,
    pub path: Option<RequestPath>,
}

impl FindingCategory {
    /// The obstacle to reading a history that a summary has replaced.
    pub const SUMMARY: FindingCategory = FindingCategory::from_cause(MissCause::Compaction);

    pub const fn from_cause(cause: MissCause) -> FindingCategory {
        FindingCategory { code: FindingCode::Cause(cause), path: None }
    }

    pub const fn from_fault(fault: Fault) -> FindingCategory {
        FindingCategory { code: FindingCode::Fault(fault), path: None }
    }
}

impl Default for PrefixTrace {
    fn default() -> PrefixTrace {
        PrefixTrace::Unlogged { idle_time: None }
    }
}

impl PromptTrace {
    pub fn get_logged_prefix(&self) -> Option<&LoggedPrefix> {
        if let PrefixTrace::Logged(prefix) = &self.prefix { Some(prefix) } else { None }
    }
}

impl Reuse {
    /// A prefix that no call stored and no breakpoint can be added to.
    pub fn new(tokens: u64, idle_time: Micros) -> Reuse {
        Reuse { tokens, idle_time, ttl: None, anchor: None, is_history: false, obstacle: None }
    }

    /// Whether the call could read it with the real breakpoints.
    pub fn is_readable(&self) -> bool {
        self.obstacle.is_none() && self.ttl.is_some_and(|ttl| self.idle_time <= ttl.get_duration())
    }
}
