//! The only way in which a query reads the ledger. Each method adds the caller's access scope to its filter.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::filter::Filter;
use crate::{
    domain::{
        Call, CallPosition, CallRecord, ContentBlock, ConversationCounts, ConversationLabel, Digest, LabelKey, Micros,
        Segments,
    },
    recorder::deduplicate::IdentityKey,
    store::{
        BucketTerm, CallFilter, CallKind, CallScan, ConversationCandidate, ConversationKey, ConversationOrder,
        IndexQuery, LabelFilter, ReadTransaction, Result, RollupMetric, RollupSum, Store, StoredCall,
    },
};

const REFERENCES_PER_PAGE: usize = 10_000;

/// The calls that a caller is authorized to see.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessScope {
    /// A call must match all of them. They are on the app, the user or tags.
    pub labels: Vec<LabelFilter>,
}

impl AccessScope {
    pub const UNRESTRICTED: AccessScope = AccessScope { labels: Vec::new() };

    fn allows_call(&self, call: &Call) -> bool {
        self.labels.iter().all(|label| label.matches_call(call))
    }
}

/// A consistent snapshot of the calls within one access scope.
pub struct LedgerReader {
    read: ReadTransaction,
    scope: AccessScope,
}

/// Pages through the calls that match a filter, oldest first by default.
pub struct CallCursor(CallScan);

impl LedgerReader {
    pub async fn open(store: &Store, scope: AccessScope) -> Result<LedgerReader> {
        Ok(LedgerReader { read: store.begin_query().await?, scope })
    }

    /// For the operator's own commands and for background jobs.
    pub async fn open_unrestricted(store: &Store) -> Result<LedgerReader> {
        LedgerReader::open(store, AccessScope::UNRESTRICTED).await
    }

    /// `ids` must be those of conversations that this reader has returned.
    pub(super) async fn load_conversation_labels(&mut self, ids: &[String]) -> Result<Vec<ConversationLabel>> {
        self.read.load_conversation_labels(ids).await
    }

    /// The result is not restricted, so it can only narrow a list that is.
    pub(super) async fn search_conversation_labels(&mut self, search: &str) -> Result<HashSet<String>> {
        self.read.search_conversation_labels(search).await
    }

    fn restrict_filter(&self, filter: &Filter) -> CallFilter {
        let mut restricted = filter.to_call_filter();
        restricted.labels.extend(self.scope.labels.iter().cloned());
        restricted
    }

    fn retain_allowed(&self, calls: Vec<StoredCall>) -> Vec<CallRecord> {
        calls.into_iter().map(|stored| stored.record).filter(|record| self.scope.allows_call(&record.call)).collect()
    }

    pub(super) fn open_cursor(&self, filter: &Filter, kind: Option<CallKind>) -> CallCursor {
        CallCursor(CallScan::new(CallFilter { kind, ..self.restrict_filter(filter) }))
    }

    /// `positions` must be distinct.
    pub(super) async fn find_calls_by_position(&mut self, positions: &[CallPosition]) -> Result<Vec<CallRecord>> {
        let calls = self.read.find_calls_by_position(positions).await?;
        Ok(self.retain_allowed(calls))
    }

    /// Calls with this message id or request id. Of very many, it returns only one.
    pub(super) async fn find_calls_by_api_id(&mut self, id: &str) -> Result<Vec<CallRecord>> {
        let key = IdentityKey { digest: Digest::from_bytes(id), prompt_tokens: 0 };
        let calls = self.read.find_calls_by_identity(&[key]).await?;
        Ok(self.retain_allowed(calls))
    }

    /// From the time of the first call to just after the last. `None` when there are no calls.
    pub(super) async fn get_time_extent(&mut self) -> Result<Option<Range<Micros>>> {
        let filter = self.restrict_filter(&Filter::default());
        let first = CallScan::new(filter.clone()).fetch_references(&mut self.read, 1).await?.pop();
        let last = CallScan::new(filter).with_newest_first(true).fetch_references(&mut self.read, 1).await?.pop();
        Ok(first.zip(last).map(|(first, last)| first.at..last.at + 1))
    }

    /// `user`, if any call has one, and then up to `max_tags` tag names.
    pub(super) async fn list_label_keys(&mut self, max_tags: usize) -> Result<Vec<LabelKey>> {
        let filter = self.restrict_filter(&Filter::default());
        let mut keys = Vec::new();
        if self.read.has_users(&filter).await? {
            keys.push(LabelKey::User);
        }
        keys.extend(self.read.list_tag_names(&filter, max_tags).await?.into_iter().map(LabelKey::Tag));
        Ok(keys)
    }

    pub(super) async fn sum_rollups<M: RollupMetric>(
        &mut self,
        filter: &Filter,
        terms: &[BucketTerm],
        group_keys: &[LabelKey],
    ) -> Result<Vec<RollupSum<M>>> {
        self.read.sum_rollups(&self.restrict_filter(filter), terms, group_keys).await
    }
}

/// These methods take calls or digests that this reader returned, or they return no data of any call.
impl LedgerReader {
    pub(super) async fn load_segments(&mut self, calls: impl Iterator<Item = &Call>) -> Result<Segments> {
        let mut segments = Segments::default();
        self.read.load_segments(calls, &mut segments).await?;
        Ok(segments)
    }

    pub(super) async fn load_texts(&mut self, blocks: &[Digest]) -> Result<HashMap<Digest, String>> {
        self.read.load_texts(blocks).await
    }

    /// The blocks that a transcript appended to the call's conversation in `range`.
    pub(super) async fn load_transcript_blocks(
        &mut self,
        call: &Call,
        range: Range<Micros>,
    ) -> Result<Vec<ContentBlock>> {
        self.read.load_transcript_blocks(call, range).await
    }

    /// The calls, of all scopes, that wait for analysis.
    pub async fn count_pending_calls(&mut self) -> Result<i64> {
        self.read.count_pending_calls().await
    }

    /// Equal for readers of one ledger with one access scope.
    pub(super) async fn hash_scope(&mut self) -> Result<Digest> {
        Ok(Digest::from(self.read.get_ledger_id().await?).chain_bytes(format!("{:?}", self.scope)))
    }

    /// It changes whenever an analysis of the app's calls does.
    pub(super) async fn get_round_number(&mut self, app: &str) -> Result<i64> {
        Ok(self.read.get_round_numbers(&[app.into()]).await?.into_values().next().unwrap_or(0))
    }

    pub(super) async fn list_days_with_calls(&mut self, range: &Range<Micros>) -> Result<Vec<Micros>> {
        self.read.list_days_with_calls(range).await
    }

    pub(super) async fn find_ended_conversations(
        &mut self,
        keys: Vec<&ConversationKey>,
        at: Micros,
    ) -> Result<HashSet<ConversationKey>> {
        self.read.find_ended_conversations(keys, at).await
    }
}

/// The steps of a conversation ranking. The `ids` are those of candidates that this reader returned.
impl LedgerReader {
    pub(super) async fn fetch_conversation_candidates(
        &mut self,
        filter: &Filter,
        page: IndexQuery<'_>,
    ) -> Result<Vec<ConversationCandidate>> {
        self.read.fetch_conversation_candidates(&self.restrict_filter(filter), page).await
    }

    /// Every conversation that has a call which matches `filter`. It reads the keys of all those calls.
    pub(super) async fn list_all_conversation_candidates(
        &mut self,
        filter: &Filter,
        order: ConversationOrder,
    ) -> Result<Vec<ConversationCandidate>> {
        let mut scan = CallScan::new(self.restrict_filter(filter));
        let mut ids = HashSet::default();
        while let references @ [_, ..] = &scan.fetch_references(&mut self.read, REFERENCES_PER_PAGE).await?[..] {
            ids.extend(references.iter().filter_map(|reference| reference.conversation_id));
        }
        let mut ids = Vec::from_iter(ids);
        ids.sort_unstable();
        self.read.find_conversation_candidates(&ids, order).await
    }

    pub(super) async fn sum_conversation_rollups(
        &mut self,
        filter: &Filter,
        ids: &[i64],
        days: &Range<Micros>,
    ) -> Result<Vec<(i64, ConversationCounts)>> {
        self.read.sum_conversation_rollups(&self.restrict_filter(filter), ids, days).await
    }

    pub(super) async fn find_last_call_times(&mut self, filter: &Filter, ids: &[i64]) -> Result<HashMap<i64, Micros>> {
        self.read.find_last_call_times(&self.restrict_filter(filter), ids).await
    }

    pub(super) fn open_conversation_cursor(&self, filter: &Filter, ids: &[i64]) -> CallCursor {
        let mut restricted = CallFilter { conversation_ids: Some(ids.to_vec()), ..self.restrict_filter(filter) };
        restricted.labels.retain(|label| !matches!(label.key, LabelKey::App | LabelKey::Conversation));
        CallCursor(CallScan::new(restricted))
    }
}

impl CallCursor {
    pub fn new(reader: &LedgerReader, filter: &Filter) -> CallCursor {
        reader.open_cursor(filter, None)
    }

    pub fn with_newest_first(self, is_newest_first: bool) -> CallCursor {
        CallCursor(self.0.with_newest_first(is_newest_first))
    }

    /// Starts after `position`, in the cursor's direction.
    pub fn with_start_after(self, position: Option<CallPosition>) -> CallCursor {
        CallCursor(self.0.with_cursor(position))
    }

    /// The next `limit` calls, boundaries and totals; fewer only at the end.
    pub async fn fetch_records(&mut self, reader: &mut LedgerReader, limit: usize) -> Result<Vec<CallRecord>> {
        Ok(self.0.fetch_calls(&mut reader.read, limit).await?.into_iter().map(|stored| stored.record).collect())
    }

    /// As [`CallCursor::fetch_records`], without boundaries and totals.
    pub async fn fetch_calls(&mut self, reader: &mut LedgerReader, limit: usize) -> Result<Vec<CallRecord>> {
        let mut calls = Vec::new();
        while let records = self.fetch_records(reader, limit - calls.len()).await?
            && !records.is_empty()
        {
            calls.extend(records.into_iter().filter(|record| record.call.is_api_call()));
        }
        Ok(calls)
    }
}
