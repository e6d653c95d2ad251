//! The parameters of a what-if, and the policies that they stand for.

use itertools::Itertools;

use super::{error::InvalidParameter, params::Params};
use crate::{
    analysis::{CachePolicy, CompactionPolicy, MAX_REFRESH_COUNT, Policy, Replay, TRIGGERS},
    domain::FindingCode,
};

const TRIGGER: &str = "trigger";
const REFRESH: &str = "refresh_cache";
const NO_COMPACTION: &str = "no_compaction";
const CACHE_POLICIES: [(&str, CachePolicy); 5] = [
    ("ttl_5m", CachePolicy::FIVE_MINUTES),
    ("ttl_1h", CachePolicy::ONE_HOUR),
    ("auto_cache", CachePolicy::AUTOMATIC),
    ("system_breakpoint", CachePolicy::SYSTEM),
    ("unchanged", CachePolicy::UNCHANGED),
];
const CONFLICTS: [[&str; 2]; 2] = [["ttl_5m", "ttl_1h"], [TRIGGER, NO_COMPACTION]];

/// One or more changes to simulate together.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    names: Vec<String>,
    base: Policy,
    /// Findings of these codes are fixed, at every path.
    fix_codes: Vec<FindingCode>,
    /// Without a value, the cheapest on the curve is chosen.
    pub trigger: Option<u64>,
    /// Without a value, the cheapest number is chosen.
    refresh_count: Option<u32>,
}

/// A scenario with its trigger and number of refreshes decided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variant {
    pub trigger: Option<u64>,
    pub refresh_count: u32,
}

impl Scenario {
    pub const REFRESH: &str = REFRESH;
    /// The policies that are compared when none is named.
    pub const DEFAULT_NAMES: [&str; 5] = ["ttl_5m", "ttl_1h", "auto_cache", "system_breakpoint", REFRESH];
    pub const EXPECTED_NAMES: &str = "ttl_5m, ttl_1h, auto_cache, system_breakpoint, refresh_cache, trigger, \
        no_compaction, or the code of a finding such as system_changed";

    pub fn parse(params: &Params) -> Result<Scenario, InvalidParameter> {
        let trigger = params.parse_value::<u64>("trigger", "a number of tokens")?;
        if trigger.is_some_and(|trigger| trigger < TRIGGERS[0]) {
            return Err(InvalidParameter(format!("`trigger` must be at least {}, the API's minimum", TRIGGERS[0])));
        }
        let refresh_count = params.parse_value::<u32>("refreshes", "a number")?;
        if refresh_count.is_some_and(|count| !(1..=MAX_REFRESH_COUNT).contains(&count)) {
            return Err(InvalidParameter(format!("`refreshes` must be from 1 to {MAX_REFRESH_COUNT}")));
        }
        let implied_names = trigger.map(|_| TRIGGER).into_iter().chain(refresh_count.map(|_| REFRESH));
        let names: Vec<_> = params.iter_list_items("policy").chain(implied_names).unique().collect();
        Ok(Scenario { trigger, refresh_count, ..Scenario::from_names(&names)? })
    }

    pub fn from_names(names: &[&str]) -> Result<Scenario, InvalidParameter> {
        if names.is_empty() {
            return Err(InvalidParameter(format!("`policy` is missing; give {}", Scenario::EXPECTED_NAMES)));
        }
        if let Some([first, second]) = CONFLICTS.iter().find(|pair| pair.iter().all(|name| names.contains(name))) {
            return Err(InvalidParameter(format!("`policy` cannot be both {first} and {second}")));
        }
        let mut scenario = Scenario { names: names.iter().map(ToString::to_string).collect(), ..Scenario::default() };
        for &name in names {
            if let Some((_, cache)) = CACHE_POLICIES.iter().find(|(known, _)| *known == name) {
                scenario.base.cache = scenario.base.cache.combine_with(*cache);
            } else if name == NO_COMPACTION {
                scenario.base.compaction = CompactionPolicy::Never;
            } else if let Some(code) = name.parse().ok().filter(|code: &FindingCode| code.is_obstacle()) {
                scenario.fix_codes.push(code);
            } else if name != TRIGGER && name != REFRESH {
                return Err(InvalidParameter(format!(
                    "`policy` is `{name}`, but must be {}",
                    Scenario::EXPECTED_NAMES
                )));
            }
        }
        Ok(scenario)
    }

    /// Such as `auto_cache,ttl_1h`.
    pub fn get_name(&self) -> String {
        self.names.join(",")
    }

    pub fn has_trigger(&self) -> bool {
        self.names.iter().any(|name| name == TRIGGER)
    }

    /// By number of refreshes, then by trigger, both ascending.
    pub fn list_variants(&self) -> Vec<Variant> {
        let refresh_counts = match self.refresh_count {
            Some(count) => count..=count,
            None if self.names.iter().any(|name| name == REFRESH) => 1..=MAX_REFRESH_COUNT,
            None => 0..=0,
        };
        let mut triggers = vec![None];
        if self.has_trigger() {
            triggers = TRIGGERS.into_iter().chain(self.trigger).sorted_unstable().dedup().map(Some).collect();
        }
        refresh_counts
            .cartesian_product(triggers)
            .map(|(refresh_count, trigger)| Variant { trigger, refresh_count })
            .collect()
    }

    pub fn build_policy(&self, variant: Variant, replay: &Replay) -> Policy {
        let mut policy = Policy { refresh_count: variant.refresh_count, ..self.base.clone() };
        if let Some(trigger) = variant.trigger {
            policy.compaction = CompactionPolicy::Trigger(trigger);
        }
        if !self.fix_codes.is_empty() {
            let categories = replay.turns.iter().flat_map(|turn| &turn.findings).map(|finding| finding.category);
            policy.fixes = categories.filter(|category| self.fix_codes.contains(&category.code)).unique().collect();
        }
        policy
    }

    /// Why the scenario changes the cost of no call.
    pub fn explain_no_effect(&self) -> String {
        let explain = |name: &String| {
            match name.as_str() {
            "ttl_5m" => "No call writes to the cache for one hour.".into(),
            "ttl_1h" => "No call writes to the cache for five minutes. Without breakpoints, combine it with `auto_cache` or `system_breakpoint`.".into(),
            "auto_cache" => "The calls already cache to the end of their prompts, or are too short to be cached.".into(),
            "system_breakpoint" => "The tools and system prompt are already read where they can be, or are too short to be cached.".into(),
            REFRESH => "No call has a five-minute entry that its client could refresh and does not.".into(),
            TRIGGER => "No conversation reaches the trigger on a model that has compaction.".into(),
            NO_COMPACTION => "Nothing was compacted.".into(),
            "unchanged" => "Nothing is changed.".into(),
            code => format!("Fixing `{code}` alone lets no call read more."),
        }
        };
        format!("This does not apply. {}", self.names.iter().map(explain).collect::<Vec<String>>().join(" "))
    }
}
