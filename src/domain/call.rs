//! A call: what is stored of one logged request and response.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::{
    Assumption, Confidence, Digest, Fault, FieldHasher, JoinKey, LabelKey, LabelPriority, Labels, Micros, Prompt, Rate,
    Region, RequestPath, ResponseMetadata, Tokens, UsageTotal, Usd, hash_session, rate::terms_only, time::MILLISECOND,
};

/// A rank has the prompt size in its high bits and part of the call's digest in its low bits.
const RANK_DIGEST_BITS: u32 = 40;
const MAX_RANKED_PROMPT_TOKENS: u64 = (1 << 22) - 1;
/// Bounds the work for a call that very many spans or forks repeat.
const MAX_JOIN_KEYS: usize = 256;

/// The logged model of a call whose log has no model name.
pub const UNKNOWN_MODEL: &str = "unknown";

/// Whether the API made the id. A gateway or a framework can give a response another.
pub fn is_api_message_id(id: &str) -> bool {
    id.starts_with("msg_")
}

/// Its serialized form has the logged facts only. `import --server` sends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// When the request started.
    pub at: Micros,
    pub time_source: TimeSource,
    /// The priority of a logged time from another copy, if it differs from [`Call::get_record_priority`].
    pub time_priority: Option<LabelPriority>,
    pub duration_ms: Option<u64>,
    pub first_byte_ms: Option<u64>,
    pub format: LogFormat,
    pub message_id: Option<String>,
    pub request_id: Option<String>,
    /// Distinguishes the call from all others. It is stored, because call URLs and derived conversation ids contain it.
    #[serde(skip)]
    pub digest: Digest,
    /// Sorted.
    pub join_keys: Vec<JoinKey>,
    pub labels: Labels,
    /// The priorities that differ from [`Call::get_record_priority`]: of labels from flags or from other copies.
    pub label_priorities: BTreeMap<LabelKey, LabelPriority>,
    pub status: CallStatus,
    /// The model that answered, as the log spells it. `None` for a boundary and for a call from format 1.
    pub logged_model: Option<String>,
    /// The name in the request, when it is not a spelling of a model: an ARN or a deployment name.
    pub deployment: Option<String>,
    /// The region that the log shows. An alias can override it in the rate.
    pub logged_region: Region,
    /// True when the log does not show whether a Bedrock or Vertex call was routed globally.
    pub is_region_assumed: bool,
    /// The rate of the model that answered. It prices search fees and the top-level usage.
    #[serde(with = "terms_only")]
    pub rate: Arc<Rate>,
    pub iterations: Vec<Iteration>,
    /// `None` when the top-level usage equals the only iteration.
    pub top_level_tokens: Option<Tokens>,
    pub web_searches: u64,
    pub assumptions: Vec<Assumption>,
    /// `None` when the log has no request body.
    pub prompt: Option<Prompt>,
    pub response: ResponseMetadata,
}

/// Where a call's time came from, in ascending order of reliability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TimeSource {
    /// The time of receipt, or the file's modification time.
    Receipt,
    /// `--at` or the `at` parameter.
    Flag,
    Log,
}

/// The log format of a call, in ascending order of detail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LogFormat {
    /// A sum over many calls, or its remainder.
    Total,
    ClaudeCodeEvent,
    Langfuse,
    Span,
    OpenInference,
    /// A span of Anthropic's own SDK.
    SdkSpan,
    /// A gateway's response in one of OpenAI's schemas.
    OpenAi,
    Pi,
    Litellm,
    Transcript,
    BatchResult,
    Bedrock,
    Har,
    #[default]
    Exchange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CallStatus {
    Finished,
    /// The log ends before the final token counts.
    Truncated,
    Failed(CallError),
    /// Not an API call: a client's record that it compacted its history, with the context sizes in tokens.
    Boundary {
        before: Option<u64>,
        after: Option<u64>,
    },
    /// Not an API call either.
    Total(Box<UsageTotal>),
}

/// An API error. Its message is not stored, because it can quote the prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallError {
    pub http_status: Option<u16>,
    pub kind: String,
    pub fault: Option<Fault>,
    pub path: Option<RequestPath>,
}

/// One model run within a call: an entry of `usage.iterations`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Iteration {
    pub kind: IterationKind,
    /// The entry's own model name, as logged. `None` when it ran on the call's model, and for a call from format 1.
    pub logged_model: Option<String>,
    pub tokens: Tokens,
    /// Set when the model refused before any output. Empty for a refusal without a category.
    pub refusal_category: Option<String>,
    #[serde(skip)]
    pub is_billed: bool,
    #[serde(with = "terms_only")]
    pub rate: Arc<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum IterationKind {
    Message,
    Compaction,
    /// A run of the advisor tool, usually on another model.
    AdvisorMessage,
    /// A run on a fallback model, after the requested one refused.
    FallbackMessage,
    Unknown,
}

/// A call's sort key in time order. Its text form is the call's id in URLs and cursors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallPosition {
    pub at: Micros,
    /// Orders calls with the same `at` by content, the shorter prompt first.
    pub rank: i64,
}

impl fmt::Display for CallPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:x}-{:x}", self.at, self.rank)
    }
}

impl FromStr for CallPosition {
    type Err = String;

    fn from_str(text: &str) -> Result<CallPosition, String> {
        let parse_hex = |part| i64::from_str_radix(part, 16).ok().filter(|number| (0..i64::MAX).contains(number));
        if let Some((at, rank)) = text.split_once('-')
            && let Some(at) = parse_hex(at)
            && let Some(rank) = parse_hex(rank)
        {
            return Ok(CallPosition { at, rank });
        }
        Err(format!("`{text}` is not a valid cursor; use the `next` value of an earlier response"))
    }
}

impl Iteration {
    pub fn compute_cost(&self) -> Usd {
        if self.is_billed { self.rate.get_contract_prices().compute_cost(self.tokens) } else { Usd::ZERO }
    }

    pub fn is_unpriced(&self) -> bool {
        self.is_billed && !self.rate.is_priced() && self.tokens != Tokens::default()
    }

    /// Whether this run produces the response, as opposed to a summary or an advisor's message.
    pub fn is_answer(&self) -> bool {
        matches!(self.kind, IterationKind::Message | IterationKind::FallbackMessage)
    }
}

impl Call {
    pub fn is_boundary(&self) -> bool {
        matches!(self.status, CallStatus::Boundary { .. })
    }

    /// False for a boundary and a total.
    pub fn is_api_call(&self) -> bool {
        !self.is_boundary() && self.get_total().is_none()
    }

    /// Whether it is one step of a conversation, as opposed to a sum over several.
    pub fn is_turn(&self) -> bool {
        self.format != LogFormat::Total && !self.response.is_aggregate
    }

    pub fn get_total(&self) -> Option<&UsageTotal> {
        if let CallStatus::Total(total) = &self.status { Some(total) } else { None }
    }

    /// Whether it bills the part of a total that no other call shows.
    pub fn is_remainder(&self) -> bool {
        self.format == LogFormat::Total && self.is_api_call()
    }

    /// The sessions and traces whose totals can include the call.
    pub fn iter_scopes(&self) -> impl Iterator<Item = Digest> {
        let conversation = &self.labels.conversation;
        let session = (!conversation.is_empty()).then(|| hash_session(conversation));
        let keys = self.join_keys.iter().filter(|key| matches!(key, JoinKey::Scope(_) | JoinKey::Session(_)));
        keys.map(|key| key.get_digest()).chain(session)
    }

    /// For a total, the scopes whose calls it sums.
    pub fn list_summed_scopes(&self) -> Vec<Digest> {
        let keys = self.join_keys.iter().filter(|key| matches!(key, JoinKey::Scope(_)));
        keys.map(|key| key.get_digest()).collect()
    }

    /// Equal to the start if the log has no duration.
    pub fn get_end_time(&self) -> Micros {
        self.at + self.duration_ms.unwrap_or(0).cast_signed() * MILLISECOND
    }

    pub fn add_join_keys(&mut self, keys: impl IntoIterator<Item = JoinKey>) {
        self.join_keys.extend(keys);
        self.join_keys.sort_unstable();
        self.join_keys.dedup();
        self.join_keys.truncate(MAX_JOIN_KEYS);
    }

    /// Whether it only renews a cache entry, as a request with `max_tokens: 0` does.
    pub fn is_cache_refresh(&self) -> bool {
        let [iteration] = &self.iterations[..] else { return false };
        self.status == CallStatus::Finished
            && iteration.is_answer()
            && iteration.refusal_category.is_none()
            && iteration.tokens.output == 0
            && self.response.blocks.is_empty()
    }

    /// Whether both calls have a request body, with the same model, tools and system prompt.
    pub fn has_same_prefix_as(&self, other: &Call) -> bool {
        let (Some(own), Some(others)) = (&self.prompt, &other.prompt) else { return false };
        self.rate.model == other.rate.model
            && own.tools.compute_digest() == others.tools.compute_digest()
            && own.system.compute_digest() == others.system.compute_digest()
    }

    pub fn is_failed(&self) -> bool {
        matches!(self.status, CallStatus::Failed(_))
    }

    pub fn has_logged_time(&self) -> bool {
        self.time_source == TimeSource::Log
    }

    /// The call's own rate, then the rate of each iteration.
    pub fn iter_rates(&self) -> impl Iterator<Item = &Arc<Rate>> {
        std::iter::once(&self.rate).chain(self.iterations.iter().map(|iteration| &iteration.rate))
    }

    /// The cost of all that has a price.
    pub fn compute_cost(&self) -> Usd {
        self.iterations.iter().map(Iteration::compute_cost).sum::<Usd>() + self.compute_search_cost()
    }

    pub fn compute_search_cost(&self) -> Usd {
        self.rate.get_contract_prices().web_search.multiply_by(self.web_searches)
    }

    /// The token cost that the top-level `usage` alone would give.
    pub fn compute_top_level_cost(&self) -> Usd {
        self.rate.get_contract_prices().compute_cost(self.get_top_level_tokens())
    }

    pub fn get_top_level_tokens(&self) -> Tokens {
        self.top_level_tokens.or(self.iterations.first().map(|only| only.tokens)).unwrap_or_default()
    }

    pub fn compute_hidden_cost(&self) -> Usd {
        self.compute_cost() - self.compute_search_cost() - self.compute_top_level_cost()
    }

    pub fn iter_billed_iterations(&self) -> impl DoubleEndedIterator<Item = &Iteration> {
        self.iterations.iter().filter(|iteration| iteration.is_billed)
    }

    pub fn sum_billed_tokens(&self) -> Tokens {
        self.iter_billed_iterations().map(|iteration| iteration.tokens).sum()
    }

    /// Over all iterations, billed or not.
    pub fn sum_prompt_tokens(&self) -> u64 {
        self.iterations.iter().map(|iteration| iteration.tokens.sum_prompt()).sum()
    }

    pub fn get_confidence(&self) -> Confidence {
        if self.iterations.iter().any(Iteration::is_unpriced) {
            Confidence::Unpriced
        } else if self.status == CallStatus::Truncated {
            Confidence::Incomplete
        } else if self.assumptions.is_empty() {
            Confidence::Exact
        } else {
            Confidence::Assumed
        }
    }

    pub fn iter_compactions(&self) -> impl Iterator<Item = &Iteration> {
        self.iterations.iter().filter(|iteration| iteration.kind == IterationKind::Compaction)
    }

    /// The prompt size of the last answering iteration. `None` when the usage is a sum or has no such iteration.
    pub fn get_context_tokens(&self) -> Option<u64> {
        let last_answer = self.iterations.iter().rfind(|iteration| iteration.is_answer())?;
        if self.response.is_usage_summed { None } else { Some(last_answer.tokens.sum_prompt()) }
    }

    /// The prompt size of the first iteration, which a stream reports in its first event.
    pub fn get_first_prompt_tokens(&self) -> u64 {
        self.iterations.first().map_or(0, |first| first.tokens.sum_prompt())
    }

    /// The priority of the labels in the record that this call was read from.
    /// Stored priorities are compared with it, so its values must not change. Only format 1 gives an odd one.
    pub fn get_record_priority(&self) -> LabelPriority {
        let detail = match self.format {
            LogFormat::Total | LogFormat::ClaudeCodeEvent | LogFormat::Langfuse => 0,
            LogFormat::Span | LogFormat::SdkSpan => 2,
            LogFormat::OpenInference => 4,
            LogFormat::Pi | LogFormat::Litellm => 6,
            LogFormat::Transcript => 8,
            LogFormat::BatchResult => 10,
            LogFormat::Bedrock => 12,
            LogFormat::Har => 14,
            LogFormat::OpenAi | LogFormat::Exchange => 16,
        };
        let request_bonus = if self.prompt.is_some() { 50 } else { 0 };
        let completion_bonus = if self.status == CallStatus::Truncated { 0 } else { 100 };
        // A call from format 1 keeps its labels when an equally complete copy arrives.
        let format1_bonus = i16::from(self.logged_model.is_none() && !self.is_boundary());
        LabelPriority(LabelPriority::LOGGED.0 + detail + request_bonus + completion_bonus + format1_bonus)
    }

    pub fn get_time_priority(&self) -> LabelPriority {
        self.time_priority.unwrap_or_else(|| self.get_record_priority())
    }

    pub fn get_label_priority(&self, key: &LabelKey) -> LabelPriority {
        self.label_priorities.get(key).copied().unwrap_or_else(|| self.get_record_priority())
    }

    /// Hashes the logged facts that do not depend on the price catalog, except labels.
    pub fn hash_content(&self) -> Digest {
        let mut hasher = FieldHasher::default();
        hasher.add_text("id", self.message_id.as_deref().or(self.request_id.as_deref()).unwrap_or_default());
        hasher.add_number("at", self.has_logged_time().then_some(self.at));
        hasher.add_text("status", (&self.status).into());
        match &self.status {
            CallStatus::Failed(error) => {
                hasher.add_number("http_status", error.http_status);
                hasher.add_text("error", &error.kind);
                hasher.add_text("fault", error.fault.map_or("", Into::into));
                hasher.add_text("path", &error.path.map(|path| path.to_string()).unwrap_or_default());
            }
            CallStatus::Boundary { before, after } => {
                hasher.add_number("tokens_before", *before);
                hasher.add_number("tokens_after", *after);
            }
            CallStatus::Finished | CallStatus::Truncated | CallStatus::Total(_) => {}
        }
        for iteration in &self.iterations {
            iteration.tokens.add_to_hash(&mut hasher);
        }
        if let Some(prompt) = &self.prompt {
            prompt.add_to_hash(&mut hasher);
        }
        hasher.add_number("response", self.response.fingerprint.map(|fingerprint| fingerprint.digest.0));
        hasher.finish()
    }

    /// Extends [`Call::hash_content`] with the labels that have at least `min_priority`.
    pub fn hash_with_labels(&self, min_priority: LabelPriority) -> Digest {
        let mut hasher = FieldHasher::default();
        hasher.add_number("content", Some(self.hash_content().0));
        for (key, value) in self.labels.iter() {
            if self.get_label_priority(&key) >= min_priority {
                hasher.add_text(&key.to_string(), value);
            }
        }
        hasher.finish()
    }

    /// The value for [`Call::digest`]. Flags do not affect it.
    pub fn compute_digest(&self) -> Digest {
        let model = self.logged_model.as_deref().unwrap_or(&self.rate.model);
        self.hash_with_labels(LabelPriority::UNKNOWN_SOURCE).chain_bytes(model)
    }

    pub fn compute_position(&self) -> CallPosition {
        let prompt_tokens = self.get_first_prompt_tokens().min(MAX_RANKED_PROMPT_TOKENS);
        let rank = prompt_tokens << RANK_DIGEST_BITS | self.digest.0 >> (u64::BITS - RANK_DIGEST_BITS);
        CallPosition { at: self.at, rank: rank.cast_signed() }
    }
}
