//! Analyzes consecutive calls of one app, after loading the earlier calls and transcript inputs that they depend on.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::{
    analysis::{Analyzer, Link, MAX_RESPONSE_DURATION, WINDOW_CALLS, WINDOW_DURATION},
    domain::{CallPosition, CallRecord, LabelKey, LogFormat, Micros},
    store::{CallFilter, CallScan, LabelFilter, NewAnalysis, ReadTransaction, Result, StoredCall},
};

/// `calls` are the app's next calls from `start`. Returns the analyses that are new or have changed.
pub async fn analyze_calls(
    read: &mut ReadTransaction,
    app_filter: &CallFilter,
    start: CallPosition,
    calls: Vec<StoredCall>,
) -> Result<Vec<NewAnalysis>> {
    let mut analyzer = Analyzer::default();
    read.load_segments(calls.iter().map(|stored| &stored.record.call), &mut analyzer.segments).await?;
    analyzer.add_transcript_inputs(read.load_transcript_inputs(&list_transcript_ranges(&calls)).await?);

    let oldest_at = start.at - WINDOW_DURATION;
    let window_filter = CallFilter { time: oldest_at..start.at + 1, ..app_filter.clone() };
    let window_calls = scan_backward(window_filter, start).fetch_calls(read, WINDOW_CALLS).await?;
    let is_window_full = window_calls.len() == WINDOW_CALLS;
    let window = prepare_analyzed_calls(read, window_calls, &mut analyzer).await?;
    let window_start = window.first().map_or(start, |record| record.position);
    let has_older_calls = !scan_backward(app_filter.clone(), window_start).fetch_references(read, 1).await?.is_empty();
    if is_window_full {
        let mut keys: HashSet<_> = calls.iter().flat_map(|stored| analyzer.list_prefix_keys(&stored.record)).collect();
        for key in window.iter().flat_map(|record| &record.analysis).flat_map(|analysis| &analysis.prefix_keys) {
            keys.remove(key);
        }
        let older_calls = read.find_latest_prefix_uses(keys.into_iter(), oldest_at, window_start).await?;
        for record in prepare_analyzed_calls(read, older_calls, &mut analyzer).await? {
            analyzer.add_older_call(record);
        }
    }
    for record in window {
        analyzer.add_analyzed_call(record);
    }

    let mut results = Vec::new();
    for stored in calls {
        let analysis = loop {
            let request = match analyzer.analyze_call(&stored.record) {
                Ok(analysis) => break analysis,
                Err(request) => request,
            };
            let mut linked_calls = Vec::new();
            if has_older_calls {
                let mut scan = scan_backward(build_link_filter(&request.link), window_start);
                linked_calls = scan.fetch_calls(read, request.call_count).await?;
            }
            let linked_calls = prepare_analyzed_calls(read, linked_calls, &mut analyzer).await?;
            analyzer.add_linked_calls(&request, linked_calls);
        };
        analyzer.add_analyzed_call(CallRecord { analysis: Some(analysis.clone()), ..stored.record.without_analysis() });
        if stored.record.analysis.as_ref() != Some(&analysis) {
            results.push(NewAnalysis { stored, analysis });
        }
    }
    Ok(results)
}

fn scan_backward(filter: CallFilter, before: CallPosition) -> CallScan {
    CallScan::new(filter).with_newest_first(true).with_cursor(Some(before))
}

/// For each conversation, the time range of the inputs that can precede its transcript calls.
fn list_transcript_ranges(calls: &[StoredCall]) -> HashMap<String, Range<Micros>> {
    let mut ranges = HashMap::<String, Range<Micros>>::default();
    for call in calls.iter().map(|stored| &stored.record.call).filter(|call| call.format == LogFormat::Transcript) {
        let range = ranges.entry(call.labels.conversation.clone()).or_insert(call.at - MAX_RESPONSE_DURATION..call.at);
        range.end = call.at + 1;
    }
    ranges
}

fn build_link_filter(link: &Link) -> CallFilter {
    match link {
        Link::Conversation { app, id } => CallFilter {
            labels: vec![LabelFilter::new(LabelKey::App, app), LabelFilter::new(LabelKey::Conversation, id)],
            ..CallFilter::default()
        },
        // The key covers the app.
        Link::Content(key) => CallFilter { link: Some(*key), ..CallFilter::default() },
    }
}

/// Returns those of `calls` that have an analysis, oldest first. Their segments go to `analyzer`.
async fn prepare_analyzed_calls(
    read: &mut ReadTransaction,
    calls: Vec<StoredCall>,
    analyzer: &mut Analyzer,
) -> Result<Vec<CallRecord>> {
    let mut records: Vec<_> =
        calls.into_iter().map(|stored| stored.record).filter(|record| record.analysis.is_some()).collect();
    records.sort_by_key(|record| record.position);
    read.load_segments(records.iter().map(|record| &record.call), &mut analyzer.segments).await?;
    Ok(records)
}
