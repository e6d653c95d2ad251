//! A call of a replay, reduced to what the simulator and the timeline of findings need.

use super::modeled_call::{ModeledCall, UnmodeledReason};
use crate::domain::{CallFinding, CallPosition, Digest, Fault, FindingCategory, MissCause, Reuse, Ttl, Usd};

#[derive(Debug)]
pub struct Turn {
    pub position: CallPosition,
    pub parent: TurnParent,
    /// The run of the sample that has the call, or 0 without a sample.
    pub run_index: usize,
    pub conversation: Digest,
    /// See `prefix_keys`. `None` for a prompt that is too short to be cached.
    pub family: Option<Digest>,
    pub cost: Usd,
    pub ttl: Ttl,
    pub cause: Option<MissCause>,
    pub findings: Vec<CallFinding>,
    pub is_failed: bool,
    pub has_compaction: bool,
    pub has_threshold_compaction: bool,
    pub has_request: bool,
    /// Whether the log has neither a request body nor a conversation id, so that the parent is unknown.
    pub is_unthreaded: bool,
    pub unmodeled_reason: Option<UnmodeledReason>,
    /// `None` for a call that keeps its cost under every policy.
    pub call: Option<ModeledCall>,
    /// A prefix that the counts neither show nor rule out.
    pub(super) assumed_reuse: Option<Reuse>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TurnParent {
    None,
    /// It is outside the period, the filter or the sample.
    NotLoaded,
    Index(usize),
}

impl Turn {
    pub fn sum_miss_cost(&self, category: FindingCategory) -> Usd {
        self.findings.iter().filter(|finding| finding.category == category).map(|finding| finding.miss_cost).sum()
    }

    pub fn has_finding(&self, category: FindingCategory) -> bool {
        // That finding is about an app's first uses together, so no call has its code.
        if category == FindingCategory::from_fault(Fault::WriteNeverRead) {
            return self.cause == Some(MissCause::FirstUse)
                && self.call.as_ref().is_some_and(|call| call.usage.sum_written() > 0);
        }
        self.findings.iter().any(|finding| finding.category == category)
    }
}
