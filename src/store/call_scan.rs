//! Reads the calls that match a filter, in time order and a page at a time.

use std::{collections::VecDeque, ops::Range};

use super::{
    call_rows::StoredCall,
    calls::select_calls,
    error::Result,
    filter::{CallFilter, CallKind},
    rollups::{Span, build_grain_conditions},
    sql::{Sql, sql},
    transaction::ReadTransaction,
};
use crate::domain::{
    CallPosition, FindingCode, LabelKey, Micros,
    time::{self, QUARTER_HOUR},
};

/// How many quarter-hours with matching calls one query looks up.
const BUCKETS_PER_LOOKUP: usize = 96;

/// The keys of a call, which are much cheaper to read than the call.
#[derive(Clone, Copy, Debug, sqlx::FromRow)]
pub struct CallReference {
    pub at: Micros,
    rank: i64,
    pub conversation_id: Option<i64>,
}

/// It holds no transaction, so each page can be read in another one.
pub struct CallScan {
    /// `filter.time` is the part of the period that `ranges` has not yet been filled from.
    filter: CallFilter,
    is_newest_first: bool,
    /// The last position that was returned.
    cursor: Option<CallPosition>,
    /// The time ranges to read next, in scan order.
    ranges: VecDeque<Range<Micros>>,
}

impl CallScan {
    pub fn new(filter: CallFilter) -> CallScan {
        CallScan { filter, is_newest_first: false, cursor: None, ranges: VecDeque::new() }
    }

    pub fn with_newest_first(self, is_newest_first: bool) -> CallScan {
        CallScan { is_newest_first, ..self }
    }

    /// Starts after `cursor`, in the scan's direction.
    pub fn with_cursor(self, cursor: Option<CallPosition>) -> CallScan {
        CallScan { cursor, ..self }
    }

    /// The next `limit` calls, boundaries and totals; fewer only at the end.
    pub async fn fetch_calls(&mut self, read: &mut ReadTransaction, limit: usize) -> Result<Vec<StoredCall>> {
        let mut calls = Vec::new();
        while let Some(query) = self.build_next_query(read, select_calls("calls c"), limit - calls.len()).await? {
            let page = read.load_calls(vec![query]).await?;
            let last_position = page.last().map(|last| last.record.position);
            calls.extend(page);
            self.advance(last_position, calls.len() < limit);
        }
        Ok(calls)
    }

    /// As [`CallScan::fetch_calls`], for the keys alone.
    pub async fn fetch_references(&mut self, read: &mut ReadTransaction, limit: usize) -> Result<Vec<CallReference>> {
        const SELECT: &str = "SELECT c.at, c.rank, c.conversation_id FROM calls c";
        let mut references = Vec::new();
        while let Some(query) = self.build_next_query(read, SELECT.into(), limit - references.len()).await? {
            let page: Vec<CallReference> = read.inner.fetch_all(query).await?;
            let last_position = page.last().map(|last| CallPosition { at: last.at, rank: last.rank });
            references.extend(page);
            self.advance(last_position, references.len() < limit);
        }
        Ok(references)
    }

    fn advance(&mut self, last_position: Option<CallPosition>, is_range_exhausted: bool) {
        self.cursor = last_position.or(self.cursor);
        if is_range_exhausted {
            self.ranges.pop_front();
        }
    }

    /// The part of `range` that is not behind the cursor.
    fn clip_to_cursor(&self, range: &Range<Micros>) -> Range<Micros> {
        match self.cursor {
            Some(cursor) if self.is_newest_first => range.start..range.end.min(cursor.at + 1),
            Some(cursor) => range.start.max(cursor.at)..range.end,
            None => range.clone(),
        }
    }

    /// `None` when `limit` is 0 or the scan has ended.
    async fn build_next_query(
        &mut self,
        read: &mut ReadTransaction,
        select: String,
        limit: usize,
    ) -> Result<Option<Sql>> {
        if limit == 0 {
            return Ok(None);
        }
        if self.ranges.is_empty() {
            self.find_next_ranges(read).await?;
        }
        let Some(range) = self.ranges.front() else { return Ok(None) };
        let mut query = sql!(select + " WHERE true");
        query.append(CallFilter { time: self.clip_to_cursor(range), ..self.filter.clone() }.build_call_conditions());
        if let Some(cursor) = self.cursor {
            let operator = if self.is_newest_first { "<" } else { ">" };
            query.append(sql!(format!(" AND (c.at <> ? OR c.rank {operator} ?)"), cursor.at, cursor.rank));
        }
        let direction = self.get_direction();
        query.append(sql!(format!(" ORDER BY c.at {direction}, c.rank {direction} LIMIT ?"), limit as i64));
        Ok(Some(query))
    }

    fn get_direction(&self) -> &'static str {
        if self.is_newest_first { "DESC" } else { "ASC" }
    }

    /// `calls` has no index on tags, models or kinds. For those, the rollups give the quarter-hours that
    /// have a match, so that a rare match does not cost a scan of the whole period.
    async fn find_next_ranges(&mut self, read: &mut ReadTransaction) -> Result<()> {
        let remaining = self.clip_to_cursor(&self.filter.time);
        self.filter.time = 0..0;
        if remaining.is_empty() {
            return Ok(());
        }
        if self.filter.has_label(&LabelKey::Conversation) {
            self.filter = read.resolve_conversation_filter(&self.filter).await?;
        }
        let filter = &self.filter;
        let is_selective_index = filter.conversation_ids.is_some() || (filter.requires_user() && filter.kind.is_none());
        if is_selective_index || (filter.kind.is_none() && filter.models.is_empty() && !filter.has_tag()) {
            self.ranges.push_back(remaining);
            return Ok(());
        }

        let starts: Vec<(Micros,)> = read.inner.fetch_all(self.build_bucket_query(&remaining)).await?;
        for (start,) in &starts {
            let bucket = remaining.start.max(*start)..remaining.end.min(start + QUARTER_HOUR);
            match self.ranges.back_mut() {
                Some(previous) if previous.end == bucket.start => previous.end = bucket.end,
                Some(previous) if previous.start == bucket.end => previous.start = bucket.start,
                _ => self.ranges.push_back(bucket),
            }
        }
        if let Some(last) = self.ranges.back().filter(|_| starts.len() == BUCKETS_PER_LOOKUP) {
            self.filter.time = if self.is_newest_first { remaining.start..last.start } else { last.end..remaining.end };
        }
        Ok(())
    }

    /// Selects the start of each next quarter-hour in `range` whose rollups have a row that can match.
    fn build_bucket_query(&self, range: &Range<Micros>) -> Sql {
        let sources = match self.filter.kind {
            None => vec![("spend_rollups", sql!("true"))],
            Some(CallKind::Unpriced) => vec![("spend_rollups", sql!("c.unpriced_calls > 0"))],
            Some(CallKind::Incomplete) => vec![("spend_rollups", sql!("c.incomplete_calls > 0"))],
            Some(CallKind::Failed) => vec![("spend_rollups", sql!("c.failed_calls > 0"))],
            Some(CallKind::Compacted) => vec![("compaction_rollups", sql!("c.compactions > 0"))],
            Some(CallKind::Code(code @ FindingCode::Fault(_))) => {
                vec![("finding_rollups", sql!("c.code = ?", code.as_str()))]
            }
            Some(CallKind::Code(code @ FindingCode::Cause(_))) => vec![
                ("finding_rollups", sql!("c.code = ?", code.as_str())),
                ("cache_rollups", sql!("c.cause = ?", code.as_str())),
            ],
        };
        // The grain with users has too many quarter-hours to search. The query on `calls` applies the user.
        let filter = self.filter.without_labels(&[LabelKey::User]);
        let mut query = Sql::default();
        for (table, condition) in sources {
            let operator = if query.text.is_empty() { "" } else { " UNION " };
            query.append(sql!(
                format!("{operator}SELECT DISTINCT c.start FROM {table} c WHERE c.span = ? AND c.start >= ? AND c.start < ? AND "),
                Span::QuarterHour as i64,
                time::round_down(range.start, QUARTER_HOUR),
                range.end
            ));
            query.append(condition);
            query.append(sql!(" AND "));
            query.append(build_grain_conditions(&filter, &[]));
        }
        query.append(sql!(format!(" ORDER BY 1 {} LIMIT ?", self.get_direction()), BUCKETS_PER_LOOKUP as i64));
        query
    }
}
