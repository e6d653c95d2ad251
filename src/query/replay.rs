//! Loads the calls of each app for the simulator. A large period is sampled.

use std::ops::Range;

use super::{
    aggregate::CALLS_PER_PAGE,
    calendar::TimeUnit,
    error::InvalidParameter,
    filter::Filter,
    group::Group,
    params::Params,
    reader::{CallCursor, LedgerReader},
    report::{Measures, get_report},
};
use crate::{
    analysis::{Replay, TurnList},
    domain::{LabelKey, Micros},
    store::Result,
};

/// By default, a period with more calls is sampled,
const MAX_FULL_REPLAY_CALLS: i64 = 150_000;
/// with this many.
const DEFAULT_SAMPLE_SIZE: i64 = 40_000;
const MAX_SAMPLE_SIZE: i64 = 200_000;
/// Also the least that each app gets of a sample.
const MIN_SAMPLE_SIZE: i64 = 200;
/// An app's sample is this many short time ranges, or fewer if they would be shorter than `MIN_RUN_CALLS`.
const MAX_RUN_COUNT: i64 = 200;
const MIN_RUN_CALLS: i64 = 5;
/// A burst can put more calls in a run than planned. It is cut at this multiple.
const MAX_RUN_OVERSHOOT: i64 = 20;

/// The `sample` parameter: the most calls to replay. `None` is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleSize(Option<i64>);

/// One app's calls that match a filter.
#[derive(Debug)]
pub struct AppCalls {
    pub app: String,
    pub filter: Filter,
    pub total: Measures,
    /// `None` if all calls are replayed.
    pub sample_size: Option<i64>,
}

impl SampleSize {
    pub fn parse(params: &Params) -> std::result::Result<SampleSize, InvalidParameter> {
        let size = params.parse_value::<u64>("sample", "a number of calls")?;
        Ok(SampleSize(size.map(|size| size.clamp(MIN_SAMPLE_SIZE as u64, MAX_SAMPLE_SIZE as u64).cast_signed())))
    }
}

/// The most expensive app first. An app's sample depends on the filter alone, so all queries agree.
pub async fn list_app_calls(reader: &mut LedgerReader, filter: &Filter, size: SampleSize) -> Result<Vec<AppCalls>> {
    let by_app = get_report(reader, filter, &[Group::APP]).await?;
    let call_count = by_app.total.calls.max(1);
    let default_size = if call_count <= MAX_FULL_REPLAY_CALLS { call_count } else { DEFAULT_SAMPLE_SIZE };
    let total_size = size.0.unwrap_or(default_size);
    let equal_share = total_size / by_app.rows.len().max(1) as i64;
    let mut apps = Vec::new();
    for (keys, total) in by_app.sort_by_cost_desc() {
        let app = keys[0].as_text();
        let app_size = (total_size * total.calls / call_count).max(equal_share).max(MIN_SAMPLE_SIZE);
        apps.push(AppCalls {
            app: app.into(),
            filter: filter.with_label(LabelKey::App, app),
            total: *total,
            sample_size: (app_size < total.calls).then_some(app_size),
        });
    }
    Ok(apps)
}

pub async fn load_replay(reader: &mut LedgerReader, calls: &AppCalls) -> Result<Replay> {
    let mut turns = TurnList::default();
    let Some(sample_size) = calls.sample_size else {
        add_run(reader, &calls.filter, usize::MAX, 0, &mut turns).await?;
        return Ok(Replay::new(turns, calls.total.cost_usd, None));
    };
    let run_count = (sample_size / MIN_RUN_CALLS).min(MAX_RUN_COUNT);
    let run_calls = sample_size / run_count;
    let ranges = plan_runs(reader, calls, run_count, run_calls).await?;
    for (run_index, range) in ranges.iter().enumerate() {
        let max_calls = (run_calls * MAX_RUN_OVERSHOOT) as usize;
        add_run(reader, &calls.filter.with_time_range(range.clone()), max_calls, run_index, &mut turns).await?;
    }
    Ok(Replay::new(turns, calls.total.cost_usd, Some(ranges.len())))
}

async fn add_run(
    reader: &mut LedgerReader,
    filter: &Filter,
    max_calls: usize,
    run_index: usize,
    turns: &mut TurnList,
) -> Result<()> {
    let mut cursor = CallCursor::new(reader, filter);
    let mut remaining_count = max_calls;
    while let records = cursor.fetch_records(reader, remaining_count.min(CALLS_PER_PAGE)).await?
        && !records.is_empty()
    {
        remaining_count -= records.len();
        for record in records {
            let cost = Measures::from_record(&record, filter).cost_usd;
            turns.add_call(record, cost, run_index);
        }
    }
    Ok(())
}

/// Divides the calls into `run_count` equal strata, and picks a time range at random in each.
/// A range's length is inverse to its hour's volume, so every call is equally likely to be in one.
async fn plan_runs(
    reader: &mut LedgerReader,
    calls: &AppCalls,
    run_count: i64,
    run_calls: i64,
) -> Result<Vec<Range<Micros>>> {
    let filter = &calls.filter;
    let period = filter.get_time_range();
    let by_hour = get_report(reader, filter, &[Group::Time(TimeUnit::Hour)]).await?;
    let mut hours = Vec::new();
    let mut call_count = 0;
    for (keys, measures) in by_hour.rows.iter().filter(|(_, measures)| measures.calls > 0) {
        let hour = TimeUnit::Hour.get_bucket(keys[0].as_time(), &filter.zone);
        let time = hour.start.max(period.start)..hour.end.min(period.end);
        hours.push(HourOfCalls { time, call_indexes: call_count..call_count + measures.calls });
        call_count += measures.calls;
    }
    let find_time = |call_index: f64| {
        let hour =
            &hours[hours.partition_point(|hour| hour.call_indexes.end as f64 <= call_index).min(hours.len() - 1)];
        let fraction =
            (call_index - hour.call_indexes.start as f64) / (hour.call_indexes.end - hour.call_indexes.start) as f64;
        hour.time.start + ((hour.time.end - hour.time.start) as f64 * fraction) as Micros
    };
    let stratum_calls = call_count as f64 / run_count as f64;
    let mut rng = fastrand::Rng::with_seed(0);
    let plan_run = |run_index: i64| {
        let start_index = run_index as f64 * stratum_calls + rng.f64() * (stratum_calls - run_calls as f64);
        find_time(start_index)..find_time(start_index + run_calls as f64)
    };
    Ok((0..run_count).map(plan_run).collect())
}

struct HourOfCalls {
    time: Range<Micros>,
    /// Among all calls of the period, in time order.
    call_indexes: Range<i64>,
}
