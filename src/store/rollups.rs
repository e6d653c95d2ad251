//! The rollup tables: each metric summed by bucket of time, labels, rate and category.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    connection::Row,
    counters::{RowDelta, Totals},
    error::Result,
    filter::{CallFilter, select_label},
    sql::{Sql, get_variant_name, parse_column, parse_list_column, repeat_with_commas, sql, values},
    tags::{EMPTY_TAG_SET_ID, compute_tag_set_id},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::{
    CacheCategory, CacheCounts, CallRecord, CompactionCounts, CompactionKind, Digest, FindingCategory, FindingCounts,
    LabelKey, Metric, Micros, Rate, SpendCounts,
    time::{self, DAY, QUARTER_HOUR},
};

pub(super) const KEY_COLUMNS: [&str; 7] = ["grain", "span", "start", "end_user", "app", "tag_set_id", "rate_id"];
/// Each has four bound values, and SQLite accepts 32,766 in a statement.
const MAX_TERMS_PER_QUERY: usize = 4096;

/// The length of a UTC bucket. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Span {
    Month = 0,
    Day = 1,
    QuarterHour = 2,
}

/// The labels by which rows are kept apart. A query uses the coarsest grain that has its labels.
/// The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Grain {
    App = 0,
    AppAndTags = 1,
    AppTagsAndUser = 2,
}

/// A metric that has a rollup table.
pub trait RollupMetric: Metric {
    const TABLE: &str;
    const CATEGORY_COLUMNS: &[&str];

    fn encode_category(category: &Self::Category) -> Vec<String>;
    fn decode_category(columns: &[String]) -> Result<Self::Category>;
}

/// One bucket to add to a sum (`sign` 1) or to subtract from it (`sign` -1).
#[derive(Clone, Copy, Debug)]
pub struct BucketTerm {
    pub span: Span,
    pub start: Micros,
    pub sign: i64,
    /// Terms with the same value are summed together.
    pub group_time: Micros,
}

pub struct RollupSum<M: Metric> {
    pub group_time: Micros,
    /// The value of each label that the query groups by.
    pub labels: Vec<String>,
    pub rate: Arc<Rate>,
    pub category: M::Category,
    pub counts: M,
}

impl Span {
    pub const LONGEST_FIRST: [Span; 3] = [Span::Month, Span::Day, Span::QuarterHour];

    /// The bucket that contains `at`.
    pub fn get_bucket(self, at: Micros) -> Range<Micros> {
        let length = if self == Span::QuarterHour { QUARTER_HOUR } else { DAY };
        let start = time::round_down(at, length);
        if self != Span::Month {
            return start..start + length;
        }
        let date = time::to_utc_date(at);
        let month_start = start - Micros::from(date.day() - 1) * DAY;
        month_start..month_start + Micros::from(date.days_in_month()) * DAY
    }

    /// The buckets that overlap `range`.
    pub fn iter_buckets(self, range: Range<Micros>) -> impl Iterator<Item = Range<Micros>> {
        let first = (!range.is_empty()).then(|| self.get_bucket(range.start));
        std::iter::successors(first, move |last| (last.end < range.end).then(|| self.get_bucket(last.end)))
    }
}

impl Grain {
    const ALL: [Grain; 3] = [Grain::App, Grain::AppAndTags, Grain::AppTagsAndUser];

    fn from_label(key: &LabelKey) -> Grain {
        match key {
            LabelKey::Tag(_) => Grain::AppAndTags,
            LabelKey::User => Grain::AppTagsAndUser,
            _ => Grain::App,
        }
    }
}

impl RollupMetric for SpendCounts {
    const TABLE: &str = "spend_rollups";
    const CATEGORY_COLUMNS: &[&str] = &[];

    fn encode_category((): &()) -> Vec<String> {
        Vec::new()
    }

    fn decode_category(_: &[String]) -> Result<()> {
        Ok(())
    }
}

impl RollupMetric for CacheCounts {
    const TABLE: &str = "cache_rollups";
    const CATEGORY_COLUMNS: &[&str] = &["outcome", "cause", "placements", "ttls"];

    fn encode_category(category: &CacheCategory) -> Vec<String> {
        vec![
            get_variant_name(category.outcome),
            category.cause.map_or_default(get_variant_name),
            category.placements.iter().map(<&str>::from).join(","),
            category.ttls.iter().join(","),
        ]
    }

    fn decode_category(columns: &[String]) -> Result<CacheCategory> {
        Ok(CacheCategory {
            outcome: parse_column(&columns[0])?,
            cause: if columns[1].is_empty() { None } else { Some(parse_column(&columns[1])?) },
            placements: parse_list_column(&columns[2])?,
            ttls: parse_list_column(&columns[3])?,
        })
    }
}

impl RollupMetric for FindingCounts {
    const TABLE: &str = "finding_rollups";
    const CATEGORY_COLUMNS: &[&str] = &["code", "path"];

    fn encode_category(category: &FindingCategory) -> Vec<String> {
        vec![category.code.as_str().into(), category.path.map_or_default(|path| path.to_string())]
    }

    fn decode_category(columns: &[String]) -> Result<FindingCategory> {
        let path = if columns[1].is_empty() { None } else { Some(parse_column(&columns[1])?) };
        Ok(FindingCategory { code: parse_column(&columns[0])?, path })
    }
}

impl RollupMetric for CompactionCounts {
    const TABLE: &str = "compaction_rollups";
    const CATEGORY_COLUMNS: &[&str] = &["kind"];

    fn encode_category(kind: &CompactionKind) -> Vec<String> {
        vec![get_variant_name(*kind)]
    }

    fn decode_category(columns: &[String]) -> Result<CompactionKind> {
        parse_column(&columns[0])
    }
}

/// The primary key of a row, in its order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RollupKey<Label, Category> {
    grain: Grain,
    span: Span,
    start: Micros,
    user: Label,
    app: Label,
    tag_set_id: i64,
    rate_id: Digest,
    category: Category,
}

/// Changes to one metric, at the finest grain and span. The other rows follow from them.
pub(super) struct RollupDeltas<M: Metric>(HashMap<RollupKey<String, M::Category>, Totals<M>>);

impl<M: Metric> Default for RollupDeltas<M> {
    fn default() -> RollupDeltas<M> {
        RollupDeltas(HashMap::default())
    }
}

impl<M: RollupMetric> RollupDeltas<M> {
    /// Adds the record's contributions for a `sign` of 1, and removes them for -1.
    pub fn add_record(&mut self, record: &CallRecord, sign: i64) {
        let labels = &record.call.labels;
        M::visit_contributions(record, &mut |rate, category, counts| {
            let key = RollupKey {
                grain: Grain::AppTagsAndUser,
                span: Span::QuarterHour,
                start: time::round_down(record.call.at, QUARTER_HOUR),
                user: labels.user.clone(),
                app: labels.app.clone(),
                tag_set_id: compute_tag_set_id(&labels.tags),
                rate_id: rate.id,
                category,
            };
            *self.0.entry(key).or_default() += Totals::from_contribution(counts, sign);
        });
    }

    /// The changes to every grain and span, in key order.
    pub fn to_row_deltas(&self) -> Vec<RowDelta<M>> {
        let mut rows = HashMap::<_, Totals<M>>::default();
        for (finest, totals) in self.0.iter().filter(|(_, totals)| !totals.is_zero()) {
            for span in Span::LONGEST_FIRST {
                let start = span.get_bucket(finest.start).start;
                for grain in Grain::ALL {
                    let key = RollupKey {
                        grain,
                        span,
                        start,
                        user: if grain == Grain::AppTagsAndUser { finest.user.as_str() } else { "" },
                        app: finest.app.as_str(),
                        tag_set_id: if grain == Grain::App { EMPTY_TAG_SET_ID } else { finest.tag_set_id },
                        rate_id: finest.rate_id,
                        category: &finest.category,
                    };
                    *rows.entry(key).or_default() += *totals;
                }
            }
        }
        let changed_rows = rows.iter().filter(|(_, totals)| !totals.is_zero());
        let to_delta = |(key, totals): (&RollupKey<&str, &M::Category>, &Totals<M>)| {
            let mut key_values =
                values![key.grain as i64, key.span as i64, key.start, key.user, key.app, key.tag_set_id, key.rate_id];
            key_values.extend(M::encode_category(key.category).into_iter().map(Into::into));
            RowDelta { key: key_values, totals: *totals }
        };
        changed_rows.sorted_unstable_by_key(|(key, _)| *key).map(to_delta).collect()
    }
}

/// The conditions that select the rows of the coarsest grain with the labels of `filter` and `group_keys`.
pub(super) fn build_grain_conditions(filter: &CallFilter, group_keys: &[LabelKey]) -> Sql {
    let keys = filter.labels.iter().map(|label| &label.key).chain(group_keys);
    let grain = keys.map(Grain::from_label).max().unwrap_or(Grain::App);
    let mut conditions = sql!("c.grain = ?", grain as i64);
    if grain != Grain::AppTagsAndUser {
        conditions.append(sql!(" AND c.end_user = ''"));
    }
    conditions.append(filter.build_rollup_conditions());
    conditions
}

impl WriteTransaction {
    pub(super) async fn update_rollups<M: RollupMetric>(&mut self, deltas: RollupDeltas<M>) -> Result<()> {
        let key_columns = [&KEY_COLUMNS[..], M::CATEGORY_COLUMNS].concat();
        let row_deltas = deltas.to_row_deltas();
        drop(deltas);
        self.inner.add_to_counters(M::TABLE, &key_columns, row_deltas).await
    }

    /// Every call contributes to `spend_rollups`, so a tag set without a row there is unused.
    pub(super) async fn delete_unused_tag_sets(&mut self) -> Result<()> {
        let text = "DELETE FROM tags WHERE tag_set_id IN \
            (SELECT tag_set_id FROM tags EXCEPT SELECT tag_set_id FROM spend_rollups WHERE grain = ? AND span = ?)";
        self.inner.execute(sql!(text, Grain::AppAndTags as i64, Span::Month as i64)).await.map(drop)
    }
}

impl ReadTransaction {
    /// Sums `terms` by their group time, `group_keys`, rate and category. It ignores `filter.time`.
    /// Rollups have no conversations, so neither `filter` nor `group_keys` may refer to them.
    pub async fn sum_rollups<M: RollupMetric>(
        &mut self,
        filter: &CallFilter,
        terms: &[BucketTerm],
        group_keys: &[LabelKey],
    ) -> Result<Vec<RollupSum<M>>> {
        struct SumRow<M> {
            group_time: Micros,
            rate_id: i64,
            texts: Vec<String>,
            totals: Totals<M>,
        }
        let text_count = group_keys.len() + M::CATEGORY_COLUMNS.len();
        let read_row = |row: &Row| {
            Ok(SumRow {
                group_time: row.get_integer(0)?,
                rate_id: row.get_integer(1)?,
                texts: (2..2 + text_count).map(|index| row.get_text(index)).try_collect()?,
                totals: Totals::<M>::from_row(row, 2 + text_count)?,
            })
        };
        let queries = terms.chunks(MAX_TERMS_PER_QUERY).map(|terms| build_sum_query::<M>(filter, terms, group_keys));
        let rows = self.inner.map_rows(queries.collect(), read_row).await?;
        let rates = self.load_rates(rows.iter().map(|row| row.rate_id).collect()).await?;
        let mut sums = Vec::with_capacity(rows.len());
        for mut row in rows {
            let category = M::decode_category(&row.texts[group_keys.len()..])?;
            row.texts.truncate(group_keys.len());
            let rate = rates.get(row.rate_id)?;
            sums.push(RollupSum {
                group_time: row.group_time,
                labels: row.texts,
                rate,
                category,
                counts: row.totals.counters,
            });
        }
        Ok(sums)
    }

    /// The start of each UTC day that overlaps `range` and has a call, in order.
    pub async fn list_days_with_calls(&mut self, range: &Range<Micros>) -> Result<Vec<Micros>> {
        let query = sql!(
            "SELECT DISTINCT start FROM spend_rollups WHERE grain = ? AND span = ? AND start >= ? AND start < ? ORDER BY start",
            Grain::App as i64,
            Span::Day as i64,
            time::round_down(range.start, DAY),
            range.end
        );
        Ok(self.inner.fetch_all(query).await?.into_iter().map(|(start,)| start).collect())
    }

    /// The names of the tags that calls matching `filter` have at any time, in order.
    pub async fn list_tag_names(&mut self, filter: &CallFilter, limit: usize) -> Result<Vec<String>> {
        let mut query = sql!(
            "SELECT DISTINCT name FROM tags WHERE tag_set_id IN (SELECT c.tag_set_id FROM spend_rollups c WHERE c.span = ? AND ",
            Span::Month as i64
        );
        query.append(build_grain_conditions(filter, &[LabelKey::Tag(String::new())]));
        query.append(sql!(") ORDER BY name LIMIT ?", limit as i64));
        Ok(self.inner.fetch_all(query).await?.into_iter().map(|(name,)| name).collect())
    }

    /// Whether any call that matches `filter` has a user, at any time.
    pub async fn has_users(&mut self, filter: &CallFilter) -> Result<bool> {
        let mut query =
            sql!("SELECT c.start FROM spend_rollups c WHERE c.span = ? AND c.end_user <> '' AND ", Span::Month as i64);
        query.append(build_grain_conditions(filter, &[LabelKey::User]));
        query.append(sql!(" LIMIT 1"));
        Ok(self.inner.fetch_integer(query).await?.is_some())
    }
}

/// The result has the group time, the rate id, the labels, the category and the counters.
fn build_sum_query<M: RollupMetric>(filter: &CallFilter, terms: &[BucketTerm], group_keys: &[LabelKey]) -> Sql {
    let term_rows = repeat_with_commas("(?,?,?,?)", terms.len());
    let mut query = sql!(format!("WITH terms (span, start, sign, group_time) AS (VALUES {term_rows}) "));
    for term in terms {
        query.values.extend(values![term.span as i64, term.start, term.sign, term.group_time]);
    }
    query.append(sql!("SELECT b.group_time, c.rate_id"));
    for key in group_keys {
        query.append(sql!(", "));
        query.append(select_label(key));
    }
    for column in M::CATEGORY_COLUMNS {
        query.append(sql!(format!(", c.{column}")));
    }
    let sums = Totals::<M>::build_sum_columns("b.sign * ");
    let table = M::TABLE;
    query.append(sql!(format!(
        ", {sums} FROM terms b CROSS JOIN {table} c WHERE c.span = b.span AND c.start = b.start AND "
    )));
    query.append(build_grain_conditions(filter, group_keys));
    let group_column_count = 2 + group_keys.len() + M::CATEGORY_COLUMNS.len();
    query.append(sql!(format!(" GROUP BY {}", (1..=group_column_count).join(", "))));
    query
}
