//! Assigns rates to a call and its iterations, for both ingest and repricing.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::civil::Date;

use super::catalog::{PriceCatalog, RateSchedule};
use crate::domain::{Assumption, Call, Digest, IterationKind, Platform, PricingTerms, Region, Setting, Tokens, time};

const MAX_CACHED_SCHEDULES: usize = 4096;
/// The assumptions that depend on the catalog. The recorder sets all others.
const PRICING_ASSUMPTIONS: [Assumption; 5] = [
    Assumption::BedrockRegion,
    Assumption::VertexRegion,
    Assumption::LongContextReading,
    Assumption::FastRate,
    Assumption::GovCloudRate,
];

#[derive(Clone)]
pub struct Pricer {
    catalog: Arc<PriceCatalog>,
    schedules: HashMap<ScheduleKey, RateSchedule>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ScheduleKey {
    model: String,
    terms: PricingTerms,
    day: Date,
}

impl Pricer {
    pub fn new(catalog: Arc<PriceCatalog>) -> Pricer {
        Pricer { catalog, schedules: HashMap::default() }
    }

    pub fn get_catalog(&self) -> &PriceCatalog {
        &self.catalog
    }

    /// Derives the call's rates and pricing assumptions from its logged facts and the catalog.
    ///
    /// Of the current rates it reads only the batch, fast, priority and platform terms, so the result does not
    /// depend on an earlier catalog. The exception is a call from format 1, which has no logged model name.
    pub fn price_call(&mut self, call: &mut Call) {
        let day = time::to_utc_date(call.at);
        let alias_region = call.deployment.as_deref().and_then(|name| self.catalog.get_alias_region(name));
        let region = alias_region.unwrap_or(call.logged_region);
        let call_model = self.select_model_name(call).to_owned();
        call.assumptions.retain(|assumption| !PRICING_ASSUMPTIONS.contains(assumption));
        self.price_iterations(call, &call_model, region, day);

        let terms = PricingTerms { region, ..call.rate.terms };
        let schedule = self.get_schedule(ScheduleKey { model: call_model, terms, day });
        call.rate = schedule.select_rate(call.get_top_level_tokens(), call.response.is_aggregate).clone();
        let can_region_affect_price = schedule.has_region_premium || !schedule.is_priced();
        if call.is_region_assumed && alias_region.is_none() && can_region_affect_price && !call.is_failed() {
            let is_vertex = terms.platform == Platform::Vertex;
            call.assumptions.push(if is_vertex { Assumption::VertexRegion } else { Assumption::BedrockRegion });
        }
        call.assumptions.sort();
        call.assumptions.dedup();
        remove_default_effort(call);
    }

    /// Format 1 replaced the logged name by the resolved id, so only the deployment can reveal a wrong alias.
    /// A response with a message id usually named its model, which the alias must not override.
    fn select_model_name<'c>(&self, call: &'c Call) -> &'c str {
        match (&call.logged_model, &call.deployment) {
            (Some(logged_model), _) => logged_model,
            (None, Some(deployment)) if call.message_id.is_none() && self.catalog.has_model(deployment) => deployment,
            (None, _) => &call.rate.model,
        }
    }

    /// Must run before `call.rate` is replaced.
    fn price_iterations(&mut self, call: &mut Call, call_model: &str, region: Region, day: Date) {
        let is_format_1 = call.logged_model.is_none();
        let non_advisor_tokens: Tokens = call
            .iterations
            .iter()
            .filter(|iteration| iteration.kind != IterationKind::AdvisorMessage)
            .map(|iteration| iteration.tokens)
            .sum();
        for iteration in &mut call.iterations {
            let model = match &iteration.logged_model {
                Some(logged_model) => logged_model,
                None if is_format_1 && iteration.rate.model != call.rate.model => &iteration.rate.model,
                None => call_model,
            };
            let key = ScheduleKey { model: model.into(), terms: PricingTerms { region, ..iteration.rate.terms }, day };
            let schedule = self.get_schedule(key);
            iteration.rate = schedule.select_rate(iteration.tokens, call.response.is_aggregate).clone();

            // The API does not document whether the long-context threshold applies to each run or to their sum.
            let is_long_context = iteration.rate.is_long_context;
            let has_other_tier_if_summed = iteration.kind != IterationKind::AdvisorMessage
                && schedule.select_rate(non_advisor_tokens, false).is_long_context != is_long_context;
            let has_unknown_tier = call.response.is_aggregate && schedule.has_long_context_tier();
            if has_other_tier_if_summed || has_unknown_tier || (is_long_context && call.response.is_usage_summed) {
                call.assumptions.push(Assumption::LongContextReading);
            }
            if schedule.is_fast_mode_unpriced || (call.rate.terms.fast && !iteration.is_answer()) {
                call.assumptions.push(Assumption::FastRate);
            }
            if region == Region::GovCloud {
                call.assumptions.push(Assumption::GovCloudRate);
            }
            iteration.is_billed = iteration
                .refusal_category
                .as_ref()
                .is_none_or(|category| self.catalog.is_refusal_billed(category, day));
        }
    }

    fn get_schedule(&mut self, key: ScheduleKey) -> &RateSchedule {
        if self.schedules.len() > MAX_CACHED_SCHEDULES {
            self.schedules.clear();
        }
        self.schedules.entry(key).or_insert_with_key(|key| self.catalog.build_schedule(&key.model, key.terms, key.day))
    }
}

/// An explicit effort that equals the model's default has the same cache key as no effort.
fn remove_default_effort(call: &mut Call) {
    if let Some(prompt) = &mut call.prompt
        && let Some(effort) = prompt.get_setting(Setting::Effort)
        && let Some(default_effort) = &call.rate.traits.default_effort
        // A setting's digest is that of its JSON.
        && effort == Digest::from_bytes(format!("\"{default_effort}\""))
    {
        prompt.settings.retain(|(setting, _)| *setting != Setting::Effort);
    }
}
