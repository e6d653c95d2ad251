//! One call: its cost arithmetic, its cache verdict, its prompt and its compactions.

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    advice::get_advice,
    call_blocks::{CallBlocks, load_call_blocks},
    calls::CallView,
    compaction_events::{CompactionEvent, list_compaction_events},
    filter::Filter,
    prompt_composition::{PromptComposition, list_prompt_compositions},
    quote::{Quote, quote_change},
    reader::{CallCursor, LedgerReader},
    serialization::UtcTime,
    spend::CostLine,
};
use crate::{
    domain::{BillableItem, Call, CallPosition, CallRecord, FindingCode, LabelKey, TokenClass, Usd, time},
    store::Result,
};

/// How many later turns are searched for the saving of the call's compaction.
const MAX_SUBSEQUENT_CALLS: usize = 2000;

#[derive(Debug, Serialize, ToSchema)]
pub struct CallDetail {
    #[serde(flatten)]
    pub call: CallView,
    pub duration_ms: Option<u64>,
    pub deployment: Option<String>,
    /// The call that this one continues.
    pub parent: Option<CallReference>,
    /// Whether the log has the request body.
    pub has_request: bool,
    /// Whether the token counts are sums over a server-tool loop, which do not give the context size.
    pub is_usage_summed: bool,
    /// Whether the token counts are sums over several requests: a batch, or the remainder of a total.
    pub is_aggregate: bool,
    /// A sentence for each of `assumptions`.
    pub assumption_descriptions: Vec<&'static str>,
    pub cost_lines: Vec<CallCostLine>,
    /// Null when the model that answered is unpriced.
    pub cost_total: Option<CallCostTotal>,
    /// Null until analyzed, and for a call with neither tokens nor findings.
    pub verdict: Option<VerdictDetail>,
    /// The first prompt and, after a compaction, the prompt with the summary. Empty if the usage does not give them.
    pub prompts: Vec<PromptComposition>,
    pub compaction_events: Vec<CompactionEvent>,
    /// The text of the call's summaries, where text is kept.
    pub summaries: Vec<String>,
    #[serde(flatten)]
    pub blocks: CallBlocks,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CallReference {
    pub id: String,
    pub timestamp: UtcTime,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CallCostLine {
    /// An index into `iterations`. Null for search fees.
    pub iteration_index: Option<usize>,
    /// False for a free refusal, whose `cost_usd` is zero.
    pub billed: bool,
    #[serde(flatten)]
    pub line: CostLine,
}

/// The totals of the priced lines.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct CallCostTotal {
    pub cost_usd: Usd,
    /// The cost that the top-level `usage` alone would give.
    pub top_level_usd: Usd,
    pub hidden_usd: Usd,
}

/// The evidence and the fixes for the verdict in `cache`.
#[derive(Debug, Serialize, ToSchema)]
pub struct VerdictDetail {
    /// The earlier call whose cache entry was missed.
    pub compared_with: Option<CallReference>,
    /// The time since that entry was last used.
    pub idle_ms: Option<i64>,
    /// Only where text is kept.
    pub quote: Option<Quote>,
    pub fixes: Vec<CallFix>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CallFix {
    pub code: &'static str,
    pub title: &'static str,
    pub fix: &'static str,
    pub avoidable_usd: Usd,
}

/// `id` is the `id` of a listed call, a message id or a request id.
pub async fn get_call(reader: &mut LedgerReader, id: &str) -> Result<Option<CallDetail>> {
    let Some(record) = find_record(reader, id).await? else { return Ok(None) };
    let call = &record.call;
    let segments = reader.load_segments([call].into_iter()).await?;
    let subsequent_calls = load_subsequent_calls(reader, &record).await?;
    Ok(Some(CallDetail {
        call: CallView::from_record(&record),
        duration_ms: call.duration_ms,
        deployment: call.deployment.clone(),
        parent: record.analysis.as_ref().and_then(|analysis| analysis.parent).map(CallReference::from),
        has_request: call.prompt.is_some(),
        is_aggregate: call.response.is_aggregate,
        is_usage_summed: call.response.is_usage_summed,
        assumption_descriptions: call.assumptions.iter().map(|assumption| assumption.get_description()).collect(),
        cost_lines: list_cost_lines(call),
        cost_total: call.rate.is_priced().then(|| CallCostTotal {
            cost_usd: call.compute_cost(),
            top_level_usd: call.compute_top_level_cost() + call.compute_search_cost(),
            hidden_usd: call.compute_hidden_cost(),
        }),
        verdict: load_verdict(reader, &record).await?,
        prompts: list_prompt_compositions(&record, &segments),
        compaction_events: list_compaction_events(std::slice::from_ref(&record), &subsequent_calls),
        summaries: load_summaries(reader, call).await?,
        blocks: load_call_blocks(reader, &record, &segments).await?,
    }))
}

async fn find_record(reader: &mut LedgerReader, id: &str) -> Result<Option<CallRecord>> {
    if let Ok(position) = id.parse::<CallPosition>()
        && let Some(record) = reader.find_calls_by_position(&[position]).await?.pop()
    {
        return Ok(Some(record));
    }
    Ok(reader.find_calls_by_api_id(id).await?.into_iter().next())
}

/// Returns the later turns of the conversation if `record` has a compaction, and otherwise none.
async fn load_subsequent_calls(reader: &mut LedgerReader, record: &CallRecord) -> Result<Vec<CallRecord>> {
    let has_compaction = record.analysis.as_ref().is_some_and(|analysis| !analysis.compactions.is_empty());
    if has_compaction && let Some(conversation) = record.get_conversation_name() {
        let filter = Filter::default()
            .with_label(LabelKey::Conversation, &conversation)
            .with_label(LabelKey::App, &record.call.labels.app);
        let mut cursor = CallCursor::new(reader, &filter).with_start_after(Some(record.position));
        return cursor.fetch_records(reader, MAX_SUBSEQUENT_CALLS).await;
    }
    Ok(Vec::new())
}

async fn load_summaries(reader: &mut LedgerReader, call: &Call) -> Result<Vec<String>> {
    let digests: Vec<_> = call.response.summaries.iter().flatten().map(|summary| summary.digest).collect();
    let mut texts = reader.load_texts(&digests).await?;
    Ok(digests.iter().filter_map(|digest| texts.remove(digest)).collect())
}

async fn load_verdict(reader: &mut LedgerReader, record: &CallRecord) -> Result<Option<VerdictDetail>> {
    let Some(analysis) = &record.analysis else { return Ok(None) };
    if record.call.iterations.is_empty() && analysis.findings.is_empty() {
        return Ok(None);
    }
    let verdict = &analysis.verdict;
    let mut fixes = Vec::new();
    // A cause with no avoidable cost has no finding, but its advice still explains the verdict.
    if let Some(code) = verdict.cause.map(FindingCode::Cause)
        && analysis.findings.iter().all(|finding| finding.category.code != code)
    {
        fixes.push(CallFix::new(code, Usd::ZERO));
    }
    fixes.extend(analysis.findings.iter().map(|finding| CallFix::new(finding.category.code, finding.avoidable_cost)));
    let quote = match &verdict.change {
        Some(change) => quote_change(reader, change).await?,
        None => None,
    };
    Ok(Some(VerdictDetail {
        compared_with: verdict.compared_with.map(CallReference::from),
        idle_ms: verdict.idle_time.map(|idle_time| idle_time / time::MILLISECOND),
        quote,
        fixes,
    }))
}

fn list_cost_lines(call: &Call) -> Vec<CallCostLine> {
    let mut lines = Vec::new();
    for (index, iteration) in call.iterations.iter().enumerate() {
        for (class, token_count) in TokenClass::ALL.into_iter().zip(iteration.tokens.to_array()) {
            let mut line = CostLine::new(&iteration.rate, BillableItem::Tokens(class), token_count.cast_signed());
            if !iteration.is_billed {
                line.cost_usd = Some(Usd::ZERO);
            }
            lines.push(CallCostLine { iteration_index: Some(index), billed: iteration.is_billed, line });
        }
    }
    let search_line = CostLine::new(&call.rate, BillableItem::WebSearch, call.web_searches.cast_signed());
    lines.push(CallCostLine { iteration_index: None, billed: true, line: search_line });
    lines.retain(|cost_line| cost_line.line.quantity > 0);
    lines
}

impl CallFix {
    fn new(code: FindingCode, avoidable_usd: Usd) -> CallFix {
        let advice = get_advice(code);
        CallFix { code: code.as_str(), title: advice.title, fix: advice.fix, avoidable_usd }
    }
}

impl From<CallPosition> for CallReference {
    fn from(position: CallPosition) -> CallReference {
        CallReference { id: position.to_string(), timestamp: UtcTime(position.at) }
    }
}
