//! Compares the cache policies and compaction triggers of each app. Each figure is that of a what-if.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    filter::Filter,
    reader::LedgerReader,
    replay::{AppCalls, SampleSize, list_app_calls, load_replay},
    replay_cache::{ReplayCache, compute_cache_key},
    report::get_total,
    scenario::Scenario,
    serialization::to_optional_label,
    spend::SpendSummary,
    whatif::{CurvePoint, Projection, TRIGGER_ASSUMPTIONS, TriggerView, UnmodelledCalls, WhatIf},
};
use crate::{
    analysis::Replay,
    domain::{Usd, compute_ratio},
    store::Result,
};

/// A policy is recommended only if it saves more than this fraction of the cost, and more than its error.
const MIN_RECOMMENDED_SAVING: f64 = 0.01;
/// Another trigger changes what the model sees, so it must save more.
const MIN_TRIGGER_SAVING: f64 = 0.02;
/// A combination is recommended only if it saves this much more than a simpler policy.
const MIN_COMBINATION_FACTOR: f64 = 1.01;
/// Tried for a recommendation, besides each policy alone.
const COMBINATIONS: [&[&str]; 4] = [
    &["auto_cache", "system_breakpoint"],
    &["auto_cache", "ttl_1h"],
    &["system_breakpoint", "ttl_1h"],
    &["auto_cache", "system_breakpoint", "ttl_1h"],
];
/// Tried with each finding's fix.
const FIX_COMBINATIONS: [&[&str]; 3] = [&["ttl_1h"], COMBINATIONS[0], COMBINATIONS[3]];

static APP_COMPARISONS: ReplayCache<AppComparison> = ReplayCache::new();

#[derive(Debug, Serialize, ToSchema)]
pub struct PolicyComparison {
    pub total: SpendSummary,
    /// The calls that were replayed.
    pub calls: i64,
    /// Whether those are only a sample of the period's calls.
    pub sampled: bool,
    /// Calls that keep their real cost under every policy, by reason.
    pub unmodelled: BTreeMap<&'static str, UnmodelledCalls>,
    /// Most expensive first.
    pub apps: Vec<AppComparison>,
    pub trigger_assumptions: Vec<&'static str>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AppComparison {
    pub app: Option<String>,
    pub cost_usd: Usd,
    /// These two are the app's part of the comparison's.
    pub calls: i64,
    pub unmodelled: BTreeMap<&'static str, UnmodelledCalls>,
    /// The error of the unchanged replay, as a fraction of the real cost.
    pub replay_error: Option<f64>,
    /// For `ttl_5m`, `ttl_1h`, `auto_cache`, `system_breakpoint` and `refresh_cache`, in that order.
    pub policies: Vec<PolicyEffect>,
    /// The best breakpoints, TTL and fix, or else refreshes, if that saves more than both its error and 1% of the cost.
    pub recommendation: Option<PolicyEffect>,
    /// Null if no trigger changes the cost, or if the log holds too little.
    pub trigger_curve: Option<TriggerCurve>,
    /// Why `trigger_curve` is null.
    pub trigger_reason: Option<String>,
}

/// The fields are those of a what-if.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct PolicyEffect {
    pub policy: String,
    pub saving_usd: Option<Usd>,
    pub error_usd: Usd,
    pub applies: bool,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TriggerCurve {
    /// The cost with the app's own compactions.
    pub baseline_usd: Usd,
    pub current_trigger: Option<TriggerView>,
    pub points: Vec<CurvePoint>,
    /// The cheapest trigger, if it saves more than both its error and 2% of the baseline.
    pub recommendation: Option<TriggerRecommendation>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TriggerRecommendation {
    pub trigger: u64,
    pub compactions: u64,
    pub saving_usd: Usd,
}

pub async fn compare_policies(
    reader: &mut LedgerReader,
    filter: &Filter,
    sample_size: SampleSize,
) -> Result<PolicyComparison> {
    let mut comparison = PolicyComparison {
        total: get_total(reader, filter).await?.into(),
        calls: 0,
        sampled: false,
        unmodelled: BTreeMap::new(),
        apps: Vec::new(),
        trigger_assumptions: TRIGGER_ASSUMPTIONS.into(),
    };
    for calls in list_app_calls(reader, filter, sample_size).await? {
        let app = load_app_comparison(reader, &calls).await?;
        comparison.calls += app.calls;
        comparison.sampled |= calls.sample_size.is_some();
        for (reason, calls) in &app.unmodelled {
            let total =
                comparison.unmodelled.entry(reason).or_insert_with(|| UnmodelledCalls { calls: 0, ..calls.clone() });
            total.calls += calls.calls;
        }
        comparison.apps.push(app);
    }
    Ok(comparison)
}

async fn load_app_comparison(reader: &mut LedgerReader, calls: &AppCalls) -> Result<AppComparison> {
    let key = compute_cache_key(reader, calls).await?;
    if let Some(comparison) = APP_COMPARISONS.get(key) {
        return Ok(comparison);
    }
    let comparison = compare_app(calls, &load_replay(reader, calls).await?);
    APP_COMPARISONS.insert(key, comparison.clone());
    Ok(comparison)
}

fn build_scenario(names: &[&str]) -> Scenario {
    Scenario::from_names(names).expect("the names are constants")
}

fn compare_app(calls: &AppCalls, replay: &Replay) -> AppComparison {
    let project = |names: &[&str]| {
        let scenario = build_scenario(names);
        let mut projection = Projection::new(&scenario);
        projection.add_app(calls, replay);
        projection.into_result()
    };
    let policies: Vec<_> = Scenario::DEFAULT_NAMES.iter().map(|name| PolicyEffect::from(project(&[name]))).collect();
    let mut combinations = COMBINATIONS.map(|names| PolicyEffect::from(project(names))).to_vec();
    let codes = replay.turns.iter().flat_map(|turn| &turn.findings).map(|finding| finding.category.code);
    for code in codes.filter(|code| code.is_obstacle()).unique() {
        combinations.push(project(&[code.as_str()]).into());
        combinations.extend(FIX_COMBINATIONS.map(|names| project(&[&[code.as_str()], names].concat()).into()));
    }
    let (refreshes, breakpoints): (Vec<_>, Vec<_>) =
        policies.iter().chain(&combinations).partition(|effect| effect.policy == Scenario::REFRESH);
    let cost = replay.period_cost;
    let trigger = project(&["trigger"]);
    AppComparison {
        app: to_optional_label(&calls.app),
        cost_usd: cost,
        calls: trigger.calls,
        unmodelled: trigger.unmodelled.clone(),
        replay_error: compute_ratio((trigger.replayed_usd - cost).abs().0, cost.0),
        recommendation: choose_policy(&breakpoints, cost).or_else(|| choose_policy(&refreshes, cost)),
        policies,
        trigger_reason: trigger.reason.clone(),
        trigger_curve: TriggerCurve::from_whatif(trigger),
    }
}

/// `effects` have the simplest first.
fn choose_policy(effects: &[&PolicyEffect], cost: Usd) -> Option<PolicyEffect> {
    let mut best = None;
    let mut min_saving = cost.scale_by(MIN_RECOMMENDED_SAVING);
    for &effect in effects {
        if let Some(saving) = effect.saving_usd.filter(|saving| *saving > min_saving.max(effect.error_usd)) {
            min_saving = saving.scale_by(MIN_COMBINATION_FACTOR);
            best = Some(effect);
        }
    }
    best.cloned()
}

impl From<WhatIf> for PolicyEffect {
    fn from(result: WhatIf) -> PolicyEffect {
        let WhatIf { policy, saving_usd, error_usd, applies, reason, .. } = result;
        PolicyEffect { policy, saving_usd, error_usd, applies, reason }
    }
}

impl TriggerCurve {
    fn from_whatif(result: WhatIf) -> Option<TriggerCurve> {
        let estimate = result.estimate?;
        let saving_usd = result.saving_usd?;
        let best = estimate.curve.iter().find(|point| point.trigger == estimate.trigger)?;
        let is_significant = saving_usd > result.replayed_usd.scale_by(MIN_TRIGGER_SAVING).max(result.error_usd);
        let recommendation = TriggerRecommendation { trigger: best.trigger, compactions: best.compactions, saving_usd };
        Some(TriggerCurve {
            baseline_usd: result.replayed_usd,
            current_trigger: estimate.current_trigger,
            recommendation: is_significant.then_some(recommendation),
            points: estimate.curve,
        })
    }
}
