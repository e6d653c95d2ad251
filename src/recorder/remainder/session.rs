//! Subtracts a session's calls from its totals. Where the log is ambiguous, the smaller remainder is chosen.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    fork::{find_restored_record, is_in_scope_of},
    remainder_call::build_remainder,
    runs::{CountsByModel, TotalRecord, subtract_predecessors},
};
use crate::{
    domain::{
        Assumption, Call, LogFormat, Platform, PricingTerms, Rate, Region, SKILL_TAG, SUBAGENT_TAG, SummedCounts,
    },
    pricing::PriceCatalog,
};

/// `totals` is not empty, and `calls` are in time order. `other_totals` can be those of a fork's parent.
pub(super) fn list_remainders(
    totals: &[&Call],
    other_totals: &[&Call],
    calls: &[&Call],
    catalog: &PriceCatalog,
) -> Vec<Call> {
    let other_records = group_records(other_totals, &[], catalog);
    let restored = find_restored_record(&group_records(totals, calls, catalog), &other_records, calls);
    let is_own_call = |call: &&Call| restored.is_none_or(|restored| !is_in_scope_of(call, restored));
    let calls = &calls.iter().copied().filter(is_own_call).collect::<Vec<_>>()[..];
    let mut records = group_records(totals, calls, catalog);
    if let Some(restored) = restored {
        for record in records.iter_mut().filter(|record| record.total.started_at == restored.total.started_at) {
            record.counts = subtract_counts(&record.counts, &restored.counts);
        }
    }
    subtract_predecessors(&mut records);
    records.sort_by_key(|record| record.call_count);
    let session = Session::new(&records, calls, catalog);
    let totals_by_model: HashMap<_, _> = totals.iter().map(|total| (resolve_model(total, catalog), *total)).collect();

    let mut remainders = Vec::new();
    let mut billed = CountsByModel::new();
    for (record, unexplained) in records.iter().zip(session.list_unexplained_counts(&records)) {
        for (model, counts) in unexplained {
            let addition = counts.subtract_saturating(billed.insert(model, counts).unwrap_or_default());
            if !addition.has_usage() {
                continue;
            }
            let mut remainder = build_remainder(totals_by_model[model], addition);
            let preceding_calls = &calls[..record.call_count];
            copy_time_and_labels(&mut remainder, record.call, preceding_calls);
            let same_model_calls =
                preceding_calls.iter().copied().filter(|call| session.map_model(&call.rate.model) == model);
            copy_terms(&mut remainder, same_model_calls.clone().next_back(), preceding_calls.last().copied(), catalog);
            if !same_model_calls.map(|call| (&call.rate.model, call.rate.terms)).all_equal() {
                remainder.assumptions.push(Assumption::SummedTerms);
            }
            remainders.push(remainder);
        }
    }
    remainders
}

fn resolve_model<'a>(total: &'a Call, catalog: &'a PriceCatalog) -> &'a str {
    catalog.resolve_model_id(total.logged_model.as_deref().unwrap_or_default())
}

fn is_main_agent_line(call: &Call) -> bool {
    call.format == LogFormat::Transcript && call.labels.agent.is_empty()
}

/// A record covers every call before the main agent's next one. If its position is unknown, it covers all.
fn group_records<'a>(totals: &[&'a Call], calls: &[&Call], catalog: &'a PriceCatalog) -> Vec<TotalRecord<'a>> {
    let mut call_counts = HashMap::default();
    let mut next_line_index = calls.len();
    for (index, call) in calls.iter().enumerate().rev() {
        call_counts.entry(call.message_id.as_deref()).or_insert(next_line_index);
        if is_main_agent_line(call) {
            next_line_index = index;
        }
    }
    let mut cumulative_tokens = vec![0];
    for (index, call) in calls.iter().enumerate() {
        cumulative_tokens.push(cumulative_tokens[index] + call.sum_prompt_tokens());
    }
    let are_times_logged = calls.iter().all(|call| call.has_logged_time());

    let mut records = BTreeMap::new();
    for call in totals {
        let Some(total) = call.get_total() else { continue };
        let call_count = total.last_message_id.as_deref().and_then(|id| call_counts.get(&Some(id)).copied());
        let record = records.entry(total.record_id).or_insert_with(|| TotalRecord {
            call,
            total,
            counts: CountsByModel::new(),
            call_count: call_count.unwrap_or(calls.len()),
            preceding_prompt_tokens: call_count.filter(|_| are_times_logged).map(|count| cumulative_tokens[count]),
        });
        *record.counts.entry(resolve_model(call, catalog)).or_default() += total.counts;
    }
    records.into_values().collect()
}

struct Session<'a> {
    calls: &'a [&'a Call],
    catalog: &'a PriceCatalog,
    /// The index of the first call that the totals can include.
    first_index: usize,
    /// The sum of all records.
    total_counts: CountsByModel<'a>,
    /// The model of the totals to which the calls on any other model belong. A gateway can rename models.
    default_model: &'a str,
}

impl<'a> Session<'a> {
    /// `records` are in the order of `call_count`.
    fn new(records: &[TotalRecord<'a>], calls: &'a [&'a Call], catalog: &'a PriceCatalog) -> Session<'a> {
        let mut total_counts = CountsByModel::new();
        for record in records {
            add_counts(&mut total_counts, &record.counts);
        }
        let covered_calls = &calls[..records.last().map_or(0, |last| last.call_count)];
        let iterations = covered_calls.iter().flat_map(|call| &call.iterations);
        let covered_counts: SummedCounts = iterations.map(|iteration| SummedCounts::from(iteration.tokens)).sum();
        let excess = covered_counts.subtract_saturating(total_counts.values().copied().sum());
        let started_at = records.iter().map(|record| record.total.started_at).min().flatten();
        // A session that is resumed without saved totals starts them at zero.
        let first_index = match started_at {
            Some(at) if excess.sum_prompt() + excess.output > 0 => covered_calls.partition_point(|call| call.at < at),
            _ => 0,
        };
        let mut session = Session { calls, catalog, first_index, total_counts, default_model: "" };
        let mut call_counts = CountsByModel::new();
        session.add_calls(&mut call_counts, &covered_calls[first_index..]);
        let unexplained = subtract_counts(&session.total_counts, &call_counts);
        let largest = unexplained.into_iter().max_by_key(|(_, counts)| counts.sum_prompt());
        session.default_model = largest.map_or("", |(model, _)| model);
        session
    }

    fn map_model(&self, name: &str) -> &'a str {
        let entry = self.total_counts.get_key_value(self.catalog.resolve_model_id(name));
        entry.map_or(self.default_model, |(model, _)| model)
    }

    fn add_calls(&self, counts: &mut CountsByModel<'a>, calls: &[&Call]) {
        for call in calls {
            counts.entry(self.map_model(&call.rate.model)).or_default().web_searches += call.web_searches;
            for iteration in &call.iterations {
                *counts.entry(self.map_model(&iteration.rate.model)).or_default() += iteration.tokens.into();
            }
        }
    }

    /// For each record, the usage up to it that no call shows. No count decreases from one record to the next.
    fn list_unexplained_counts(&self, records: &[TotalRecord<'a>]) -> Vec<CountsByModel<'a>> {
        let mut total_counts = CountsByModel::new();
        let mut call_counts = CountsByModel::new();
        let mut next_index = self.first_index;
        let mut unexplained = Vec::new();
        for record in records {
            let end_index = record.call_count.max(next_index);
            add_counts(&mut total_counts, &record.counts);
            self.add_calls(&mut call_counts, &self.calls[next_index..end_index]);
            next_index = end_index;
            unexplained.push(subtract_counts(&total_counts, &call_counts));
        }
        for index in (1..unexplained.len()).rev() {
            let later = unexplained[index].clone();
            for (model, counts) in &mut unexplained[index - 1] {
                *counts = counts.combine_with(later[model], u64::min);
            }
        }
        unexplained
    }
}

fn add_counts<'a>(sum: &mut CountsByModel<'a>, addition: &CountsByModel<'a>) {
    for (model, counts) in addition {
        *sum.entry(model).or_default() += *counts;
    }
}

fn subtract_counts<'a>(total: &CountsByModel<'a>, part: &CountsByModel) -> CountsByModel<'a> {
    let subtract =
        |model: &str, counts: SummedCounts| counts.subtract_saturating(part.get(model).copied().unwrap_or_default());
    total.iter().map(|(model, counts)| (*model, subtract(model, *counts))).collect()
}

fn copy_time_and_labels(remainder: &mut Call, total: &Call, preceding_calls: &[&Call]) {
    let last_call = preceding_calls.last().copied();
    let time_source = last_call.unwrap_or(total);
    // It is listed after that call.
    remainder.at = time_source.at + 1;
    remainder.time_source = time_source.time_source;
    let last_main_call = preceding_calls.iter().copied().rfind(|call| call.labels.agent.is_empty());
    remainder.labels = last_main_call.or(last_call).unwrap_or(total).labels.clone();
    remainder.labels.conversation.clone_from(&total.labels.conversation);
    remainder.labels.agent.clear();
    remainder.labels.tags.retain(|name, _| name != SUBAGENT_TAG && name != SKILL_TAG);
    remainder.label_priorities.clear();
}

/// A total has only a model name, so the calls show the speed and, if the name does not, the endpoint.
fn copy_terms(remainder: &mut Call, same_model_call: Option<&Call>, last_call: Option<&Call>, catalog: &PriceCatalog) {
    let mut terms = remainder.rate.terms;
    let has_endpoint = terms.platform != Platform::Anthropic || remainder.logged_region != Region::Global;
    if let Some(call) = same_model_call.or(last_call)
        && (!has_endpoint
            || (remainder.is_region_assumed && !call.is_region_assumed && call.rate.terms.platform == terms.platform))
    {
        terms.platform = call.rate.terms.platform;
        remainder.logged_region = call.logged_region;
        remainder.is_region_assumed = call.is_region_assumed;
    }
    if let Some(call) = same_model_call {
        terms = PricingTerms { fast: call.rate.terms.fast, ..terms };
        if !catalog.has_model(remainder.logged_model.as_deref().unwrap_or_default()) {
            remainder.logged_model = call.logged_model.clone().or_else(|| Some(call.rate.model.clone()));
        }
    }
    remainder.rate = Rate::from_terms(terms);
    remainder.iterations[0].rate = remainder.rate.clone();
}
