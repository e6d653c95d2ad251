//! What each call contributes to totals. Rollups store these contributions summed, and queries that
//! read calls sum the same contributions, so the two cannot disagree.

use std::{collections::BTreeSet, fmt::Debug, hash::Hash, ops::AddAssign, sync::Arc};

use super::{
    Analysis, CacheOutcome, Call, CallRecord, CallStatus, CompactionKind, Confidence, FindingCategory, IterationKind,
    LogFormat, MissCause, Placement, Rate, Tokens, Ttl, Usd,
};

/// A struct of counts and amounts that are summed field by field.
pub trait Counters: Copy + Debug + Default + PartialEq + AddAssign + Send + Sync + 'static {
    /// The field names, which are also the column names.
    const COUNT_NAMES: &[&str];
    const AMOUNT_NAMES: &[&str];

    fn iter_counts(&self) -> impl Iterator<Item = i64>;
    fn iter_amounts(&self) -> impl Iterator<Item = Usd>;
    /// Takes the fields in the order of the names.
    fn from_fields(counts: impl Iterator<Item = i64>, amounts: impl Iterator<Item = Usd>) -> Self;

    fn multiply_by(self, factor: i64) -> Self {
        let counts = self.iter_counts().map(|count| count * factor);
        let amounts = self.iter_amounts().map(|amount| amount.multiply_by(factor));
        Self::from_fields(counts, amounts)
    }
}

/// Counters that calls contribute to, by rate and by category.
pub trait Metric: Counters {
    type Category: Clone + Debug + Ord + Hash + Send + Sync;

    /// Calls `add` with each contribution of `record`.
    fn visit_contributions(record: &CallRecord, add: &mut impl FnMut(&Arc<Rate>, Self::Category, Self));
}

macro_rules! define_counters {
    (
        $(#[$doc:meta])* $name:ident {
            counts: [$($(#[$count_doc:meta])* $count:ident),* $(,)?],
            amounts: [$($(#[$amount_doc:meta])* $amount:ident),* $(,)?] $(,)?
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign)]
        pub struct $name {
            $($(#[$count_doc])* pub $count: i64,)*
            $($(#[$amount_doc])* pub $amount: Usd,)*
        }

        impl Counters for $name {
            const COUNT_NAMES: &[&str] = &[$(stringify!($count)),*];
            const AMOUNT_NAMES: &[&str] = &[$(stringify!($amount)),*];

            fn iter_counts(&self) -> impl Iterator<Item = i64> {
                [$(self.$count),*].into_iter()
            }

            fn iter_amounts(&self) -> impl Iterator<Item = Usd> {
                [$(self.$amount),*].into_iter()
            }

            #[allow(unused_mut, unused_variables, reason = "a struct can have no amounts")]
            fn from_fields(mut counts: impl Iterator<Item = i64>, mut amounts: impl Iterator<Item = Usd>) -> $name {
                $name {
                    $($count: counts.next().unwrap_or_default(),)*
                    $($amount: amounts.next().unwrap_or_default(),)*
                }
            }
        }
    };
}

define_counters! {
    /// Billed quantities at one rate. Costs are computed from their sums.
    SpendCounts {
        counts: [
            calls,
            input_tokens,
            cache_write_5m_tokens,
            cache_write_1h_tokens,
            cache_read_tokens,
            output_tokens,
            web_searches,
            /// Each hidden count is the billed count less the count in the top-level `usage`.
            hidden_input_tokens,
            hidden_cache_write_5m_tokens,
            hidden_cache_write_1h_tokens,
            hidden_cache_read_tokens,
            hidden_output_tokens,
            compactions,
            failed_calls,
            incomplete_calls,
            assumed_calls,
            unpriced_calls,
            transcript_calls,
        ],
        amounts: [],
    }
}

define_counters! {
    /// The calls that asked for caching or should have. Token counts exclude advisor iterations.
    CacheCounts {
        counts: [calls, prompt_tokens, read_tokens, missed_tokens],
        amounts: [
            cost,
            miss_cost,
            /// What first uses paid above the price of uncached input.
            write_premium,
        ],
    }
}

define_counters! {
    FindingCounts { counts: [calls], amounts: [miss_cost] }
}

define_counters! {
    CompactionCounts {
        counts: [
            compactions,
            /// Compactions after which a turn reached the break-even point.
            break_even_count,
            turns_to_break_even,
            /// Compactions that were not the first of their conversation.
            interval_count,
            interval_turns,
            interval_tokens,
        ],
        amounts: [summary_cost, cache_rebuild_cost, saved],
    }
}

define_counters! {
    /// The figures by which conversations are listed.
    ConversationCounts {
        counts: [
            calls,
            prompt_tokens,
            read_tokens,
            /// By the API or by the client.
            compactions,
            /// Calls that are unpriced or incomplete.
            uncertain_calls,
        ],
        amounts: [cost, avoidable],
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CacheCategory {
    pub outcome: CacheOutcome,
    pub cause: Option<MissCause>,
    /// The placements of the request's breakpoints. Empty when the log has no request.
    pub placements: BTreeSet<Placement>,
    pub ttls: BTreeSet<Ttl>,
}

impl SpendCounts {
    /// In the order of [`TokenClass::ALL`](super::TokenClass::ALL).
    pub fn get_tokens(&self) -> [i64; 5] {
        [
            self.input_tokens,
            self.cache_write_5m_tokens,
            self.cache_write_1h_tokens,
            self.cache_read_tokens,
            self.output_tokens,
        ]
    }

    /// In the same order.
    pub fn get_hidden_tokens(&self) -> [i64; 5] {
        [
            self.hidden_input_tokens,
            self.hidden_cache_write_5m_tokens,
            self.hidden_cache_write_1h_tokens,
            self.hidden_cache_read_tokens,
            self.hidden_output_tokens,
        ]
    }

    fn from_tokens(billed: Tokens, top_level: Tokens) -> SpendCounts {
        let subtract = |billed: u64, top_level: u64| billed.cast_signed() - top_level.cast_signed();
        SpendCounts {
            input_tokens: billed.input.cast_signed(),
            cache_write_5m_tokens: billed.write_5m.cast_signed(),
            cache_write_1h_tokens: billed.write_1h.cast_signed(),
            cache_read_tokens: billed.read.cast_signed(),
            output_tokens: billed.output.cast_signed(),
            hidden_input_tokens: subtract(billed.input, top_level.input),
            hidden_cache_write_5m_tokens: subtract(billed.write_5m, top_level.write_5m),
            hidden_cache_write_1h_tokens: subtract(billed.write_1h, top_level.write_1h),
            hidden_cache_read_tokens: subtract(billed.read, top_level.read),
            hidden_output_tokens: subtract(billed.output, top_level.output),
            ..SpendCounts::default()
        }
    }
}

/// Tokens count at the rate of their iteration. The call counts once, at the rate of the model that answered.
impl Metric for SpendCounts {
    type Category = ();

    fn visit_contributions(record: &CallRecord, add: &mut impl FnMut(&Arc<Rate>, (), SpendCounts)) {
        let call = &record.call;
        let mut at_call_rate = SpendCounts {
            calls: call.is_api_call().into(),
            web_searches: call.web_searches.cast_signed(),
            failed_calls: call.is_failed().into(),
            incomplete_calls: (call.status == CallStatus::Truncated).into(),
            assumed_calls: (call.get_confidence() == Confidence::Assumed).into(),
            transcript_calls: (call.format == LogFormat::Transcript && call.is_api_call()).into(),
            ..SpendCounts::from_tokens(Tokens::default(), call.get_top_level_tokens())
        };
        let mut is_counted_as_unpriced = false;
        for iteration in call.iter_billed_iterations() {
            let counts = SpendCounts {
                compactions: (iteration.kind == IterationKind::Compaction).into(),
                unpriced_calls: (iteration.is_unpriced() && !is_counted_as_unpriced).into(),
                ..SpendCounts::from_tokens(iteration.tokens, Tokens::default())
            };
            is_counted_as_unpriced |= iteration.is_unpriced();
            if iteration.rate.id == call.rate.id {
                at_call_rate += counts;
            } else {
                add(&iteration.rate, (), counts);
            }
        }
        add(&call.rate, (), at_call_rate);
    }
}

impl Analysis {
    /// Whether the call asked for caching or should have, and so counts in [`CacheCounts`].
    pub fn is_cache_relevant(&self) -> bool {
        self.verdict.outcome != CacheOutcome::Off
            || self.verdict.cause.is_some_and(|cause| cause != MissCause::FirstUse)
    }

    fn get_cache_category(&self, call: &Call) -> CacheCategory {
        let breakpoints = call.prompt.iter().flat_map(|prompt| prompt.iter_breakpoints());
        let (placements, mut ttls): (BTreeSet<_>, BTreeSet<_>) = breakpoints.unzip();
        if ttls.is_empty() && self.verdict.outcome != CacheOutcome::Off {
            ttls.insert(self.state.ttl);
        }
        CacheCategory { outcome: self.verdict.outcome, cause: self.verdict.cause, placements, ttls }
    }
}

impl Metric for CacheCounts {
    type Category = CacheCategory;

    fn visit_contributions(record: &CallRecord, add: &mut impl FnMut(&Arc<Rate>, CacheCategory, CacheCounts)) {
        let Some(analysis) = record.analysis.as_ref().filter(|analysis| analysis.is_cache_relevant()) else { return };
        let call = &record.call;
        let mut counts = CacheCounts {
            calls: 1,
            cost: call.compute_cost(),
            missed_tokens: analysis.verdict.missed_tokens.cast_signed(),
            miss_cost: analysis.verdict.miss_cost,
            ..CacheCounts::default()
        };
        for iteration in call.iter_billed_iterations().filter(|other| other.kind != IterationKind::AdvisorMessage) {
            counts.prompt_tokens += iteration.tokens.sum_prompt().cast_signed();
            counts.read_tokens += iteration.tokens.read.cast_signed();
            if analysis.verdict.cause == Some(MissCause::FirstUse) {
                counts.write_premium += iteration.rate.get_contract_prices().compute_write_premium(iteration.tokens);
            }
        }
        add(&call.rate, analysis.get_cache_category(call), counts);
    }
}

impl Metric for FindingCounts {
    type Category = FindingCategory;

    fn visit_contributions(record: &CallRecord, add: &mut impl FnMut(&Arc<Rate>, FindingCategory, FindingCounts)) {
        for finding in record.get_findings() {
            add(&record.call.rate, finding.category, FindingCounts { calls: 1, miss_cost: finding.miss_cost });
        }
    }
}

impl Metric for CompactionCounts {
    type Category = CompactionKind;

    fn visit_contributions(record: &CallRecord, add: &mut impl FnMut(&Arc<Rate>, CompactionKind, CompactionCounts)) {
        let Some(analysis) = &record.analysis else { return };
        for compaction in &analysis.compactions {
            let interval = compaction.interval.unwrap_or_default();
            let counts = CompactionCounts {
                compactions: 1,
                summary_cost: compaction.summary_cost,
                interval_count: compaction.interval.is_some().into(),
                interval_turns: interval.turns.into(),
                interval_tokens: interval.tokens.cast_signed(),
                ..CompactionCounts::default()
            };
            add(&record.call.rate, compaction.kind, counts);
        }
        for payback in &analysis.paybacks {
            let mut counts = CompactionCounts {
                saved: payback.saved,
                cache_rebuild_cost: payback.start.map_or(Usd::ZERO, |start| start.cache_rebuild_cost),
                ..CompactionCounts::default()
            };
            for balance in payback.balances.iter().filter(|balance| balance.has_broken_even()) {
                counts.break_even_count += 1;
                counts.turns_to_break_even += i64::from(balance.turn);
            }
            add(&record.call.rate, payback.kind, counts);
        }
    }
}

/// Split between rates as [`SpendCounts`] is, so that both agree under a model filter.
impl Metric for ConversationCounts {
    type Category = ();

    fn visit_contributions(record: &CallRecord, add: &mut impl FnMut(&Arc<Rate>, (), ConversationCounts)) {
        let call = &record.call;
        let mut at_call_rate = ConversationCounts {
            calls: call.is_api_call().into(),
            compactions: call.is_boundary().into(),
            uncertain_calls: matches!(call.get_confidence(), Confidence::Unpriced | Confidence::Incomplete).into(),
            cost: call.compute_search_cost(),
            avoidable: record.sum_avoidable(),
            ..ConversationCounts::default()
        };
        for iteration in call.iter_billed_iterations() {
            let counts = ConversationCounts {
                prompt_tokens: iteration.tokens.sum_prompt().cast_signed(),
                read_tokens: iteration.tokens.read.cast_signed(),
                compactions: (iteration.kind == IterationKind::Compaction).into(),
                cost: iteration.compute_cost(),
                ..ConversationCounts::default()
            };
            if iteration.rate.id == call.rate.id {
                at_call_rate += counts;
            } else {
                add(&iteration.rate, (), counts);
            }
        }
        add(&call.rate, (), at_call_rate);
    }
}
