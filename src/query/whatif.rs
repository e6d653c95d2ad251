//! The cost of a period's calls under another policy.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    filter::{Filter, NO_LABEL},
    fix_text::explain_withheld,
    reader::LedgerReader,
    replay::{AppCalls, SampleSize, list_app_calls, load_replay},
    scenario::{Scenario, Variant},
};
use crate::{
    analysis::{CurrentTrigger, Replay, UnmodeledReason, WithheldReason},
    domain::{CallPosition, Usd},
    store::Result,
};

const MAX_EXAMPLE_CALLS: usize = 20;
/// Apps that cannot be projected keep their real cost if they have at most this share of the cost.
const MAX_WITHHELD_COST: f64 = 0.1;
pub const TRIGGER_ASSUMPTIONS: [&str; 3] = [
    "Each turn adds as many tokens as it really did, and the replies stay the same.",
    "A summary is as long as this traffic's average one, or 2,000 tokens if it has none.",
    "Where a client does not log its summaries, only additional ones are charged.",
];

/// Every amount covers the whole period.
#[derive(Debug, Serialize, ToSchema)]
pub struct WhatIf {
    /// The names of the policies, joined by commas.
    pub policy: String,
    pub actual_usd: Usd,
    /// The simulated cost with nothing changed.
    pub replayed_usd: Usd,
    /// Null where the log holds too little to project.
    pub projected_usd: Option<Usd>,
    /// `replayed_usd` less `projected_usd`.
    pub saving_usd: Option<Usd>,
    /// With a sample, the true saving is within this amount of `saving_usd` at 95% confidence. Otherwise 0.
    pub error_usd: Usd,
    /// False if the policy changes the cost of no call.
    pub applies: bool,
    /// Why the policy does not apply, or what to log so that it can be projected.
    pub reason: Option<String>,
    /// The calls that were replayed.
    pub calls: i64,
    /// True when those are only a sample of the period's.
    pub sampled: bool,
    pub period_calls: i64,
    /// Replayed calls that keep their real cost under every policy, by reason.
    pub unmodelled: BTreeMap<&'static str, UnmodelledCalls>,
    /// The apps that cannot be projected, and so keep their real cost.
    pub withheld_apps: Vec<String>,
    /// Only for `refresh_cache`: the most refreshes after each call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refreshes: Option<u32>,
    /// The conversations that would exceed their model's context window.
    pub conversations_over_context_window: u64,
    /// Only for `trigger`, if it applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<TriggerEstimate>,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct UnmodelledCalls {
    pub calls: usize,
    pub examples: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TriggerEstimate {
    pub trigger: u64,
    /// Of the most expensive app that has one.
    pub current_trigger: Option<TriggerView>,
    pub assumptions: Vec<&'static str>,
    pub curve: Vec<CurvePoint>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct TriggerView {
    pub tokens: u64,
    /// False if requests set it. True for the median context size at which compactions happened.
    pub is_estimated: bool,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct CurvePoint {
    pub trigger: u64,
    pub projected_usd: Usd,
    pub compactions: u64,
    pub conversations_over_context_window: u64,
}

/// One scenario, summed over the apps that have been added.
pub(super) struct Projection<'a> {
    scenario: &'a Scenario,
    variants: Vec<VariantTotals>,
    actual_cost: Usd,
    replayed_cost: Usd,
    replayed_count: i64,
    period_count: i64,
    is_sampled: bool,
    unmodeled: BTreeMap<UnmodeledReason, Vec<CallPosition>>,
    withheld: Vec<(String, WithheldReason)>,
    withheld_cost: Usd,
    current_trigger: Option<CurrentTrigger>,
}

struct VariantTotals {
    variant: Variant,
    saving: Usd,
    /// The apps' samples are independent, so their squared errors add up.
    squared_error: f64,
    changed_count: u64,
    compaction_count: u64,
    overflow_count: u64,
}

/// One result for each of `scenarios`, all from the same replay.
pub async fn project_scenarios(
    reader: &mut LedgerReader,
    filter: &Filter,
    sample_size: SampleSize,
    scenarios: &[Scenario],
) -> Result<Vec<WhatIf>> {
    let mut projections: Vec<_> = scenarios.iter().map(Projection::new).collect();
    for calls in list_app_calls(reader, filter, sample_size).await? {
        let replay = load_replay(reader, &calls).await?;
        for projection in &mut projections {
            projection.add_app(&calls, &replay);
        }
    }
    Ok(projections.into_iter().map(Projection::into_result).collect())
}

impl From<CurrentTrigger> for TriggerView {
    fn from(trigger: CurrentTrigger) -> TriggerView {
        TriggerView { tokens: trigger.tokens, is_estimated: !trigger.is_logged }
    }
}

impl<'a> Projection<'a> {
    pub fn new(scenario: &'a Scenario) -> Projection<'a> {
        let start_totals = |variant| VariantTotals {
            variant,
            saving: Usd::ZERO,
            squared_error: 0.0,
            changed_count: 0,
            compaction_count: 0,
            overflow_count: 0,
        };
        Projection {
            scenario,
            variants: scenario.list_variants().into_iter().map(start_totals).collect(),
            actual_cost: Usd::ZERO,
            replayed_cost: Usd::ZERO,
            replayed_count: 0,
            period_count: 0,
            is_sampled: false,
            unmodeled: BTreeMap::new(),
            withheld: Vec::new(),
            withheld_cost: Usd::ZERO,
            current_trigger: None,
        }
    }

    pub fn add_app(&mut self, calls: &AppCalls, replay: &Replay) {
        self.actual_cost += replay.period_cost;
        self.replayed_cost += replay.compute_replayed_cost();
        self.period_count += calls.total.calls;
        self.replayed_count += if replay.is_sampled { replay.turns.len() as i64 } else { calls.total.calls };
        self.is_sampled |= replay.is_sampled;
        self.current_trigger = self.current_trigger.or(replay.compaction_model.current_trigger);
        for turn in &replay.turns {
            if let Some(reason) = turn.unmodeled_reason {
                self.unmodeled.entry(reason).or_default().push(turn.position);
            }
        }

        let policies: Vec<_> =
            self.variants.iter().map(|totals| self.scenario.build_policy(totals.variant, replay)).collect();
        let outcomes: Vec<_> = policies.iter().map(|policy| replay.simulate_policy(policy)).collect();
        if let Some(reason) = replay.find_withheld_reason(&policies[0], &outcomes[0]) {
            self.withheld.push((calls.app.clone(), reason));
            self.withheld_cost += replay.period_cost;
            return;
        }
        for (totals, outcome) in self.variants.iter_mut().zip(outcomes) {
            let saving = replay.estimate_period(&outcome.saving);
            totals.saving += saving.amount;
            totals.squared_error += saving.error.to_f64().powi(2);
            totals.changed_count += outcome.changed_count;
            totals.compaction_count += replay.estimate_count(outcome.compaction_count);
            totals.overflow_count += outcome.overflow_count;
        }
    }

    /// The requested variant, or else the cheapest that fits the context window.
    fn choose_variant(&self) -> &VariantTotals {
        let is_requested = |totals: &&VariantTotals| {
            self.scenario.trigger.is_none_or(|trigger| totals.variant.trigger == Some(trigger))
        };
        let best =
            self.variants.iter().filter(is_requested).min_by_key(|totals| (totals.overflow_count > 0, -totals.saving));
        best.expect("the variants include the requested trigger")
    }

    fn build_trigger_estimate(&self, chosen: Variant) -> Option<TriggerEstimate> {
        let on_curve = self.variants.iter().filter(|totals| totals.variant.refresh_count == chosen.refresh_count);
        let build_point = |totals: &VariantTotals| CurvePoint {
            trigger: totals.variant.trigger.unwrap_or_default(),
            projected_usd: self.replayed_cost - totals.saving,
            compactions: totals.compaction_count,
            conversations_over_context_window: totals.overflow_count,
        };
        Some(TriggerEstimate {
            trigger: chosen.trigger?,
            current_trigger: self.current_trigger.map(Into::into),
            assumptions: TRIGGER_ASSUMPTIONS.into(),
            curve: on_curve.map(build_point).collect(),
        })
    }

    pub fn into_result(self) -> WhatIf {
        let chosen = self.choose_variant();
        let is_withheld =
            !self.withheld.is_empty() && self.withheld_cost >= self.actual_cost.scale_by(MAX_WITHHELD_COST);
        let applies = is_withheld || self.variants.iter().any(|totals| totals.changed_count > 0);
        let name_app = |app: &str| if app.is_empty() { NO_LABEL.to_owned() } else { app.to_owned() };
        let reason = match self.withheld.first() {
            Some((app, reason)) if is_withheld => {
                Some(format!("Cannot tell for app {}. {}", name_app(app), explain_withheld(*reason)))
            }
            _ if !applies => Some(self.scenario.explain_no_effect()),
            _ => None,
        };
        let list_examples = |calls: &[CallPosition]| UnmodelledCalls {
            calls: calls.len(),
            examples: calls.iter().take(MAX_EXAMPLE_CALLS).map(ToString::to_string).collect(),
        };
        let saving = (!is_withheld).then_some(chosen.saving);
        WhatIf {
            policy: self.scenario.get_name(),
            actual_usd: self.actual_cost,
            replayed_usd: self.replayed_cost,
            projected_usd: saving.map(|saving| self.replayed_cost - saving),
            saving_usd: saving,
            error_usd: Usd::DOLLAR.scale_by(chosen.squared_error.sqrt()),
            applies,
            calls: self.replayed_count,
            sampled: self.is_sampled,
            period_calls: self.period_count,
            unmodelled: self.unmodeled.iter().map(|(reason, calls)| (reason.into(), list_examples(calls))).collect(),
            withheld_apps: self.withheld.iter().map(|(app, _)| name_app(app)).collect(),
            refreshes: Some(chosen.variant.refresh_count).filter(|count| *count > 0),
            conversations_over_context_window: chosen.overflow_count,
            estimate: self.build_trigger_estimate(chosen.variant).filter(|_| reason.is_none()),
            reason,
        }
    }
}
