//! The query layer. Each question has one function and one serializable result, which pages, the API,
//! exports and the command line all render. Every function reads through a [`LedgerReader`].

mod advice;
mod aggregate;
mod budgets;
mod cache;
mod calendar;
mod call_blocks;
mod call_detail;
mod calls;
mod compaction;
mod compaction_events;
mod conversation_detail;
mod conversation_labels;
mod conversations;
mod error;
mod filter;
mod finding_list;
mod findings;
mod group;
mod group_options;
mod overview;
mod params;
mod policy_comparison;
mod prices;
mod prompt_composition;
mod quote;
mod rate_lines;
mod reader;
mod reconcile;
mod report;
mod report_parts;
mod rollup_plan;
mod serialization;
mod spend;
mod statement;
mod timeline;
mod whatif;

pub use advice::{Advice, get_advice};
pub use aggregate::{MetricSum, sum_metric};
pub use budgets::{Budget, BudgetStatus, get_budget_status, list_budget_statuses};
pub use cache::{CacheReport, HitStats, TtlUsage, get_cache_report};
pub use calendar::TimeUnit;
pub use call_detail::{CallDetail, CallReference, VerdictDetail, get_call};
pub use calls::{CallList, CallQuery, CallView, list_calls};
pub use compaction::{CompactionGroupRow, CompactionReport, CompactionStats, get_compaction_report};
pub use compaction_events::{BreakEven, CompactionEvent};
pub use conversation_detail::{ConversationDetail, ConversationLookup, Turn, TurnGroup, TurnQuery, get_conversation};
pub use conversations::{ConversationList, ConversationQuery, ConversationSummary, list_conversations};
pub use error::{Error, InvalidParameter};
pub use filter::{Filter, NO_LABEL, parse_instant, parse_zone};
pub use finding_list::FindingList;
pub use findings::{
    Finding, FindingsReport, add_ttl_advice, get_findings_report, list_findings, list_findings_of_calls,
};
pub use group::{Group, GroupKey};
pub use group_options::list_available_groups;
pub use overview::{Breakdown, OVERVIEW_EXAMPLE_COUNT, Overview, get_overview};
pub use params::Params;
pub use policy_comparison::{
    AppComparison, DEFAULT_COMPARISON_SAMPLE_SIZE, PolicyComparison, PolicyEffect, TriggerCurve, compare_policies,
};
pub use prices::{ModelRate, PriceList, UnpricedModel, get_price_list};
pub use prompt_composition::PromptComposition;
pub use quote::{Quote, quote_change};
pub use rate_lines::{RateLine, list_rate_lines};
pub use reader::{AccessScope, CallCursor, LedgerReader};
pub use reconcile::{Explanation, Gap, Reconciliation, reconcile_reports};
pub use report::{ItemTotal, Measures, Report, get_report, get_total};
pub use report_parts::{ReportParts, ReportPreview, get_report_preview};
pub use serialization::UtcTime;
pub use spend::{Change, CostLine, PeriodComparison, SpendSummary};
pub use statement::{Statement, StatementQuery, get_statement};
pub use timeline::{Timeline, get_last_call_time};
pub use whatif::{AppReplay, DEFAULT_SAMPLE_SIZE, Scenario, WhatIf, parse_sample_size, replay_apps};

pub use crate::store::{CallKind, ConversationOrder, LabelFilter};
