//! Compares the totals of each month and rate in format 1's rollups with those of the migrated calls.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{
    convert::{RatesByOldId, decode_body, find_rate},
    types::{RollupBody, Topic},
};
use crate::{
    domain::{Digest, Micros, Rate, SpendCounts, time},
    store::{
        error::Result,
        filter::CallFilter,
        rollups::{BucketTerm, Span},
        sql::sql,
        transaction::ReadTransaction,
    },
};

/// In the order of format 1's counts.
const QUANTITY_NAMES: [&str; 7] = [
    "calls",
    "input tokens",
    "output tokens",
    "cache read tokens",
    "5m cache write tokens",
    "1h cache write tokens",
    "web searches",
];

/// The totals of one month and rate, in the order of [`QUANTITY_NAMES`].
struct MonthTotals {
    rate: Arc<Rate>,
    before: [i128; QUANTITY_NAMES.len()],
    after: [i128; QUANTITY_NAMES.len()],
}

#[derive(Default)]
struct Comparison(BTreeMap<(Micros, Digest), MonthTotals>);

impl Comparison {
    fn get_totals(&mut self, month_start: Micros, rate: Arc<Rate>) -> &mut MonthTotals {
        self.0.entry((month_start, rate.id)).or_insert(MonthTotals {
            rate,
            before: Default::default(),
            after: Default::default(),
        })
    }
}

/// Describes the first total that differs, if one does.
pub async fn find_total_mismatch(read: &mut ReadTransaction, rates: &RatesByOldId) -> Result<Option<String>> {
    let mut comparison = Comparison::default();
    // The rows for all calls and for months. `start` is in quarter-hours.
    let query = sql!("SELECT start, body FROM rollups WHERE owner = '' AND span = 0");
    for (start, body) in read.inner.fetch_all::<(i64, Vec<u8>)>(query).await? {
        let cells = decode_body::<RollupBody>("rollups", start, &body)?.cells;
        for cell in cells.into_iter().filter(|cell| matches!(cell.topic, Topic::Spend)) {
            let totals = comparison.get_totals(start * time::QUARTER_HOUR, find_rate(rates, cell.rate_id)?);
            add_quantities(&mut totals.before, cell.counts);
        }
    }

    let days = read.list_days_with_calls(&time::ALL_TIME).await?;
    let month_starts = days.into_iter().map(|day| Span::Month.get_bucket(day).start).dedup();
    let terms: Vec<_> =
        month_starts.map(|start| BucketTerm { span: Span::Month, start, sign: 1, group_time: start }).collect();
    for sum in read.sum_rollups::<SpendCounts>(&CallFilter::default(), &terms, &[]).await? {
        let counts = sum.counts;
        let quantities = [
            counts.calls,
            counts.input_tokens,
            counts.output_tokens,
            counts.cache_read_tokens,
            counts.cache_write_5m_tokens,
            counts.cache_write_1h_tokens,
            counts.web_searches,
        ];
        add_quantities(&mut comparison.get_totals(sum.group_time, sum.rate).after, quantities.map(i128::from));
    }

    for ((month_start, _), MonthTotals { rate, before, after }) in &comparison.0 {
        if let Some(index) = (0..QUANTITY_NAMES.len()).find(|index| before[*index] != after[*index]) {
            return Ok(Some(format!(
                "for {} and {} ({}), the stored totals have {} {}, but the calls have {}",
                time::to_utc_date(*month_start).strftime("%Y-%m"),
                rate.model,
                rate.describe_terms(),
                before[index],
                QUANTITY_NAMES[index],
                after[index],
            )));
        }
    }
    Ok(None)
}

fn add_quantities(sums: &mut [i128], quantities: impl IntoIterator<Item = i128>) {
    for (sum, quantity) in sums.iter_mut().zip(quantities) {
        *sum += quantity;
    }
}
