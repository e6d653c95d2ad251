//! The results of analyzing a call. They can always be derived again from the calls.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::{
    Call, CallPosition, Compaction, CompactionInterval, Digest, FindingCategory, FindingCode, Micros, MissCause,
    Payback, PromptTrace, RequestPath, Reuse, Ttl, Usd,
};

/// A call with its position and its analysis.
#[derive(Clone, Debug)]
pub struct CallRecord {
    pub position: CallPosition,
    pub call: Call,
    /// `None` while the call is queued for analysis.
    pub analysis: Option<Analysis>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    /// The digest of the conversation's first call. Set when the log has no conversation id.
    pub conversation_root: Option<Digest>,
    /// The call that this one continues.
    pub parent: Option<CallPosition>,
    /// Set when the arrival of an older call with this link key could change the result.
    pub awaited_link: Option<Digest>,
    pub verdict: Verdict,
    pub findings: Vec<CallFinding>,
    pub compactions: Vec<Compaction>,
    /// At most one for summaries and one for context edits.
    pub paybacks: Vec<Payback>,
    /// `None` for a call without prompt tokens.
    pub trace: Option<PromptTrace>,
    /// The keys under which later calls find this one outside their window. The first is its family's.
    pub prefix_keys: Vec<Digest>,
    pub state: AnalysisState,
}

/// Whether a call read what it could have read from the cache and, if not, why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: CacheOutcome,
    pub cause: Option<MissCause>,
    /// For `expired`: the change that would have caused the miss within the TTL too.
    pub change_cause: Option<MissCause>,
    /// The first block that differs from `compared_with`.
    pub path: Option<RequestPath>,
    pub change: Option<PromptChange>,
    pub missed_tokens: u64,
    /// What `missed_tokens` cost above the read rate.
    pub miss_cost: Usd,
    pub avoidable_cost: Usd,
    /// The earlier call whose cache entry was missed.
    pub compared_with: Option<CallPosition>,
    /// The time since that entry was last used.
    pub idle_time: Option<Micros>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CacheOutcome {
    Hit,
    Partial,
    Miss,
    /// The request did not ask for caching, failed, or had no prompt tokens.
    #[default]
    Off,
}

/// The difference between two prompts, as far as fingerprints show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptChange {
    pub kind: ChangeKind,
    /// The name of the changed tool, or of the previous model or platform.
    pub name: Option<String>,
    /// The digests by which kept text is found.
    pub block_before: Option<Digest>,
    pub block_after: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ChangeKind {
    Added,
    Removed,
    BlocksReordered,
    KeysReordered,
    /// Only words that contain digits differ.
    DigitsChanged,
    Edited,
    ModelChanged,
    PlatformChanged,
    /// This and the variants below are what a transcript shows before a miss.
    ToolsLoaded,
    SkillLoaded,
    PromptTyped,
    HistoryShortened,
}

impl ChangeKind {
    /// Whether Claude Code made the change, so that its user cannot fix it.
    pub fn is_client_rewrite(self) -> bool {
        matches!(self, Self::ToolsLoaded | Self::SkillLoaded | Self::PromptTyped | Self::HistoryShortened)
    }
}

impl PromptChange {
    /// A change that is not of one block.
    pub fn new(kind: ChangeKind, name: Option<String>) -> PromptChange {
        PromptChange { kind, name, block_before: None, block_after: None }
    }
}

impl fmt::Display for PromptChange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let subject = self.name.as_ref().map_or("a block".into(), |name| format!("tool `{name}`"));
        match self.kind {
            ChangeKind::Added => write!(formatter, "{subject} was added"),
            ChangeKind::Removed => write!(formatter, "{subject} was removed"),
            ChangeKind::BlocksReordered if self.name.is_some() => write!(formatter, "the tools were only reordered"),
            ChangeKind::BlocksReordered => write!(formatter, "the blocks were only reordered"),
            ChangeKind::KeysReordered => {
                write!(formatter, "JSON keys or words in {subject} were only reordered or respaced")
            }
            ChangeKind::DigitsChanged => {
                write!(formatter, "only digits differ in {subject}: a clock, a counter or an id")
            }
            ChangeKind::Edited => write!(formatter, "{subject} was edited"),
            ChangeKind::ModelChanged => {
                write!(formatter, "the call before ran on {}", self.name.as_deref().unwrap_or("another model"))
            }
            ChangeKind::PlatformChanged => {
                write!(formatter, "the call before ran on {}", self.name.as_deref().unwrap_or("another platform"))
            }
            ChangeKind::ToolsLoaded => write!(formatter, "the miss follows a `ToolSearch` result"),
            ChangeKind::SkillLoaded => write!(formatter, "the miss follows the text of a skill"),
            ChangeKind::PromptTyped => write!(formatter, "the miss follows a new prompt or command from the user"),
            ChangeKind::HistoryShortened => write!(formatter, "the prompt became shorter without a compaction"),
        }
    }
}

/// One call's contribution to a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallFinding {
    pub category: FindingCategory,
    /// What the miss or the waste cost.
    pub miss_cost: Usd,
    /// What this call would have saved if only this had been fixed.
    pub avoidable_cost: Usd,
}

/// The state that later calls inherit, so that analysis can resume at any call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnalysisState {
    /// When the request started, where the call's own time is that of its response.
    pub started_at: Option<Micros>,
    /// The TTL of the entry that the call left in the cache.
    pub ttl: Ttl,
    /// The key and TTL of the cache entry that the call read, and so refreshed.
    pub refreshed_entry: Option<(Digest, Ttl)>,
    /// What the call would have read if earlier requests had had breakpoints.
    pub potential_read_tokens: u64,
    /// In a transcript, the cached tokens before the first thinking block since the user's last prompt.
    pub tokens_before_thinking: Option<u64>,
    /// What the client added on each of the last few turns. An average would carry a change to every later turn.
    pub recent_input_tokens: Vec<u64>,
    /// `None` before the conversation's first compaction.
    pub since_compaction: Option<CompactionInterval>,
    /// What all compactions up to the end of this call have removed from the context.
    pub removed_tokens: u64,
    /// Summarized tokens that are still sent after the summary.
    pub leftover_tokens: u64,
    /// Set for a call that produced a summary and no answer.
    pub summarized_history: Option<Box<SummarizedHistory>>,
    pub ignored_summary: Option<Box<IgnoredSummary>>,
}

/// What the next turn would have found if there had been no summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummarizedHistory {
    /// The entries of the last turn that answered, as of the request for the summary.
    pub reuses: Vec<Reuse>,
    /// An estimate of the next turn's input, or 0 if the summary already covers it.
    pub next_input_tokens: u64,
}

/// An on-demand summary of a history that the conversation still sends in full.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IgnoredSummary {
    pub origin: CallPosition,
    pub cost: Usd,
    /// The turns since, including this one.
    pub turn_count: u32,
}

impl AnalysisState {
    pub fn compute_mean_input_tokens(&self) -> Option<u64> {
        self.recent_input_tokens.iter().sum::<u64>().checked_div(self.recent_input_tokens.len() as u64)
    }
}

impl Verdict {
    /// The cause under which the miss is reported as a finding.
    pub fn get_finding_cause(&self) -> Option<MissCause> {
        self.change_cause.or(self.cause)
    }

    pub fn to_finding_category(&self) -> Option<FindingCategory> {
        let cause = self.get_finding_cause()?;
        // The message index changes on each turn, so it would split one finding into many.
        let path = match (cause, self.path) {
            (MissCause::MessagesChanged | MissCause::BelowMinimum, Some(RequestPath::Message(..))) => {
                Some(RequestPath::Messages)
            }
            (_, path) => path,
        };
        Some(FindingCategory { code: FindingCode::Cause(cause), path })
    }

    /// The finding whose fix would have let the call read an existing entry.
    pub fn find_obstacle(&self) -> Option<FindingCategory> {
        let is_rewrite = self.change.as_ref().is_some_and(|change| change.kind.is_client_rewrite());
        self.to_finding_category().filter(|category| category.code.is_obstacle() && !is_rewrite)
    }
}

impl Analysis {
    pub fn get_summary_payback(&self) -> Option<&Payback> {
        self.paybacks.iter().find(|payback| payback.kind.is_summary())
    }

    pub fn sum_avoidable(&self) -> Usd {
        self.findings.iter().map(|finding| finding.avoidable_cost).sum()
    }
}

impl CallRecord {
    pub fn new(call: Call) -> CallRecord {
        CallRecord { position: call.compute_position(), call, analysis: None }
    }

    pub fn without_analysis(&self) -> CallRecord {
        CallRecord { position: self.position, call: self.call.clone(), analysis: None }
    }

    /// The logged conversation id, or else the derived one. `None` until analysis has derived it.
    pub fn get_conversation_name(&self) -> Option<String> {
        match self.call.labels.conversation.as_str() {
            "" => Some(format!("auto-{:016x}", self.analysis.as_ref()?.conversation_root?.0)),
            logged => Some(logged.into()),
        }
    }

    pub fn get_findings(&self) -> &[CallFinding] {
        self.analysis.as_ref().map_or(&[], |analysis| &analysis.findings)
    }

    pub fn sum_avoidable(&self) -> Usd {
        self.analysis.as_ref().map_or_default(Analysis::sum_avoidable)
    }
}
